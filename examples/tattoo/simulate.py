"""Simulate answers from Wang and Wu's Table 1. No real person gave them."""

from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.irt.generation.answers import draw_answers
from simstudy.irt.generation.shapes import draw_persons
from simstudy.irt.io.item_files import read_item_bank
from simstudy.irt.items.ggum import GGUM

HERE = Path(__file__).parent
PERSONS = 1172
COVARIANCE = np.array([[1.65, 1.56, 0.30], [1.56, 2.32, 0.27], [0.30, 0.27, 0.35]])


def simulate() -> pd.DataFrame:
    rng, bank = np.random.default_rng(2016), read_item_bank(HERE / "items.csv", GGUM).parameters
    theta = draw_persons(rng, PERSONS, COVARIANCE)
    answers = draw_answers(rng, bank, theta)
    return pd.DataFrame(answers, columns=[f"item{item}" for item in bank.structure.items])


if __name__ == "__main__":
    simulate().to_csv(HERE / "tattoo_simulated.csv", index=False)

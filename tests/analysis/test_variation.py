from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.analysis import variation_explained

FACTORS = ["a", "b", "c"]


@pytest.fixture
def cells():
    table = pd.DataFrame(product(range(3), "xy", range(4)), columns=FACTORS)
    noise = np.random.default_rng(0).normal(size=len(table))
    return table.assign(measure="bias", value=table["a"] * table["c"] + noise, mcse=0.5)


@pytest.mark.parametrize("missing", [0, 5])
def test_shares_match_nested_regressions(cells, missing):
    cells = cells.sample(frac=1, random_state=1).iloc[missing:]
    design, expected = np.ones((len(cells), 1)), {}
    left = total = cells["value"].var(ddof=0) * len(cells)
    for term in (term for size in (1, 2, 3) for term in combinations(FACTORS, size)):
        design = np.hstack([design, pd.get_dummies(cells.groupby(list(term)).ngroup())])
        fitted = design @ np.linalg.lstsq(design, cells["value"], rcond=1e-10)[0]
        before, left = left, ((cells["value"] - fitted) ** 2).sum()
        expected[" × ".join(term)] = (before - left) / total

    table = variation_explained(cells, FACTORS)
    assert dict(zip(table["term"], table["share"], strict=True)) == pytest.approx(
        expected, abs=1e-7
    )
    assert table["noise_share"][0] == pytest.approx(0.25 / cells["value"].var())
    assert ("incomplete" in table["note"][0]) == bool(missing)
    assert variation_explained(cells, FACTORS, order=1)["share"].sum() == pytest.approx(1)


def test_a_constant_measure_is_an_explained_blank(cells):
    table = variation_explained(cells.assign(value=0.95), FACTORS)
    assert table["share"].isna().all()
    assert "does not vary" in table["note"].item()


def test_a_forgotten_factor_is_refused(cells):
    with pytest.raises(InputError, match="Add the others"):
        variation_explained(cells, ["a", "b"])

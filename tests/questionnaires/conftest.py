"""One small comparison, which all of these tests share: each model takes seconds to compile."""

import sys

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.cli import main
from simstudy.irt import plugins


@pytest.fixture(scope="session")
def traits():
    return {"A": "2-7", "<b>$B$": "8-13"}


@pytest.fixture(scope="session")
def survey():
    """Codes from 1. Person 0 answers nothing, and person 1 disagrees with everything."""

    class Streams:
        fixed, fresh = np.random.default_rng(1), np.random.default_rng(2)

    locations = [-1.5, -0.8, 0.3, 0.8, 1.2, 1.6] * 2
    data = plugins.cmggum(
        Streams, persons=300, traits=2, items_per_trait=6, categories=3, correlation=0.8,
        slopes=1.5, locations=locations,
    ).data  # fmt: skip
    table = pd.DataFrame(data.values + 1.0, columns=["=q1", *(f"q{i}" for i in range(2, 13))])
    table.iloc[0], table.iloc[1], table.iloc[2, 3] = np.nan, 1, np.nan
    table.insert(0, "id", [f"{n:03}" for n in range(300)])
    return table.set_axis(range(1000, 1300))


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("comparison")


@pytest.fixture(scope="session")
def comparison(survey, traits, folder):
    return simstudy.compare(survey, traits, out=folder)


@pytest.fixture(scope="session")
def fit(comparison):
    return comparison.fits["cmggum"]


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line here, where compiled models are at hand. Gives its status and text."""

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["simstudy", *map(str, words)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, "".join(capsys.readouterr())

    return command

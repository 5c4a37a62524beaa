"""The manual's example of a new population does what the page says."""

import re
from pathlib import Path

import numpy as np
import pytest

from simstudy import InputError
from simstudy.irt import catalogue, plugins
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.ogive import OGIVE

PAGE = Path(__file__).parents[3] / "docs" / "new-populations.md"


@pytest.fixture
def exchangeable(monkeypatch):
    names = {"__name__": __name__}
    exec(re.search(r"(?s)```python\n(.*?)```", PAGE.read_text(encoding="utf-8"))[1], names)
    for name, family in (("ogive-exchangeable", OGIVE), ("ggum-exchangeable", GGUM)):
        monkeypatch.setitem(catalogue.MODELS, name, catalogue.Entry(family, names["Exchangeable"]))


def test_it_is_simulated_with_its_truths(simulate, exchangeable):
    dataset = simulate(model="ogive-exchangeable", traits=3, persons=10_000)
    assert [dataset.truth["common_rho"], dataset.truth["rho[2,3]"]] == pytest.approx([0.5, 0.5])
    correlations = np.corrcoef(dataset.align.__self__.truth.theta.T)[np.triu_indices(3, 1)]
    assert correlations == pytest.approx(0.5, abs=4 * 0.75 / 100)


@pytest.mark.parametrize(
    ("estimator", "options", "words"),
    [
        (plugins.marginal_map, {}, "cannot fit"),
        (plugins.gibbs, {"outcomes": ["loo"]}, "normal population"),
        (plugins.gibbs, {"fixed_slopes": 1}, "units itself"),
        (plugins.gibbs, {"model": "ggum-exchangeable"}, "must be free"),
    ],
)
def test_what_it_cannot_have_is_refused(exchangeable, estimator, options, words):
    outline = plugins.ogive.validate({"model": "ogive-exchangeable", "traits": 3, "persons": 50})
    with pytest.raises(InputError, match=words):
        estimator.validate({"model": "ogive-exchangeable", **options}, outline)

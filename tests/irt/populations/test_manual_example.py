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
    for code in re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text(encoding="utf-8")):
        exec(code, names)
    monkeypatch.setitem(catalogue.MODELS, "mixture", catalogue.Entry(GGUM, names["TwoClasses"]))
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


def test_the_mixture_is_standard_and_takes_no_other_shape(simulate, exchangeable):
    theta = simulate(model="mixture", persons=10_000).align.__self__.truth.theta
    assert [theta.mean(), theta.std()] == pytest.approx([0, 1], abs=4 / 100)
    with pytest.raises(InputError, match="Remove `population`"):
        simulate(model="mixture", population="bimodal")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("gap / whole_sd", "gap", "variances"),
        ("[1 - share, -share]", "[1 - share, 0 * share]", "the means"),
        ("[share, 1 - share]", "[share, share]", "sum to"),
        (", means, ", ", means.T, ", r"`means` the shape \(3, 2\).* make it \(2, 3\)"),
        ("xp.stack([within, within])", "within[None]", "`cholesky` the shape"),
        ("[within, within]", "[within, within.T]", "lower triangular"),
        (", signed=True", "", "signed=True"),
    ],
)
def test_a_mistake_in_the_mixture_is_refused_before_any_fit(monkeypatch, old, new, words):
    first, second = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text(encoding="utf-8"))
    assert old in second
    exec(first + second.replace(old, new), names := {"__name__": __name__})
    monkeypatch.setitem(catalogue.MODELS, "mixture", catalogue.Entry(GGUM, names["TwoClasses"]))
    with pytest.raises(InputError, match=words):
        outline = plugins.cmggum.validate({"model": "mixture", "traits": 3, "persons": 50})
        plugins.gibbs.validate({"model": "mixture"}, outline)

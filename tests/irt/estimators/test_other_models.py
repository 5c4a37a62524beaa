"""Fixed slopes, consecutive fitting and items that measure several traits."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from monte_carlo import confirmed
from scipy import stats

from simstudy.irt import plugins
from simstudy.irt.estimators import dispersal, nuts
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.start import find_modes


@pytest.fixture(autouse=True)
def compilation_cache():
    plugins.gibbs.prepare("cpu")


def assert_recovered(estimation, truth):
    found = {n: e for n, e in estimation.estimates.items() if n in truth and e.sd is not None}
    z = np.array([(e.value - truth[name]) / e.sd for name, e in found.items()])
    assert np.abs(z).max() < stats.norm.isf(0.001 / 2 / len(z))
    assert np.median([e.sd for e in found.values()]) < 0.3  # far narrower than the priors


@pytest.mark.slow
@confirmed
def test_consecutive_one_parameter_fits_recover_variances_and_attenuate_correlations(
    simulate, trial
):
    dataset = simulate(
        persons=1000,
        items_per_trait=[8, 6],
        categories=[3, 4],
        slopes=1,
        covariance=[[2.0, 0.9], [0.9, 0.7]],
        booklets={"blocks": 4, "answered": 3},
    )
    options = {"model": "ggum", "fixed_slopes": 1, "outcomes": ["persons"]}
    fit = plugins.gibbs(dataset.data, trial.rng(), **options, min_ess=400 * trial.length)
    estimation, truth = dataset.align(fit)
    value = {name: estimate.value for name, estimate in estimation.estimates.items()}
    assert estimation.converged and "alpha[2]" not in value and "sigma[1,2]" not in value
    assert truth["sigma[1,1]"] == pytest.approx(2)
    assert_recovered(estimation, truth)
    # Scores correlate by the traits' correlation times each score's with its trait.
    expected = truth["rho[1,2]"] * value["person_correlation[1]"] * value["person_correlation[2]"]
    assert value["rho[1,2]"] == pytest.approx(expected, abs=4 / np.sqrt(1000))


@pytest.mark.exhaustive
@pytest.mark.slow
@confirmed
def test_nuts_recovers_items_that_measure_two_traits(simulate, trial):
    vectors = [[1, 0]] * 6 + [[0, 1]] * 6 + [[0.7, 0.7]] * 2 + [[0.7, -0.7]]
    dataset = simulate(persons=300, design_vectors=vectors, correlation=-0.4)
    fit = plugins.nuts(dataset.data, trial.rng(), warmup=100, max_draws=100 * trial.length)
    assert_recovered(*dataset.align(fit))


@pytest.mark.parametrize("correlation", [-0.6, 0.6])
def test_traits_that_share_few_items_start_facing_each_other_rightly(simulate, correlation):
    vectors = [[1, 0]] * 6 + [[0, 1]] * 6 + [[1, 0.6]] * 2
    data = simulate(persons=300, design_vectors=vectors, correlation=correlation).data
    (modes,) = find_modes(GibbsOptions.read({}).build(data.structure), [data])
    assert [np.corrcoef(mean)[0, 1] * correlation > 0 for mean in modes.mean] == [True, False]


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_chain_that_faces_the_wrong_way_joins_the_others(simulate, monkeypatch):
    monkeypatch.setattr(dispersal, "RIVAL_MARGIN", np.inf)
    vectors = [[1, 0]] * 6 + [[0, 1]] * 6 + [[1, 0.6]] * 2
    dataset = simulate(persons=300, design_vectors=vectors, correlation=-0.6)
    fit = plugins.gibbs(dataset.data, np.random.default_rng(0), max_draws=6000)
    assert fit.converged
    assert fit.diagnostics["adaptations"] > 1
    assert_recovered(*dataset.align(fit))


@pytest.mark.exhaustive
@pytest.mark.slow
def test_nuts_finds_a_person_who_starts_at_the_wrong_end(simulate, monkeypatch):
    data = simulate(persons=300, traits=1, correlation=None).data
    scores = plugins.gibbs(data, np.random.default_rng(0)).detail.scores[:, 0]
    extreme, disperse = np.argsort(-np.abs(scores))[:3], nuts.disperse

    def misplaced(*arguments):
        starts = disperse(*arguments)
        starts.theta[..., extreme] *= -1
        return starts

    monkeypatch.setattr(nuts, "disperse", misplaced)
    fit = plugins.nuts(data, np.random.default_rng(0), warmup=200, max_draws=200).detail
    assert (np.abs(fit.scores[extreme, 0] - scores[extreme]) < 1).all()


def test_the_manuals_methods_are_valid():
    page = (Path(__file__).parents[3] / "docs" / "estimators.md").read_text()
    outline = plugins.cmggum.validate({"persons": 100, "items_per_trait": [10, 9, 10]})
    methods = {}
    for example in re.findall(r"(?s)```toml\n(.*?)```", page):
        methods |= tomllib.loads(example)["methods"]
    for options in methods.values():
        options.pop("estimator", None)
        plugins.gibbs.validate(options, outline)
    model = plugins.gibbs.kind.read(methods["appendix"]).build(outline)
    assert model.wishart and model.fixed.sum() == 3 and not model.reflectable.any()

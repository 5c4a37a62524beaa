"""The samplers against answers that share no code with them."""

import numpy as np
import pytest
from monte_carlo import TRIALS, confirmed

from scripts.peers.versus_numpyro import log_densities
from scripts.references.paper_priors import summarise, z_between
from scripts.references.stored import stored_dataset, stored_summary
from simstudy.irt import plugins
from simstudy.irt.build import build_model
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.position import StandardPrior
from simstudy.irt.estimators.start import find_modes
from simstudy.mcmc.trees import select

SHAPE = {"persons": 300, "traits": 2, "items_per_trait": 6}
PAPER = {"priors": "paper", "identification": "marker"}

pytestmark = pytest.mark.usefixtures("compilation_cache")


@pytest.fixture(scope="module")
def compilation_cache():
    plugins.gibbs.prepare("cpu")


@pytest.fixture(scope="module")
def small():
    return stored_dataset()


def fitted(dataset, seed=0, **options):
    return dataset.align(plugins.gibbs(dataset.data, np.random.default_rng(seed), **options))


def z_from_reference(estimation, identification="marker"):
    return z_between(summarise(estimation.draws), stored_summary(identification))


@pytest.mark.parametrize(
    "identification", [pytest.param("marker", marks=pytest.mark.slow), "unit-variance"]
)
@confirmed
def test_gibbs_matches_the_reference_posterior(small, identification, trial):
    options = {"priors": "paper", "identification": identification}
    estimation, _ = fitted(small, trial.seed, **options, min_ess=400 * trial.length)
    assert estimation.converged
    trial.assert_standard_normal(z_from_reference(estimation, identification))


@pytest.mark.exhaustive
@pytest.mark.slow
def test_that_comparison_fails_in_every_trial_without_a_jacobian_term(small, monkeypatch):
    right = StandardPrior.of

    def faulty(*arguments, **keywords):
        prior = right(*arguments, **keywords)
        return prior._replace(stretched=0 * prior.stretched)

    monkeypatch.setattr(StandardPrior, "of", faulty)
    for trial in TRIALS:
        length = {"min_ess": 400 * trial.length, "max_draws": 1000 * trial.length}
        estimation, _ = fitted(small, trial.seed, **PAPER, **length)
        with pytest.raises(AssertionError, match="against a bound"):
            trial.assert_standard_normal(z_from_reference(estimation))


@pytest.mark.slow
def test_the_nuts_program_has_the_density_of_one_written_from_the_paper(simulate):
    """NUTS takes minutes to converge on a small CMGGUM, so its sampling is tested on an ogive."""
    dataset = simulate(**SHAPE, correlation=0.5)
    model = build_model(dataset.data.structure, **PAPER)
    starts = disperse(model, find_modes(model, [dataset.data])[0], np.random.default_rng(0))
    for chain in range(2):
        ours, expected = log_densities(dataset, model, select(starts, chain))
        assert ours == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"correlation": 0.98},
        {"correlation": 0.5, "locations": {"distribution": "uniform", "low": 1.5, "high": 3}},
    ],
    ids=["nearly singular", "all on one side"],
)
@confirmed
def test_hard_cases_converge_with_the_right_signs(simulate, settings, trial):
    """A longer trial is more fits of the same data, and every one must pass the same gate."""
    dataset = simulate(**SHAPE, **settings)
    for seed in range(trial.seed, trial.seed + trial.length):
        estimation, truth = fitted(dataset, seed, priors="paper")
        assert estimation.converged
        for name, estimate in estimation.estimates.items():
            if name.startswith(("delta", "rho")) and abs(truth[name]) > 0.7:
                assert estimate.value * truth[name] > 0, name


@pytest.mark.slow
@confirmed
def test_a_fit_that_reaches_the_cap_is_unconverged(small, trial):
    assert not fitted(small, trial.seed, **PAPER, max_draws=50)[0].converged
    demanding, _ = fitted(small, trial.seed, **PAPER, min_ess=50_000, max_draws=3000)
    assert demanding.diagnostics["ess_bulk_min"] > 400 and not demanding.converged


def test_a_repeat_is_identical(small):
    first, again = (fitted(small, **PAPER, max_draws=100)[0] for _ in range(2))
    assert first.estimates == again.estimates


@pytest.mark.slow
@confirmed
def test_the_batched_path_samples_each_data_sets_own_posterior(small, simulate, trial):
    other = simulate(fixed=1, fresh=1, **SHAPE, correlation=0.3)
    rngs = [np.random.default_rng(trial.seed + offset) for offset in (1, 2)]
    length = {"min_ess": 400 * trial.length, "max_draws": 1000 * trial.length}
    batch = plugins.gibbs.batch([other.data, small.data], rngs, **PAPER, **length)
    trial.assert_standard_normal(z_from_reference(small.align(batch[1])[0]))
    with pytest.raises(AssertionError, match="against a bound"):
        trial.assert_standard_normal(z_from_reference(small.align(batch[0])[0]))

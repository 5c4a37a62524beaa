"""The samplers against answers that share no code with them."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from monte_carlo import TRIALS, confirmed
from numpyro import handlers
from numpyro.infer import MCMC
from numpyro.infer.util import log_density
from peers.plain_numpyro import cmggum
from peers.versus_numpyro import plain_arguments, plain_sites
from reference_posterior import summarise, z_between
from scipy import stats
from stored_posterior import stored_dataset, stored_summary

from simstudy.irt import MISSING, Responses, plugins
from simstudy.irt.estimators import blocks, nuts, position
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.gibbs import population
from simstudy.irt.estimators.gibbs.kernel import LatticeGibbs
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.models.build import build_model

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


@pytest.mark.parametrize("identification", ["marker", "unit-variance"])
@confirmed
def test_gibbs_matches_the_reference_posterior(small, identification, trial):
    options = {"priors": "paper", "identification": identification}
    estimation, _ = fitted(small, trial.seed, **options, min_ess=400 * trial.length)
    assert estimation.converged
    trial.assert_standard_normal(z_from_reference(estimation, identification))


def test_that_comparison_fails_in_every_trial_without_a_jacobian_term(small, monkeypatch):
    monkeypatch.setattr(population, "stretched", lambda model: 0 * position.stretched(model))
    # A grid of its own keeps the faulty code out of the other tests' compiled functions.
    options = PAPER | {"nodes": 32, "reach": 4.01}
    for trial in TRIALS:
        length = {"min_ess": 400 * trial.length, "max_draws": 1000 * trial.length}
        estimation, _ = fitted(small, trial.seed, **options, **length)
        with pytest.raises(AssertionError, match="against a bound"):
            trial.assert_standard_normal(z_from_reference(estimation))


def test_the_nuts_program_has_the_density_of_one_written_from_the_paper(simulate):
    """NUTS takes minutes to converge on a small CMGGUM, so its sampling is tested on an ogive."""
    dataset = simulate(**SHAPE, correlation=0.5)
    model = build_model(dataset.data.structure, **PAPER)
    for seed in range(3):
        arguments = (model, dataset.data.indicators())
        drawn = handlers.trace(handlers.seed(nuts.program, seed)).get_trace(*arguments)
        sites = {name: site["value"] for name, site in drawn.items() if site["type"] == "sample"}
        sites["wishart"] = np.linalg.cholesky([[1.2, 0.3 * seed], [0.3 * seed, 0.8]])
        items = model.structure.from_slots(model.roles.constrain(drawn["items"]["value"]))
        plain = plain_sites(dataset, items, sites["wishart"], sites["z"].T)
        expected = log_density(cmggum, plain_arguments(dataset), {}, plain)[0]
        ours = log_density(nuts.program, arguments, {}, sites)[0]
        np.testing.assert_allclose(ours, expected, rtol=1e-5)


@pytest.mark.slow
@confirmed
def test_without_answers_the_kernel_samples_the_prior_under_numpyros_mcmc(simulate, trial):
    """With no likelihood to hide it, a wrong Jacobian in any move shows in these margins."""
    structure = simulate(traits=3, items_per_trait=[3, 2, 1], categories=[3, 2]).data.structure
    model = build_model(structure, identification="marker")
    indicators = Responses(np.full((10, 6), MISSING, np.int8), structure).indicators()
    rng = trial.rng()
    parameters = position.Parameters(model.free * 0.5, model.pooling.mean, np.zeros(3))
    start = position.Position(parameters, rng.normal(size=(3, 10)), np.eye(3))
    kernel = LatticeGibbs(model, Grid(128, 5.0))
    mcmc = MCMC(kernel, num_warmup=300, num_samples=40_000 * trial.length, progress_bar=False)
    start = jax.tree.map(jax.numpy.array, start)
    mcmc.run(jax.random.key(trial.seed), Answers.of(indicators), init_params=start)
    draws = mcmc.get_samples()
    items, pools, _ = jax.vmap(lambda p: p.reported(model))(draws.parameters)
    correlation = draws.root @ draws.root.mT
    residual = jax.vmap(model.pooling.residuals)(items, pools)
    residual *= np.exp(-pools.log_spread)[..., None]
    margins = [
        *((draws.parameters.log_sd[:, t], stats.norm()) for t in range(3)),
        *((correlation[:, a, b], stats.beta(1.5, 1.5, -1, 2)) for a, b in [(0, 1), (0, 2), (1, 2)]),
        (draws.theta[:, 1, 0], stats.norm()),
        (pools.centre[:, 0, 0, 0], stats.norm(0, 0.4)),
        (pools.centre[:, 0, 1, 1], stats.norm(1.1, 1.1)),
        (pools.centre[:, 1, 1, 0], stats.norm(-1.1, 1.1)),
        (pools.centre[:, 1, 2, 1], stats.norm(-1.125, 1.3)),
        (pools.centre[:, 0, 3, 0], stats.norm(1.5, 1.3)),
        (pools.log_spread[:, 1, 0], stats.norm(np.log(0.4), 0.6)),
        (pools.log_spread[:, 2, 1], stats.norm(np.log(0.35), 0.6)),
        (pools.trend[:, 0], stats.norm(np.log(0.75), 0.25)),
        (pools.lean[:, 0], stats.norm(0, 2)),
        (residual[:, 0, 0, 1], stats.t(100)),
        (residual[:, 2, 0, 2], stats.t(4)),
        (residual[:, 3, 0, 0], stats.t(4)),
    ]
    shares = np.array([prior.cdf(values) for values, prior in margins])[:, None]
    terms = np.array([shares - 1 / 2, (shares - 1 / 2) ** 2 - 1 / 12])
    errors = array_stats.mcse(terms, method="mean")
    z = terms.mean((2, 3)) / errors
    assert errors.max() < 0.02  # else the check would be blunt
    trial.assert_standard_normal(z)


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


@confirmed
def test_a_fit_that_reaches_the_cap_is_unconverged(small, trial):
    assert not fitted(small, trial.seed, **PAPER, max_draws=50)[0].converged
    demanding, _ = fitted(small, trial.seed, **PAPER, min_ess=50_000, max_draws=3000)
    assert demanding.diagnostics["ess_bulk_min"] > 400 and not demanding.converged


def test_another_data_set_compiles_nothing_and_a_repeat_is_identical(small):
    # Left to itself, a fit whose draws happen to be steep moves to a finer grid and compiles that.
    options = PAPER | {"nodes": 32, "max_draws": 500}
    first, _ = fitted(small, **options)
    compiled = blocks.advance._cache_size()
    shuffled = replace(small.data, values=small.data.values[::-1])
    plugins.gibbs(shuffled, np.random.default_rng(1), **options)
    assert blocks.advance._cache_size() == compiled
    assert fitted(small, **options)[0].estimates == first.estimates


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

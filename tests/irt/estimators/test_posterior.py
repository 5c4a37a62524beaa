"""The samplers against answers that share no code with them."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpyro import handlers
from numpyro.infer import MCMC
from numpyro.infer.util import log_density
from peers.plain_numpyro import cmggum
from peers.versus_numpyro import plain_arguments, plain_sites
from reference_posterior import bonferroni_bound, reference_draws, z_scores
from scipy import stats

from simstudy.irt import MISSING, Responses, plugins
from simstudy.irt.estimators import blocks, nuts, position
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.gibbs import population
from simstudy.irt.estimators.gibbs.kernel import LatticeGibbs
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.models.build import build_model
from simstudy.irt.models.densities import Pools

SHAPE = {"persons": 300, "traits": 2, "items_per_trait": 6}
PAPER = {"priors": "paper", "identification": "marker"}

pytestmark = pytest.mark.usefixtures("compilation_cache")


@pytest.fixture(scope="module")
def compilation_cache():
    plugins.gibbs.prepare("cpu")


@pytest.fixture(scope="module")
def small(simulate):
    locations = [-1.5, -1, -0.4, 0.4, 1, 1.5] * 2
    return simulate(**SHAPE, correlation=0.5, missing=0.05, locations=locations)


@pytest.fixture(scope="module")
def reference(small):
    return cache(lambda marker: reference_draws(small.data.values, small.truth, 2, marker, 1200))


def fitted(dataset, estimator=plugins.gibbs, **options):
    return dataset.align(estimator(dataset.data, np.random.default_rng(0), **options))


@pytest.mark.parametrize("identification", ["marker", "unit-variance"])
def test_gibbs_matches_the_reference_posterior(small, reference, identification):
    estimation, _ = fitted(small, priors="paper", identification=identification)
    z = z_scores(estimation.draws, reference(identification == "marker"))
    assert estimation.converged
    assert np.abs(z).max() < bonferroni_bound(z)


def test_that_comparison_fails_without_a_jacobian_term(small, reference, monkeypatch):
    monkeypatch.setattr(population, "stretched", lambda model: 0 * position.stretched(model))
    # A grid of its own keeps the faulty code out of the other tests' compiled functions.
    estimation, _ = fitted(small, **PAPER, reach=4.01, max_draws=1000)
    z = z_scores(estimation.draws, reference(True))
    assert np.abs(z).max() > bonferroni_bound(z)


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


def test_without_answers_the_kernel_samples_the_prior_under_numpyros_mcmc(simulate):
    """With no likelihood to hide it, a wrong Jacobian in any move shows in these margins."""
    structure = simulate(traits=3, items_per_trait=[3, 2, 1], categories=[3, 2]).data.structure
    model = build_model(structure, identification="marker")
    indicators = Responses(np.full((10, 6), MISSING, np.int8), structure).indicators()
    rng, zeros = np.random.default_rng(0), np.zeros((4, 3))
    parameters = position.Parameters(model.free * 0.5, Pools(zeros, zeros), np.zeros(3))
    start = position.Position(parameters, rng.normal(size=(3, 10)), np.eye(3))
    kernel = LatticeGibbs(model, Grid(128, 5.0))
    mcmc = MCMC(kernel, num_warmup=300, num_samples=40_000, progress_bar=False)
    mcmc.run(
        jax.random.key(0), Answers.of(indicators), init_params=jax.tree.map(jax.numpy.array, start)
    )
    draws = mcmc.get_samples()
    items, pools, _ = jax.vmap(lambda p: p.reported(model))(draws.parameters)
    correlation = draws.root @ draws.root.mT
    residual = (items - pools.centre[..., None]) * np.exp(-pools.log_spread)[..., None]
    margins = [
        *((draws.parameters.log_sd[:, t], stats.norm()) for t in range(3)),
        *((correlation[:, a, b], stats.beta(1.5, 1.5, -1, 2)) for a, b in [(0, 1), (0, 2), (1, 2)]),
        (draws.theta[:, 1, 0], stats.norm()),
        (pools.centre[:, 0, 0], stats.norm(0, 0.4)),
        (pools.centre[:, 1, 1], stats.norm(0, 2)),
        (pools.centre[:, 3, 0], stats.norm(-0.5, 2)),
        (pools.log_spread[:, 1, 0], stats.norm(0, 0.7)),
        (pools.log_spread[:, 2, 1], stats.norm(np.log(0.4), 0.7)),
        (residual[:, 0, 0, 1], stats.t(100)),
        (residual[:, 1, 0, 2], stats.t(4)),
    ]
    shares = np.array([prior.cdf(values) for values, prior in margins])[:, None]
    terms = np.array([shares - 1 / 2, (shares - 1 / 2) ** 2 - 1 / 12])
    errors = array_stats.mcse(terms, method="mean")
    z = terms.mean((2, 3)) / errors
    assert errors.max() < 0.02  # else the check would be blunt
    assert np.abs(z).max() < bonferroni_bound(z)


@pytest.mark.parametrize(
    "settings",
    [
        {"correlation": 0.98},
        {"correlation": 0.5, "locations": {"distribution": "uniform", "low": 1.5, "high": 3}},
    ],
    ids=["nearly singular", "all on one side"],
)
def test_hard_cases_converge_with_the_right_signs(simulate, settings):
    estimation, truth = fitted(simulate(**SHAPE, **settings), priors="paper")
    assert estimation.converged
    clear = [
        n for n in estimation.estimates if n.startswith(("delta", "rho")) and abs(truth[n]) > 0.7
    ]
    assert all(estimation.estimates[name].value * truth[name] > 0 for name in clear)


def test_a_fit_that_reaches_the_cap_is_unconverged(small):
    assert not fitted(small, **PAPER, max_draws=50)[0].converged
    demanding, _ = fitted(small, **PAPER, min_ess=50_000, max_draws=3000)
    assert demanding.diagnostics["ess_bulk_min"] > 400 and not demanding.converged


def test_another_data_set_compiles_nothing_and_a_repeat_is_identical(small):
    first, _ = fitted(small, **PAPER)
    compiled = blocks.advance._cache_size()
    shuffled = replace(small.data, values=small.data.values[::-1])
    plugins.gibbs(shuffled, np.random.default_rng(1), **PAPER)
    assert blocks.advance._cache_size() == compiled
    assert fitted(small, **PAPER)[0].estimates == first.estimates


def test_the_batched_path_samples_each_data_sets_own_posterior(small, reference, simulate):
    other = simulate(fixed=1, fresh=1, **SHAPE, correlation=0.3)
    rngs = [np.random.default_rng(seed) for seed in (1, 2)]
    batch = plugins.gibbs.batch([other.data, small.data], rngs, **PAPER, max_draws=1000)
    z = z_scores(small.align(batch[1])[0].draws, reference(True))
    assert np.abs(z).max() < bonferroni_bound(z)
    assert np.abs(z_scores(batch[0].draws, batch[1].draws)).max() > bonferroni_bound(z)

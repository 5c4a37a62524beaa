"""The samplers against answers that share no code with them."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from monte_carlo import TRIALS, confirmed
from numpyro import handlers
from numpyro.infer import MCMC
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit

from scripts.peers.plain_numpyro import cmggum
from scripts.peers.versus_numpyro import plain_arguments, plain_sites
from scripts.references.paper_priors import summarise, z_between
from scripts.references.stored import stored_dataset, stored_summary
from simstudy.irt import MISSING, Responses, plugins
from simstudy.irt.build import build_model
from simstudy.irt.estimators import blocks, nuts, position
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.gibbs import population
from simstudy.irt.estimators.gibbs.kernel import LatticeGibbs
from simstudy.irt.estimators.grid import STEEPEST, Grid
from simstudy.irt.estimators.runtime import stack
from simstudy.irt.priors.pooling import Pools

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


@pytest.mark.slow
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


def from_the_prior(model, rng):
    """A position of ten persons under marker identification, drawn as the manual describes."""
    pooling, shape = model.pooling, model.free.shape
    pools = Pools(*map(rng.normal, pooling.mean, pooling.sd))
    noise = np.exp(pools.log_spread)[..., None] * rng.standard_t(pooling.df[..., None], shape)
    positive = rng.random(shape[1:]) < expit(pools.lean)[:, None]
    distance = np.where(positive, *np.abs(pooling.centres(pools))[:, 1, :, None]) + noise[1]
    items = np.zeros(shape)
    items[1] = distance * np.where(positive == (rng.random(shape[1:]) < expit(4 * distance)), 1, -1)
    change = (noise - pooling.residuals(items, pools)) * (np.arange(4) != 1)[:, None, None]
    items += np.einsum(
        "tsab,bts->ats", np.linalg.pinv(pooling.contrasts.transpose(2, 3, 0, 1)), change
    )
    reported = position.Parameters(items, pools, np.zeros(3))
    scatter = stats.wishart.rvs(4, np.eye(3), random_state=rng)  # whose correlations are uniform
    root = np.linalg.cholesky(scatter) / np.sqrt(scatter.diagonal())[:, None]
    parameters = reported.rescaled(model, np.zeros(3), -rng.normal(size=3))
    return position.Position(parameters, root @ rng.normal(size=(3, 10)), root)


@pytest.mark.slow
@confirmed
def test_without_answers_sweeps_leave_the_prior_as_it_is(simulate, trial):
    """With no likelihood to hide it, a wrong Jacobian in any move shifts some parameter."""
    structure = simulate(traits=3, items_per_trait=[3, 2, 1], categories=[3, 2]).data.structure
    model, rng = build_model(structure, identification="marker"), trial.rng()
    answers = Answers.of(Responses(np.full((10, 6), MISSING, np.int8), structure).indicators())
    kernel = LatticeGibbs(model, Grid(32, 4.0))
    starts = stack([from_the_prior(model, rng) for _ in range(2000 * trial.length)])
    # The sampler keeps to slopes that its grid can resolve.
    within = starts.parameters.items[:, 0].max((1, 2)) < np.log(STEEPEST / kernel.grid.spacing)
    starts = jax.tree.map(lambda values: values[within].astype(np.float32), starts)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=1, progress_bar=False)
    first = jax.tree.map(lambda values: jax.numpy.array(values[0]), starts)
    mcmc.run(jax.random.key(trial.seed), answers, init_params=first)

    def sweeps(inputs):
        state = mcmc.last_state._replace(i=1000 + 4 * inputs[0], z=inputs[1])
        return jax.lax.fori_loop(0, 4, lambda _, s: kernel.sample(s, (answers,), {}), state).z

    def values(positions):
        items, pools, _ = jax.vmap(lambda p: p.reported(model))(positions.parameters)
        correlations = (positions.root @ positions.root.mT)[:, *np.triu_indices(3, 1)]
        pools = jax.vmap(Pools.flat)(pools)[:, model.pooling.used.flat()]
        own = positions.parameters.log_sd, positions.theta[..., 0], correlations
        return np.hstack([items[:, model.free], pools, *own])[1:]

    before, after = values(starts), values(jax.lax.map(sweeps, (np.arange(within.sum()), starts)))
    assert (np.abs(after - before) > 1e-3).mean(0).min() > 0.1  # else the check would be blunt
    before, after = (np.tanh((own - before.mean(0)) / before.std(0)) for own in (before, after))
    changes = np.hstack([after - before, after**2 - before**2])
    trial.assert_standard_normal(changes.mean(0) / stats.sem(changes))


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

"""The samplers of the models with a general ability, against importance sampling from the prior.

With ten persons the prior is a usable proposal, and a wrong Jacobian in any move shows. The
reference shares no code with the samplers. scripts/checks/ogive.py compares them with `nuts`.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from monte_carlo import confirmed
from scipy.special import ndtr, ndtri

from scripts.support.ability_tests import simulate
from simstudy.irt.build import build_model
from simstudy.irt.estimators.additive import specific
from simstudy.irt.estimators.additive.items import AdditiveItems, AdditiveTest
from simstudy.irt.estimators.additive.joint import Trajectory
from simstudy.irt.estimators.additive.ridge import Jump
from simstudy.irt.estimators.options import GibbsOptions, NutsOptions
from simstudy.irt.naming import columns_of
from simstudy.mcmc.compilation import Program, prepare

PROPOSALS, SD = 30_000, 0.6
PRIORS = {
    "slope": {"distribution": "half-normal", "sd": SD},
    "intercept": {"distribution": "normal", "sd": SD / 3},
}


def reference(model, answers, rng, proposals):
    """Parameters by name, log weights, and the first person's mean general ability."""
    size = (6, proposals)
    named = {"alpha": np.abs(rng.normal(0, SD, size)), "gamma": rng.normal(0, SD / 3, size)}
    if model == "ogive-additive":
        general_slopes = named["alpha0"] = np.abs(rng.normal(0, SD, size))
    else:
        named["beta"] = np.abs(rng.normal(0, SD, proposals)) * np.ones((2, 1))
        named["alpha"] /= np.hypot(1, named["beta"][0])  # its prior is on the standard scale
        general_slopes = named["alpha"] * named["beta"][0]
    nodes, mass = np.polynomial.hermite_e.hermegauss(11)
    by_general = np.ones((len(answers), 11, proposals)) * mass[:, None]
    for node, general in enumerate(nodes):
        right = ndtr(
            nodes[:, None, None] * named["alpha"] + general * general_slopes - named["gamma"]
        )
        for person, row in enumerate(answers):
            for subtest in np.arange(6).reshape(2, 3):
                given = [right[:, j] if row[j] else 1 - right[:, j] for j in subtest if row[j] >= 0]
                by_general[person, node] *= mass @ np.prod([np.ones((11, proposals)), *given], 0)
    weights = by_general.sum(1).prod(0)
    values = {f"{name}[{i + 1}]": row for name in named for i, row in enumerate(named[name])}
    return values, weights / weights.sum(), nodes @ by_general[0] / by_general[0].sum(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "model", "group"),
    [
        (GibbsOptions, "ogive-additive", "general_slope"),
        (GibbsOptions, "ogive-hierarchical-1", "loading"),
        (NutsOptions, "ogive-hierarchical-1", "loading"),
    ],
)
@confirmed
def test_the_samplers_match_importance_sampling(kind, model, group, trial):
    prepare("cpu")
    data = simulate(0, model, persons=10, items_per_trait=[3, 3], missing=0.3).data
    length = {"min_ess": 4000 * trial.length, "max_draws": 20_000 * trial.length}
    options = kind(model=model, priors=PRIORS | {group: PRIORS["slope"]}, **length)
    (fit,) = options.fit([data], [trial.rng()])
    columns = columns_of(fit.model)
    draws = dict(zip(columns.names, columns.gather(fit.draws), strict=True))
    values, weights, general = reference(model, data.values, trial.rng(), PROPOSALS * trial.length)
    effective = 2000 * trial.length
    assert fit.converged and 1 / (weights**2).sum() > effective

    ours, theirs = (np.array([side[name] for name in values], float) for side in (draws, values))
    ours, theirs = np.array([ours, ours**2]), np.array([theirs, theirs**2])
    expected = theirs @ weights
    variance = (theirs - expected[..., None]) ** 2 @ weights**2
    errors = np.sqrt(variance + array_stats.mcse(ours, method="mean") ** 2)
    z = (ours.mean((2, 3)) - expected) / errors
    trial.assert_standard_normal(z)
    # Both runs hold over that many effective draws of an ability whose SD is under 1.
    assert fit.scores[0, -1] == pytest.approx(general @ weights, abs=4 * np.sqrt(2 / effective))


def two_subtests():
    data = simulate(0, "ogive-additive", persons=10, items_per_trait=[3, 2]).data
    return AdditiveTest.of(build_model(data.structure, "ogive-additive"), persons=1000)


def test_the_items_coordinates_have_their_inverse_and_jacobian():
    test, differences = two_subtests(), []
    items_at = jax.jit(test.items_at)
    jacobian_at = jax.jit(jax.jacfwd(lambda x: jnp.concatenate(test.items_at(x)[0])))
    for values in np.random.default_rng(0).uniform(0.2, 2, (3, 3, 5)):
        x = test.coordinates(AdditiveItems(*values))
        back, log_jacobian = items_at(x)
        assert np.array(back) == pytest.approx(values, abs=1e-5)
        differences.append(np.linalg.slogdet(jacobian_at(x))[1] - log_jacobian.sum())
    assert np.ptp(differences) < 1e-4  # its constant is left out


def test_the_normal_quantile_holds_far_into_the_tails():
    p = np.r_[np.logspace(-36, -1, 200), np.linspace(0.1, 0.9, 200), 1 - np.logspace(-7, -1, 200)]
    p = p.astype(np.float32)
    quantiles = np.array(jax.jit(specific.normal_quantile)(p))
    assert quantiles == pytest.approx(ndtri(p.astype(float)), rel=1e-6, abs=2e-6)


@confirmed
def test_a_jump_along_the_ridge_keeps_a_known_distribution(trial):
    """Independent normal draws, off the ridge's centre, must still be so after a jump each."""
    test, rng, count = two_subtests(), trial.rng(), 20_000 * trial.length
    centre, sd, step_size = np.zeros(15), 0.4, 0.5
    centre[:3] = 0.15
    factor = sd * (np.eye(15) + 0.1 * rng.normal(size=(15, 15)))

    def jumped(normal, start, jump, steps, momentum, uniform):
        def log_density(x, of_persons, needs_value):
            point = jnp.append((x - centre) / sd, normal[15:] + of_persons)
            return jnp.where(needs_value, 0, jnp.nan) - point**2 / 2, point

        trajectory = Trajectory(start, factor, step_size, steps, jump, momentum, uniform)
        return trajectory.follow(log_density, normal)[0]

    before, momenta = rng.normal(size=(2, count, 18)).astype(np.float32)
    start, factors = centre + sd * before[:, :15], np.broadcast_to(factor, (count, 15, 15))
    jump = Jump.draw(test.members, start, factors, rng.random(count))
    given = before, start, jump, jump.leapfrog_steps(step_size), momenta, rng.random(count)
    after = np.array(jax.jit(jax.vmap(jumped))(*given), float)
    assert (np.abs(after - before).max(1) > 0.01).mean() > 0.3
    contrast = np.r_[[1 / 3] * 3, [-1 / 2] * 2, np.zeros(13)]
    # The log distance from the ridge's centre shows a wrong Jacobian best.
    before, after = (
        np.c_[values, values @ contrast, np.log(np.abs(sd * values @ contrast + centre[0]))]
        for values in (before, after)
    )
    changes = np.hstack([after - before, after**2 - before**2])
    trial.assert_standard_normal(changes.mean(0) / changes.std(0) * np.sqrt(count))


def additive_fits(seeds, priors="default", missing=0.0):
    """Short runs, with subtests of unequal lengths and free correlations."""
    prepare("cpu")
    size = {"persons": 40, "items_per_trait": [4, 3, 3], "missing": missing}
    datasets = [simulate(seed, "ogive-additive", **size).data for seed in seeds]
    options = GibbsOptions(
        model="ogive-additive", general_correlations=True, priors=priors, max_draws=50
    )
    return options.fit(datasets, [np.random.default_rng(seed) for seed in seeds])


@pytest.mark.slow
def test_an_additive_fit_does_not_depend_on_the_rest_of_its_batch():
    (fit, _), (again, _) = additive_fits([1, 2]), additive_fits([1, 3])
    assert np.isfinite(fit.draws.items).all()
    assert np.array_equal(fit.draws.items, again.draws.items)


@pytest.mark.slow
def test_other_priors_and_missing_answers_compile_none_of_the_additive_moves(monkeypatch):
    additive_fits([1, 2], missing=0.1)
    monkeypatch.setattr(Program, "_compile", None)
    additive_fits([1, 2], PRIORS, missing=0.3)


@pytest.mark.slow
@confirmed
def test_either_subtest_may_stand_for_the_general_ability(trial):
    """Each person has a twin with the subtests exchanged, so the two modes have equal mass."""
    prepare("cpu")
    settings = {"persons": 500, "items_per_trait": [12, 12], "correlation": 0.6, "slopes": 1.5}
    data = simulate(0, "ogive-multi-unidimensional", intercepts=0, **settings).data
    data = replace(data, values=np.vstack([data.values, np.roll(data.values, 12, 1)]))
    (fit,) = GibbsOptions(model="ogive-additive").fit([data], [trial.rng()])
    specific_slopes = fit.draws.items[:, :, 0]
    first = specific_slopes[..., :12].sum(-1) < specific_slopes[..., 12:].sum(-1)
    assert fit.converged
    assert (first[:, 1:] != first[:, :-1]).mean() > 0.02
    trial.assert_standard_normal((first.mean() - 0.5) / array_stats.mcse(1.0 * first))


@pytest.mark.slow
def test_divergences_alone_make_a_nuts_fit_unconverged(monkeypatch):
    """The fit above, with more of its transitions marked as divergent than could be stray."""
    from simstudy.irt.estimators import nuts

    sweep = nuts.NutsSampler.sweep

    def with_divergences(sampler):
        sweep(sampler)
        if sampler.steps > sampler.warmup and sampler.steps % 25 == 0:
            sampler.divergences += 1

    prepare("cpu")
    data = simulate(0, "ogive-hierarchical-1", persons=10, items_per_trait=[3, 3], missing=0.3).data
    options = NutsOptions(
        model="ogive-hierarchical-1", priors=PRIORS | {"loading": PRIORS["slope"]}
    )
    monkeypatch.setattr(nuts.NutsSampler, "sweep", with_divergences)
    (fit,) = options.fit([data], [np.random.default_rng(0)])
    assert fit.details["rhat_max"] <= 1.01
    assert fit.details["divergences"] >= fit.details["draws"] / 25
    assert not fit.converged
    assert nuts.are_stray(1, 400) and nuts.are_stray(4, 4000) and not nuts.are_stray(5, 4000)

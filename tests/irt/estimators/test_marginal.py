"""The `map` estimator, against a plain float64 likelihood and against repeated sampling."""

import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from monte_carlo import confirmed
from scipy import optimize, stats
from scipy.special import logsumexp

from scripts.references.default_priors import log_likelihoods
from simstudy.irt.data import MISSING, Responses, Structure
from simstudy.irt.estimators.marginal.coordinates import coordinates_of
from simstudy.irt.estimators.marginal.correlations import positive_definite
from simstudy.irt.estimators.marginal.posterior import MarginalPosterior
from simstudy.irt.estimators.options import MapOptions
from simstudy.irt.generation.generator import generate
from simstudy.irt.generation.settings import Settings
from simstudy.irt.naming import columns_of
from simstudy.irt.parameters import Parameters
from simstudy.mcmc.compilation import Program

NODES = np.linspace(-6.5, 6.5, 81)
# Two unequal subscales with mixed categories: slopes, locations and thresholds.
TRAITS = np.array([0] * 5 + [1] * 4)
SLOPES = np.array([1.5, 1.2, 1.8, 1.4, 1.6, 1.5, 1.7, 1.3, 1.6])
LOCATIONS = np.array([-1.0, -0.5, 0.3, 0.6, 1.0, -0.8, 0.3, 0.6, 1.0])
THRESHOLDS = [[-1.4, -0.7]] * 2 + [[-1.0]] + [[-1.4, -0.7]] * 6
NAMES = [str(item + 1) for item in range(9)]
STRUCTURE = Structure.between_items(
    {"a": NAMES[:5], "b": NAMES[5:]},
    {name: len(tau) + 1 for name, tau in zip(NAMES, THRESHOLDS, strict=True)},
)
RHO = 0.6
STATED = {
    "priors": {
        "base": "paper",
        "alpha[2]": {"distribution": "uniform", "low": 0.2, "high": 3},
        "location": {"distribution": "beta", "a": 2, "b": 2, "low": -4, "high": 4},
    },
    "fixed_slopes": {"1": 1.0, "6": 2.0},
}


def fit(data, **options):
    return MapOptions.read(options).fit([data], [None])[0]


def probabilities(theta, alpha, delta, tau):
    """The GGUM as it is printed: (categories, points)."""
    z, sums = np.arange(len(tau) + 1)[:, None], np.r_[0, np.cumsum(tau)][:, None]
    weights = sum(np.exp(alpha * (k * (theta - delta) - sums)) for k in (z, 2 * len(tau) + 1 - z))
    return weights / weights.sum(0)


def simulate(seed, persons=800):
    rng = np.random.default_rng(seed)
    # `multivariate_normal` would take this root from an SVD, whose signs are up to LAPACK.
    root = np.array([[-1, -1], [-1, 1]]) * np.sqrt([(1 + RHO) / 2, (1 - RHO) / 2])
    theta = root @ rng.normal(size=(persons, 2)).T
    items = zip(theta[TRAITS], SLOPES, LOCATIONS, THRESHOLDS, strict=True)
    values = np.array([(probabilities(*i).cumsum(0) < rng.random(persons)).sum(0) for i in items]).T
    values[rng.random(values.shape) < 0.05] = MISSING
    return Responses(values.astype(np.int8), STRUCTURE)


def log_curves(data, items, trait, theta):
    """Each person's log-likelihood on one trait, from items as (rows, items): (persons, nodes)."""
    total = 0
    for item in np.flatnonzero(data.structure.home == trait):
        alpha, delta, *tau = items[: data.structure.categories[item] + 1, item]
        table = np.log(probabilities(theta, alpha, delta, tau))
        total = total + np.r_[table, [0 * theta]][data.values[:, item]]
    return total


def log_likelihood(data, items, trait, sd=1.0):
    weights = stats.norm.pdf(NODES) * (NODES[1] - NODES[0])
    return logsumexp(log_curves(data, items, trait, sd * NODES), 1, weights).sum()


def joint_weights(data, items, rho):
    """Likelihood times population density: (persons, nodes, nodes)."""
    a, b = (np.exp(log_curves(data, items, trait, NODES)) for trait in (0, 1))
    grid = np.stack(np.meshgrid(NODES, NODES), -1)
    return (
        a[:, :, None] * b[:, None] * stats.multivariate_normal.pdf(grid, cov=[[1, rho], [rho, 1]])
    )


@pytest.fixture(scope="module")
def data():
    return simulate(0)


@pytest.fixture(scope="module")
def flat(data):
    return fit(data, priors="flat")


def test_maximum_likelihood_agrees_with_a_general_optimiser(data):
    flat = fit(data, priors="flat", model="ggum")
    cells = columns_of(flat.model).item_cells
    chosen = np.flatnonzero(TRAITS[cells[1]] == 1)

    def loss(values):
        items = flat.parameters.items.copy()
        items[*cells[:, chosen]] = values
        return -log_likelihood(data, items, 1)

    start = flat.estimate[chosen] + 0.1 * np.cos(chosen)
    best = optimize.minimize(loss, start, method="L-BFGS-B", options={"ftol": 1e-13})
    assert flat.converged
    assert flat.estimate[chosen] == pytest.approx(best.x, abs=1e-3)
    total = log_likelihood(data, flat.parameters.items, 0) - best.fun
    assert flat.details["log_likelihood"] == pytest.approx(total, abs=1e-3)

    hessian = optimize.approx_fprime(
        flat.estimate[chosen], lambda at: optimize.approx_fprime(at, loss, 1e-5), 1e-4
    )
    assert flat.sd[chosen] == pytest.approx(np.sqrt(np.linalg.inv(hessian).diagonal()), rel=0.01)


def test_correlation_maximises_the_joint_likelihood_given_the_items(data, flat):
    best = optimize.minimize_scalar(
        lambda rho: -np.log(joint_weights(data, flat.parameters.items, rho).sum((1, 2))).sum(),
        bounds=(-0.95, 0.95),
    )
    assert flat.parameters.covariance[0, 1] == pytest.approx(best.x, abs=1e-4)


def test_scores_are_those_of_the_joint_posterior(data, flat):
    joint = joint_weights(data, flat.parameters.items, flat.parameters.covariance[0, 1])
    margins = np.stack([joint.sum(2), joint.sum(1)], 1) / joint.sum((1, 2))[:, None, None]
    mean = margins @ NODES
    sd = np.sqrt(margins @ NODES**2 - mean**2)
    assert flat.scores == pytest.approx(mean, abs=1e-3)
    assert flat.score_sd == pytest.approx(sd, rel=1e-3)


def test_correlated_traits_items_maximise_the_joint_likelihood(data, flat):
    cells, rho = columns_of(flat.model).item_cells, flat.parameters.covariance[0, 1]

    def joint(values):
        items = flat.parameters.items.copy()
        items[*cells] = values
        return np.log(joint_weights(data, items, rho).sum((1, 2))).sum()

    gradient = optimize.approx_fprime(flat.parameters.items[*cells], joint, 1e-6)
    assert np.abs(gradient * flat.sd[: len(gradient)]).max() < 0.02


def test_separate_traits_have_exact_scores(data):
    separate = fit(data, priors="flat", model="ggum")
    weights = np.exp(log_curves(data, separate.parameters.items, 0, NODES)) * stats.norm.pdf(NODES)
    assert separate.scores[:, 0] == pytest.approx(weights @ NODES / weights.sum(1), abs=1e-3)


def test_anchor_reverses_one_trait(data, flat):
    turned = fit(data, priors="flat", anchors=["1"])
    assert turned.parameters.items[1, 0] > 0 > flat.parameters.items[1, 0]
    assert turned.scores == pytest.approx(flat.scores * [-1, 1], abs=1e-4)
    assert turned.parameters.covariance[0, 1] == pytest.approx(
        -flat.parameters.covariance[0, 1], abs=1e-5
    )


def test_stated_priors_peak_on_their_unbounded_scales(data):
    fitted = fit(data, **STATED)
    cells = columns_of(fitted.model).item_cells
    cells = cells[:, TRAITS[cells[1]] == 0]

    def log_posterior(values):
        items, sd = fitted.parameters.items.copy(), values[-1]
        items[*cells] = values[:-1]
        alpha, delta, first, second = items[:, :5]
        return (
            log_likelihood(data, items, 0, sd)
            + stats.norm.logpdf(np.log(alpha[2:]), 0, 0.5).sum()
            + np.log((alpha[1] - 0.2) * (3 - alpha[1]))  # the logit's Jacobian
            + 2 * np.log(16 - delta**2).sum()  # the beta density, and that Jacobian
            + stats.norm.logpdf(first, [-2, -2, -1, -2, -2], 2).sum()
            + stats.norm.logpdf(second[[0, 1, 3, 4]], -0.5, 2).sum()
            + stats.invgamma.logpdf(sd**2, 0.5, scale=0.0005)
            + np.log(sd**2)
        )

    at = np.r_[fitted.parameters.items[*cells], np.sqrt(fitted.parameters.covariance[0, 0])]
    assert fitted.converged
    assert fitted.parameters.items[0, [0, 5]] == pytest.approx([1, 2])
    assert optimize.approx_fprime(at, log_posterior, 1e-7) == pytest.approx(0, abs=0.01)


@pytest.mark.exhaustive
@pytest.mark.slow
@confirmed
def test_standard_errors_match_the_spread_over_replications(trial):
    """Without priors, which make estimates vary less than their posterior SDs."""
    replications, unit = 60 * trial.length, SLOPES[[0, 5]] / [1, 2]
    options = STATED | {"priors": "flat", "anchors": ["5", "9"]}
    fits = [fit(simulate(trial.seed + r, 3000), **options) for r in range(replications)]
    items = np.array([SLOPES, LOCATIONS, *np.array([[*tau, 0][:2] for tau in THRESHOLDS]).T])
    items *= unit[TRAITS] ** np.array([[-1], [1], [1], [1]])
    columns = columns_of(fits[0].model)
    covariance = np.array([[1, RHO], [RHO, 1]]) * np.outer(unit, unit)
    truth = columns.gather(Parameters(fits[0].model.family, STRUCTURE, items, covariance))
    assert all(one.converged for one in fits)

    spread = np.std([one.estimate for one in fits], 0, ddof=1)
    ratios = spread / np.sqrt(np.mean([one.sd**2 for one in fits], 0))
    covered = np.array([(one.lower < truth) & (truth < one.upper) for one in fits])
    # Monte Carlo SEs are taken as if all the parameters of a group moved together.
    bound = trial.bound(len(set(columns.groups)))
    for group in set(columns.groups):
        chosen = np.array(columns.groups) == group
        assert abs(np.log(ratios[chosen]).mean()) < bound / np.sqrt(2 * replications), group
        assert covered[:, chosen].mean() > 0.95 - bound * np.sqrt(0.95 * 0.05 / replications), group


@pytest.mark.slow
def test_an_extreme_items_outer_limit_reaches_that_of_its_profile_posterior():
    streams = SimpleNamespace(fixed=np.random.default_rng(1), fresh=np.random.default_rng(2))
    locations = [*np.linspace(-1.5, 1.5, 11), 2.0]
    settings = {"persons": 600, "items_per_trait": 12, "locations": locations, "slopes": 1.5}
    data = generate(streams, Settings.read(settings | {"threshold_trend": 0.3})).data
    found = fit(data, priors="paper", anchors=["12"])
    means, sds = np.array([0, 0, -2, -1, -0.5])[:, None], np.array([0.5, 2, 2, 2, 2])[:, None]

    @jax.jit
    @jax.value_and_grad
    def loss(others, location):
        items = jax.numpy.insert(others, 23, location).reshape(5, 12)
        slopes = jax.numpy.exp(items[0])
        likelihood = log_likelihoods(data.values, slopes, items[1], items[2:].T).sum()
        return (((items - means) / sds) ** 2).sum() / 2 - likelihood

    def profile(location):
        start = np.vstack([np.log(found.parameters.items[0]), found.parameters.items[1:]])
        start[2:, -1] -= location - start[1, -1]
        with jax.enable_x64():
            return optimize.minimize(loss, np.delete(start, 23), (location,), jac=True).fun

    mode, normal = found.estimate[23], found.estimate[23] + 1.96 * found.sd[23]
    peak = profile(mode)
    ours, theirs = (np.sqrt(2 * (profile(at) - peak)) for at in (found.upper[23], normal))
    assert theirs < 1.8 and 1.96 < ours < 2.5  # the approximation errs on the long side
    assert found.lower[23] == pytest.approx(2 * mode - normal, abs=1e-3)
    assert (found.estimate - found.lower > 2.1 * found.sd)[-1]  # its last threshold


def test_intervals_span_a_second_peak_of_nearly_the_same_log_posterior():
    """These answers are explained as well by central items as by mostly extreme ones."""
    fresh = np.random.default_rng([4101, 250, 3])
    streams = SimpleNamespace(fixed=np.random.default_rng(0), fresh=fresh)
    bank = Path(__file__).parents[3] / "designs" / "banks" / "condom.csv"
    fitted = fit(generate(streams, Settings.read({"persons": 250, "items": str(bank)})).data)
    locations = np.array(columns_of(fitted.model).groups) == "location"
    assert np.abs(fitted.estimate[locations]).max() < 1
    assert np.median(np.maximum(fitted.upper, -fitted.lower)[locations]) > 2


@pytest.mark.slow
@confirmed
def test_intervals_cover_one_sided_items_although_the_peak_is_often_central(trial):
    """Intervals around the peaks alone cover about two thirds of these locations."""
    bank = Path(__file__).parents[3] / "designs" / "banks" / "condom.csv"
    settings, replications = Settings.read({"persons": 250, "items": str(bank)}), 30 * trial.length
    truth, covered = pd.read_csv(bank)["delta"].to_numpy(), []
    for rng in trial.rng().spawn(replications):
        fitted = fit(generate(SimpleNamespace(fixed=trial.rng(), fresh=rng), settings).data)
        locations = np.array(columns_of(fitted.model).groups) == "location"
        lower, upper = fitted.lower[locations], fitted.upper[locations]
        facing = truth * np.sign(fitted.estimate[locations].mean())
        covered.append((lower < facing) & (facing < upper))
    # As if a data set's six items were all covered or all missed.
    assert np.mean(covered) > 0.95 - trial.bound() * np.sqrt(0.95 * 0.05 / replications)


def test_pools_shrink_without_collapsing_and_have_exact_derivatives():
    streams = SimpleNamespace(fixed=np.random.default_rng(1), fresh=np.random.default_rng(2))
    dataset = generate(streams, Settings.read({"persons": 300, "items_per_trait": 12}))
    pooled = fit(dataset.data, model="ggum")
    assert pooled.converged
    # Thresholds vary with SD 0.2. A collapsed pool would report them as alike and precisely known.
    assert pooled.parameters.items[2:].std(1).min() > 0.05
    assert pooled.sd[24:].min() > 0.05

    (space,) = coordinates_of(pooled.model)
    nodes = np.linspace(-6, 6, 122)
    posterior = MarginalPosterior(space, dataset.data.indicators()[0], nodes, flat=False)
    x = space.start(
        SimpleNamespace(items=pooled.model.roles.unconstrain(pooled.parameters.items[:, None]))
    )
    here = posterior.at(x)
    step = 1e-5 * np.random.default_rng(0).normal(size=x.shape) * space.free
    up, down = (posterior.at(x + sign * step) for sign in (1, -1))
    step = step[space.free]
    change = up.log_posterior - down.log_posterior
    assert change == pytest.approx(2 * here.gradient @ step, rel=1e-5)
    assert down.gradient - up.gradient == pytest.approx(2 * here.information @ step, abs=1e-7)


@pytest.mark.parametrize("fault", ["unused category", "unanswered item", "too few answers"])
def test_a_likelihood_without_a_peak_is_not_converged(data, fault):
    values = data.values.copy()
    if fault == "unused category":  # its threshold runs off
        values[values[:, 0] == 2, 0] = 1
    elif fault == "unanswered item":
        values[:, 0] = MISSING
    else:  # nobody answers two items of the second trait, which leaves a surface of equal fits
        values[:, 5:][np.arange(len(values))[:, None] % 4 != np.arange(4)] = MISSING
    fitted = fit(Responses(values, STRUCTURE), priors="flat")
    assert not fitted.converged
    trait = TRAITS[columns_of(fitted.model).item_cells[1]] == (fault == "too few answers")
    assert np.isnan(fitted.sd[:-1][trait]).all()
    assert np.isfinite(fitted.sd[:-1][~trait]).all()
    assert np.isfinite(fitted.estimate).all()


def test_indefinite_correlations_are_repaired():
    repaired = positive_definite(np.array([[1, 0.9, 0.9], [0.9, 1, 0.6], [0.9, 0.6, 1]]))
    assert np.linalg.eigvalsh(repaired)[0] > 0
    assert repaired == pytest.approx(np.array([[1, 0.9, 0.9], [0.9, 1, 0.6], [0.9, 0.6, 1]]), 0.01)
    assert (repaired.diagonal() == 1).all()


def test_fit_is_repeatable_and_leaves_jax_in_single_precision(data, flat):
    assert np.array_equal(fit(data, priors="flat").estimate, flat.estimate)
    assert not jax.config.jax_enable_x64


def test_other_numbers_names_and_sample_sizes_compile_nothing(data, monkeypatch):
    fit(data, **STATED)
    compiled, compile_program = [], Program._compile
    monkeypatch.setattr("simstudy.mcmc.compilation._load", lambda key: None)

    def counted(program, arguments):
        compiled.append(program)
        return compile_program(program, arguments)

    monkeypatch.setattr(Program, "_compile", counted)
    renamed = replace(STRUCTURE, items=[*NAMES[:-1], "last"])
    priors = STATED["priors"] | {"alpha[2]": {"distribution": "uniform", "low": 0.1, "high": 4}}
    fit(Responses(data.values[:780], renamed), priors=priors, fixed_slopes={"1": 1.2, "6": 1.5})
    assert not compiled


def test_a_trait_with_fewer_categories_is_fitted_as_if_alone(data):
    values = np.minimum(data.values, np.where(TRAITS == 1, 1, 2).astype(np.int8))
    both = replace(STRUCTURE, categories=STRUCTURE.categories[:5] + (2,) * 4)
    alone = Structure.between_items({"b": NAMES[5:]}, dict.fromkeys(NAMES[5:], 2))
    together = fit(Responses(values, both), priors="paper", identification="unit-variance")
    second = fit(Responses(values[:, 5:], alone), priors="paper", identification="unit-variance")
    assert together.parameters.items[:3, 5:] == pytest.approx(second.parameters.items, abs=1e-4)


def test_science_data_match_mirt(outside_data):
    table = pd.read_csv(outside_data / "science.csv")
    structure = Structure.between_items({"science": list(table)}, dict.fromkeys(table, 4))
    fitted = fit(Responses(table.to_numpy(np.int8), structure), priors="flat")
    mirt = pd.read_csv(outside_data / "science_est_mirt.csv", index_col=0)
    assert fitted.converged
    assert fitted.details["log_likelihood"] >= -1611.49
    assert fitted.parameters.items == pytest.approx(mirt.to_numpy().T, abs=0.01)


def test_manual_example_is_a_valid_method():
    page = (Path(__file__).parents[3] / "docs" / "map.md").read_text(encoding="utf-8")
    for method in tomllib.loads(page.split("```toml")[1].split("```")[0])["methods"].values():
        assert method.pop("estimator") == "map"
        MapOptions.read(method).build(STRUCTURE)

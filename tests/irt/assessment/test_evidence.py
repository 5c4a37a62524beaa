"""The constants of the priors against SciPy's, and whole bridges against plain Monte Carlo."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from simstudy.irt.assessment.evidence import Evidence, ParameterPoints
from simstudy.irt.assessment.prior_density import item_log_density
from simstudy.irt.build import build_model
from simstudy.irt.parameters import Parameters
from simstudy.irt.prior_description import describe_priors

WISHART = {"priors": "paper", "identification": "marker"}
ABOVE = np.triu_indices(3, 1)
LKJ = np.log(2 / np.pi**2)  # the 3 × 3 correlation matrices have volume π²/2


def wishart(covariance):
    return stats.invwishart(3, 0.001 * np.eye(3)).logpdf(covariance)


def scaled(covariance):
    """Uniform correlations and lognormal SDs, as a density of the covariances."""
    sd = np.sqrt(covariance.diagonal())
    return LKJ + (stats.lognorm(1).logpdf(sd) - np.log(2 * sd**3)).sum()


@pytest.mark.parametrize(
    ("options", "free", "density"),
    [
        ({"priors": "paper"}, lambda c: c[ABOVE], lambda c: LKJ),
        (WISHART, lambda c: c[np.triu_indices(3)], wishart),
        (
            WISHART | {"model": "ggum"},
            np.diag,
            lambda c: stats.invgamma(0.5, 0, 5e-4).logpdf(np.diag(c)).sum(),
        ),
        (
            {"model": "ogive-multi-unidimensional", "identification": "marker"},
            lambda c: c[np.triu_indices(3)],
            scaled,
        ),
        (
            {"model": "ogive-hierarchical-1"},
            lambda c: np.sqrt(np.diag(c)[:3] - 1),
            lambda c: stats.halfnorm(0, 2).logpdf(np.sqrt(np.diag(c)[:3] - 1)).sum(),
        ),
        (
            {"model": "ogive-additive", "general_correlations": True},
            lambda c: c[:3, 3],
            lambda c: -3 * np.log(2),
        ),
    ],
)
def test_the_populations_prior_has_its_constant_and_its_jacobian(kit, rng, options, free, density):
    model = build_model(kit.ogive("correlated", 3, 3).structure, **options)
    points = ParameterPoints(model)
    point, first = rng.normal(0, 0.6, (1, points.cuts[-1])), points.cuts[0]
    draw, _, found = points.at(point)
    covariance, steps = draw.covariance[0], 1e-6 * np.eye(point.size)[first:]
    slopes = [(free(c) - free(covariance)) / 1e-6 for c in points.at(point + steps)[0].covariance]
    assert found == pytest.approx(density(covariance) + np.linalg.slogdet(slopes)[1], abs=1e-3)
    assert points.of(draw) == pytest.approx(point)


@pytest.mark.parametrize(
    "locations",
    [[0.3, 0.31, 0.33], [-2, -1.9, 2.1], [0.1, 0.2, 0.3, 0.2, 3], np.linspace(-2, 2, 8)],
)
def test_pools_are_integrated_out(kit, locations):
    count = len(locations)
    model = build_model(kit.calibration(items=count, categories=(2,)).structure)
    items = np.array([np.linspace(-0.5, 1, count), locations, np.resize([-1.4, -0.9], count)])
    rng, size = np.random.default_rng(0), (400_000, 1)
    slopes, locations, levels = items
    positive = expit(locations / 0.25)

    def t(residuals, df, spread):
        constant = stats.t.pdf(0, df)
        return constant * (1 + (residuals / spread) ** 2 / df) ** (-(df + 1) / 2) / spread

    def side(spread):
        centre = 0.1 * np.logaddexp(0, rng.normal(1.1, 1.1, size) / 0.1)
        return t(locations - centre, 20, spread) + t(locations + centre, 20, spread)

    share, spread = expit(rng.normal(0, 2, size)), rng.lognormal(np.log(0.4), 0.5, size)
    level = positive * rng.normal(-1, 1.3, size) + (1 - positive) * rng.normal(-1, 1.3, size)
    level -= (1 - rng.lognormal(np.log(0.75), 0.25, size)) * np.hypot(locations, 0.25)
    by_pool = np.array(
        [
            t(slopes - rng.normal(0, 0.4, size), 100, rng.lognormal(np.log(0.45), 0.25, size)),
            share * positive * side(spread) + (1 - share) * (1 - positive) * side(spread),
            t(levels - level, 8, rng.lognormal(np.log(0.35), 0.6, size)),
        ]
    ).prod(-1)
    error = np.linalg.norm(stats.sem(by_pool, 1) / by_pool.mean(1))
    found = np.exp(
        item_log_density(model.item_prior, np.tile(items[:, None], (200, 1, 1, 1)))[:, 0]
    )
    assert np.log(found).std() < 0.3
    error = np.hypot(error, stats.sem(found) / found.mean())
    assert error < 0.05
    assert np.log(found.mean()) == pytest.approx(np.log(by_pool.mean(1)).sum(), abs=4 * error)


@pytest.mark.parametrize(("mean", "oriented"), [(0, True), (0, False), (0.3, True)])
def test_both_directions_of_an_unfolding_trait_count(kit, rng, mean, oriented):
    """The "likelihood" here says that the locations are all near 2, or else all near −2."""
    priors = {"base": "paper", "location": {"distribution": "normal", "mean": mean, "sd": 2}}
    model = build_model(kit.calibration(items=3, categories=(2,)).structure, priors=priors)
    variance, shape = 1 / (1 / 0.3**2 + 1 / 4), (4, 500, 3)
    delta = rng.normal(variance * (2 / 0.3**2 + mean / 4), np.sqrt(variance), shape)
    delta *= 1 if oriented else rng.choice([-1, 1], (4, 500, 1), p=[0.3, 0.7])
    items = np.stack([rng.lognormal(0, 0.5, shape), delta, rng.normal(-1, 2, shape)], 2)
    draws = Parameters(model.family, model.structure, items, np.ones((4, 500, 1, 1)))
    evidence = Evidence(model, draws, np.arange(500), 500, rng)

    def log_likelihood(items):
        return np.logaddexp(*(stats.norm.logpdf(items[:, 1], m, 0.3).sum(1) for m in (2, -2)))

    value, mcse = evidence.estimate(
        *map(log_likelihood, (np.vstack(items), evidence.proposed.items))
    )
    expected = logsumexp(3 * stats.norm.logpdf([2, -2], mean, np.hypot(2, 0.3)))
    assert abs(value - expected) < 4 * mcse < 0.1


def test_priors_are_put_into_words(kit):
    structure = kit.ogive("correlated").structure
    priors = {"gamma[i3]": {"distribution": "uniform", "low": -1, "high": 1}}
    assert describe_priors(build_model(structure, "ogive-hierarchical-1", priors)) == (
        "alpha ~ half-normal(sd 2); gamma ~ normal(mean 0, sd 2); "
        "gamma[i3] ~ uniform(low -1, high 1); beta ~ half-normal(sd 2)"
    )

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from simstudy import InputError
from simstudy.irt import Structure
from simstudy.irt.build import build_model
from simstudy.irt.distributions import KINDS, Density, Distribution
from simstudy.irt.populations.base import CHOLESKY
from simstudy.irt.priors.pooling import Pools

TEST = Structure.between_items(
    {"A": ["1", "2", "3"], "B": ["4", "5", "6"], "C": ["7", "8", "9"]},
    dict.fromkeys("123456789", 4),
)
ITEMS = np.random.default_rng(0).uniform(0.1, 0.9, (5, 3, 3))
POOLS = Pools.from_flat(np.random.default_rng(1).normal(size=(17, 3)))
STATED = [
    ({"distribution": "normal", "mean": 1, "sd": 2}, stats.norm(1, 2)),
    ({"distribution": "lognormal", "mean": 0.2, "sd": 0.5}, stats.lognorm(0.5, scale=np.exp(0.2))),
    ({"distribution": "half-normal", "sd": 2}, stats.halfnorm(scale=2)),
    ({"distribution": "student-t", "df": 4, "scale": 2}, stats.t(4, 0, 2)),
    ({"distribution": "uniform", "low": -3, "high": 1}, stats.uniform(-3, 4)),
    ({"distribution": "gamma", "shape": 3, "rate": 2}, stats.gamma(3, scale=0.5)),
    ({"distribution": "beta", "a": 2, "b": 3, "low": -1, "high": 4}, stats.beta(2, 3, -1, 5)),
]


def log_prior(**options):
    return np.array(build_model(TEST, **options).item_prior.log_density(jnp.array(ITEMS), POOLS))


def paper_terms():
    slope = stats.lognorm(0.5).logpdf(np.exp(ITEMS[0])) + ITEMS[0]
    means = np.array([0, -2, -1, -0.5])[:, None, None]
    return np.array([slope, *stats.norm(means, 2).logpdf(ITEMS[1:])])


def test_the_papers_item_priors():
    terms = paper_terms()
    np.testing.assert_allclose(log_prior(priors="paper"), terms.sum(0), rtol=1e-5)
    terms[0, :, 0] = 0
    marker = log_prior(priors="paper", identification="marker")
    np.testing.assert_allclose(marker, terms.sum(0), rtol=1e-5)


@pytest.mark.parametrize(("table", "expected"), STATED, ids=lambda v: str(v)[:30])
def test_a_stated_distribution_as_a_prior_and_as_a_generator(table, expected):
    terms = paper_terms()
    terms[1] = expected.logpdf(ITEMS[1])
    found = log_prior(priors={"base": "paper", "location": table})
    np.testing.assert_allclose(found, terms.sum(0), rtol=1e-5)
    draws = Distribution.from_table(table, "key").draw(np.random.default_rng(0), 5000)
    assert stats.kstest(draws, expected.cdf).pvalue > 1e-4


def test_every_kind_is_checked_against_scipy():
    assert {table["distribution"] for table, _ in STATED} == set(KINDS)


@pytest.mark.parametrize(("table", "expected"), STATED, ids=lambda v: str(v)[:30])
def test_a_density_has_its_constant_and_a_finite_gradient_beyond_its_bounds(table, expected):
    density = Density.of(Distribution.from_table(table, "key"))
    x = np.linspace(-5.1, 6.1, 30)
    np.testing.assert_allclose(density.log(x), expected.logpdf(x))
    assert tuple(density.bounds) == expected.support()
    assert np.isfinite(jax.jit(jax.grad(lambda at: density.log(at).sum()))(x)).all()


def test_a_density_takes_each_cells_own_arguments():
    shapes, rates = np.arange(1.0, 7).reshape(2, 3), np.array([0.5, 1, 2])
    table = np.vectorize(lambda *arguments: Distribution("gamma", arguments))(shapes, rates)
    x = np.linspace(0.2, 3, 6).reshape(2, 3)
    np.testing.assert_allclose(
        Density.of(table).log(x), stats.gamma(shapes, 0, 1 / rates).logpdf(x)
    )


def test_the_most_specific_prior_wins_in_any_order():
    priors = {
        "tau[5,2]": {"distribution": "normal", "mean": 3, "sd": 1},
        "delta[1]": {"distribution": "uniform", "low": -3, "high": -0.5},
        "threshold": {"distribution": "normal", "mean": [-2, -1.5, -1], "sd": 2},
        "base": "paper",
    }
    terms = paper_terms()
    terms[2:] = stats.norm(np.array([-2, -1.5, -1])[:, None, None], 2).logpdf(ITEMS[2:])
    terms[3, 1, 1] = stats.norm(3, 1).logpdf(ITEMS[3, 1, 1])
    terms[1, 0, 0] = -np.inf
    np.testing.assert_allclose(log_prior(priors=priors), terms.sum(0), rtol=1e-5)
    assert build_model(TEST, priors=priors).reflectable.tolist() == [False, True, True]


def test_the_default_priors_are_those_in_the_manual():
    (centre, other), spread = POOLS.centre[..., None], np.exp(POOLS.log_spread)[..., None]
    log_slope, location, *thresholds = items = np.random.default_rng(3).normal(size=(5, 3, 3))
    positive, share = expit(location / 0.25), expit(POOLS.lean)[:, None]

    def side(centre):
        t = stats.t(20, np.logaddexp(0, centre / 0.1) * 0.1, spread[1])
        return t.pdf(location) + t.pdf(-location)

    density = share * positive * side(centre[1]) + (1 - share) * (1 - positive) * side(-other[1])
    fall = (1 - np.exp(POOLS.trend))[:, None] * np.hypot(location, 0.25)
    level = positive * centre[2] + (1 - positive) * other[2] - fall
    expected = (
        stats.t.logpdf(log_slope, 100, centre[0], spread[0])
        + np.log(density)
        + stats.t.logpdf(np.mean(thresholds, 0), 8, level, spread[2])
        + stats.t.logpdf(np.diff(thresholds, axis=0), 8, centre[3:], spread[3:]).sum(0)
    )
    found = build_model(TEST).item_prior.log_density(jnp.array(items), POOLS)
    np.testing.assert_allclose(found, expected, atol=1e-3)

    priors = [
        (POOLS.centre[0], [0, 1.1, -7 / 6, 1, 0.5], [0.4, 1.1, 1.3, 1.3, 1.3]),
        (POOLS.centre[1, 1:3], [-1.1, -7 / 6], [1.1, 1.3]),
        (POOLS.log_spread, np.log([0.45, 0.4, 0.35, 0.35, 0.35]), [0.25, 0.5, 0.6, 0.6, 0.6]),
        (np.stack([POOLS.trend, POOLS.lean]), [np.log(0.75), 0], [0.25, 2]),
    ]
    expected = sum(stats.norm.logpdf(values.T, *prior).sum(1) for values, *prior in priors)
    found = build_model(TEST).item_prior.pool_log_density(POOLS)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_the_pooled_density_of_a_location_has_unit_mass():
    pooling, places = build_model(TEST).item_prior.pooling, np.linspace(-150, 150, 30_001)
    items = jnp.array(ITEMS) * (np.arange(5) != 1)[:, None, None]
    each = jax.vmap(lambda at: pooling.log_density(items.at[1].set(at), POOLS)[1])
    np.testing.assert_allclose(np.exp(each(places)).sum(0) * 0.01, 1, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"identification": "marker", "priors": {"tau[1,2]": STATED[0][0]}},
        {"priors": {"location": STATED[0][0]}},
    ],
)
def test_the_residuals_gradients_are_those_of_automatic_differentiation(options):
    pooling = build_model(TEST, **options).item_prior.pooling
    items = np.random.default_rng(4).normal(0, 0.5, ITEMS.shape)

    def residuals(step):
        """Items do not interact, so one step moves a row of all items, or a pool of all traits."""
        pools = Pools.from_flat(POOLS.flat() + step[5:, None])
        return pooling.residuals(items + step[:5, None, None], pools)

    expected = jax.jit(jax.jacfwd(residuals))(jnp.zeros(22))
    np.testing.assert_allclose(pooling.residual_gradients(items, POOLS), expected, atol=1e-4)


def test_levels_and_gaps_keep_volume_whichever_thresholds_are_pooled():
    test = Structure.between_items({"a": list("1234")}, {"1": 5, "2": 5, "3": 3, "4": 2})
    stated = {"distribution": "normal", "sd": 1}
    model = build_model(test, priors={"tau[1,1]": stated, "tau[2,3]": stated})
    pooling = model.item_prior.pooling
    for item in range(4):
        rows, columns = pooling.members[:, 0, item], model.pooled[:, 0, item]
        contrasts = pooling.contrasts[..., 0, item][np.ix_(rows, columns)]
        assert abs(np.linalg.det(contrasts)) == pytest.approx(1)


@pytest.mark.parametrize("name", ["cmggum", "ggum"])
def test_the_inverse_wishart_with_its_scale_term(name):
    model, rng, gaps = build_model(TEST, name, "paper", "marker"), np.random.default_rng(2), []
    for _ in range(5):  # small enough for the scale term to matter
        sigma = stats.wishart(6, np.eye(3) / 3000).rvs(random_state=rng)
        if name == "ggum":
            sigma = np.diag(sigma.diagonal())
            expected = stats.invgamma(0.5, scale=5e-4).logpdf(sigma.diagonal()).sum()
        else:
            expected = stats.invwishart(3, 1e-3 * np.eye(3)).logpdf(sigma)
        sd = np.sqrt(sigma.diagonal())
        jacobian = (2 if name == "ggum" else 4) * np.log(sd).sum()
        values = {CHOLESKY: jnp.linalg.cholesky(sigma / np.outer(sd, sd))}
        found = model.population_prior.scale_log_density(values, jnp.log(sd)).sum()
        gaps.append(found - expected - jacobian)
    assert np.ptp(gaps) < 1e-3


@pytest.mark.parametrize(("key", "words"), [("alpha[4]", "fixed at 1"), ("correlation", "Only")])
def test_a_prior_that_cannot_apply_is_refused(key, words):
    with pytest.raises(InputError, match=words):
        build_model(TEST, priors={key: STATED[1][0]}, identification="marker")

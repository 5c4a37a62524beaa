import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from simstudy import InputError
from simstudy.irt import Structure
from simstudy.irt.models import densities
from simstudy.irt.models.build import build_model
from simstudy.irt.models.distributions import Distribution

TEST = Structure.between_items(
    {"A": ["1", "2", "3"], "B": ["4", "5", "6"], "C": ["7", "8", "9"]},
    dict.fromkeys("123456789", 4),
)
ITEMS = np.random.default_rng(0).uniform(0.1, 0.9, (5, 3, 3))
POOLS = densities.Pools(*np.random.default_rng(1).normal(size=(2, 5, 3)))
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
    return np.array(densities.item_log_prior(build_model(TEST, **options), jnp.array(ITEMS), POOLS))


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


def test_the_default_priors():
    df = np.array([100, 4, 4, 4, 4])[:, None, None]
    pooled = stats.t(df, POOLS.centre[..., None], np.exp(POOLS.log_spread)[..., None])
    np.testing.assert_allclose(log_prior(), pooled.logpdf(ITEMS).sum(0), atol=1e-3)
    centre = stats.norm([0, 0, -2, -1, -0.5], [0.4, 2, 2, 2, 2]).logpdf(POOLS.centre.T)
    spread = stats.norm(np.log([0.45, 1, 0.4, 0.4, 0.4]), [0.25, 0.7, 0.7, 0.7, 0.7]).logpdf(
        POOLS.log_spread.T
    )
    found = densities.pool_log_prior(build_model(TEST), POOLS)
    np.testing.assert_allclose(found, (centre + spread).sum(1), rtol=1e-5)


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
        inverse = np.linalg.inv(np.linalg.cholesky(sigma / np.outer(sd, sd)))
        found = densities.covariance_log_prior(model, jnp.array(inverse), jnp.log(sd)).sum()
        gaps.append(found - expected - jacobian)
    assert np.ptp(gaps) < 1e-3


@pytest.mark.parametrize(("key", "words"), [("alpha[4]", "fixed at 1"), ("correlation", "Only")])
def test_a_prior_that_cannot_apply_is_refused(key, words):
    with pytest.raises(InputError, match=words):
        build_model(TEST, priors={key: STATED[1][0]}, identification="marker")

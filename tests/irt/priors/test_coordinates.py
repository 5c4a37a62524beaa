"""Coordinates without bounds, and a population's prior on them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from simstudy.irt import Structure
from simstudy.irt.build import build_model
from simstudy.irt.populations.base import CHOLESKY
from simstudy.irt.unconstraining import Bounds, correlation_cholesky, correlation_coordinates

STEP = 1e-6
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)
# Of the set of correlation matrices of each size.
VOLUMES = {2: 2, 3: np.pi**2 / 2, 4: 32 * np.pi**2 / 27}


def log_jacobian(function, x):
    steps = STEP * np.eye(len(x))
    slopes = [(function(x + step) - function(x - step)) / (2 * STEP) for step in steps]
    return np.linalg.slogdet(slopes)[1]


def prior_of(traits, model, **options):
    subscales = {str(trait): [f"{trait}a", f"{trait}b"] for trait in range(traits)}
    items = [item for members in subscales.values() for item in members]
    structure = Structure.between_items(subscales, dict.fromkeys(items, 2))
    return build_model(structure, model, **options).population_prior


@SEEDED
@given(x=st.floats(-8, 8), low=st.floats(-5, 5), width=st.floats(0.1, 10))
def test_bounds_are_kept_and_undone_and_have_their_jacobian(x, low, width):
    bounds = Bounds(np.array([-np.inf, low, low]), np.array([np.inf, np.inf, low + width]))
    at = np.full(3, x)
    values = bounds.constrain(at)
    assert values == pytest.approx([x, low + np.exp(x), low + width * stats.logistic.cdf(x)])
    assert bounds.unconstrain(values) == pytest.approx(at, abs=1e-8)
    found = bounds.log_jacobian(at).sum()
    assert found == pytest.approx(log_jacobian(bounds.constrain, at), abs=1e-3)


@SEEDED
@given(traits=st.integers(2, 6), seed=st.integers(0, 10**6))
def test_correlation_coordinates_are_undone_and_have_their_jacobian(traits, seed):
    below = np.tril_indices(traits, -1)
    x = np.random.default_rng(seed).normal(size=len(below[0]))

    def correlations(at):
        cholesky = correlation_cholesky(at, traits)[0]
        return (cholesky @ cholesky.T)[below]

    cholesky, found = correlation_cholesky(x, traits)
    assert (cholesky**2).sum(1) == pytest.approx(1)
    assert cholesky == pytest.approx(np.linalg.cholesky(cholesky @ cholesky.T))
    assert correlation_coordinates(cholesky) == pytest.approx(x)
    assert found == pytest.approx(log_jacobian(correlations, x), abs=1e-3)


@pytest.mark.parametrize("traits", VOLUMES)
@pytest.mark.parametrize("priors", ["default", "paper"])
def test_a_free_covariance_has_a_prior_with_its_constant(traits, priors):
    prior = prior_of(traits, "cmggum", identification="marker", priors=priors)
    point = np.random.default_rng(traits).normal(0, 0.5, prior.size + traits)
    point[-traits:] -= 3  # small enough for the inverse Wishart's scale to matter

    def covariance(at):
        factor = prior.at(at[:-traits], at[-traits:])[0][CHOLESKY] * np.exp(at[-traits:, None])
        return factor @ factor.T

    if priors == "paper":
        expected = stats.invwishart(traits, 1e-3 * np.eye(traits)).logpdf(covariance(point))
    else:
        sd = np.exp(point[-traits:])
        expected = (stats.lognorm(1).logpdf(sd) - np.log(2 * sd**traits)).sum()
        expected -= np.log(VOLUMES[traits])
    expected += log_jacobian(lambda at: covariance(at)[np.triu_indices(traits)], point)
    assert prior.at(point[:-traits], point[-traits:])[1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("cmggum", {}),
        ("ogive-hierarchical-2", {}),
        ("ogive-hierarchical-1", {}),
        ("ogive-hierarchical-1", {"priors": {"beta": {"distribution": "beta", "a": 2, "b": 3}}}),
    ],
)
def test_a_prior_of_one_coordinate_has_unit_mass(model, options):
    prior, (x, step) = prior_of(2, model, **options), np.linspace(-12, 12, 121, retstep=True)
    values, logs = zip(*(prior.at(np.array([at]), np.zeros(2)) for at in x), strict=True)
    assert np.exp(logs).sum() * step == pytest.approx(1, abs=1e-4)
    assert prior.coordinates(values[70]) == pytest.approx(x[70])

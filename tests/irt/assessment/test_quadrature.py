"""The methods of integration against plain sums, and against each other."""

import numpy as np
import pytest
from scipy import stats

from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.choice import (
    FOR_DRAWS,
    FOR_QUICK_SCORES,
    FOR_SCORES,
    posterior_moments,
    quadrature_for,
)
from simstudy.irt.quadrature.nested import NestedGrid
from simstudy.irt.quadrature.nodes import TraitGrid
from simstudy.irt.quadrature.normal import NormalApproximation
from simstudy.irt.quadrature.product import ProductGrid
from simstudy.irt.quadrature.sequential import SequentialImportance

NODES = np.linspace(-6.5, 6.5, 81)


@pytest.mark.parametrize("peaks", [2, 1])
def test_three_traits_moments_match_plain_sums(kit, rng, monkeypatch, peaks):
    """The grid serves likelihoods with two peaks. Normal ones are exact without it."""
    curves = stats.norm.pdf(NODES, rng.uniform(-2, 2, (peaks, 3, 5, 1)), 0.5).sum(0)
    correlation = np.array([[1, 0.9, -0.5], [0.9, 1, -0.6], [-0.5, -0.6, 1]])
    points = np.stack(np.meshgrid(NODES, NODES, NODES, indexing="ij"), -1)
    prior = stats.multivariate_normal(cov=correlation).pdf(points)
    joint = np.einsum("abc,pa,pb,pc->pabc", prior, *curves).reshape(5, -1)
    joint /= joint.sum(1, keepdims=True)
    mean, square = (joint @ points.reshape(-1, 3) ** power for power in (1, 2))

    monkeypatch.setattr(TraitGrid, "log_likelihood", lambda _, t, answers: np.log(curves[t].T))
    test = kit.calibration(3)
    grid = TraitGrid(Parameters(test.family, test.structure, test.items, correlation), [NODES] * 3)
    answers = np.zeros((5, 18), np.int8)
    method = (
        ProductGrid(grid, answers) if peaks == 2 else NormalApproximation(grid, answers, 0, rng)
    )
    found, variance = method.moments()
    assert found == pytest.approx(mean, abs=1e-4)
    assert np.sqrt(variance) == pytest.approx(np.sqrt(square - mean**2), abs=1e-4)


@pytest.mark.parametrize(
    ("form", "items", "link"),
    [("correlated", 3, 0.5), ("correlated", 10, 0.97), ("hierarchical-1", 5, 1.2)],
)
def test_expectation_propagation_is_as_good_as_sampling_for_ogives(
    kit, sampling, form, items, link
):
    parameters = kit.ogive(form, 3, items, link)
    answers = kit.answers(parameters, 200)[0]
    answers[0], answers[1, :items] = 1, -1
    mean, sd = posterior_moments(parameters, answers, FOR_SCORES)
    sampling()
    errors = (np.array(posterior_moments(parameters, answers, FOR_SCORES)) - [mean, sd]) / sd
    assert 0 < np.abs(errors).max() < FOR_SCORES.points**-0.5  # the SD from independent draws


def test_each_kind_of_test_gets_its_method(kit):
    def method(parameters, accuracy=FOR_DRAWS):
        return type(quadrature_for(parameters, kit.answers(parameters, 2)[0], accuracy))

    assert method(kit.calibration(3, rho=0.5)) is ProductGrid
    assert method(kit.calibration(6)) is ProductGrid
    assert method(kit.ogive("additive", 6)) is NestedGrid
    assert method(kit.calibration(4, rho=0.5)) is SequentialImportance
    assert method(kit.calibration(4, rho=0.5), FOR_QUICK_SCORES) is NormalApproximation
    assert method(kit.ogive("correlated", 4, link=0.5)) is NormalApproximation


@pytest.mark.parametrize("unfolding", [True, False])
def test_a_sampler_keeps_its_points_between_calls(kit, rng, unfolding):
    """The bridge compares the posterior's draws with proposed ones, so both need one integrand."""
    parameters = kit.calibration(4, rho=0.5) if unfolding else kit.ogive("correlated", 4, link=0.5)
    quadrature = quadrature_for(parameters, kit.answers(parameters, 20)[0], FOR_DRAWS, rng)
    draw = kit.as_draws(parameters)
    first, second = next(quadrature.integrate(draw, rng)), next(quadrature.integrate(draw))
    assert first.noise.any()
    assert np.array_equal(first.log_likelihood, second.log_likelihood)

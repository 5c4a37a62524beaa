from dataclasses import replace

import numpy as np
import pytest

from simstudy.irt.quadrature.choice import FOR_DRAWS, quadrature_for
from simstudy.irt.quadrature.likelihood import log_likelihood, log_likelihood_by_draw


def plain(kit, parameters, answers, size=61):
    return np.log(kit.quadrature(parameters, answers, size)[1].sum(1)).sum()


@pytest.mark.parametrize(("traits", "rho"), [(1, 0), (2, 0), (2, 0.9), (3, -0.3)])
def test_the_marginal_likelihood_matches_plain_quadrature(kit, rng, traits, rho):
    parameters = kit.calibration(traits, 5, rho, [1.3, 0.6, 1][:traits], categories=(3, 4))
    answers = kit.answers(parameters, 8)[0]
    answers[0, 1:4] = -1
    found = log_likelihood(parameters, answers, rng)[0]
    assert found == pytest.approx(plain(kit, parameters, answers), abs=2e-3)


@pytest.mark.parametrize(
    ("form", "link"), [("additive", 0), ("additive", -0.5), ("hierarchical-1", 1.5)]
)
def test_so_does_that_of_a_model_with_a_general_ability(kit, rng, form, link):
    parameters = kit.ogive(form, items=12, link=link)
    answers = kit.answers(parameters, 20)[0]
    answers[0, :14] = -1
    found = log_likelihood(parameters, answers, rng)[0]
    assert found == pytest.approx(plain(kit, parameters, answers, 51), abs=5e-3)


@pytest.mark.parametrize("traits", [2, 3])
def test_draws_near_a_singular_matrix_get_a_grid_of_their_own(kit, rng, traits):
    """On the grid of the average draw, the last of these is wrong by tens of log units."""
    usual = kit.ogive("correlated", traits, 8, 0.95)
    answers = kit.answers(usual, 40)[0]
    draws = [kit.ogive("correlated", traits, 8, rho) for rho in (0.5, 0.95, 0.998, 1 - 1e-7)]
    found = log_likelihood_by_draw(
        quadrature_for(usual, answers, FOR_DRAWS, rng),
        kit.as_draws(*draws),
    )
    assert found == pytest.approx([plain(kit, one, answers, 41) for one in draws], abs=0.03)


@pytest.mark.parametrize("form", ["additive", "correlated"])
def test_so_does_a_draw_with_a_very_steep_item(kit, rng, form):
    usual = kit.ogive(form, items=3)
    answers, steep = kit.answers(usual, 300)[0], replace(usual, items=usual.items.copy())
    steep.items[0, 0] = 6
    quadrature = quadrature_for(usual, answers, FOR_DRAWS, rng)
    found = log_likelihood_by_draw(quadrature, kit.as_draws(steep))
    patterns, counts = np.unique(answers, axis=0, return_counts=True)
    expected = counts @ np.log(kit.quadrature(steep, patterns, 71)[1].sum(1))
    assert found == pytest.approx(expected, abs=0.05)


def test_a_person_whom_the_model_finds_absurd_is_still_integrated(kit, rng):
    """Such a likelihood is out of float32's reach."""
    parameters = kit.ogive("correlated", 2, 150, 0.99)
    parameters = replace(parameters, items=parameters.items * [[1], [0]])
    answers = np.repeat([[0, 1]], 150, 1)
    found = log_likelihood(parameters, answers, rng)[0]
    axis = np.linspace(-5, 5, 801)
    theta = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    halves = [np.where(np.arange(300) // 150 == t, answers, -1) for t in range(2)]
    first, second = (kit.likelihood(parameters, own, np.c_[axis, axis])[0] for own in halves)
    prior = np.exp(-(theta @ np.linalg.inv(parameters.covariance) * theta).sum(1) / 2)
    assert found == pytest.approx(
        np.log(np.outer(second, first).ravel() @ prior / prior.sum()), abs=0.01
    )


def test_importance_sampling_states_its_error(kit, rng, sampling):
    parameters = kit.calibration(3, rho=0.6)
    answers = kit.answers(parameters, 1000)[0]
    elsewhere = kit.as_draws(replace(parameters, items=1.05 * parameters.items))
    exact = next(quadrature_for(parameters, answers, FOR_DRAWS, rng).integrate(elsewhere))
    sampling()
    sampled = next(quadrature_for(parameters, answers, FOR_DRAWS, rng).integrate(elsewhere))
    errors, stated = sampled.log_likelihood - exact.log_likelihood, np.linalg.norm(sampled.noise)
    assert abs(errors.sum()) < 4 * stated
    assert 1 / 1.5 < np.linalg.norm(errors) / stated < 1.5


@pytest.mark.parametrize("rho", [0.4, 0.8, 0.999])
def test_sampled_ogive_traits_follow_each_draws_correlations(kit, rng, sampling, rho):
    usual, draw = (kit.ogive("correlated", 3, 5, own) for own in (0.8, rho))
    answers = kit.answers(usual, 1000)[0]
    answers[:50, :5] = -1
    results = []
    for _ in range(2):
        quadrature = quadrature_for(usual, answers, FOR_DRAWS, rng)
        results.append(next(quadrature.integrate(kit.as_draws(draw), rng)))
        sampling()
    errors = results[1].log_likelihood - results[0].log_likelihood
    stated = np.linalg.norm(results[1].noise)
    assert abs(errors.sum()) < 4 * stated < 2
    assert 1 / 1.5 < np.linalg.norm(errors) / stated < 1.5

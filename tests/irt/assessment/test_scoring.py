from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from simstudy.irt.assessment import scoring
from simstudy.irt.assessment.scoring import posterior_means, posterior_modes
from simstudy.irt.quadrature.choice import FOR_SCORES


def test_figure_3s_crossings(kit):
    brave = np.array([[1.50], [1.16], [-2.38], [-0.34], [0.40]])
    parameters = replace(kit.calibration(items=1), items=brave)
    assert parameters.crossings(0) == pytest.approx([-1.220, 0.752, 1.568, 3.540], abs=5e-4)


def test_table_2s_increments():
    joint, apart = np.array([0.915, 0.899, 0.816]), np.array([0.865, 0.832, 0.812])
    assert scoring.length_increment(joint, apart) == pytest.approx([0.680, 0.797, 0.027], abs=5e-4)


def test_information_is_the_expected_curvature(kit):
    parameters, theta, h = kit.calibration(categories=(4, 2, 3)), np.linspace(-3, 3, 13), 1e-3
    for item in range(3):
        low, middle, high = (kit.curves(parameters, item, theta + d) for d in (-h, 0, h))
        curvature = -(middle * np.log(low * high / middle**2)).sum(0) / h**2
        assert parameters.information(theta, [item])[0] == pytest.approx(curvature, abs=1e-5)


@pytest.mark.parametrize(("traits", "rho"), [(1, 0), (2, 0), (2, -0.95), (3, 0.6)])
def test_posterior_means_match_plain_quadrature(kit, traits, rho):
    parameters = kit.calibration(traits, 5, rho, [1.3, 0.6, 1][:traits], categories=(4, 2, 3))
    answers = kit.answers(parameters, 8)[0]
    answers[0], answers[1, :5], answers[2] = 0, -1, -1  # disagrees with all; skips a trait; all
    theta, joint = kit.quadrature(parameters, answers)
    joint /= joint.sum(1, keepdims=True)
    means = posterior_means(parameters, answers)
    assert means.value == pytest.approx(joint @ theta, abs=2e-3)
    assert means.se == pytest.approx(np.sqrt(joint @ theta**2 - (joint @ theta) ** 2), abs=2e-3)


def test_sampled_means_match_the_full_grid(kit, sampling):
    parameters = kit.calibration(3, rho=0.7)
    answers = kit.answers(parameters, 100)[0]
    exact = posterior_means(parameters, answers)
    sampling()
    sampled = posterior_means(parameters, answers)
    errors = (sampled.value - exact.value) / exact.se
    assert 0 < np.sqrt((errors**2).mean()) < FOR_SCORES.points**-0.5  # what independent draws give
    alone = posterior_means(parameters, answers[7:8]).value[0]
    assert alone == pytest.approx(sampled.value[7], abs=1e-5)  # CPUs round float32 sums differently


def uncertain_items(kit, count):
    """Parameters, and draws of which they are the mean. Slopes and intercepts have wide errors."""
    parameters, rng = kit.ogive("single", traits=1, items=12), np.random.default_rng(0)
    slopes = parameters.items[0] * rng.lognormal(0, 0.4, (count, 12))
    intercepts = parameters.items[1] + rng.normal(0, 0.2, (count, 12))
    intercepts += rng.normal(0, 0.2, (count, 1))  # an error in the origin, which adds up
    items = np.stack([slopes, intercepts], 1)
    draws = replace(parameters, items=items[None], covariance=np.ones((1, count, 1, 1)))
    return replace(parameters, items=items.mean(0)), draws


def test_scores_over_a_few_draws_match_quadrature_over_all(kit):
    parameters, draws = uncertain_items(kit, 1000)
    answers = kit.answers(parameters, 30)[0]
    moments = []
    for items in draws.items[0]:
        theta, joint = kit.quadrature(replace(parameters, items=items), answers)
        moments.append([joint @ theta**power / joint.sum(1, keepdims=True) for power in (1, 2)])
    mean, square = np.mean(moments, 0)
    sd = np.sqrt(square - mean**2)
    share = (np.var(moments, 0)[0] / sd**2).mean()

    known = posterior_means(parameters, answers)
    averaged = scoring.averaged_means(parameters, draws, answers, known)
    # A variance from n normal draws has a relative SD of √(2/n), and an SE has half of that.
    bound = 4 * share * np.sqrt(2 / (scoring.DRAWS_PER_SHARE * share)) / 2
    assert (averaged.se / sd).mean() == pytest.approx(1, abs=bound)
    assert (known.se / sd).mean() < 1 - bound
    assert np.sqrt((((averaged.value - mean) / sd) ** 2).mean()) < scoring.DRAWS_PER_SHARE**-0.5
    alone = scoring.averaged_means(
        parameters, draws, answers[:1], posterior_means(parameters, answers[:1])
    )
    assert np.array(alone) == pytest.approx(np.array(averaged)[:, :1])


def test_errors_are_calibrated_when_the_true_items_are_a_posterior_draw(kit):
    parameters, draws = uncertain_items(kit, 3000)
    persons = [
        kit.answers(replace(parameters, items=items), 1, seed)
        for seed, items in enumerate(draws.items[0])
    ]
    answers, theta = map(np.vstack, zip(*persons, strict=True))
    known, modes = posterior_means(parameters, answers), posterior_modes(parameters, answers)
    averaged = scoring.averaged_means(parameters, draws, answers, known)
    spreads = [
        ((value - theta) / se).std()
        for value, se in (averaged, scoring.with_item_error(modes, known, averaged), known, modes)
    ]
    bound = 4 / np.sqrt(2 * len(theta))
    assert spreads[:2] == pytest.approx([1, 1], abs=bound)
    assert min(spreads[2:]) > 1 + bound


def test_modes_are_the_highest_and_their_errors_the_curvature(kit):
    parameters = kit.calibration(2, 5, 0.6, [1.3, 0.7])
    answers = kit.answers(parameters, 10)[0]
    answers[0], answers[1, 5:] = 0, 0
    modes = posterior_modes(parameters, answers)
    points, joint = kit.quadrature(parameters, answers, 121)
    precision, steps = np.linalg.inv(parameters.covariance), 1e-3 * np.eye(2)
    for own, value, se, weights in zip(answers, *modes, joint, strict=True):

        def cost(theta, own=own):
            chances = [kit.curves(parameters, i, theta[i // 5])[z] for i, z in enumerate(own)]
            return theta @ precision @ theta / 2 - np.log(chances).sum()

        best = minimize(cost, points[weights.argmax()], tol=1e-8).x
        assert value == pytest.approx(best, abs=2e-3)
        hessian = [
            [
                sum(u * v * cost(best + u * a + v * b) for u in (1, -1) for v in (1, -1))
                for a in steps
            ]
            for b in steps
        ]
        assert se == pytest.approx(np.sqrt(np.linalg.inv(hessian).diagonal() * 4e-6), rel=0.01)


@pytest.mark.parametrize("traits", [1, 5])
def test_no_answers_give_the_prior(kit, traits):
    parameters = kit.calibration(traits, rho=0.4, sd=1.5)
    for method in (posterior_means, posterior_modes):
        value, se = method(parameters, np.full((1, 6 * traits), -1, np.int8))
        assert value == pytest.approx(0, abs=1e-9)
        assert se == pytest.approx(1.5)


@pytest.mark.parametrize("traits", [1, 3])
def test_1500_answers_give_calibrated_scores(kit, traits):
    parameters = kit.calibration(traits, 1500 // traits, rho=0.5)
    answers, theta = kit.answers(parameters, 60)
    for method in (posterior_means, posterior_modes):
        value, se = method(parameters, answers)
        assert se.max() < 0.2
        assert abs(((value - theta) / se).std() - 1) < 4 / np.sqrt(2 * theta.size)


def test_reliability_is_the_squared_correlation_with_the_trait(kit):
    parameters = kit.calibration()
    answers, theta = kit.answers(parameters, 40_000)
    means = posterior_means(parameters, answers)
    squared = np.corrcoef(means.value[:, 0], theta[:, 0])[0, 1] ** 2
    value, se = scoring.reliability(means)
    assert abs(value[0] - squared) < 4 * 2 * (1 - squared) / np.sqrt(len(theta))
    parts = scoring.reliability(scoring.Scores(*(x.reshape(400, 100) for x in means))).value
    assert parts.std() / 10 == pytest.approx(se[0], rel=4 / np.sqrt(200))


@pytest.mark.parametrize(
    ("form", "link"), [("additive", 0), ("additive", 0.5), ("hierarchical-1", 1.2)]
)
def test_general_and_specific_scores_match_plain_methods(kit, form, link):
    parameters = kit.ogive(form, link=link)
    answers = kit.answers(parameters, 5)[0]
    answers[0], answers[1], answers[2, :5] = -1, 1, -1
    points, joint = kit.quadrature(parameters, answers, 51)
    mean, square = (joint @ points**power / joint.sum(1, keepdims=True) for power in (1, 2))
    means, modes = posterior_means(parameters, answers), posterior_modes(parameters, answers)
    assert means.value == pytest.approx(mean, abs=2e-3)
    assert means.se == pytest.approx(np.sqrt(square - mean**2), abs=2e-3)

    def energy(theta, own):
        prior = theta @ np.linalg.solve(parameters.covariance, theta) / 2
        return prior - np.log(kit.likelihood(parameters, own[None], theta[None])[0, 0])

    for own, mode, se in zip(answers, *modes, strict=True):
        assert mode == pytest.approx(minimize(energy, np.zeros(3), (own,)).x, abs=2e-3)
        steps = 1e-3 * np.eye(3)
        corners = [
            [
                sum(i * j * energy(mode + i * a + j * b, own) for i in (1, -1) for j in (1, -1))
                for b in steps
            ]
            for a in steps
        ]
        assert se == pytest.approx(
            np.sqrt(np.linalg.inv(np.divide(corners, 4e-6)).diagonal()), abs=5e-3
        )

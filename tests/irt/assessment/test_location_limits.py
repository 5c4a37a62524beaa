"""Profile likelihood limits, against SciPy's optimisers on a plain GGUM."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from monte_carlo import confirmed
from scipy import optimize, stats

from simstudy.irt import Distribution, Family, Parameter
from simstudy.irt.assessment.location_limits import location_limits
from simstudy.irt.assessment.rest_posteriors import NODES, rest_posteriors
from simstudy.irt.assessment.tables import free_slopes
from simstudy.irt.build import build_model
from simstudy.irt.generation.answers import draw_answers
from simstudy.irt.io.item_files import read_item_bank
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.parameters import Parameters

DESIGNS = Path(__file__).parents[3] / "designs"
CRITICAL = stats.norm.isf(0.025)


def with_item(parameters, item, values):
    items = parameters.items.copy()
    items[: len(values), item] = values
    return replace(parameters, items=items)


def plain_z(kit, parameters, answers, item, locations, free_slope=True):
    """√(2·fall) of the profile at some locations, by full quadrature and BFGS."""
    answers = answers[answers[:, item] >= 0]
    rest = np.where(np.arange(answers.shape[1]) == item, -1, answers)
    theta, weights = kit.quadrature(parameters, rest, 61 if len(parameters.sd) == 1 else 31)
    alpha, delta, *tau = parameters.items[: parameters.structure.categories[item] + 1, item]

    def deviance(x, location):
        slope = np.exp(x[0]) if free_slope else alpha
        trial = with_item(parameters, item, [slope, location, *(x[1:] - abs(location))])
        chances = (weights @ kit.chances(trial, item, theta).T)[range(len(rest)), answers[:, item]]
        return -2 * np.log(chances).mean()

    def profile(location):
        start = [np.log(alpha), *(np.array(tau) + abs(delta))]
        return len(answers) * optimize.minimize(deviance, start, (location,)).fun

    bounds = delta - 1.5, delta + 1.5
    best = optimize.minimize_scalar(profile, bounds=bounds, options={"xatol": 0.01}).fun
    heights = np.array([profile(location) for location in locations])
    return np.sqrt(heights - min(best, *heights))


@pytest.fixture(scope="module")
def mixed(kit):
    """Two, three and four categories, a trait of SD 1.5, missing answers, and item 5 far out."""
    parameters = kit.calibration(items=6, sd=1.5, categories=(4, 3, 2, 4, 3, 3), slope=1.0)
    parameters = with_item(parameters, 5, [0.9, 5.0, -5.5, -4.5])
    answers = kit.answers(parameters, 800)[0]
    answers[np.random.default_rng(1).random(answers.shape) < 0.15] = -1
    return parameters, answers


@pytest.mark.parametrize(("item", "free_slope"), [(1, True), (2, True), (3, True), (3, False)])
def test_finite_limits_lie_where_the_plain_profile_crosses_the_cut(kit, mixed, item, free_slope):
    limits = location_limits(*mixed, 0.95, np.full(6, free_slope), rounds=0)[item]
    assert plain_z(kit, *mixed, item, limits, free_slope) == pytest.approx([CRITICAL] * 2, abs=0.05)


@pytest.mark.parametrize("side", [1, -1])
def test_an_item_beyond_everybody_has_only_an_inner_limit(kit, mixed, side):
    parameters, answers = mixed
    parameters = replace(parameters, items=parameters.items * [[1], [side], [1], [1], [1]])
    inner, outer = location_limits(parameters, answers, 0.9, rounds=0)[5, ::side]
    assert outer == side * np.inf
    at_limit, far_out = plain_z(kit, parameters, answers, 5, [inner, side * 20])
    assert at_limit == pytest.approx(stats.norm.isf(0.05), abs=0.05)
    assert far_out < at_limit


@pytest.mark.parametrize("slide", [-2.5, 4])
def test_limits_do_not_depend_on_where_a_prior_left_the_item_on_its_ridge(mixed, slide):
    parameters, answers = mixed
    slid = with_item(parameters, 5, parameters.items[:4, 5] + [0, slide, -slide, -slide])
    expected = location_limits(parameters, answers, 0.95)[5]
    assert location_limits(slid, answers, 0.95)[5] == pytest.approx(expected, abs=0.03)


def test_a_priors_pull_on_another_item_is_taken_out(mixed):
    parameters, answers = mixed
    pulled = with_item(parameters, 5, [0.9, 0.5, -1.0, 0.0])  # slid in among the persons

    def change(**options):
        one, other = (location_limits(c, answers, 0.95, **options) for c in (parameters, pulled))
        return np.abs(one[1:4] - other[1:4]).max()

    assert change() < change(rounds=0) / 2


def test_a_flat_item_has_no_limit_and_nor_has_an_unanswered_one(kit):
    parameters = with_item(kit.calibration(items=8), 3, [0.1, 0.5, -1, 0, 1])
    answers = kit.answers(parameters, 300)[0]
    # Every pattern of the other answers comes with every answer to item 3 alike.
    answers = np.repeat(answers, 4, 0)
    answers[:, 3], answers[:, 4] = np.tile(range(4), 300), -1
    limits = location_limits(parameters, answers, 0.95)
    assert limits[[3, 4]].tolist() == [[-np.inf, np.inf]] * 2
    assert np.isfinite(limits[2]).all()


def test_a_category_that_nobody_chose_is_harmless(kit, mixed):
    parameters, answers = mixed[0], mixed[1].copy()
    answers[answers[:, 3] == 3, 3] = 2
    limits = location_limits(parameters, answers, 0.95, rounds=0)[3]
    # The plain optimiser starts where that category is impossible already.
    start = with_item(parameters, 3, [*parameters.items[:4, 3], 20])
    assert plain_z(kit, start, answers, 3, limits) == pytest.approx([CRITICAL] * 2, abs=0.1)


def test_correlated_traits_inform_the_posteriors(kit):
    parameters = kit.calibration(traits=2, items=5, rho=0.8, sd=(0.7, 1.4))
    answers = kit.answers(parameters, 400)[0]
    theta, weights = kit.quadrature(parameters, np.where(np.arange(10) == 7, -1, answers))
    exact = weights @ theta[:, 1] / weights.sum(1) / 1.4

    def error(parameters):
        posteriors = list(rest_posteriors(parameters, answers))[1].without(7)[1]
        return np.quantile(np.abs(posteriors @ NODES - exact), 0.9)  # a few have two modes

    unrelated = replace(parameters, covariance=np.diag(parameters.sd**2))
    assert error(parameters) < 0.01 < error(unrelated) / 10


@confirmed
def test_limits_cover_the_true_locations_at_their_level(kit, trial):
    parameters = kit.calibration(traits=2, items=6, rho=0.6)
    parameters.items[1] *= 0.6  # where the answers bound every item
    covered = []
    for replication in range(10 * trial.length):
        answers = kit.answers(parameters, 400, trial.seed + replication)[0]
        lower, upper = location_limits(parameters, answers, 0.7, rounds=0).T
        covered += list((lower < parameters.items[1]) & (parameters.items[1] < upper))
    trial.assert_standard_normal((np.mean(covered) - 0.7) / np.sqrt(0.7 * 0.3 / len(covered)))


def test_tattoo_item_21_is_open_and_the_central_items_are_not(kit):
    bank = read_item_bank(DESIGNS / "tattoo_items.csv", GGUM).parameters
    parameters = Parameters(GGUM, bank.structure, bank.items, np.diag([1, 1, 0.36]))
    limits = location_limits(parameters, kit.answers(parameters, 1500)[0], 0.99)
    limits = pd.DataFrame(limits, bank.structure.items)
    assert limits.loc["21", 0] == -np.inf
    assert -2.09 < limits.loc["21", 1] < 0
    assert np.isfinite(limits.loc[["7", "8", "9", "10", "13", "17", "18", "20"]]).all(axis=None)


def hyperbolic_cosine(theta, categories, a, d, width):
    return [np.log(np.cosh(a * (theta - d))), np.log(np.cosh(a * width))]


def squared_distance(theta, categories, a, d, height):
    return [(a * (theta - d)) ** 2, height]


@pytest.mark.parametrize(
    ("function", "third", "role", "far"),
    [
        (hyperbolic_cosine, "width", "gap", [1.5, 5, 5]),
        (squared_distance, "height", "constant", [0.25, 12, 9]),
    ],
)
def test_a_family_with_another_ridge_is_followed_along_it(kit, rng, function, third, role, far):
    prior = Distribution("lognormal", (0, 1))
    roles = {"a": "slope", "d": "location", third: role}
    family = Family("own", function, [Parameter(n, n, r, prior) for n, r in roles.items()], True)
    structure = kit.calibration(items=13, categories=(2,)).structure
    items = np.array([np.full(13, 1.5), np.linspace(-1.5, 1.5, 13), np.full(13, 1.2)])
    items[:, 12] = far
    parameters = Parameters(family, structure, items, np.eye(1))
    answers = draw_answers(rng, parameters, rng.normal(size=(1000, 1)))
    limits = location_limits(parameters, answers, 0.999)
    assert 0 < limits[12, 0] < far[1] < limits[12, 1] == np.inf
    assert -0.4 < limits[6, 0] < 0 < limits[6, 1] < 0.4


@pytest.mark.parametrize(
    ("options", "held"),
    [
        ({"identification": "marker"}, []),
        ({"fixed_slopes": {"i0": 1, "i1": 1, "i3": 1}}, [0, 1]),
        ({"fixed_slopes": {"i0": 1}}, [0]),  # beside a unit variance
    ],
)
def test_a_fixed_slope_is_held_unless_it_only_sets_the_unit(kit, options, held):
    model = build_model(kit.calibration(traits=2, items=3).structure, **options)
    assert np.flatnonzero(~free_slopes(model)).tolist() == held

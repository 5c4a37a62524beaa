"""A response function must do what its parameters' roles say."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from simstudy import InputError
from simstudy.irt import Distribution, Family, Parameter, Structure
from simstudy.irt.build import build_model
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.ogive import ADDITIVE, OGIVE

GRADED = runpy.run_path(str(Path(__file__).parents[3] / "designs" / "graded.py"))["graded"]
SLOPE = Parameter("a", "slope", "slope", Distribution("lognormal", (0, 0.5)))


def build(family, categories=(2, 2, 2)):
    return build_model(Structure("xyz", "t", categories, [[1]] * 3), family)


def logistic(logit, role, sd=1, **flags):
    def log_weights(theta, categories, a, d):
        return [0 * a, logit(a, theta, d)]

    second = Parameter("d", "difficulty", role, Distribution("normal", (0, sd)))
    return Family("mine", log_weights, [SLOPE, second], **flags)


def guessing(role):
    def log_weights(theta, categories, a, b, c):
        xp = a.__array_namespace__()
        right = c + (1 - c) / (1 + xp.exp(-a * (theta - b)))
        return [xp.log1p(-right), xp.log(right)]

    location = Parameter("b", "location", "location", Distribution("normal", (0, 1)))
    floor = Parameter("c", "guessing", role, Distribution("beta", (5, 17, 0, 1)))
    return Family("3pl", log_weights, [SLOPE, location, floor])


def with_role(family, name, role):
    parameters = [replace(p, role=role) if p.name == name else p for p in family.parameters]
    return replace(family, parameters=parameters)


@pytest.mark.parametrize(
    ("family", "categories"),
    [
        (GGUM, (2, 5, 11)),
        (GRADED, (2, 3, 7)),
        (OGIVE, (2, 2, 2)),
        (ADDITIVE, (2, 2, 2)),
        (guessing("constant"), (2, 2, 2)),
        (logistic(lambda a, t, d: a * t - d, "intercept", sd=100), (2, 2, 2)),
        (logistic(lambda a, t, d: 1.702 * a * (t - d), "location"), (2, 2, 2)),
        (logistic(lambda a, t, d: 1 - (a * (t - d)) ** 2, "location", unfolding=True), (2, 2, 2)),
    ],
)
def test_right_roles_pass(family, categories):
    assert build(family, categories).family is family


@pytest.mark.parametrize(
    ("family", "words"),
    [
        (logistic(lambda a, t, d: a * t + d, "intercept"), r"Write a \* theta - d"),
        (logistic(lambda a, t, d: a * t + d, "intercept", sd=1e4), r"Write a \* theta - d"),
        (logistic(lambda a, t, d: a * t + d, "constant"), r"Write a \* theta - d"),
        (logistic(lambda a, t, d: a * t - d, "location"), '`d` the role "intercept"'),
        (logistic(lambda a, t, d: a * (t - d), "intercept"), '`d` the role "location"'),
        (logistic(lambda a, t, d: t - d, "location"), "Check the roles of `a`"),
        (logistic(lambda a, t, d: 1 - a * (t - d) ** 2, "location"), "Check the roles"),
        (guessing("gap"), '`c` the role "constant"'),
        (with_role(GGUM, "tau", "location"), '`tau` the role "distance"'),
        (replace(GGUM, unfolding=False), "Give the Family unfolding=True"),
        (logistic(lambda a, t, d: a * (t - d), "location", unfolding=True), "Remove `unfolding`"),
        (logistic(lambda a, t, d: a * t.missing, "location"), "AttributeError"),
        (logistic(lambda a, t, d: a * float("nan"), "location"), "no finite probabilities"),
    ],
)
def test_a_wrong_function_is_refused_with_its_remedy(family, words):
    with pytest.raises(InputError, match=words) as caught:
        build(family)
    assert caught.value.key == "model"


def test_a_role_is_checked_at_the_tests_own_numbers_of_categories():
    family = with_role(GRADED, "gap", "constant")
    assert build(family).family is family  # binary items have no gaps
    with pytest.raises(InputError, match='`gap` the role "gap"'):
        build(family, (2, 2, 3))
    with pytest.raises(InputError, match="2 weights for items of 4 categories"):
        build(guessing("constant"), (4, 4, 4))


def test_a_misspelt_role_is_refused():
    with pytest.raises(InputError, match="unknown role 'difficulty'"):
        replace(SLOPE, role="difficulty")

"""The logistic, rating-scale and hyperbolic cosine models, against their textbook formulas."""

import numpy as np
import pytest
from scipy.special import expit

from simstudy import InputError
from simstudy.irt import plugins
from simstudy.irt.catalogue import MODELS
from simstudy.irt.io.item_files import read_item_bank
from simstudy.irt.items.dif import as_differences, by_group, from_differences, with_dif
from simstudy.irt.items.family import Roles

THETA = np.array([-2.5, -0.3, 0.0, 1.7])


def binary(correct):
    return [1 - correct, correct]


def graded(a, b, *gaps):
    at_least = [1, *(expit(a * (THETA - boundary)) for boundary in b + np.cumsum([0, *gaps])), 0]
    return [at_least[k] - at_least[k + 1] for k in range(len(gaps) + 2)]


def partial_credit(a, *b):
    return [
        np.exp(sum(a * (THETA - step) for step in b[:k]) + 0 * THETA) for k in range(len(b) + 1)
    ]


def hyperbolic_cosine(alpha, delta, *latitudes):
    """Luo's product of binary items, each passed or failed."""
    near = [np.cosh(alpha * latitude) for latitude in latitudes]
    passed = [each / (each + np.cosh(alpha * (THETA - delta))) for each in near]
    return [
        np.prod([p if step < k else 1 - p for step, p in enumerate(passed)], 0)
        for k in range(len(near) + 1)
    ]


@pytest.mark.parametrize(
    ("model", "values", "formula"),
    [
        ("rasch", [1, 0.4], lambda _, b: binary(expit(THETA - b))),
        ("2pl", [1.7, 0.4], lambda a, b: binary(expit(a * (THETA - b)))),
        ("3pl", [1.7, 0.4, 0.2], lambda a, b, c: binary(c + (1 - c) * expit(a * (THETA - b)))),
        ("graded", [1.7, -1, 0.5, 1.2], graded),
        ("gpcm", [0.8, 0.5, -1, 1.2], partial_credit),
        ("hyperbolic-cosine", [1.3, 0.4, 2.0, 1.1, 0.7], hyperbolic_cosine),
    ],
)
def test_probabilities_follow_the_formula(model, values, formula):
    expected = np.array(formula(*values))
    found = MODELS[model].family.probabilities(THETA, np.c_[values], np.array([len(expected)]))
    np.testing.assert_allclose(found, expected / expected.sum(0), rtol=1e-6)


def test_a_rating_scale_has_one_set_of_thresholds_for_each_trait(simulate):
    dataset = simulate(model="rating-scale-ggum", traits=2, items_per_trait=4)
    names = [name for name in dataset.truth if name.startswith("tau")]
    assert sorted(names) == [f"tau[{trait},{step}]" for trait in (1, 2) for step in (1, 2, 3)]
    thresholds = dataset.align.__self__.truth.parameters.items[2:]
    assert np.unique(thresholds, axis=1).shape == (3, 2)


@pytest.mark.parametrize("model", ["cmggum", "ogive-multi-unidimensional", "gpcm"])
def test_dif_is_reported_as_differences_in_the_models_own_parameters(model):
    family = with_dif(MODELS[model].family, ("a", "b", "c"))
    roles = Roles(family.rows(2 if family.binary else 3))
    items = np.random.default_rng(0).uniform(0.2, 1.5, (len(roles.names), 5))
    own = roles.without_dif.constrain(by_group(roles, roles.unconstrain(items)))
    reported = as_differences(roles, items)
    np.testing.assert_allclose(reported[-4:], np.vstack(own[:2, 1:] - own[:2, :1]))
    np.testing.assert_allclose(from_differences(roles, reported), items)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "rasch", "slopes": 2}, "has no slopes"),
        ({"model": "3pl", "asymptotes": 1.2}, "cannot be a"),
        ({"model": "3pl", "asymptotes": {"distribution": "normal", "sd": 1}}, "from 0 to 1"),
        ({"model": "rating-scale-ggum", "categories": [3, 4, 4]}, "same number of categories"),
        ({"model": "rating-scale-ggum", "threshold_trend": 0.3}, "share their thresholds"),
    ],
)
def test_settings_that_a_model_cannot_have_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        plugins.cmggum.validate({"persons": 100, **settings})


@pytest.mark.parametrize(
    ("model", "table", "expected"),
    [
        ("rasch", "item,b\nq1,0.5\nq2,-1", [[1, 1], [0.5, -1]]),
        ("graded", "a,b,gap1\n2,0.5,1.5\n3,-1,", [[2, 3], [0.5, -1], [1.5, 1]]),
        ("rasch", "a,b\n2,0.5", "not all 1"),
        ("2pl", "a,b,g\n2,0.5,0.2", "chance of guessing"),
        ("3pl", "a,b,c\n2,0.5,20", "from 0 to below 1"),
        ("rating-scale-ggum", "alpha,delta,tau1\n1,0,-1\n1,1,-2", "differ"),
    ],
)
def test_item_tables_are_read_or_refused_by_cause(tmp_path, model, table, expected):
    (file := tmp_path / "items.csv").write_text(table)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_item_bank(file, MODELS[model].family)
    else:
        assert read_item_bank(file, MODELS[model].family).parameters.items.tolist() == expected

"""Draws that a table holds by name, against covariance matrices worked out by hand."""

import numpy as np
import pytest

from simstudy.irt import Structure
from simstudy.irt.build import build_model
from simstudy.irt.naming import draws_from_columns
from simstudy.irt.parameters import Parameters

TEST = Structure.between_items({"A": ["p", "q"], "B": ["r", "s"]}, dict.fromkeys("pqrs", 2))
MARKER = {"identification": "marker"}
VARIANCES = {"sigma[A,A]": 4, "sigma[B,B]": 9}


@pytest.mark.parametrize(
    ("model", "options", "named", "covariance"),
    [
        ("cmggum", {}, {"rho[A,B]": 0.5}, [[1, 0.5], [0.5, 1]]),
        ("cmggum", MARKER, VARIANCES | {"rho[A,B]": 0.5, "sigma[A,B]": 3}, [[4, 3], [3, 9]]),
        ("ggum", MARKER, VARIANCES, [[4, 0], [0, 9]]),
        ("ogive-unidimensional", MARKER, {"sigma[general,general]": 4}, [[4]]),
        ("ogive-additive", {}, {}, np.eye(3)),
        (
            "ogive-additive",
            {"general_correlations": True},
            {"rho[A,general]": 0.5, "rho[B,general]": -0.2},
            [[1, -0.1, 0.5], [-0.1, 1, -0.2], [0.5, -0.2, 1]],
        ),
        (
            "ogive-hierarchical-1",
            {},
            {"rho[A,B]": 0.8, "beta[A]": 2, "beta[B]": 2},
            [[5, 4, 2], [4, 5, 2], [2, 2, 1]],
        ),
        (  # a correlation that rounding has put on its bound
            "ogive-hierarchical-2",
            {"weights": [1, 3]},
            {"rho[A,B]": 1},
            [[1, 1, 4], [1, 1, 4], [4, 4, 16]],
        ),
    ],
)
def test_columns_give_the_draws_and_the_rest_stay_fixed(model, options, named, covariance):
    built = build_model(TEST, model, **options)
    items = np.full((len(built.rows), 4), 0.7)
    estimates = Parameters(built.family, built.structure, items, np.eye(len(built.abilities)))
    columns = {"alpha[q]": [1, 2, 3]} | {name: [value] * 3 for name, value in named.items()}
    draws = draws_from_columns(columns, estimates, built.population)
    expected = np.tile(items, (1, 3, 1, 1))
    expected[0, :, 0, 1] = 1, 2, 3
    assert draws.items == pytest.approx(expected)
    assert draws.covariance == pytest.approx(np.tile(covariance, (1, 3, 1, 1)), abs=1e-12)

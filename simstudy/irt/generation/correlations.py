"""Correlation and covariance matrices, as the generator's settings state them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.distributions import is_number


def uniform_correlations(rng: np.random.Generator, sd: NDArray) -> NDArray:
    """A covariance matrix. A Wishart with one spare degree of freedom has uniform correlations."""
    vectors = rng.normal(size=(len(sd), len(sd) + 1))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors *= sd[:, None]
    return vectors @ vectors.T


def read_matrix(rows: Any, key: str) -> NDArray[np.float64]:
    lengths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in rows}
    if len(lengths) != 1 or 0 in lengths or not all(is_number(v) for row in rows for v in row):
        raise InputError("Give rows of numbers, all of the same length.", key)
    return np.array(rows, float)


def correlation_matrix(given: Any, traits: int) -> NDArray[np.float64]:
    upper = np.triu_indices(traits, 1)
    values = [given] * max(len(upper[0]), 1) if is_number(given) else given
    if not isinstance(values, list | tuple | np.ndarray):
        raise InputError(
            f'Give a number, a list, a matrix or "uniform", not {given!r}.', "correlation"
        )
    if all(map(is_number, values)):
        if len(values) != len(upper[0]) and not is_number(given):
            raise InputError(
                f"{len(values)} correlations are listed, but `traits` = {traits} needs "
                f"{len(upper[0])}. Change that, or list the upper triangle, row by row.",
                "correlation",
            )
        if any(abs(value) >= 1 for value in values):
            raise InputError(f"{given} is out of range. Stay between −1 and 1.", "correlation")
        matrix = np.eye(traits)
        matrix[upper] = matrix.T[upper] = values
    else:
        matrix = read_matrix(values, "correlation")
    if (matrix.diagonal() != 1).any():
        raise InputError("Put 1 on the diagonal, or set `covariance` instead.", "correlation")
    return positive_definite(matrix, traits, "correlation")


def positive_definite(matrix: NDArray, traits: int, key: str) -> NDArray[np.float64]:
    if matrix.shape != (traits, traits) or not np.allclose(matrix, matrix.T, atol=1e-10):
        raise InputError(f"Give a symmetric {traits} × {traits} matrix, or change `traits`.", key)
    smallest = np.linalg.eigvalsh(matrix)[0]
    if smallest <= 1e-10:
        raise InputError(
            f"The {key} matrix is not positive definite (its smallest eigenvalue is "
            f"{smallest:.3g}), so no population has it. Move the correlations closer to zero, "
            "or check their signs and order.",
            key,
        )
    return matrix

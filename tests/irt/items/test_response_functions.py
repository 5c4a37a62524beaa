import csv
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from simstudy.irt.items.family import Roles
from simstudy.irt.items.ggum import GGUM

GRADED = runpy.run_path(str(Path(__file__).parents[3] / "designs" / "graded.py"))["graded"]
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def published_cases():
    """Probabilities computed by the R package GGUM 0.5."""
    with Path(__file__).with_name("ggum_probabilities.csv").open() as file:
        rows = [{k: float(v) if v else 0.0 for k, v in row.items()} for row in csv.DictReader(file)]
    column = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    values = np.array([column[k] for k in ["alpha", "delta", *(f"tau{i}" for i in range(1, 7))]])
    expected = np.array([column[f"p{z}"] for z in range(7)])
    return column["theta"], values, column["n_categories"].astype(int), expected


def test_probabilities_match_the_r_package_in_numpy_and_jax():
    theta, values, categories, expected = published_cases()
    assert np.abs(GGUM.probabilities(theta, values, categories) - expected).max() < 1e-10
    with jax.enable_x64():
        weights = GGUM.masked_log_weights(jnp.array(theta), jnp.array(values), categories)
        assert np.abs(jax.nn.softmax(weights, 0) - expected).max() < 1e-10


@pytest.mark.parametrize("count", range(2, 8))
def test_a_test_with_one_category_count_gives_the_same_probabilities(count):
    theta, values, categories, expected = published_cases()
    own = categories == count
    found = GGUM.probabilities(theta[own], values[: count + 1, own], categories[own])
    assert np.abs(found - expected[:count, own]).max() < 1e-10


@jax.jit
@jax.value_and_grad
def total_log_probability(values):
    weights = jnp.stack(GGUM.category_weights(values[0], list(values[1:]), np.array(4)))
    return jax.nn.log_softmax(weights).sum()


@quick
@given(
    st.floats(-1e4, 1e4), st.floats(1e-6, 1e4), st.lists(st.floats(-50, 50), min_size=4, max_size=4)
)
def test_log_probabilities_and_gradients_stay_finite_in_float32(theta, slope, others):
    value, gradient = total_log_probability(jnp.array([theta, slope, *others]))
    assert np.isfinite(value) and np.isfinite(gradient).all()


@pytest.mark.parametrize("family", [GGUM, GRADED], ids=lambda family: family.name)
@quick
@given(st.integers(0, 1000), st.floats(-2, 2), st.floats(-1, 1))
def test_rescaled_items_give_rescaled_persons_the_same_probabilities(
    family, seed, shift, log_scale
):
    rng, categories = np.random.default_rng(seed), np.array([2, 3, 5])
    roles = Roles(family.rows(5))
    items, theta = rng.normal(size=(len(family.rows(5)), 3)), rng.normal(size=3)
    before = family.probabilities(theta, roles.constrain(items), categories)
    moved = roles.constrain(roles.rescale(items, shift, log_scale))
    after = family.probabilities((theta - shift) * np.exp(log_scale), moved, categories)
    np.testing.assert_allclose(after, before, atol=1e-12)
    assert (before[np.arange(5)[:, None] >= categories] == 0).all()


def test_the_graded_example_is_samejimas_model():
    theta, values = np.array([0.3]), np.array([[1.4], [-1.0], [0.5], [1.2]])
    for categories in (np.array([4]), np.array([4, 3])):
        found = GRADED.probabilities(theta, values, categories)
        for item, count in enumerate(categories):
            cumulative = [1, *expit(1.4 * (0.3 - np.array([-1, -0.5, 0.7])))[: count - 1], 0]
            np.testing.assert_allclose(found[:count, item], -np.diff(cumulative))

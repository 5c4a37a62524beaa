"""Diagnostics, the grid and the options, each against an independent answer."""

import subprocess
import sys
import zlib

import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

from simstudy import InputError
from simstudy.irt import plugins
from simstudy.irt.build import build_model
from simstudy.irt.estimators import runtime
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.grid import Grid, choose_grid
from simstudy.mcmc.diagnostics import Diagnostics, diagnose


@pytest.mark.parametrize("memory", [-0.6, 0.0, 0.7, 0.98])
def test_diagnostics_equal_arviz(memory):
    rng = np.random.default_rng(0)
    draws = lfilter([1], [1, -memory], rng.normal(size=(8, 4, 300)))
    draws[1] += np.arange(4)[:, None]  # chains that disagree in place
    draws[2] *= np.arange(1, 5)[:, None]  # and in spread
    draws[3] = np.repeat(draws[3, :, ::3], 3, 1)  # rejections leave ties
    draws[4] = np.exp(draws[4])
    found = diagnose(draws)
    np.testing.assert_allclose(found.rhat, array_stats.rhat(draws), rtol=1e-4)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk"), rtol=2e-3)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(found.ess_tail, tail, rtol=2e-3)


def test_the_gate_needs_rhat_and_both_sample_sizes():
    rhat, bulk, tail = np.array(
        [[1.01, 400, 400], [1.0101, 900, 900], [1, 399, 900], [1, 900, 399], [np.nan, 900, 900]]
    ).T
    assert (Diagnostics(rhat, bulk, tail).shortfall() <= 1).tolist() == [True] + [False] * 4
    assert diagnose(np.ones((1, 4, 100))).shortfall()[0] > 1


@pytest.mark.parametrize("missing", [0, 0.2])
def test_curves_and_counts_both_give_the_spline_log_likelihood(simulate, missing):
    data = simulate(traits=2, items_per_trait=[4, 2], categories=[2, 4], missing=missing).data
    grid, answers, rng = Grid(32, 4.0), Answers.of(data.indicators()), np.random.default_rng(0)
    table, theta = rng.normal(size=(4, 2, 4, 32)), rng.normal(0, 2, (2, 50))
    spline = CubicSpline(grid.nodes, table, axis=-1, bc_type="natural")
    expected = np.zeros_like(theta)
    for person, item in np.argwhere(data.values >= 0):
        trait, slot = divmod(item, 4)
        at = spline(np.clip(theta[trait, person], -4, 4))
        expected[trait, person] += at[data.values[person, item], trait, slot]
    by_person = grid.evaluate(grid.curves(jnp.array(table), answers), jnp.array(theta))
    np.testing.assert_allclose(by_person, expected, atol=1e-4)
    total = (grid.counts(answers, jnp.array(theta), slots=4) * table).sum()
    np.testing.assert_allclose(total, expected.sum(), atol=1e-3)


def test_steep_items_precise_persons_and_large_samples_get_finer_grids(simulate):
    model = build_model(simulate(items_per_trait=3).data.structure)

    def size(slope=1.5, sd=0.3, persons=500):
        items = np.array([np.log(slope), 0.5, -2, -1, -0.5])[:, None, None] + np.zeros((1, 3))
        return choose_grid(model, items, np.full((1, persons), sd), 4.2).size

    assert size() == 32
    assert min(size(slope=7), size(sd=0.1), size(persons=200_000)) > 32


@pytest.mark.parametrize(
    ("options", "key", "words"),
    [
        ({"prior": "paper"}, "prior", "Did you mean `priors`"),
        ({"priors": "papers"}, "priors", "Did you mean `paper`"),
        ({"priors": "flat"}, "priors", "improper"),
        ({"priors": {"delta[99]": {"distribution": "normal", "sd": 1}}}, "priors.delta[99]", "no"),
        ({"priors": {"slope": {"distribution": "normal", "sd": 1}}}, "priors.slope", "positive"),
        ({"model": "gum"}, "model", "ggum"),
        ({"identification": "unit_variance"}, "identification", "unit-variance"),
        ({"fixed_slopes": [1, 1]}, "fixed_slopes", "15 items"),
        ({"fixed_slopes": -1}, "fixed_slopes", "positive"),
        ({"min_ess": 100}, "min_ess", "400"),
        ({"anchors": ["x"]}, "anchors", "Unknown item"),
    ],
)
def test_bad_options_are_refused_with_their_key(options, key, words):
    with pytest.raises(InputError, match=words) as caught:
        plugins.gibbs.validate(options, plugins.cmggum.validate({"persons": 100}))
    assert caught.value.key == key


def test_only_nuts_takes_items_that_measure_several_traits():
    vectors = [[1, 0]] * 3 + [[0, 1]] * 3 + [[1, 1]]
    outline = plugins.cmggum.validate({"persons": 100, "design_vectors": vectors})
    plugins.nuts.validate({}, outline)
    with pytest.raises(InputError, match='Use estimator = "nuts"'):
        plugins.gibbs.validate({}, outline)


def test_checking_a_design_loads_no_jax():
    code = (
        "import sys; from simstudy.irt.plugins import cmggum, gibbs;"
        "gibbs.validate({'outcomes': ['persons']}, cmggum.validate({'persons': 100}));"
        "sys.exit('jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_truncated_cache_entries_are_removed_and_whole_ones_kept(tmp_path):
    from jax._src.compilation_cache import compress_executable

    whole = compress_executable(zlib.compress(bytes(range(256)) * 50))
    (tmp_path / "whole-cache").write_bytes(whole)
    (tmp_path / "cut-cache").write_bytes(whole[:-20])
    runtime._drop_truncated(tmp_path)
    assert [entry.name for entry in tmp_path.iterdir()] == ["whole-cache"]

"""The diagnostics against ArviZ's, and the decision to stop on chains whose mixing is known."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from simstudy.mcmc.diagnostics import Diagnostics, diagnose
from simstudy.mcmc.stopping import BLOCK, Chains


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


def autoregression(sweeps, memory):
    noise = np.random.default_rng(0).normal(size=(3, 4, sweeps + 2000))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[..., 2000:]


def follow(draws, min_ess=400, max_draws=20_000):
    """The sweeps' numbers ride along, to show which were kept."""
    chains, numbers = Chains(min_ess, max_draws), np.tile(np.arange(draws.shape[-1]), (4, 1))
    while chains.diagnostics is None:
        block = slice(chains.sweeps, chains.sweeps + BLOCK)
        chains.add(draws[..., block], {"sweep": numbers[:, block]})
    return chains


def test_slow_chains_keep_evenly_spaced_draws_and_lose_no_sweep():
    draws = autoregression(40_000, 0.98)
    chains = follow(draws)
    assert chains.thinning >= 4 and chains.length < 2400
    assert chains.diagnostics.shortfall().max() <= 1
    kept = chains.thinning * np.arange(chains.length)
    assert (chains.draws()["sweep"] == kept).all()
    assert (chains.monitored == draws[..., kept]).all()


def test_quick_chains_are_never_thinned_however_many_draws_are_wanted():
    chains = follow(autoregression(10_000, 0.5), min_ess=5000)
    assert chains.length > 3000 and chains.thinning == 1


def test_chains_that_stay_apart_give_up_before_the_cap():
    draws = autoregression(20_000, 0)
    draws[0, 0] += 10
    chains = follow(draws)
    assert chains.diagnostics.rhat[0] > 1.1 and 8000 <= chains.sweeps < 10_000

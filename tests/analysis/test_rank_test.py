from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy.analysis.calibration import band, ecdf, p_value, uniformity
from simstudy.calibration.ranking import ranks_among, thinned


def test_p_values_match_a_complete_enumeration():
    n, draws = 6, 3
    samples = np.array(list(product(range(draws + 1), repeat=n)))
    cuts = np.arange(1, draws + 1)
    counts, law = (samples[:, :, None] < cuts).sum(axis=1), stats.binom(n, cuts / (draws + 1))
    statistic = np.minimum(law.cdf(counts), law.sf(counts - 1)).min(axis=1).round(12).clip(max=0.5)
    for value, index in zip(*np.unique(statistic, return_index=True), strict=True):
        assert p_value(samples[index], draws) == pytest.approx((statistic <= value).mean())


@pytest.mark.parametrize("draws", [99, 399])
def test_uniform_ranks_leave_the_band_at_the_stated_rate(draws):
    lower, upper = band(200, draws, 0.05)
    samples = np.random.default_rng(0).integers(draws + 1, size=(4000, 200))
    counts = np.array([ecdf(sample, draws)[1] for sample in samples])
    outside = ((counts < lower) | (counts > upper)).any(axis=1)
    assert abs(outside.mean() - 0.05) < 4 * (0.05 * 0.95 / len(samples)) ** 0.5
    assert [p_value(sample, draws) <= 0.05 for sample in samples[:150]] == list(outside[:150])


def test_only_the_wrong_parameters_are_rejected():
    rng = np.random.default_rng(0)
    shift, spread = np.zeros(20), np.ones(20)
    shift[0], spread[1] = -0.4, 0.6
    draws, truths = rng.normal(shift, spread, (500, 99, 20)), rng.normal(size=(500, 20))
    ranks = pd.DataFrame([ranks_among(*pair, rng) for pair in zip(draws, truths, strict=True)])
    table = uniformity(
        ranks.melt(var_name="parameter", value_name="rank"), ["parameter"], 99, 0.001
    )
    assert list(table.loc[table["rejected"], "parameter"]) == [0, 1]
    assert table["mean_rank"][0] > 0.55
    assert table["in_tails"][1] > 0.2
    assert abs(table["in_tails"][2:].mean() - 0.1) < 4 * (0.1 * 0.9 / 9000) ** 0.5
    np.testing.assert_allclose(table["p_adjusted"], np.minimum(20 * table["p_value"], 1))


def test_ties_are_broken_so_that_discrete_ranks_are_uniform():
    rng = np.random.default_rng(0)
    ranks = ranks_among(rng.integers(2, size=(9, 5000)), rng.integers(2, size=5000), rng)
    assert stats.chisquare(np.bincount(ranks, minlength=10)).pvalue > 1e-4


def test_thinning_is_even_and_reaches_every_chain():
    assert list(thinned(np.arange(40).reshape(4, 10), 8)) == [2, 7, 12, 17, 22, 27, 32, 37]
    assert list(thinned(np.arange(6).reshape(2, 3), 6)) == list(range(6))

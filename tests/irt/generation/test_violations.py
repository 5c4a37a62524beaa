"""Each violation has the strength that its setting states."""

import numpy as np
import pytest
from scipy import stats

from simstudy import InputError
from simstudy.irt import MISSING, plugins

PERSONS = 40_000


def truth_of(dataset):
    return dataset.align.__self__.truth


def assert_mean(values, expected):
    assert abs(np.mean(values) - expected) < 4.5 * stats.sem(values, axis=None)


@pytest.mark.parametrize(
    ("settings", "kurtosis"),
    [
        ({"skewness": -1.5}, 1.5 * 1.5**2),
        ({"kurtosis": 2}, 2),
        ({"skewness": 0.8, "kurtosis": 1}, 1),
    ],
)
def test_traits_have_the_stated_moments(simulate, settings, kurtosis):
    theta = truth_of(simulate(persons=10 * PERSONS, items_per_trait=1, **settings)).theta
    for power, expected in enumerate([0, 1, settings.get("skewness", 0), 3 + kurtosis], 1):
        assert_mean(theta**power, expected)


@pytest.mark.parametrize("predictor", ["trait", "age"])
def test_the_log_odds_of_no_answer_rise_as_stated(simulate, predictor):
    settings = {"missing": 0.3, "missing_given": {predictor: 0.8}, "covariates": {"age": 0.5}}
    dataset = simulate(persons=PERSONS, items_per_trait=10, **settings)
    x = (truth_of(dataset).theta if predictor == "trait" else dataset.data.covariates)[:, 0]
    x, missing = x / x.std(), dataset.data.values == MISSING
    assert_mean(missing, 0.3)
    counts = [np.bincount(missing[np.abs(x - at) < 0.1].ravel()) for at in (-1, 1)]
    log_ratio = np.log(counts[1][1] * counts[0][0] / counts[1][0] / counts[0][1])
    assert abs(log_ratio - 2 * 0.8) < 4.5 * np.sqrt(np.sum(1 / np.array(counts)))


def test_styles_change_their_own_persons_alone(simulate):
    plain = simulate(persons=2000, categories=5)
    styled = simulate(
        persons=2000, categories=5, careless=0.1, straight_lining=0.2, extreme=0.3, acquiescent=0.15
    )
    styles, values = truth_of(styled).styles, styled.data.values
    assert dict(zip(*np.unique(styles, return_counts=True), strict=True)) == {
        "attentive": 500, "careless": 200, "straight_lining": 400, "extreme": 600,
        "acquiescent": 300,
    }  # fmt: skip
    np.testing.assert_array_equal(
        values[styles == "attentive"], plain.data.values[styles == "attentive"]
    )
    lines = values[styles == "straight_lining"]
    assert not np.ptp(lines, 1).any()
    assert set(lines[:, 0]) == set(range(5))


@pytest.mark.parametrize(("style", "favoured"), [("extreme", [0, 4]), ("acquiescent", [3, 4])])
def test_a_style_adds_its_strength_to_the_log_odds(simulate, style, favoured):
    dataset = simulate(persons=5000, categories=5, **{style: {"share": 1, "strength": 0.7}})
    truth = truth_of(dataset)
    usual = truth.parameters.probabilities(truth.theta.T)[favoured].sum(0).T
    odds = np.exp(0.7) * usual / (1 - usual)
    assert_mean(np.isin(dataset.data.values, favoured) - odds / (1 + odds), 0)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"skewness": 2, "kurtosis": 0}, "kurtosis above about"),
        ({"skewness": 1, "population": "bimodal"}, "already settles"),
        ({"careless": 0.6, "extreme": 0.6}, "sum to 1.2"),
        ({"extreme": 0.2, "categories": 2}, "every answer is extreme"),
        ({"missing": 0.1, "missing_given": {"age": 1}}, "Unknown predictor"),
        ({"missing_given": {"trait": 1}}, "Set `missing` too"),
    ],
)
def test_impossible_violations_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        plugins.cmggum.validate({"persons": 100, **settings})

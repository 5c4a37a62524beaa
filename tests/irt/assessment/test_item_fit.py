import numpy as np
import pandas as pd
import pytest

from simstudy.irt.assessment.item_fit import SetFit, _pooled_chi_square, item_fit, observed_means
from simstudy.irt.assessment.tables import Assessment, item_fit_summary


def test_a_pair_matches_a_hand_count(kit):
    parameters = kit.calibration(items=3, sd=1.4, categories=(2, 3, 2))
    answers = kit.answers(parameters, 2000)[0]
    answers[:100, 0] = -1
    patterns = np.array([(a, b, -1) for a in range(2) for b in range(3)])
    expected = 1900 * kit.quadrature(parameters, patterns, 201)[1].sum(1)
    observed = (answers[:, None, :2] == patterns[:, :2]).all(2).sum(0)
    (pair,) = (one for one in item_fit(parameters, answers) if one.items == (0, 1))
    assert (pair.persons, pair.df) == (1900, 5)
    assert pair.chi_square == pytest.approx(((observed - expected) ** 2 / expected).sum(), rel=1e-3)


def test_small_cells_are_pooled_and_the_ratio_adjusted():
    observed = np.array([0, 40, 3, 17])
    assert _pooled_chi_square(observed, np.array([1.0, 30, 2, 27])) == pytest.approx((20 / 3, 1))
    assert _pooled_chi_square(observed, np.array([3.0, 40, 3, 14])) == pytest.approx((15 / 7, 2))
    assert _pooled_chi_square(observed, np.array([1.0, 1, 1, 6]))[1] == 0
    assert SetFit(0, (0,), 1000, 7.0, 3).adjusted_ratio == 5
    assert SetFit(0, (0,), 1000, 1.0, 3).adjusted_ratio == 0


def test_pairs_and_triples_find_two_items_that_echo_each_other(kit):
    parameters = kit.calibration(2, 8)
    answers = kit.answers(parameters, 3000)[0]
    answers[:900, 11] = answers[:900, 12]
    sets = list(item_fit(parameters, answers))
    assert len(sets) == 2 * (8 + 28 + 56)
    for size in (2, 3):
        worst = max((one for one in sets if len(one.items) == size), key=lambda s: s.adjusted_ratio)
        assert {11, 12} <= set(worst.items)
        assert worst.adjusted_ratio > 3
    assert max(one.adjusted_ratio for one in sets if one.trait == 0 and len(one.items) > 1) < 3


def test_a_long_test_puts_every_item_in_some_set(kit):
    parameters = kit.calibration(items=100)
    sets = list(item_fit(parameters, kit.answers(parameters, 300)[0]))
    assert len(sets) < 300
    assert {item for one in sets if len(one.items) == 3 for item in one.items} == set(range(100))


def test_observed_means_follow_a_true_curve_even_in_a_short_test(kit):
    parameters = kit.calibration(items=4, sd=1.2, slope=0.9)
    rows = pd.DataFrame(observed_means(parameters, kit.answers(parameters, 50_000)[0]))
    assert len(rows) > 40
    for item, theta, mean, persons in rows.itertuples(index=False):
        expected = np.arange(4) @ kit.curves(parameters, item, theta)
        assert abs(mean - expected) < 4 / np.sqrt(persons) + 0.02  # the curve bends within a bin


def test_too_few_answers_leave_an_empty_table_of_numbers(kit):
    parameters = kit.calibration()
    answers = kit.answers(parameters, 8)[0]
    table = Assessment(kit.fitted(parameters, answers), seed=0).item_fit
    assert table.empty
    assert item_fit_summary(table, ["kind"])["mean"].dtype == float


def test_additive_items_fit_their_own_answers_and_follow_their_curves(kit):
    parameters = kit.ogive("additive", link=0.3)
    answers = kit.answers(parameters, 20_000)[0]
    assert max(one.adjusted_ratio for one in item_fit(parameters, answers)) < 3
    for item, theta, mean, persons in observed_means(parameters, answers):
        expected = parameters.curves.expected(np.array([theta]), [item]).item()
        assert abs(mean - expected) < 2 / np.sqrt(persons) + 0.01

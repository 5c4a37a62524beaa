"""Reversed items, duplicated columns and repeated identifiers."""

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.irt.io.responses import read_answers, read_responses
from simstudy.irt.io.responses.cautions import reversed_items

PERSONS, NAMES = 1000, [f"q{n}" for n in range(1, 11)]


def ability_test(seed=0):
    """Any two items have a phi of 1/3, which is over 10 SEs from 0, or 7 with half the persons."""
    rng = np.random.default_rng(seed)
    right = rng.normal(size=(PERSONS, 1)) + rng.normal(size=(PERSONS, 10)) > 0
    return pd.DataFrame(right.astype(float), columns=NAMES)


def turned(table, items):
    return table.assign(**{item: 1 - table[item] for item in items})


def about_keys(table, **options):
    read = read_responses(table, **options)
    return reversed_items(read.responses, [np.arange(table.shape[1])], read.reversed)


@pytest.mark.parametrize("items", ["q1", "q3,q7", "q1,q2,q3,q4", "q2,q4,q6,q8,q10"])
def test_reversed_items_are_named_however_many(items):
    table = turned(ability_test(), items.split(","))
    assert f'`reverse="{items}"`' in about_keys(table)
    assert about_keys(table, reverse=items) == ""
    assert np.array_equal(read_responses(table, reverse=items).responses.values, ability_test())


def test_booklets_that_share_no_item():
    table = ability_test()
    table.iloc[:500, :5], table.iloc[500:, 5:] = np.nan, np.nan
    assert about_keys(table) == ""
    assert '`reverse="q2,q9"`' in about_keys(turned(table, ["q2", "q9"]))


def test_a_whole_subtest_that_runs_the_other_way():
    first, other = ability_test(), ability_test(1)
    shared = np.arange(PERSONS)[:, None] < 0.8 * PERSONS
    second = (1 - first[NAMES[5:]]).where(np.broadcast_to(shared, (PERSONS, 5)), other)
    assert '`reverse="q6,q7,q8,q9,q10"`' in about_keys(first[NAMES[:5]].join(second))


def test_the_remedy_counts_the_items_reversed_already():
    text = about_keys(turned(ability_test(), ["q2", "q3"]), reverse="q2,q5")
    assert '`reverse="q2,q3"`. That no longer reverses q5.' in text


def test_an_item_that_measures_nothing_is_not_called_reversed():
    table = pd.concat([ability_test().assign(q4=0), ability_test().assign(q4=1)])
    table.iloc[np.flatnonzero(table.sum(axis=1) == 10)[:5], 3] = 0
    assert about_keys(table).startswith("These items show no rise with the rest: q4 (")


def test_each_item_is_reversed_on_its_own_scale():
    table = pd.DataFrame(
        {"id": list("abcd"), "a": [1, 2, 4, None], "b": [1, 2, 2, 1], "c": range(4)}
    )
    codes = {"a": "1-5", "b": "1-2", "c": "0-3"}
    read = read_responses(table, codes=codes, reverse=["A", 3])
    assert read.responses.values.T.tolist() == [[4, 3, 1, -1], [1, 0, 0, 1], [0, 1, 2, 3]]
    assert "Reversed: a, b." in read.notes
    with pytest.raises(InputError, match=r"Only items can be reversed.*: id"):
        read_responses(table, codes=codes, reverse=1)


def test_new_answers_are_reversed_as_the_fitted_ones_were():
    table = turned(ability_test(), ["q3"])
    fitted = read_responses(table, reverse="q3")
    known = fitted.responses.structure, fitted.coding
    for again in (
        read_answers(table[NAMES[::-1]], *known),
        read_answers(table, *known, reverse="q3"),
        read_answers(table.add_prefix("new_"), *known, columns="new_*"),
    ):
        assert np.array_equal(again.responses.values, ability_test())
        assert not again.cautions
    plain = read_answers(ability_test(), *known, reverse="")
    assert np.array_equal(plain.responses.values, ability_test())
    assert "The fit reversed q3" in plain.cautions["Not reversed"]


def test_copies_of_a_column_are_named():
    table = ability_test()
    assert not read_responses(table).cautions
    edited = table["q5"].mask(table.index < 3, 1 - table["q5"]).mask(table.index > 900)
    table = table.assign(copy=table["q2"], mirror=1 - table["q7"], edited=edited)
    assert (
        read_responses(table)
        .cautions["Duplicated columns"]
        .startswith(
            "copy repeats q2 (r = 1.00), mirror mirrors q7 (r = -1.00), "
            "edited repeats q5 (r = 0.99)."
        )
    )


@pytest.mark.parametrize("column", ["Respondent ID", "worker"])
def test_repeated_identifiers_are_named(column):
    table = ability_test()
    table.insert(0, column, [f"p{n}" for n in range(PERSONS)])
    table.loc[[20, 21], column] = None
    assert not read_responses(table).cautions
    table.loc[500] = table.loc[4]
    table.loc[600] = ["P9", *(1 - table.loc[9, NAMES])]
    text = read_responses(table).cautions["Repeated identifiers"]
    assert f"`{column}` repeats `p4`, `P9`. The first is in rows 4, 500." in text
    assert "identifier: 2; with the same answers too: 1." in text

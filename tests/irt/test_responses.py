"""Building `Responses` from a researcher's own answers."""

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.irt import MISSING, Responses, Structure, plugins

CODES = [[0, 1, 2], [2, MISSING, 0]]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (CODES, {}),
        ([[1, 2, 3], [3, np.nan, 1]], {"lowest": 1}),
        ([[-1, 0, 1], [1, np.nan, -1]], {"lowest": -1}),
        (np.ma.masked_equal([[0, 1, 2], [2, 9, 0]], 9), {}),
        (pd.DataFrame([[0, 1, 2], [2, None, 0]], dtype="Int64"), {}),
    ],
)
def test_any_table_gives_the_same_codes(values, options):
    responses = Responses.from_array(values, categories=3, **options)
    assert responses.values.tolist() == CODES and responses.values.dtype == np.int8
    assert responses.structure == Structure("123", "1", [3, 3, 3], [[1], [1], [1]])


@pytest.mark.parametrize(
    ("traits", "names", "vectors"),
    [
        (["z", "a", "z"], ("z", "a"), [[1, 0], [0, 1], [1, 0]]),
        ([1, 0, 1], ("1", "2"), [[0, 1], [1, 0], [0, 1]]),
        ([[1, 0], [0.5, 0.5], [0, 1]], ("1", "2"), [[1, 0], [0.5, 0.5], [0, 1]]),
    ],
)
def test_traits_come_by_name_number_or_design_vector(traits, names, vectors):
    table = pd.DataFrame(CODES, columns=["p", "q", "r"])
    structure = Responses.from_array(table, categories=[3, 2, 4], traits=traits).structure
    assert structure == Structure(("p", "q", "r"), names, (3, 2, 4), vectors)


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        ([[1, 2, 3]], {}, "answer 3 to item 3. Use whole numbers from 0 to 2"),
        ([[0, 2, 3]], {"lowest": 1}, "answer 0 to item 1. Use whole numbers from 1 to 3"),
        ([[0, 0.5, 1]], {}, "answer 0.5"),
        ([0, 1, 2], {}, "persons × items"),
        ([["a", "b"]], {}, "as numbers"),
        (CODES, {"categories": [3, 3]}, "each of the 3 items"),
        (CODES, {"traits": ["a", "b"]}, "each of the 3 items"),
        (CODES, {"items": ["p", "q", "p"]}, "Two items are called `p`"),
    ],
)
def test_mistakes_are_named(values, options, words):
    with pytest.raises(InputError, match=words):
        Responses.from_array(values, **{"categories": 3, **options})


def test_responses_made_directly_are_checked_before_a_fit():
    structure = Structure("pqr", "t", [2, 2, 2], [[1], [1], [1]])
    masked = np.ma.array([[True, False, True]], mask=[[0, 0, 1]])
    assert Responses(masked, structure).checked().values.tolist() == [[1, 0, MISSING]]
    with pytest.raises(InputError, match="the test has 3 items"):
        Responses(np.zeros((3, 5)), structure).checked()
    with pytest.raises(InputError, match="3 counts of categories"):
        Structure("pqr", "t", [2, 2], [[1], [1], [1]])


def test_a_batch_is_not_fitted_with_its_first_data_sets_test():
    batch = [Responses.from_array(np.zeros((20, 3)), categories=count) for count in (3, 2)]
    with pytest.raises(InputError, match="one by one"):
        plugins.marginal_map.batch(batch, [None, None])

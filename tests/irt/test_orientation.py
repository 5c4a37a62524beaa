import numpy as np
import pytest

from simstudy import InputError
from simstudy.irt import Structure, plugins
from simstudy.irt.orientation import default_signs

SUBSCALES = {"A": ["1", "2", "-x"], "B": ["4", "5", "6"]}
TEST = Structure.between_items(SUBSCALES, dict.fromkeys([*"12456", "-x"], 4))
LOCATIONS = np.array([1.0, 2.0, -1.0, 1.0, 1.5, 2.0])


@pytest.mark.parametrize(
    ("anchors", "expected"),
    [([], [1, 1]), (["-4"], [1, -1]), (["-1", "5"], [-1, 1]), (["-x"], [-1, 1]), (["--x"], [1, 1])],
)
@pytest.mark.parametrize("start", [1, -1])
def test_anchors_end_on_their_stated_side(anchors, expected, start):
    assert (start * default_signs(TEST, start * LOCATIONS, anchors)).tolist() == expected


def test_an_anchor_must_be_an_item():
    plugins.gibbs.validate({"anchors": [1, -4]}, TEST)
    with pytest.raises(InputError, match="Unknown item `7`"):
        plugins.gibbs.validate({"anchors": -7}, TEST)

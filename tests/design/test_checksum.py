from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

from simstudy.design.checksum import data_checksum, is_other_data


class Plain:
    def __init__(self, x):
        self.x, self.itself = x, self


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


@dataclass
class Record:
    x: np.ndarray


HOLDERS = {
    "array": np.array,
    "list": lambda x: x.tolist(),
    "single precision": lambda x: x.astype(np.float32),
    "complex": lambda x: x * 1j,
    "tiny": lambda x: x * 1e-7,
    "beside huge": lambda x: np.r_[x, 1e12],
    "with NaN": lambda x: np.r_[x, np.nan],
    "masked": lambda x: np.ma.array(np.r_[x, 0], mask=np.r_[x, 0] == 0),
    "sparse": lambda x: sparse.csr_array(np.diag(x)),
    "sparse matrix": lambda x: sparse.lil_matrix(np.diag(x)),
    "plain object": Plain,
    "slots": Slotted,
    "dataclass": Record,
    "namespace": lambda x: SimpleNamespace(x=x),
    "frame": lambda x: pd.DataFrame({"x": x, "name": "a"}),
    "index": lambda x: pd.Series(0, index=x),
    "records": lambda x: np.rec.fromarrays([x], names="x"),
    "closure": lambda x: lambda: x,
    "distribution": lambda x: stats.norm(x),
}


@pytest.mark.parametrize("holder", HOLDERS)
@settings(derandomize=True, max_examples=5, deadline=None)
@given(seed=st.integers(0, 1000))
def test_contents_and_their_order_count_and_rounding_does_not(holder, seed):
    hold, x = HOLDERS[holder], np.random.default_rng(seed).normal(size=30)
    stored = data_checksum(hold(x))
    assert not is_other_data(stored, data_checksum(hold(x * (1 + 1e-14))))
    for other in (x[::-1], -x, 2 * x, np.r_[x[:3], x[3] + 1, x[4:]]):
        assert is_other_data(stored, data_checksum(hold(other)))


def test_no_number_lies_at_an_edge_where_its_last_bit_would_count():
    x = np.random.default_rng(0).normal(size=1_000_000)
    assert not is_other_data(data_checksum(x), data_checksum(np.nextafter(x, 0)))


def test_labels_masks_and_shapes_count():
    x = np.arange(4.0)
    different = [
        x,
        x.reshape(2, 2),
        np.ma.array(x, mask=[1, 0, 0, 0]),
        np.ma.array(x, mask=[0, 0, 0, 0]),
        pd.Series(x),
        pd.Series(x, index=list("abcd")),
        pd.Series(pd.Categorical(list("aabb"), ["a", "b"])),
        pd.Series(pd.Categorical(list("aabb"), ["b", "a"])),
    ]
    assert np.diff(np.sort(list(map(data_checksum, different)))).min() > 1e-3

"""One number that shows whether two data sets are the same, up to rounding.

Processors differ in the last bits of ``exp`` and ``x @ beta``, and a hash of rounded numbers would
still differ wherever one lies at the edge of its rounding interval. So only integers, text and
structure are hashed. Floating-point numbers enter by a weighted sum, which rounding barely moves.
"""

import math
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.design.contents import Contents

TOLERANCE = 1e-6  # of a checksum; different data sets differ by about 1
_SINGLE_PRECISION_WEIGHT = 0.01  # which keeps their coarser rounding within the tolerance
_SCALAR_WEIGHT = 0.1  # a scalar may have been computed in single precision
_SMALLEST_SCALE = 1e-6  # an array of rounding errors must not be magnified
_DOUBLE = np.dtype(float)
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples' fractions never repeat


class _Checksum(Contents):
    def __init__(self) -> None:
        super().__init__()
        self.crc, self.total, self._arrays = 0, 0.0, 0

    def add(self, value: Any) -> None:
        """The usual data and truths take a short way, since every replication passes here."""
        kind = type(value)
        if kind is np.ndarray and value.dtype == _DOUBLE:
            self.crc = zlib.crc32(b"%a" % (value.shape,), self.crc)
            self.add_floats(value)
        elif kind is str:
            self.crc = zlib.crc32(value.encode(errors="backslashreplace"), self.crc + 1)
        elif kind is float:
            self.add_float(value)
        else:
            super().add(value)

    def add_bytes(self, content: bytes) -> None:
        self.crc = zlib.crc32(content, self.crc)

    def add_float(self, number: float) -> None:
        if not math.isfinite(number):
            self.add_text(repr(float(number)))
            return
        self._add_term(_SCALAR_WEIGHT * math.asinh(number / _SMALLEST_SCALE))

    def add_floats(self, array: np.ndarray) -> None:
        numbers = np.arcsinh(array, dtype=float).ravel()  # so large numbers hide no small ones
        squares = float(numbers.dot(numbers))
        if not math.isfinite(squares):
            self.add([np.isnan(numbers), np.isposinf(numbers), np.isneginf(numbers)])
            numbers[~np.isfinite(numbers)] = 0
            squares = numbers.dot(numbers)
        scale = math.sqrt(squares) + _SMALLEST_SCALE
        term = float(numbers.dot(_weights(len(numbers)))) / scale + math.log(scale)
        self._add_term(term if array.itemsize >= 8 else term * _SINGLE_PRECISION_WEIGHT)

    def _add_term(self, term: float) -> None:
        self._arrays += 1
        self.total += term * (1 + self._arrays * _GOLDEN_RATIO % 1)


@lru_cache(maxsize=8)
def _weights(count: int) -> np.ndarray:
    """Uniform between -1 and 1. NumPy guarantees the raw stream of a bit generator."""
    return np.random.PCG64(0).random_raw(count) / 2.0**63 - 1


def data_checksum(data: Any, truth: Mapping[str, Any] | None = None) -> float:
    """A positive number. Those of equal data sets are within `TOLERANCE` of each other."""
    checksum = _Checksum()
    checksum.add(data)
    for name, value in truth.items() if truth else ():
        checksum.add(name)
        checksum.add(value)
    return 1 + abs(checksum.crc / 2**22 + checksum.total)


def is_other_data(stored: float, found: float) -> bool:
    """Whether two checksums differ. A stored one that is not positive says nothing."""
    return stored > 0 and abs(stored - found) > TOLERANCE

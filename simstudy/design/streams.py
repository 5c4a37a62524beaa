"""Random streams that depend on what a fit is, never on when or where it runs.

Each stream is a PCG64 generator whose state is the BLAKE2 hash of a description: the seed, the
condition's settings, the replication and the method. Changing this module changes every result.
"""

import pkgutil
import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class _Hashed(ISpawnableSeedSequence):
    """Seeds straight from a hash, which is well mixed already and five times as quick."""

    def __init__(self, digest: bytes) -> None:
        self._digest = digest
        self._children: SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        is_for_pcg64 = n_words == 4 and dtype is np.uint64
        if not is_for_pcg64 and n_words * np.dtype(dtype).itemsize > len(self._digest):
            return self._sequence().generate_state(n_words, dtype)
        return np.frombuffer(self._digest, dtype, n_words)

    def spawn(self, n_children: int) -> Any:
        return self._sequence().spawn(n_children)

    def _sequence(self) -> SeedSequence:
        self._children = self._children or SeedSequence(int.from_bytes(self._digest, "little"))
        return self._children


_GLOBAL_NAMES = {
    id(pkgutil.resolve_name(name)): name for name in ("numpy.random.mtrand:_rand", "random:_inst")
}


def global_name(value: Any) -> str | None:
    """The name to find a value by, if it is the global generator of NumPy or of Python."""
    return _GLOBAL_NAMES.get(id(value))


_seeds_globals = ContextVar("seeds_globals", default=False)


@contextmanager
def seeding_globals() -> Iterator[None]:
    """Seed NumPy's and Python's global generators with each stream, and restore them afterwards.

    Code that forgets to pass a generator on, as in ``scipy.stats.norm.rvs()``, is then
    reproducible too.
    """
    bits, state, token = get_bit_generator(), random.getstate(), _seeds_globals.set(True)
    try:
        yield
    finally:
        _seeds_globals.reset(token)
        set_bit_generator(bits)
        random.setstate(state)


def stream(description: str) -> Generator:
    digest = blake2b(description.encode()).digest()
    if _seeds_globals.get():
        set_bit_generator(_bits(digest[32:]))
        random.seed(int.from_bytes(digest[32:], "little"))
    return Generator(_bits(digest[:32]))


def _bits(digest: bytes) -> PCG64:
    return PCG64(_Hashed(digest))


@cache
def _fixed_digest(seed: int) -> bytes:
    return blake2b(b"fixed %d" % seed, digest_size=32).digest()


class ReplicationStreams:
    """The `simstudy.contracts.Streams` of one replication."""

    __slots__ = ("_fixed", "_seed", "fresh")

    def __init__(self, seed: int, condition: str, replication: int) -> None:
        self._seed = seed
        self._fixed: Generator | None = None
        self.fresh = stream(f"fresh {seed} {condition} {replication}")

    @property
    def fixed(self) -> Generator:
        if self._fixed is None:
            self._fixed = Generator(_bits(_fixed_digest(self._seed)))
        return self._fixed

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the streams have no `{name}`. A generator's first argument holds two NumPy "
            "generators: draw from streams.fresh, or from streams.fixed for what never changes."
        )


def estimator_stream(seed: int, condition: str, replication: int, method: str) -> Generator:
    return stream(f"estimator {seed} {condition} {replication} {method}")

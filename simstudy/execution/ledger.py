"""Which fits are done, which remain, and how long those should take."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from simstudy.execution.task import Cost, Piece
from simstudy.store.rows import FAILED


class Ledger:
    """By condition: whether each (replication, method) is done, and each data set's checksum."""

    def __init__(self, conditions: int, methods: int) -> None:
        self._done = [np.zeros((0, methods), bool)] * conditions
        self._checksums = [np.zeros(0)] * conditions

    def record(self, fits: np.ndarray, *, failures_count: bool = True) -> None:
        """Enter `FIT` records, in which each condition's stand together."""
        starts = np.flatnonzero(np.diff(fits["condition"], prepend=-1, append=-1))
        for start, stop in pairwise(starts.tolist()):
            part = fits[start:stop]
            condition, rows = int(part["condition"][0]), part["replication"] - 1
            self._extend(condition, int(rows.max()) + 1)
            self._done[condition][rows, part["method"]] = failures_count | (
                part["status"] != FAILED
            )
            known = part["data_checksum"] > 0
            self._checksums[condition][rows[known]] = part["data_checksum"][known]

    def has_any(self, fits: np.ndarray) -> bool:
        """Whether one of these `FIT` records, all of which were pending, is entered already."""
        keys = fits[["condition", "replication", "method"]].tolist()
        return any(self._done[c][replication - 1, m] for c, replication, m in keys)

    def pending(self, condition: int, replications: np.ndarray) -> Iterator[Piece]:
        self._extend(condition, int(replications.max(initial=0)))
        yield from self._pieces(condition, replications, ~self._done[condition][replications - 1])

    def left_of(self, piece: Piece) -> Iterator[Piece]:
        missing = ~self._done[piece.condition][piece.replications - 1]
        wanted = np.zeros(missing.shape[1], bool)
        wanted[list(piece.methods)] = True
        yield from self._pieces(piece.condition, piece.replications, missing & wanted)

    def _pieces(self, condition: int, reps: np.ndarray, missing: np.ndarray) -> Iterator[Piece]:
        left = missing.any(axis=1)
        while left.any():
            methods = missing[left.argmax()]
            alike = left & (missing == methods).all(axis=1)
            checksums = self._checksums[condition][reps[alike] - 1]
            yield Piece(condition, tuple(np.flatnonzero(methods).tolist()), reps[alike], checksums)
            left &= ~alike

    def _extend(self, condition: int, replications: int) -> None:
        done, checksums = self._done[condition], self._checksums[condition]
        if (more := replications - len(checksums)) > 0:
            self._done[condition] = np.vstack([done, np.zeros((more, done.shape[1]), bool)])
            self._checksums[condition] = np.concatenate([checksums, np.zeros(more)])


class Costs:
    """The seconds that a fit of each condition takes, once its process is warm."""

    def __init__(self, conditions: int) -> None:
        self.totals = np.zeros((2, 3, conditions))  # (warm, cold) by (fits, seconds, CPU seconds)
        self.seconds = np.full(conditions, np.inf)

    def record(self, costs: list[Cost]) -> None:
        for cost in costs:
            self.totals[int(cost.cold), :, cost.condition] += (
                cost.fits,
                cost.seconds,
                cost.cpu_seconds,
            )
        self.seconds = self.per_fit(cpu=False)

    @property
    def is_warm(self) -> bool:
        return bool(self.totals[0, 0].any())

    def per_fit(self, *, cpu: bool) -> np.ndarray:
        """A condition that has run only cold is scaled by how the others warmed up.

        One that has not run at all counts as average.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            warm, cold = self.totals[:, 2 if cpu else 1] / self.totals[:, 0]
            both = ~np.isnan(warm + cold)
            ratio = min(1.0, np.median(warm[both] / cold[both])) if both.any() else 1.0
        seconds = np.where(np.isnan(warm), cold * ratio, warm)
        known = ~np.isnan(seconds)
        return np.where(known, seconds, seconds[known].mean() if known.any() else np.inf)

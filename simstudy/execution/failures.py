"""Noticing a mistake that makes every fit fail, before it wastes a run."""

import re
from collections.abc import Sequence

import numpy as np

from simstudy.execution import RunError
from simstudy.execution.progress import Display
from simstudy.store.rows import FAILED, Rows

ENOUGH = 10


class FailureWatch:
    """Shows each method's first failure and warning, and stops a run that only fails.

    It waits for ten like failures, from ten conditions if there are so many, so that one hard
    condition stops nothing. A single success disarms it.
    """

    def __init__(
        self, methods: Sequence[str], conditions: int, display: Display, armed: bool
    ) -> None:
        self._methods, self._display, self.armed = methods, display, armed
        self._enough_conditions = min(conditions, ENOUGH)
        self._kinds: dict[int, str] = {}
        self._conditions: set[int] = set()
        self._example = ""
        self._warned: set[int] = set()
        self.failed = 0

    def record(self, rows: Rows) -> None:
        for row, note in rows.notes.items():
            if "warnings" in note and (method := int(rows.fits["method"][row])) not in self._warned:
                self._warned.add(method)
                first = note["warnings"].partition("\n")[0]
                self._display.warn(f"A fit of {self._methods[method]} warned: {first}")
        failed = np.flatnonzero(rows.fits["status"] == FAILED)
        self.failed += len(failed)
        self.armed &= len(failed) == len(rows.fits)
        for row, method in zip(failed.tolist(), rows.fits["method"][failed].tolist(), strict=True):
            if self.armed or method not in self._kinds:
                note = rows.notes[row]
                if method not in self._kinds:
                    self._display.warn(f"A fit of {self._methods[method]} failed: {note['error']}")
                kind = re.sub(r"0x\w+|-?\d[\d.e+-]*", "#", note["error"])
                self.armed &= self._kinds.setdefault(method, kind) == kind
                self._conditions.add(int(rows.fits["condition"][row]))
                self._example = f"{note['traceback'] or ''}\n{note['error']}".strip()

    def check(self) -> None:
        if (
            self.armed
            and self.failed >= ENOUGH
            and len(self._conditions) >= self._enough_conditions
        ):
            raise RunError(
                f"Stopped early: the first {self.failed} fits all failed alike.\n\n"
                f"{self._example}\n\n"
                "Correct the cause and run again, with --retry-failed if it lay outside the study. "
                "To carry on regardless, add --keep-going."
            )

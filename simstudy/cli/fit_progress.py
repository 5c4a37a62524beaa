"""Showing how far `fit` and `compare` have come: live on a terminal, and as plain lines in a log.

A separate thread keeps the clock going while an estimator is inside one long compiled call.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.text import Text

from simstudy.cli.printing import show
from simstudy.execution.progress import LOG_SECONDS
from simstudy.execution.text import printable
from simstudy.irt.estimators.options import SamplerOptions
from simstudy.irt.estimators.progress import FINISHED, Announcement, listening
from simstudy.mcmc.diagnostics import MAX_RHAT, diagnose

REFRESH_SECONDS = 0.5
DIAGNOSING_SHARE = 0.03  # of the time; long chains' R-hat and ESS are renewed less often


class FitDisplay:
    """A line for each fit under way, on standard error."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._began = time.monotonic()
        self._lock = threading.Lock()  # over `_latest`, `_live` and all writing
        self._latest: dict[int, Announcement] = {}  # by the fit's number, or 0 for the whole job
        self._diagnosed: dict[int, tuple[float, str]] = {}  # when to renew the text, and the text
        self._live: Live | None = None

    def hear(self, announcement: Announcement) -> None:
        number = announcement.subject.number if announcement.subject else 0
        with self._lock:
            if announcement.stage == FINISHED:
                self._latest.pop(number, None)
            else:
                self._latest[number] = announcement

    def tell(self, text: str) -> None:
        """Print to standard output, where the live lines were."""
        with self._lock:
            self._erase()
            show(text)
            sys.stdout.flush()

    def refresh(self) -> None:
        with self._lock:
            latest = sorted(self._latest.items())
        lines = [printable(self._line(number, announcement)) for number, announcement in latest]
        with self._lock:
            if not lines:
                self._erase()
            elif not self._console.is_interactive:
                self._console.print(" | ".join(lines), soft_wrap=True)
            else:
                if self._live is None:
                    self._live = Live(
                        console=self._console,
                        auto_refresh=False,
                        transient=True,
                        redirect_stdout=False,  # which would send it to standard error
                    )
                    self._live.start()
                self._live.update(Text("\n".join(lines)), refresh=True)

    def close(self) -> None:
        with self._lock:
            self._erase()

    def _erase(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _line(self, number: int, announcement: Announcement) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        stage, blocks, subject = announcement
        if subject and subject.total > 1:
            stage = f"{subject.model} ({subject.number} of {subject.total}): {stage}"
        line = f"{minutes}:{seconds:02} {stage}"
        if not (blocks and subject and isinstance(subject.options, SamplerOptions)):
            return line

        due, diagnostics = self._diagnosed.get(number, (0.0, ""))
        if (began := time.monotonic()) >= due:
            kept = np.concatenate(blocks, -1)
            found = diagnose(kept[..., kept.shape[-1] % 2 :])
            ess = np.minimum(found.ess_bulk, found.ess_tail).min()
            diagnostics = (
                f"R-hat {found.rhat.max():.3f} (needs {MAX_RHAT}), "
                f"ESS {ess:,.0f} (needs {subject.options.min_ess:,})"
            )
            due = began + (time.monotonic() - began) / DIAGNOSING_SHARE
            self._diagnosed[number] = due, diagnostics
        draws = sum(block.shape[-1] for block in blocks)
        return f"{line}, {draws:,} draws, {diagnostics}"


@contextmanager
def showing_progress() -> Iterator[FitDisplay]:
    """Show the announcements made in this context, and leave no live line behind."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False)
    display = FitDisplay(console)
    ended = threading.Event()

    def keep_refreshing() -> None:
        while not ended.wait(REFRESH_SECONDS if console.is_interactive else LOG_SECONDS):
            display.refresh()

    thread = threading.Thread(target=keep_refreshing, daemon=True)
    thread.start()
    try:
        with listening(display.hear):
            yield display
    finally:
        ended.set()
        thread.join()
        display.close()

"""Telling the user how far a run has come: a bar on a terminal, and plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from simstudy.execution.text import count, printable

LOG_SECONDS = 15


class Display:
    """Writes to standard error. A ``quiet`` one leaves out progress, but never a problem."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False
        )
        self._quiet = quiet

    def warn(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def say(self, text: str) -> None:
        if not self._quiet:
            self.warn(text)

    @contextmanager
    def bar(self, total: int) -> Iterator[Callable[[int, str], None]]:
        """Yields a function that takes the number of fits done, and a remark."""
        live = self._console.is_terminal and not self._quiet
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        progress = Progress(*columns, console=self._console, refresh_per_second=4, transient=True)
        bar, logged = progress.add_task("", total=total), time.monotonic()

        def update(done: int, remark: str) -> None:
            nonlocal logged
            text = f"{done:,} of {count(total, 'fit')}, {remark}"
            progress.update(bar, completed=done, description=text)
            if not live and time.monotonic() - logged > LOG_SECONDS:
                logged = time.monotonic()
                self.say(text)

        if live:
            progress.start()
        try:
            yield update
        finally:
            if live:
                progress.stop()

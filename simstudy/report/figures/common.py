"""What the figures of a study share: their calling convention, series and limits."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from scipy import special

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.moments import Array
from simstudy.report.style import GREY, Plot, key, look, styled

MOST_GROUPS, MOST_SERIES = 10, 8
ERROR_BARS = "Error bars are 95% Monte Carlo intervals."

PARTIAL = "Partial results"
_CHOICES = ("unconverged", "where", "reference", "null", "test")


def study_figure(draw: Callable[..., Plot]) -> Callable[..., Plot]:
    """Let a figure take `Results`, with the keywords of its summary, and draw it in style."""

    @functools.wraps(draw)
    def figure(results: Any, /, *args: Any, **options: Any) -> Plot:
        if isinstance(results, Digest):
            study = results
        else:
            study = results.digest(**{k: options.pop(k) for k in _CHOICES if k in options})
        with styled():
            plot = draw(study, *args, **options)
            if study.totals["pending"] and PARTIAL not in (t.get_text() for t in plot.texts):
                plot.text(0.995, 0.005, PARTIAL, ha="right", va="bottom", size=6, c=GREY)
        return plot

    return figure


def margins(rows: pd.DataFrame) -> pd.Series:
    """Half of each 95% Monte Carlo interval. Student's t allows for few replications."""
    return special.stdtrit(rows["n"] - 1.0, 0.975) * rows["mcse"]


def captioned(figure: Plot, *sentences: str) -> Plot:
    figure.caption = " ".join(filter(None, sentences))
    return figure


def groups_of(
    study: Digest,
    wanted: str | Sequence[str] | None,
    outcomes: bool = False,
    most: int = MOST_GROUPS,
) -> tuple[list[str], str]:
    """The groups to draw, and a sentence if some are left out."""
    if wanted is not None:
        names = [wanted] if isinstance(wanted, str) else list(wanted)
        for name in names:
            check_choice("groups", name, list(study.groups.index))
        return names, ""
    names = list(study.groups.index[study.groups["outcome"] == outcomes]) or ["(none)"]
    return names[:most], shown(min(most, len(names)), len(names), "groups")


def shown(count: int, total: int, things: str) -> str:
    return f"{count:,} of the {total:,} {things} are shown." if count < total else ""


def evenly[T](items: Sequence[T], most: int) -> list[T]:
    """At most so many items, spread from the first to the last."""
    return [
        items[i] for i in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


@dataclass(frozen=True)
class Series:
    """What colours and markers tell apart: the methods or, if there is only one, a factor."""

    study: Digest
    factor: str | None
    labels: list[str]
    remark: str = ""

    @classmethod
    def methods(cls, study: Digest) -> Series:
        methods = list(study.grid.methods)
        remark = shown(min(MOST_SERIES, len(methods)), len(methods), "methods")
        return cls(study, None, methods[:MOST_SERIES], remark)

    @classmethod
    def best(cls, study: Digest, spare: int = 0) -> Series:
        """Use a factor only if ``spare`` others remain."""
        varying = study.grid.varying
        if len(study.grid.methods) == 1 and len(varying) > spare:
            factor = min(varying, key=lambda name: len(varying[name]))
            if len(varying[factor]) <= 6:
                levels = study.grid.factors[factor]
                return cls(study, factor, [f"{factor} = {levels[i]}" for i in varying[factor]])
        return cls.methods(study)

    def __len__(self) -> int:
        return len(self.labels)

    def of(self, rows: pd.DataFrame) -> Array:
        """Each row's series."""
        grid = self.study.grid
        if self.factor is None:
            return pd.Index(grid.methods).get_indexer(rows["method"])
        levels = grid.level_of(self.factor, rows["condition"])
        return np.searchsorted(grid.varying[self.factor], levels)

    def split(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        series = self.of(rows)
        return [rows[series == index] for index in range(len(self))]

    def offset(self, index: int, span: float) -> float:
        """How far to move a series aside, so that its error bars stay visible."""
        return span * (index - (len(self) - 1) / 2) / len(self)

    def keys(self, **changes: Any) -> list[tuple[Artist, str]]:
        entries: list[tuple[Artist, str]] = [
            (key(**look(index) | changes), label) for index, label in enumerate(self.labels)
        ]
        return entries if len(entries) > 1 else []

"""What the figures of a study share: their calling convention, series and limits."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import SMALL_GROUP, Digest
from simstudy.analysis.moments import Array
from simstudy.analysis.uncertainty import interval
from simstudy.report.style import GREY, Plot, key, look, styled

MOST_GROUPS, MOST_SERIES = 10, 12
ERROR_BARS = "Error bars are 95% Monte Carlo intervals."

PARTIAL = "Partial results"
_CHOICES = ("unconverged", "where", "reference", "null", "test", "alpha")


def study_figure(draw: Callable[..., Plot]) -> Callable[..., Plot]:
    """Let a figure take `Results`, with the keywords of its summary and ``labels``, in style."""

    @functools.wraps(draw)
    def figure(results: Any, /, *args: Any, **options: Any) -> Plot:
        if isinstance(results, Digest):
            study = results
        else:
            study = results.digest(**{k: options.pop(k) for k in _CHOICES if k in options})
        if labels := options.pop("labels", None):
            study = study.relabelled(labels)
        with styled():
            plot = draw(study, *args, **options)
            if study.totals["pending"] and PARTIAL not in (t.get_text() for t in plot.texts):
                plot.text(0.995, 0.005, PARTIAL, ha="right", va="bottom", size=6, c=GREY)
        return plot

    return figure


def intervals(study: Digest, rows: pd.DataFrame, measure: str) -> Array:
    """The (2, rows) ends of 95% Monte Carlo intervals."""
    return interval(rows, measure, rows["group"].isin(study.groups_that_are("binary")).to_numpy())


def captioned(figure: Plot, *sentences: str) -> Plot:
    figure.caption = " ".join(filter(None, sentences))
    return figure


def groups_of(
    study: Digest, wanted: str | Sequence[str] | None, most: int = MOST_GROUPS
) -> tuple[list[str], str]:
    """The groups to draw, by default the estimated ones, and a sentence if some are left out."""
    if wanted is not None:
        names = [wanted] if isinstance(wanted, str) else list(wanted)
        for name in names:
            check_choice("groups", name, list(study.groups.index))
        return names, ""
    names = study.groups_that_are("estimated") or ["(none)"]
    return names[:most], shown(min(most, len(names)), len(names), "groups")


def by_parameter(study: Digest, most: int) -> Digest:
    """The study with small groups taken apart, if that leaves no more than so many panels."""
    groups = study.groups[~study.groups["outcome"]]
    panels = groups["parameters"].where(groups["parameters"] <= SMALL_GROUP, 1).sum()
    return study.itemised if panels <= most and "groups" not in study.report else study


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
        return cls(study, None, list(map(study.label, methods[:MOST_SERIES])), remark)

    @classmethod
    def best(cls, study: Digest) -> Series:
        varying = study.grid.varying
        if len(study.grid.methods) == 1 and varying:
            factor = min(varying, key=lambda name: len(varying[name]))
            if len(varying[factor]) <= 6:
                levels = study.grid.factors[factor]
                labels = [
                    f"{study.label(factor)} = {study.label(levels[i])}" for i in varying[factor]
                ]
                return cls(study, factor, labels)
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

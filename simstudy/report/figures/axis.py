"""An x axis for a factor's levels, and a series of points with error bars along it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from simstudy.analysis.moments import Array
from simstudy.report import style
from simstudy.report.figures.measured import FLOOR, FLOOR_DOTS

#: Positive levels that span this ratio would crowd on a linear axis.
LOG_RATIO = 100
MOST_POINTS = 25  # with error bars; more get a band
MOST_TICKS = 8


@dataclass(frozen=True)
class Axis:
    """Numbers stand at their values and are joined by lines. Other levels are neither.

    ``positions`` has one for each level, and NaN for those that are not used.
    """

    positions: Array
    labels: list[str]
    is_numeric: bool
    is_log: bool = False
    is_joined: bool = False

    @classmethod
    def of(cls, levels: Sequence[Any], used: Any, label: Callable[[Any], str]) -> Axis:
        used = np.unique(np.asarray(used, int))
        shown, positions = [levels[i] for i in used], np.full(len(levels), np.nan)
        is_numeric = len(shown) > 1 and all(
            type(level) in (int, float) and math.isfinite(level) for level in shown
        )
        positions[used] = shown if is_numeric else np.arange(len(used))
        is_log = is_numeric and min(shown) > 0 and max(shown) >= LOG_RATIO * min(shown)
        return cls(positions, list(map(label, shown)), is_numeric, is_log, is_joined=is_numeric)

    @property
    def used(self) -> Array:
        return self.positions[~np.isnan(self.positions)]

    @property
    def gap(self) -> float:
        """The least distance between two levels, as it is drawn."""
        gaps = np.diff(np.sort(self._drawn(self.used)))
        return float(gaps.min()) if len(gaps) else 1.0

    def _drawn(self, x: Array) -> Array:
        return np.log(x) if self.is_log else x

    def moved(self, x: Array, distance: Array | float) -> Array:
        return x * np.exp(distance) if self.is_log else x + distance

    def title(self, label: str) -> str:
        return f"{label} (log scale)" if self.is_log else label

    def dodge(self, index: int, count: int) -> float:
        """How far to move a series aside, so that its error bars stay visible."""
        span = min(0.2 * count, 0.8) * self.gap
        if self.is_numeric:
            span = min(0.5 * self.gap, 0.015 * count * np.ptp(self._drawn(self.used)))
        return span * (index - (count - 1) / 2) / count

    def apply(self, ax: Axes, inches: float) -> None:
        if not self.is_numeric:
            style.label_levels(ax, range(len(self.labels) or 1), self.labels or [""], inches)
            ax.set_xlim(-0.5, max(len(self.used), 1) - 0.5)
            return
        if self.is_log:
            ax.set_xscale("log")
            if self.used.max() < LOG_RATIO * self.used.min():
                ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())
        span = np.ptp(self._drawn(self.used))
        ax.set_xlim(
            self.moved(self.used.min(), -0.08 * span), self.moved(self.used.max(), 0.08 * span)
        )
        label_inches = 0.07 * (max(map(len, self.labels)) + 1)
        if len(self.used) <= MOST_TICKS and self.gap / span * 0.7 * inches > label_inches:
            ax.set_xticks(self.used, list(map(style.literal, self.labels)))

    def line(self, marks: Mapping[str, Any]) -> dict[str, Any]:
        """A series' look, without its dashes if nothing joins the points."""
        if self.is_joined:
            return dict(marks)
        return {"color": marks["color"], "marker": marks["marker"], "linestyle": ""}

    def draw(self, ax: Axes, x: Array, points: pd.DataFrame, marks: Mapping[str, Any]) -> None:
        """``points`` are rows of a `Measured`."""
        order = np.argsort(x)
        x, points, colour = x[order], points.iloc[order], marks["color"]
        y, low, high = (points[name].to_numpy(float) for name in ("value", "low", "high"))
        line = self.line(marks)
        is_dense = self.is_joined and len(x) > MOST_POINTS
        if is_dense:
            ax.fill_between(x, low, high, color=colour, alpha=0.2, lw=0)
            ax.plot(x, y, **line, markevery=len(x) // 10 + 1)
        else:
            lengths = np.maximum([y - low, high - y], 0)
            ax.errorbar(x, y, lengths, fmt="none", color=colour, lw=0.8, capsize=1.5, mew=0.8)
            ax.plot(x, y, **line, markeredgewidth=0)  # a blank breaks the line
        if "floor" in points:
            dots = FLOOR_DOTS if self.is_joined else ""
            marker = "" if is_dense else marks["marker"]
            ax.plot(x, points["floor"], color=colour, marker=marker, linestyle=dots, **FLOOR)

"""A measure's rows as the figures need them, and the axes that suit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import MEASURES
from simstudy.report import style
from simstudy.report.figures.common import (
    MOST_GROUPS,
    Series,
    groups_of,
)
from simstudy.report.style import GREY

_FROM_ZERO = {
    "empirical_se", "model_se", "mse", "rmse", "interval_width", "power", "mean_absolute_bias",
    "bias_noise_floor", "corrected_bias", "mean_rmse",
}  # fmt: skip
FLOOR: dict[str, Any] = {
    "linestyle": (0, (1, 1.6)),
    "linewidth": 0.9,
    "ms": 2.8,
    "mfc": "white",
    "mew": 0.6,
}
_FLOOR_CAPTION = "Dotted lines are the noise floor: what an unbiased estimator would score."


def ideal(study: Digest, measure: str) -> float | None:
    """The value of a measure for a faultless method, where there is one to mark."""
    if "coverage" in measure:
        return study.options.level
    signed = ("bias", "relative_bias", "relative_se_error", "precision_gain")
    return 0.0 if measure in (*signed, "corrected_squared_bias") else None


@dataclass(frozen=True)
class Measured:
    """A measure's rows for some groups, with the noise floor beside the mean absolute bias."""

    study: Digest
    measure: str
    groups: list[str]
    rows: pd.DataFrame
    remark: str

    @classmethod
    def of(
        cls, study: Digest, measure: str, groups: Sequence[str] | None, most: int = MOST_GROUPS
    ) -> Measured:
        check_choice("measure", measure, list(MEASURES))
        outcomes = measure == "mean" and bool(study.groups["outcome"].any())
        names, remark = groups_of(study, groups, outcomes, most)
        summary = study.summary[study.summary["group"].isin(names)]
        rows = summary[summary["measure"] == measure].replace([np.inf, -np.inf], np.nan)
        if measure == "mean_absolute_bias":
            floor = summary.loc[summary["measure"] == "bias_noise_floor", "value"]
            rows = rows.assign(floor=floor.to_numpy())
            remark = f"{_FLOOR_CAPTION} {remark}".strip()
        if (lacking := rows.loc[rows["value"].notna(), "lacking"].max()) > 0:
            remark = (
                f"{remark} Fits that gave no value are left out: up to {lacking:,} a point.".strip()
            )
        return cls(study, measure, names, rows, remark)

    @property
    def label(self) -> str:
        return MEASURES[self.measure].label

    def group(self, name: str) -> pd.DataFrame:
        return self.rows[self.rows["group"] == name]

    def keys(self, series: Series, **changes: Any) -> list[tuple[Artist, str]]:
        entries = series.keys(**changes)
        if "floor" in self.rows:
            entries.append((style.key(color=GREY, marker="o", **FLOOR), "Noise floor"))
        if "coverage" in self.measure:
            entries.append((style.key(color=GREY, linewidth=0.6), "Nominal level"))
        return entries

    def finish(self, ax: Axes, rows: pd.DataFrame) -> None:
        """Mark the ideal value, and say why a panel is empty."""
        ax.grid(axis="y")
        if (target := ideal(self.study, self.measure)) is not None:
            ax.axhline(target, color=GREY, linewidth=0.6, zorder=1)
        if not rows["value"].notna().any():
            style.say(ax, str(rows["note"].iloc[0]) if len(rows) else "not in this study")

    def scale(self, by_group: Sequence[Sequence[Axes]]) -> None:
        """Give a group's panels one y axis, and share it with neighbours of a similar size."""
        tops = self.rows["value"].abs().groupby(self.rows["group"]).max().reindex(self.groups)
        first = 0
        for last in range(1, len(by_group) + 1):
            widened = tops.iloc[first : last + 1]
            if last == len(by_group) or self.measure == "mean" or widened.max() > 4 * widened.min():
                self._share(list(chain(*by_group[first:last])))
                first = last

    def _share(self, axes: Sequence[Axes]) -> None:
        drawn = [ax.get_ylim() for ax in axes if np.isfinite(ax.dataLim.intervaly).all()]
        low, high = (np.min(drawn), np.max(drawn)) if drawn else (0, 1)
        if self.measure in _FROM_ZERO:
            low, high = 0, max(high, 1e-300) * 1.04
        if MEASURES[self.measure].proportion:
            low, high = max(low, -0.01), min(high, 1 + 0.03 * (1 - max(low, 0)))
        for ax in axes:
            ax.set_ylim(low, high)
            ax.tick_params(labelleft=style.panel_to_left(ax) not in axes)

"""A measure's rows as the figures need them, and the axes that suit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import GROUP_ONLY, MEASURES, RATES, SIZES
from simstudy.analysis.uncertainty import NO_SPREAD, bradleys_band
from simstudy.report import style
from simstudy.report.choices import rows_for
from simstudy.report.figures.common import MOST_GROUPS, by_parameter, intervals, shown
from simstudy.report.formats import in_words, rounded
from simstudy.report.style import GREY

#: One group's name, or several that share a panel: each method shows the first that it has.
type Groups = str | Sequence[str | Sequence[str]]

MOST_ITEMISED = 6  # panels
BAND = "#e6e6e6"
FLOOR: dict[str, Any] = {"ms": 2.8, "mfc": "white", "mew": 0.6, "linewidth": 0.9, "zorder": 1.5}
FLOOR_DOTS = (0, (1, 1.6))
_FLOOR_CAPTION = "Open markers are the noise floor: what an unbiased estimator would score."


def ideal(study: Digest, measure: str) -> float | None:
    """The value of a measure for a faultless method, where there is one to mark."""
    if "coverage" in measure:
        return study.options.level
    if measure == "type_1_error":
        return study.options.nominal_size
    signed = ("bias", "median_bias", "relative_bias", "relative_se_error", "precision_gain")
    return 0.0 if measure in (*signed, "corrected_squared_bias") else None


def constant_outcomes(study: Digest) -> dict[str, float]:
    """The outcomes that have one value in every fit, which a panel would not show better."""
    rows = rows_for(study.summary, ["mean"], study.groups_that_are("outcome"))
    by_group = rows.groupby("group")
    value, mcse = by_group["value"].agg(["min", "max"]), by_group["mcse"].max()
    rounding = NO_SPREAD * value["max"].abs()
    return value.loc[
        (value["max"] - value["min"] <= rounding) & (mcse <= rounding), "max"
    ].to_dict()


def _usual_groups(study: Digest, measure: str) -> tuple[list[str], str]:
    """Those that have the measure, and a sentence on any outcomes that need no panel."""
    if (
        measure == "mean"
        and (outcomes := rows_for(study.summary, ["mean"], study.groups_that_are("outcome"))).size
    ):
        constants = constant_outcomes(study)
        varying = [name for name in outcomes["group"].unique() if name not in constants]
        if not (varying and constants):
            return varying or list(constants), ""
        said = [f"{study.label(name)} is {rounded(value)[0]}" for name, value in constants.items()]
        return varying, f"In every fit, {in_words(said)}."
    rows = rows_for(study.summary, [measure])
    if (
        measure in RATES
        and (is_tested := rows["group"].isin(study.groups_that_are("tested"))).any()
    ):
        rows = rows[is_tested]
    if measure not in RATES:
        rows = rows[rows["group"].isin(study.groups_that_are("estimated"))]
    return [name for name in study.groups.index if (rows["group"] == name).any()] or ["(none)"], ""


@dataclass(frozen=True)
class Measured:
    """A measure's rows for some groups, with their intervals from ``low`` to ``high``.

    The mean absolute bias also has its noise ``floor``.
    """

    study: Digest
    measure: str
    groups: list[str]
    rows: pd.DataFrame
    remark: str

    @classmethod
    def of(
        cls, study: Digest, measure: str, groups: Groups | None, most: int = MOST_GROUPS
    ) -> Measured:
        check_choice("measure", measure, list(MEASURES))
        if groups is None:
            if measure not in (*GROUP_ONLY, "mean"):
                study = by_parameter(study, MOST_ITEMISED)
            usual, remark = _usual_groups(study, measure)
            chosen = [each for each in study.report.get("groups", ()) if set(each) & set(usual)]
            panels = chosen or [[name] for name in usual[:most]]
            remarks = [remark, "" if chosen else shown(len(panels), len(usual), "groups")]
        else:
            listed = [groups] if isinstance(groups, str) else groups
            panels = [[each] if isinstance(each, str) else list(each) for each in listed]
            if not set(chain(*panels)) <= set(study.groups.index):
                is_parameter = set(chain(*panels)) <= set(study.itemised.groups.index)
                study = study.itemised if is_parameter else study
            for name in chain(*panels):
                check_choice("groups", name, list(study.groups.index))
            remarks = []

        rows = rows_for(study.summary, [measure], list(chain(*panels)))
        rows = rows.replace([np.inf, -np.inf], np.nan).astype({"group": "str"})
        rows["low"], rows["high"] = intervals(study, rows, measure)
        if measure == "mean_absolute_bias":
            floors = rows_for(study.summary, ["bias_noise_floor"], list(chain(*panels)))
            rows["floor"] = floors["value"].to_numpy()
            remarks.insert(0, _FLOOR_CAPTION)
        for first, *others in panels:
            for other in others:
                has_first = rows["method"].isin(rows.loc[rows["group"] == first, "method"])
                stands_in = (rows["group"] == other) & ~has_first
                if methods := list(map(study.label, rows.loc[stands_in, "method"].unique())):
                    remarks.append(
                        f"For {in_words(methods)}, the panel {study.label(first)} "
                        f"shows the group {other}."
                    )
                rows["group"] = rows["group"].mask(stands_in, first)
        names = [first for first, *_ in panels]
        rows = rows[rows["group"].isin(names)]
        if (lacking := rows.loc[rows["value"].notna(), "lacking"].max()) > 0:
            remarks.append(f"Fits that gave no value are left out: up to {lacking:,} a point.")
        return cls(study, measure, names, rows, " ".join(filter(None, remarks)))

    @property
    def label(self) -> str:
        return self.study.measure_label(self.measure)

    def group(self, name: str) -> pd.DataFrame:
        return self.rows[self.rows["group"] == name]

    def keys(self) -> list[tuple[Artist, str]]:
        """The legend's entries for what is not a series."""
        entries: list[tuple[Artist, str]] = []
        if "floor" in self.rows:
            entries.append((style.key(color=GREY, marker="o", ls="", **FLOOR), "Noise floor"))
        if "coverage" in self.measure or self.measure == "type_1_error":
            entries.append((style.key(color=GREY, linewidth=0.6), "Nominal level"))
        if self.measure == "type_1_error":
            entries.append((Patch(color=BAND), "Bradley's band"))
        return entries

    def finish(self, ax: Axes, rows: pd.DataFrame) -> None:
        """Mark the ideal value, and say why a panel is empty."""
        ax.grid(axis="y")
        if (target := ideal(self.study, self.measure)) is not None:
            ax.axhline(target, color=GREY, linewidth=0.6, zorder=1)
            if self.measure == "type_1_error":
                ax.axhspan(*bradleys_band(target), color=BAND, lw=0, zorder=0)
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
        if self.measure in (*SIZES, *RATES):
            low, high = 0, max(high, 1e-300) * 1.04
        if MEASURES[self.measure].proportion:
            low, high = max(low, -0.01), min(high, 1 + 0.03 * (1 - max(low, 0)))
        if self.measure == "power":
            high = 1.02
        for ax in axes:
            ax.set_ylim(low, high)
            ax.tick_params(labelleft=style.panel_to_left(ax) not in axes)

"""Everything that tables, figures and the report need, from one pass over a stored study."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.analysis.cells import (
    Measures,
    choose,
    contrast_cells,
    default_measures,
    measure_cells,
)
from simstudy.analysis.columns import SummaryOptions, check_choice
from simstudy.analysis.extracts import OUTLIERS, EstimateSample, largest_errors
from simstudy.analysis.grid import ConditionGrid
from simstudy.analysis.health import Health
from simstudy.analysis.measures import CONTRASTED, MEASURES
from simstudy.analysis.outcomes import PROFILE, with_outcomes_apart
from simstudy.analysis.selection import selection_rates
from simstudy.analysis.solutions import search_of, solutions
from simstudy.analysis.sorting import SortedTable
from simstudy.analysis.summaries import note_scales
from simstudy.analysis.variation import variation_explained
from simstudy.analysis.worst import BADNESS, worst_parameters
from simstudy.contracts import InputError, StoredStudy

#: The measures whose variation is split among the factors.
DECOMPOSED = (
    "bias",
    "mean_absolute_bias",
    "mean_rmse",
    "coverage",
    "power",
    "type_1_error",
    "mean",
)

COUNTS = ["failed", "unconverged", "pending"]


#: A group of up to so many parameters is also shown by parameter.
SMALL_GROUP = 6
#: The measures by which one method may be called better than another.
RANKED = ("rmse", "mean_rmse", "median_absolute_error", "power")


@dataclass(frozen=True)
class Digest:
    """A stored study under one set of summary-time choices. Each table is made when first used.

    The tables here have a ``condition`` number in place of factor columns; ``grid.named`` puts
    those back.

    Attributes
    ----------
    report : the design's ``[report]``, with the choices that overrule it.
    apart : the groups whose parameters each count as a group.
    """

    study: StoredStudy
    options: SummaryOptions
    grid: ConditionGrid
    counts: pd.DataFrame
    reference: str
    report: Mapping[str, Any]
    apart: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, study: StoredStudy, where: Mapping[str, Any] | None = None, **choices: Any
    ) -> Digest:
        design, progress = study.manifest["design"], study.progress()
        grid = ConditionGrid.of(study, progress).where(where or {})
        report = dict(design.get("report", {}))
        if report.get("reference") not in (*grid.methods, *map(grid.family, grid.methods)):
            report.pop("reference", None)  # `where` has left it out
        report |= choices
        reference = grid.methods_named("reference", report.get("reference", grid.methods[0]))[0]
        if "measures" in report:
            report["measures"] = list(choose(report["measures"], ()))
            for name in report["measures"]:
                check_choice("measure", name, list(MEASURES))
        counts = grid.numbered(progress).sort_values(["condition", "method"], ignore_index=True)
        return cls(study, SummaryOptions.of(design, report), grid, counts, reference, report)

    @cached_property
    def design(self) -> Mapping[str, Any]:
        """As stored, but a selection's classes name each variant of their methods."""
        design = self.study.manifest["design"]
        if not (selection := design.get("selection")):
            return design
        classes = {
            name: [
                m for member in members for m in self.grid.methods if self.grid.family(m) == member
            ]
            for name, members in selection.get("classes", {}).items()
        }
        return design | {"selection": selection | {"classes": classes}}

    def label(self, name: Any) -> str:
        """What readers see for a factor, level, method, option or group."""
        labels, text = self.report.get("labels", {}), str(name)
        if text not in labels and (variant := self.grid.variants.get(text)):
            options = (f"{self.label(k)}={self.label(v)}" for k, v in variant["options"].items())
            return f"{self.label(variant['method'])} ({', '.join(options)})"
        written = text.removesuffix("_")  # a factor named like a column has gained that
        return labels.get(text, labels.get(written, text))

    def measure_label(self, measure: str) -> str:
        return self.report.get("labels", {}).get(measure, MEASURES[measure].label)

    def describe(self, condition: int, factors: Sequence[str] | None = None) -> str:
        return self.grid.describe(condition, factors, self.label)

    def relabelled(self, labels: Mapping[str, str]) -> Digest:
        """A copy with further labels, which shares the tables."""
        _ = self._pass
        merged = self.report.get("labels", {}) | {str(k): str(v) for k, v in labels.items()}
        copy = replace(self, report={**self.report, "labels": merged})
        shared = {name: value for name, value in vars(self).items() if name != "itemised"}
        vars(copy).update(shared | vars(copy))
        return copy

    @property
    def title(self) -> str:
        return str(self.design.get("title") or "Simulation study")

    @cached_property
    def totals(self) -> dict[str, int]:
        return {name: int(self.counts[name].sum()) for name in ("planned", "ok", *COUNTS)}

    @cached_property
    def health(self) -> Health:
        return Health.of(self.grid.numbered(self.study.fits()))

    @cached_property
    def _pass(self) -> dict[str, pd.DataFrame]:
        by = ["condition", "group", "method"]
        measures = choose(None, default_measures(by, len(self.grid.methods)))
        summaries, differences, outliers, sample = [], [], [], EstimateSample()
        for chunk in self._chunks():
            sorted_table = self._sorted(chunk, by)
            summaries.append(_labelled(measure_cells(sorted_table, measures), sorted_table))
            if selection := self.design.get("selection"):
                summaries.append(selection_rates(chunk, selection, self.options.unconverged))
            if len(self.grid.methods) > 1:
                paired = contrast_cells(sorted_table, choose(None, CONTRASTED))
                differences.append(_labelled(paired, sorted_table))
            sample.add(sorted_table)
            outliers.append(largest_errors(sorted_table))
        return {
            "summary": self._completed(summaries, list(measures)),
            "contrasts": self._completed(differences, list(CONTRASTED), contrast=True),
            "sample": sample.rows(),
            "outliers": pd.concat(outliers) if outliers else pd.DataFrame(),
        }

    @property
    def summary(self) -> pd.DataFrame:
        """By condition, method, group and measure."""
        return self._pass["summary"]

    @property
    def contrasts(self) -> pd.DataFrame:
        """Like the summary, for each method's paired difference from the reference."""
        return self._pass["contrasts"]

    @property
    def sample(self) -> pd.DataFrame:
        """The usable estimates of the earliest replications, with intervals completed."""
        return self._pass["sample"]

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """The fits with the largest errors for their cell, each with its ``fit_id``."""
        worst, keys = self._pass["outliers"], ["condition", "method", "replication"]
        if worst.empty:
            return worst
        worst = worst.nlargest(OUTLIERS, "error").drop_duplicates(keys)
        fits = self.study.fits()
        fits = self.grid.numbered(fits[fits["replication"].isin(worst["replication"])])
        return worst.merge(fits[[*keys, "fit_id", "status"]], on=keys)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """By group, the most ``parameters`` in any cell, and what kind it is.

        An ``outcome`` has no truth, and is ``binary`` if it is only ever 0 or 1. A group is
        ``estimated`` if it has errors. It is ``tested`` if it has p-values, or intervals about
        both null and other truths. A ``profile`` is an outcome along some variable.
        """
        summary, sample = self.summary, self.sample

        def has(rows: pd.DataFrame, marked: pd.Series) -> pd.Series:
            return pd.Series(parameters.index.isin(rows.loc[marked, "group"]), parameters.index)

        parameters = summary.groupby("group")["parameters"].max()
        measure, is_known = summary["measure"], summary["value"].notna()
        has_size = has(summary, is_known & (measure == "type_1_error"))
        has_power = has(summary, is_known & (measure == "power"))
        kinds = {
            "outcome": ~has(summary, measure.isin(["bias", "power"])),
            "binary": ~has(sample, sample["estimate"].notna() & ~sample["estimate"].isin([0, 1])),
            "estimated": has(summary, measure == "bias"),
            "tested": has(sample, sample["p_value"].notna()) | (has_size & has_power),
        }
        points = [name for name in sample["parameter"].unique() if re.search(PROFILE, name)]
        kinds["profile"] = kinds["outcome"] & has(sample, sample["parameter"].isin(points))
        return pd.DataFrame({"parameters": parameters, **kinds})

    def groups_that_are(self, kind: str) -> list[str]:
        """A profile counts as nothing else, since the average of its points says little."""
        return list(
            self.groups.index[self.groups[kind] & (self.groups["profile"] == (kind == "profile"))]
        )

    @cached_property
    def itemised(self) -> Digest:
        """The same study, with each parameter of a small group as a group of its own."""
        groups = self.groups
        small = groups.index[groups["parameters"].between(2, SMALL_GROUP) & ~groups["outcome"]]
        return replace(self, apart=tuple(small)) if len(small) else self

    @cached_property
    def worst(self) -> pd.DataFrame:
        """In each cell of several parameters, the worst one by each measure of `BADNESS`."""
        several = self.groups.index[(self.groups["parameters"] > 1) & ~self.groups["outcome"]]
        by = ["condition", "group", "parameter", "method"]
        parts = []
        for chunk in self._chunks() if len(several) else ():
            table = self._sorted(chunk[chunk["group"].isin(several)], by)
            cells = _labelled(measure_cells(table, choose(list(BADNESS), ())), table)
            parts.append(worst_parameters(cells))
        return pd.concat(parts, ignore_index=True) if parts else worst_parameters(self.summary[:0])

    def against(self, method: str) -> pd.DataFrame:
        """Every other method's paired difference from one, in the `RANKED` measures."""
        if method not in self._against:
            other = replace(self, reference=method)
            vars(other)["health"] = self.health
            self._against[method] = other.contrasted(RANKED)
        return self._against[method]

    @cached_property
    def _against(self) -> dict[str, pd.DataFrame]:
        return {}

    @cached_property
    def solutions(self) -> pd.DataFrame:
        """By ``condition``, which stands for the other factors' levels, method and group."""
        if "solve" not in self.design:
            raise InputError("This study has no solutions. Add [solve] to its design.")
        ladder, positions = list(self.grid.factors.values())[-1], self.grid.codes.to_numpy()
        found = solutions(self._chunks(), positions, ladder, self.design["solve"], self.options)
        search = search_of(positions)
        rows = [(search[c], *cell, s.level, s.lower, s.upper, s.note) for c, *cell, s in found]
        counts = self.counts.assign(search=search[self.counts["condition"]])
        cells = counts.groupby(["search", "method"], as_index=False).agg(
            condition=("condition", "first"), replications=("planned", "sum")
        )
        columns = ["search", "method", "group", "solution", "lower", "upper", "note"]
        table = cells.astype({"method": "str"}).merge(
            pd.DataFrame(rows, columns=columns).astype({"search": int, "method": "str"}), how="left"
        )
        table = table.astype(dict.fromkeys(columns[3:6], float))
        table = table.fillna({"group": "(none)", "note": "no fit has given estimates"})
        return table[["condition", *columns[1:-1], "replications", "note"]]

    @cached_property
    def variation(self) -> pd.DataFrame:
        """What each factor and interaction explains, with the method as one more factor."""
        outcome = self.summary["group"].isin(self.groups.index[self.groups["outcome"]])
        measure = self.summary["measure"]
        cells = self.summary[measure.isin(DECOMPOSED) & (outcome == (measure == "mean"))]
        return self.variation_of(cells)

    def variation_of(self, cells: pd.DataFrame) -> pd.DataFrame:
        names = {f"{name}\0": name for name in self.grid.varying}  # apart from any column's name
        levels = {key: self.grid.level_of(name, cells["condition"]) for key, name in names.items()}
        shares = variation_explained(cells.assign(**levels), [*names, "method"])
        return shares.assign(
            term=shares["term"].astype("str").str.replace("\0", ""),
            **{name: self.totals[name] for name in COUNTS},
            unconverged_policy=self.options.unconverged,
        )

    def measured(self, measures: Measures | None, by_parameter: bool) -> pd.DataFrame:
        """A summary of other measures, or by parameter, from a pass of its own."""
        by = ["condition", "group", *(["parameter"] if by_parameter else []), "method"]
        chosen = choose(measures, default_measures(by, len(self.grid.methods)))
        tables = (self._sorted(chunk, by) for chunk in self._chunks(keep_factors=True))
        parts = [_labelled(measure_cells(table, chosen), table) for table in tables]
        return self._completed(parts, list(chosen), by_parameter=by_parameter)

    def contrasted(self, measures: Measures) -> pd.DataFrame:
        chosen = choose(measures, ())
        tables = (self._sorted(c, ["condition", "group", "method"]) for c in self._chunks())
        parts = [_labelled(contrast_cells(table, chosen), table) for table in tables]
        return self._completed(parts, list(chosen), contrast=True)

    def _chunks(self, keep_factors: bool = False) -> Iterator[pd.DataFrame]:
        for stored in self.study.estimate_chunks():
            pa.default_memory_pool().release_unused()  # Arrow keeps what it read the files with
            labels = {name: _in_order(stored[name]) for name in ("group", "parameter")}
            chunk = with_outcomes_apart(self.grid.numbered(stored.assign(**labels)))
            if self.apart:
                chunk = chunk.assign(group=_with_parameters_apart(chunk, self.apart))
            if keep_factors:
                factors = [name for name in self.grid.factors if name != "condition"]
                chunk = self.grid.with_options(chunk.join(stored[factors]))
            if len(chunk):
                yield chunk

    def _sorted(self, chunk: pd.DataFrame, by: list[str]) -> SortedTable:
        return SortedTable(chunk, by, (), self.reference, self.options)

    def _completed(
        self,
        parts: list[pd.DataFrame],
        measures: list[str],
        contrast: bool = False,
        by_parameter: bool = False,
    ) -> pd.DataFrame:
        """Add blank rows where a method has no estimates at all, and the counts of fits.

        ``lacking`` counts the fits that did not fail, but give no value for the row's measure.
        """
        what = ["group", *(["parameter"] if by_parameter else []), "measure"]
        columns = ["condition", "method", *what, "value", "mcse", "n", "parameters", "note"]
        columns += ["partial", "exempt"]
        counts = self.counts[self.counts["method"] != self.reference] if contrast else self.counts
        found = (
            pd.concat(parts).reindex(columns=columns) if parts else pd.DataFrame(columns=columns)
        )
        table = pd.concat([found, *_blanks(found, counts, what, measures)], ignore_index=True)
        types = {"condition": int, "value": float, "mcse": float, "n": int, "parameters": int}
        table = table.astype(types | {"method": counts["method"].dtype, "note": "str"})
        table = table.assign(**{name: _in_order(table[name]) for name in what})
        table = table.sort_values(["condition", "method"], kind="stable")
        table = table.merge(counts[["condition", "method", "ok", *COUNTS]], how="left")
        usable = table.pop("ok") + table["unconverged"] * (self.options.unconverged == "include")
        partial, exempt = (
            table.pop(name).astype(float).fillna(0).astype(int) for name in ("partial", "exempt")
        )
        table["lacking"] = (usable - exempt - table["n"] + partial).clip(lower=0)
        compares = contrast or table["measure"] == "precision_gain"
        note_scales(table, table["method"], compares, self.health.scales, self.reference)
        table["unconverged_policy"] = pd.Series(self.options.unconverged, table.index, "category")
        table["note"] = table.pop("note").astype("category")
        if contrast:
            table.insert(2, "reference", self.reference)
        return table


def _in_order(labels: pd.Series) -> pd.Categorical:
    """Categories in the order of first appearance, which is the estimator's own."""
    codes, names = pd.factorize(labels)
    return pd.Categorical.from_codes(codes, names.astype("str"))


def _with_parameters_apart(chunk: pd.DataFrame, groups: Sequence[str]) -> pd.Categorical:
    """Each row's group, or its parameter if it is in one of these groups."""
    group, parameter = chunk["group"].cat, chunk["parameter"].cat
    names = pd.Index(list(dict.fromkeys([*group.categories, *parameter.categories])))
    codes = np.where(
        chunk["group"].isin(groups),
        names.get_indexer(parameter.categories)[parameter.codes],
        group.codes,
    )
    return _in_order(pd.Series(pd.Categorical.from_codes(codes, names)))


def _labelled(numbers: pd.DataFrame, sorted_table: SortedTable) -> pd.DataFrame:
    return pd.concat([sorted_table.labels(numbers.pop("row")), numbers], axis=1)


def _blanks(
    found: pd.DataFrame, counts: pd.DataFrame, what: list[str], measures: list[str]
) -> Iterator[pd.DataFrame]:
    """For cells without estimates, the rows that the method, or any method, has elsewhere."""
    cell = ["condition", "method"]
    absent = counts[
        ~pd.MultiIndex.from_frame(counts[cell]).isin(pd.MultiIndex.from_frame(found[cell]))
    ]
    for method, cells in absent.groupby("method"):
        of_method = found[found["method"] == method]
        rows = (of_method if len(of_method) else found)[what].drop_duplicates()
        if rows.empty:
            rows = pd.DataFrame(dict.fromkeys(what, "(none)") | {"measure": measures})
        note = np.select(
            [cells["pending"] == cells["planned"], cells["ok"] + cells["unconverged"] == 0],
            ["no fits have finished", "every fit failed"],
            "no estimates",
        )
        blank = cells[cell].assign(value=np.nan, mcse=np.nan, n=0, parameters=0, note=note)
        yield blank.merge(rows, how="cross")

"""Everything that tables, figures and the report need, from one pass over a stored study."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
from simstudy.analysis.measures import CONTRASTED
from simstudy.analysis.outcomes import with_outcomes_apart
from simstudy.analysis.selection import selection_rates
from simstudy.analysis.sorting import SortedTable
from simstudy.analysis.summaries import note_scales
from simstudy.analysis.variation import variation_explained
from simstudy.contracts import StoredStudy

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


@dataclass(frozen=True)
class Digest:
    """A stored study under one set of summary-time choices. Each table is made when first used.

    The tables here have a ``condition`` number in place of factor columns; ``grid.named`` puts
    those back.
    """

    study: StoredStudy
    options: SummaryOptions
    grid: ConditionGrid
    counts: pd.DataFrame
    reference: str

    @classmethod
    def of(
        cls,
        study: StoredStudy,
        where: Mapping[str, Any] | None = None,
        reference: str | None = None,
        **options: Any,
    ) -> Digest:
        progress = study.progress()
        grid = ConditionGrid.of(study.factors, study.methods, progress).where(where or {})
        reference = reference or grid.methods[0]
        check_choice("reference", reference, grid.methods)
        level = study.manifest["design"].get("level", 0.95)
        counts = grid.numbered(progress).sort_values(["condition", "method"], ignore_index=True)
        return cls(study, SummaryOptions(level=level, **options), grid, counts, reference)

    @property
    def design(self) -> Mapping[str, Any]:
        return self.study.manifest["design"]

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
        """By group: the most ``parameters`` in any cell, and whether it is an ``outcome``."""
        summary, group = self.summary, self.summary["group"]
        has_truth = summary["measure"].isin(["bias", "power"]).groupby(group).any()
        return pd.DataFrame(
            {"parameters": summary["parameters"].groupby(group).max(), "outcome": ~has_truth}
        )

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
            if keep_factors:
                factors = [name for name in self.grid.factors if name != "condition"]
                chunk = chunk.join(stored[factors])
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

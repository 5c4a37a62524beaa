"""What a calibration found: its ranks, their tests, and the files that show them."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
lazy from matplotlib.figure import Figure

from simstudy.analysis.calibration import uniformity
from simstudy.analysis.grid import ConditionGrid
from simstudy.execution import RunError
from simstudy.report.formats import write_csv
lazy from simstudy.report.figures.ranks import rank_ecdf
lazy from simstudy.report.style import save
lazy from simstudy.store.study import Stored

#: Ranks count as independent when a fit's ESS is this many times the number of thinned draws.
ESS_MARGIN = 2


@dataclass(frozen=True)
class Calibration:
    """The outcome of a calibration. Its tests together have the family-wise level ``alpha``."""

    grid: ConditionGrid = field(repr=False)
    draws: int
    alpha: float
    path: Path
    numbered_fits: pd.DataFrame = field(repr=False)
    numbered_ranks: pd.DataFrame = field(repr=False)

    @classmethod
    def of(cls, stored: Stored, draws: int, alpha: float, path: Path) -> Calibration:
        """From a study whose estimates are ranks."""
        layout = stored.layout
        codes = pd.DataFrame([c.levels for c in layout.conditions], columns=list(layout.factors))
        grid = ConditionGrid(layout.factors, layout.method_names, codes)
        keys = ["condition", "method", "replication"]

        fits = stored.fits().assign(condition=stored.entries["condition"])
        fits["low_ess"] = fits["ess_bulk_min"] < ESS_MARGIN * draws
        fits["error"] = fits["error"].fillna("")
        chunks = list(stored.estimates_of(range(len(grid))))
        if not chunks:
            raise RunError(f"Every fit failed, such as: {fits['error'].iloc[0]}")
        ranks = pd.concat(chunks).astype({"group": "str", "parameter": "str"})
        ranks["rank"] = ranks["estimate"].astype(int)

        fits = fits[[*keys, "status", "low_ess", "error"]].sort_values(keys, ignore_index=True)
        ranks = ranks[[*keys, "group", "parameter", "rank"]].sort_values(keys, ignore_index=True)
        return cls(grid, draws, alpha, path, fits, ranks)

    @cached_property
    def numbered_tests(self) -> pd.DataFrame:
        by = ["condition", "method", "group", "parameter"]
        tests = uniformity(self.numbered_ranks, by, self.draws, self.alpha)
        fits = self.numbered_fits
        counts = fits.assign(**{name: fits["status"] == name for name in ("failed", "unconverged")})
        counts = counts.groupby(by[:2], as_index=False)[["failed", "unconverged"]].sum()
        return tests.merge(counts).sort_values(by[:2], kind="stable", ignore_index=True)

    @property
    def tests(self) -> pd.DataFrame:
        """By condition, method and parameter: the p-values, and whether it is ``rejected``."""
        return self.grid.named(self.numbered_tests)

    @property
    def ranks(self) -> pd.DataFrame:
        """By fit and parameter: how many of the thinned draws lie below the truth."""
        return self.grid.named(self.numbered_ranks)

    @property
    def fits(self) -> pd.DataFrame:
        """By fit: its ``status``, any ``error``, and whether its ESS was low for the thinning."""
        return self.grid.named(self.numbered_fits)

    @property
    def passed(self) -> bool:
        """Whether every fit gave draws and no parameter's ranks were rejected."""
        failed = (self.numbered_fits["status"] == "failed").any()
        return not (failed or self.numbered_tests["rejected"].any())

    def figure(self) -> Figure:
        """The rank ECDFs, as differences from the uniform, in their simultaneous band."""
        return rank_ecdf(
            self.grid, self.numbered_ranks, self.numbered_tests, self.draws, self.alpha
        )

    def write(self) -> list[Path]:
        return [
            write_csv(self.tests, self.path / "calibration.csv"),
            write_csv(self.ranks, self.path / "ranks.csv"),
            *save(self.figure(), self.path / "figures" / "rank_ecdf"),
        ]

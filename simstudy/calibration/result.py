"""What a calibration found: its ranks, their tests, and the files that show them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from simstudy.analysis.calibration import uniformity
from simstudy.analysis.grid import Grid
from simstudy.report.formats import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Calibration:
    """The outcome of a calibration. Its tests together have the family-wise level ``alpha``."""

    grid: Grid = field(repr=False)
    draws: int
    alpha: float
    path: Path
    numbered_fits: pd.DataFrame = field(repr=False)
    numbered_ranks: pd.DataFrame = field(repr=False)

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
        from simstudy.report.figures.ranks import rank_ecdf

        return rank_ecdf(
            self.grid, self.numbered_ranks, self.numbered_tests, self.draws, self.alpha
        )

    def write(self) -> list[Path]:
        from simstudy.report.style import save

        return [
            write_csv(self.tests, self.path / "calibration.csv"),
            write_csv(self.ranks, self.path / "ranks.csv"),
            *save(self.figure(), self.path / "figures" / "rank_ecdf"),
        ]

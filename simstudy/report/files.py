"""Writing a study's tables, figures and report into its folder."""

from __future__ import annotations

from pathlib import Path

from simstudy.analysis.digest import Digest
from simstudy.report.formats import write_csv


def write_all(study: Digest, folder: Path) -> list[Path]:
    return [write_csv(study.grid.named(study.summary), folder / "summary.csv")]

"""Writing a study's tables, figures and report into its folder."""

from collections.abc import Sequence
from pathlib import Path

from simstudy.analysis.digest import Digest
from simstudy.report import style
from simstudy.report.figures import FIGURES, standard_figures
from simstudy.report.findings import Finding
from simstudy.report.formats import write_csv
from simstudy.report.html import Picture
from simstudy.report.page import report_page
from simstudy.report.solutions import solutions_table
from simstudy.report.tables import study_tables

#: ``parameters.csv`` is written for up to this many parameters, counted over all cells.
MOST_PARAMETERS = 20_000


def write_all(study: Digest, folder: Path, findings: Sequence[Finding]) -> list[Path]:
    """Write every file, and return their paths."""
    written = [write_csv(study.grid.named(study.summary), folder / "summary.csv")]
    if "solve" in study.design:
        written.append(write_csv(solutions_table(study), folder / "solutions.csv"))
    if len(study.grid.methods) > 1:
        written.append(write_csv(study.grid.named(study.contrasts), folder / "contrasts.csv"))
    if study.variation["share"].notna().any():
        written.append(write_csv(study.variation, folder / "variation.csv"))
    sizes = study.summary.loc[study.summary["measure"] == "mean", "parameters"]
    if sizes.max() > 1 and sizes.sum() <= MOST_PARAMETERS:
        by_parameter = study.grid.named(study.measured(None, by_parameter=True))
        written.append(write_csv(by_parameter, folder / "parameters.csv"))

    tables = list(study_tables(study))
    for table in tables:
        written += table.write(folder / "tables")

    pictures = {}
    for name in standard_figures(study):
        figure = FIGURES[name](study)
        png, pdf = style.save(figure, folder / "figures" / name)
        written += [png, pdf]
        pictures[name] = Picture(png.read_bytes(), figure.caption, figure.get_figwidth())

    written.append(folder / "report.html")
    written[-1].write_text(report_page(study, folder, tables, pictures, findings), encoding="utf-8")
    return written

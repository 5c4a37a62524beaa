"""``report.html`` for a fitted questionnaire, and for a comparison of several models."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.irt.assessment.item_fit import MISFIT
from simstudy.irt.assessment.lattice import pieces
from simstudy.irt.assessment.tables import item_fit_summary
from simstudy.report import fit_figures, fit_findings, style
from simstudy.report.fit_findings import shown
from simstudy.report.html import Picture, render
from simstudy.report.style import Plot

if TYPE_CHECKING:
    from simstudy.questionnaires import Comparison, Fit

MOST_DRAWN = 120  # items
MOST_LISTED = 15  # sets of items


def write_fit_page(fit: Fit, folder: Path) -> dict[str, Any]:
    """Write the page and its figures. Returns what is on it."""
    record, sets = fit.record, fit.item_fit
    worst = sets[sets["adjusted_ratio"] > MISFIT].sort_values("adjusted_ratio", ascending=False)
    content = {
        "title": f"{record['model']} fitted to {record['source']}",
        "notes": fit.notes,
        "converged": fit.converged,
        "findings": fit_findings.of_fit(fit),
        "level": record["options"]["level"],
        "estimates": shown(fit.estimates.dropna(axis=1, how="all")),
        "reliability": shown(fit.reliability),
        "correlations": shown(fit.correlations.dropna(axis=1, how="all")),
        "criteria": fit_findings.criteria(fit.criteria.assign(model=record["model"])),
        "predictive": shown(fit.predictive),
        "item_fit": shown(item_fit_summary(sets, ["trait", "kind"])),
        "worst": shown(worst.head(MOST_LISTED)),
        "pictures": {name: _saved(plot, folder / "figures" / name) for name, plot in _figures(fit)},
        "undrawn": max(0, len(fit.calibration.structure.items) - MOST_DRAWN),
        "provenance": _provenance(record),
    }
    (folder / "report.html").write_text(render("fit.html", **content), encoding="utf-8")
    return content


def write_comparison_page(
    comparison: Comparison, pages: dict[str, dict[str, Any]], folder: Path
) -> None:
    """The comparison, followed by what is on the best model's own page."""
    paired = not comparison.fits[comparison.best].odds_ratios.empty
    text = render(
        "comparison.html",
        **pages[comparison.best]
        | {"title": f"Models of {comparison.fits[comparison.best].record['source']}"},
        unconverged=[name for name, page in pages.items() if not page["converged"]],
        verdicts=fit_findings.of_comparison(comparison),
        compared={
            "criteria": fit_findings.criteria(comparison.table),
            "reliability": shown(comparison.reliability.dropna(axis=1, how="all")),
            "correlations": shown(comparison.correlations),
            "priors": dict(comparison.table[["model", "priors"]].to_numpy()),
            "odds_ratios": paired
            and _saved(comparison.figure(), folder / "figures" / "odds_ratios"),
        },
        best=comparison.best,
        baseline=comparison.baseline,
        fits={name: page["findings"] for name, page in pages.items()},
    )
    (folder / "report.html").write_text(text, encoding="utf-8")


def _saved(figure: Plot, stem: Path) -> Picture:
    return Picture(style.save(figure, stem)[0].read_bytes(), figure.caption, figure.get_figwidth())


def _figures(fit: Fit) -> Iterator[tuple[str, Plot]]:
    """A binary item's expected answer is its one category curve, so that is drawn just once."""
    items = fit.calibration.structure.items[:MOST_DRAWN]
    for draw in (fit_figures.categories, fit_figures.expected)[fit.calibration.family.binary :]:
        for page, some in enumerate(pieces(len(items), fit_figures.MOST_ITEMS), 1):
            yield draw.__name__ + f"_{page}" * (page > 1), draw(fit, items[some])
    yield "information", fit_figures.information(fit)
    if not fit.odds_ratios.empty:
        yield "odds_ratios", fit_figures.odds_ratios(fit)
    if not fit.draws.empty:
        yield "traces", fit_figures.traces(fit)


def _provenance(record: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in record["options"].items() if value}
    return {
        "estimator": record["estimator"],
        **options,
        "priors": record["priors"],
        "seed": record["seed"],
        "seconds": f"{record['seconds']:.1f}",
        "versions": ", ".join(map(" ".join, record["versions"].items())),
    }

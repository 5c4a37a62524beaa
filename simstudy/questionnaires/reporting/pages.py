"""``report.html`` for a fitted questionnaire, and for a comparison of several models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from simstudy.irt.assessment.item_fit import MISFIT
from simstudy.irt.assessment.tables import item_fit_summary
from simstudy.questionnaires.comparison_tables import ComparisonTables
from simstudy.questionnaires.fit_tables import FitTables
from simstudy.questionnaires.messages import keywords_to_flags
from simstudy.questionnaires.reporting import figures, findings
from simstudy.questionnaires.reporting.rounding import criteria_by_model, rounded
from simstudy.report import style
from simstudy.report.html import Picture, environment
from simstudy.report.style import Plot

MOST_DRAWN = 120  # items
MOST_LISTED = 15  # sets of items
TEMPLATES = jinja2.ChoiceLoader(
    [
        jinja2.PackageLoader(package)
        for package in ("simstudy.questionnaires.reporting", "simstudy.report")
    ]
)


def write_fit_page(fit: FitTables, folder: Path) -> dict[str, Any]:
    """Write the page and its figures. Returns what is on it."""
    record = fit.record
    sets = fit.item_fit
    worst = sets[sets["adjusted_ratio"] > MISFIT].sort_values("adjusted_ratio", ascending=False)
    content = {
        "title": f"{record['model']} fitted to {record['source']}",
        "notes": [keywords_to_flags(note) for note in fit.notes],
        "converged": fit.converged,
        "findings": findings.of_fit(fit),
        "level": record["options"]["level"],
        "estimates": rounded(fit.estimates.dropna(axis=1, how="all")),
        "impact": rounded(fit.impact),
        "dif": rounded(fit.dif),
        "reliability": rounded(fit.reliability),
        "correlations": rounded(fit.correlations.dropna(axis=1, how="all")),
        "criteria": criteria_by_model(fit.criteria.assign(model=record["model"])),
        "predictive": rounded(fit.predictive),
        "item_fit": rounded(item_fit_summary(sets, ["trait", "kind"])),
        "worst": rounded(worst.head(MOST_LISTED)),
        "pictures": {name: _saved(plot, folder / "figures" / name) for name, plot in _figures(fit)},
        "undrawn": max(0, len(fit.parameters.structure.items) - MOST_DRAWN),
        "provenance": _provenance(record),
    }
    _write_page("fit.html", content, folder)
    return content


def write_comparison_page(
    comparison: ComparisonTables, pages: dict[str, dict[str, Any]], folder: Path
) -> None:
    """The comparison, followed by what is on the best model's page."""
    best = comparison.fits[comparison.best]
    odds_ratios = None
    if not best.odds_ratios.empty:
        figure = figures.odds_ratios(*comparison.fits.values())
        odds_ratios = _saved(figure, folder / "figures" / "odds_ratios")
    content = {
        "title": f"Models of {best.record['source']}",
        "unconverged": [name for name, page in pages.items() if not page["converged"]],
        "verdicts": findings.of_comparison(comparison),
        "compared": {
            "criteria": criteria_by_model(comparison.table),
            "reliability": rounded(comparison.reliability.dropna(axis=1, how="all")),
            "correlations": rounded(comparison.correlations),
            "priors": dict(comparison.table[["model", "priors"]].to_numpy()),
            "odds_ratios": odds_ratios,
        },
        "best": comparison.best,
        "baseline": comparison.baseline,
        "fits": {name: page["findings"] for name, page in pages.items()},
    }
    _write_page("comparison.html", pages[comparison.best] | content, folder)


def _write_page(template: str, content: dict[str, Any], folder: Path) -> None:
    text = environment().overlay(loader=TEMPLATES).get_template(template).render(content)
    (folder / "report.html").write_text(text, encoding="utf-8")


def _saved(figure: Plot, stem: Path) -> Picture:
    return Picture(style.save(figure, stem)[0].read_bytes(), figure.caption, figure.get_figwidth())


def _figures(fit: FitTables) -> Iterator[tuple[str, Plot]]:
    items = fit.parameters.structure.items[:MOST_DRAWN]
    curves = [figures.categories, figures.expected]
    if fit.parameters.family.binary:  # whose expected answer is its one category curve
        curves = [figures.expected]
    for draw in curves:
        for page, first in enumerate(range(0, len(items), figures.MOST_ITEMS), 1):
            name = draw.__name__ if page == 1 else f"{draw.__name__}_{page}"
            yield name, draw(fit, items[first : first + figures.MOST_ITEMS])
    if not fit.dif.empty:
        yield "dif", figures.dif(fit)
    yield "information", figures.information(fit)
    if not fit.odds_ratios.empty:
        yield "odds_ratios", figures.odds_ratios(fit)
    if not fit.draws.empty:
        yield "traces", figures.traces(fit)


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

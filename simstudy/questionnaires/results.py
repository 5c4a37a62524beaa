"""`Fit` and `Comparison`, which users hold, and the folders that they write.

Figures and pages are imported where they are used, so that scoring does not load matplotlib.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
lazy from xarray import Dataset, DataTree

from simstudy.irt.io.item_files import FIT_FILE
from simstudy.irt.io.responses.options import AnswerSource
from simstudy.irt.items.family import Family
from simstudy.questionnaires import folders
from simstudy.questionnaires.comparison_tables import ComparisonTables
from simstudy.questionnaires.fit_tables import CSV_TABLES, DERIVED_TABLES, FitTables
from simstudy.questionnaires.reporting.findings import of_fit
from simstudy.questionnaires.scoring import score, with_rows
from simstudy.report.formats import write_csv
lazy from simstudy.questionnaires.reporting.figures import figure_named, odds_ratios
lazy from simstudy.questionnaires.reporting.pages import write_comparison_page, write_fit_page
lazy from simstudy.report.style import Plot

FIT_OUTPUTS = (
    FIT_FILE,
    "report.html",
    "stored",
    "figures",
    *(f"{name}.csv" for name in (*CSV_TABLES, *DERIVED_TABLES)),
)
COMPARISON_FORMAT = {"format": "simstudy-comparison", "version": 1}
COMPARISON_CSVS = {
    "table": "comparison.csv",
    "reliability": "reliability.csv",
    "correlations": "correlations.csv",
}


def comparison_outputs(models: Iterable[str]) -> list[str]:
    return [folders.COMPARISON_FILE, "report.html", "figures", *COMPARISON_CSVS.values(), *models]


class Fit(FitTables):
    """What `simstudy.fit` and `simstudy.load_fit` return. Tables are made at their first use.

    Attributes
    ----------
    estimates, scores, reliability, correlations, draws : DataFrames, each with a docstring.
    criteria, pointwise, predictive, item_fit, odds_ratios, observed_means : those on model fit.
    impact, dif : those on groups.
    record : what ``fit.json`` holds: the items, the options, and how the file was read.
    parameters : the point estimates, with their category curves and information.
    """

    @property
    def findings(self) -> dict[str, str]:
        """By topic, the sentences that open the report."""
        return of_fit(self)

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT converged"
        items = len(self.parameters.structure.items)
        size = f"{self.record['persons']:,} persons and {items:,} items"
        return f"<Fit of {self.record['model']} to {size}, {state}>"

    def score(self, data: AnswerSource, **options: Any) -> pd.DataFrame:
        """EAP and MAP scores of new respondents, with their SEs.

        Parameters
        ----------
        data : a DataFrame, or the path of a file of answers.
        out, overwrite, tell, columns : as for `simstudy.score`.
        codes, missing, labels, reverse, long, id, header, sheet : as for `simstudy.fit`. Each of
            the first five replaces this fit's setting.
        """
        return score(data, self, **options)

    def figure(self, name: str, **options: Any) -> Plot:
        """A matplotlib figure with a ``caption``.

        Parameters
        ----------
        name : "categories", "expected", "dif", "information", "odds_ratios" or "traces".
        items : for the first three, the names of up to 40 items. By default the first.
        parameters : for "traces", up to 40 names from `estimates`. By default the slowest to mix.
        """
        return figure_named(name)(self, **options)

    def to_arviz(self) -> DataTree:
        """The posterior draws in ArviZ's format, under the names of `estimates`."""
        self.require_draws()
        chains = self.draws["chain"].nunique()
        draws = self.draws["draw"].nunique()
        posterior = Dataset(coords={"chain": range(chains), "draw": range(draws)})
        labels = self.estimates["parameter"]  # such as "tau[q1,2]"
        for name, members in labels.groupby(labels.str.partition("[")[0], sort=False):
            values = self.draws[members].to_numpy(float).reshape(chains, draws, -1)
            posterior[name] = ("chain", "draw", f"{name}_of"), values
            posterior.coords[f"{name}_of"] = [label[len(name) + 1 : -1] for label in members]
        return DataTree.from_dict({"posterior": posterior})

    def save(self, out: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the tables, the figures and report.html.

        Parameters
        ----------
        out : the folder. An earlier result for the same answers is replaced.
        overwrite : replace a result for other answers too. No other file is ever touched.
        """
        folder = Path(out).expanduser()
        earlier = folders.claim(folder, FIT_OUTPUTS, self.record["answers"], overwrite)
        folders.publish(folder, earlier, self._write)

    def _write(self, folder: Path) -> dict[str, Any]:
        """Fill a new folder, and return what its report shows."""
        self.store(folder)
        for name in (*CSV_TABLES, *DERIVED_TABLES):
            if not (table := getattr(self, name)).empty:
                write_csv(with_rows(table) if name == "scores" else table, folder / f"{name}.csv")
        page = write_fit_page(self, folder)
        folders.write_record(folder, FIT_FILE, self.record)
        return page


@dataclass(frozen=True)
class Comparison(ComparisonTables):
    """What `simstudy.compare` returns.

    Attributes
    ----------
    fits : each model's `Fit`, by name.
    table, reliability, correlations : DataFrames, each with a docstring.
    best : the name of the model that PSIS-LOO ranks first, or BIC for `map`.
    """

    fits: dict[str, Fit]

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.fits)}>"

    def figure(self) -> Plot:
        """Sheng's Figure 3: each model's extreme odds ratios."""
        return odds_ratios(*self.fits.values())

    def save(self, out: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the tables and report.html, and a folder for each fit.

        Parameters
        ----------
        out : the folder. An earlier result for the same answers is replaced.
        overwrite : replace a result for other answers too. No other file is ever touched.
        """
        folder = Path(out).expanduser()
        answers = self.fits[self.baseline].record["answers"]
        earlier = folders.claim(folder, comparison_outputs(self.fits), answers, overwrite)

        def write(stage: Path) -> None:
            pages = {model: fit._write(stage / model) for model, fit in self.fits.items()}
            for name, file in COMPARISON_CSVS.items():
                if not (table := getattr(self, name)).empty:
                    write_csv(table, stage / file)
            write_comparison_page(self, pages, stage)
            record = COMPARISON_FORMAT | {"models": list(self.fits), "answers": answers}
            folders.write_record(stage, folders.COMPARISON_FILE, record)

        folders.publish(folder, earlier, write)


def load_fit(folder: str | PathLike[str], model: Family | None = None) -> Fit:
    """Reopen a saved fit.

    Parameters
    ----------
    folder : one that `fit` or `Fit.save` wrote, or a model's folder within a comparison's.
    model : the `Family` that was fitted, if it is not a built-in one.
    """
    return Fit.load(folder, model)

"""A fitted questionnaire, fresh or reopened: its tables, its draws and its folder."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.contracts import InputError
from simstudy.irt.assessment.lattice import one_thread
from simstudy.irt.build import find_family
from simstudy.irt.io.item_files import FIT_FILE, ItemBank, read_fit_record
from simstudy.irt.items.family import Family
from simstudy.irt.parameters import Parameters
from simstudy.questionnaires import folders

if TYPE_CHECKING:
    from xarray import DataTree

    from simstudy.report.style import Plot

READABLE = (
    "estimates", "scores", "reliability", "correlations", "criteria", "predictive", "item_fit",
    "odds_ratios",
)  # fmt: skip
STORED = (*READABLE, "pointwise", "observed_means", "draws")
NAMES = (FIT_FILE, "report.html", "stored", "figures", *(f"{name}.csv" for name in READABLE))


def _table(name: str, about: str) -> Any:
    return property(lambda fit: fit._table(name), doc=about)


class Fit:
    """What `simstudy.fit` and `simstudy.load_fit` return. Tables are made at their first use.

    Attributes
    ----------
    record : what ``fit.json`` holds: the items, the options, and how the file was read.
    calibration : the point estimates, with their category curves and information.
    """

    estimates = _table("estimates", "By parameter: the estimate, SD, interval and diagnostics.")
    scores = _table("scores", "By person: EAP and MAP scores with their SEs.")
    reliability = _table("reliability", "By trait.")
    correlations = _table("correlations", "By pair of traits: in the model, and of the scores.")
    criteria = _table("criteria", "One row: the marginal likelihood, PSIS-LOO, DIC and others.")
    pointwise = _table("pointwise", "The criteria's terms, by person.")
    predictive = _table("predictive", "The Bayesian chi-square, by item.")
    item_fit = _table("item_fit", "Adjusted χ²/df of single items, pairs and triples.")
    odds_ratios = _table("odds_ratios", "By pair of items: the observed ratio and its p value.")
    observed_means = _table("observed_means", "Each item's mean answer along its trait.")
    draws = _table("draws", "By chain and draw, a column for each parameter.")

    def __init__(
        self, record: dict[str, Any], family: Family, tables: Callable[[str], pd.DataFrame]
    ) -> None:
        self.record, self._source = record, tables
        self._tables: dict[str, pd.DataFrame] = {}
        bank = ItemBank.from_record(record)
        self.calibration = Parameters(
            family, bank.structure, bank.values, np.asarray(bank.covariance)
        )

    def _table(self, name: str) -> pd.DataFrame:
        """A copy, so that a user's changes to it reach neither the report nor the saved fit."""
        if name not in self._tables:
            with one_thread():
                self._tables[name] = self._source(name)
        return self._tables[name].copy(deep=False)

    @property
    def converged(self) -> bool:
        return bool(self.record["converged"])

    @property
    def notes(self) -> list[str]:
        """How the answers were read."""
        return list(self.record["notes"])

    @property
    def cautions(self) -> dict[str, str]:
        """By topic, signs of a mistake in the answers, such as a reversed item."""
        return dict(self.record.get("cautions", {}))

    @property
    def findings(self) -> dict[str, str]:
        """By topic, the sentences that open the report."""
        from simstudy.report.fit_findings import of_fit

        return of_fit(self)

    def __repr__(self) -> str:
        model, persons = self.record["model"], self.record["persons"]
        state = "converged" if self.converged else "NOT converged"
        items = len(self.calibration.structure.items)
        return f"<Fit of {model} to {persons:,} persons and {items:,} items, {state}>"

    def score(self, data: Any, **reading: Any) -> pd.DataFrame:
        """Scores of new respondents, as from `simstudy.score`."""
        from simstudy.questionnaires.scoring import score

        return score(data, self, **reading)

    def figure(self, name: str, **options: Any) -> Plot:
        """One of "categories", "expected", "information", "odds_ratios" and "traces"."""
        from simstudy.report.fit_figures import figure_named

        return figure_named(name)(self, **options)

    def to_arviz(self) -> DataTree:
        """The posterior draws in ArviZ's format, under the names of `estimates`."""
        from xarray import Dataset, DataTree

        if self.draws.empty:
            raise InputError('This fit has no draws. Fit with estimator = "gibbs" or "nuts".')
        shape = self.draws["chain"].nunique(), self.draws["draw"].nunique()
        parts = self.estimates["parameter"].str.partition("[")
        posterior = Dataset(coords={"chain": range(shape[0]), "draw": range(shape[1])})
        for name, own in parts.groupby(0, sort=False):
            values = self.draws[name + "[" + own[2]].to_numpy(float).reshape(*shape, -1)
            posterior[name] = ("chain", "draw", f"{name}_of"), values
            posterior.coords[f"{name}_of"] = own[2].str[:-1].tolist()
        return DataTree.from_dict({"posterior": posterior})

    def save(self, out: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the tables, the figures and report.html into a folder."""
        folder = Path(out).expanduser()
        earlier = folders.claim(folder, NAMES, self.record["answers"], overwrite)
        folders.publish(folder, earlier, self.write)

    def write(self, folder: Path) -> dict[str, Any]:
        """Fill a new folder, and return what its report shows.

        The CSV files are for people. `load_fit` reads the Parquet files.
        """
        from simstudy.report.fit_pages import write_fit_page
        from simstudy.report.formats import write_csv

        (folder / "stored").mkdir(parents=True)
        for name in STORED:
            table = self._table(name)
            plain_index = table.index.nlevels == 1 and table.index.dtype != object
            stored = table if plain_index else table.set_axis(list(map(str, table.index)))
            stored.to_parquet(folder / "stored" / f"{name}.parquet")
            if name in READABLE and not table.empty:
                write_csv(with_rows(table) if name == "scores" else table, folder / f"{name}.csv")
        page = write_fit_page(self, folder)
        folders.write_record(folder, FIT_FILE, self.record)
        return page


def with_rows(scores: pd.DataFrame) -> pd.DataFrame:
    """Scores for a file, with their index as a first column."""
    names = [name or "row" for name in scores.index.names]
    return scores.reset_index(names=names, allow_duplicates=True)


def load_fit(folder: str | PathLike[str], model: Family | None = None) -> Fit:
    """Reopen a saved fit. ``model`` is needed only if it was a researcher's own `Family`."""
    path = Path(folder).expanduser()
    record = read_fit_record(path)
    stored = (path if path.is_dir() else path.parent) / "stored"

    def read(name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(stored / f"{name}.parquet")
        except (OSError, ValueError):
            raise InputError(f"{stored / name}.parquet is absent or damaged. Fit again.") from None

    return Fit(record, model or find_family(record["model"])[0], read)

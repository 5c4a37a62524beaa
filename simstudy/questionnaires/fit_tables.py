"""The record and the tables of a fit, fresh or saved. Reports and scoring read nothing else."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from simstudy.contracts import InputError
from simstudy.irt.catalogue import find_model
from simstudy.irt.io.item_files import read_fit_record, saved_parameters
from simstudy.irt.items.family import Family
from simstudy.irt.quadrature.arrays import one_thread
from simstudy.questionnaires import group_tables

CSV_TABLES = (
    "estimates", "scores", "reliability", "correlations", "criteria", "predictive", "item_fit",
    "odds_ratios",
)  # fmt: skip
STORED_TABLES = (*CSV_TABLES, "pointwise", "observed_means", "draws")
DERIVED_TABLES = ("impact", "dif")  # which follow from the estimates


def _table(name: str, about: str) -> Any:
    return property(lambda fit: fit._table(name), doc=about)


class FitTables:
    """``source`` gives a table by its name, and is asked at the table's first use."""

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
        self, record: dict[str, Any], family: Family, source: Callable[[str], pd.DataFrame]
    ) -> None:
        self.record = record
        self._source = source
        self._tables: dict[str, pd.DataFrame] = {}
        self.parameters = saved_parameters(record, family)

    def _table(self, name: str) -> pd.DataFrame:
        """A copy, so that a user's changes to it reach neither the report nor the saved fit."""
        if name not in self._tables:
            with one_thread():
                self._tables[name] = self._source(name)
        return self._tables[name].copy(deep=False)

    @property
    def impact(self) -> pd.DataFrame:
        """By group and trait: the mean and SD, with their intervals."""
        return group_tables.impact(self.parameters, self.estimates)

    @property
    def dif(self) -> pd.DataFrame:
        """By item and group: the differences from the first group, and their effect size."""
        return group_tables.dif(self.parameters, self.estimates)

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

    def require_draws(self) -> None:
        if self.draws.empty:
            raise InputError('This fit has no draws. Fit with estimator = "gibbs" or "nuts".')

    def store(self, folder: Path) -> None:
        """Write the Parquet files that `load` reads."""
        (folder / "stored").mkdir(parents=True)
        for name in STORED_TABLES:
            table = self._table(name)
            if table.index.nlevels > 1 or table.index.dtype == object:
                table = table.set_axis(list(map(str, table.index)))
            table.to_parquet(folder / "stored" / f"{name}.parquet")

    @classmethod
    def load(cls, folder: str | PathLike[str], family: Family | None) -> Self:
        path = Path(folder).expanduser()
        record = read_fit_record(path)
        stored = (path if path.is_dir() else path.parent) / "stored"

        def read(name: str) -> pd.DataFrame:
            file = stored / f"{name}.parquet"
            try:
                return pd.read_parquet(file)
            except OSError, ValueError:
                raise InputError(f"{file} is absent or damaged. Fit again.") from None

        return cls(record, family or find_model(record["model"]).family, read)

"""A study's results: its rows, its measures, and the files that report them."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from simstudy.analysis.cells import Measures
from simstudy.analysis.columns import Policy, Test, check_choice
from simstudy.analysis.digest import Digest
from simstudy.contracts import NUMBERS, StoredStudy
from simstudy.report.headline import headline
from simstudy.report.tables import policy
from simstudy.store import open_study
from simstudy.store.locks import lock
from simstudy.store.outputs import Outputs
lazy from simstudy.report.figures import figure_named
lazy from simstudy.report.files import write_all
lazy from simstudy.report.page import notebook_view


def load(path: str | Path) -> Results:
    """Open the results in a folder, finished or not.

    Parameters
    ----------
    path : the folder that `simstudy.run` wrote.
    """
    path = Path(path).expanduser()
    return Results(open_study(path), path)


def write_outputs(path: Path, *, force: bool = False, **choices: Any) -> Outputs:
    """`Results.write` with these ``choices``, unless the folder's files are up to date."""
    with lock(path, "outputs"):
        results = load(path)
        outputs = Outputs.read(path)
        is_current = outputs.state == _state(results.digest(**choices))
        if force or not is_current or not all((path / file).exists() for file in outputs.files):
            results.write(**choices)
        return Outputs.read(path)


def _state(digest: Digest) -> str:
    """All that the written files depend on."""
    version = metadata.version("simstudy")
    return f"{digest.study.state()} {digest.options} {digest.reference} {version}"


class Results:
    """The stored results of a study, as `simstudy.run` and `simstudy.load` return them.

    Parameters
    ----------
    study : the stored fits.
    path : the folder that `write` writes to.
    """

    def __init__(self, study: StoredStudy, path: str | Path) -> None:
        self.study, self.path = study, Path(path)
        self._latest: tuple[str, Digest] | None = None
        self._written: Policy = "include"

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """One row per fit and parameter. Failed fits have none, and appear in `fits`."""
        chunks = list(self.study.estimate_chunks())
        columns = [*self.study.factors, "replication", "method", "group", "parameter", *NUMBERS]
        table = pd.concat(chunks, ignore_index=True) if chunks else pd.DataFrame(columns=columns)
        failures = bool(self.study.progress()["failed"].any())
        table.attrs = {"factors": list(self.study.factors), "omits_failed_fits": failures}
        return table

    @cached_property
    def fits(self) -> pd.DataFrame:
        """One row per finished fit, with its status, time, diagnostics and any error."""
        return self.study.fits()

    def digest(
        self,
        unconverged: Policy = "include",
        *,
        where: Mapping[str, Any] | None = None,
        reference: str | None = None,
        null: float = 0.0,
        test: Test = "interval",
    ) -> Digest:
        """What tables and figures are made from. The latest is kept, so they share one pass."""
        choices = repr((unconverged, where, reference, null, test))
        if self._latest is None or self._latest[0] != choices:
            options = {"unconverged": unconverged, "null": null, "test": test}
            self._latest = choices, Digest.of(self.study, where, reference, **options)
        return self._latest[1]

    def summary(
        self,
        unconverged: Policy = "include",
        *,
        by: str = "group",
        measures: Measures | None = None,
        **choices: Any,
    ) -> pd.DataFrame:
        """Measures with their Monte Carlo SEs, by condition and method.

        Parameters
        ----------
        unconverged : "include" or "exclude". Leaving such fits out selects easy data.
        by : "group" or "parameter".
        measures : names of built-in measures, and functions of your own.
        **choices : ``where`` has one level, or a list of levels, of some factors or of "method".
            ``reference``, ``null`` and ``test`` are as in `simstudy.performance`.
        """
        check_choice("by", by, ("group", "parameter"))
        study = self.digest(unconverged, **choices)
        usual = by == "group" and measures is None
        table = study.summary if usual else study.measured(measures, by == "parameter")
        return study.grid.named(table)

    def contrasts(
        self, *, measures: str | Iterable[str] | None = None, **choices: Any
    ) -> pd.DataFrame:
        """Each method's measures minus the reference method's, paired by data set.

        Parameters
        ----------
        measures : names of built-in measures.
        **choices : ``unconverged``, and the choices of `summary`.
        """
        study = self.digest(**choices)
        return study.grid.named(study.contrasts if measures is None else study.contrasted(measures))

    def variation(self, *, measures: Measures | None = None, **choices: Any) -> pd.DataFrame:
        """The share of each measure's variation that each factor and interaction explains.

        Parameters
        ----------
        measures : as in `summary`.
        **choices : ``unconverged``, and the choices of `summary`.
        """
        study = self.digest(**choices)
        if measures is None:
            return study.variation.copy()
        return study.variation_of(study.measured(measures, by_parameter=False))

    def headline(self, unconverged: Policy | None = None) -> pd.DataFrame:
        """The main measures as text that fits a terminal.

        Parameters
        ----------
        unconverged : as in `summary`. By default that of the latest `write`, so that the two agree.
        """
        return headline(self.digest(unconverged or self._written))

    def figure(self, name: str, **options: Any) -> Figure:
        """A matplotlib figure with a ``caption``.

        Parameters
        ----------
        name : a figure of `simstudy.report.figures`, or any measure.
        **options : that figure's keywords, ``unconverged``, and the choices of `summary`.
        """
        return figure_named(name)(self, **options)

    def write(
        self,
        unconverged: Policy = "include",
        *,
        reference: str | None = None,
        null: float = 0.0,
        test: Test = "interval",
    ) -> list[Path]:
        """Write ``summary.csv``, the tables, the figures and ``report.html`` into the folder.

        Parameters
        ----------
        unconverged, reference, null, test : as in `simstudy.performance`.
        """
        study = self.digest(unconverged, reference=reference, null=null, test=test)
        _ = study.summary  # before the plotting libraries load, so their memory is not added to it

        self.path.mkdir(parents=True, exist_ok=True)
        Outputs(files=Outputs.read(self.path).files).save(self.path)  # outdated until all are done
        paths = write_all(study, self.path)
        self._written = unconverged
        table = headline(study)
        Outputs(
            state=_state(study),
            files=[path.relative_to(self.path).as_posix() for path in paths],
            headline=[list(map(str, table.columns)), *table.to_numpy().tolist()],
            caption=table.attrs["caption"],
        ).save(self.path)
        return paths

    def __repr__(self) -> str:
        study = self.digest(self._written)
        size = f"conditions: {len(study.grid):,}, methods: {len(study.grid.methods)}"
        return f"<Results {study.title!r} in {self.path} ({size}). {policy(study)}>"

    def _repr_html_(self) -> str:
        return notebook_view(self.digest(self._written))

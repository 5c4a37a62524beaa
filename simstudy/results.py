"""A study's results: its rows, its measures, and the files that report them."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from simstudy.analysis.cells import Measures
from simstudy.analysis.columns import Policy, Test, check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.grid import ConditionGrid
from simstudy.contracts import NUMBERS, StoredStudy
from simstudy.design.identity import plain
from simstudy.report.headline import WIDTH, headline, sections
from simstudy.report.solutions import solutions_table
from simstudy.report.tables import policy
from simstudy.store import open_study
from simstudy.store.locks import lock
from simstudy.store.outputs import Outputs
lazy from simstudy.report.figures import figure_named
lazy from simstudy.report.files import write_all
lazy from simstudy.report.findings import findings
lazy from simstudy.report.page import notebook_view


def load(path: str | Path) -> Results:
    """Open the results in a folder, finished or not.

    Parameters
    ----------
    path : the folder that `simstudy.run` wrote.
    """
    path = Path(path).expanduser()
    return Results(open_study(path), path)


def write_outputs(path: Path, choices: Mapping[str, Any] | None = None) -> Outputs:
    """`Results.write` with these choices. Without any, only outdated files are written again.

    They then keep the choices that they were last written with.
    """
    with lock(path, "outputs"):
        results, outputs = load(path), Outputs.read(path)
        if choices is None:
            choices = _lasting_choices(outputs, results.study)
            is_current = outputs.state == _state(results.digest(**choices))
            if is_current and all((path / file).exists() for file in outputs.files):
                return outputs
        results.write(**choices)
        return Outputs.read(path)


def _lasting_choices(outputs: Outputs, study: StoredStudy) -> dict[str, Any]:
    """Those that no later edit of the design has replaced, or made void."""
    report = study.manifest["design"].get("report", {})
    choices = {
        k: v for k, v in outputs.choices.items() if report.get(k) == outputs.overruled.get(k)
    }
    families = [variant["method"] for variant in study.manifest.get("variants", {}).values()]
    if choices.get("reference") not in (*study.methods, *families):
        choices.pop("reference", None)
    return choices


def _state(digest: Digest) -> str:
    """All that the written files depend on."""
    version = metadata.version("simstudy")
    choices = f"{digest.options} {digest.reference} {digest.report.get('measures')}"
    return f"{digest.study.state()} {choices} {version}"


def _given(**choices: Any) -> dict[str, Any]:
    return {key: value for key, value in choices.items() if value is not None}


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
        self._written: dict[str, Any] = {}

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """One row per fit and parameter. Failed fits have none, and appear in `fits`."""
        chunks = list(self.study.estimate_chunks())
        columns = [*self.study.factors, "replication", "method", "group", "parameter", *NUMBERS]
        table = pd.concat(chunks, ignore_index=True) if chunks else pd.DataFrame(columns=columns)
        table = self._grid.with_options(table)
        failures = bool(self.study.progress()["failed"].any())
        table.attrs = {"factors": list(self.study.factors), "omits_failed_fits": failures}
        return table

    @cached_property
    def fits(self) -> pd.DataFrame:
        """One row per finished fit, with its status, time, diagnostics and any error."""
        return self._grid.with_options(self.study.fits())

    @cached_property
    def solutions(self) -> pd.DataFrame:
        """What ``[solve]`` found, with its 95% interval, by the other factors, method and group."""
        return solutions_table(self.digest())

    @cached_property
    def findings(self) -> list[str]:
        """The sentences that open the report, the most important first."""
        return [finding.text for finding in findings(self.digest(**self._written))]

    @cached_property
    def _grid(self) -> ConditionGrid:
        return ConditionGrid.of(self.study, self.study.progress())

    def digest(
        self,
        unconverged: Policy | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        reference: str | None = None,
        null: float | None = None,
        test: Test | None = None,
        alpha: float | None = None,
        measures: str | Iterable[str] | None = None,
    ) -> Digest:
        """What tables and figures are made from. The latest is kept, so they share one pass."""
        choices = _given(unconverged=unconverged, reference=reference, null=null, test=test)
        choices |= _given(alpha=alpha, measures=measures)
        if self._latest is None or self._latest[0] != repr((where, choices)):
            self._latest = repr((where, choices)), Digest.of(self.study, where, **choices)
        return self._latest[1]

    def summary(
        self,
        unconverged: Policy | None = None,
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
        **choices : ``where`` has one level, or a list of levels, of some factors, of varied
            options or of "method". ``reference``, ``null``, ``test`` and ``alpha`` are as in
            `simstudy.performance`. The design's ``[report]`` gives their defaults.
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
        return headline(self.digest(**self._written | _given(unconverged=unconverged)))

    def figure(self, name: str, **options: Any) -> Figure:
        """A matplotlib figure with a ``caption``.

        Parameters
        ----------
        name : a figure of `simstudy.report.figures`, or any measure.
        **options : that figure's keywords, ``labels``, ``unconverged``, and the choices of
            `summary`. A measure's figure takes ``groups``, ``x``, ``color``, ``rows`` and
            ``columns``.
        """
        return figure_named(name)(self, **options)

    def write(
        self,
        unconverged: Policy | None = None,
        *,
        reference: str | None = None,
        null: float | None = None,
        test: Test | None = None,
        alpha: float | None = None,
        measures: str | Iterable[str] | None = None,
    ) -> list[Path]:
        """Write ``summary.csv``, the tables, the figures and ``report.html`` into the folder.

        What is given here overrules the design's ``[report]``, and later runs keep it.

        Parameters
        ----------
        unconverged, reference, null, test, alpha : as in `simstudy.performance`.
        measures : the names of those that the tables and figures show.
        """
        choices = _given(unconverged=unconverged, reference=reference, null=null, test=test)
        choices |= _given(alpha=alpha, measures=measures)
        study = self.digest(**choices)
        choices = plain({key: study.report[key] for key in choices})
        _ = study.summary  # before the plotting libraries load, so their memory is not added to it

        self.path.mkdir(parents=True, exist_ok=True)
        replace(Outputs.read(self.path), state="").save(self.path)  # outdated until all are done
        found = findings(study)
        paths = write_all(study, self.path, found)
        self._written, self.findings = choices, [finding.text for finding in found]
        tables, caption = sections(study)
        warnings = [finding.text for finding in found if finding.is_warning]
        Outputs(
            state=_state(study),
            files=[path.relative_to(self.path).as_posix() for path in paths],
            headline=[row for t in tables for row in (list(t), *t.to_numpy().tolist(), [])],
            caption="\n".join(textwrap.fill(text, WIDTH) for text in (caption, *warnings)),
            choices=choices,
            overruled={key: study.design.get("report", {}).get(key) for key in choices},
        ).save(self.path)
        return paths

    def __repr__(self) -> str:
        study = self.digest(**self._written)
        size = f"conditions: {len(study.grid):,}, methods: {len(study.grid.methods)}"
        return f"<Results {study.title!r} in {self.path} ({size}). {policy(study)}>"

    def _repr_html_(self) -> str:
        return notebook_view(self.digest(**self._written))

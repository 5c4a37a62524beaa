"""``report.html``: the findings, the study in ADEMP order, its failures and its provenance."""

import json
import shlex
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import MEASURES
from simstudy.report import methods
from simstudy.report.choices import with_values
from simstudy.report.findings import Finding
from simstudy.report.formats import BLANK, rounded, shortened
from simstudy.report.headline import headline
from simstudy.report.html import Picture, render
from simstudy.report.tables import Table, policy

MOST_RUNS = 20
LEADING_FIGURES = 2


def report_page(
    study: Digest,
    folder: Path,
    tables: Sequence[Table],
    pictures: Mapping[str, Picture],
    findings: Sequence[Finding] = (),
) -> str:
    """The first of the ``pictures`` go with the findings."""
    health, runs = study.health, study.study.manifest.get("runs", [])
    shown_runs = f" (the last {MOST_RUNS} follow)" if len(runs) > MOST_RUNS else ""
    return render(
        "study.html",
        title=study.title,
        totals=study.totals,
        policy=policy(study),
        remarks=study.study.remarks(),
        findings=findings,
        leading=[name for name in pictures if name != "convergence"][:LEADING_FIGURES],
        pictures=pictures,
        tables=tables,
        aims=methods.aims(study),
        design_in_words=methods.design_in_words(study),
        data=methods.data_settings(study),
        estimands=_estimands(study),
        methods=methods.method_settings(study),
        run_times=methods.run_times(study),
        analysis=methods.analysis_in_words(study, with_values(study.summary, list(MEASURES))),
        errors=_messages(study, folder, health.errors),
        warnings=_messages(study, folder, health.warnings),
        worst=_listed(
            study, folder, health.worst, rhat_max=("R-hat", ".3f"), ess_bulk_min=("ESS", ".0f")
        ),
        outliers=_listed(
            study, folder, study.outliers, group=("Group", ""), error=("Error", ".1f")
        ),
        provenance={
            "Seed": study.design.get("seed", BLANK),
            "Runs": f"{len(runs):,}{shown_runs}",
            "Report made by": f"simstudy {metadata.version('simstudy')}",
        },
        runs=[_run(run) for run in runs[-MOST_RUNS:]],
        design=json.dumps(study.design, indent=2, ensure_ascii=False),
    )


def notebook_view(study: Digest) -> str:
    table = headline(study)
    caption = " ".join([table.attrs["caption"], *study.study.remarks()])
    return render("notebook.html", title=study.title, policy=caption, headline=table)


def _estimands(study: Digest) -> pd.DataFrame:
    rows = []
    for group, sample in list(study.sample.groupby("group", sort=False))[:100]:
        names, truth = sample["parameter"].unique(), sample["truth"].dropna()
        ends = dict.fromkeys(rounded(float(end))[0] for end in (truth.min(), truth.max()))
        values = " to ".join(ends) if len(truth) else "none: an outcome"
        if (sample.groupby(["condition", "method", "parameter"])["truth"].std() > 1e-9).any():
            values += ", varying by replication"
        listed = ", ".join(names if len(names) <= 3 else [names[0], "…", names[-1]])
        rows.append((group, study.groups.loc[group, "parameters"], listed, values))
    return pd.DataFrame(rows, columns=["Group", "Parameters", "Names", "True values"])


def _replay(study: Digest, folder: Path, fit_id: str) -> str:
    """A study defined in Python has no design file for the command to find its code by."""
    if study.study.manifest.get("design_folders") == []:
        return f"simstudy.replay({str(folder)!r}, {fit_id!r}, study=study)"
    return shlex.join(["simstudy", "replay", str(folder), fit_id])


def _messages(study: Digest, folder: Path, examples: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "fits": fit["fits"],
            "method": fit["method"],
            "message": shortened(fit["message"], 500),
            "condition": study.describe(fit["condition"]),
            "replay": _replay(study, folder, fit["fit_id"]),
            "traceback": trace[-4000:] if isinstance(trace := fit.get("traceback"), str) else "",
        }
        for fit in examples.to_dict("records")
    ]


def _listed(
    study: Digest, folder: Path, fits: pd.DataFrame, **forms: tuple[str, str]
) -> pd.DataFrame:
    """Some fits with their commands, and the named columns, each with a title and a format."""
    if fits.empty:
        return pd.DataFrame()
    columns = {
        "Condition": [study.describe(condition) for condition in fits["condition"]],
        "Method": list(fits["method"]),
        "Status": list(fits["status"]),
        **{
            title: ["" if pd.isna(value) else format(value, form) for value in fits[name]]
            for name, (title, form) in forms.items()
        },
        "Replay": [_replay(study, folder, fit_id) for fit_id in fits["fit_id"]],
    }
    return pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)})


def _run(run: Mapping[str, Any]) -> dict[str, str]:
    facts = {
        name: methods.as_written(value)
        for name, value in run.items()
        if name not in ("id", "machines", "variables")
    }
    facts = {name.replace("_", " "): text for name, text in facts.items()}
    for number, machine in enumerate(run.get("machines", []), 1):
        differences = {k: v for k, v in machine.items() if v is not None and v != run.get(k)}
        facts[f"machine {number}"] = methods.as_written(differences)
    return facts

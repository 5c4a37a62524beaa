"""The commands for real answers: `fit`, `compare` and `score`."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

import simstudy
from simstudy.cli.printing import complain, show, show_table
from simstudy.contracts import InputError
lazy from simstudy.cli.fit_progress import showing_progress
lazy from simstudy.execution.devices import check_device, device_environment
lazy from simstudy.questionnaires.messages import keywords_to_flags
lazy from simstudy.questionnaires.reporting.findings import of_comparison
lazy from simstudy.questionnaires.reporting.rounding import criteria_by_model, rounded


def _option(about: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=about, metavar=metavar, show_default=False)


Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A CSV, TSV, Excel, SPSS, Stata or R file of answers."),
]
Folder = Annotated[Path, _option("The folder for the results.", "DIR")]
Traits = Annotated[
    list[str] | None,
    _option("A trait and its columns: A=1-10, A=A1,A2,A3, A=A1:A5 or 'A=A*'.", "NAME=ITEMS"),
]
Models = Annotated[
    list[str] | None,
    _option(
        "cmggum; ggum for each trait by itself; rating-scale-ggum, hyperbolic-cosine; rasch, 2pl, "
        "3pl, graded, gpcm; ogive-unidimensional, ogive-multi-unidimensional, ogive-additive, "
        "ogive-hierarchical-1 or ogive-hierarchical-2. `compare` takes several.",
        "NAME",
    ),
]
Codes = Annotated[
    list[str] | None, _option("The scale, such as 1-5, or ITEMS=1-3 for some items.", "LOW-HIGH")
]
Missing = Annotated[list[str] | None, _option("Codes for no answer, such as 99,-9.", "CODES")]
Labels = Annotated[
    list[str] | None, _option("Labelled answers from lowest to highest, with commas.", "LABELS")
]
Reverse = Annotated[
    list[str] | None,
    _option("Items whose scale runs the other way, such as q3,q7, or auto.", "ITEMS"),
]
Group = Annotated[str | None, _option("The column of the persons' groups.", "COLUMN")]
Reference = Annotated[str | None, _option("The group that sets the scale.", "GROUP")]
Covariates = Annotated[list[str] | None, _option("A column that predicts the traits.", "COLUMN")]
Dif = Annotated[
    list[str] | None,
    _option("Items that may differ between groups; all (the default) or none.", "ITEMS"),
]
Long = Annotated[
    str | None,
    _option("For one answer a row: the columns of the person, item and response.", "ID,ITEM,RESP"),
]
Id = Annotated[str | None, _option("The column that names the persons.", "COLUMN", "--id")]
Header = Annotated[
    bool | None, _option("Whether the first row holds names.", None, "--header/--no-header")
]
Sheet = Annotated[
    str | None, _option("The sheet of a workbook, or the table in an R file.", "NAME")
]
Overwrite = Annotated[bool, _option("Replace results for other answers.", None, "--overwrite")]
Estimator = Annotated[str | None, _option("gibbs (the default), nuts or map.", "NAME")]
Priors = Annotated[str | None, _option("default, paper, or a TOML table as in a design.")]
Identification = Annotated[str | None, _option("unit-variance (the default) or marker.", "NAME")]
Slopes = Annotated[str | None, _option("A number, or a TOML table: '{ A1 = 1, B1 = 0.4 }'.")]
Weights = Annotated[str | None, _option("Of hierarchical 2's composite: '[0.4, 0.6]'.", "LIST")]
Correlate = Annotated[
    bool | None,
    _option("Free the additive model's general–specific ones.", None, "--general-correlations"),
]
Anchors = Annotated[
    list[str] | None, _option("Items to lie on the positive side; -ITEM for the negative.", "ITEMS")
]
Level = Annotated[float | None, _option("Of the intervals; 0.95 by default.")]
MinEss = Annotated[int | None, _option("Sample until every ESS is this large; 400 by default.")]
MaxDraws = Annotated[int | None, _option("The most draws for each chain.")]
Nodes = Annotated[int | None, _option("The size of the estimator's grid.")]
Reach = Annotated[float | None, _option("The reach of that grid, in SDs.")]
Warmup = Annotated[int | None, _option("Warm-up steps of nuts.")]
Accept = Annotated[float | None, _option("The acceptance rate that nuts aims for.")]
Device = Annotated[str | None, _option("By default, cpu.", "cpu|gpu")]
Seed = Annotated[int | None, _option("1 by default.")]


def _fitting_command(run: Callable[[list[str], dict[str, Any]], None]) -> Any:
    """`fit` and `compare` take the same arguments."""

    def command(
        context: typer.Context,
        data: Data,
        out: Folder,
        trait: Traits = None,
        model: Models = None,
        codes: Codes = None,
        missing: Missing = None,
        labels: Labels = None,
        reverse: Reverse = None,
        long: Long = None,
        id: Id = None,
        header: Header = None,
        sheet: Sheet = None,
        group: Group = None,
        reference: Reference = None,
        covariate: Covariates = None,
        dif: Dif = None,
        estimator: Estimator = None,
        priors: Priors = None,
        identification: Identification = None,
        fixed_slopes: Slopes = None,
        weights: Weights = None,
        general_correlations: Correlate = None,
        anchors: Anchors = None,
        level: Level = None,
        min_ess: MinEss = None,
        max_draws: MaxDraws = None,
        nodes: Nodes = None,
        reach: Reach = None,
        warmup: Warmup = None,
        target_accept: Accept = None,
        seed: Seed = None,
        device: Device = None,
        overwrite: Overwrite = False,
    ) -> None:
        os.environ.update(device_environment(check_device(device or "cpu")))
        arguments = _arguments(context.params)
        run(arguments.pop("model", []), arguments)

    command.__name__ = run.__name__.lstrip("_")
    command.__doc__ = run.__doc__
    return command


def _fit(models: list[str], arguments: dict[str, Any]) -> None:
    """Fit a model to real answers, and write its estimates, scores and report."""
    if len(models) > 1:
        raise InputError("`fit` takes one model. For several, use `simstudy compare`.")
    result = _call(simstudy.fit, arguments | ({"model": models[0]} if models else {}))
    _show_frame(result.estimates)
    _show_frame(result.correlations)  # which a long table of estimates would cut off
    _show_frame(result.impact)
    _show_frame(
        result.dif.loc[:, ~result.dif.columns.astype(str).str.endswith(("_lower", "_upper"))]
    )
    _conclude(result.findings, arguments["out"], result.converged)


def _compare(models: list[str], arguments: dict[str, Any]) -> None:
    """Fit several models to real answers, and rank them."""
    try:
        result = _call(simstudy.compare, arguments | ({"models": models} if models else {}))
    except KeyboardInterrupt:
        complain("Interrupted.")
        os._exit(130)  # Python's own exit would abort on the threads that are inside compiled code
    for table in (criteria_by_model(result.table), result.reliability, result.correlations):
        _show_frame(table)
    _conclude(of_comparison(result), arguments["out"], result.table["converged"].all())


fit = _fitting_command(_fit)
compare = _fitting_command(_compare)


def score(
    context: typer.Context,
    data: Data,
    items: Annotated[
        Path, _option("A fit's folder, a GGUM2004 item file or a table.", "FIT_DIR_OR_FILE")
    ],
    out: Annotated[Path, _option("The CSV file to write.", "FILE")],
    model: Annotated[str | None, _option("What a table's items are; ggum by default.")] = None,
    columns: Annotated[str | None, _option("The items' columns, in order.", "ITEMS")] = None,
    codes: Codes = None,
    missing: Missing = None,
    labels: Labels = None,
    reverse: Reverse = None,
    long: Long = None,
    id: Id = None,
    header: Header = None,
    sheet: Sheet = None,
    overwrite: Annotated[bool, _option("Replace any file.", None, "--overwrite")] = False,
) -> None:
    """Score new respondents with known items."""
    _call(simstudy.score, _arguments(context.params))
    show(f"\nWritten: {out}")


def _arguments(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the Python functions take them."""
    given = {name: value for name, value in flags.items() if value not in (None, (), [])}
    if traits := given.pop("trait", None):
        given["traits"] = {}
        for name, equals, items in (trait.partition("=") for trait in traits):
            if not equals:
                raise InputError(f"Write --trait as NAME=ITEMS, such as A=1-10, not `{name}`.")
            if name in given["traits"]:
                raise InputError(f"Trait {name} is given twice. List its items once, with commas.")
            given["traits"][name] = items
    if "codes" in given:
        parts = (text.rpartition("=") for text in given["codes"])
        given["codes"] = {items or "*": scale for items, _, scale in parts}
    for name in given.keys() & {"missing", "anchors"}:
        given[name] = [word.strip() for word in ",".join(given[name]).split(",")]
    for name in given.keys() & {"reverse", "dif"}:
        given[name] = ",".join(given[name])
    if covariates := given.pop("covariate", None):
        given["covariates"] = list(covariates)
    if len(given.get("labels", ())) == 1:  # repeating the flag lets labels hold commas
        given["labels"] = given["labels"][0]
    for name in given.keys() & {"priors", "fixed_slopes", "weights"}:
        if not given[name].isalpha():
            try:
                given[name] = tomllib.loads(f"value = {given[name]}")["value"]
            except tomllib.TOMLDecodeError as error:
                flag = name.replace("_", "-")
                raise InputError(f"Write --{flag} as in a design file: {error}.") from None
    return given


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        with showing_progress() as display:
            return function(tell=lambda text: display.tell(keywords_to_flags(text)), **arguments)
    except InputError as error:
        raise InputError(keywords_to_flags(str(error)), error.key) from None


def _show_frame(table: pd.DataFrame) -> None:
    if len(table):
        table = table.dropna(axis=1, how="all")
        show()
        show_table(table.columns, rounded(table).to_numpy().tolist())


def _conclude(findings: Mapping[str, str], folder: Path, converged: bool) -> None:
    show("".join(f"\n{topic}: {text}" for topic, text in findings.items()))
    show(f"\nWritten: {Path(folder) / 'report.html'}, and the tables beside it.")
    if not converged:
        raise typer.Exit(1)

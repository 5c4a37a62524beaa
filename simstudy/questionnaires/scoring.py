"""Scoring new respondents with a fit or with known items. This loads no JAX."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contracts import InputError
from simstudy.irt.assessment.scoring import (
    averaged_means,
    posterior_means,
    posterior_modes,
    score_columns,
    with_item_error,
)
from simstudy.irt.catalogue import DEFAULT_MODEL, MODELS, find_model, related_models
from simstudy.irt.data import MISSING
from simstudy.irt.io.item_files import FIT_FILE, ItemBank, read_item_bank
from simstudy.irt.io.item_tables import from_sheet
from simstudy.irt.io.responses import Questionnaire, read_answers
from simstudy.irt.io.responses.cautions import REVERSED, reversed_items
from simstudy.irt.io.responses.options import AnswerSource, with_binary_codes
from simstudy.irt.io.sheets import NOT_TEXT, from_frame
from simstudy.irt.items.family import Family
from simstudy.irt.naming import draws_from_columns
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.correlated import Uncorrelated
from simstudy.irt.populations.regression import LatentRegression
from simstudy.irt.quadrature.arrays import one_thread
from simstudy.questionnaires.fit_tables import FitTables
from simstudy.questionnaires.folders import check_writable
from simstudy.questionnaires.messages import Tell, give_cautions
from simstudy.report.formats import write_csv

NO_DRAWS = {
    "No draws": "The fit's stored/draws.parquet is absent or damaged, so the SEs leave out the "
    "error in its items and are too small. Score with the whole folder that `fit` wrote."
}


def score(
    data: AnswerSource,
    items: FitTables | str | PathLike[str] | pd.DataFrame,
    *,
    model: str | Family | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    tell: Tell | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """EAP and MAP scores with their SEs, a row per person.

    Parameters
    ----------
    data : a DataFrame, or the path of a CSV, TSV, Excel, SPSS, Stata or R file.
    items : a `Fit`, the folder of one, a GGUM2004 item file, or a table of items. Only a fit says
        how the traits are distributed; otherwise they are independent and standard normal. A
        sampler's fit also gives the items' uncertainty, which the EAP scores and all SEs allow for.
    model : what a table of items describes, if not the GGUM. For a fit's folder, the `Family` that
        was fitted, if it is not a built-in one.
    out : a CSV file to write. Earlier scores are replaced.
    overwrite : replace any other file of that name too, except an input.
    tell : is given the account of the reading, such as ``print``. Without it, each sign of a
        mistake in the answers raises a warning.
    columns : the items' columns in the items' order, where their names differ.
    codes, missing, labels, reverse, long, id, header, sheet : as for `fit`. A fit supplies the
        first five, unless they are given.
    """
    if not isinstance(items, FitTables | pd.DataFrame):
        path = Path(items).expanduser()
        if path.is_dir() or path.suffix.lower() == ".json":
            items = FitTables.load(path, find_model(model).family if model else None)
    if isinstance(items, FitTables):
        if isinstance(model, str) and model != items.record["model"]:
            raise InputError(
                f"This is a fit of `{items.record['model']}`, not `{model}`. Remove `model=`, or "
                "name that model's fit.",
                "model",
            )
        if not items.converged:
            raise InputError(
                "This fit has not converged, so its items may be far off. Its report says why; "
                "fit it again before scoring with it.",
                "items",
            )
        parameters = items.parameters
        saved = items.record["coding"]
    else:
        parameters = _from_table(items, model or DEFAULT_MODEL)
        saved = None
        reading = with_binary_codes(reading, [parameters.family])
    target = None if out is None else _claim(Path(out).expanduser(), overwrite, data, items)
    read = read_answers(data, parameters.structure, saved, **reading)
    cautions = _cautions(read, parameters)
    draws = None
    if isinstance(items, FitTables):
        try:
            draws = _saved_draws(items)
        except InputError:  # as when fit.json was copied by itself
            cautions = cautions | NO_DRAWS
    if tell:
        notes = list(read.notes)
        if saved is None:
            notes.append("The traits are taken as independent N(0, 1).")
        if draws is None:
            notes.append("The items are taken as known, so the SEs leave out any error in them.")
        tell("\n  ".join(["Read the answers:", *notes]))
    give_cautions(cautions.items(), tell, stacklevel=2)
    answers, background = read.responses.values, read.responses.background
    with one_thread():
        means = posterior_means(parameters, answers, background)
        modes = posterior_modes(parameters, answers, background)
        if draws is not None:
            averaged = averaged_means(parameters, draws, answers, means, background)
            modes = with_item_error(modes, means, averaged)
            means = averaged
    table = score_table(read, score_columns(parameters.abilities, means, modes))
    if target:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_csv(with_rows(table), target)
    return table


def _saved_draws(fit: FitTables) -> Parameters | None:
    """A sampler's draws as one chain."""
    if "draws" not in fit.record["details"]:
        return None
    entry = MODELS.get(fit.record["model"]) or find_model(fit.parameters.family)
    options = {key: value for key, value in fit.record["options"].items() if value is not None}
    population = entry.population.for_test(fit.parameters.structure, options)
    if not fit.record["correlated"] and population.has_free_covariance:
        population = Uncorrelated(population.traits)
    population = LatentRegression.around(population, fit.parameters.structure)
    return draws_from_columns(fit.draws, fit.parameters, population)


def _cautions(read: Questionnaire, parameters: Parameters) -> dict[str, str]:
    """New respondents may be few or alike, so only clearly reversed items are named."""
    if parameters.family.unfolding:
        return read.cautions
    text = reversed_items(read.responses, parameters.members, read.reversed, only_clear=True)
    return read.cautions | ({REVERSED: text} if text else {})


def _from_table(items: str | PathLike[str] | pd.DataFrame, model: str | Family) -> Parameters:
    entry = find_model(model)
    family, population = entry
    if not entry.is_normal or (population.has_general and not family.has_general_slope):
        raise InputError(
            f"A table of items does not say how the abilities of `{model}` relate. Name the "
            "folder of a saved fit.",
            "model",
        )
    parameters = _read_table(items, family)
    population.check_test(parameters.structure, str(model))
    for name, (other, _) in related_models(family):
        if other.without_general is family and _reads_as(items, other):
            raise InputError(
                f"These items have general slopes, which `{model}` would ignore. Use `{name}`.",
                "model",
            )
    structure = population.fitted_test(parameters.structure)
    identity = np.eye(len(structure.traits) + family.has_general_slope)
    return replace(parameters, structure=structure, covariance=identity)


def _read_table(items: str | PathLike[str] | pd.DataFrame, family: Family) -> Parameters:
    if not isinstance(items, pd.DataFrame):
        return read_item_bank(items, family).parameters
    sheet = from_frame(items.reset_index() if items.index.name else items, "the table of items")
    return ItemBank.from_table(family, *from_sheet(sheet, family)).parameters


def _reads_as(items: str | PathLike[str] | pd.DataFrame, family: Family) -> bool:
    try:
        _read_table(items, family)
    except InputError:
        return False
    return True


def score_table(read: Questionnaire, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    answered = (read.responses.values != MISSING).sum(1)
    return read.persons.assign(answered=answered, **columns)


def with_rows(scores: pd.DataFrame) -> pd.DataFrame:
    """Scores for a file, with their index as a first column."""
    names = [name or "row" for name in scores.index.names]
    return scores.reset_index(names=names, allow_duplicates=True)


def _claim(file: Path, overwrite: bool, *inputs: Any) -> Path:
    """Scores replace only earlier scores, unless asked, and never their own input."""
    check_writable(file.parent)
    if file.is_dir() or file.suffix.lower() in (*NOT_TEXT, ".parquet", ".json"):
        raise InputError(f"Scores are written as CSV. Name a .csv file, not {file}.", "out")
    if file.is_file() and file.stat().st_size:
        paths = [Path(path).expanduser() for path in inputs if isinstance(path, str | PathLike)]
        if any(path.exists() and path.samefile(file) for path in paths):
            raise InputError(f"{file} is an input. Write the scores to another file.", "out")
        with file.open("rb") as earlier:
            ours = b'"answered","eap' in earlier.readline(10_000)
        in_a_fit = file.name == "scores.csv" and file.with_name(FIT_FILE).exists()
        if (in_a_fit or not ours) and not overwrite:
            raise InputError(
                f"{file} exists, and `score` did not write it. Choose another name, or replace it "
                "with `overwrite=`.",
                "out",
            )
    return file

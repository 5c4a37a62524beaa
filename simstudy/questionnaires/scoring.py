"""Scoring new respondents with a fit or with known items. This loads no JAX."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.abilities import as_one_trait, check_subtests, with_composite
from simstudy.irt.assessment.lattice import one_thread
from simstudy.irt.assessment.scoring import (
    averaged_means,
    posterior_means,
    posterior_modes,
    score_columns,
    with_item_error,
)
from simstudy.irt.build import find_family
from simstudy.irt.data import MISSING
from simstudy.irt.estimators.results import Draws
from simstudy.irt.io.item_files import ItemBank, read_item_bank
from simstudy.irt.io.item_tables import from_sheet
from simstudy.irt.io.responses import Questionnaire, read_answers
from simstudy.irt.io.responses.cautions import REVERSED, reversed_items
from simstudy.irt.io.responses.coding import RIGHT_OR_WRONG
from simstudy.irt.io.responses.reading import Source
from simstudy.irt.io.sheets import NOT_TEXT, from_frame
from simstudy.irt.items.family import Family
from simstudy.irt.items.ogive import ADDITIVE, LOADING, OGIVE
from simstudy.irt.naming import pair_label
from simstudy.irt.parameters import Parameters
from simstudy.questionnaires.fits import Fit, load_fit, with_rows
from simstudy.questionnaires.folders import check_writable
from simstudy.questionnaires.messages import Tell, give_cautions

NO_DRAWS = {
    "No draws": "The fit's stored/draws.parquet is absent or damaged, so the SEs leave out the "
    "error in its items and are too small. Score with the whole folder that `fit` wrote."
}


def score(
    data: Source,
    items: Fit | str | PathLike[str] | pd.DataFrame,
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
    items : a `Fit`, the folder of one, a GGUM2004 item file, or a table of items. Only a fit says
        how the traits are distributed; otherwise they are independent and standard normal. A
        sampler's fit also gives the items' uncertainty, which the EAP scores and all SEs allow for.
    model : what a table of items describes, if not the GGUM.
    out : a CSV file to write.
    reading : as for `fit`, and ``columns``: the items' columns, where their names differ. A fit
        supplies its own codes, labels, missing codes and reversed items.
    """
    if not isinstance(items, Fit | pd.DataFrame):
        path = Path(items).expanduser()
        if path.is_dir() or path.suffix.lower() == ".json":
            items = load_fit(path, find_family(model)[0] if model else None)
    if isinstance(items, Fit):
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
        calibration, saved = items.calibration, items.record["coding"]
    else:
        calibration, saved = _from_table(items, model or "ggum"), None
        reading = with_binary_codes(reading, [calibration.family])
    target = None if out is None else _claim(Path(out).expanduser(), overwrite, data, items)
    read = read_answers(data, calibration.structure, saved, **reading)
    cautions, draws = _cautions(read, calibration), None
    if isinstance(items, Fit):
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
    answers = read.responses.values
    with one_thread():
        means, modes = posterior_means(calibration, answers), posterior_modes(calibration, answers)
        if draws is not None:
            averaged = averaged_means(calibration, draws, answers, known=means)
            means, modes = averaged, with_item_error(modes, means, averaged)
    table = score_table(read, score_columns(calibration.abilities, means, modes))
    if target:
        from simstudy.report.formats import write_csv

        target.parent.mkdir(parents=True, exist_ok=True)
        write_csv(with_rows(table), target)
    return table


def _saved_draws(fit: Fit) -> Draws | None:
    """A sampler's draws as one chain. Parameters that have none are fixed at their estimates."""
    if "draws" not in fit.record["details"]:
        return None
    table, calibration = fit.draws, fit.calibration
    structure = calibration.structure
    items = np.tile(calibration.items, (len(table), 1, 1))
    rows = calibration.family.rows(max(structure.categories))
    for row, item in np.ndindex(calibration.items.shape):
        name = rows[row].parameter.label(structure.items[item], rows[row].step)
        if name in table:
            items[:, row, item] = table[name]
    return Draws(items[None], _covariance_draws(fit, table)[None])


def _covariance_draws(fit: Fit, table: pd.DataFrame) -> NDArray:
    """(draws, abilities, abilities), from the reported covariances, correlations or loadings."""
    calibration, model = fit.calibration, fit.record["model"]
    abilities, traits = calibration.abilities, calibration.structure.traits
    covariance = np.tile(calibration.covariance, (len(table), 1, 1))
    for a, b in zip(*np.triu_indices(len(abilities)), strict=True):
        for name in ("rho", "sigma"):  # without `sigma`, variances are 1
            if (label := pair_label(name, abilities, a, b)) in table:
                covariance[:, a, b] = covariance[:, b, a] = table[label]
    if len(abilities) == len(traits):
        return covariance

    if model == "ogive-hierarchical-2":
        mean = calibration.covariance
        weights = np.linalg.solve(mean[:-1, :-1], mean[:-1, -1])
        composite = with_composite(tuple(weights), np.eye(len(traits)))
        return composite @ covariance[:, :-1, :-1] @ composite.T
    # In the other two, the subtests are independent given the general ability.
    if calibration.additive:
        links = covariance[:, :-1, -1]
        residuals = 1 - links**2
    else:
        links = table[[LOADING.label(trait, 0) for trait in traits]].to_numpy(float)
        residuals = np.ones_like(links)
    links = np.column_stack([links, np.ones(len(table))])
    covariance = links[:, :, None] * links[:, None]
    covariance[:, :-1, :-1] += residuals[..., None] * np.eye(len(traits))
    return covariance


def _cautions(read: Questionnaire, calibration: Parameters) -> dict[str, str]:
    """New respondents may be few or alike, so only clearly reversed items are named."""
    if calibration.family.unfolding:
        return read.cautions
    text = reversed_items(read.responses, calibration.members, read.reversed, only_clear=True)
    return read.cautions | ({REVERSED: text} if text else {})


def _from_table(items: str | PathLike[str] | pd.DataFrame, model: str | Family) -> Parameters:
    family, form = find_family(model)
    if form.startswith("hierarchical"):
        raise InputError(
            f"A table of items does not say how the abilities of `{model}` relate. Name the "
            "folder of a saved fit.",
            "model",
        )
    bank = _read_bank(items, family)
    check_subtests(bank.structure, form, str(model))
    if family is OGIVE and _reads_as_additive(items):
        raise InputError(
            f"These items have general slopes, which `{model}` would ignore. Use `ogive-additive`.",
            "model",
        )
    structure = as_one_trait(bank.structure) if form == "single" else bank.structure
    identity = np.eye(len(structure.traits) + family.has_general_slope)
    return Parameters(family, structure, bank.values, identity)


def _read_bank(items: str | PathLike[str] | pd.DataFrame, family: Family) -> ItemBank:
    if isinstance(items, pd.DataFrame):
        names = items.reset_index() if items.index.name else items
        bank = ItemBank(*from_sheet(from_frame(names, "the table of items"), family))
    else:
        bank = read_item_bank(items, family)
    return bank


def _reads_as_additive(items: str | PathLike[str] | pd.DataFrame) -> bool:
    try:
        _read_bank(items, ADDITIVE)
    except InputError:
        return False
    return True


def with_binary_codes(reading: dict[str, Any], families: Iterable[Family]) -> dict[str, Any]:
    """Answers to right-or-wrong items are 0 or 1, unless the user says how else they are coded."""
    stated = any(reading.get(name) is not None for name in ("codes", "labels"))
    binary = any(family.binary for family in families)
    return reading | {"codes": RIGHT_OR_WRONG} if binary and not stated else reading


def score_table(read: Questionnaire, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    answered = (read.responses.values != MISSING).sum(1)
    return read.persons.assign(answered=answered, **columns)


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
        in_a_fit = file.name == "scores.csv" and file.with_name("fit.json").exists()
        if (in_a_fit or not ours) and not overwrite:
            raise InputError(
                f"{file} exists, and `score` did not write it. Choose another name, or replace it "
                "with `overwrite=`.",
                "out",
            )
    return file

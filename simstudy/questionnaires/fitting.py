"""Fitting one or several models to a questionnaire. All input is checked before any fit starts."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from contextvars import Context, copy_context
from importlib import metadata
from itertools import starmap
from multiprocessing.pool import ThreadPool
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contracts import InputError
from simstudy.irt.assessment.lattice import one_thread
from simstudy.irt.assessment.scoring import Scores, score_columns
from simstudy.irt.assessment.tables import Assessment
from simstudy.irt.build import find_family, options_for
from simstudy.irt.checking import unknown
from simstudy.irt.data import MISSING, Responses
from simstudy.irt.estimators.options import ESTIMATORS, Options, SamplerOptions
from simstudy.irt.estimators.progress import Subject, announce, concerning
from simstudy.irt.io.item_files import REVERSING_VERSION, ItemBank
from simstudy.irt.io.responses import Questionnaire, read_responses
from simstudy.irt.io.responses.cautions import REVERSED, reversed_items
from simstudy.irt.io.responses.reading import Reading, Source
from simstudy.irt.io.responses.selection import Columns, listed
from simstudy.irt.items.family import Family
from simstudy.irt.model import Model
from simstudy.irt.priors.description import describe_priors
from simstudy.questionnaires import comparison, fits, folders
from simstudy.questionnaires.comparison import Comparison
from simstudy.questionnaires.fits import Fit
from simstudy.questionnaires.messages import Tell, give_cautions, warn_unconverged
from simstudy.questionnaires.scoring import score_table, with_binary_codes

MIN_PERSONS = 10
SIDE_BY_SIDE = 2_000_000  # answers


def fit(
    data: Source,
    traits: Mapping[str, Columns] | None = None,
    *,
    model: str | Family = "cmggum",
    estimator: str = "gibbs",
    seed: int = 1,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    tell: Tell | None = None,
    **options: Any,
) -> Fit:
    """Fit a model to real answers.

    Parameters
    ----------
    data : a DataFrame, or the path of a CSV, TSV, Excel, SPSS, Stata or R file. A row is a
        person, unless ``long`` is given.
    traits : each trait's columns. Without it, all items measure one trait.
    out : a folder for the tables, the figures and the report.
    tell : is given each line of progress, such as ``print``. Without it, a fit that has not
        converged raises a warning, and so does each of `Fit.cautions`.
    options : how to read the data (``codes``, ``missing``, ``labels``, ``reverse``, ``long``,
        ``id``, ``header``, ``sheet``), and a method's options as in a design file, such as
        ``priors``. ``reverse="q3,q7"`` turns those items' scales, and ``long="id,item,resp"`` names
        the columns of the person, the item and the response in a file with one answer a row.
    """
    job = _Job(data, traits, [model], estimator, seed, options, tell)
    if out is not None:
        folders.claim(Path(out).expanduser(), fits.NAMES, job.digest, overwrite)
    (result,) = job.run().values()
    if out is not None:
        job.tell("Assessing the fit and writing the report.")
        announce("assessing")
        _ = result.criteria, result.estimates
        announce("writing the report")
        result.save(out, overwrite=overwrite)
    return result


def compare(
    data: Source,
    traits: Mapping[str, Columns] | None = None,
    *,
    models: Sequence[str | Family] = ("cmggum", "ggum"),
    estimator: str = "gibbs",
    seed: int = 1,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    tell: Tell | None = None,
    **options: Any,
) -> Comparison:
    """Fit several models to the same answers, and rank them. The arguments are those of `fit`."""
    if isinstance(models, str | Family) or len(models) < 2:
        raise InputError("Name two or more models to compare, or use `fit` for one.", "models")
    job = _Job(data, traits, models, estimator, seed, options, tell)
    if not issubclass(ESTIMATORS[estimator], SamplerOptions):
        raise InputError(
            f"The criteria need posterior draws, and `{estimator}` makes none. Compare with "
            "`gibbs` or `nuts`.",
            "estimator",
        )
    if out is not None:
        folders.claim(Path(out).expanduser(), comparison.names(job.methods), job.digest, overwrite)
    result = Comparison(job.run())
    if out is not None:
        job.tell("Writing the reports.")
        announce("writing the reports")
        result.save(out, overwrite=overwrite)
    return result


class _Job:
    """Answers and methods that have passed every check."""

    def __init__(
        self,
        data: Source,
        traits: Mapping[str, Columns] | None,
        models: Sequence[str | Family],
        estimator: str,
        seed: int,
        options: dict[str, Any],
        tell: Tell | None,
    ) -> None:
        if estimator not in ESTIMATORS:
            raise unknown("estimator", estimator, list(ESTIMATORS), "estimator")
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
            raise InputError(f"The seed is {seed!r}. Give a whole number, 0 or more.", "seed")
        reading = {name: options.pop(name) for name in Reading.model_fields if name in options}
        methods = [ESTIMATORS[estimator].read(options_for(m, models, options)) for m in models]
        reading = with_binary_codes(reading, [find_family(model)[0] for model in models])
        self.seed, self.silent, self.tell = int(seed), tell is None, tell or (lambda _: None)
        self.source = Path(data).name if isinstance(data, str | PathLike) else "a DataFrame"
        self.read = read_responses(data, traits, **reading)
        self.tell("\n  ".join([f"Read {self.source}:", *self.read.notes]))

        # Persons without answers add nothing to the likelihood, so the fit leaves them out.
        values, structure = self.read.responses.values, self.read.responses.structure
        self.answered = (values != MISSING).any(1)
        self.responses = Responses(values[self.answered], structure)
        # Reversing items makes no other answers of them, so that fit may replace an earlier one.
        self.digest = hashlib.sha256(self.read.unreversed()[self.answered].tobytes()).hexdigest()
        self.methods: dict[str, Options] = {}
        self.models: dict[str, Model] = {}
        seen: dict[Any, str] = {}
        for method in methods:
            model, name = method.build(structure), getattr(method.model, "name", method.model)
            twin = seen.get(
                identity := (model.family, model.has_correlations, model.traits, model.general)
            )
            if twin or name in self.methods:
                raise InputError(
                    f"`{twin or name}` and `{name}` are the same model of these items. Name "
                    "different models, and two or more traits if they differ in correlations.",
                    "models",
                )
            seen[identity], self.methods[name], self.models[name] = name, method, model
        if self.answered.sum() < MIN_PERSONS:
            raise InputError(
                f"{self.source} has answers from {self.answered.sum()} persons, and a fit needs "
                f"{MIN_PERSONS} or more. To score a few with known items, use `score`."
            )
        self.cautions = {name: self._cautions(model) for name, model in self.models.items()}
        found = [pair for cautions in self.cautions.values() for pair in cautions.items()]
        give_cautions(found, tell, stacklevel=3)

    def _cautions(self, model: Model) -> dict[str, str]:
        """An unfolding item may fall as others rise. Under a general ability, no item may."""
        cautions = dict(self.read.cautions)
        if not model.family.unfolding:
            home = model.structure.home
            groups = [np.flatnonzero(home == trait) for trait in np.unique(home)]
            groups = [np.arange(len(home))] if model.general else groups
            if text := reversed_items(self.responses, groups, self.read.reversed):
                cautions[REVERSED] = text
        return cautions

    def run(self) -> dict[str, Fit]:
        """Several models are fitted and assessed side by side, where memory allows.

        Models with one posterior share a fit, that of the one with more abilities.
        """
        from simstudy.irt.estimators.runtime import prepare

        prepare("cpu")
        names, groups = list(self.methods), defaultdict(list)
        self.tell(f"Fitting {listed(names)} with {self.methods[names[0]].name}.")
        for name in sorted(names, key=self._effort, reverse=True):
            groups[self.models[name].posterior].append(name)
        # A pool's threads do not inherit the context, which holds any listener to progress.
        tasks = [
            (copy_context(), self._fit, own, number, len(groups))
            for number, own in enumerate(groups.values(), 1)
        ]
        with one_thread():
            if len(groups) == 1 or self.responses.values.size > SIDE_BY_SIDE:
                found = list(starmap(Context.run, tasks))
            else:
                with ThreadPool(min(len(groups), os.cpu_count() or 1)) as pool:
                    found = pool.starmap(Context.run, tasks, 1)
        results = {name: ChainMap(*found)[name] for name in names}
        for result in results.values():
            if self.silent and not result.converged:
                warn_unconverged(result, stacklevel=3)
        return results

    def _effort(self, name: str) -> tuple[int, int]:
        """The longest fits start first, so that no core ends up working alone."""
        return len(self.models[name].rows), len(self.models[name].abilities)

    def _fit(self, names: list[str], number: int, total: int) -> dict[str, Fit]:
        """Models that have one posterior. In a comparison, they are assessed at once."""
        method = self.methods[names[0]]
        with concerning(Subject(names[0], number, total, method)):
            announce("finding starts")
            began = time.perf_counter()
            (fitted,) = method.fit([self.responses], [np.random.default_rng(self.seed)])
            seconds = time.perf_counter() - began
            first = Assessment(fitted, self.responses.values, self.seed)
            if len(self.methods) > 1:
                announce("assessing")
                _ = first.criteria
        shared = {name: first.shared_with(self.models[name]) for name in names[1:]}
        return {
            name: self._result(name, assessment, seconds)
            for name, assessment in ({names[0]: first} | shared).items()
        }

    def _result(self, name: str, assessment: Assessment, seconds: float) -> Fit:
        method, fitted, read = self.methods[name], assessment.fit, self.read
        model = fitted.model
        record = ItemBank(model.structure, fitted.items, fitted.covariance).record(model.family)
        record |= {
            "model": name,
            "correlated": model.has_correlations,
            "estimator": method.name,
            "options": dict(method) | {"identification": model.identification},
            "priors": describe_priors(model),
            "seed": self.seed,
            "converged": fitted.converged,
            "details": dict(fitted.details),
            "seconds": seconds,
            "source": self.source,
            "persons": len(self.answered),
            "answers": self.digest,
            "coding": read.record(),
            "notes": read.notes,
            "cautions": self.cautions[name],
            "versions": {name: metadata.version(name) for name in ("simstudy", "jax", "numpy")},
        }
        if read.reversed:
            record["version"] = REVERSING_VERSION
        return Fit(
            json.loads(json.dumps(record, default=_simple)),
            model.family,
            lambda table: _table(table, assessment, read, self.answered, method.level),
        )


def _table(
    name: str, assessment: Assessment, read: Questionnaire, answered: np.ndarray, level: float
) -> pd.DataFrame:
    """A table of the assessment, with its persons back in their own rows."""
    if name == "estimates":
        return assessment.estimates_with_limits(level)
    table: pd.DataFrame = getattr(assessment, name)
    if name == "pointwise" and not table.empty:
        return table.set_axis(read.persons.index[answered])
    if name != "scores":
        return table
    calibration = assessment.calibration
    sd = calibration.sd[None]
    prior = score_columns(calibration.abilities, *[Scores(0 * sd, sd)] * 2)
    columns = {name: np.repeat(value, len(answered)) for name, value in prior.items()}
    for column, values in columns.items():
        values[answered] = table[column]
    return score_table(read, columns)


def _simple(value: Any) -> Any:
    """What JSON holds in place of an array or a `Family`."""
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "name", str(value))

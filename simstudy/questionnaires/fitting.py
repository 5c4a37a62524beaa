"""Fitting one or several models to a questionnaire. All input is checked before any fit starts."""

import hashlib
import json
import os
import time
import warnings
from collections import defaultdict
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

from simstudy.checking import unknown
from simstudy.contracts import InputError
from simstudy.execution.devices import check_device
from simstudy.irt.assessment.scoring import posterior_means, score_columns
from simstudy.irt.assessment.tables import Assessment
from simstudy.irt.build import options_for
from simstudy.irt.catalogue import find_model
from simstudy.irt.data import MISSING, Responses
from simstudy.irt.estimators.options import ESTIMATORS, Options
from simstudy.irt.estimators.progress import Subject, announce, concerning
from simstudy.irt.estimators.view import View
from simstudy.irt.io.item_files import REVERSING_VERSION, record_of
from simstudy.irt.io.responses import Questionnaire, read_responses
from simstudy.irt.io.responses.cautions import REVERSED, reversed_items
from simstudy.irt.io.responses.options import AnswerSource, ReadingOptions, with_binary_codes
from simstudy.irt.io.responses.selection import ColumnNames
from simstudy.irt.items.family import Family
from simstudy.irt.model import Model
from simstudy.irt.prior_description import describe_priors
from simstudy.irt.quadrature.arrays import one_thread
from simstudy.irt.quadrature.cohorts import as_one_normal
from simstudy.questionnaires import folders
from simstudy.questionnaires.messages import Tell, as_keyword, give_cautions
from simstudy.questionnaires.reporting.convergence import diagnosis
from simstudy.questionnaires.results import FIT_OUTPUTS, Comparison, Fit, comparison_outputs
from simstudy.questionnaires.scoring import score_table
from simstudy.text import listed
lazy from simstudy.mcmc.compilation import on_device, prepare

MIN_PERSONS = 10
MOST_SIDE_BY_SIDE = 2_000_000  # answers; with more, models are fitted in turn to save memory


def fit(
    data: AnswerSource,
    traits: Mapping[str, ColumnNames] | None = None,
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
    traits : each trait's columns, as a list or as "A1,A2,A3", "A1:A5", "A*" or the positions
        "2-6". Without it, all items measure one trait.
    model : a built-in model's name, such as "ggum" or "ogive-additive", or a `Family`.
    estimator : "gibbs", "nuts" or "map".
    seed : of the estimator and of the predictive checks.
    out : a folder for the tables, the figures and the report.
    overwrite : replace a result for other answers in that folder.
    tell : is given each line of progress, such as ``print``. Without it, a fit that has not
        converged raises a warning, and so does each of `Fit.cautions`.

    Other Parameters
    ----------------
    codes : the items' scale, such as (1, 5), or scales by items: {"*": (1, 5), "q7,q8": (1, 2)}.
    missing : the codes for no answer, beside blanks and NA.
    labels : labelled answers, from lowest to highest.
    reverse : the items whose scale runs the other way, named as in ``traits``. "auto" takes
        those that fall as the rest of their trait's items rise.
    group, reference : the column of the persons' groups, and the group that sets the scale. By
        default that is the first in sorted order.
    covariates : the columns that predict the traits.
    dif : the items that may differ between groups, "all" or "none". With a ``group`` the default
        is "all", unless the priors are flat.
    long : the columns of the person, the item and the response, if a row holds one answer.
    id : the column that names the persons. By default, one named like an identifier.
    header : whether the first row holds names, where the file leaves that in doubt.
    sheet : the sheet of a workbook, or the table in an R file.
    priors : "default", "paper", "flat" (for `map`), or a table as in a design file.
    identification : "unit-variance" or "marker".
    fixed_slopes : one slope for all items, or slopes by item.
    weights : of hierarchical 2's composite.
    general_correlations : free the additive model's general–specific correlations.
    anchors : items to lie on their trait's positive side, or with a leading "-" on its negative.
    level : of the intervals; 0.95 by default.
    min_ess, max_draws : a sampler runs until every ESS is this large, or its chains this long.
    nodes, reach : the size of the grid of `gibbs`, and its reach in SDs.
    warmup, target_accept : the warm-up steps of `nuts`, and the acceptance rate that it aims for.
    device : "cpu", the default, or "gpu".
    """
    job = _Job(data, traits, [model], estimator, seed, options, tell)
    if out is not None:
        folders.claim(Path(out).expanduser(), FIT_OUTPUTS, job.digest, overwrite)
    (result,) = job.run().values()
    if out is not None:
        job.tell("Assessing the fit and writing the report.")
        announce("assessing")
        _ = result.criteria, result.estimates  # the slow tables, made under this announcement
        announce("writing the report")
        result.save(out, overwrite=overwrite)
    return result


def compare(
    data: AnswerSource,
    traits: Mapping[str, ColumnNames] | None = None,
    *,
    models: Sequence[str | Family] = ("cmggum", "ggum"),
    estimator: str = "gibbs",
    seed: int = 1,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    tell: Tell | None = None,
    **options: Any,
) -> Comparison:
    """Fit several models to the same answers, and rank them.

    Parameters
    ----------
    data, traits, seed, overwrite, tell : as for `fit`.
    models : two or more built-in models' names, or `Family` objects.
    estimator : "gibbs" or "nuts", or "map" to rank them by BIC.
    out : a folder for the comparison's tables and report, and for each model's results.
    options : the other parameters of `fit`. One that belongs to a single model, such as
        ``weights``, goes to that model alone. Where dominance models meet unfolding ones,
        ``reverse`` is theirs alone, and is "auto" by default.
    """
    if isinstance(models, str | Family) or len(models) < 2:
        raise InputError("Name two or more models to compare, or use `fit` for one.", "models")
    job = _Job(data, traits, models, estimator, seed, options, tell)
    if out is not None:
        folders.claim(
            Path(out).expanduser(), comparison_outputs(job.methods), job.digest, overwrite
        )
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
        data: AnswerSource,
        traits: Mapping[str, ColumnNames] | None,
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
        self.device = check_device(options.pop("device", "cpu"))
        reading = {
            name: options.pop(name) for name in ReadingOptions.model_fields if name in options
        }
        for key in options.keys() & View.model_fields.keys():
            raise InputError(f"`{key}` is an option of a study's methods alone. Remove it.", key)
        options = _with_dif(options, has_groups=reading.get("group") is not None) | {
            "reverse": False
        }
        methods = [ESTIMATORS[estimator].read(options_for(m, models, options)) for m in models]
        families = [find_model(model).family for model in models]
        reading = with_binary_codes(reading, families)
        kinds = {family.unfolding for family in families}
        if kinds == {True} and reading.get("reverse") == "auto":
            raise InputError(
                "An unfolding item may rise or fall with its trait as it stands. Remove "
                "`reverse=`, or choose a dominance model.",
                "reverse",
            )
        if len(kinds) > 1:
            reading.setdefault("reverse", "auto")
        for named in models:
            if not find_model(named).is_normal:
                raise InputError(
                    f"A fit's report needs a normal population, and `{named}` has another. Choose "
                    "another model, or use this one in a study.",
                    "model",
                )
        self.seed = int(seed)
        self.silent = tell is None
        self.tell = tell or (lambda _: None)
        self.source = Path(data).name if isinstance(data, str | PathLike) else "a DataFrame"
        self.read = read_responses(data, traits, **reading)
        self.tell("\n  ".join([f"Read {self.source}:", *self.read.notes]))

        # Persons without answers add nothing to the likelihood, so the fit leaves them out.
        values = self.read.responses.values
        self.answered = (values != MISSING).any(1)
        self.reads: dict[str, Questionnaire] = {}
        answers = self.read.responses.of(self.answered).checked()
        structure = answers.structure
        # The digest ignores `reverse=`, so a fit with corrected keys may replace the earlier one.
        self.digest = hashlib.sha256(self.read.unreversed()[self.answered].tobytes()).hexdigest()
        self.methods: dict[str, Options] = {}
        self.models: dict[str, Model] = {}
        seen: dict[Any, str] = {}
        for method in methods:
            name = getattr(method.model, "name", method.model)
            model = method.build(structure)
            identity = model.family, model.population if model.traits > 1 else None
            twin = seen.get(identity)
            if twin or name in self.methods:
                raise InputError(
                    f"`{twin or name}` and `{name}` are the same model of these items. Name "
                    "different models, and two or more traits if they differ in correlations.",
                    "models",
                )
            seen[identity] = name
            self.methods[name] = method
            self.models[name] = model
            as_in_file = len(kinds) > 1 and model.family.unfolding
            self.reads[name] = self.read.reversing([]) if as_in_file else self.read
        if self.answered.sum() < MIN_PERSONS:
            raise InputError(
                f"{self.source} has answers from {self.answered.sum()} persons, and a fit needs "
                f"{MIN_PERSONS} or more. To score a few with known items, use `score`."
            )
        answers.check_background()
        self.cautions = {name: self._cautions(name) for name in self.models}
        found = [pair for cautions in self.cautions.values() for pair in cautions.items()]
        give_cautions(found, tell, stacklevel=3)

    def _responses(self, name: str) -> Responses:
        return self.reads[name].responses.of(self.answered).checked()

    def _cautions(self, name: str) -> dict[str, str]:
        """An unfolding item may fall as others rise. Under a general ability, no item may."""
        model, cautions = self.models[name], dict(self.read.cautions)
        if not model.family.unfolding:
            home = model.structure.home
            groups = [np.flatnonzero(home == trait) for trait in np.unique(home)]
            groups = [np.arange(len(home))] if model.population.has_general else groups
            if text := reversed_items(self._responses(name), groups, self.read.reversed):
                cautions[REVERSED] = text
        return cautions

    def run(self) -> dict[str, Fit]:
        """Several models are fitted and assessed side by side, where memory allows.

        Models with one posterior share a fit, that of the one with more abilities.
        """
        prepare(self.device)
        names = list(self.methods)
        groups = defaultdict(list)
        self.tell(f"Fitting {listed(names)} with {self.methods[names[0]].name}.")
        for name in sorted(names, key=self._effort, reverse=True):
            groups[self.models[name].sampled_as].append(name)
        # A pool's threads do not inherit the context, which holds any listener to progress.
        tasks = [
            (copy_context(), self._fit, group, number, len(groups))
            for number, group in enumerate(groups.values(), 1)
        ]
        with one_thread():
            if len(groups) == 1 or self.read.responses.values.size > MOST_SIDE_BY_SIDE:
                found = list(starmap(Context.run, tasks))
            else:
                with ThreadPool(min(len(groups), os.cpu_count() or 1)) as pool:
                    found = pool.starmap(Context.run, tasks, 1)
        fits = {name: fit for group in found for name, fit in group.items()}
        for name in names:
            if self.silent and not fits[name].converged:
                cause = diagnosis(fits[name], as_keyword)
                warnings.warn(f"The fit of {name} has not converged. {cause}", stacklevel=3)
        return {name: fits[name] for name in names}

    def _effort(self, name: str) -> tuple[int, int]:
        """The longest fits start first, so that no core ends up working alone."""
        return len(self.models[name].rows), len(self.models[name].abilities)

    def _fit(self, names: list[str], number: int, total: int) -> dict[str, Fit]:
        """Models that have one posterior. In a comparison, they are assessed at once."""
        method = self.methods[names[0]]
        with concerning(Subject(names[0], number, total, method)), on_device(self.device):
            announce("finding starts")
            began = time.perf_counter()
            (fitted,) = method.fit([self._responses(names[0])], [np.random.default_rng(self.seed)])
            seconds = time.perf_counter() - began
            first = Assessment(fitted, self.seed)
            if len(self.methods) > 1:
                announce("assessing")
                _ = first.criteria
        shared = {name: first.shared_with(self.models[name]) for name in names[1:]}
        return {
            name: self._result(name, assessment, seconds)
            for name, assessment in ({names[0]: first} | shared).items()
        }

    def _result(self, name: str, assessment: Assessment, seconds: float) -> Fit:
        method = self.methods[name]
        read = self.reads[name]
        fitted = assessment.fit
        model = fitted.model
        record = record_of(fitted.parameters)
        record |= {
            "model": name,
            "correlated": model.population.correlated,
            "estimator": method.name,
            "options": {k: v for k, v in method if k not in View.model_fields}
            | {"identification": model.identification},
            "priors": describe_priors(model),
            "seed": self.seed,
            "device": self.device,
            "converged": fitted.converged,
            "details": dict(fitted.details),
            "seconds": seconds,
            "source": self.source,
            "persons": len(self.answered),
            "answers": self.digest,
            "coding": read.coding,
            "notes": read.notes,
            "cautions": self.cautions[name],
            "versions": {name: metadata.version(name) for name in ("simstudy", "jax", "numpy")},
        }
        if (background := assessment.background) and model.structure.covariates:
            first, mean = as_one_normal(fitted.parameters, background.of(background.groups[0] > 0))
            record["first_group"] = {"mean": mean, "covariance": first.covariance}
        if read.reversed:
            record["version"] = max(record["version"], REVERSING_VERSION)
        return Fit(
            json.loads(json.dumps(record, default=_for_json)),
            model.family,
            lambda table: _table(table, assessment, read, self.answered, method.level),
        )


def _with_dif(options: dict[str, Any], has_groups: bool) -> dict[str, Any]:
    """DIF that is left out would show as impact, so all items are studied where that can be."""
    dif, priors = options.get("dif"), options.get("priors")
    if isinstance(dif, str) and dif not in ("all", "none"):
        return options | {"dif": [item.strip() for item in dif.split(",")]}
    is_flat = (priors.get("base") if isinstance(priors, Mapping) else priors) == "flat"
    return options | {"dif": "all"} if dif is None and has_groups and not is_flat else options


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
    parameters, others = assessment.parameters, read.responses.of(~answered)
    prior = posterior_means(parameters, others.values, others.background)
    columns = {}
    for column, values in score_columns(parameters.abilities, prior, prior).items():
        columns[column] = np.empty(len(answered))
        columns[column][answered], columns[column][~answered] = table[column], values
    return score_table(read, columns)


def _for_json(value: Any) -> Any:
    """What JSON holds in place of an array or a `Family`."""
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "name", str(value))

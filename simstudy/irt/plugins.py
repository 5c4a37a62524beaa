"""The built-in generator and estimators, behind the same contracts as a researcher's own.

JAX loads at the first fit, so checking a design stays quick.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.contracts import Dataset, Estimate, Estimation, InputError, Streams
from simstudy.irt.assessment.outcomes import (
    NEED_TRAITS,
    check_criterion,
    check_outcomes,
    compute_outcomes,
)
from simstudy.irt.catalogue import DEFAULT_MODEL, MODELS
from simstudy.irt.data import Responses, Structure
from simstudy.irt.descriptions import of_options, of_settings
from simstudy.irt.estimators.options import GibbsOptions, MapOptions, NutsOptions, Options
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.generation.generator import check_passed_over, draw_test, generate
from simstudy.irt.generation.idle_factors import check_factors
from simstudy.irt.generation.settings import Settings
from simstudy.irt.known_items.adaptive import AdaptiveOptions
from simstudy.irt.known_items.score import KnownTest, ScoreOptions
from simstudy.irt.naming import columns_of, pair_label
from simstudy.irt.truth.alignment import Detail
from simstudy.irt.truth.outline import Outline, why_not_default
from simstudy.irt.truth.stated_truth import KnownScores, known_truth
lazy from simstudy.irt.assessment.scoring import reliability
lazy from simstudy.mcmc.compilation import prepare


@dataclass(frozen=True)
class ResponseGenerator:
    """Simulates answers to a test. `Settings` lists what it takes.

    ``model`` is a default, without which the settings must name one. If it is the ``only`` model,
    the other models' settings are refused.
    """

    model: str | None = None
    only: bool = False
    version: str = "1"
    paths = ("items",)

    def validate(self, settings: Mapping[str, Any]) -> Outline:
        checked = self._read(settings)
        draw_test(checked, np.random.SeedSequence(0))
        check_passed_over(checked)
        return Outline.of(checked.structure, why_not_default(checked.family))

    def check_factors(
        self, conditions: Sequence[Mapping[str, Any]], factors: Sequence[str]
    ) -> None:
        check_factors([self._read(settings) for settings in conditions], factors)

    def describe(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return of_settings(self._read(settings))

    def __call__(self, streams: Streams, /, **settings: Any) -> Dataset:
        return generate(streams, self._read(settings))

    def _read(self, settings: Mapping[str, Any]) -> Settings:
        checked = Settings.read({"model": self.model, **settings})
        if checked.model is None:
            models = ", ".join(name for name, entry in MODELS.items() if entry.family.binary)
            raise InputError(
                f"Say which model generates the answers. Set `model` to one of: {models}.", "model"
            )
        if self.only:
            if checked.model != self.model:
                raise InputError(
                    f"This generator is of `{self.model}` alone. Remove `model`, or use "
                    f'generator = "{"ogive" if checked.family.binary else DEFAULT_MODEL}".',
                    "model",
                )
            checked.refuse_unused()
        return checked


@dataclass(frozen=True)
class ModelEstimator:
    """Fits an item response model. ``kind`` lists its options, beside ``outcomes``."""

    kind: type[Options]
    version: str
    needs_outline = True  # so a generator that gives none is tried once before the study starts

    def validate(self, options: Mapping[str, Any], outline: Structure | None) -> None:
        checked = self._read(options)
        wanted = check_outcomes(options.get("outcomes", ()), checked, outline)
        if isinstance(outline, Outline):
            outline.check_method(
                model_named="model" in options, recovery=bool(NEED_TRAITS & set(wanted))
            )
        if isinstance(outline, Structure):
            checked.build(outline)
        if isinstance(outline, Outline) and outline.example:
            checked.seen(outline.example).check_background()

    def check_criterion(
        self,
        method: str,
        options: Mapping[str, Any],
        criterion: str,
        best: str,
        outlines: Sequence[Any] = (),
    ) -> None:
        """``outlines`` are those of the design's conditions, which show the traits' names."""
        checked = self._read(options)
        known = all(isinstance(outline, Structure) for outline in outlines)
        models = [checked.build(outline) for outline in set(outlines)] if known else []
        check_criterion(method, options.get("outcomes", ()), criterion, best, models)

    def describe(self, options: Mapping[str, Any], outline: Any) -> dict[str, Any]:
        return of_options(self._read(options), outline) | dict(options)

    def _read(self, options: Mapping[str, Any]) -> Options:
        return self.kind.read({key: value for key, value in options.items() if key != "outcomes"})

    def prepare(self, device: str) -> None:
        prepare(device)

    def __call__(
        self, data: Responses, rng: np.random.Generator, /, level: float = 0.95, **options: Any
    ) -> Estimation:
        return self.batch([data], [rng], level=level, **options)[0]

    def batch(
        self, datasets: Sequence[Responses], rngs: Sequence[np.random.Generator], **options: Any
    ) -> list[Estimation]:
        estimations = dict(self.stream(datasets, rngs, len(datasets), **options))
        return [estimations[index] for index in range(len(datasets))]

    def stream(
        self,
        datasets: Sequence[Responses],
        rngs: Sequence[np.random.Generator],
        slots: int,
        /,
        outcomes: Sequence[str] | str = (),
        **options: Any,
    ) -> Iterator[tuple[int, Estimation]]:
        _check_type(self.kind.name, datasets[0])
        checked = self.kind.read(options)
        wanted = check_outcomes(outcomes, checked)
        datasets = [data.checked() for data in datasets]
        if len({(data.structure, len(data.values)) for data in datasets}) > 1:
            raise InputError("These data sets differ in their test or size. Fit them one by one.")
        for index, fit in checked.stream(datasets, rngs, slots):
            detail = Detail(
                fit.model,
                fit.scores,
                sd=fit.parameters.sd,
                recovery="persons" in wanted,
                model_named="model" in options,
                anchored=bool(checked.anchors),
                score_sd=fit.score_sd,
                level=checked.level,
                curves=fit.parameters if "curves" in wanted else None,
                reversed=fit.reversed,
            )
            yield index, _estimation(fit, compute_outcomes(wanted, fit, rngs[index]), detail)


@dataclass(frozen=True)
class KnownItemsEstimator:
    """Scores the persons with the true items. ``kind`` lists its options."""

    kind: type[ScoreOptions]
    version: str
    needs_outline = True

    def validate(self, options: Mapping[str, Any], outline: Structure | None) -> None:
        checked = self._read(options)
        if isinstance(outline, Outline):
            outline.check_method(model_named=True, recovery=True)
            if outline.lacks_test:
                raise InputError(outline.lacks_test, "estimator")
        if isinstance(outline, Structure):
            checked.check(outline)

    def describe(self, options: Mapping[str, Any], outline: Any) -> dict[str, Any]:
        return of_options(self._read(options), outline) | dict(options)

    def _read(self, options: Mapping[str, Any]) -> ScoreOptions:
        """It always records the outcome "persons", which a design may name all the same."""
        rest = {
            k: v for k, v in options.items() if k != "outcomes" or v not in ("persons", ["persons"])
        }
        return self.kind.read(rest)

    def given(self, dataset: Dataset, options: Mapping[str, Any]) -> KnownTest:
        _check_type(self.kind.name, dataset.data)
        answers = self._read(options).view.seen(dataset.data.checked())
        return KnownTest(answers, known_truth(dataset, answers.structure).parameters)

    def __call__(self, test: KnownTest, rng: np.random.Generator, /, **options: Any) -> Estimation:
        checked = self._read(options)
        checked.check(test.answers.structure)
        answers, outcomes = checked.administer(test, rng)
        scores = checked.score(answers, test.parameters)
        for ability, value in zip(
            test.parameters.abilities, reliability(scores).value, strict=True
        ):
            if checked.scores == "eap":
                outcomes[f"reliability[{ability}]"] = value
        estimates = {name: Estimate(float(value)) for name, value in outcomes.items()}
        return Estimation(estimates, detail=KnownScores(answers.structure, *scores, checked.level))


def _check_type(estimator: str, data: Any) -> None:
    if not isinstance(data, Responses):
        raise InputError(
            f"`{estimator}` fits simstudy.irt.Responses, but the generator made "
            f"{type(data).__name__}. Build them with Responses.from_array, or name your own "
            "estimator in the method."
        )


def _estimation(fit: Fitted, outcomes: Mapping[str, Estimate], detail: Detail) -> Estimation:
    model, columns = fit.model, columns_of(fit.model)
    rows = zip(columns.names, fit.estimate, fit.sd, fit.lower, fit.upper, strict=True)
    estimates = {name: Estimate(*values, group=columns.group_of[name]) for name, *values in rows}  # type: ignore[misc]
    if model.population.correlates_scores:
        correlation = np.corrcoef(fit.scores.T)
        for a, b in zip(*np.triu_indices(model.traits, 1), strict=True):
            name = pair_label("rho", model.structure.traits, a, b)
            estimates[name] = Estimate(correlation[a, b], group="correlation")
    return Estimation(
        estimates | dict(outcomes),
        fit.converged,
        {**fit.details, "reversed_items": len(fit.reversed)} if fit.reversed else fit.details,
        model.identification,
        dict(zip(columns.names, columns.gather(fit.draws), strict=True)) if fit.draws else None,
        detail,
    )


cmggum = ResponseGenerator(DEFAULT_MODEL, version="2")
ogive = ResponseGenerator(version="2")
gibbs = ModelEstimator(GibbsOptions, version="8")
nuts = ModelEstimator(NutsOptions, version="7")
marginal_map = ModelEstimator(MapOptions, version="7")
score = KnownItemsEstimator(ScoreOptions, version="1")
adaptive = KnownItemsEstimator(AdaptiveOptions, version="1")

GENERATORS = {name: ResponseGenerator(name, only=True) for name in MODELS}
GENERATORS |= {DEFAULT_MODEL: cmggum, "ogive": ogive}
ESTIMATORS: dict[str, Any] = {each.kind.name: each for each in (gibbs, nuts, marginal_map)}
ESTIMATORS |= {each.kind.name: each for each in (score, adaptive)}

"""The estimators' options, checked without loading JAX."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, create_model

from simstudy.checking import Names, Whole
from simstudy.contracts import InputError
from simstudy.irt.build import POPULATION_OPTIONS, build_model
from simstudy.irt.catalogue import DEFAULT_MODEL
from simstudy.irt.data import Responses, Structure
from simstudy.irt.distributions import Flat
from simstudy.irt.estimators.covariate_units import from_units, in_units
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.view import Flag, View, flags_meaning
from simstudy.irt.keying import reversed_answers
from simstudy.irt.model import Model
from simstudy.irt.orientation import anchor_sides
from simstudy.mcmc.diagnostics import MIN_ESS

MOST_DRAWS, MOST_NODES = 1_000_000, 256
QUADRATURE_TOLERANCE = 1e-3  # the `grid_error` that `map` accepts
MIN_ITEMS = 3
MAX_ADDITIVE_ITEMS = 500  # its sampler's metric grows with their square
MAX_DIRECTIONS = 100  # distinct design vectors, each of which costs `gibbs` as much as a trait
_fields: dict[str, Any] = dict.fromkeys(POPULATION_OPTIONS, (Any, None))
_PopulationOptions: Any = create_model("PopulationOptions", __base__=View, **_fields)


class Options(_PopulationOptions):
    """What every estimator takes. The manual's page on estimators describes each option."""

    name: ClassVar[str]
    fitter: ClassVar[str]  # "module:function", imported at the first fit
    has_slots: ClassVar[bool] = False  # whether the fitter takes several data sets at a time

    model: Any = DEFAULT_MODEL
    priors: Any = "default"
    identification: str | None = None
    fixed_slopes: Any = None
    dif: Annotated[Literal["all", "none"] | Names, flags_meaning("all", "none")] = []
    correlations: Flag | None = None
    anchors: Names = []
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95

    def build(self, structure: Structure) -> Model:
        """The model to fit to a test, or an `InputError` if this estimator cannot fit it."""
        model = build_model(
            self.structure_for(structure),
            self.model,
            self.priors,
            self.identification,
            self.fixed_slopes,
            () if self.dif == "none" else self.dif,
            self.correlations,
            **{key: getattr(self, key) for key in POPULATION_OPTIONS},
        )
        structure = model.structure
        for trait, count in zip(
            structure.traits, np.count_nonzero(structure.vectors, 0), strict=True
        ):
            if count < MIN_ITEMS:
                raise InputError(
                    f"Trait {trait} has {count} of the {MIN_ITEMS} items that are needed to "
                    "identify it. Add items, or leave the trait out."
                )
        anchor_sides(structure, self.anchors)  # refuses an unknown item
        if self.reverse and model.family.unfolding:
            raise InputError(
                "An unfolding item may rise or fall with its trait as it stands. Remove `reverse`, "
                "or choose a dominance model.",
                "reverse",
            )
        return model

    def fit(
        self, datasets: Sequence[Responses], rngs: Sequence[np.random.Generator]
    ) -> list[Fitted]:
        """Fit data sets of one shape, all at once if the estimator can."""
        fits = dict(self.stream(datasets, rngs, len(datasets)))
        return [fits[index] for index in range(len(datasets))]

    def stream(
        self, datasets: Sequence[Responses], rngs: Sequence[np.random.Generator], slots: int
    ) -> Iterator[tuple[int, Fitted]]:
        """Fit up to ``slots`` at a time, and yield each fit with its index when it ends."""
        module, function = self.fitter.split(":")
        fitter = getattr(import_module(f"simstudy.irt.estimators.{module}"), function)
        model = self.build(datasets[0].structure)
        seen, reversals = [], []
        for data in datasets:
            data = replace(self.seen(data), structure=model.structure)
            data.check_codes()
            data.check_background()
            reversals.append(tuple(self.to_reverse(data, model.family)))
            seen.append(replace(data, values=reversed_answers(data, reversals[-1])))
        scaled = [in_units(data) for data in seen]
        if self.has_slots:
            fits = fitter(model, scaled, rngs, self, slots)
        else:
            pairs = zip(scaled, rngs, strict=True)
            fits = enumerate(fitter(model, [data], [rng], self)[0] for data, rng in pairs)
        for i, fit in fits:
            yield i, replace(from_units(fit, seen[i]), data=seen[i], reversed=reversals[i])


class SamplerOptions(Options):
    has_slots = True

    min_ess: Annotated[Whole, Field(ge=MIN_ESS)] = MIN_ESS
    max_draws: Annotated[Whole, Field(ge=50, le=MOST_DRAWS)] = 20_000

    def build(self, structure: Structure) -> Model:
        model = super().build(structure)
        if model.has_prior(Flat).any():
            raise InputError(
                'Flat priors leave the posterior improper. Use other priors, or estimator = "map".',
                "priors",
            )
        return model


class GibbsOptions(SamplerOptions):
    name = "gibbs"
    fitter = "gibbs:fit_gibbs"

    nodes: Annotated[Whole, Field(ge=24, le=MOST_NODES)] | None = None
    reach: Annotated[float, Field(ge=4, le=10)] | None = None

    def build(self, structure: Structure) -> Model:
        model = super().build(structure)
        if model.family.has_general_slope and len(structure.items) > MAX_ADDITIVE_ITEMS:
            raise InputError(
                f"`gibbs` fits the additive model to at most {MAX_ADDITIVE_ITEMS} items. Use "
                'fewer, or estimator = "nuts".',
                "estimator",
            )
        if not model.structure.is_between:
            if model.marker:
                raise InputError(
                    "`gibbs` holds the variances at 1 where items measure several traits. Use "
                    'identification = "unit-variance", or estimator = "nuts".',
                    "identification",
                )
            if len(model.structure.directions) > MAX_DIRECTIONS:
                raise InputError(
                    f"`gibbs` fits at most {MAX_DIRECTIONS} distinct design vectors. Round their "
                    'weights, or use estimator = "nuts".',
                    "estimator",
                )
        return model


class NutsOptions(SamplerOptions):
    name = "nuts"
    fitter = "nuts:fit_nuts"

    warmup: Annotated[Whole, Field(ge=100, multiple_of=50)] = 500
    target_accept: Annotated[float, Field(gt=0, lt=1)] = 0.8


class MapOptions(Options):
    name = "map"
    fitter = "marginal.fit:fit_map"

    def build(self, structure: Structure) -> Model:
        model = super().build(structure)
        population = model.population
        if not model.structure.is_between:
            raise InputError(
                "`map` needs every item to measure one trait with weight 1, and these design "
                'vectors do not. Use estimator = "gibbs".',
                "estimator",
            )
        if not population.has_free_covariance:
            reason = (
                "has a general ability" if population.has_general else "has a population of its own"
            )
            raise InputError(
                f'`map` cannot fit `{self.model}`, which {reason}. Use estimator = "gibbs".',
                "estimator",
            )
        return model


ESTIMATORS = {kind.name: kind for kind in (GibbsOptions, NutsOptions, MapOptions)}

"""One sweep of the sampler, as a NumPyro kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.mcmc import MCMCKernel

from simstudy.irt.estimators.gibbs import correlations, items, persons, population, slides
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.information import fisher, table_and_scores
from simstudy.irt.estimators.position import Parameters, Position, invert
from simstudy.irt.models.densities import log_probabilities
from simstudy.irt.models.model import Model

RETUNE_EVERY = 10


class Steps(NamedTuple):
    """One value for each kind of move: its step size, or its acceptance rate."""

    items: Any
    shared: Any
    persons: Any
    correlations: Any
    scale: Any


TARGET_RATES = Steps(items=0.8, shared=0.75, persons=0.65, correlations=0.75, scale=0.8)
LARGEST_STEPS = Steps(items=0.75, shared=1.4, persons=1.4, correlations=1.0, scale=0.9)


class Tuning(NamedTuple):
    """What warm-up learns. It is frozen afterwards."""

    steps: Steps
    sketch: persons.Sketch
    information: tuple[Array, Array]  # about the items, and the correlations
    metric: items.Metric
    correlation_spread: Array
    correlation_leaps: Array


class State(NamedTuple):
    i: Array
    z: Position
    tuning: Tuning
    warmup: Array
    rng_key: Array


@dataclass(frozen=True)
class LatticeGibbs(MCMCKernel):
    """Gibbs sampling for a between-item model whose likelihood is tabulated on a grid.

    Its one model argument is `Responses.indicators`, and its initial parameters are a
    `Position`. A sweep costs time in proportion to persons × items.
    """

    model: Model
    grid: Grid

    @property
    def sample_field(self) -> str:
        return "z"

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Position,
        model_args: tuple[Array, ...],
        model_kwargs: dict[str, Any],
    ) -> State:
        rows, traits, slots = self.model.free.shape
        pairs = traits * (traits + 1) // 2
        shared = int(items.shared_in_use(self.model).any(1).sum())
        steps = Steps(np.full((traits, slots), 0.3), np.full(traits, 0.3), 0.8, 0.3, 0.3)
        metric = items.Metric(
            jnp.zeros((rows, rows, traits, slots)),
            jnp.zeros((shared, 1 + 2 * rows, traits)),
            jnp.zeros((shared, rows, traits, slots)),
        )
        tuning = Tuning(
            jax.tree.map(lambda step: jnp.array(step, float), steps),
            persons.Sketch(jnp.zeros_like(init_params.theta), jnp.zeros(traits)),
            (jnp.zeros((traits, slots, rows, rows)), jnp.zeros((pairs, pairs))),
            metric,
            jnp.zeros((pairs, pairs)),
            jnp.zeros(()),
        )
        return State(jnp.array(0, int), init_params, tuning, jnp.array(num_warmup, int), rng_key)

    def sample(self, state: State, model_args: tuple[Array], model_kwargs: dict[str, Any]) -> State:
        model, grid, (indicators,) = self.model, self.grid, model_args
        i, (parameters, theta, root), tuning, warmup, key = state
        key, *keys = jax.random.split(key, 3)
        normal, uniform = self._noise(keys, theta.shape[1], len(tuning.metric.shared))
        steps, rates, adapting = tuning.steps, TARGET_RATES._asdict(), i < warmup

        table = log_probabilities(model, parameters.items, jnp.asarray(grid.nodes))
        curves = grid.curves(table, indicators)
        theta = persons.draw_each_trait(grid, curves, theta, root, uniform["each"])
        if model.has_correlations:
            if model.family.unfolding:
                fold = slides.centre_of(model, parameters.items)
                theta = persons.mirror(grid, curves, theta, root, fold, uniform["mirror"])
            sketch = lax.cond(
                adapting,
                lambda: persons.learn_sketch(grid, curves, theta, tuning.sketch, 3 / (i + 3)),
                lambda: tuning.sketch,
            )
            tuning = tuning._replace(sketch=sketch)
            theta, rates["persons"] = persons.move_all_traits(
                grid, curves, theta, root, sketch, steps.persons,
                normal["persons"], uniform["persons"],
            )  # fmt: skip
            theta, root, rates["correlations"] = correlations.move_correlations(
                model, grid, curves, theta, root, parameters.log_sd, sketch,
                tuning.correlation_spread, steps.correlations,
                tuning.correlation_leaps.round().astype(int),
                normal["correlations"], uniform["correlations"],
            )  # fmt: skip

        counts = grid.counts(indicators, theta)
        tuning = lax.cond(
            adapting & (i % RETUNE_EVERY == 0),
            lambda: self._retune(tuning, parameters, root, counts, i // RETUNE_EVERY),
            lambda: tuning,
        )
        given = items.Conditional(model, grid, counts, invert(root))
        if model.family.unfolding:
            parameters = slides.slide(given, parameters, normal["slide"], uniform["slide"])
        parameters, rates["items"] = items.move_items(
            given, parameters, tuning.metric, steps.items, normal["items"], uniform["items"]
        )
        if len(tuning.metric.shared):
            parameters, rates["shared"] = items.move_shared(
                given, parameters, tuning.metric, steps.shared, normal["shared"], uniform["shared"]
            )
        parameters, theta, root, rates["scale"] = population.restandardise(
            model, grid, parameters, theta, root, steps.scale, normal["scale"], uniform["scale"]
        )

        def adapt(step: Array, rate: Array, target: float, largest: float) -> Array:
            gain = jnp.where(adapting, jnp.sqrt(2 / (i + 4)), 0)
            return jnp.minimum(step * jnp.exp(gain * (rate - target)), largest)

        steps = jax.tree.map(adapt, steps, Steps(**rates), TARGET_RATES, LARGEST_STEPS)
        position = Position(parameters.with_fixed_slopes(model), theta, root)
        return State(i + 1, position, tuning._replace(steps=steps), warmup, key)

    def _retune(
        self, tuning: Tuning, parameters: Parameters, root: Array, counts: Array, turn: Array
    ) -> Tuning:
        """Blend the current information into the metrics, forgetting the earliest turns."""
        model, (about_items, about_correlations) = self.model, tuning.information
        weight, spread, leaps = 2 / (turn + 2), tuning.correlation_spread, tuning.correlation_leaps
        current = fisher(*table_and_scores(model, parameters.items, self.grid.nodes), counts)
        about_items += weight * (current - about_items)
        if model.has_correlations:
            current = correlations.correlation_information(root, tuning.sketch)
            about_correlations += weight * (current - about_correlations)
            spread = invert(jnp.linalg.cholesky(about_correlations)).T
            leaps += weight * (correlations.leaps_needed(root, tuning.sketch) - leaps)
        return tuning._replace(
            information=(about_items, about_correlations),
            metric=items.build_metric(model, about_items, parameters),
            correlation_spread=spread,
            correlation_leaps=leaps,
        )

    def _noise(
        self, keys: list[Array], people: int, shared: int
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """All of a sweep's random numbers, from two calls: each call is slow to compile."""
        rows, traits, slots = self.model.free.shape
        normal = {
            "items": (rows, traits, slots),
            "slide": (traits, slots + 1),
            "shared": (shared, traits),
            "scale": (traits + 1, traits),
        }
        uniform = {
            "each": (traits, 2, people),
            "items": (2, traits, slots),
            "slide": (3, traits, slots + 1),
            "shared": (2, traits),
            "scale": (2,),
        }
        if self.model.has_correlations:
            normal |= {"persons": (traits, people), "correlations": (traits * (traits + 3) // 2,)}
            uniform |= {
                "persons": (2, people),
                "mirror": (4, people),
                "correlations": (2,),
            }
        normals = _deal(jax.random.normal, keys[0], normal)
        return normals, _deal(jax.random.uniform, keys[1], uniform)


def _deal(draw: Callable[..., Array], key: Array, shapes: dict[str, Any]) -> dict[str, Array]:
    ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
    parts = jnp.split(draw(key, (ends[-1],)), ends[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}

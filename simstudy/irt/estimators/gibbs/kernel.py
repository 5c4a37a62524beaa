"""One sweep of the sampler, as a NumPyro kernel."""

from __future__ import annotations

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
    information: Array  # about the items
    metric: items.Metric
    correlations: correlations.Metric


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
            jnp.zeros((traits, slots, rows, rows)),
            metric,
            correlations.Metric.blank(self.model),
        )
        return State(jnp.array(0, int), init_params, tuning, jnp.array(num_warmup, int), rng_key)

    def sample(self, state: State, model_args: tuple[Array], model_kwargs: dict[str, Any]) -> State:
        model, grid, (indicators,) = self.model, self.grid, model_args
        i, (parameters, theta, root), tuning, warmup, key = state
        key, own_key, joint_key = jax.random.split(key, 3)
        normal, uniform = self._noise(own_key, theta.shape[1], len(tuning.metric.shared))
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
            theta, root, log_sd, rates["persons"], rates["correlations"] = self._move_jointly(
                joint_key, curves, Position(parameters, theta, root), tuning
            )
            parameters = parameters._replace(log_sd=log_sd)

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

    def _move_jointly(
        self, key: Array, curves: Array, start: Position, tuning: Tuning
    ) -> tuple[Array, ...]:
        """Move all traits and then the correlations, in turns. Returns the last acceptances too."""
        grid, sketch, steps, metric = self.grid, tuning.sketch, tuning.steps, tuning.correlations
        traits, people = start.theta.shape

        def turn(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            theta, root, parameters = *carry[:2], start.parameters._replace(log_sd=carry[2])
            normal, uniform = _deal(
                jax.random.fold_in(key, index),
                {"persons": (traits, people), "correlations": (traits + len(metric.spread),)},
                {"persons": (2, people), "correlations": (2,)},
            )
            theta, person_rate = persons.move_all_traits(
                grid, curves, theta, root, sketch, steps.persons,
                normal["persons"], uniform["persons"],
            )  # fmt: skip
            theta, root, log_sd, rate = correlations.move_correlations(
                self.model, grid, curves, theta, root, parameters, sketch, metric,
                steps.correlations, normal["correlations"], uniform["correlations"],
            )  # fmt: skip
            return theta, root, log_sd, person_rate, rate

        turns = metric.effort.round().astype(int)
        first = (start.theta, start.root, start.parameters.log_sd, 0.0, 0.0)
        return lax.fori_loop(0, turns, turn, first)

    def _retune(
        self, tuning: Tuning, parameters: Parameters, root: Array, counts: Array, turn: Array
    ) -> Tuning:
        """Blend the current information into the metrics, forgetting the earliest turns."""
        model, weight, joint = self.model, 2 / (turn + 2), tuning.correlations
        current = fisher(*table_and_scores(model, parameters.items, self.grid.nodes), counts)
        information = tuning.information + weight * (current - tuning.information)
        if model.has_correlations:
            joint = correlations.retune(model, joint, root, parameters, tuning.sketch, weight)
        metric = items.build_metric(model, information, parameters)
        return tuning._replace(information=information, metric=metric, correlations=joint)

    def _noise(self, key: Array, people: int, shared: int) -> list[dict[str, Array]]:
        rows, traits, slots = self.model.free.shape
        normal = {
            "items": (rows, traits, slots),
            "slide": (traits, slots + 1),
            "shared": (shared, traits),
            "scale": (traits + 1, traits),
        }
        uniform = {
            "each": (traits, 2, people),
            "mirror": (4 * self.model.has_correlations, people),
            "items": (2, traits, slots),
            "slide": (3, traits, slots + 1),
            "shared": (2, traits),
            "scale": (2,),
        }
        return _deal(key, normal, uniform)


def _deal(key: Array, normal: dict[str, Any], uniform: dict[str, Any]) -> list[dict[str, Array]]:
    """Normal and uniform numbers in the named shapes, from one draw: each is slow to compile."""
    sizes = [int(np.prod(shape)) for shape in (*normal.values(), *uniform.values())]
    numbers = jax.random.uniform(key, (sum(sizes),)) + 2.0**-24  # strictly between 0 and 1
    parts = iter(jnp.split(numbers, np.cumsum(sizes)[:-1]))
    return [
        {
            name: np.sqrt(2) * lax.erf_inv(2 * next(parts) - 1).reshape(shape)
            for name, shape in normal.items()
        },
        {name: next(parts).reshape(shape) for name, shape in uniform.items()},
    ]

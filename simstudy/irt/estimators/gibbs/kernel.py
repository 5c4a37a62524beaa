"""One sweep of the sampler, as a NumPyro kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.mcmc import MCMCKernel

from simstudy.irt.abilities import factor_root, general_given, with_composite
from simstudy.irt.densities import log_probabilities
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.curvature import shared_in_use
from simstudy.irt.estimators.gibbs import correlations, items, persons, population, slides
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.information import fisher, table_and_scores
from simstudy.irt.estimators.position import Parameters, Position, invert
from simstudy.irt.model import Model
from simstudy.mcmc.noise import deal, keyed

RETUNE_EVERY = 10
DEMANDING, LONG_WARMUP = 0.65, 250  # an effort for the correlations, and the sweeps that it earns
REPORT_STREAM = 100  # of random numbers; a sweep's moves use the first few


class Steps(NamedTuple):
    """One value for each kind of move: its step size, or its acceptance rate."""

    items: Any
    shared: Any
    persons: Any
    correlations: Any
    scale: Any


TARGET_RATES = Steps(items=0.75, shared=0.75, persons=0.65, correlations=0.75, scale=0.75)
LARGEST_STEPS = Steps(items=0.72, shared=1.9, persons=1.4, correlations=1.0, scale=1.1)


class Tuning(NamedTuple):
    """What warm-up learns. It is frozen afterwards."""

    steps: Steps
    sketch: persons.Sketch
    information: Array  # about the items
    locations: Array  # the items' usual ones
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

    Its one model argument is the `Answers`, and its initial parameters are a
    `Position`. A sweep costs time in proportion to persons × items.
    """

    model: Model
    grid: Grid
    warmup: ClassVar[int] = 50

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
        shared = int(shared_in_use(self.model).any(1).sum())
        steps = Steps(np.full((traits, slots), 0.4), np.full(traits, 1.0), 1.0, 0.5, 0.6)
        metric = items.Metric(
            jnp.zeros((rows, rows, traits, slots)),
            jnp.zeros((shared, 3 + 3 * rows, traits)),
            jnp.zeros((shared, rows, traits, slots)),
        )
        tuning = Tuning(
            jax.tree.map(lambda step: jnp.array(step, float), steps),
            persons.Sketch(jnp.zeros_like(init_params.theta), jnp.zeros(traits)),
            jnp.zeros((traits, slots, rows, rows)),
            jnp.zeros((traits, slots)),
            metric,
            correlations.Metric.blank(self.model),
        )
        key = jax.random.fold_in(rng_key, 0)  # hashed, or neighbouring seeds would share streams
        return State(jnp.array(0, int), init_params, tuning, jnp.array(num_warmup, int), key)

    def sample(self, state: State, model_args: tuple[Answers], model_kwargs: Any) -> State:
        model, grid, (answers,) = self.model, self.grid, model_args
        i, position, tuning, warmup, key = state
        normal, uniform = self._noise(keyed(key, i), position.theta.shape[1], tuning)
        steps, rates, adapting = tuning.steps, TARGET_RATES._asdict(), i < warmup

        table = log_probabilities(model, position.parameters.items, jnp.asarray(grid.nodes))
        curves = grid.curves(table, answers)
        theta = persons.draw_each_trait(
            grid, curves, position.theta, position.root, uniform["each"]
        )
        position = position._replace(theta=theta)
        if model.has_correlations:
            sketch = lax.cond(
                adapting & (i % 2 == 0),
                lambda: persons.learn_sketch(grid, curves, theta, tuning.sketch, 6 / (i + 6)),
                lambda: tuning.sketch,
            )
            tuning = tuning._replace(sketch=sketch)
            position, rates["persons"], rates["correlations"] = self._move_jointly(
                key, i, curves, position, tuning
            )

        parameters, theta, root = position
        counts = grid.counts(answers, theta, table.shape[2])
        tuning = lax.cond(
            adapting & (i % RETUNE_EVERY == 0),
            lambda: self._retune(tuning, parameters, root, counts, i // RETUNE_EVERY),
            lambda: tuning,
        )
        given = items.Conditional(model, grid, counts, invert(root))
        if model.family.unfolding:
            parameters = slides.slide(
                given, parameters, tuning.locations, i % 4 == 3, normal["slide"], uniform["slide"]
            )
        # In a hard posterior, an item may reach a narrow place that only a short step can leave.
        step = steps.items * jnp.where((warmup > self.warmup) & ~adapting & (i % 8 == 0), 0.3, 1)
        parameters, rates["items"] = items.move_items(
            given, parameters, tuning.metric, step, normal["items"], uniform["items"]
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

    def reviewed(self, states: State) -> State:
        """The states of (data sets, chains) after a block of warm-up, to go on from.

        Nearly collinear traits may take long to reach their posterior, and only there does it show
        how much effort they need. So their warm-up is prolonged, and chains share the largest.
        """
        metric = states.tuning.correlations
        own = np.asarray(metric.effort)
        if not self.model.has_correlations or own.max() < DEMANDING:
            return states
        metric = metric._replace(effort=jax.device_put(own.max(1, keepdims=True) + 0 * own))
        return states._replace(
            tuning=states.tuning._replace(correlations=metric),
            warmup=jax.device_put(np.full(own.shape, LONG_WARMUP, states.warmup.dtype)),
        )

    def report(self, state: State) -> tuple[Array, Array, Array]:
        """The unconstrained items, a root of the abilities' covariance, and the abilities."""
        model, (parameters, theta, root) = self.model, state.z
        sd = jnp.exp(parameters.log_sd)[:, None]
        root, theta = sd * root, sd * theta
        if model.weights:
            root, theta = (with_composite(model.weights, rows) for rows in (root, theta))
        elif model.loadings:
            noise = jax.random.normal(keyed(state.rng_key, state.i, REPORT_STREAM), theta.shape[1:])
            general = general_given(parameters.loadings, theta, noise)
            root, theta = factor_root(parameters.loadings, 1), jnp.vstack([theta, general])
        return parameters.reported(model).items, root, theta

    def _move_jointly(
        self, key: Array, i: Array, curves: Array, start: Position, tuning: Tuning
    ) -> tuple[Position, Array, Array]:
        """Move all of each person's traits and then the correlations, as often as they need it.

        Also returns the last acceptance rates.
        """
        model, grid, (steps, sketch, *_, metric) = self.model, self.grid, tuning
        (traits, people), metric = start.theta.shape, metric.at(i)

        def turn(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            theta, root, parameters = *carry[:2], start.parameters._replace(log_sd=carry[2])
            normal, uniform = deal(
                keyed(key, i, 1 + index),
                {"persons": (traits, people), "correlations": traits + len(metric.spread)},
                {"persons": (2, people), "correlations": 2, "mirror": (4, people)},
            )
            if model.family.unfolding:
                fold = slides.centre_of(model, parameters.items)
                theta = persons.mirror(grid, curves, theta, root, fold, uniform["mirror"])
            theta, person_rate = persons.move_all_traits(
                grid, curves, theta, root, sketch, steps.persons,
                normal["persons"], uniform["persons"],
            )  # fmt: skip
            theta, root, log_sd, rate = correlations.move_correlations(
                model, grid, curves, theta, root, parameters, sketch, metric,
                steps.correlations, normal["correlations"], uniform["correlations"],
            )  # fmt: skip
            return theta, root, log_sd, person_rate, rate

        theta, root, log_sd, person_rate, rate = lax.fori_loop(
            0,
            metric.turns(i),
            turn,
            (*start[1:], start.parameters.log_sd, TARGET_RATES.persons, TARGET_RATES.correlations),
        )
        return Position(start.parameters._replace(log_sd=log_sd), theta, root), person_rate, rate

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
        here = parameters.items[model.roles.location.argmax()]
        locations = tuning.locations + weight * (here - tuning.locations)
        return tuning._replace(
            information=information, locations=locations, metric=metric, correlations=joint
        )

    def _noise(self, key: Array, people: int, tuning: Tuning) -> list[dict[str, Array]]:
        (rows, traits, slots), shared = self.model.free.shape, len(tuning.metric.shared)
        normal = {
            "items": (rows, traits, slots),
            "slide": (traits, slots),
            "shared": (shared, traits),
            "scale": (traits + 1, traits),
        }
        uniform = {
            "each": (traits, 2, people),
            "items": (2, traits, slots),
            "slide": (3, traits, slots),
            "shared": (2, traits),
            "scale": (2,),
        }
        return deal(key, normal, uniform)

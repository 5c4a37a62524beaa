"""One sweep of the additive model's sampler.

The answers say little about how an item's slope divides between the two abilities, but given the
persons they would say a lot, and a chain that took turns would creep. So all items move at once
and carry the persons along: each keeps their standardised place within their sketched posterior.
Were the sketch exact, this would equal summing the abilities out. The acceptance step uses the
exact likelihood, so nothing is approximated and no grid is needed.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.mcmc import MCMCKernel

from simstudy.irt.estimators.additive import items, persons, specific
from simstudy.irt.estimators.additive.persons import Normal, Sketch
from simstudy.irt.estimators.gibbs.hmc import hmc
from simstudy.irt.estimators.gibbs.kernel import _deal as deal
from simstudy.irt.estimators.information import covariance_root
from simstudy.irt.estimators.position import Position
from simstudy.irt.models.abilities import factor_root
from simstudy.irt.models.model import Model

RETUNE_EVERY = 4
TARGET_RATE = 0.8
MAX_LEAPS = 60
PERSON_STEP, PERSON_LEAPS = 0.8, 2
CANDIDATES = 32  # for each general–specific correlation


class Point(NamedTuple):
    x: Array  # (3, items): the items' coordinates
    theta: Array  # (traits + 1, persons): uncorrelated abilities
    between: Array  # (traits,): the general–specific correlations


class Tuning(NamedTuple):
    """What warm-up learns. It is frozen afterwards."""

    step: Array
    sketch: Sketch
    precision: Array  # of all items' coordinates, with the abilities summed out
    spread: Array  # a root of its inverse
    length: Array


class State(NamedTuple):
    i: Array
    z: Point
    tuning: Tuning
    warmup: Array
    rng_key: Array


@dataclass(frozen=True)
class AdditiveGibbs(MCMCKernel):
    """Its one model argument is the answers' signs, and its initial parameters are a `Position`."""

    model: Model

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
        model, theta = self.model, init_params.theta
        start = model.roles.constrain(model.structure.from_slots(init_params.parameters.items))
        x = items.coordinates(model, start)
        point = Point(x, theta, jnp.zeros(model.traits))
        by_answer, square = jnp.zeros((x.shape[1], theta.shape[1])), jnp.zeros((x.size, x.size))
        tuning = Tuning(
            jnp.array(0.2, float),
            Sketch(by_answer, by_answer),
            square,
            square,
            jnp.array(3.0, float),
        )
        return State(jnp.array(0, int), point, tuning, jnp.array(num_warmup, int), rng_key)

    def sample(self, state: State, model_args: tuple[Array], model_kwargs: dict[str, Any]) -> State:
        model, (signs,) = self.model, model_args
        i, (x, theta, between), tuning, warmup, key = state
        key, own_key = jax.random.split(key)
        normal, uniform = deal(
            own_key,
            {
                "items": (x.size,),
                "persons": theta.shape,
                "specific": model.free.shape[:0:-1],
                "redraw": (model.traits, theta.shape[1]),
            },
            {
                "items": (3,),
                "latent": signs.shape,
                "specific": (3, model.traits),
                "persons": (2, theta.shape[1]),
                "between": (2, CANDIDATES, model.traits),
            },
        )
        adapting = i < warmup
        tuning = lax.cond(adapting, lambda: self._learn(state, signs), lambda: tuning)

        now = items.values(model, x)
        sketched = Normal.given(model, now, tuning.sketch)
        places = sketched.places(theta)
        places += hmc(
            lambda move: persons.log_density(model, now, sketched.abilities(places + move), signs)[:, None],
            normal["persons"], uniform["persons"], PERSON_STEP, PERSON_LEAPS,
        )[0]  # fmt: skip

        def moved(move: Array) -> tuple[Array, Array, Normal]:
            new = x + (tuning.spread @ move).reshape(x.shape)
            values = items.values(model, new)
            return new, values, Normal.given(model, values, tuning.sketch)

        def log_density(move: Array) -> Array:
            new, values, sketched = moved(move)
            by_person = persons.log_density(model, values, sketched.abilities(places), signs)
            prior = items.log_prior(model, items.in_slots(model, values), between)
            return jnp.concatenate(
                [by_person + sketched.log_volume(), prior.ravel(), items.log_jacobian(new)]
            )

        length = jnp.where(adapting, 2.0, tuning.length) * (0.5 + uniform["items"][2])
        leaps = jnp.clip(jnp.ceil(length / tuning.step), 1, MAX_LEAPS).astype(int)
        move, rate = hmc(
            log_density,
            normal["items"],
            uniform["items"],
            tuning.step * jnp.where(uniform["items"][2] * 1000 % 1 < 0.25, 0.4, 1),
            leaps,
        )
        x, now, sketched = moved(move)
        now, theta = specific.move_slopes(
            model, now, sketched.abilities(places), between, signs, normal, uniform
        )
        x = items.coordinates(model, now)
        if model.general_correlations:
            between = self._move_correlations(x, between, uniform["between"])

        gain = jnp.where(adapting, 2 / (i + 4) ** 0.6, 0)
        tuning = tuning._replace(
            step=jnp.minimum(tuning.step * jnp.exp(gain * (rate - TARGET_RATE)), 0.8)
        )
        return State(i + 1, Point(x, theta, between), tuning, warmup, key)

    def report(self, state: State) -> tuple[Array, Array, Array]:
        """The unconstrained items, a root of the abilities' covariance, and the abilities."""
        x, theta, between = state.z
        root = jnp.eye(len(theta))
        if self.model.general_correlations:
            root = factor_root(between, jnp.sqrt(1 - between**2))
        return (
            items.reported(items.in_slots(self.model, items.values(self.model, x)), between),
            root,
            root @ theta,
        )

    def _move_correlations(self, x: Array, between: Array, uniform: Array) -> Array:
        """Choose among the current correlations and fresh draws from their uniform prior."""
        options = (2 * uniform[0] - 1).at[0].set(between)
        now = items.in_slots(self.model, items.values(self.model, x))
        by_trait = jax.vmap(partial(items.log_prior, self.model, now))(options).sum(-1)
        chosen = (by_trait - jnp.log(-jnp.log(uniform[1]))).argmax(0)
        return jnp.take_along_axis(options, chosen[None], 0)[0]

    def _learn(self, state: State, signs: Array) -> Tuning:
        """Blend the current point into the sketch and the metric, forgetting the earliest ones."""
        model, (x, theta, between), tuning = self.model, state.z, state.tuning
        now = items.values(model, x)
        sketch = jax.tree.map(
            lambda old, new: old + 3 / (state.i + 3) * (new - old),
            tuning.sketch,
            Sketch.touching(model, now, theta, signs),
        )

        def retune() -> tuple[Array, Array]:
            chain = items.derivatives(partial(items.values, model), x)
            scores = sum(
                chain.swapaxes(0, 1)[..., None] * persons.scores(model, now, sketch)[:, None]
            )
            scores = (scores - scores.mean(-1, keepdims=True)).reshape(x.size, -1)
            prior = items.derivatives(
                lambda x: model.structure.from_slots(
                    items.reported(items.in_slots(model, items.values(model, x)), between)
                ),
                x,
            )
            prior /= model.structure.from_slots(model.rough_prior[1])
            blocks = jnp.einsum("avi,bvi,ij->aibj", prior, prior, np.eye(x.shape[1]))
            current = scores @ scores.T + blocks.reshape(x.size, x.size)
            weight = 2 / (state.i // RETUNE_EVERY + 2)
            precision = tuning.precision + weight * (current - tuning.precision)
            return precision, covariance_root(precision)

        precision, spread = lax.cond(
            state.i % RETUNE_EVERY == 0, retune, lambda: (tuning.precision, tuning.spread)
        )
        return tuning._replace(sketch=sketch, precision=precision, spread=spread)

"""One sweep of the additive model's sampler.

The answers say little about how an item's slope divides between the two abilities, but given the
persons they would say a lot, and a chain that took turns would creep. So all items move at once
and carry the persons along: each keeps their standardised place within their sketched posterior.
Were the sketch exact, this would equal summing the abilities out. The acceptance step uses the
exact likelihood, so the sketch biases nothing, and no grid is needed.

Two subtests can leave a `ridge` with a mode at each end. Travelling along it turns the abilities'
axes, so there the persons' places move with the items, and some of these moves are jumps.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.mcmc import MCMCKernel

from simstudy.irt.abilities import factor_root
from simstudy.irt.estimators.additive import items, persons, ridge, specific
from simstudy.irt.estimators.additive.persons import Normal, Sketch
from simstudy.irt.estimators.information import covariance_root
from simstudy.irt.estimators.position import Position
from simstudy.irt.model import Model
from simstudy.mcmc.hmc import hmc
from simstudy.mcmc.noise import deal

RETUNE_EVERY = 4
TARGET_RATE = 0.8
LARGEST_STEP, MAX_LEAPS = 0.8, 60
# A share of the moves take short steps, which free a chain where the sketch is too bold.
SHORT, SHORT_SHARE = 0.35, 0.1
# The mean length of the items' move, by draw. A fit that has not converged early has a long ridge
# or two modes, which longer moves cross more than proportionally faster.
DRAWS, LENGTHS = np.array([-1, 0, 600, 1500]), np.array([1.6, 2.4, 2.4, 9.0])
# Every so many sweeps, the items of two subtests jump along their ridge. Early jumps find a mode
# that no chain started in. A fit that has not converged by the late draw needs more of them.
EARLY_JUMP_EVERY, LATE_JUMP_EVERY, LATE_DRAW = 8, 3, 400
RIDGE_STEP = 0.7  # for jumps and late draws, of a step that was tuned at only one end of the ridge
PERSON_STEP, PERSON_LEAPS = 0.8, 2
CANDIDATES = 32  # for each general–specific correlation


class Point(NamedTuple):
    items: Array  # (3, items): α, γ and α₀, for uncorrelated abilities
    theta: Array  # (traits + 1, persons): uncorrelated abilities
    between: Array  # (traits,): the general–specific correlations


class Tuning(NamedTuple):
    """What warm-up learns. It is frozen afterwards."""

    step: Array
    sketch: Sketch
    precision: Array  # of all items' straightened coordinates, with the abilities summed out
    spread: Array  # a root of its inverse
    effort: Array  # how many moves of the specific slopes a sweep has, on average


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
    warmup: ClassVar[int] = 100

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
        x = model.roles.constrain(model.structure.from_slots(init_params.parameters.items))
        point = Point(x, theta, jnp.zeros(model.traits))
        by_answer, square = jnp.zeros((x.shape[1], theta.shape[1])), jnp.zeros((x.size, x.size))
        step, effort = jnp.array([0.2, 0], float)
        tuning = Tuning(step, Sketch(by_answer, by_answer), square, square, effort)
        return State(jnp.array(0, int), point, tuning, jnp.array(num_warmup, int), rng_key)

    def sample(self, state: State, model_args: tuple[Array], model_kwargs: dict[str, Any]) -> State:
        model, (signs,) = self.model, model_args
        i, (now, theta, between), tuning, warmup, key = state
        key, own_key, specific_key = jax.random.split(key, 3)
        moving = now.size + theta.size if ridge.has_ridge(model) else now.size
        normal, uniform = deal(
            own_key,
            {"items": (moving,), "persons": theta.shape},
            {
                "items": (4,),
                "persons": (3, theta.shape[1]),
                "between": (2, CANDIDATES, model.traits),
            },
        )
        adapting = i < warmup
        tuning = lax.cond(adapting, lambda: self._learn(state, signs), lambda: tuning)

        sketched = Normal.given(model, now, tuning.sketch)
        places = self._move_persons(state.z, signs, sketched, normal["persons"], uniform["persons"])
        now, theta, rate = self._move_items(
            state.z, signs, places, tuning, i - warmup, normal["items"], uniform["items"]
        )

        def move_slopes(turn: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            turn_key = jax.random.fold_in(specific_key, turn)
            return specific.move_slopes(model, *pair, between, signs, turn_key)

        done, due = (jnp.floor(sweeps * tuning.effort).astype(int) for sweeps in (i, i + 1))
        now, theta = lax.fori_loop(done, due, move_slopes, (now, theta))
        if model.general_correlations:
            between = self._move_correlations(now, between, uniform["between"])

        gain = jnp.where(adapting, 2 / (i + 4) ** 0.6, 0)
        step = jnp.minimum(tuning.step * jnp.exp(gain * (rate - TARGET_RATE)), LARGEST_STEP)
        return State(i + 1, Point(now, theta, between), tuning._replace(step=step), warmup, key)

    def _move_persons(
        self, point: Point, signs: Array, sketched: Normal, normal: Array, uniform: Array
    ) -> Array:
        """A Hamiltonian move for every person. Returns their places in the sketch."""
        places = sketched.places(point.theta)

        def log_density(move: Array) -> Array:
            theta = sketched.abilities(places + move)
            return persons.log_density(self.model, point.items, theta, signs)[:, None]

        step = PERSON_STEP * jnp.where(uniform[2] < SHORT_SHARE, SHORT, 1)
        return places + hmc(log_density, normal, uniform, step, PERSON_LEAPS)[0]

    def _move_items(
        self,
        point: Point,
        signs: Array,
        places: Array,
        tuning: Tuning,
        draw: Array,
        normal: Array,
        uniform: Array,
    ) -> tuple[Array, Array, Array]:
        """One Hamiltonian move for all items. Returns them, the abilities and the acceptance."""
        model, people = self.model, places.shape[1]
        start = ridge.straightened(model, items.coordinates(model, point.items), people)

        def log_density(straight: Array, places: Array) -> Array:
            x, log_widths = ridge.restored(model, straight, people)
            new = items.values(model, x)
            sketched = Normal.given(model, new, tuning.sketch)
            by_person = persons.log_density(model, new, sketched.abilities(places), signs)
            prior = items.log_prior(model, items.in_slots(model, new), point.between)
            jacobians = items.log_jacobian(x), log_widths
            return jnp.hstack([by_person + sketched.log_volume(), *prior, *jacobians])

        def roam() -> tuple[tuple[Array, Array], Array]:
            displaced = partial(ridge.displaced, start, places, tuning.spread)
            length = jnp.interp(draw, DRAWS, LENGTHS) * (0.5 + uniform[2])
            leaps = jnp.clip(jnp.round(length / tuning.step), 1, MAX_LEAPS).astype(int)
            step = tuning.step * jnp.where((draw >= 0) & (uniform[3] < SHORT_SHARE), SHORT, 1)
            if ridge.has_ridge(model):
                step *= jnp.where(draw < LATE_DRAW, 1, RIDGE_STEP)
            move, rate = hmc(
                lambda move: log_density(*displaced(move)), normal, uniform, step, leaps
            )
            return displaced(move), rate

        def jump() -> tuple[tuple[Array, Array], Array]:
            step = RIDGE_STEP * tuning.step
            end = ridge.jump(
                model, log_density, start, places, tuning.spread, step, normal, uniform[:2]
            )
            return end, jnp.zeros(())  # only warm-up uses the acceptance, and it has no jumps

        if ridge.has_ridge(model):
            every = jnp.where(draw < LATE_DRAW, EARLY_JUMP_EVERY, LATE_JUMP_EVERY)
            (straight, places), rate = lax.cond((draw >= 0) & (draw % every == 0), jump, roam)
        else:
            (straight, places), rate = roam()
        new = items.values(model, ridge.restored(model, straight, people)[0])
        return new, Normal.given(model, new, tuning.sketch).abilities(places), rate

    def report(self, state: State) -> tuple[Array, Array, Array]:
        """The unconstrained items, a root of the abilities' covariance, and the abilities."""
        now, theta, between = state.z
        root = jnp.eye(len(theta))
        if self.model.general_correlations:
            root = factor_root(between, jnp.sqrt(1 - between**2))
        return (
            items.reported(items.in_slots(self.model, now), between),
            root,
            root @ theta,
        )

    def _move_correlations(self, now: Array, between: Array, uniform: Array) -> Array:
        """Choose among the current correlations and fresh draws from their uniform prior."""
        options = (2 * uniform[0] - 1).at[0].set(between)
        now = items.in_slots(self.model, now)
        by_trait = jax.vmap(partial(items.log_prior, self.model, now))(options).sum(-1)
        chosen = (by_trait - jnp.log(-jnp.log(uniform[1]))).argmax(0)
        return jnp.take_along_axis(options, chosen[None], 0)[0]

    def _learn(self, state: State, signs: Array) -> Tuning:
        """Blend the current point into the sketch and the metric, forgetting the earliest ones."""
        model, (now, theta, between), tuning = self.model, state.z, state.tuning
        sketch = jax.tree.map(
            lambda old, new: old + 3 / (state.i + 3) * (new - old),
            tuning.sketch,
            Sketch.touching(model, now, theta, signs),
        )

        def retune() -> tuple[Array, Array]:
            weight, old = 2 / (state.i // RETUNE_EVERY + 2), tuning.precision
            precision = old + weight * (_precision(model, now, between, sketch) - old)
            return precision, covariance_root(precision)

        precision, spread = lax.cond(
            state.i % RETUNE_EVERY == 0, retune, lambda: (tuning.precision, tuning.spread)
        )
        effort = specific.effort_for(model, now, theta.shape[1])
        effort = tuning.effort + 2 / (state.i + 2) * (effort - tuning.effort)
        return tuning._replace(sketch=sketch, precision=precision, spread=spread, effort=effort)


def _precision(model: Model, now: Array, between: Array, sketch: Sketch) -> Array:
    """Of the items' coordinates: the scatter of the persons' scores, and a sketch of the prior."""
    x, structure = items.coordinates(model, now), model.structure

    def unconstrained(x: Array) -> Array:
        slots = items.in_slots(model, items.values(model, x))
        return structure.from_slots(items.reported(slots, between))

    chain = items.derivatives(partial(items.values, model), x).swapaxes(0, 1)
    scores = sum(chain[..., None] * persons.scores(model, now, sketch)[:, None], jnp.zeros(()))
    scores = (scores - scores.mean(-1, keepdims=True)).reshape(x.size, -1)
    prior = items.derivatives(unconstrained, x) / structure.from_slots(model.rough_prior[1])
    blocks = jnp.einsum("avi,bvi,ij->aibj", prior, prior, np.eye(x.shape[1]))
    precision = scores @ scores.T + blocks.reshape(x.size, x.size)
    if not ridge.has_ridge(model):
        return precision
    people = scores.shape[1]
    restore = partial(ridge.restored, model, persons=people)
    jacobian, _ = jax.jacfwd(restore, has_aux=True)(ridge.straightened(model, x, people))
    jacobian = jacobian.reshape(x.size, x.size)
    return jacobian.T @ precision @ jacobian

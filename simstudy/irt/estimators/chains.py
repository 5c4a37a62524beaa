"""What all samplers do with their chains: start them apart, record them, and stop them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from simstudy.irt.distributions import Distribution
from simstudy.irt.estimators.options import SamplerOptions
from simstudy.irt.estimators.position import Parameters, Position
from simstudy.irt.estimators.results import Draws, Fitted
from simstudy.irt.estimators.runtime import stack
from simstudy.irt.estimators.start import Mode
from simstudy.irt.model import Model
from simstudy.irt.orientation import default_signs, signs_towards
from simstudy.mcmc.diagnostics import Diagnostics, diagnose, rough_rhat

CHAINS = 4
BLOCK = 50  # draws
FIRST_CHECK = 5  # blocks
WATCHED = 12  # parameters
DISPERSION = 2.5  # starts lie this many times further from the mode than posterior draws do
RIVAL_MARGIN = 20.0  # another mode within this many log units gets a chain of its own
# After `PATIENCE` sweeps, a run gives up if its chains disagree and would need many times the cap.
PATIENCE, HOPELESS_RHAT, HOPELESS_SHORTFALL = 8000, 1.1, 5.0

ChainState = TypeVar("ChainState")


def disperse(model: Model, modes: Mode, rng: np.random.Generator) -> Position:
    """Starts scattered around the best mode or, for the last chains, around its close rivals."""
    ranks = range(1, min(len(modes.height), CHAINS))
    rivals = [rank * (modes.height[rank] > modes.height[0] - RIVAL_MARGIN) for rank in ranks]
    centres = [modes.select(rank) for rank in [0] * (CHAINS - len(rivals)) + rivals]
    return stack([_scatter(model, mode, rng) for mode in centres])


def _scatter(model: Model, mode: Mode, rng: np.random.Generator) -> Position:
    noise = np.einsum("tsab,bts->ats", mode.spread, rng.normal(size=mode.items.shape))
    theta = mode.mean + mode.sd * rng.normal(size=mode.mean.shape)
    root: Any = np.eye(model.traits)
    if model.has_correlations:
        root = np.linalg.cholesky(0.9 * np.corrcoef(theta) + 0.1 * root)

    items = mode.items + np.clip(DISPERSION * noise, -0.5, 0.5)
    log_sd: Any = np.zeros(model.traits)
    if model.loadings:
        loadings = _scatter_loadings(model, rng)
        log_sd = np.log1p(loadings**2) / 2
        covariance = np.outer(loadings, loadings) + np.eye(model.traits)
        root = np.linalg.cholesky(covariance) * np.exp(-log_sd)[:, None]
    if model.additive:
        items, theta = _split_off_general(model, items, theta, rng)
    if model.marker:
        log_sd = (items[0] - model.fixed_log_slopes).mean(1, where=model.fixed[0])
    _, sd, low, high = model.rough_prior
    stretch = model.marker * log_sd[:, None]  # to the scale of the priors
    stated = np.clip(model.roles.rescale(items, 0, stretch), low + sd / 20, high - sd / 20)
    stated = np.where(model.free, stated, model.fixed * model.fixed_log_slopes)
    items = model.roles.rescale(stated, 0, -stretch) * (model.free | model.fixed)

    position = Position(Parameters(items, model.pooling.typical(items), log_sd), theta, root)
    return jax.tree.map(lambda values: values.astype(np.float32), position)


def _scatter_loadings(model: Model, rng: np.random.Generator) -> NDArray:
    """(traits,), inside their prior's bounds."""
    prior = cast(Distribution, model.loading_prior)
    return np.resize(np.median(prior.draw(rng, 9 * model.loadings).reshape(9, -1), 0), model.traits)


def _split_off_general(
    model: Model, items: NDArray, theta: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Additive items and abilities. Each chain gives the general one its own share of a subtest."""
    angle = rng.uniform(0.35, 0.95, (model.traits, 1))
    general = theta.mean(0) / theta.mean(0).std()
    specific = (theta - np.cos(angle) * general) / np.sin(angle)
    slopes = items[0] + np.log([np.sin(angle), np.cos(angle)])
    return np.stack([slopes[0], items[1], slopes[1]]), np.vstack([specific, general])


class Block(NamedTuple):
    """What a chain records over `BLOCK` steps, oriented and on the reporting scale."""

    items: Any  # (steps, rows, items), constrained
    covariance: Any  # (steps, abilities, abilities)
    moments: Any  # (2, abilities, persons): the means of θ and θ²


def record_block(
    model: Model,
    step: Callable[[ChainState], ChainState],
    report: Callable[[ChainState], tuple[Array, Array, Array]],
    state: ChainState,
    reference: Array,
) -> tuple[ChainState, Block]:
    """Advance one chain, turning every draw towards the ``reference`` locations.

    ``report`` gives the unconstrained items, a root of the covariance, and the abilities.
    """
    structure, roles = model.structure, model.roles

    def one(carry: tuple[ChainState, Array], _: None) -> tuple[tuple[ChainState, Array], Any]:
        state = step(carry[0])
        items, root, theta = report(state)
        items = structure.from_slots(items)
        signs = jnp.ones(len(root))
        if model.family.unfolding:
            signs = signs_towards(structure, items[roles.location.argmax()], reference)
            signs = jnp.where(model.reflectable, signs, 1)
        items = roles.constrain(roles.reflect(items, signs[structure.home]))
        moments = carry[1] + jnp.stack([signs[:, None] * theta, theta**2]) / BLOCK
        return (state, moments), (items, root @ root.T * jnp.outer(signs, signs))

    blank = jnp.zeros((2, *jax.eval_shape(report, state)[2].shape))
    (state, moments), (items, covariance) = lax.scan(one, (state, blank), length=BLOCK)
    return state, Block(items, covariance, moments)


@dataclass
class Run:
    """One data set's draws so far, and the decision to stop.

    The gate covers every item and population parameter. To save time, it is applied in full only
    when the likeliest failures pass: those that a rough R-hat picks, and the last check's worst.
    """

    model: Model
    options: SamplerOptions
    draws: list[tuple[NDArray, NDArray]] = field(default_factory=list)
    columns: list[NDArray] = field(default_factory=list)
    moments: NDArray | float = 0.0
    watched: NDArray = field(default_factory=lambda: np.zeros(0, int))
    next_check: int = FIRST_CHECK
    result: Fitted | None = None
    adaptations: int = 1  # how many warm-ups have led to these draws
    sweeps: int = 1  # between one draw and the next

    def restart(self, sweeps: int) -> None:
        """Drop every draw, since the sampler is to adapt again."""
        self.draws, self.columns, self.moments = [], [], 0.0
        self.watched, self.next_check, self.result = np.zeros(0, int), FIRST_CHECK, None
        self.adaptations += 1
        self.sweeps = sweeps

    def add(self, block: Block) -> None:
        """Take a block of every chain, and set `result` if that is enough."""
        self.draws.append((block.items, block.covariance))
        self.columns.append(Draws(block.items, block.covariance).columns(self.model))
        self.moments = self.moments + np.mean(block.moments, 0, float)
        count, min_ess = len(self.draws), self.options.min_ess
        at_cap = count * BLOCK >= self.options.max_draws
        if count < self.next_check and not at_cap:
            return
        self.next_check = count + 1 + count // 12
        columns = np.concatenate(self.columns, -1)
        ranked = np.argsort(-rough_rhat(columns))
        for suspects in (ranked[:1], np.union1d(self.watched, ranked[1:WATCHED])):
            diagnostics = diagnose(columns[suspects])
            at_cap = at_cap or self._hopeless(diagnostics)
            if not at_cap and diagnostics.shortfall(min_ess).max() > 1:
                return
        diagnostics = diagnose(columns)
        shortfall = diagnostics.shortfall(min_ess)
        self.watched = np.argsort(-shortfall)[:WATCHED]
        if at_cap or shortfall.max() <= 1:
            self.result = self._fitted(diagnostics)

    def _hopeless(self, diagnostics: Diagnostics) -> bool:
        """Whether the chains disagree so lastingly that going on to the cap would be a waste."""
        sweeps = len(self.draws) * BLOCK * self.sweeps
        needed = sweeps * diagnostics.shortfall().max()
        lasting = sweeps >= PATIENCE and needed > HOPELESS_SHORTFALL * self.options.max_draws
        return bool(lasting and diagnostics.rhat.max() > HOPELESS_RHAT)

    def _fitted(self, diagnostics: Diagnostics) -> Fitted:
        """With each trait facing the way that `default_signs` gives its posterior mean."""
        model, structure = self.model, self.model.structure
        items, covariance = (np.concatenate(part, 1) for part in zip(*self.draws, strict=True))
        mean, square = np.swapaxes(np.divide(self.moments, len(self.draws)), 1, 2)
        if model.reflectable.any():
            locations = items[..., model.roles.location.argmax(), :].mean((0, 1))
            signs = default_signs(structure, locations, self.options.anchors)
            signs = np.where(model.reflectable, signs, 1).astype(items.dtype)
            items[..., model.roles.location, :] *= signs[structure.home]
            covariance, mean = covariance * np.outer(signs, signs), mean * signs
        scores = mean, np.sqrt(square - mean**2)
        return Fitted.from_draws(model, Draws(items, covariance), diagnostics, scores, self.options)

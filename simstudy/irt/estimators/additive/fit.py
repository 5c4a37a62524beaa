"""The additive model's chains: the order of their moves, and what warm-up learns.

Every chain has its own sweep count and tuning. All choices among moves are made here, in NumPy.
"""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import MISSING, Responses
from simstudy.irt.estimators.additive import persons, specific
from simstudy.irt.estimators.additive.items import AdditiveItems, AdditiveTest
from simstudy.irt.estimators.additive.joint import AdditiveState, Trajectory, move_items
from simstudy.irt.estimators.additive.ridge import Jump
from simstudy.irt.estimators.answers import padded_size
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.em import Mode
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.position import Position
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.sampling import Run, sample
from simstudy.irt.linear_algebra import covariance_factor
from simstudy.irt.model import Model
from simstudy.mcmc.adaptation import StepSizeRule
from simstudy.mcmc.compilation import Program
from simstudy.mcmc.noise import draw_keys, keys_at
from simstudy.mcmc.stopping import CHAINS
from simstudy.mcmc.trees import assign, concatenate, select

WARMUP, RETUNE_EVERY = 100, 4  # sweeps
STEP_SIZE = StepSizeRule(initial=0.2, target_rate=0.8, largest=0.8)
GAIN_DECAY = 0.6  # the power of the sweeps at which the step size's adaptation dies away
DIFFERENCE = 1e-7  # for derivatives
SMALLEST_SLOPE = 1e-9  # a reported slope is a difference, which may be rounded to 0 or less
# The mean length of the items' trajectory, by draw. A fit that has not converged early has a long
# ridge or two modes, which longer trajectories cross more than proportionally faster.
DRAWS, LENGTHS = (-1, 0, 600, 1500), (1.6, 2.4, 2.4, 9.0)
MOST_STEPS = 60
# Early jumps along a ridge find a mode that no chain started in. A fit that has not converged by
# the late draw needs more of them.
EARLY_JUMP_EVERY, LATE_JUMP_EVERY, LATE_DRAW = 8, 3, 400
RIDGE_STEP = 0.7  # for jumps and late draws, of a step that was tuned at only one end of the ridge
# The effort is the number of moves of the specific slopes in a sweep. It is 1 where a subtest's
# items, without its steepest, have this much information about their specific ability.
LEAST_EFFORT, MOST_EFFORT, WEAK_INFORMATION = 0.125, 2.0, 500.0
PERSON_STREAM, CORRELATION_STREAM, FIRST_SPECIFIC_STREAM = range(3)


def fit_additive(
    model: Model,
    datasets: Sequence[Responses],
    modes: Sequence[Mode],
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
) -> list[Fitted]:
    """Fit data sets of one shape. Persons without answers pad them, which changes no posterior."""
    size = len(datasets[0].values)
    padding = (0, 0), (0, 0), (0, padded_size(size) - size)
    answers = np.stack([data.values.T for data in datasets])
    signs = np.pad(np.where(answers == MISSING, 0, 2 * answers - 1), padding)
    starts = concatenate([disperse(model, *pair) for pair in zip(modes, rngs, strict=True)])
    starts = starts._replace(theta=np.pad(starts.theta, padding))
    runs = [Run(model, options, size, mode.select(0).locations(model)) for mode in modes]
    for _ in sample(AdditiveSampler(model, signs, starts, rngs), runs):
        pass
    return [run.result() for run in runs]


class AdditiveSampler:
    """Gibbs sampling for items that measure a general ability beside their subtest's.

    Parameters
    ----------
    signs : (data sets, items, persons): 1 if right, −1 if wrong, 0 if missing.
    starts : with a first axis of chains, `CHAINS` for each data set. Correlations start at 0.
    rngs : one for each data set.
    """

    def __init__(
        self, model: Model, signs: NDArray, starts: Position, rngs: Sequence[np.random.Generator]
    ) -> None:
        self.model, self.starts, self.rngs = model, starts, rngs
        self.test = test = AdditiveTest.of(model, signs.shape[-1])
        self.signs = jax.device_put(signs.repeat(CHAINS, 0).astype(np.float32))
        self.keys = np.concatenate([draw_keys(rng, CHAINS) for rng in rngs])
        chains, size = len(self.keys), 3 * signs.shape[1]
        items = model.roles.constrain(model.structure.from_slots(starts.state.items).swapaxes(0, 1))
        rho = np.zeros((chains, model.traits), np.float32)
        self.state = AdditiveState(AdditiveItems(*items), starts.theta, rho)
        self.sweeps = np.zeros(chains, int)
        # What warm-up learns. It is frozen afterwards.
        self.step_size = np.full(chains, STEP_SIZE.initial, np.float32)
        self.likelihood = persons.QuadraticLikelihood(*np.zeros((2, *self.signs.shape), np.float32))
        self.precision = np.tile(np.eye(size, dtype=np.float32), (chains, 1, 1))
        self.factor = jax.device_put(covariance_factor(self.precision))
        self.effort = np.zeros(chains)

        self._learn = Program.in_turn(persons.learn_likelihood, test.members)
        self._move_persons = Program.in_turn(persons.move_persons, test.members)
        self._move_items = Program.in_turn(move_items, test)
        self._draw_residuals = Program.in_turn(specific.draw_residuals, test.members)
        self._move_slopes = Program.vectorised(specific.move_slopes, test)
        self._draw_abilities = Program.vectorised(specific.draw_abilities, test.members)
        self._move_correlations = Program.vectorised(specific.move_correlations, test)

    @property
    def position(self) -> Position:
        items, theta, rho = self.state
        state = self.starts.state._replace(items=self._unconstrained(items, rho))
        if not self.model.population.free_parameters:
            return Position(state, {}, theta)
        general, loadings = np.asarray(theta)[:, -1:], rho[..., None]
        traits = loadings * general + np.sqrt(1 - loadings**2) * np.asarray(theta)[:, :-1]
        return Position(state, {"rho": rho}, np.concatenate([traits, general], 1))

    def warming_up(self) -> NDArray[np.bool_]:
        return self.sweeps < WARMUP

    def sweep(self) -> None:
        self._joint_turn()
        effort = self.effort.reshape(-1, CHAINS).mean(1).repeat(CHAINS)  # shared in a data set
        turns = np.floor((self.sweeps + 1) * effort) - np.floor(self.sweeps * effort)
        for turn in range(int(turns.max())):
            self._specific_turn(turn < turns, FIRST_SPECIFIC_STREAM + 2 * turn)
        if self.model.population.free_parameters:
            rho = self._move_correlations(self.state, self._keys(CORRELATION_STREAM))
            self.state = self.state._replace(rho=np.asarray(rho))
        self.sweeps += 1

    def _joint_turn(self) -> None:
        """The persons' move, and then the items' move that carries them along."""
        (items, theta, rho), adapting = self.state, self.warming_up()
        if adapting.any():
            weight = adapting * 3 / (self.sweeps + 3)  # which forgets the earliest points
            self.likelihood = self._learn(self.signs, self.likelihood, items, theta, weight)
        given, keys = (self.signs, self.likelihood), self._keys(PERSON_STREAM)
        theta, standardised, normal = self._move_persons(*given, items, theta, keys)
        if (retuning := adapting & (self.sweeps % RETUNE_EVERY == 0)).any():
            for chain in np.flatnonzero(retuning).tolist():
                self._retune(chain, select(normal, chain))
            self.factor = jax.device_put(covariance_factor(self.precision))

        state = AdditiveState(items, theta, rho)
        state, rate = self._move_items(*given, state, standardised, self._trajectory())
        self.state = AdditiveState(AdditiveItems(*map(np.asarray, state.items)), state.theta, rho)
        gain = adapting * 2 / (self.sweeps + 4) ** GAIN_DECAY
        self.step_size = STEP_SIZE.adapted(self.step_size, rate, gain)

    def _trajectory(self) -> Trajectory:
        """Its length and step size vary at random, so that no orbit keeps closing on itself."""
        draws, x = self.sweeps - WARMUP, self.test.coordinates(self.state.items)
        uniform = np.hstack([rng.random((5, CHAINS), np.float32) for rng in self.rngs])
        length = np.interp(draws, DRAWS, LENGTHS) * (0.5 + uniform[0])
        steps = np.clip(np.round(length / self.step_size), 1, MOST_STEPS).astype(np.int32)
        step_size = self.step_size * (0.75 + 0.5 * uniform[1])
        step_size[(draws >= 0) & (uniform[2] < persons.SHORT_SHARE)] *= persons.SHORT_STEP
        jump = Jump(np.zeros_like(x), np.zeros_like(x), np.zeros_like(step_size))
        if self.test.has_ridge:
            step_size[draws >= LATE_DRAW] *= RIDGE_STEP
            period = np.where(draws < LATE_DRAW, EARLY_JUMP_EVERY, LATE_JUMP_EVERY)
            if (due := (draws >= 0) & (draws % period == 0)).any():
                factor = select(self.factor, due)
                drawn = Jump.draw(self.test.members, x[due], factor, uniform[3, due])
                jump = assign(jump, due, drawn)
                step_size[due] = RIDGE_STEP * self.step_size[due]
                steps[due] = drawn.leapfrog_steps(step_size[due])
        size = x.shape[1] + (self.starts.theta[0].size if self.test.has_ridge else 0)
        momentum = np.vstack([rng.standard_normal((CHAINS, size), np.float32) for rng in self.rngs])
        return Trajectory(x, self.factor, step_size, steps, jump, momentum, uniform[4])

    def _specific_turn(self, due: NDArray[np.bool_], stream: int) -> None:
        (items, theta, rho), keys = self.state, self._keys(stream)
        residuals, scatter, normal = self._draw_residuals(self.signs, self.state, keys)
        items = self._move_slopes(items, rho, scatter, self._keys(stream + 1))
        theta = self._draw_abilities(items.alpha, residuals, theta, normal)
        self.state = assign(self.state, due, select(AdditiveState(items, theta, rho), due))

    def _keys(self, stream: int) -> NDArray:
        return keys_at(self.keys, self.sweeps, stream)

    def _unconstrained(self, items: AdditiveItems, rho: NDArray) -> NDArray:
        """The reported items, with the slopes' logarithms: (..., 3, traits, slots)."""
        alpha, gamma, alpha0 = self.test.in_slots(items).reported(rho)
        log_alpha, log_alpha0 = np.log(np.maximum([alpha, alpha0], SMALLEST_SLOPE))
        return np.stack([log_alpha, gamma, log_alpha0], -3) * self.test.in_use

    def _retune(self, chain: int, normal: persons.PersonApproximation) -> None:
        """Add a chain's current point to its running averages, which forget the earliest points."""
        weight = 2 / (self.sweeps[chain] // RETUNE_EVERY + 2)
        items, _, rho = select(self.state, chain)
        likelihood, prior_sd = select(self.likelihood, chain), self.model.rough_prior.sd
        information = persons.item_information(self.model.structure.home, items, likelihood, normal)
        prior = _jacobian(lambda items: self._unconstrained(items, rho) / prior_sd, items)
        to_items = np.linalg.inv(_jacobian(self.test.coordinates, items))
        precision = to_items.T @ (information + prior.T @ prior) @ to_items
        self.precision[chain] += weight * (precision - self.precision[chain])

        shares = self.test.members * items.alpha**2 / (1 + items.alpha**2)
        weakest = self.test.persons * (shares.sum(1) - shares.max(1)).min()
        effort = np.clip(WEAK_INFORMATION / max(weakest, 1e-9), LEAST_EFFORT, MOST_EFFORT)
        self.effort[chain] += weight * (effort - self.effort[chain])


def _jacobian(function: Callable[[AdditiveItems], NDArray], items: AdditiveItems) -> NDArray:
    """By forward differences: (the function's values, 3·items)."""
    values = np.concatenate(items, dtype=float)
    points = np.vstack([values, values + DIFFERENCE * np.eye(len(values))])
    results = function(AdditiveItems(*np.split(points, 3, -1))).reshape(len(points), -1)
    return (results[1:] - results[0]).T / DIFFERENCE

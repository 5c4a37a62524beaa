"""The lattice sampler's chains: one sweep after another, each as a few compiled programs.

Only the two products with the answers depend on both the persons and the items, and they compile
in a moment. So a design costs the sum of its sample sizes' and test lengths' compilations, and not
their product. Every chain has its own sweep count and tuning, so a data set can start again, or
give way to another, while the rest go on.
"""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import Background
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.grid import STEEPEST, Grid
from simstudy.irt.estimators.lattice import groups, items, joint, persons, scale, slides
from simstudy.irt.estimators.lattice.moves import EACH_ITEM, Move, sweep_for
from simstudy.irt.estimators.lattice.products import counts_of_chains, curves_of_chains, with_curves
from simstudy.irt.estimators.lattice.tuning import Schedule, needed_effort, population_precision
from simstudy.irt.estimators.likelihood import Table, derivatives, response_function, tabulate
from simstudy.irt.estimators.position import ItemState, Position, StandardPrior
from simstudy.irt.linear_algebra import covariance_factor
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Values
from simstudy.mcmc.adaptation import blend
from simstudy.mcmc.compilation import Program
from simstudy.mcmc.noise import keys_at
from simstudy.mcmc.stopping import CHAINS
from simstudy.mcmc.trees import assign, overwrite, select, stack

WARMUP, LONG_WARMUP = 50, 250  # sweeps
DEMANDING = 0.65  # above this many joint turns in a sweep, warm-up is the long one
RETUNE_EVERY = 10  # sweeps
SLIDE_TOGETHER_EVERY, IF_HARD_EVERY = 4, 2  # sweeps; a hard posterior is one with a long warm-up
# In a hard posterior, an item may reach a narrow place that only a short step can leave.
SHORT_STEP, SHORT_STEP_EVERY = 0.3, 8
GROUPS_EVERY = 2  # sweeps
EACH_TRAIT_STREAM, ITEM_STREAM, SCALE_STREAM, GROUP_STREAM, FIRST_JOINT_STREAM = range(5)


class LatticeSampler:
    """Gibbs sampling for items that are curves of a trait or a fixed sum of traits, on a grid.

    Parameters
    ----------
    answers : with a first axis of data sets.
    starts : with a first axis of chains, `CHAINS` for each data set, and as many persons.
    keys : (chains, 2), for the random numbers.
    background : the persons' groups and covariates, if any, with a first axis of chains.
    widths : (directions,), in a within-item test: by how much the grid is stretched along each.
    """

    def __init__(
        self,
        model: Model,
        grid: Grid,
        answers: Answers,
        starts: Position,
        keys: NDArray,
        background: Background | None = None,
        widths: NDArray | None = None,
    ) -> None:
        self.model, self.grid, self.moves = model, grid, sweep_for(model)
        self.answers, self.background = jax.device_put((answers, background))
        self.widths = np.ones(len(model.layout.traits)) if widths is None else widths
        steepest = np.log(STEEPEST / grid.spacing / self.widths)[:, None]
        self.prior = StandardPrior.of(model, steepest)
        self._build_programs()

        chains, size = len(keys), self.prior.population.size
        rows, traits, slots = model.free.shape
        self.position, self.keys = starts, keys.copy()
        self.sweeps, self.warmup = np.zeros((2, chains), int)
        self.step_sizes = {
            move: np.zeros((chains, traits, slots)[: 1 + move.step_axes], np.float32)
            for move in (*self.moves.joint, *self.moves.items, *self.moves.groups, self.moves.scale)
        }
        # Running averages over warm-up, and the metrics that follow from them.
        self.information = np.zeros((chains, traits, slots, rows, rows))
        self.usual_locations = np.zeros((chains, traits, slots), np.float32)
        self.precision = np.tile(np.eye(size), (chains, 1, 1))
        self.needed_effort, self.effort = np.ones((2, chains))
        by_group = chains, model.structure.group_count, model.traits, model.traits
        self.likelihoods = joint.NormalLikelihoods(0 * starts.theta, np.zeros(by_group, np.float32))
        self.item_metric: Any = None
        self.population_metric = np.zeros((chains, size, size), np.float32)
        self.restart(slice(None), starts, keys, WARMUP)

    def _build_programs(self) -> None:
        model, grid, prior, moves = self.model, self.grid, self.prior, self.moves
        response, population = response_function(model), prior.population.population
        joint_steps = tuple(move.step for move in moves.joint)
        item_steps = tuple(move.step for move in moves.items)
        nodes, directions = grid.nodes, None
        if prior.directions is not None:
            nodes = self.widths[:, None, None] * grid.nodes
            directions = prior.directions / self.widths[:, None]
        target = items.ItemTarget.of(model, nodes, prior)
        # These depend on the items,
        self._tabulate = Program.vectorised(tabulate, response, nodes)
        self._derivatives = Program.vectorised(derivatives, response, nodes)
        self._item_centre = Program.vectorised(slides.item_centre, prior.items, self.widths)
        self._move_items = Program.vectorised(items.move_items, item_steps, target)
        self._move_groups = Program.vectorised(groups.move_groups, target)
        self._move_scale = Program.vectorised(moves.scale.step, prior, moves.units_are_free)
        # these on the persons,
        on_grid, most = (
            (grid, directions),
            int(np.count_nonzero(model.structure.directions, 0).max()),
        )
        self._learn = Program(with_curves, joint.learn_likelihoods, (), *on_grid)
        of_joint = joint_steps, prior.population
        self._move_jointly = Program(with_curves, joint.move_jointly, of_joint, *on_grid)
        self._move_each_trait = Program(
            with_curves, persons.move_each_trait, (population, most), *on_grid
        )
        self._follow_groups = Program.vectorised(groups.follow_groups)
        self._rescale_persons = Program(scale.rescale_persons)
        # and these on both.
        self._overwrite = Program(overwrite)
        self._curves = Program(curves_of_chains, grid)
        slots = model.roles.groups * model.free.shape[-1]
        self._counts = Program(counts_of_chains, grid, slots, directions)

    def restart(self, chains: slice, starts: Position, keys: NDArray, warmup: int) -> None:
        """Let some chains warm up afresh. That forgets their tuning."""
        self.position = assign(self.position, chains, starts)
        self.keys[chains], self.sweeps[chains], self.warmup[chains] = keys, 0, warmup
        for move, step_size in self.step_sizes.items():
            if move.rule:
                self.step_sizes[move] = assign(step_size, chains, move.rule.initial)

    def admit(
        self, data_set: int, answers: Answers, background: Any, starts: Position, keys: NDArray
    ) -> None:
        """Give one data set's place to another. The arguments are as for a sampler of that one."""
        chains = slice(CHAINS * data_set, CHAINS * (data_set + 1))
        self.answers = self._overwrite(self.answers, answers, np.int32(data_set))
        self.background = jax.device_put(assign(self.background, chains, background))
        # Warm-up gives these no weight, but a NaN would outlast that.
        self.likelihoods = assign(self.likelihoods, chains, joint.NormalLikelihoods(0, 0))
        self.information[chains] = self.usual_locations[chains] = self.needed_effort[chains] = 0
        self.precision[chains] = np.eye(self.precision.shape[-1])
        self.restart(chains, starts, keys, WARMUP)

    def warming_up(self) -> NDArray[np.bool_]:
        return self.sweeps < self.warmup

    def sweep(self) -> None:
        state, values, theta = self.position
        curves = self._curves(self.answers, self._tabulate(state.items))
        if self.moves.joint:
            values, theta = self._joint_turns(curves)
        keys = self._keys(EACH_TRAIT_STREAM)
        theta, moments = self._move_each_trait(curves, self.background, values, theta, keys)
        del curves  # which is large
        counts = self._counts(self.answers, theta)
        state = self._item_turn(counts, values)
        # A warm-up starts with a block, so all chains are at an odd sweep, or all at an even one.
        for move in self.moves.groups if self.sweeps[0] % GROUPS_EVERY == 0 else ():
            keys = self._keys(GROUP_STREAM)
            moved, rate = self._move_groups(counts, state, values, self.step_sizes[move], keys)
            self._adapt([move], [rate], self.warming_up())
            state, values = moved.state, moved.values
            theta = self._follow_groups(self.background, theta, moved.offset, moved.factor)

        move = self.moves.scale
        new, rate = self._move_scale(
            state, values, moments, self.step_sizes[move], self._keys(SCALE_STREAM)
        )
        self._adapt([move], [rate], self.warming_up())
        theta = self._rescale_persons(theta, new.shift, new.log_scale)
        self.position = Position(new.state, new.values, theta)
        self.sweeps += 1

    def _joint_turns(self, curves: jax.Array) -> joint.Persons:
        state, adapting = self.position.state, self.warming_up()
        now = joint.Persons(self.position.population, self.position.theta)
        if (learning := adapting & (self.sweeps % 2 == 0)).any():
            weight = learning * 6 / (self.sweeps + 6)
            self.likelihoods = self._learn(
                curves, self.background, now.theta, self.likelihoods, weight
            )
        if (weight := self._retuning_weight()).any():
            self._retune_population(weight)
        turns, leapfrog_steps = Schedule.of(self.effort, self.sweeps)
        for turn in range(turns.max()):
            due, centre = turn < turns, self._item_centre(state.items)
            metric = self.population_metric
            inputs = joint.JointInputs(
                state.log_sd, centre, self.likelihoods, metric, leapfrog_steps, due
            )
            step_sizes = [self.step_sizes[move] for move in self.moves.joint]
            keys = self._keys(FIRST_JOINT_STREAM + turn)
            now, rates = self._move_jointly(curves, self.background, inputs, now, step_sizes, keys)
            self._adapt(self.moves.joint, rates, adapting & (turn == turns - 1))
        return now

    def _item_turn(self, counts: Table, values: Values) -> ItemState:
        adapting = self.warming_up()
        if (weight := self._retuning_weight()).any():
            self._retune_items(counts, weight)
        period = np.where(self.warmup > WARMUP, IF_HARD_EVERY, SLIDE_TOGETHER_EVERY)
        together = self.sweeps % period == period - 1
        inputs = items.ItemInputs(counts, values, self.item_metric, self.usual_locations, together)
        sizes = dict(self.step_sizes)
        short = (self.warmup > WARMUP) & ~adapting & (self.sweeps % SHORT_STEP_EVERY == 0)
        if short.any():
            sizes[EACH_ITEM] = sizes[EACH_ITEM] * np.where(short, SHORT_STEP, 1)[:, None, None]
        step_sizes, keys = [sizes[move] for move in self.moves.items], self._keys(ITEM_STREAM)
        state, rates = self._move_items(inputs, self.position.state, step_sizes, keys)
        self._adapt(self.moves.items, rates, adapting)
        return state

    def _keys(self, stream: int) -> NDArray:
        return keys_at(self.keys, self.sweeps, stream)

    def _adapt(self, moves: list[Move], rates: list[Any], adapting: NDArray[np.bool_]) -> None:
        if adapting.any():
            gain = adapting * np.sqrt(2 / (self.sweeps + 4))
            for move, rate in zip(moves, rates, strict=True):
                if move.rule:
                    self.step_sizes[move] = move.rule.adapted(self.step_sizes[move], rate, gain)

    def _retuning_weight(self) -> NDArray:
        """Of the current point in the metrics, by chain. It forgets the earliest points."""
        due = self.warming_up() & (self.sweeps % RETUNE_EVERY == 0)
        return due * 2 / (self.sweeps // RETUNE_EVERY + 2)

    def _retune_items(self, counts: Table, weight: NDArray) -> None:
        state, chains = jax.device_get(self.position.state), np.flatnonzero(weight)
        information = np.asarray(self._derivatives(state.items, counts)[2])
        self.information = blend(self.information, information, weight)
        locations = state.items[:, self.model.roles.location_row]
        self.usual_locations = blend(self.usual_locations, locations, weight).astype(np.float32)
        metric = stack(
            [items.ItemMetric.at(self.model, select(state, c), self.information[c]) for c in chains]
        )
        if self.item_metric is not None:
            metric = assign(self.item_metric, chains, metric)
        self.item_metric = jax.device_put(metric)

    def _retune_population(self, weight: NDArray) -> None:
        information = np.asarray(self.likelihoods.information, float)
        precision, effort = self.precision.copy(), self.needed_effort.copy()
        for chain in np.flatnonzero(weight):
            values, size = select(self.position.population, chain), self.position.theta.shape[-1]
            given = self.prior.population, values, information[chain], size
            effort[chain] = needed_effort(*given, not self.moves.scale_moves_population)
            if self.prior.population.size:
                precision[chain] = population_precision(*given, select(self.background, chain))
        self.precision = blend(self.precision, precision, weight)
        self.population_metric = covariance_factor(self.precision).astype(np.float32)
        self.needed_effort = blend(self.needed_effort, effort, weight)
        self._share_effort(weight > 0)

    def _share_effort(self, chains: NDArray[np.bool_]) -> None:
        """A data set's chains take their turns together.

        Nearly collinear traits may take long to reach their posterior, and only there does it show
        how much effort they need. So their warm-up is prolonged, and chains share the largest.
        """
        by_data_set = self.needed_effort.reshape(-1, CHAINS)
        demanding = by_data_set.max(1) > DEMANDING
        shared = np.where(demanding, by_data_set.max(1), by_data_set.mean(1)).repeat(CHAINS)
        self.effort = np.where(chains, shared, self.effort)
        last_chance = self.sweeps == WARMUP - RETUNE_EVERY
        self.warmup[chains & last_chance & demanding.repeat(CHAINS)] = LONG_WARMUP

"""Which moves a model's sweep has. No other part of the sampler asks what a model can do."""

from collections.abc import Callable
from typing import Any, NamedTuple

from simstudy.irt.estimators.curvature import shared_in_use
from simstudy.irt.estimators.lattice import groups, items, joint, scale, slides
from simstudy.irt.model import Model
from simstudy.irt.populations.base import NormalPopulation
from simstudy.mcmc.adaptation import StepSizeRule


class Move(NamedTuple):
    """``step_axes`` counts the axes of (traits, slots) along which its step size varies."""

    step: Callable[..., Any]
    rule: StepSizeRule | None = None
    step_axes: int = 0


MIRROR = Move(joint.mirror)
ALL_TRAITS = Move(joint.move_all_traits, StepSizeRule(initial=1.0, target_rate=0.65, largest=1.4))
POPULATION = Move(joint.move_population, StepSizeRule(initial=0.5, target_rate=0.75, largest=1.0))
EXCHANGE = Move(joint.exchange_classes)
SLIDE = Move(slides.slide)
EACH_ITEM = Move(items.move_each_item, StepSizeRule(0.4, target_rate=0.75, largest=0.72), 2)
SHARED = Move(items.move_shared, StepSizeRule(1.3, target_rate=0.75, largest=2.4), 1)
GROUPS = Move(groups.move_groups, StepSizeRule(initial=0.03, target_rate=0.8, largest=0.5), 1)
SCALE_RULE = StepSizeRule(initial=0.6, target_rate=0.75, largest=1.1)


class Sweep(NamedTuple):
    """In order: any joint moves when they are due, each trait, the items, any groups, the scale."""

    joint: list[Move]
    items: list[Move]
    groups: list[Move]
    scale: Move
    units_are_free: bool  # False where fixed slopes and unit variances both hold them
    scale_moves_population: bool  # all of its parameters


def sweep_for(model: Model) -> Sweep:
    population, unfolding = model.population.sampled_as, model.family.unfolding
    joint_moves, item_moves = [], [EACH_ITEM]
    is_between, size = model.structure.is_between, model.population_prior.size
    if size or not is_between:
        joint_moves = [MIRROR, ALL_TRAITS] if unfolding else [ALL_TRAITS]
    if size:
        joint_moves.append(POPULATION)
    if not isinstance(population, NormalPopulation) and any(
        p.signed for p in population.parameters
    ):
        joint_moves.append(EXCHANGE)
    if unfolding:
        item_moves.insert(0, SLIDE)
    if shared_in_use(model).any():
        item_moves.append(SHARED)
    expands = population.has_free_covariance and is_between
    return Sweep(
        joint_moves,
        item_moves,
        [GROUPS] if model.roles.groups > 1 and is_between else [],
        Move(scale.expand_covariance if expands else scale.move_origin_and_unit, SCALE_RULE),
        units_are_free=model.marker or not model.fixed.any(),
        scale_moves_population=expands and not model.structure.has_background,
    )

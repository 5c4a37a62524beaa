"""Putting the truth in a fit's terms and on its scale, and turning the fit towards the truth."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations, compress, cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Estimate, Estimation
from simstudy.irt.background import GROUP_RHO, IN_TRAIT_UNITS
from simstudy.irt.catalogue import related_models
from simstudy.irt.items.dif import split
from simstudy.irt.items.family import Family
from simstudy.irt.model import Model
from simstudy.irt.naming import by_name, columns_of, group_pair_labels, pair_label
from simstudy.irt.orientation import linked_traits, signs_towards
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Population, Truth
from simstudy.irt.structure import Structure
from simstudy.irt.truth.estimate_arrays import by_element, negated, stem, turned_draws
from simstudy.irt.truth.recovery import CURVES, RECOVERY, curve_errors, person_recovery
from simstudy.irt.truth.restating import with_family, with_structure

SCALES = ("marker", "unit-variance")
Aligned = tuple[Estimation, Mapping[str, Any]]


class Detail(NamedTuple):
    """What a built-in estimator leaves for `align`."""

    model: Model
    scores: NDArray | None  # (persons, abilities)
    sd: NDArray | float = 1.0  # of the abilities, on the scores' scale
    recovery: bool = True  # whether person recovery is an outcome
    model_named: bool = True  # False if the method left its model to the default
    anchored: bool = False  # whether the method's `anchors` chose the traits' directions
    score_sd: NDArray | float = np.nan
    level: float = 0.95  # of the scores' intervals
    curves: Parameters | None = None  # the estimates, if the error of their curves is an outcome
    reversed: tuple[str, ...] = ()  # the items that the method scored in reverse

    @property
    def needs_traits(self) -> bool:
        return self.recovery or self.curves is not None


@dataclass(frozen=True)
class GeneratedTruth:
    """Its method is the ``align`` of the built-in generator's data sets."""

    truth: Truth

    def align(self, estimation: Estimation) -> Aligned:
        return align(self.truth, estimation)


def align(truth: Truth, estimation: Estimation) -> tuple[Estimation, dict[str, float]]:
    """The fit with its traits turned towards the true ones, and the truths of its parameters."""
    detail, family = _detail(estimation), truth.parameters.family
    if detail is None:  # a researcher's own estimator
        if not truth.population.has_general:
            truth = on_scale(truth, estimation.scale)
        return _turned(truth, estimation)[0], by_name(truth.parameters, truth.population)

    model, unknown, given = detail.model, _unknown(detail.model, len(truth.theta)), truth
    if _sees_otherwise(truth, model):
        truth = with_structure(truth.of_traits(), model.structure)
    if omitted := _omitted(given.parameters.structure, model.structure):
        estimation = replace(estimation, scale=f"{estimation.scale} without {', '.join(omitted)}")
    if model.family.has_items_of(family):
        if not (family.has_general_slope or model.family.has_general_slope):
            truth = truth._replace(parameters=with_family(truth.parameters, model, detail.reversed))
        if model.marker:  # the unit is that of the fitted traits
            truth = on_scale(model.population.restate(truth, unknown), "marker", model)
        else:
            truth = model.population.restate(on_scale(truth, "unit-variance"), unknown)
        named, columns = by_name(truth.parameters, truth.population), columns_of(model).group_of
        if may_have_general(family) or model.structure.has_background or model.family.fixed_slope:
            # A study would report the others as unmatched.
            named = {name: named[name] for name in columns if name in named}
        estimation, signs = _turned(truth, estimation)
        return _with_recovery(estimation, given, truth.theta, signs, 1.0), named
    if family.has_general_slope:
        return _with_recovery(estimation, given, unknown.theta, np.ones(model.traits), 1.0), {}

    # The fitted items mean something else, so traits are compared at unit variances.
    truth = on_scale(truth.of_traits(), "unit-variance")
    stems = {"rho", GROUP_RHO, *(() if model.marker else IN_TRAIT_UNITS)}
    named = {
        name: value
        for name, value in by_name(truth.parameters, truth.population).items()
        if stem(name) in stems
    }
    estimation, signs = _turned(truth, estimation)
    if _comparable_scores(truth, detail) is not None:
        unknown.theta[:, : model.traits] = truth.theta
    estimation = _with_recovery(estimation, given, unknown.theta, signs, detail.sd)
    return estimation, named | _dif_in_any_model(truth.parameters, model)


def _sees_otherwise(truth: Truth, model: Model) -> bool:
    """Whether the method's options changed the test. A single ability restates the truth itself."""
    true, fitted = truth.parameters.structure, model.structure
    if true.has_background:
        return True
    merges_itself = model.population.has_latent_general and not model.population.has_general
    return not (
        truth.parameters.family.has_general_slope or merges_itself or true.vectors == fitted.vectors
    )


def _omitted(true: Structure, fitted: Structure) -> list[str]:
    """What a method leaves out of the population, which makes its unit another."""
    covariates = [name for name in true.covariates or () if name not in (fitted.covariates or ())]
    return covariates if true.groups == fitted.groups else ["groups", *covariates]


def _dif_in_any_model(true: Parameters, model: Model) -> dict[str, float]:
    """An item that is the same in two groups, or merely shifted, is so in any model's terms.

    ``true`` has unit variances.
    """
    if model.roles.groups == 1:
        return {}
    _, log_ratio, shift = split(true.roles, true.items)
    is_known = log_ratio == 0
    if model.marker or model.roles.intercept.any():  # it reports a shift in other units
        is_known &= shift == 0
    *_, of_slope, of_location = model.family.parameters
    named = {}
    for group, item in np.argwhere(is_known):
        name = true.structure.items[item]
        named[of_slope.label(name, group)] = 0.0
        named[of_location.label(name, group)] = float(shift[group, item])
    return {name: value for name, value in named.items() if name in columns_of(model).group_of}


def is_of_groups(name: str) -> bool:
    """Whether a parameter of this name belongs to groups or covariates."""
    return name in (*IN_TRAIT_UNITS, GROUP_RHO) or name.startswith("dif_")


def may_have_general(family: Family) -> bool:
    """Whether some built-in model of these items has a general ability."""
    return any(entry.population.has_general for _, entry in related_models(family))


def on_scale(truth: Truth, scale: str | None, model: Model | None = None) -> Truth:
    """Without a ``model``, marker identification fixes each trait's first slope at 1.

    Traits that share items share a unit too: the geometric mean of what each would take.
    """
    parameters, structure = truth.parameters, truth.parameters.structure
    if scale not in SCALES:
        return truth
    factor = 1 / parameters.sd[: len(structure.traits)]
    if scale == "marker":
        slopes = parameters.items[0]
        layout = model.layout if model else structure
        log_slopes = layout.to_slots(np.log(np.where(slopes > 0, slopes, np.nan)))
        factor = np.exp(model.marker_log_sd(log_slopes) if model else log_slopes[:, 0])
        factor = np.nan_to_num(factor, nan=1)  # without true slopes, the fixed ones are true
        factor[np.isnan(parameters.sd[: len(factor)])] = np.nan  # a trait that is no true one
    if not structure.is_between:
        linked = linked_traits(structure)
        factor = np.exp(linked @ np.log(factor) / linked.sum(1))
    return truth.rescaled(factor)


def directions(truth: Truth, estimation: Estimation) -> NDArray:
    """By trait: 1 where the fit faces as the truth does, −1 where not, NaN if nothing shows.

    The items' locations decide. Where they cannot be compared, the persons' scores do.
    """
    detail, parameters = _detail(estimation), truth.parameters
    structure, family = parameters.structure, (detail.model if detail else parameters).family
    if not (family.unfolding or parameters.family.unfolding):
        return np.ones(len(structure.traits))
    linked = linked_traits(structure)
    agreement = np.zeros(len(linked))
    if family.has_items_of(parameters.family):
        names = _location_names(parameters)
        estimates = dict(by_element(estimation.estimates, {stem(names[0])}, structure.items))
        estimated = [estimates[name].value if name in estimates else 0 for name in names]
        products = np.array(estimated, float) * parameters.items[parameters.roles.location_row]
        agreement = np.nan_to_num(products) @ linked[structure.home]
    if detail and (scores := _comparable_scores(truth, detail)) is not None:
        of_scores = linked @ ((scores - scores.mean(0)) * truth.of_traits().theta).sum(0)
        agreement = np.where(agreement == 0, of_scores, agreement)
    return np.where(agreement == 0, np.nan, np.sign(agreement))


def _detail(estimation: Estimation) -> Detail | None:
    return estimation.detail if isinstance(estimation.detail, Detail) else None


def _unknown(model: Model, persons: int) -> Truth:
    """A truth in a model's shapes, with NaN for every value."""
    abilities, population = len(model.abilities), model.population
    parameters = Parameters(
        model.family,
        model.structure,
        np.full((len(model.rows), len(model.structure.items)), np.nan),
        np.full((abilities, abilities), np.nan),
        {p.name: np.full(p.shape(model.traits), np.nan) for p in population.free_parameters},
    )
    return Truth(parameters, population, np.full((persons, abilities), np.nan))


def _comparable_scores(truth: Truth, detail: Detail) -> NDArray | None:
    """A fit's scores (persons, traits), if they are of the true traits."""
    model = detail.model
    other_traits = model.structure != truth.parameters.structure or model.family.has_general_slope
    return None if other_traits or detail.scores is None else detail.scores[:, : model.traits]


def _location_names(parameters: Parameters) -> list[str]:
    rows = parameters.family.rows(max(parameters.structure.categories))
    location = rows[parameters.roles.location_row].parameter
    return [location.label(item, 0) for item in parameters.structure.items]


def _turned(truth: Truth, estimation: Estimation) -> tuple[Estimation, NDArray]:
    """Estimates and draws with each trait facing as the true one does, and the signs for that."""
    detail, structure = _detail(estimation), truth.parameters.structure
    fitted = detail.model.family if detail else truth.parameters.family
    if not (fitted.unfolding or truth.parameters.family.unfolding):
        return estimation, np.ones(len(structure.traits))
    population = detail.model.population if detail else truth.population
    signs = np.nan_to_num(directions(truth, estimation), nan=1)
    factors = _sign_changes(structure, fitted, population, signs)
    stems = {stem(name) for name in factors}
    estimates = {
        name: negated(estimate) if factors.get(name, 1) < 0 else estimate
        for name, estimate in by_element(estimation.estimates, stems, structure.items)
    }
    draws = estimation.draws
    if draws and detail and fitted.has_items_of(truth.parameters.family):
        # Each draw is turned to face the posterior mean, as the truth does after ``signs``. So one
        # rule, which knows nothing of the truth, orients both, and ranks stay calibrated.
        locations = np.stack([draws[name] for name in _location_names(truth.parameters)], -1)
        by_draw = signs_towards(structure, locations, locations.mean((0, 1)))
        by_draw = np.where(detail.model.reflectable, by_draw, 1) * signs
        factors = _sign_changes(structure, fitted, population, np.moveaxis(by_draw, -1, 0))
        draws = {name: draws[name] * factors.get(name, 1) for name in draws}
    elif draws:
        draws = {name: turned_draws(name, draws[name], factors) for name in draws}
    return replace(estimation, estimates=estimates, draws=draws), signs


def _sign_changes(
    structure: Structure, family: Family, population: Population, signs: NDArray
) -> dict[str, NDArray]:
    """Each estimate's change of sign when the traits change by ``signs`` (traits, ...)."""
    factors = {
        pair_label(name, structure.traits, a, b): signs[a] * signs[b]
        for a, b in np.ndindex(len(signs), len(signs))
        for name in ("sigma", "rho")
    }
    for free in population.free_parameters:
        if free.signed:
            factors.update(zip(free.labels(structure), cycle(signs), strict=False))
    of_pairs = [first * second for first, second in combinations(signs, 2)]
    factors.update(zip(group_pair_labels(structure), cycle(of_pairs), strict=False))
    has_intercepts = any(parameter.role == "intercept" for parameter in family.parameters)
    for parameter, step in family.rows(max(structure.categories)):
        is_shift = parameter.role == "shift" and not has_intercepts
        if is_shift or (family.unfolding and parameter.role == "location"):
            names = [parameter.label(item, step) for item in structure.items]
            factors.update(zip(names, signs[structure.home], strict=True))
    return factors


def _with_recovery(
    estimation: Estimation, truth: Truth, theta: NDArray, signs: NDArray, sd: NDArray | float
) -> Estimation:
    """With the outcomes "persons" and "curves", if they were asked for, where they have a truth.

    The others get a warning and no error, since a study may cross a method with data of which only
    some suit it. ``theta`` is in the units of the scores divided by ``sd``, and ``signs`` turn
    those towards it.
    """
    detail, estimates = estimation.detail, dict(estimation.estimates)
    abilities = detail.model.abilities
    to_truth = np.append(signs, 1)[: len(abilities)] / sd
    if detail.curves is not None:
        errors = curve_errors(truth, detail.curves, theta / to_truth, detail.reversed)
        estimates |= dict(zip(CURVES, map(Estimate, errors), strict=True))
    if detail.scores is None or not detail.recovery:
        return replace(estimation, estimates=estimates)
    scores = detail.scores * to_truth
    score_sd = np.broadcast_to(detail.score_sd * np.abs(to_truth), scores.shape)
    units = np.abs(to_truth) * detail.sd
    true = truth.parameters
    if _omitted(true.structure, detail.model.structure) and theta.shape == truth.theta.shape:
        # On the first group's scale, where methods that use the groups and covariates have them.
        standard = truth.theta / true.sd
        stretch = standard.std(0) / theta.std(0)
        scores, score_sd = standard + stretch * (scores - theta), stretch * score_sd
        theta, units = standard + 0 * stretch, np.ones(len(abilities))
    estimates |= person_recovery(
        abilities, scores, score_sd, theta, units, detail.level, truth.styles
    )
    without_truth = list(compress(abilities, ~np.isfinite(theta).all(0)))
    if without_truth:
        warnings.warn(
            f'The outcome "persons" has no {", ".join(RECOVERY[:3])} for '
            f"`{'`, `'.join(without_truth)}`, since these data have no true values of what the "
            "fitted model scores under that name. Fit the generating model, or ask for "
            '"reliability" alone.',
            stacklevel=2,
        )
    return replace(estimation, estimates=estimates)

"""From a method's `priors` option to a prior for each parameter."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.checking import unknown
from simstudy.contracts import InputError
from simstudy.irt.distributions import Distribution, Flat, Pooled, Prior, at_step
from simstudy.irt.items import dif
from simstudy.irt.items.family import Family, Parameter, resolve
from simstudy.irt.populations.base import Population, PopulationParameter
from simstudy.irt.structure import Structure

PRIOR_KEY = re.compile(r"(?P<name>[^\[]+)(\[(?P<index>.+)\])?")
OF_COVARIANCES = {"rho", "sigma", "correlation", "covariance"}


class StatedPriors(NamedTuple):
    base: str
    items: tuple[tuple[Prior | None, ...], ...]  # by row and item
    population: tuple[Distribution, ...]


def read_priors(
    priors: str | Mapping[str, Any],
    family: Family,
    structure: Structure,
    population: Population,
    fixed_slopes: Sequence[float | None],
    dif_priors: NDArray[np.object_] | None = None,
) -> StatedPriors:
    """``priors`` names a set, or is a table of changes to the set that its ``base`` names.

    ``dif_priors`` has the defaults of the family's last rows, and None for an anchor.
    """
    overrides = dict(priors) if isinstance(priors, Mapping) else {"base": priors}
    base = overrides.pop("base", "default")
    table = _base_priors(family, structure, base)
    if dif_priors is not None:
        is_free = np.vectorize(bool)(dif_priors)
        table[-len(dif_priors) :] = np.where(is_free & (base == "flat"), Flat(), dif_priors)
    of_population = tuple(_take_prior(overrides, p) for p in population.free_parameters)
    # The most specific statement wins, whatever their order in the file.
    for key in sorted(overrides, key=lambda key: ("[" in key, "," in key)):
        _override(table, family, structure, key, overrides[key])
    slope = family.parameters[0]
    for item, value in zip(structure.items, fixed_slopes, strict=True):
        for key in overrides.keys() & {f"{slope.name}[{item}]", f"{slope.group}[{item}]"}:
            if value is not None:
                raise InputError(
                    f"This slope is fixed at {value:g}, so a prior would do nothing. Remove the "
                    "prior, or fix another slope with `fixed_slopes`.",
                    f"priors.{key}",
                )
    table[0, [value is not None for value in fixed_slopes]] = None
    return StatedPriors(base, tuple(map(tuple, table)), of_population)


def _take_prior(overrides: dict[str, Any], parameter: PopulationParameter) -> Distribution:
    """Remove a population parameter's entry from a priors table, and read it."""
    prior, (low, high) = parameter.prior, parameter.prior.bounds
    for key in (parameter.group, parameter.name):
        is_ambiguous = key == "impact"  # the group of both means and SDs
        if key in overrides and key not in OF_COVARIANCES and not is_ambiguous:
            prior = Distribution.from_table(_table(overrides.pop(key), key), f"priors.{key}")
            if prior.bounds[0] < low or prior.bounds[1] > high:
                allowed = "is positive" if high == np.inf else f"lies from {low:g} to {high:g}"
                raise InputError(
                    f"A {parameter.group} {allowed}, but this {prior.kind} distribution allows "
                    f"other values. Use one that does not, such as {parameter.prior.kind}.",
                    f"priors.{key}",
                )
    return prior


def _table(stated: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(stated, Mapping):
        raise InputError(
            'Give a table such as { distribution = "normal", sd = 2 }.', f"priors.{key}"
        )
    return stated


def _base_priors(family: Family, structure: Structure, base: Any) -> np.ndarray:
    known = ["default", "flat", *dict.fromkeys(n for p in family.parameters for n in p.presets)]
    if base not in known:
        raise unknown("priors", base, known, "priors")
    rows = family.rows(max(structure.categories))
    table = np.full((len(rows), len(structure.items)), None, object)
    for row, item in np.argwhere(family.present(structure.categories)):
        parameter, step = rows[row]
        stated = parameter.presets.get(base, parameter.prior)
        if base == "flat":
            stated = Flat(parameter.bounds)
        table[row, item] = resolve(stated, step, parameter.steps(structure.categories[item]))
    return table


def _override(
    table: np.ndarray, family: Family, structure: Structure, key: str, stated: Any
) -> None:
    """Apply one entry of a priors table: ``location``, ``delta[3]`` or ``tau[3,1]``."""
    place = f"priors.{key}"
    parameters = {name: p for p in family.parameters for name in (p.group, p.name)}
    parameters.pop(dif.GROUP, None)  # which has two kinds of parameter
    parsed = PRIOR_KEY.fullmatch(key)
    if parsed and parsed["name"] in OF_COVARIANCES:
        raise InputError("Only item parameters take a stated prior. Remove this one.", place)
    if parsed is None or parsed["name"] not in parameters:
        raise unknown("parameter", key, ["base", *parameters], place)
    stated = _table(stated, key)
    parameter, index = parameters[parsed["name"]], parsed["index"]
    rows, touched = family.rows(max(structure.categories)), False
    owners = parameter.owners(structure)
    for row, item in np.argwhere(family.present(structure.categories)):
        if rows[row].parameter is not parameter or table[row, item] is None:
            continue
        name, step = owners[item], rows[row].step
        with_step = parameter.step_names[step] if parameter.step_names else step + 1
        if index in (None, name, f"{name},{with_step}", f"{name}, {with_step}"):
            steps = parameter.steps(structure.categories[item])
            of_step = at_step(stated, step, steps, place)
            table[row, item] = read_distribution(of_step, parameter, step, steps, place)
            touched = True
    if not touched:
        example = parameter.label(owners[0], 0)
        raise InputError(f"The test has no `{key}`. Name one like `{example}`.", place)


def read_distribution(
    table: Mapping[str, Any], parameter: Parameter, step: int, steps: int, key: str
) -> Distribution:
    """A stated distribution for a parameter. An omitted mean is that of its default prior."""
    default: Prior = resolve(parameter.prior, step, steps)
    mean = default.mean if isinstance(default, Pooled) else 0.0
    if isinstance(default, Distribution):
        mean = default.named.get("mean", 0.0)
    distribution = Distribution.from_table(table, key, mean)
    if parameter.positive and distribution.bounds[0] < 0:
        raise InputError(
            f"A {parameter.group} is positive, but this {distribution.kind} distribution allows "
            "negative values. Use lognormal, half-normal, gamma, or a `low` of 0 or more.",
            key,
        )
    low, high = parameter.bounds
    if distribution.bounds[0] < low or distribution.bounds[1] > high:
        raise InputError(
            f"`{parameter.name}` lies from {low:g} to {high:g}, but this {distribution.kind} "
            "distribution allows other values. Use beta, or uniform within those limits.",
            key,
        )
    return distribution

"""Whether a test's design lets the answers tell its traits, groups and covariates apart."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from simstudy.contracts import InputError
from simstudy.irt.background import Background
from simstudy.irt.structure import Structure
from simstudy.text import listed

MAX_GROUPS, MAX_COVARIATES = 20, 30
MIN_GROUP = 20  # persons
# Of a covariate's variance, the share that the groups and the earlier covariates must leave.
MIN_TOLERANCE = 1e-3
DIFFERENCE = 1e-6  # for derivatives


def check_design_vectors(structure: Structure) -> None:
    """Refuse two traits that only ever count together, in one ratio."""
    columns = structure.directions.T
    for (a, first), (b, second) in combinations(zip(structure.traits, columns, strict=True), 2):
        if np.linalg.matrix_rank([first, second]) < 2:
            raise InputError(
                f"Every item weighs traits {a} and {b} in the same ratio, so no answer can tell "
                "them apart. Merge them, or add items that weigh them otherwise.",
                "design_vectors",
            )


def is_bifactor(structure: Structure) -> bool:
    """Whether there are more traits than independent design vectors, as in a bifactor pattern."""
    return bool(np.linalg.matrix_rank(structure.directions) < len(structure.traits))


def check_correlations_identified(structure: Structure) -> None:
    """Slopes absorb the variance along each design vector, so only their correlations count."""
    directions, traits = structure.directions, len(structure.traits)

    def observable(correlations: NDArray) -> NDArray:
        upper = np.zeros((traits, traits))
        upper[np.triu_indices(traits, 1)] = correlations
        covariance = directions @ (np.eye(traits) + upper + upper.T) @ directions.T
        sd = np.sqrt(covariance.diagonal())
        return (covariance / np.outer(sd, sd)).ravel()

    pairs = traits * (traits - 1) // 2
    point = np.random.default_rng(0).uniform(-1, 1, pairs) / traits  # any serves, bar a few
    jacobian = [observable(point + step) - observable(point) for step in DIFFERENCE * np.eye(pairs)]
    if np.linalg.matrix_rank(np.array(jacobian) / DIFFERENCE, tol=1e-4) < pairs:
        raise InputError(
            "These design vectors do not identify the traits' correlations. Add items that measure "
            "one trait each, or give the method `correlations = false`.",
            "design_vectors",
        )


def check_forms(structure: Structure) -> None:
    """On every trait, common items must link each group to the first, if only through others."""
    groups, given = structure.groups or (), structure.given
    if unused := [
        item for item, used in zip(structure.items, given.any(0), strict=True) if not used
    ]:
        raise InputError(
            f"No group answers these items: {listed(unused)}. Give them to one, or leave them out.",
            "groups",
        )
    for trait, weights in zip(structure.traits, np.transpose(structure.vectors), strict=True):
        forms = given[:, weights != 0]
        linked = connected_components(forms @ forms.T)[1]
        if apart := [group for group, to in zip(groups, linked, strict=False) if to != linked[0]]:
            raise InputError(
                f"On trait {trait}, no common item links the form of {listed(apart)} to that of "
                f"{groups[0]}, so they cannot be put on one scale. Give the forms items in common.",
                "groups",
            )


def check_counts(structure: Structure) -> None:
    for key, limit in (("groups", MAX_GROUPS), ("covariates", MAX_COVARIATES)):
        if (count := len(getattr(structure, key) or ())) > limit:
            raise InputError(
                f"There are {count:,} {key}, and the limit is {limit}. Use fewer.", key
            )
    if structure.groups and len(structure.groups) < 2:
        raise InputError(
            f"Everybody is in the group `{structure.groups[0]}`. Give two or more groups, or none.",
            "groups",
        )


def check_group_sizes(structure: Structure, sizes: NDArray) -> None:
    for group, size in zip(structure.groups or (), sizes, strict=False):
        if size < MIN_GROUP:
            raise InputError(
                f"Group `{group}` has {size:,.0f} of the {MIN_GROUP} persons that a group needs. "
                "Enlarge it, merge it with another, or leave it out.",
                "groups",
            )


def check_covariates(structure: Structure, background: Background) -> None:
    """Refuse one that is partly missing, constant, far from 0, or says nothing new."""
    predictors = list(background.groups)
    earlier = ["the groups"] if structure.groups else []
    for name, values in zip(structure.covariates or (), background.covariates, strict=True):
        if absent := np.count_nonzero(~np.isfinite(values)):
            raise InputError(
                f"Covariate `{name}` is missing for {absent:,} of {len(values):,} persons. Impute "
                "those values, or leave out those persons or the covariate.",
                "covariates",
            )
        if values.min() == values.max():
            raise InputError(
                f"Covariate `{name}` is the same for everybody. Leave it out.", "covariates"
            )
        if not values.min() <= 0 <= values.max():
            raise InputError(
                f"Covariate `{name}` runs from {values.min():g} to {values.max():g}, but the "
                "traits' origin lies where it is 0. Subtract its mean.",
                "covariates",
            )
        design = np.transpose(predictors)
        residuals = values - design @ np.linalg.lstsq(design, values)[0]
        if residuals.var() < MIN_TOLERANCE * values.var():
            raise InputError(
                f"Covariate `{name}` is collinear with {listed(earlier)}, so their effects cannot "
                "be told apart. Leave one out.",
                "covariates",
            )
        predictors.append(values)
        earlier.append(f"`{name}`")

"""Scoring a fit against the truth that a researcher's own generator states.

The truth is read into the form that the built-in generator has, and aligned by the same rules.
All of this happens after the fit, so the estimator sees none of it.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Dataset, Estimation, InputError
from simstudy.irt.background import GROUP_MEAN, GROUP_SD
from simstudy.irt.catalogue import DEFAULT_FAMILY, FAMILIES, related_models
from simstudy.irt.items.family import Family
from simstudy.irt.model import Model
from simstudy.irt.naming import pair_label
from simstudy.irt.populations.base import Population, Truth
from simstudy.irt.structure import Structure, numbered
from simstudy.irt.truth.alignment import (
    Aligned,
    Detail,
    GeneratedTruth,
    align,
    directions,
    is_of_groups,
    may_have_general,
    on_scale,
)
from simstudy.irt.truth.estimate_arrays import by_element, indices, stem, turned_by_position
from simstudy.irt.truth.known_truth import KnownTruth
from simstudy.irt.truth.outline import Outline, why_not_default
from simstudy.irt.truth.recovery import CURVES, RECOVERY, person_recovery
from simstudy.irt.truth.restating import with_structure
from simstudy.irt.truth.truth_table import OF_TRAITS, THETA, TruthTable


class KnownScores(NamedTuple):
    """What an estimator that knew the items leaves: scores on the true scale, and their SEs."""

    structure: Structure  # as it saw the test
    scores: NDArray
    se: NDArray
    level: float


def known_truth(dataset: Dataset, structure: Structure) -> Truth:
    """All of a data set's truth, with only the groups and covariates of this ``structure``."""
    owner = getattr(dataset.align, "__self__", None)
    truth = owner.truth if isinstance(owner, GeneratedTruth) else StatedTruth.of(dataset).whole()
    return with_structure(truth, structure) if truth.background else truth


def _with_known_recovery(dataset: Dataset, estimation: Estimation) -> Estimation:
    structure, scores, se, level = estimation.detail
    truth = known_truth(dataset, dataset.data.structure)
    scores = scores + truth.theta - known_truth(dataset, structure).theta  # from the same origin
    abilities, units = truth.parameters.abilities, truth.parameters.sd
    outcomes = person_recovery(abilities, scores, se, truth.theta, units, level, truth.styles)
    return replace(estimation, estimates={**estimation.estimates, **outcomes})


def align_dataset(dataset: Dataset, estimation: Estimation) -> Aligned:
    """A fit of a data set of `Responses`, with its truth on the same scale."""
    if isinstance(estimation.detail, KnownScores):
        return _with_known_recovery(dataset, estimation), {}
    owner = getattr(dataset.align, "__self__", None)
    if isinstance(owner, GeneratedTruth):
        return owner.align(estimation)
    stated = StatedTruth.of(dataset)
    if dataset.align is None or isinstance(owner, StatedTruth):
        return stated.align(estimation)

    # The researcher's own `align` settles all but the persons, whose scores it cannot reach.
    aligned, truth = dataset.align(estimation)
    detail = estimation.detail
    is_scored = any(stem(name) in (*RECOVERY, *CURVES) for name in aligned.estimates)
    if isinstance(detail, Detail) and detail.needs_traits and not is_scored:
        scored = stated.align(replace(estimation, detail=detail._replace(model_named=True)))[0]
        added = {k: v for k, v in scored.estimates.items() if k not in estimation.estimates}
        aligned = replace(aligned, estimates={**aligned.estimates, **added})
    return aligned, truth


def outline_dataset(dataset: Dataset) -> Outline:
    """What methods may know of a data set of `Responses`. An own `align` may supply anything."""
    if dataset.align is None or isinstance(getattr(dataset.align, "__self__", None), StatedTruth):
        stated = StatedTruth.of(dataset)
        return replace(stated.outline(), lacks_test=stated.why_not_whole())
    return Outline.of(dataset.data.structure, needs_model=None)


@dataclass(frozen=True)
class StatedTruth:
    """A truth by name. Its names show the ``family`` and ``population``, if those are None."""

    truth: Mapping[str, Any]
    data: Any  # `Responses`
    family: Family | None = None
    population: Population | None = None
    styles: Mapping[float, str] | None = None  # by first trait, so that persons may be reordered

    @property
    def structure(self) -> Structure:
        return self.data.structure

    @property
    def persons(self) -> int:
        return len(self.data.values)

    @classmethod
    def of(cls, dataset: Dataset) -> StatedTruth:
        """As the data set now stands, which a generator may have edited since `simulate`."""
        stated = cls(dataset.truth, dataset.data)
        made = getattr(dataset.align, "__self__", None)
        if isinstance(made, StatedTruth):
            return replace(made, truth=dataset.truth, data=dataset.data)
        return stated

    def outline(self) -> Outline:
        table = TruthTable(self.truth, self.structure)
        _check_first_group(table)
        foreign = table.item_stems - DEFAULT_FAMILY.names
        needs_model = None
        if self.family is not None:
            needs_model = why_not_default(self.family)
        elif foreign and not _places_items(DEFAULT_FAMILY, table):
            needs_model = (
                f"Their truth has `{'`, `'.join(sorted(foreign))}`, and no `delta` as the default "
                'unfolding model has. Set the method\'s `model`, to "cmggum" if you mean that one, '
                "and give the truths that model's names."
            )
        return Outline.of(self.structure, needs_model, self._why_no_traits(table))

    def whole(self) -> Truth:
        """With the traits centred, or an `InputError` if any of it is not stated."""
        table = TruthTable(self.truth, self.structure)
        truth = self._known(
            table, self.family or _family_of(table, DEFAULT_FAMILY), "unit-variance", None
        )
        parameters = truth.parameters
        present = parameters.family.present(self.structure.categories)
        dif = slice(len(parameters.roles.without_dif.names), None)
        parameters.items[dif] = np.nan_to_num(parameters.items[dif])
        parts = parameters.items[present], parameters.covariance, *parameters.population.values()
        if not all(np.isfinite(part).all() for part in parts):
            raise InputError(
                "This estimator takes the test as known, so the truth must state every item "
                "parameter, and any correlations, group parameters and effects. Add them, under a "
                "built-in model's names."
            )
        return truth._replace(
            parameters=replace(parameters, items=np.where(present, parameters.items, 1))
        )

    def why_not_whole(self) -> str | None:
        try:
            with warnings.catch_warnings(action="ignore"):  # the fits give them
                self.whole()
        except InputError as error:
            return str(error)
        return None

    def align(self, estimation: Estimation) -> Aligned:
        """Put the truth on the method's scale, and turn the estimated traits towards it."""
        if isinstance(estimation.detail, Detail):
            return self._align_built_in(estimation, estimation.detail)
        return self._align_own(estimation)

    def _align_built_in(self, estimation: Estimation, detail: Detail) -> Aligned:
        self.outline().check_method(model_named=detail.model_named, recovery=detail.needs_traits)
        table, model = TruthTable(self.truth, self.structure), detail.model
        family = self.family or _family_of(table, model.family)
        read = family.names | set(OF_TRAITS)
        if self.structure.has_background:
            read |= {name for name in table.stems if is_of_groups(name)}
        if not (detail.needs_traits or table.stems & read - {THETA}):
            return estimation, {name: v for name, v in self.truth.items() if name != THETA}

        known = self._known(table, family, estimation.scale, model)
        has_unit = detail.needs_traits or table.stems & (family.names | {"sigma"})
        if model.marker and family.has_items_of(model.family) and has_unit:
            _check_unit(known, table, model)
        aligned, named = align(known, estimation)
        named = self._only_stated(named, table)
        _check_directions(known, estimation, named)
        read |= _population_names(family)
        others = {name: value for name, value in self.truth.items() if stem(name) not in read}
        if detail.needs_traits and not named:  # the persons' traits are all that this fit can match
            others = {name: others[name] for name in others.keys() & aligned.estimates.keys()}
        return aligned, others | named

    def _align_own(self, estimation: Estimation) -> Aligned:
        """A researcher's estimator may be of any model, so only a built-in one's names count."""
        table = TruthTable(self.truth, self.structure, strict=False)
        family = self.family or _built_in_family(table)
        if family is None:
            return estimation, self.truth

        known = self._known(table, family, estimation.scale, None)
        structure = _as_named_in(estimation.estimates, family, self.structure)
        known = known._replace(parameters=replace(known.parameters, structure=structure))
        estimates = by_element(estimation.estimates, family.names, self.structure.items)
        estimation = replace(estimation, estimates=dict(estimates))
        aligned, named = align(known, estimation)
        truth = {**self.truth, **self._only_stated(named, table)}
        if known.population.has_general:
            return aligned, truth
        scaled = on_scale(known, estimation.scale)
        for name, whole in ((THETA, scaled.theta), ("sigma", scaled.parameters.covariance)):
            if name in truth and np.isfinite(whole).all() and whole.size == np.size(truth[name]):
                truth[name] = whole.reshape(np.shape(truth[name]))
        signs = np.nan_to_num(directions(known, estimation), nan=1)
        return replace(aligned, estimates=turned_by_position(aligned.estimates, signs)), truth

    def _known(
        self, table: TruthTable, family: Family, scale: str | None, model: Model | None
    ) -> Truth:
        theta = table.theta() if self._why_no_traits(table) is None else None
        known = KnownTruth(
            table, family, self.population, self.persons, theta, self.data.background
        )
        styles = None
        if self.styles and theta is not None and self.styles.keys() >= set(theta[:, 0]):
            styles = np.array([self.styles[value] for value in theta[:, 0]], object)
        return known.arrays(scale, model)._replace(styles=styles)

    def _why_no_traits(self, table: TruthTable) -> str | None:
        theta, traits = table.theta(), len(self.structure.traits)
        wanted = f"an array of persons × traits ({self.persons:,} × {traits})"
        if theta is None:
            return (
                f'The data set has none. Add them to its truth as "theta", {wanted}, or ask for '
                '"reliability" instead.'
            )
        widths = {traits}
        if may_have_general(self.family or _family_of(table, DEFAULT_FAMILY)):
            widths |= {1, traits + 1}  # one ability for all subtests, or a general one too
        if len(theta) != self.persons or theta.shape[1] not in widths:
            return (
                f'The truth "theta" has the shape {np.shape(self.truth[THETA])}. Give {wanted}, '
                "in the order of the answers."
            )
        if not np.isfinite(theta).all():
            return 'The truth "theta" has values that are not finite. Give every person\'s.'
        return None

    def _only_stated(self, named: dict[str, float], table: TruthTable) -> dict[str, float]:
        """Variances that were merely assumed are no truth."""
        return {
            name: value
            for name, value in named.items()
            if stem(name) != "sigma" or "sigma" in table.stems
        }


def _check_first_group(table: TruthTable) -> None:
    """Refuse truths that take another group as the reference, since all else is on its scale."""
    first, *_ = table.structure.groups or [None]
    for name, value in table.truth.items() if first else ():
        if stem(name) in (GROUP_MEAN, GROUP_SD):
            is_wrong = indices(name)[0] == first and value != (stem(name) == GROUP_SD)
        else:
            is_wrong = stem(name).startswith("dif_") and indices(name)[-1] == first and value != 0
        if is_wrong:
            raise InputError(
                f"The truth has `{name}`, but `{first}` is the first group, which sets the scale. "
                "Name the one that should, with `reference` in Responses.from_array."
            )


def _places_items(family: Family, table: TruthTable) -> bool:
    """Whether the truth has the family's location or intercept, which tells families apart."""
    placing = (p.name for p in family.parameters if p.role in ("location", "intercept"))
    return any(name in table.stems for name in placing)


def _family_of(table: TruthTable, fitted: Family) -> Family:
    """The fitted family, unless a built-in one accounts for more of the truth's names."""
    families = [family.specific for family in (fitted, *FAMILIES)]
    candidates = [family for family in families if _places_items(family, table)]
    best = max(candidates, key=lambda family: len(family.names & table.stems), default=fitted)
    return _with_general_slope(best, table)


def _built_in_family(table: TruthTable) -> Family | None:
    """The one whose last two kinds of parameter the truth names. One name may be chance."""
    for family in FAMILIES:
        if {parameter.name for parameter in family.specific.parameters[-2:]} <= table.stems:
            return _with_general_slope(family, table)
    return None


def _with_general_slope(family: Family, table: TruthTable) -> Family:
    """The family's form with a general slope if the truth has one, and otherwise that without."""
    for _, entry in related_models(family):
        if entry.family.has_general_slope and entry.family.parameters[-1].name in table.stems:
            return entry.family
    return family.specific


def _population_names(family: Family) -> set[str]:
    """Of the parameters of every population that these items may have."""
    return {p.name for _, entry in related_models(family) for p in entry.population.parameters}


def _check_unit(known: Truth, table: TruthTable, model: Model) -> None:
    """Refuse to guess the true unit that a method's fixed slopes stand for.

    Items without true slopes may be taken at the word of a one-parameter model.
    """
    fixed = np.array([slope is not None for slope in model.fixed_slopes])
    known_slopes = (known.parameters.items[0, fixed] > 0).all()
    if known_slopes or (fixed.all() and _places_items(model.family, table)):
        return
    slope = model.family.parameters[0].name
    raise InputError(
        f"This method's fixed slopes set its unit, so the truth needs those items' `{slope}`, "
        'above 0. Add it, or use identification = "unit-variance".'
    )


def _check_directions(known: Truth, estimation: Estimation, named: Mapping[str, float]) -> None:
    """Refuse to score a correlation whose estimate has an arbitrary sign."""
    detail, traits = estimation.detail, known.parameters.structure.traits
    if detail.anchored or detail.model.traits != len(traits):
        return
    unknown = np.isnan(directions(known, estimation))
    if known.parameters.family.has_items_of(detail.model.family):
        unknown &= detail.model.reflectable
    for a, b in zip(*np.triu_indices(len(traits), 1), strict=True):
        name = pair_label("rho", traits, a, b)
        if (unknown[a] or unknown[b]) and name in estimation.estimates and named.get(name):
            raise InputError(
                f"Answers do not show which way an unfolding trait runs, so the sign of {name} "
                "cannot be compared with its truth. Add the items' locations or the persons' "
                "`theta` to the truth."
            )


def _as_named_in(estimates: Mapping[str, Any], family: Family, structure: Structure) -> Structure:
    """The test with the labels that estimates use: its own, or else positions, as arrays have."""

    def labels(given: tuple[str, ...], stems: set[str]) -> tuple[str, ...]:
        used = any(stem(name) in stems and indices(name)[0] in given for name in estimates)
        return given if used else numbered(len(given))

    return replace(
        structure,
        items=labels(structure.items, family.names),
        traits=labels(structure.traits, {"rho", "sigma", *_population_names(family)}),
    )

"""The truth behind a simulated test, and how estimates are brought into line with it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Estimate, Estimation
from simstudy.irt.items.family import Family, Roles
from simstudy.irt.model import Model
from simstudy.irt.naming import pair_label
from simstudy.irt.orientation import linked_traits, signs_towards
from simstudy.irt.structure import Structure
from simstudy.irt.truth.estimate_arrays import by_element, negated, stem, turned_draws

# What the outcome "persons" records for each trait, beside its estimated reliability.
RECOVERY = ("person_rmse", "person_correlation", "true_reliability")


class Detail(NamedTuple):
    """What a built-in estimator leaves for `Truth.align`."""

    model: Model
    scores: NDArray | None  # (persons, abilities)
    sd: NDArray | float = 1.0  # of the abilities, on the scores' scale
    recovery: bool = True  # whether person recovery is an outcome
    model_named: bool = True  # False if the method left its model to the default
    anchored: bool = False  # whether the method's `anchors` chose the traits' directions


@dataclass(frozen=True)
class Truth:
    """NaN marks what a researcher's own generator has left unsaid."""

    family: Family
    structure: Structure
    items: NDArray  # (rows, items), constrained
    covariance: NDArray
    theta: NDArray  # (persons, traits)

    def named(self) -> dict[str, float]:
        structure, rows = self.structure, self.family.rows(max(self.structure.categories))
        truth = {
            rows[row].parameter.label(structure.items[item], rows[row].step): self.items[row, item]
            for row, item in np.argwhere(self.family.present(structure.categories))
        }
        sd = np.sqrt(self.covariance.diagonal())
        for a, b in zip(*np.triu_indices(len(sd)), strict=True):
            truth[pair_label("sigma", structure.traits, a, b)] = self.covariance[a, b]
            if a != b:
                rho = self.covariance[a, b] / (sd[a] * sd[b])
                truth[pair_label("rho", structure.traits, a, b)] = rho
        return {name: float(value) for name, value in truth.items()}

    def align(self, estimation: Estimation) -> tuple[Estimation, dict[str, float]]:
        """Put the truth on the method's scale, and turn the estimated traits towards it."""
        detail = estimation.detail if isinstance(estimation.detail, Detail) else None
        model = detail.model if detail else None
        family = model.family if model else self.family
        truth = self.on_scale(estimation.scale, model)
        named = truth.named()
        if family.name != self.family.name:  # its items mean something else
            named = {k: v for k, v in named.items() if k.startswith("rho[")}

        signs = np.nan_to_num(truth.directions(estimation), nan=1)
        factors = self._factors(signs, family)
        turned = {stem(name) for name in factors}
        estimates = {
            name: negated(estimate) if factors.get(name, 1) < 0 else estimate
            for name, estimate in by_element(estimation.estimates, turned, self.structure.items)
        }
        draws = estimation.draws
        if draws and model and model.family.name == self.family.name and self.family.unfolding:
            draws = self._oriented_draws(draws, signs, model)
        elif draws:
            draws = {name: turned_draws(name, draws[name], factors) for name in draws}
        if detail and detail.recovery and (scores := self._scores(detail)) is not None:
            for own in zip(self.structure.traits, (scores * signs).T, truth.theta.T, strict=True):
                estimates |= recovery(*own)
            warn_of_no_recovery(detail, detail.model.abilities[len(signs) :])
        elif detail:
            warn_of_no_recovery(detail, detail.model.abilities)
        return replace(estimation, estimates=estimates, draws=draws), named

    def directions(self, estimation: Estimation) -> NDArray:
        """By trait: 1 where the fit faces as the truth does, −1 where not, NaN if nothing shows.

        The items' locations decide. Where they cannot be compared, the persons' scores do.
        """
        detail = estimation.detail if isinstance(estimation.detail, Detail) else None
        family = detail.model.family if detail else self.family
        if not (family.unfolding or self.family.unfolding):
            return np.ones(len(self.structure.traits))
        linked = linked_traits(self.structure)
        agreement = np.zeros(len(linked))
        if family.name == self.family.name:
            names, row = self._locations(family)
            estimates = dict(
                by_element(estimation.estimates, {stem(names[0])}, self.structure.items)
            )
            estimated = [estimates[name].value if name in estimates else 0 for name in names]
            products = np.nan_to_num(np.array(estimated, float) * self.items[row])
            agreement = products @ linked[self.structure.home]
        if detail and (scores := self._scores(detail)) is not None:
            of_scores = linked @ ((scores - scores.mean(0)) * self.theta).sum(0)
            agreement = np.where(agreement == 0, of_scores, agreement)
        return np.where(agreement == 0, np.nan, np.sign(agreement))

    def _scores(self, detail: Detail) -> NDArray | None:
        """A fit's scores (persons, traits), if they are of these traits.

        Another family's are put at unit variances, since its slopes cannot set the truth's unit.
        """
        model = detail.model
        if detail.scores is None or model.family.name == self.family.name:
            return detail.scores
        if model.structure != self.structure or model.additive:
            return None
        return (detail.scores / detail.sd)[:, : model.traits]

    def on_scale(self, scale: str | None, model: Model | None) -> Truth:
        """Traits that share items share a unit too: the geometric mean of what each would take."""
        structure = self.structure
        if scale not in {"marker", "unit-variance"}:
            return self
        factor = 1 / np.sqrt(self.covariance.diagonal())
        if scale == "marker" and (model is None or model.family.name == self.family.name):
            log_slopes = structure.to_slots(
                np.log(np.where(self.items[0] > 0, self.items[0], np.nan))
            )
            if model is None:
                factor = np.exp(log_slopes[:, 0])
            else:
                factor = np.exp((log_slopes - model.fixed_log_slopes).mean(1, where=model.fixed[0]))
            factor = np.nan_to_num(factor, nan=1)  # without true slopes, the fixed ones are true
        if not structure.is_between:
            linked = linked_traits(structure)
            factor = np.exp(linked @ np.log(factor) / linked.sum(1))
        roles = Roles(self.family.rows(max(structure.categories)))
        power = (roles.linear + roles.power)[:, None]
        return replace(
            self,
            items=self.items * factor[structure.home] ** power,
            covariance=self.covariance * np.outer(factor, factor),
            theta=self.theta * factor,
        )

    def _locations(self, family: Family) -> tuple[list[str], int]:
        """The names that a family gives to the items' locations, and their row."""
        rows = family.rows(max(self.structure.categories))
        row = int(Roles(rows).location.argmax())
        return [rows[row].parameter.label(item, 0) for item in self.structure.items], row

    def _factors(self, signs: NDArray, family: Family) -> dict[str, NDArray]:
        """Each parameter's change of sign when the traits change by ``signs`` (traits, ...)."""
        structure = self.structure
        if not (family.unfolding or self.family.unfolding):
            return {}
        factors = {
            pair_label(name, structure.traits, a, b): signs[a] * signs[b]
            for a, b in np.ndindex(len(signs), len(signs))
            for name in ("sigma", "rho")
        }
        if family.unfolding:
            for parameter, step in family.rows(max(structure.categories)):
                if parameter.role == "location":
                    names = [parameter.label(item, step) for item in structure.items]
                    factors.update(zip(names, signs[structure.home], strict=True))
        return factors

    def _oriented_draws(
        self, draws: Mapping[str, NDArray], signs: NDArray, model: Model
    ) -> dict[str, NDArray]:
        """Each draw faces the posterior mean, as the truth does once ``signs`` are applied.

        So one rule, which knows nothing of the truth, orients both, and ranks stay calibrated.
        """
        locations = np.stack([draws[name] for name in self._locations(self.family)[0]], -1)
        own = signs_towards(self.structure, locations, locations.mean((0, 1)))
        own = np.where(model.reflectable, own, 1) * signs
        factors = self._factors(np.moveaxis(own, -1, 0), self.family)
        return {name: draws[name] * factors.get(name, 1) for name in draws}


def recovery(trait: str, score: NDArray, theta: NDArray) -> dict[str, Estimate]:
    correlation = np.corrcoef(score, theta)[0, 1]
    values = np.sqrt(np.mean((score - theta) ** 2)), correlation, correlation**2
    return {f"{name}[{trait}]": Estimate(v) for name, v in zip(RECOVERY, values, strict=True)}


def warn_of_no_recovery(detail: Detail, abilities: Sequence[str]) -> None:
    """Say so if the outcome "persons" was asked for, and these fitted abilities have no truth.

    This is no error, since a study may cross a method with data of which only some suit it.
    """
    if abilities and detail.recovery and detail.scores is not None:
        warnings.warn(
            f'The outcome "persons" has no {", ".join(RECOVERY)} for `{"`, `".join(abilities)}`, '
            "since these data have no true values of what the fitted model scores under that name. "
            'Fit the generating model, or ask for "reliability" alone.',
            stacklevel=2,
        )

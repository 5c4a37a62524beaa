"""The truth behind a simulated test, and how estimates are brought into line with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Estimate, Estimation
from simstudy.irt.models.family import Family, Roles
from simstudy.irt.models.model import Model
from simstudy.irt.models.naming import pair_label
from simstudy.irt.models.orientation import linked_traits, signs_towards
from simstudy.irt.models.structure import Structure


class Detail(NamedTuple):
    """What a built-in estimator leaves for `Truth.align`."""

    model: Model
    scores: NDArray | None  # (persons, abilities)
    sd: NDArray | float = 1.0  # of the abilities, on the scores' scale
    recovery: bool = True  # whether person recovery is an outcome


@dataclass(frozen=True)
class Truth:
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
        truth = self.on_scale(estimation.scale, model)
        named, estimates = truth.named(), dict(_scalars(estimation.estimates))
        family, scores = (detail.model.family, detail.scores) if detail else (self.family, None)
        if detail and family.name != self.family.name:  # its items mean something else
            named = {k: v for k, v in named.items() if k.startswith("rho[")}
            same = detail.model.structure == self.structure and not detail.model.additive
            if scores is not None:
                scores = (scores / detail.sd)[:, : detail.model.traits] if same else None
            signs = truth._signs_of_scores(scores, family)
        else:
            signs = truth._signs(estimates)

        factors = self._factors(signs, family)
        estimates |= {k: _negated(v) for k, v in estimates.items() if factors.get(k, 1) < 0}
        draws = estimation.draws
        if draws and model and model.family.name == self.family.name and self.family.unfolding:
            draws = self._turned_draws(draws, signs, model)
        elif draws:
            draws = {name: draws[name] * factors.get(name, 1) for name in draws}
        if detail and detail.recovery and scores is not None:
            for own in zip(self.structure.traits, (scores * signs).T, truth.theta.T, strict=True):
                estimates |= recovery(*own)
        return replace(estimation, estimates=estimates, draws=draws), named

    def on_scale(self, scale: str | None, model: Model | None) -> Truth:
        """Traits that share items share a unit too: the geometric mean of what each would take."""
        structure = self.structure
        if scale not in {"marker", "unit-variance"}:
            return self
        factor = 1 / np.sqrt(self.covariance.diagonal())
        if scale == "marker" and (model is None or model.family.name == self.family.name):
            log_slopes = structure.to_slots(np.log(self.items[0]))
            if model is None:
                factor = np.exp(log_slopes[:, 0])
            else:
                factor = np.exp((log_slopes - model.fixed_log_slopes).mean(1, where=model.fixed[0]))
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

    def _signs(self, estimates: Mapping[str, Estimate]) -> NDArray:
        """±1 by trait: the direction in which the estimated locations agree with the true ones."""
        if not self.family.unfolding:
            return np.ones(len(self.structure.traits))
        names, row = self._locations(self.family)
        estimated = [estimates[name].value if name in estimates else 0 for name in names]
        return signs_towards(self.structure, np.array(estimated, float), self.items[row])

    def _signs_of_scores(self, scores: NDArray | None, family: Family) -> NDArray:
        """±1 by trait for another family's fit, whose items cannot show its direction."""
        if scores is None or not (family.unfolding or self.family.unfolding):
            return np.ones(len(self.structure.traits))
        agreement = ((scores - scores.mean(0)) * self.theta).sum(0)
        return np.where(linked_traits(self.structure) @ agreement < 0, -1.0, 1.0)

    def _factors(self, signs: NDArray, family: Family) -> dict[str, NDArray]:
        """Each parameter's change of sign when the traits change by ``signs`` (traits, ...)."""
        structure = self.structure
        if not (family.unfolding or self.family.unfolding):
            return {}
        locations = zip(self._locations(family)[0], signs[structure.home], strict=True)
        return (dict(locations) if family.unfolding else {}) | {
            pair_label(name, structure.traits, a, b): signs[a] * signs[b]
            for a, b in np.ndindex(len(signs), len(signs))
            for name in ("sigma", "rho")
        }

    def _turned_draws(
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
    return {
        f"person_rmse[{trait}]": Estimate(np.sqrt(np.mean((score - theta) ** 2))),
        f"person_correlation[{trait}]": Estimate(correlation),
        f"true_reliability[{trait}]": Estimate(correlation**2),
    }


def _scalars(estimates: Mapping[str, Any]) -> Iterator[tuple[str, Estimate]]:
    """A researcher's estimator may return arrays; these are their elements, by name."""
    for name, given in estimates.items():
        whole = given if isinstance(given, Estimate) else Estimate(given)
        shape, fields = np.shape(whole.value), (whole.value, whole.sd, whole.lower, whole.upper)
        for index in np.ndindex(shape):
            label = f"{name}[{','.join(str(i + 1) for i in index)}]" if index else name
            parts = [None if f is None else np.broadcast_to(f, shape)[index] for f in fields]
            yield label, Estimate(*parts, group=whole.group) if index else whole  # type: ignore[arg-type, misc]


def _negated(estimate: Estimate) -> Estimate:
    value, lower, upper = (
        None if x is None else np.negative(x)
        for x in (estimate.value, estimate.upper, estimate.lower)
    )
    return replace(estimate, value=value, lower=lower, upper=upper)  # type: ignore[arg-type]

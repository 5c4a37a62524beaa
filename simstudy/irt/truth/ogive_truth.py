"""The truth behind a simulated ability test, in the terms of whichever model was fitted.

A fitted parameter has a truth only where the fitted model contains the generating one and the
answers identify it. So a misspecified model's estimates are never scored against numbers that
merely share their names.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Estimation
from simstudy.irt.abilities import (
    GENERAL,
    WITH_GENERAL,
    Form,
    as_one_trait,
    factor_root,
    independent_slopes,
    with_composite,
)
from simstudy.irt.items.ogive import ADDITIVE, LOADING, OGIVE
from simstudy.irt.model import Model
from simstudy.irt.naming import columns_of, pair_label
from simstudy.irt.structure import Structure
from simstudy.irt.truth.alignment import Detail, Truth, recovery, warn_of_no_recovery


class Restated(NamedTuple):
    """The truth as a fitted model holds its estimates. NaN marks what has none."""

    items: NDArray  # (rows, items)
    covariance: NDArray  # (abilities, abilities)
    theta: NDArray  # (persons, abilities)


@dataclass(frozen=True)
class OgiveTruth:
    """With a single ability, every trait is a copy of it."""

    form: Form
    structure: Structure
    items: NDArray  # (rows, items)
    covariance: NDArray  # (abilities, abilities)
    theta: NDArray  # (persons, abilities)

    def named(self) -> dict[str, float]:
        truth, traits = self.subtests().named(), self.structure.traits
        for trait, link in zip(traits, self.covariance[:-1, -1].tolist(), strict=False):
            if self.form == "hierarchical-1":
                truth[LOADING.label(trait, 0)] = link
            elif self.form == "additive":
                truth[pair_label("rho", (trait, GENERAL), 0, 1)] = link
        return truth

    def align(self, estimation: Estimation) -> tuple[Estimation, dict[str, float]]:
        detail = estimation.detail
        if not isinstance(detail, Detail):  # a researcher's own estimator
            if self.form in WITH_GENERAL:
                return estimation, self.named()
            return self.subtests().align(estimation)
        model = detail.model
        if model.family not in (OGIVE, ADDITIVE):
            if self.form != "additive":
                return self.subtests().align(estimation)
            warn_of_no_recovery(detail, model.abilities)
            return estimation, {}

        truth, columns = self._restated(model), columns_of(model)
        values = columns.gather(truth.items, truth.covariance).tolist()
        estimates = dict(estimation.estimates)
        if detail.recovery and detail.scores is not None:
            without_truth = []
            for name, score, theta in zip(
                model.abilities, detail.scores.T, truth.theta.T, strict=True
            ):
                if np.isfinite(theta).all():
                    estimates |= recovery(name, score, theta)
                else:
                    without_truth.append(name)
            warn_of_no_recovery(detail, without_truth)
        named = {n: v for n, v in zip(columns.names, values, strict=True) if np.isfinite(v)}
        return replace(estimation, estimates=estimates), named

    def subtests(self) -> Truth:
        traits, family = len(self.structure.traits), ADDITIVE if self.form == "additive" else OGIVE
        covariance, theta = self.covariance[:traits, :traits], self.theta[:, :traits]
        return Truth(family, self.structure, self.items, covariance, theta)

    def _restated(self, model: Model) -> Restated:
        size = len(model.abilities)
        shapes = (len(model.rows), self.items.shape[1]), (size, size), (len(self.theta), size)
        truth = Restated(*(np.full(shape, np.nan) for shape in shapes))
        one_trait = len(self.structure.traits) == 1 or self.form == "single"
        if size == 1 and one_trait:
            own = self.items, self.covariance[:1, :1], self.theta[:, :1]
            found = Truth(OGIVE, as_one_trait(self.structure), *own)
            found = found.on_scale(model.identification, model)
            return Restated(found.items, found.covariance, found.theta)
        if model.additive and self.form == "additive":
            if not model.general_correlations:
                return self._as_additive() or truth
            truth.items[1] = self.items[1]  # free correlations trade off against both slopes
        # A general ability is one thing in all the models that do not define it by weights.
        by_weights = bool(model.weights) or model.marker or self.form == "hierarchical-2"
        if model.abilities[-1] == GENERAL and not by_weights and self.form != "correlated":
            truth.theta[:, -1] = self.theta[:, -1]
        if size == 1 or self.form == "additive":
            return truth

        found = self.subtests().on_scale(model.identification, model)
        if model.weights:
            covariance = with_composite(model.weights, found.covariance)
            theta = with_composite(model.weights, found.theta.T).T
            return Restated(found.items, with_composite(model.weights, covariance.T), theta)
        if model.general is None:
            return Restated(found.items, found.covariance, found.theta)
        if (shares := self._general_shares(found.covariance)) is not None:
            _fill_factor_model(truth, model, found, shares)
        return truth

    def _as_additive(self) -> Restated | None:
        """Correlations that the fit leaves out are absorbed by the slopes."""
        r = self.covariance[:-1, -1]
        items = independent_slopes(self.structure, self.items, r)
        theta = np.linalg.solve(factor_root(r, np.sqrt(1 - r**2)), self.theta.T).T
        return Restated(items, np.eye(len(r) + 1), theta) if items[-1].min() >= 0 else None

    def _general_shares(self, correlation: NDArray) -> NDArray | None:
        """Each subtest's correlation with one factor that explains all of theirs, if there is one.

        Two subtests get equal ones.
        """
        traits = len(correlation)
        if self.form == "hierarchical-1" and traits > 2:
            return self.covariance[:-1, -1] / np.sqrt(self.covariance.diagonal()[:-1])
        pairs = np.triu_indices(traits, 1)
        if correlation[pairs].min() <= 0:
            return None
        sums = np.eye(traits)[pairs[0]] + np.eye(traits)[pairs[1]]
        shares = np.exp(np.linalg.lstsq(sums, np.log(correlation[pairs]))[0])
        explained = np.allclose(np.outer(shares, shares)[pairs], correlation[pairs], atol=1e-9)
        return shares if explained and shares.max() < 1 + 1e-9 else None


def _fill_factor_model(truth: Restated, model: Model, found: Truth, shares: NDArray) -> None:
    """Restate correlated subtests as a hierarchical 1 or an additive model."""
    home, (alpha, gamma) = model.structure.home, found.items
    residuals = np.sqrt(np.maximum(1 - shares**2, 0).round(12))
    truth.items[1] = gamma
    if model.additive:
        # Two subtests can share their correlation out in many ways, unless it is 1.
        if not model.general_correlations and (model.traits > 2 or not residuals.any()):
            truth.items[[0, 2]] = alpha * residuals[home], alpha * shares[home]
    elif residuals.all():  # else a loading would be infinite
        root = factor_root(shares / residuals, 1)
        truth.items[0], truth.covariance[:] = alpha * residuals[home], root @ root.T
        truth.theta[:, :-1] = found.theta / residuals

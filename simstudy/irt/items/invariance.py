"""Checking that a response function does what its parameters' roles say.

The samplers move a trait's origin, unit and direction, and carry the items along by their roles
without looking at the likelihood. With a wrong role they would draw from another posterior.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.distributions import Distribution, Pooled
from simstudy.irt.items.family import (
    POSITIVE_ROLES,
    ROLES,
    Family,
    Parameter,
    Role,
    Roles,
    Row,
    resolve,
)

# Enough trial items that some have unsaturated probabilities, even under vague priors.
TRIALS = 400
# In probability. It lets a function be smoothed by a small constant; a wrong role changes far more.
TOLERANCE = 1e-3


@lru_cache(64)
def check_roles(family: Family, categories: frozenset[int]) -> None:
    """Refuse a family whose probabilities change when items follow a change of the trait's scale.

    Parameters
    ----------
    family : the response function and its parameters.
    categories : the numbers of categories that the test's items have.
    """
    with np.errstate(all="ignore"):
        trial = _Trial(family, np.array(sorted(categories)))
        if not trial.survives_rescaling():
            raise InputError(
                f"A `role` in the {family.name} model is wrong: its probabilities change when the "
                "trait's origin and unit change and the parameters follow by their roles. "
                f"{_remedy(trial)}",
                "model",
            )
        reflects = trial.survives_reflection()
    if family.unfolding and not reflects:
        raise InputError(
            f"The {family.name} model has unfolding=True, but its probabilities change when the "
            "trait and the locations are reversed. Remove `unfolding`, or make the function even "
            "in theta minus a parameter whose role is `location`.",
            "model",
        )
    if reflects and not family.unfolding:
        raise InputError(
            f"Reversing the trait and the locations leaves the {family.name} model's probabilities "
            "as they were, so answers cannot show the trait's direction. Give the Family "
            "unfolding=True.",
            "model",
        )


class _Trial:
    """Random persons and items, as (trials, category counts), with their probabilities."""

    def __init__(self, family: Family, categories: NDArray) -> None:
        self.family, self.categories = family, categories
        self.rows = family.rows(categories.max())
        rng, shape = np.random.default_rng(0), (TRIALS, len(categories))
        self.theta, self.general, self.shift = rng.normal(size=(3, *shape))
        self.scale = rng.lognormal(0, 0.5, shape)
        self.items = np.ones((len(self.rows), *shape))
        for row, column in np.argwhere(family.present(categories.tolist())):
            self.items[row, :, column] = _draw(rng, self.rows[row], categories[column])
        self.before = self._evaluate()
        # Where the function is undefined, as for boundaries out of order, it has nothing to keep.
        self.defined = np.isfinite(self.before).all(0)
        if not self.defined.any(0).all():
            raise InputError(
                f"The {family.name} model gives no finite probabilities for items drawn from its "
                "priors. Correct `log_weights`, or the priors.",
                "model",
            )

    def survives_rescaling(
        self, roles: Mapping[str, Role] | None = None, negated: str | None = None
    ) -> bool:
        """Whether θ → (θ − shift)·scale changes nothing, perhaps under other ``roles``.

        The parameter ``negated`` is taken to enter the function with the opposite sign.
        """
        rows = [
            Row(replace(p, role=(roles or {}).get(p.name, p.role)), step) for p, step in self.rows
        ]
        follow = Roles(rows)
        sign = np.array([-1 if p.name == negated else 1 for p, _ in rows])[:, None, None]
        moved = follow.rescale(
            follow.unconstrain(sign * self.items), self.shift, np.log(self.scale)
        )
        return self._unchanged(
            (self.theta - self.shift) * self.scale, sign * follow.constrain(moved)
        )

    def survives_reflection(self) -> bool:
        return self._unchanged(-self.theta, Roles(self.rows).reflect(self.items, -1))

    def _unchanged(self, theta: NDArray, items: NDArray) -> bool:
        after = self.family.probabilities(theta, items, self.categories, self.general)
        return bool((np.abs(after - self.before)[:, self.defined] < TOLERANCE).all())

    def _evaluate(self) -> NDArray:
        family, most = self.family, self.categories.max()
        try:
            found = family.probabilities(self.theta, self.items, self.categories, self.general)
        except Exception as error:
            names = ", ".join(p.name for p in family.parameters)
            raise InputError(
                f"The {family.name} model's function failed on NumPy arrays with "
                f"{type(error).__name__}: {error}. It must take (theta, categories, {names}).",
                "model",
            ) from error
        if len(found) != most:
            raise InputError(
                f"The {family.name} model gives {len(found)} weights for items of {most} "
                "categories. Return one for each category, or change the items' `categories`.",
                "model",
            )
        return found


def _draw(rng: np.random.Generator, row: Row, categories: int) -> NDArray:
    """Values of one parameter: from its prior, which alone knows a constant's range.

    Half of any other parameter's are standard ones, in case the prior is very wide or narrow.
    """
    parameter, step = row
    prior = resolve(parameter.prior, step, parameter.steps(categories))
    kind = "lognormal" if parameter.positive else "normal"
    standard = Distribution(kind, (0.0, 1.0))
    if isinstance(prior, Pooled):
        prior = Distribution(kind, (prior.mean, prior.spread))
    values = (prior if isinstance(prior, Distribution) else standard).draw(rng, TRIALS)
    if parameter.role != "constant":
        values[::2] = standard.draw(rng, len(values[::2]))
    return np.abs(values) if parameter.positive else values


def _remedy(trial: _Trial) -> str:
    """The change to one parameter that mends the function, if there is one."""
    slope, *others = trial.family.parameters
    for parameter in others:
        name = parameter.name
        for role in _roles_to_try(parameter):
            if trial.survives_rescaling({name: role}):
                return f'Give `{name}` the role "{role}", not "{parameter.role}".'
        if trial.survives_rescaling({name: "intercept"}, negated=name):
            return (
                f"`{name}` is added to slope × trait, but an intercept is subtracted. Write "
                f'{slope.name} * theta - {name}, with the role "intercept".'
            )
    stated = ", ".join(f"`{p.name}` ({p.role})" for p in trial.family.parameters)
    return (
        f"Check the roles of {stated}. The trait may enter only as slope × (theta − location) or "
        "slope × theta − intercept."
    )


def _roles_to_try(parameter: Parameter) -> list[Role]:
    """Those that suit the prior's sign first, since a positive length passes as a distance too."""
    prior = resolve(parameter.prior, 0, 1)
    positive = prior.bounds[0] >= 0 if isinstance(prior, Distribution) else parameter.positive
    roles = [role for role in ROLES if role != "general_slope"]
    return sorted(roles, key=lambda role: (role in POSITIVE_ROLES) != positive)

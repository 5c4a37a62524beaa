"""The generator's groups, covariates, forms and DIF."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from simstudy.checking import Checked, Names, Whole, unknown
from simstudy.contracts import InputError
from simstudy.irt.background import EFFECT, GROUP_MEAN, GROUP_RHO, GROUP_SD, Background, rescaled
from simstudy.irt.distributions import Distribution, is_number
from simstudy.irt.generation.correlations import correlation_matrix, uniform_correlations
from simstudy.irt.generation.violations import TRAIT
from simstudy.irt.identification import check_counts, check_group_sizes
from simstudy.irt.items.dif import from_differences, with_dif
from simstudy.irt.parameters import Parameters
from simstudy.irt.structure import Structure


class Group(Checked):
    """Its mean and SD are in the first group's SDs."""

    share: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = None
    mean: Any = 0.0
    sd: Any = 1.0
    correlation: Any = None
    items: Names | None = None


class Dif(Checked):
    """What these items' parameters gain in these groups; by default, in all but the first."""

    items: Literal["all"] | Names
    groups: Names | None = None
    location: Any = 0.0
    slope: Any = 0.0
    slope_ratio: Any = 1.0


class GroupSettings(Checked):
    """The manual's page on groups describes each."""

    groups: dict[str, Group] | None = None
    covariates: dict[str, Any] | None = None
    common_items: Annotated[Whole, Field(ge=0)] | None = None
    dif: Annotated[Dif | None, BeforeValidator(lambda given: given or None)] = None

    def with_groups(self, structure: Structure, persons: int) -> Structure:
        """The test with its groups, covariates and forms."""
        groups = self.groups or {}
        for key in ("dif", "common_items"):
            if getattr(self, key) is not None and not groups:
                raise InputError(f"`{key}` needs two or more `groups`. Name them.", key)
        if TRAIT in (self.covariates or ()):
            raise InputError(f"`{TRAIT}` cannot name a covariate. Rename it.", "covariates")
        structure = replace(
            structure,
            groups=tuple(groups),
            covariates=tuple(self.covariates or ()),
            forms=self._forms(structure) if groups else None,
        )
        check_counts(structure)
        for name, first in list(groups.items())[:1]:
            if first.mean != 0 or first.sd != 1 or first.correlation is not None:
                raise InputError(
                    f"The first group, `{name}`, sets the scale: it has mean 0, SD 1 and the "
                    "design's `correlation`. State the other groups relative to it.",
                    "groups",
                )
        check_group_sizes(structure, self.group_sizes(persons))
        return structure

    def group_sizes(self, persons: int) -> NDArray:
        """Groups without a share divide the rest evenly."""
        shares = np.array(
            [group.share or np.nan for group in (self.groups or {"": Group()}).values()]
        )
        rest, unstated = 1 - np.nansum(shares), np.isnan(shares)
        if rest <= 0 if unstated.any() else abs(rest) > 1e-6:
            raise InputError(
                f"The groups' shares sum to {1 - rest:g}. Make them sum to 1, or leave room for a "
                "group without one.",
                "groups",
            )
        shares[unstated] = rest / max(unstated.sum(), 1)
        return np.diff((persons * shares.cumsum()).round().astype(int), prepend=0)

    def _forms(self, structure: Structure) -> Any:
        groups = list((self.groups or {}).values())
        given = np.ones((len(groups), len(structure.items)), bool)
        for form, group in zip(given, groups, strict=True):
            if group.items is not None:
                form[:] = np.isin(range(len(form)), structure.positions(group.items, "groups"))
        if self.common_items is None:
            return given
        if not given.all():
            raise InputError("A group's `items` already settle this. Remove one.", "common_items")
        for trait in np.unique(structure.home):
            unique = np.flatnonzero(structure.home == trait)[self.common_items :]
            if len(unique) + self.common_items > np.sum(structure.home == trait):
                raise InputError("A trait has fewer items than that. Lower it.", "common_items")
            given[:, unique] = np.arange(len(unique)) % len(groups) == np.c_[: len(groups)]
        return given

    def with_group_parameters(self, plain: Parameters, seed: np.random.SeedSequence) -> Parameters:
        """The first group's test, with the other groups' values and the covariates' effects."""
        structure, traits = plain.structure, len(plain.structure.traits)
        of_means, of_sds, of_rho, of_effects, of_dif = map(np.random.default_rng, seed.spawn(5))

        def by_trait(given: Any, rng: np.random.Generator, key: str) -> NDArray:
            if isinstance(given, Mapping) and "distribution" in given:
                return Distribution.from_table(given, key).draw(rng, traits)
            return structure.by_trait(given, key)

        def correlations(given: Any) -> NDArray:
            if given is None:
                return plain.correlation
            if isinstance(given, str) and given == "uniform":
                return uniform_correlations(of_rho, np.ones(traits))
            return correlation_matrix(given, traits)

        others = list((self.groups or {}).values())[1:]
        rows = {
            GROUP_MEAN: [by_trait(group.mean, of_means, "groups.mean") for group in others],
            GROUP_SD: [by_trait(group.sd, of_sds, "groups.sd") for group in others],
            GROUP_RHO: [correlations(group.correlation) for group in others if traits > 1],
            EFFECT: [
                by_trait(e, of_effects, "covariates") for e in (self.covariates or {}).values()
            ],
        }
        if np.min(rows[GROUP_SD], initial=1) <= 0:
            raise InputError("A group's `sd` must be above 0.", "groups.sd")
        values = {name: np.array(each) for name, each in rows.items() if each}
        values = rescaled(values, np.zeros(traits), plain.sd)
        parameters = replace(plain, population={**plain.population, **values})
        return self._with_dif(parameters, of_dif) if structure.groups else parameters

    def _with_dif(self, parameters: Parameters, rng: np.random.Generator) -> Parameters:
        structure, dif = parameters.structure, self.dif or Dif(items=[])
        groups = structure.groups or ()
        for name in dif.groups or ():
            if name not in groups[1:]:
                raise unknown("later group", name, groups[1:], "dif.groups")
        chosen = structure.positions(structure.items if dif.items == "all" else dif.items, "dif")
        if len(set(chosen)) < len(chosen):
            raise InputError("An item is listed twice. Name each once.", "dif.items")
        rows = [groups.index(name) - 1 for name in dif.groups or groups[1:]]
        cells, slopes = np.ix_(rows, chosen), parameters.items[0]

        def amounts(key: str) -> NDArray:
            given, shape = getattr(dif, key), (len(rows), len(chosen))
            if isinstance(given, Mapping):
                return Distribution.from_table(given, f"dif.{key}").draw(rng, shape)  # type: ignore[arg-type]
            listed = given if isinstance(given, list | tuple) else [given] * len(chosen)
            if len(listed) != len(chosen) or not all(map(is_number, listed)):
                raise InputError(
                    f"Give a number, one for each of the {len(chosen)} items, or a distribution.",
                    f"dif.{key}",
                )
            return np.broadcast_to(np.array(listed, float), shape)

        of_slopes, of_locations = np.zeros((2, len(groups) - 1, len(slopes)))
        of_locations[cells] = amounts("location")
        of_slopes[cells] = amounts("slope") + slopes[chosen] * (amounts("slope_ratio") - 1)
        if parameters.family.fixed_slope and of_slopes.any():
            raise InputError(f"The {parameters.family.name} model's slopes cannot differ.", "dif")
        if (slopes + of_slopes).min() <= 0:
            item = structure.items[(slopes + of_slopes).min(0).argmin()]
            raise InputError(
                f"That leaves item {item} without a positive slope. Give a `slope_ratio` above 0.",
                "dif.slope",
            )
        extended = replace(parameters, family=with_dif(parameters.family, groups))
        differences = np.vstack([parameters.items, of_slopes, of_locations])
        return replace(extended, items=from_differences(extended.roles, differences))

    def draw_with_background(
        self, rng: np.random.Generator, draw: Callable[[NDArray], NDArray], truth: Parameters
    ) -> tuple[NDArray, Background]:
        """Traits (persons, traits), one group after another, and their background."""
        theta = draw(np.eye(len(truth.covariance)))
        sizes = self.group_sizes(len(theta))
        covariates = rng.normal(size=(len(self.covariates or ()), len(theta)))
        background = Background(np.eye(len(sizes)).repeat(sizes, 1), covariates)
        for group, members in enumerate(background.groups > 0):
            theta[members] = theta[members] @ np.linalg.cholesky(truth.of_group(group).covariance).T
        return theta + background.means(truth.population).T, background

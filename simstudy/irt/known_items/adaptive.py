"""The `adaptive` estimator: each person gets the item that says most about them, again and again.

The data set has everybody's answer to every item, and the test reveals those that it asks for.
Items are independent given the traits, so that equals answering them on demand.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from simstudy.checking import Whole
from simstudy.contracts import InputError
from simstudy.irt.data import MISSING, Responses
from simstudy.irt.estimators.view import Flag
from simstudy.irt.known_items.score import KnownTest, ScoreOptions
from simstudy.irt.quadrature.arrays import scaled_exp
from simstudy.irt.quadrature.cohorts import cohorts, standard_means
from simstudy.irt.quadrature.nodes import TraitGrid
from simstudy.irt.structure import Structure

PERSONS = 2000  # at a time
LIMIT, SPACING = 6.0, 0.5  # of the nodes: in SDs of the trait, and in posterior SDs


class AdaptiveOptions(ScoreOptions):
    name = "adaptive"

    length: Annotated[Whole, Field(ge=1)] | None = None
    target_se: Annotated[float, Field(gt=0, strict=True)] | None = None
    best_of: Annotated[Whole, Field(ge=1)] = 1
    exposure_by_item: Flag = False

    def check(self, structure: Structure) -> None:
        super().check(structure)
        if self.length is None and self.target_se is None:
            raise InputError(
                "Say when a test ends: give its `length`, a `target_se`, or both.", "length"
            )
        if not structure.is_between:
            raise InputError(
                "`adaptive` needs every item to measure one trait with weight 1, and these design "
                'vectors do not. Use estimator = "score".',
                "estimator",
            )
        if (self.length or 0) > (fewest := np.bincount(structure.home).min()):
            raise InputError(
                f"A trait has only {fewest} items. Lower `length`, or enlarge the bank.", "length"
            )

    def administer(
        self, test: KnownTest, rng: np.random.Generator
    ) -> tuple[Responses, dict[str, float]]:
        """Each trait is tested by itself."""
        answers, parameters = test
        if parameters.family.has_general_slope:
            raise InputError(
                '`adaptive` cannot use items with a general slope. Use estimator = "score".',
                "estimator",
            )
        traits = parameters.structure.traits
        asked = np.zeros(answers.values.shape, bool)
        reached = np.zeros((len(traits), len(asked)), bool)
        for cohort in cohorts(len(asked), answers.background, PERSONS):
            own = cohort.centred(parameters)
            grid = TraitGrid.covering(own, LIMIT, SPACING, cohort.covariates)
            means = standard_means(own, cohort.covariates)
            for trait, items in enumerate(own.members):
                cells = np.ix_(cohort.persons, items)
                mean = np.zeros(len(cohort.persons)) if means is None else means[trait]
                found = self._test(grid, trait, answers.values[cells], mean, rng)
                asked[cells], reached[trait, cohort.persons] = found

        outcomes = _exposure(asked, parameters.structure, self.exposure_by_item)
        for name, items, share in zip(traits, parameters.members, reached.mean(1), strict=True):
            outcomes[f"test_length[{name}]"] = asked[:, items].sum(1).mean()
            if self.target_se:
                outcomes[f"target_reached[{name}]"] = share
        return replace(answers, values=np.where(asked, answers.values, MISSING)), outcomes

    def _test(
        self, grid: TraitGrid, trait: int, answers: NDArray, mean: NDArray, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """Which of a trait's items each person is asked, and who reaches the target SE."""
        parameters, nodes = grid.parameters, grid.nodes[trait]
        sd = parameters.sd[trait]
        tables = grid.tables[trait].reshape(grid.categories, -1, len(nodes))
        information = parameters.information(sd * nodes, parameters.members[trait]).T
        log_posterior = -((nodes - mean[:, None]) ** 2) / 2
        is_left, reached = answers != MISSING, np.zeros(len(answers), bool)
        going, estimate = np.flatnonzero(is_left.any(1)), mean.copy()
        for _ in range(self.length or answers.shape[1]):
            position = np.interp(estimate[going], nodes, np.arange(len(nodes)))
            left = position.astype(int).clip(max=len(nodes) - 2)
            share = (position - left)[:, None]
            at_estimate = (1 - share) * information[left] + share * information[left + 1]
            items = self._choose(np.where(is_left[going], at_estimate, -np.inf), rng)
            is_left[going, items] = False
            log_posterior[going] += tables[answers[going, items], items]

            weights = scaled_exp(log_posterior[going], 1)[0]
            weights /= weights.sum(1, keepdims=True)
            means = weights @ nodes
            estimate[going] = means if self.scores == "eap" else nodes[weights.argmax(1)]
            variance = weights @ nodes**2 - means**2
            reached[going] = sd**2 * variance <= (self.target_se or 0) ** 2
            going = going[~reached[going] & is_left[going].any(1)]
            if not len(going):
                break
        return (answers != MISSING) & ~is_left, reached

    def _choose(self, information: NDArray, rng: np.random.Generator) -> NDArray:
        """For each row, one of its most informative items at random (Kingsbury and Zara, 1989)."""
        if self.best_of == 1:
            return information.argmax(1)
        among = np.minimum(np.isfinite(information).sum(1), self.best_of)
        return np.argsort(-information, 1)[np.arange(len(among)), rng.integers(among)]


def _exposure(asked: NDArray, structure: Structure, by_item: bool) -> dict[str, float]:
    """The overlap is the share of one person's items that another is asked too."""
    rates, persons = asked.mean(0), len(asked)
    outcomes = {
        "highest_exposure": rates.max(),
        "unused_items": (rates == 0).mean(),
        "test_overlap": (rates * (persons * rates - 1)).sum() / (persons - 1) / rates.sum(),
    }
    if by_item:
        outcomes |= {f"exposure[{i}]": rate for i, rate in zip(structure.items, rates, strict=True)}
    return outcomes

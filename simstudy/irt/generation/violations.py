"""Answers that the model did not give: careless ones, response styles and missing ones."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
lazy from scipy.optimize import brentq
lazy from scipy.special import expit

from simstudy.checking import Checked, Share, Whole, unknown
from simstudy.contracts import InputError
from simstudy.irt.data import MISSING
from simstudy.irt.generation.answers import draw_answers
from simstudy.irt.populations.base import Truth
from simstudy.irt.structure import Structure

ATTENTIVE, TRAIT = "attentive", "trait"
STEEPEST_MISSINGNESS = 20


class Booklets(Checked):
    """Each trait's items are dealt into ``blocks``; a person gets ``answered`` consecutive ones."""

    blocks: Annotated[Whole, Field(ge=2)]
    answered: Annotated[Whole, Field(ge=2)]


class Style(Checked):
    """A ``share`` of the persons add ``strength`` to the log odds of the answers they favour."""

    share: Annotated[float, Field(ge=0, le=1, strict=True)] = 0.0
    strength: Annotated[float, Field(ge=-20, le=20, strict=True)] = 1.5


StyleOrShare = Annotated[
    Style, BeforeValidator(lambda given: given if hasattr(given, "items") else {"share": given})
]
Slope = Annotated[float, Field(ge=-STEEPEST_MISSINGNESS, le=STEEPEST_MISSINGNESS, strict=True)]


class Violations(Checked):
    """The generator's settings for these. The manual's page on the CMGGUM describes each."""

    missing: Share = 0.0
    missing_given: dict[str, Slope] | None = None
    booklets: Booklets | None = None
    careless: Share = 0.0
    straight_lining: Share = 0.0
    extreme: StyleOrShare = Style()
    acquiescent: StyleOrShare = Style()

    @property
    def shares(self) -> dict[str, float]:
        """Of the persons who answer in each way."""
        return {
            "careless": self.careless,
            "straight_lining": self.straight_lining,
            "extreme": self.extreme.share,
            "acquiescent": self.acquiescent.share,
        }

    def check_violations(self, structure: Structure) -> None:
        if (total := sum(self.shares.values())) > 1 + 1e-9:
            raise InputError(
                f"Nobody answers in two ways, but these shares sum to {total:g}. Lower them.",
                max(self.shares, key=self.shares.__getitem__),
            )
        if self.extreme.share and max(structure.categories) < 3:
            raise InputError(
                "With two categories every answer is extreme. Remove this key.", "extreme"
            )
        known = [TRAIT, *(structure.covariates or ())]
        for name in self.missing_given or ():
            if name not in known:
                raise unknown("predictor", name, known, "missing_given")
        if self.missing_given and "missing" not in self.model_fields_set:
            raise InputError("Set `missing` too, to the share of answers.", "missing_given")
        if self.booklets:
            shortest = np.bincount(structure.home).min()
            if not self.booklets.answered <= self.booklets.blocks <= shortest:
                raise InputError(
                    f"Make `answered` at most `blocks`, and `blocks` at most {shortest}, the "
                    "length of the shortest subscale.",
                    "booklets",
                )

    def violate(self, rng: np.random.Generator, values: NDArray, truth: Truth) -> NDArray | None:
        """Change the model's answers in place. Returns each person's style, unless none has one."""
        structure, persons = truth.parameters.structure, len(values)
        # These are drawn at any share, so common random numbers give nested sets of affected cells.
        guesses = rng.integers(structure.categories, size=values.shape)
        order = rng.permutation(persons)
        missing = rng.random(values.shape) < self._chance_of_missing(truth)

        styles = np.full(persons, ATTENTIVE, object)
        ends = [round(share * persons) for share in np.cumsum(list(self.shares.values()))]
        for style, some in zip(self.shares, np.split(order, ends), strict=False):
            styles[some] = style
            if len(some):
                values[some] = self._answers(style, rng, truth, some, guesses[some])
        values[missing] = MISSING
        if booklets := self.booklets:
            place = (structure.slot - np.arange(persons)[:, None]) % booklets.blocks
            values[place >= booklets.answered] = MISSING
        return styles if ends[-1] else None

    def _answers(
        self, style: str, rng: np.random.Generator, truth: Truth, some: NDArray, guesses: NDArray
    ) -> NDArray:
        categories = np.array(truth.parameters.structure.categories)
        if style == "careless":
            return guesses
        if style == "straight_lining":  # at the same place on every item's scale
            return (rng.random((len(some), 1)) * categories).astype(np.int8)
        place = np.arange(categories.max())[:, None] / (categories - 1)  # from 0 to 1
        favoured = np.isin(place, (0, 1)) if style == "extreme" else place > 0.5
        preference = np.exp(getattr(self, style).strength * favoured)
        background = truth.background and truth.background.of(some)
        return draw_answers(rng, truth.parameters, truth.theta[some], background, preference)

    def _chance_of_missing(self, truth: Truth) -> Any:
        """Logistic in the standardised predictors, and `missing` on average."""
        if not (self.missing and self.missing_given and any(self.missing_given.values())):
            return self.missing
        structure = truth.parameters.structure
        predictors = {
            TRAIT: truth.theta[:, : len(structure.traits)] @ np.transpose(structure.vectors)
        }
        if truth.background:
            columns = truth.background.covariates[..., None]
            predictors |= dict(zip(structure.covariates or (), columns, strict=True))
        log_odds = sum(
            slope * predictors[name] / predictors[name].std(0)
            for name, slope in self.missing_given.items()
        )
        limit = 50 + np.abs(log_odds).max()
        intercept = brentq(lambda at: expit(at + log_odds).mean() - self.missing, -limit, limit)
        return expit(intercept + log_odds)

"""The `score` estimator: every person answers the whole test."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from simstudy.checking import Checked
from simstudy.contracts import InputError
from simstudy.irt.data import Responses
from simstudy.irt.estimators.view import Flag, View
from simstudy.irt.parameters import Parameters
from simstudy.irt.structure import Structure
lazy from simstudy.irt.assessment.scoring import Scores, posterior_means, posterior_modes


class KnownTest(NamedTuple):
    """What these estimators are given. The persons' true traits are no part of it."""

    answers: Responses
    parameters: Parameters


class ScoreOptions(Checked):
    """The manual's page on persons describes each."""

    name: ClassVar[str] = "score"

    scores: Literal["eap", "map"] = "eap"
    groups: Flag = True
    covariates: Any = True
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95

    @property
    def view(self) -> View:
        return View(groups=self.groups, covariates=self.covariates)

    def check(self, structure: Structure) -> None:
        self.view.structure_for(structure)
        if self.scores == "map" and not structure.is_between:
            raise InputError(
                "Modal scores need every item to measure one trait. Remove the option.", "scores"
            )

    def administer(
        self, test: KnownTest, rng: np.random.Generator
    ) -> tuple[Responses, dict[str, float]]:
        """The answers that count, and any outcomes of choosing them."""
        return test.answers, {}

    def score(self, answers: Responses, parameters: Parameters) -> Scores:
        method = posterior_means if self.scores == "eap" else posterior_modes
        return method(parameters, answers.values, answers.background)

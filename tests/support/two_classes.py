"""A mixture of two normal classes, so that the tests reach what no built-in population does."""

from dataclasses import dataclass

import numpy as np

from simstudy.irt import Distribution
from simstudy.irt.populations.base import Components, Population, PopulationParameter


@dataclass(frozen=True)
class TwoClasses(Population):
    """The smaller class has the ``share``. The classes' means are ``gap`` SDs within them apart."""

    parameters = (
        PopulationParameter(
            "share", "share", Distribution("beta", (4, 4, 0, 0.5)), "share", 0.3, by_trait=False
        ),
        PopulationParameter("gap", "class", Distribution("normal", (0, 2)), "gaps", 2, signed=True),
    )

    def components(self, values):
        share, gap = values["share"], values["gap"]
        xp = gap.__array_namespace__()
        weights = xp.stack([share, 1 - share])
        within_sd = (1 + share * (1 - share) * gap**2) ** -0.5
        means = xp.stack([1 - share, -share])[:, None] * gap * within_sd
        cholesky = within_sd[:, None] * self.cholesky(values) * np.ones((2, 1, 1))
        return Components(xp.log(weights), means, cholesky)

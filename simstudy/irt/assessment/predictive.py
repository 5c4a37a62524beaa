"""Statistics of the answers given drawn traits, and of answers replicated from those traits."""

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import MISSING

MOST_PAIRED = 200  # items
TAIL = 0.025
MAX_UNIFORM = np.float32(1 - 1e-5)  # in float32, probabilities may sum to a little under 1


class PredictiveSums:
    """Sums over persons, by draw: the deviance, the chi-squares and the pairs' counts.

    An odds ratio needs two categories, so others are split at the `cuts` that best halve them.
    """

    def __init__(self, answers: NDArray, draws: int) -> None:
        items = answers.shape[1]
        given = (answers != MISSING).sum(0)
        codes = range(1, answers.max() + 1)
        imbalance = [np.abs(2 * (answers >= code).sum(0) - given) for code in codes]
        self.cuts = 1 + np.argmin(imbalance, 0).astype(np.int8)
        self.deviance = np.zeros(draws)
        self.chi_square = np.zeros((2, draws, items))  # observed and replicated
        self.pair_counts = None
        if items <= MOST_PAIRED:
            self.pair_counts = np.zeros((2, draws, items, items), np.float32)

    def add(
        self, draw: int, answers: NDArray, log_probabilities: NDArray, rng: np.random.Generator
    ) -> NDArray:
        """Take some answers, (items, persons), and their categories' log probabilities at a draw.

        Returns the log probability of each answer, and 0 where there is none.
        """
        of_answers = log_probabilities[0] * (answers == 0)
        for code in range(1, len(log_probabilities)):
            of_answers += log_probabilities[code] * (answers == code)
        self.deviance[draw] -= 2 * of_answers.sum(dtype=float)

        given = answers != MISSING
        probabilities = np.exp(log_probabilities)
        replicated = _replicate(probabilities, rng)
        codes = np.arange(len(probabilities), dtype=probabilities.dtype)[:, None, None]
        mean = (probabilities * codes).sum(0)
        weight = given / (probabilities * (codes - mean) ** 2).sum(0)
        for side, values in enumerate((answers, replicated)):
            self.chi_square[side, draw] += np.einsum("ip,ip->i", (values - mean) ** 2, weight)
        if self.pair_counts is not None:
            self.pair_counts[:, draw] += self._count_pairs(replicated, given)
        return of_answers

    def _count_pairs(self, values: NDArray, given: NDArray) -> NDArray:
        """Persons who are high on both items, and those high on the first who answered both."""
        high = ((values >= self.cuts[:, None]) & given).astype(np.float32)
        return np.array([high @ high.T, high @ given.T.astype(np.float32)])

    def odds_ratios(self, answers: NDArray) -> dict[str, NDArray]:
        """By pair of items that someone answered: n₁₁n₀₀/(n₁₀n₀₁), observed and replicated.

        ``p`` is the share of replicates above the observed ratio, with ties counting half.
        """
        if self.pair_counts is None:
            return {}
        given = answers != MISSING
        persons = given.T.astype(np.float32) @ given.astype(np.float32)
        a, b = np.nonzero(np.triu(persons, 1))

        def cross_products(counts: NDArray) -> tuple[NDArray, NDArray]:
            n11 = counts[0][..., a, b].astype(float)
            n10 = counts[1][..., a, b] - n11
            n01 = counts[1][..., b, a] - n11
            return n11 * (persons[a, b] - n11 - n10 - n01), n10 * n01

        concordant, discordant = cross_products(self._count_pairs(answers.T, given.T))
        numerators, denominators = cross_products(self.pair_counts)
        with np.errstate(divide="ignore", invalid="ignore"):
            observed = concordant / discordant
            median = np.sort(numerators / denominators, 0)[len(numerators) // 2]
        # Multiplying out compares the ratios without dividing by an empty cell.
        p = (1 + np.sign(numerators * discordant - concordant * denominators).mean(0)) / 2
        return {"item_1": a, "item_2": b, "observed": observed, "replicated": median, "p": p}


def _replicate(probabilities: NDArray, rng: np.random.Generator) -> NDArray:
    """Draw answers (items, persons) from (categories, items, persons)."""
    remainder = rng.random(probabilities.shape[1:], np.float32) * MAX_UNIFORM
    answers = np.zeros(remainder.shape, np.int8)
    for probability in probabilities[:-1]:
        remainder -= probability
        answers += remainder > 0
    return answers

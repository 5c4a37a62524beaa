"""Statistics of the answers given drawn traits, and of answers replicated from those traits."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import MISSING

MOST_PAIRED = 200  # items
TAIL = 0.025


class Conditional:
    """Sums over persons, by draw: the deviance, the chi-squares and the pairs' counts.

    An odds ratio needs two categories, so others are split at the `cuts` that best halve them.
    """

    def __init__(self, answers: NDArray, draws: int) -> None:
        items, codes = answers.shape[1], range(1, answers.max() + 1)
        given = (answers != MISSING).sum(0)
        imbalance = [np.abs(2 * (answers >= code).sum(0) - given) for code in codes]
        self.cuts = 1 + np.argmin(imbalance, 0).astype(np.int8)
        self.paired = items * (items <= MOST_PAIRED)
        self.deviance, self.chi_square = np.zeros(draws), np.zeros((2, draws, items))
        # Persons who are high on both items, and those high on the first who answered the second.
        self.counts = np.zeros((2, draws, self.paired, self.paired), np.float32)

    def add(self, draw: int, answers: NDArray, logs: NDArray, rng: np.random.Generator) -> NDArray:
        """Take some answers, (items, persons), and their categories' log probabilities at a draw.

        Returns the log probability of each answer, and 0 where there is none.
        """
        given, probabilities = answers != MISSING, np.exp(logs)
        chosen = sum(own * (answers == code) for code, own in enumerate(logs))
        self.deviance[draw] -= 2 * chosen.sum(dtype=float)  # type: ignore[union-attr]

        codes = np.arange(len(logs), dtype=logs.dtype)[:, None, None]
        mean = (probabilities * codes).sum(0)
        weight = given / (probabilities * (codes - mean) ** 2).sum(0)
        left = rng.random(answers.shape, np.float32) * np.float32(1 - 1e-5)  # a margin for rounding
        replicated = np.zeros_like(answers)
        for own in probabilities[:-1]:
            left -= own
            replicated += left > 0
        for side, values in enumerate((answers, replicated)):
            self.chi_square[side, draw] += np.einsum("ip,ip->i", (values - mean) ** 2, weight)
        if self.paired:
            self.counts[:, draw] += self._counts(replicated, given)
        return chosen  # type: ignore[return-value]

    def _counts(self, values: NDArray, given: NDArray) -> NDArray:
        high = ((values >= self.cuts[:, None]) & given).astype(np.float32)
        return np.array([high @ high.T, high @ given.T.astype(np.float32)])

    def odds_ratios(self, answers: NDArray) -> dict[str, NDArray]:
        """By pair of items that someone answered: n₁₁n₀₀/(n₁₀n₀₁), observed and replicated.

        ``p`` is the share of replicates above the observed ratio, with ties counting half.
        """
        if not self.paired:
            return {}
        given = answers != MISSING
        persons = given.T.astype(np.float32) @ given.astype(np.float32)
        a, b = np.nonzero(np.triu(persons, 1))

        def products(counts: NDArray) -> tuple[NDArray, NDArray]:
            both = counts[0][..., a, b].astype(float)
            first, second = counts[1][..., a, b] - both, counts[1][..., b, a] - both
            return both * (persons[a, b] - both - first - second), first * second

        (above, below), (over, under) = (
            products(self._counts(answers.T, given.T)),
            products(self.counts),
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            observed, replicated = above / below, np.sort(over / under, 0)[len(over) // 2]
        p = (1 + np.sign(over * below - above * under).mean(0)) / 2  # no division by an empty cell
        return {"item_1": a, "item_2": b, "observed": observed, "replicated": replicated, "p": p}

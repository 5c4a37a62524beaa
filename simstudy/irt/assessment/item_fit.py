"""How well items with known parameters match the answers, alone and in twos and threes."""

from collections.abc import Iterator
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import MISSING
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import pieces
from simstudy.irt.quadrature.choice import PERSONS, curve_posteriors
from simstudy.irt.quadrature.nodes import TraitGrid

KINDS = {1: "single", 2: "pair", 3: "triple"}
MISFIT = 3.0  # the customary limit for the adjusted ratio
STANDARD_SAMPLE = 3000
MIN_EXPECTED = 5
MAX_SETS = 500  # of one kind in one trait; beyond that, items are split into packets
BIN_WIDTH = 0.4  # in SDs of the trait
# A bin is shown if it holds this many persons, or this share of a small sample.
MIN_BIN_PERSONS = 10
MIN_BIN_SHARE = 1 / 15


class SetFit(NamedTuple):
    trait: int
    items: tuple[int, ...]
    persons: int  # who answered all of these items
    chi_square: float
    df: int

    @property
    def adjusted_ratio(self) -> float:
        """χ²/df as it would be with 3,000 persons and the same misfit."""
        excess = STANDARD_SAMPLE * (self.chi_square - self.df) / self.persons
        return max(0.0, excess + self.df) / self.df


def item_fit(parameters: Parameters, answers: NDArray) -> Iterator[SetFit]:
    """Drasgow et al.'s (1995) chi-squares, within each trait.

    They compare the counts of a set's answer patterns with those expected of a normal population.
    A set with too few answers for two cells is left out.
    """
    grid = TraitGrid.covering(parameters, limit=6.0, spacing=1.0)
    categories = parameters.structure.categories
    for trait, members in enumerate(parameters.members):
        masses = grid.masses(trait)
        probabilities = np.exp(grid.tables[trait]).reshape(-1, len(members), len(masses))
        given = answers[:, members].T.astype(np.int16, order="C")
        for chosen in _sets(given):
            joint = masses  # gains an axis of categories for each item
            pattern = np.zeros_like(given[0])
            for item in chosen:
                count = categories[members[item]]
                joint = joint[..., None, :] * probabilities[:count, item]
                pattern = pattern * count + given[item]
            shares = joint.sum(-1).ravel()
            complete = (given[chosen] != MISSING).all(0)
            observed = np.bincount(np.compress(complete, pattern), minlength=len(shares))
            persons = int(observed.sum())
            chi_square, df = _pooled_chi_square(observed, persons * shares)
            if df:
                yield SetFit(trait, tuple(members[chosen].tolist()), persons, chi_square, df)


def _sets(given: NDArray) -> Iterator[list[int]]:
    """All sets where they are few. Otherwise a packet mixes little, middling and much agreement."""
    count = len(given)
    agreement = (given > 0).sum(1) / np.maximum((given != MISSING).sum(1), 1)
    order = np.argsort(agreement, kind="stable")
    for size in KINDS:
        packets = 1 if size == 1 or comb(count, size) <= MAX_SETS else count // 3
        for start in range(packets):
            yield from map(list, combinations(sorted(order[start::packets]), size))


def _pooled_chi_square(observed: NDArray, expected: NDArray) -> tuple[float, int]:
    """Cells that expect fewer than 5 are pooled, with the next smallest if they still do."""
    order = np.argsort(expected)
    small = int((expected < MIN_EXPECTED).sum())
    if expected[order[:small]].sum() < MIN_EXPECTED:
        small += 1
    if small >= len(expected):
        return 0.0, 0
    pooled, kept = np.split(order, [small])
    observed = np.append(observed[kept], observed[pooled].sum())
    expected = np.append(expected[kept], expected[pooled].sum())
    return float(((observed - expected) ** 2 / expected).sum()), len(expected) - 1


def observed_means(
    parameters: Parameters, answers: NDArray
) -> Iterator[tuple[int, float, float, float]]:
    """An item, a trait value, the mean answer of the persons near it, and their number.

    Each person is shared among the bins by their posterior. Binning their scores instead would
    move the means away from the curve even where the model is true.
    """
    curves = parameters.curves
    grid = TraitGrid.covering(curves, limit=5.0, spacing=0.25)
    counts = [np.zeros_like(table) for table in grid.tables]  # (categories × items, nodes)
    for some in pieces(len(answers), PERSONS):
        posteriors = curve_posteriors(parameters, grid, answers[some])
        for t, one_hot in enumerate(grid.indicators(answers[some])):
            counts[t] += one_hot @ posteriors[t].T
    min_persons = min(MIN_BIN_PERSONS, MIN_BIN_SHARE * len(answers))
    for t, nodes in enumerate(grid.nodes):
        bins = np.rint(nodes / BIN_WIDTH)
        in_bin = bins[:, None] == np.unique(bins)
        by_item = counts[t].reshape(grid.categories, -1, len(nodes)).swapaxes(0, 1)
        for item, by_category in zip(curves.members[t], by_item, strict=True):
            at_nodes = by_category.sum(0)
            persons = at_nodes @ in_bin
            theta_sums = at_nodes * nodes * curves.sd[t] @ in_bin
            answer_sums = np.arange(grid.categories) @ by_category @ in_bin
            for k in np.flatnonzero(persons >= min_persons):
                yield int(item), theta_sums[k] / persons[k], answer_sums[k] / persons[k], persons[k]

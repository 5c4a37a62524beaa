"""How well items with known parameters match the answers, alone and in twos and threes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from simstudy.irt.assessment.integration import NestedGrid
from simstudy.irt.assessment.lattice import Lattice, pieces
from simstudy.irt.data import MISSING
from simstudy.irt.parameters import Parameters

KINDS = {1: "single", 2: "pair", 3: "triple"}
MISFIT = 3.0  # the customary limit for the adjusted ratio
STANDARD_SAMPLE = 3000
MIN_EXPECTED = 5
MAX_SETS = 500  # of one kind in one trait; beyond that, items are dealt into packets
BIN_WIDTH, MIN_BIN = 0.4, 10  # in SDs, and in persons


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


def item_fit(calibration: Parameters, answers: NDArray) -> Iterator[SetFit]:
    """Drasgow et al.'s (1995) chi-squares, within each trait.

    They compare the counts of a set's answer patterns with those expected of a normal population.
    A set with too few answers for two cells is left out.
    """
    lattice, categories = Lattice.covering(calibration, 6.0, 1.0), calibration.structure.categories
    for trait, (own, logs) in enumerate(zip(calibration.members, lattice.tables(), strict=True)):
        weights = lattice.masses(trait)
        table = np.exp(logs).reshape(-1, len(own), len(weights))
        given = answers[:, own].T.astype(np.int16, order="C")
        for chosen in _sets(given):
            joint, pattern, complete = weights, 0, (given[list(chosen)] != MISSING).all(0)
            for item in chosen:
                count = categories[own[item]]
                joint = joint[..., None, :] * table[:count, item]
                pattern = pattern * count + given[item]
            observed = np.bincount(np.compress(complete, pattern), minlength=joint[..., 0].size)
            persons = int(observed.sum())
            chi_square, df = _pooled_chi_square(observed, persons * joint.sum(-1).ravel())
            if df:
                yield SetFit(trait, tuple(own[list(chosen)].tolist()), persons, chi_square, df)


def _sets(given: NDArray) -> Iterator[tuple[int, ...]]:
    """All sets where they are few. Otherwise a packet mixes little, middling and much agreement."""
    count = len(given)
    order = np.argsort((given > 0).sum(1) / np.maximum((given >= 0).sum(1), 1), kind="stable")
    for size in KINDS:
        packets = 1 if size == 1 or comb(count, size) <= MAX_SETS else count // 3
        for start in range(packets):
            yield from combinations(sorted(order[start::packets]), size)


def _pooled_chi_square(observed: NDArray, expected: NDArray) -> tuple[float, int]:
    """Cells that expect fewer than 5 are pooled, with the next smallest if they still do."""
    order = np.argsort(expected)
    observed, expected = observed[order], expected[order]
    small = int((expected < MIN_EXPECTED).sum())
    small += bool(expected[:small].sum() < MIN_EXPECTED)
    if small >= len(expected):
        return 0.0, 0
    observed, expected = (np.append(x[small:], x[:small].sum()) for x in (observed, expected))
    return float(((observed - expected) ** 2 / expected).sum()), len(expected) - 1


def observed_means(
    calibration: Parameters, answers: NDArray
) -> Iterator[tuple[int, float, float, float]]:
    """An item, a trait value, the mean answer of the persons near it, and their number.

    Each person is shared among the bins by their posterior. Binning their scores instead would
    bend the means away from the curve even where the model is true.
    """
    curves = calibration.curves
    lattice = Lattice.covering(curves, 5.0, 0.25)
    counts: list[Any] = [0] * len(lattice.nodes)
    for some in pieces(len(answers), 2000):
        posteriors = _posteriors(calibration, lattice, answers[some])
        for t, x in enumerate(lattice.indicators(answers[some])):
            counts[t] += x.T @ posteriors[t]
    for t, nodes in enumerate(lattice.nodes):
        bins = np.rint(nodes / BIN_WIDTH)
        member = bins[:, None] == np.unique(bins)
        by_item = counts[t].reshape(lattice.categories, -1, len(nodes)).swapaxes(0, 1)
        for item, own in zip(curves.members[t], by_item, strict=True):
            totals = [own.sum(0), own.sum(0) * nodes * curves.sd[t], np.arange(len(own)) @ own]
            for persons, theta, answer in (np.array(totals) @ member).T:
                if persons >= min(MIN_BIN, len(answers) / 15):
                    yield int(item), theta / persons, answer / persons, persons


def _posteriors(calibration: Parameters, lattice: Lattice, answers: NDArray) -> list[NDArray]:
    """By ability of ``calibration.curves``, whose ``lattice`` this is: (persons, nodes)."""
    if calibration.additive:
        nested = replace(Lattice.covering(calibration, 5.0), general=lattice.nodes[0])
        grid, tables = NestedGrid(nested, nested.indicators(answers)), nested.tables()
        return [np.hstack([grid.posterior(tables, 0, some)[1] for some in grid.pieces]).T]
    curves = zip(lattice.curves(answers, lattice.tables()), lattice.nodes, strict=True)
    return [softmax(curve - nodes**2 / 2, 1) for curve, nodes in curves]

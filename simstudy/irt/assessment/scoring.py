"""Person scores from known or estimated items: posterior means (EAP) and modes (MAP)."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from simstudy.irt.assessment.integration import (
    Particles,
    even_points,
    exact,
    fits_grid,
    of_abilities,
)
from simstudy.irt.assessment.lattice import Lattice, pieces
from simstudy.irt.data import MISSING
from simstudy.irt.estimators.results import Draws
from simstudy.irt.generation.generator import draw_answers, draw_persons
from simstudy.irt.parameters import Parameters

REACH = 7.0
MAX_GRID = 4_000_000  # scoring visits it once, not once for each draw
POINTS = 1024
SWEEPS, NEWTON_STEPS, MOST_STEPS = 3, 6, 50
AROUND = np.arange(-2, 3)
TO_QUARTIC = np.linalg.inv(np.vander(AROUND, increasing=True))  # from values at five nodes
# Scores average over ten posterior draws for each percent of their error variance that is due to
# the items. A pilot on simulated persons finds that share.
DRAWS_PER_SHARE, FEWEST_DRAWS, MOST_DRAWS = 1000, 10, 200
PILOT_PERSONS = 100
RIDGE = 1e-4  # on a draw's covariance, which float32 can have left singular


class Scores(NamedTuple):
    """Each is (persons, abilities)."""

    value: NDArray
    se: NDArray


def posterior_means(calibration: Parameters, answers: NDArray) -> Scores:
    """EAP scores with posterior SDs. A score depends on the person's own answers alone."""
    lattice = Lattice.covering(calibration, REACH)
    tables, parts, small = lattice.tables(), [], fits_grid(lattice, MAX_GRID)
    uniform = None if small else even_points(len(tables), 1, POINTS, np.random.default_rng(0))
    for some in pieces(len(answers), 2000 if small else 200):
        integrator = (
            exact(lattice, lattice.indicators(answers[some]))
            if uniform is None
            else Particles(lattice, answers[some], tables, uniform)
        )
        parts.append(integrator.moments(tables))
    mean, variance = np.concatenate(parts, 1)
    blank = (answers == MISSING).all(1)
    mean[blank], variance[blank] = 0, calibration.sd**2
    return Scores(mean, np.sqrt(variance))


def averaged_means(
    calibration: Parameters, draws: Draws, answers: NDArray, known: Scores
) -> Scores:
    """EAP scores and posterior SDs that allow for the error in the items and correlations.

    Over posterior draws ξ, the score is the mean of E(θ | ξ), and its variance is the mean of
    var(θ | ξ) plus the variance of E(θ | ξ). That is what a sampler reports for its own persons.
    New persons do not update ξ, so a score still depends on the person's own answers alone.

    A few draws suffice, since they only measure how far averaging moves the scores from those at
    the draws' own mean. That change is then applied to ``known``, as with a control variate.

    Parameters
    ----------
    calibration : the posterior mean of the items and the covariance.
    draws : of the same posterior.
    answers : (persons, items)
    known : `posterior_means` of these answers at ``calibration``.
    """
    chosen = _evenly_spaced(calibration, draws, _draws_needed(calibration, draws))
    mean, within, between = _over_draws(chosen, answers)
    centre = replace(
        calibration,
        items=np.mean([draw.items for draw in chosen], 0),
        covariance=np.mean([draw.covariance for draw in chosen], 0),
    )
    at_centre = posterior_means(centre, answers)
    return Scores(
        value=known.value + mean - at_centre.value,
        se=known.se * np.sqrt(within + between) / at_centre.se,
    )


def with_item_error(modes: Scores, known: Scores, averaged: Scores) -> Scores:
    """MAP scores at the item estimates, with SEs that allow for the error in those estimates.

    Each SE grows by the factor by which that error raises the root mean squared error of the EAP
    score at the same estimates, which is ``known``.
    """
    error = np.hypot(averaged.se, averaged.value - known.value)
    return Scores(modes.value, modes.se * error / known.se)


def _draws_needed(calibration: Parameters, draws: Draws) -> int:
    rng = np.random.default_rng(0)
    pilot = _evenly_spaced(calibration, draws, FEWEST_DRAWS)
    theta = draw_persons(rng, PILOT_PERSONS, pilot[0].covariance, "normal")
    answers = draw_answers(rng, calibration.family, calibration.structure, calibration.items, theta)
    _, within, between = _over_draws(pilot, answers)
    share = (between.mean(0) / (within + between).mean(0)).max()
    return int(np.clip(DRAWS_PER_SHARE * share, FEWEST_DRAWS, MOST_DRAWS))


def _evenly_spaced(calibration: Parameters, draws: Draws, count: int) -> list[Parameters]:
    """Up to ``count`` of the draws, from all chains."""
    items = np.concatenate(draws.items, dtype=float)
    covariance = np.concatenate(draws.covariance, dtype=float)
    chosen = []
    for draw in np.unique(np.linspace(0, len(items) - 1, count).astype(int)):
        regular = (1 - RIDGE) * covariance[draw] + RIDGE * np.diag(covariance[draw].diagonal())
        chosen.append(replace(calibration, items=items[draw], covariance=regular))
    return chosen


def _over_draws(draws: list[Parameters], answers: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The mean of the draws' scores, the mean of their variances, and the variance between them."""
    mean, square, within = np.zeros((3, len(answers), len(draws[0].abilities)))
    for draw in draws:
        value, se = posterior_means(draw, answers)
        mean += value / len(draws)
        square += value**2 / len(draws)
        within += se**2 / len(draws)
    return mean, within, (square - mean**2) * len(draws) / (len(draws) - 1)


def posterior_modes(calibration: Parameters, answers: NDArray) -> Scores:
    """MAP scores, with SEs from the curvature of the log posterior.

    An unfolding posterior can have a mode at each end of a trait. So the search visits every
    node of one trait at a time, starting from both the traits' separate modes and their mirror
    image, and Newton's method then refines both results.
    """
    if calibration.additive:
        found = [_additive_modes(calibration, answers[some]) for some in pieces(len(answers), 1000)]
        return Scores(*np.concatenate(found, 1))
    lattice = Lattice.covering(calibration, REACH, width=0.3)
    tables, precision = lattice.tables(), np.linalg.inv(calibration.correlation)
    parts = []
    for some in pieces(len(answers), 1000):
        curves = lattice.curves(answers[some], tables)
        apart = _sweep(
            lattice, curves, np.eye(len(curves)), np.zeros((len(curves[0]), len(curves)))
        )
        starts = [apart, -apart, 0 * apart] if len(curves) > 1 else [apart]
        climbs = [_climb(lattice, curves, precision, start) for start in starts]
        theta, covariance, height = map(np.array, zip(*climbs, strict=True))
        best = height.argmax(0), np.arange(len(apart))
        parts.append(of_abilities(calibration, theta[best], covariance[best]))
    mode, variance = np.concatenate(parts, 1)
    return Scores(mode, np.sqrt(variance))


def _additive_modes(calibration: Parameters, answers: NDArray) -> Scores:
    """A probit posterior is log-concave, so Newton's method needs no search."""
    alpha, gamma, alpha0 = calibration.items
    slopes = np.column_stack([alpha[:, None] * np.array(calibration.structure.vectors), alpha0])
    products = np.einsum("ia,ib->iab", slopes, slopes)
    sign, precision = (
        np.where(answers == MISSING, 0, 2 * answers - 1),
        np.linalg.inv(calibration.covariance),
    )
    theta = np.zeros((len(answers), len(precision)))
    for _ in range(MOST_STEPS):
        eta = sign * (theta @ slopes.T - gamma)
        mills = np.exp(-(eta**2) / 2 - log_ndtr(eta)) / np.sqrt(2 * np.pi) * np.abs(sign)
        covariance = np.linalg.inv(precision + np.tensordot(mills * (mills + eta), products, 1))
        step = np.einsum("pab,pb->pa", covariance, sign * mills @ slopes - theta @ precision)
        theta += step
        if np.abs(step).max() < 1e-7:
            break
    return Scores(theta, np.sqrt(covariance.diagonal(0, 1, 2)))


def _sweep(lattice: Lattice, curves: list[NDArray], precision: NDArray, theta: NDArray) -> NDArray:
    """Move each trait in turn to its best node, given the others."""
    theta = theta.copy()
    for t, (nodes, curve) in enumerate(zip(lattice.nodes, curves, strict=True)):
        theta[:, t] = 0
        prior = np.outer(theta @ precision[t], nodes) + precision[t, t] / 2 * nodes**2
        theta[:, t] = nodes[(curve - prior).argmax(1)]
    return theta


def _climb(
    lattice: Lattice, curves: list[NDArray], precision: NDArray, theta: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """A local mode, with the covariance that its curvature implies and its log posterior."""
    for _ in range(SWEEPS):
        theta = _sweep(lattice, curves, precision, theta)
    identity = np.eye(len(curves))
    for _ in range(NEWTON_STEPS):
        local = [_derivatives(*own) for own in zip(lattice.nodes, curves, theta.T, strict=True)]
        value, slope, bend = np.transpose(local, (1, 2, 0))
        height = (value - theta @ precision * theta / 2).sum(1)
        curvature = precision - bend[..., None] * identity
        flat = np.linalg.eigvalsh(curvature)[:, 0] < 1e-3
        curvature[flat] = precision + np.maximum(-bend[flat, :, None], 0) * identity
        covariance = np.linalg.inv(curvature)
        step = (covariance @ (slope - theta @ precision)[..., None])[..., 0]
        step *= 0.2 / np.maximum(np.abs(step).max(1, keepdims=True), 0.2)
        theta = np.clip(theta + step, -REACH, REACH)
    return theta, covariance, height


def _derivatives(nodes: NDArray, curves: NDArray, theta: NDArray) -> list[NDArray]:
    """Each person's curve and its first two derivatives, from the quartic through five nodes."""
    spacing = nodes[1] - nodes[0]
    centre = np.clip(np.rint((theta - nodes[0]) / spacing).astype(int), 2, len(nodes) - 3)
    quartic = TO_QUARTIC @ np.take_along_axis(curves, centre[:, None] + AROUND, 1).T
    offset, polynomial = (theta - nodes[centre]) / spacing, np.polynomial.polynomial
    return [
        polynomial.polyval(offset, polynomial.polyder(quartic, order, 1 / spacing), tensor=False)
        for order in range(3)
    ]


def reliability(scores: Scores) -> Scores:
    """By trait, var(EAP) / (var(EAP) + mean posterior variance), with its SE over persons.

    Under the model this is the squared correlation between the scores and the traits.
    """
    spread, error = (scores.value - scores.value.mean(0)) ** 2, scores.se**2
    total = (spread + error).mean(0)
    value = spread.mean(0) / total
    influence = (spread - value * (spread + error)) / total
    return Scores(value, influence.std(0, ddof=1) / np.sqrt(len(spread)))


def length_increment(higher: NDArray | float, lower: NDArray | float) -> NDArray | float:
    """The share by which a test must grow to reach the higher reliability (Spearman–Brown)."""
    return higher * (1 - lower) / (lower * (1 - higher)) - 1


def score_columns(traits: tuple[str, ...], means: Scores, modes: Scores) -> dict[str, NDArray]:
    """With several traits, each name ends in the trait's."""
    kinds = dict(zip(("eap", "eap_se", "map", "map_se"), (*means, *modes), strict=True))
    return {
        f"{kind}_{trait}" if len(traits) > 1 else kind: values[:, t]
        for t, trait in enumerate(traits)
        for kind, values in kinds.items()
    }

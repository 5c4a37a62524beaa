"""Person scores from known or estimated items: posterior means (EAP) and modes (MAP)."""

from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.assessment.modes import find_modes
from simstudy.irt.background import Background
from simstudy.irt.generation.answers import draw_answers
from simstudy.irt.generation.shapes import draw_persons
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.choice import FOR_SCORES, posterior_moments

# Scores average over ten posterior draws for each percent of their error variance that is due to
# the items. A pilot on simulated persons finds that share.
DRAWS_PER_SHARE = 1000
MIN_DRAWS = 10
MAX_DRAWS = 200
PILOT_PERSONS = 100
SHRINKAGE = 1e-4  # of a draw's correlations, which float32 can have left singular


class Scores(NamedTuple):
    """Each is (persons, abilities)."""

    value: NDArray
    se: NDArray


def posterior_means(
    parameters: Parameters, answers: NDArray, background: Background | None = None
) -> Scores:
    """EAP scores with posterior SDs. A score depends on the person's own answers alone.

    Parameters
    ----------
    parameters : taken as known.
    answers : (persons, items)
    background : the persons' groups and covariates, if the parameters have any.
    """
    return Scores(*posterior_moments(parameters, answers, FOR_SCORES, background))


def posterior_modes(
    parameters: Parameters, answers: NDArray, background: Background | None = None
) -> Scores:
    """MAP scores, with SEs from the Hessian of the log posterior.

    Parameters
    ----------
    parameters : taken as known.
    answers : (persons, items)
    background : the persons' groups and covariates, if the parameters have any.
    """
    mode, variance = find_modes(parameters, answers, background)
    return Scores(mode, np.sqrt(variance))


def averaged_means(
    parameters: Parameters,
    draws: Parameters,
    answers: NDArray,
    known: Scores,
    background: Background | None = None,
) -> Scores:
    """EAP scores and posterior SDs that allow for the error in the items and correlations.

    Over posterior draws ξ, the score is the mean of E(θ | ξ), and its variance is the mean of
    var(θ | ξ) plus the variance of E(θ | ξ). That is what a sampler reports for its own persons.
    New persons do not update ξ, so a score still depends on the person's own answers alone.

    A few draws suffice, since they only measure how far averaging moves the scores from those at
    the draws' own mean. That change is then applied to ``known``, as with a control variate.

    Parameters
    ----------
    parameters : the posterior mean of the items and the covariance.
    draws : of the same posterior.
    answers : (persons, items)
    background : the persons' groups and covariates, if the parameters have any.
    known : `posterior_means` of these answers at ``parameters``.
    """
    chosen = _evenly_spaced(draws, _draws_needed(parameters, draws))
    mean, within, between = _over_draws(chosen, answers, background)
    centre = chosen.map(lambda values: values.mean(0))
    at_centre = posterior_means(centre, answers, background)
    return Scores(
        value=known.value + mean - at_centre.value,
        se=known.se * np.sqrt(within + between) / at_centre.se,
    )


def with_item_error(modes: Scores, known: Scores, averaged: Scores) -> Scores:
    """MAP scores at the item estimates, with SEs that allow for the error in those estimates.

    Each SE grows by the factor by which that error raises the EAP's root mean squared error.

    Parameters
    ----------
    modes, known : MAP and EAP scores that take the estimates as known.
    averaged : EAP scores over the items' posterior.
    """
    error = np.hypot(averaged.se, averaged.value - known.value)
    return Scores(modes.value, modes.se * error / known.se)


def _draws_needed(parameters: Parameters, draws: Parameters) -> int:
    """The pilot's persons are of the first group, with covariates of 0."""
    rng = np.random.default_rng(0)
    pilot = _evenly_spaced(draws, MIN_DRAWS).of_group(0)
    theta = draw_persons(rng, PILOT_PERSONS, pilot.covariance[0])
    _, within, between = _over_draws(pilot, draw_answers(rng, parameters, theta), None)
    share = (between.mean(0) / (within + between).mean(0)).max()
    return int(np.clip(DRAWS_PER_SHARE * share, MIN_DRAWS, MAX_DRAWS))


def _evenly_spaced(draws: Parameters, count: int) -> Parameters:
    """Up to ``count`` of the draws, from all chains, along one axis."""
    draws = draws.map(lambda values: np.concatenate(values, dtype=float))
    chosen = draws.map(
        itemgetter(np.unique(np.linspace(0, len(draws.items) - 1, count).astype(int)))
    )
    uncorrelated = chosen.covariance * np.eye(len(chosen.abilities))
    return replace(
        chosen, covariance=(1 - SHRINKAGE) * chosen.covariance + SHRINKAGE * uncorrelated
    )


def _over_draws(
    draws: Parameters, answers: NDArray, background: Background | None
) -> tuple[NDArray, NDArray, NDArray]:
    """The mean of the draws' scores, the mean of their variances, and the variance between them."""
    count = len(draws.items)
    mean, square, within = np.zeros((3, len(answers), len(draws.abilities)))
    for draw in range(count):
        value, se = posterior_means(draws.map(itemgetter(draw)), answers, background)
        mean += value / count
        square += value**2 / count
        within += se**2 / count
    return mean, within, (square - mean**2) * count / (count - 1)


def reliability(scores: Scores) -> Scores:
    """By trait, var(EAP) / (var(EAP) + mean posterior variance), with its SE over persons.

    Under the model this is the squared correlation between the scores and the traits.
    """
    squared_deviation = (scores.value - scores.value.mean(0)) ** 2
    total = squared_deviation + scores.se**2
    value = squared_deviation.mean(0) / total.mean(0)
    influence = (squared_deviation - value * total) / total.mean(0)
    return Scores(value, influence.std(0, ddof=1) / np.sqrt(len(total)))


def length_increment(higher: NDArray | float, lower: NDArray | float) -> NDArray | float:
    """The share by which a test must grow to reach the higher reliability (Spearman–Brown)."""
    return higher * (1 - lower) / (lower * (1 - higher)) - 1


def score_columns(traits: tuple[str, ...], means: Scores, modes: Scores) -> dict[str, NDArray]:
    """A table's columns of EAP and MAP scores. With several traits, names end in the trait's."""
    kinds = {"eap": means.value, "eap_se": means.se, "map": modes.value, "map_se": modes.se}
    return {
        f"{kind}_{trait}" if len(traits) > 1 else kind: values[:, t]
        for t, trait in enumerate(traits)
        for kind, values in kinds.items()
    }

"""One trait's distribution given each person's group and covariates, with its derivatives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import Background

STENCIL = np.arange(-1, 3)
TO_CUBIC = np.linalg.inv(np.vander(STENCIL, increasing=True))


class PersonPrior(NamedTuple):
    """At nodes in units of the first group's SD.

    Its coordinates are the other groups' means, the effects, and the other groups' log SDs.
    """

    of_mean: NDArray  # (persons, coordinates): the derivatives of each person's mean
    of_log_sd: NDArray  # and of their log SD
    nodes: NDArray
    mean: NDArray  # (persons, 1)
    sd: NDArray

    @classmethod
    def at(cls, background: Background, nodes: NDArray, x: NDArray) -> PersonPrior:
        others, covariates = background.groups[1:], background.covariates
        of_mean = np.vstack([others, covariates, 0 * others]).T
        of_log_sd = np.vstack([0 * others, 0 * covariates, others]).T
        return cls(
            of_mean, of_log_sd, nodes, (of_mean @ x)[:, None], np.exp(of_log_sd @ x)[:, None]
        )

    @property
    def residuals(self) -> NDArray:
        """(persons, nodes)."""
        return (self.nodes - self.mean) / self.sd

    def log_masses(self) -> NDArray:
        spacing = self.nodes[1] - self.nodes[0]
        return np.log(spacing / self.sd / np.sqrt(2 * np.pi)) - self.residuals**2 / 2

    def person_scores(self, weights: NDArray) -> NDArray:
        """(persons, coordinates), from the persons' posterior ``weights`` at the nodes."""
        first = weights * self.residuals
        by_mean, by_log_sd = (
            first.sum(1, keepdims=True) / self.sd,
            (first * self.residuals).sum(1, keepdims=True) - 1,
        )
        return by_mean * self.of_mean + by_log_sd * self.of_log_sd

    def second_order(self, weights: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The log-likelihood's Hessian in these coordinates, by Louis's identity.

        Also returns the derivatives of the ``weights`` by each person's mean, and by their log SD.
        """
        r = self.residuals

        def expected(values: NDArray) -> NDArray:
            return np.einsum("pn,pn->p", weights, values)[:, None]

        first, second = expected(r), expected(r**2)
        by_mean, by_log_sd = (r - first) / self.sd, r**2 - second
        of_means = expected(by_mean**2) - self.sd**-2
        mixed = expected(by_mean * by_log_sd) - 2 * first / self.sd
        of_log_sds = expected(by_log_sd**2) - 2 * second
        hessian = self.of_mean.T @ (of_means * self.of_mean + mixed * self.of_log_sd)
        hessian += self.of_log_sd.T @ (mixed * self.of_mean + of_log_sds * self.of_log_sd)
        return hessian, weights * by_mean, weights * by_log_sd


class Standardised:
    """The persons' likelihoods at nodes that count their own SDs from their own means.

    They are interpolated by cubics, from the posterior ``weights`` at the common nodes.
    """

    def __init__(self, prior: PersonPrior, weights: NDArray) -> None:
        nodes, self.prior = prior.nodes, prior
        spacing = nodes[1] - nodes[0]
        position = ((prior.mean + prior.sd * nodes - nodes[0]) / spacing).clip(0, len(nodes) - 1)
        left = position.astype(int).clip(1, len(nodes) - 3)
        self.cells = (left + len(nodes) * np.c_[: len(left)])[..., None] + STENCIL
        powers = (position - left)[..., None] ** np.arange(4)
        self.shares = powers @ TO_CUBIC
        nearby = (np.log(weights) - prior.log_masses()).take(self.cells)
        logs = (self.shares * nearby).sum(-1)
        self.likelihoods = np.exp(logs - logs.max(1, keepdims=True))
        self.slopes = (powers[..., :3] * [1, 2, 3] @ TO_CUBIC[1:] * nearby).sum(-1) / spacing

    def pull_back(self, weights: NDArray) -> tuple[NDArray, NDArray]:
        """For the sum of log-likelihoods with these weights (persons, own nodes).

        Returns the weights at the common nodes that give the same sum, and its gradient in the
        prior's coordinates.
        """
        shares = (self.shares * weights[..., None]).ravel()
        common = np.bincount(self.cells.ravel(), shares, weights.size).reshape(weights.shape)
        prior, rates = self.prior, weights * self.slopes
        return common, rates.sum(1) @ prior.of_mean + (
            rates * prior.sd
        ) @ prior.nodes @ prior.of_log_sd

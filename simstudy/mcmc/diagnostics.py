"""Rank-normalised R-hat and effective sample sizes (Vehtari et al., 2021).

The values equal ArviZ's. They are computed here for all parameters at once because ArviZ's
loop over parameters would take a large share of a whole fit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri

MAX_RHAT = 1.01
MIN_ESS = 400
STRAY_SHARE = 0.001  # of the draws of NUTS, that may diverge in a fit that counts as converged


class Diagnostics(NamedTuple):
    """One value per parameter."""

    rhat: NDArray
    ess_bulk: NDArray
    ess_tail: NDArray

    def shortfall(self, min_ess: float = MIN_ESS) -> NDArray:
        """Roughly how many times longer the chains must be. At most 1 means converged."""
        ess = np.minimum(self.ess_bulk, self.ess_tail)
        ratio = np.maximum((self.rhat - 1) / (MAX_RHAT - 1), min_ess / ess)
        return np.nan_to_num(ratio, nan=np.inf)

    def worst(self) -> dict[str, float]:
        return {
            "rhat_max": float(self.rhat.max()),
            "ess_bulk_min": float(self.ess_bulk.min()),
            "ess_tail_min": float(self.ess_tail.min()),
        }


def diagnose(draws: NDArray) -> Diagnostics:
    """Diagnostics of (parameters, chains, draws), with an even number of draws."""
    per_piece = max(1, 100_000 // draws[0].size)  # pieces that stay in the CPU's cache
    with np.errstate(divide="ignore", invalid="ignore"):  # a chain that never moved gives NaN
        pieces = [_diagnose(draws[i : i + per_piece]) for i in range(0, len(draws), per_piece)]
    return Diagnostics(*map(np.concatenate, zip(*pieces, strict=True)))


def are_stray(divergences: int, draws: int) -> bool:
    """Whether divergent transitions are too few to show a region that the sampler cannot enter."""
    return divergences <= max(1, STRAY_SHARE * draws)


def rough_rhat(draws: NDArray) -> NDArray:
    """R-hat without the ranking, which takes most of its time. It only screens parameters."""
    halves = draws.reshape(len(draws), 2 * draws.shape[1], -1)
    centred = halves - halves.mean((1, 2), keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(_rhat(centred), _rhat(np.sqrt(np.abs(centred))))


def _diagnose(draws: NDArray) -> Diagnostics:
    halves = draws.reshape(len(draws), 2 * draws.shape[1], -1)
    scores, ordered = _normal_scores(halves)
    low, median, high = (_quantile(ordered, p)[:, None, None] for p in (0.05, 0.5, 0.95))
    folded, _ = _normal_scores(np.abs(halves - median))
    tails = np.minimum(effective_size(halves <= low), effective_size(halves <= high))
    return Diagnostics(np.maximum(_rhat(scores), _rhat(folded)), effective_size(scores), tails)


def _quantile(ordered: NDArray, p: float) -> NDArray:
    index, share = divmod(p * (ordered.shape[1] - 1), 1)
    below, above = ordered[:, int(index)], ordered[:, int(index) + 1]
    return below + share * (above - below)


def _normal_scores(chains: NDArray) -> tuple[NDArray, NDArray]:
    """Normal quantiles of the draws' ranks, ties sharing their mean rank. Also the sorted draws."""
    flat = chains.reshape(len(chains), -1)
    size = flat.shape[1]
    order = (np.argsort(flat) + size * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order].reshape(flat.shape)
    begins = np.ones(flat.shape, bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(begins)
    ties = np.diff(first, append=flat.size)
    quantiles = ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)).astype(np.float32)
    scores = np.empty(flat.size, np.float32)
    scores[order] = np.repeat(quantiles[2 * (first % size) + ties - 1], ties)
    return scores.reshape(chains.shape), ordered


def _rhat(chains: NDArray) -> NDArray:
    length = chains.shape[-1]
    ratio = chains.mean(-1).var(-1, ddof=1) / chains.var(-1, ddof=1).mean(-1)
    return np.sqrt(ratio.astype(float) + (length - 1) / length)


def effective_size(chains: NDArray) -> NDArray:
    """ESS of the mean of (parameters, chains, draws), by Geyer's initial monotone sequence."""
    count, length = chains.shape[1:]
    values = chains.astype(np.float32)
    means = values.mean(-1, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(values - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    covariance = fft.irfft(power, padded)[:, :length].astype(float) / length
    total = covariance[:, :1] + means.var(1, ddof=1)
    rho = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / total
    rho[:, 0] = 1
    pairs = rho[:, : (length - 1) // 2 * 2].reshape(len(rho), -1, 2).sum(-1)
    kept = np.logical_and.accumulate(pairs[:, :-1] > 0, 1)
    last = np.take_along_axis(rho, 2 * kept.sum(1, keepdims=True), 1)[:, 0]
    time = 2 * (np.minimum.accumulate(pairs[:, :-1], 1) * kept).sum(1) - 1 + np.maximum(last, 0)
    size = count * length
    return np.where(total[:, 0] == 0, size, size / np.maximum(time, 1 / np.log10(size)))

"""The draws of one data set's chains, and the decision to stop. This loads no JAX."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from simstudy.mcmc.diagnostics import Diagnostics, diagnose, rough_rhat

CHAINS = 4
BLOCK = 50  # sweeps between one look at the chains and the next
FIRST_CHECK = 250  # sweeps
CHECK_GROWTH = 12  # a check waits for this fraction of the sweeps so far
WATCHED = 12  # parameters
# Chains that have `THIN_AT` draws with an autocorrelation time above `SLOW` keep every second one.
THIN_AT, SLOW, MOST_THINNING = 2000, 15, 16
# After `PATIENCE` sweeps, chains give up if they disagree and would need many times the cap.
PATIENCE, AGREEING_RHAT, HOPELESS_SHORTFALL = 8000, 1.1, 5.0


class Chains:
    """Collects draws until every monitored parameter has converged, or there are ``max_draws``.

    To save time, all parameters are diagnosed only when the likeliest failures pass: those that a
    rough R-hat picks, and the last check's worst.

    Attributes
    ----------
    sweeps : how many each chain has made since warm-up.
    thinning : the sweeps from one kept draw to the next.
    diagnostics : None until the chains have stopped.
    """

    def __init__(self, min_ess: int, max_draws: int) -> None:
        self.min_ess, self.max_draws = min_ess, max_draws
        self.sweeps, self.thinning = 0, 1
        self.diagnostics: Diagnostics | None = None
        self.blocks: list[NDArray] = []
        self._others: list[dict[str, NDArray]] = []
        self._watched = np.zeros(0, int)
        self._next_check = FIRST_CHECK

    @property
    def length(self) -> int:
        """The draws of each chain: an even number, since diagnostics halve it."""
        return -(-self.sweeps // self.thinning) // 2 * 2

    @property
    def monitored(self) -> NDArray:
        """(parameters, chains, draws)."""
        return np.concatenate(self.blocks, -1)[..., : self.length]

    def draws(self) -> dict[str, NDArray]:
        """What was added beside the monitored parameters, each as (chains, draws, ...)."""
        return {
            name: np.concatenate([block[name] for block in self._others], 1)[:, : self.length]
            for name in self._others[0]
        }

    def add(self, monitored: NDArray, others: Mapping[str, NDArray]) -> None:
        """Take the chains' next sweeps, and set `diagnostics` if that is enough.

        Parameters
        ----------
        monitored : (parameters, chains, sweeps), which must converge.
        others : arrays of (chains, sweeps, ...), which are only kept.
        """
        kept = slice(-self.sweeps % self.thinning, None, self.thinning)
        self.blocks.append(np.ascontiguousarray(monitored[..., kept]))
        self._others.append({name: values[:, kept].copy() for name, values in others.items()})
        self.sweeps += monitored.shape[-1]
        if self.sweeps >= self._next_check or self.length >= self.max_draws:
            self._next_check = self.sweeps + BLOCK * (1 + self.sweeps // (BLOCK * CHECK_GROWTH))
            self._check()

    def _check(self) -> None:
        draws, must_stop = self.monitored, self.length >= self.max_draws
        ranked = np.argsort(-rough_rhat(draws))
        for suspects in (ranked[:1], np.union1d(self._watched, ranked[1:WATCHED])):
            if not len(suspects):  # a model of one parameter
                continue
            diagnostics = diagnose(draws[suspects])
            must_stop = must_stop or self._is_hopeless(diagnostics)
            if not must_stop and diagnostics.shortfall(self.min_ess).max() > 1:
                self._thin_if_slow(diagnostics)
                return
        diagnostics = diagnose(draws)
        shortfall = diagnostics.shortfall(self.min_ess)
        self._watched = np.argsort(-shortfall)[:WATCHED]
        if must_stop or shortfall.max() <= 1:
            self.diagnostics = diagnostics

    def _is_hopeless(self, diagnostics: Diagnostics) -> bool:
        """Whether the chains disagree so lastingly that going on to the cap would be a waste."""
        needed = self.sweeps * diagnostics.shortfall().max()
        lasting = self.sweeps >= PATIENCE and needed > HOPELESS_SHORTFALL * self.max_draws
        return bool(lasting and diagnostics.rhat.max() > AGREEING_RHAT)

    def _thin_if_slow(self, diagnostics: Diagnostics) -> None:
        """Such draws say little more than their neighbours, and fill memory for nothing."""
        if self.length < THIN_AT or self.thinning >= MOST_THINNING:
            return
        if diagnostics.shortfall(CHAINS * self.length / SLOW).max() <= 1:
            return
        self.blocks = [np.concatenate(self.blocks, -1)[..., ::2].copy()]
        self._others = [
            {
                name: np.concatenate([block[name] for block in self._others], 1)[:, ::2].copy()
                for name in self._others[0]
            }
        ]
        self.thinning *= 2

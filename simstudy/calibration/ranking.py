"""The workers' side of calibration: from one data set to the ranks of its truths."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.contracts import Estimate, Estimation, InputError, Truth
from simstudy.design.program import Program
from simstudy.execution.recorder import Recorder
from simstudy.execution.replication import estimate, generate

#: Ranks count as independent when a fit's ESS is this many times the number of thinned draws.
ESS_MARGIN = 2


@dataclass(frozen=True)
class RankedFit:
    """What a worker sends back. ``continuous`` marks parameters neither discrete nor fixed."""

    status: str
    error: str = ""
    low_ess: bool = False
    names: list[tuple[str, str]] = field(default_factory=list)
    ranks: Any = ()
    truths: Any = ()
    continuous: Any = ()


def thinned(draws: np.ndarray, count: int) -> np.ndarray:
    """``count`` draws, evenly spaced through all chains, from (chains, draws, ...)."""
    pooled = draws.reshape(-1, *draws.shape[2:])
    return pooled[(2 * np.arange(count) + 1) * len(pooled) // (2 * count)]


def ranks_among(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How many of (draws, parameters) lie below each truth, with ties broken at random."""
    return (draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1)


def rank_replication(
    program: Program, condition: int, replication: int, *, methods: list[str], draws: int
) -> list[RankedFit]:
    """On a worker: fit every method to one data set, and keep only the ranks."""
    fits, dataset = [], None
    for method, name in enumerate(methods):
        try:
            dataset = dataset or generate(program, condition, replication)
            outcome = estimate(program, dataset, condition, replication, method)
            ties = np.random.default_rng([program.seed, replication])
            fits.append(_ranked(*outcome, name, draws, ties))
        except _Unsuitable:
            raise
        except Exception as error:
            fits.append(RankedFit("failed", f"{type(error).__name__}: {error}"[:1000]))
    return fits


class _Unsuitable(InputError):
    """No fit of this method can be ranked, so going on is pointless."""


def _ranked(
    estimation: Estimation, truth: Truth, method: str, count: int, ties: np.random.Generator
) -> RankedFit:
    if not estimation.draws:
        raise _Unsuitable(
            f"The method {method} returns no posterior draws. Remove it from this design, or "
            "return Estimation(estimates, draws={name: array of (chains, draws)})."
        )
    kept, stand_ins = [], {}
    for name, given in estimation.draws.items():
        values = np.asarray(given, float)
        if values.ndim < 2 or values.shape[0] * values.shape[1] < count:
            raise _Unsuitable(
                f"The method {method} gives draws of {name} in the shape {values.shape}. They "
                f"must be (chains, draws), with at least {count} in all. "
                "Draw more, or lower --draws."
            )
        kept.append(thinned(values, count).reshape(count, -1))
        group = getattr(estimation.estimates.get(name), "group", None)
        stand_ins[name] = Estimate(values.mean(axis=(0, 1)), group=group)
    recorder = Recorder(0.95)  # it names the elements of arrays and finds their truths, as in a run
    recorder.add((0, 0, 0), (Estimation(stand_ins), truth))
    rows = recorder.rows()
    known = ~np.isnan(rows.numbers[:, 0])
    if not known.any():
        raise _Unsuitable(
            f"None of the draws of {method} has a truth. Give the generator's truths."
        )
    draws, truths = np.hstack(kept)[:, known], rows.numbers[known, 0]
    return RankedFit(
        "ok" if estimation.converged else "unconverged",
        low_ess=estimation.diagnostics.get("ess_bulk_min", np.inf) < ESS_MARGIN * count,
        names=[rows.names[label] for label in rows.labels[known]],
        ranks=ranks_among(draws, truths, ties),
        truths=truths,
        continuous=(draws != draws.round()).any(axis=0) & (draws != truths).all(axis=0),
    )

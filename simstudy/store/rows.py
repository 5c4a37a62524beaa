"""Finished fits on their way from a worker to the store, in a form that is cheap to send."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.contracts import NUMBERS

TRUTH, ESTIMATE, SD, P_VALUE = map(NUMBERS.index, ("truth", "estimate", "sd", "p_value"))
OK, UNCONVERGED, FAILED = range(3)  # positions in `STATUSES`
#: In a warning's class or text: the ConvergenceWarning of statsmodels and scikit-learn, and so on.
NOT_CONVERGED = re.compile(
    r"(?im)^\w*(?:Convergence|IterationLimit)\w*:|(?:not|n't|failed to|fails to) converge"
)
FIT = np.dtype(
    [
        ("condition", np.int32),
        ("method", np.int32),
        ("replication", np.int32),
        ("status", np.int8),
        ("seconds", np.float64),
        ("compile_seconds", np.float64),
        ("data_checksum", np.float64),
        ("estimates", np.int32),
    ]
)


@dataclass(frozen=True)
class Rows:
    """Some fits and their estimates.

    Attributes
    ----------
    fits : one `FIT` record each. Conditions and methods go by their position in the plan.
    numbers : (estimates, 6), the `NUMBERS` of every fit in turn.
    labels : (estimates,), positions in ``names``.
    names : pairs of parameter and group.
    notes : by position in ``fits``, the scale, diagnostics, error, warnings and traceback of the
        fits that have any.
    unmatched : by method, the truths and the estimates that found no partner in one fit.
    aliases : by position in ``names``, such as "beta[age]" for "beta[1]" of a pandas Series.
    """

    fits: np.ndarray
    numbers: np.ndarray
    labels: np.ndarray
    names: list[tuple[str, str]]
    notes: dict[int, dict[str, Any]]
    unmatched: dict[int, tuple[set[str], set[str]]] = field(default_factory=dict)
    aliases: dict[int, str] = field(default_factory=dict)

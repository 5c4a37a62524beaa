"""How the fits went: failures, convergence and run time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from simstudy.analysis.summaries import scales_by_method

DIAGNOSTICS = ("seconds", "rhat_max", "ess_bulk_min", "ess_tail_min")
SAMPLED_FITS = 20_000
LISTED = 10


@dataclass(frozen=True)
class Health:
    """What reports need of the fits table, in a size that does not grow with it.

    Attributes
    ----------
    sample : up to `SAMPLED_FITS` fits with their `DIAGNOSTICS`
    errors, warnings : the commonest messages, each with its count of ``fits`` and one example
    worst : the fits that converged least well, of those that report on their convergence
    seconds : by method, the ``median`` and ``sum``
    scales : each method's reporting scale, where it names one
    """

    sample: pd.DataFrame
    errors: pd.DataFrame
    warnings: pd.DataFrame
    worst: pd.DataFrame
    seconds: pd.DataFrame
    scales: dict[str, str]

    @classmethod
    def of(cls, fits: pd.DataFrame) -> Health:
        missing = [name for name in (*DIAGNOSTICS, "error", "warnings") if name not in fits]
        fits = fits.assign(**dict.fromkeys(missing, np.nan))
        chosen = np.random.default_rng(0).choice(len(fits), min(len(fits), SAMPLED_FITS), False)
        return cls(
            fits.iloc[np.sort(chosen)][["condition", "method", "status", *DIAGNOSTICS]],
            _commonest(fits, "error"),
            _commonest(fits, "warnings"),
            _worst(fits),
            fits.groupby("method", observed=False)["seconds"].agg(["median", "sum"]),
            scales_by_method(fits),
        )


def _commonest(fits: pd.DataFrame, column: str) -> pd.DataFrame:
    """Count messages by method, treating those that differ only in numbers as one."""
    said = fits.loc[fits[column].notna() & (fits[column] != ""), :]
    message = said[column].astype("str")
    kinds = [said["method"], message.str.replace(r"\d+", "0", regex=True)]
    kind = said.groupby(kinds, sort=False).ngroup()
    first = ~kind.duplicated()
    examples = said[first].assign(message=message[first], fits=kind[first].map(kind.value_counts()))
    return examples.nlargest(LISTED, "fits")


def _worst(fits: pd.DataFrame) -> pd.DataFrame:
    """Unconverged fits first, then by R-hat."""
    unconverged = (fits["status"] == "unconverged").to_numpy()
    rhat = fits["rhat_max"].to_numpy(float)
    rows = np.flatnonzero(unconverged | (~np.isnan(rhat) & (fits["status"] == "ok")))
    return fits.iloc[rows[np.lexsort([rhat[rows], unconverged[rows]])[::-1][:LISTED]]]

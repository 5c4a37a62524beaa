"""How the fits went: failures, convergence and run time."""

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
    seconds : by method, the ``median`` and ``sum``, and the sum spent ``compiling``
    warned, divergent : how many fits that did not fail raised a warning, or had a divergence
    scales : each method's reporting scale, where it names one
    """

    sample: pd.DataFrame
    errors: pd.DataFrame
    warnings: pd.DataFrame
    worst: pd.DataFrame
    seconds: pd.DataFrame
    scales: dict[str, str]
    warned: int
    divergent: int

    @classmethod
    def of(cls, fits: pd.DataFrame) -> Health:
        optional = (*DIAGNOSTICS, "error", "warnings", "divergences", "compile_seconds")
        fits = fits.assign(**{name: np.nan for name in optional if name not in fits})
        by_method, has_estimates = (
            fits.groupby("method", observed=False),
            fits["status"] != "failed",
        )
        seconds = by_method["seconds"].agg(["median", "sum"])
        chosen = np.random.default_rng(0).choice(len(fits), min(len(fits), SAMPLED_FITS), False)
        return cls(
            fits.iloc[np.sort(chosen)][["condition", "method", "status", *DIAGNOSTICS]],
            _commonest(fits, "error"),
            _commonest(fits, "warnings"),
            _worst(fits),
            seconds.assign(compiling=by_method["compile_seconds"].sum()),
            scales_by_method(fits),
            int((has_estimates & fits["warnings"].notna()).sum()),
            int((has_estimates & (fits["divergences"] > 0)).sum()),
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

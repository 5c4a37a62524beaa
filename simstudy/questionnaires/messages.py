"""What `fit`, `compare` and `score` say about doubtful answers and unconverged fits."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simstudy.questionnaires.fits import Fit

Tell = Callable[[str], None]


def give_cautions(cautions: Iterable[tuple[str, str]], tell: Tell | None, stacklevel: int) -> None:
    """Tell each caution once, or raise it as a warning where nobody listens.

    ``stacklevel`` is that of `warnings.warn`, as the caller would give it.
    """
    for topic, text in dict.fromkeys(cautions):
        if tell:
            tell(f"Warning. {topic}: {text}")
        else:
            warnings.warn(f"{topic}: {text}", stacklevel=stacklevel + 1)


def warn_unconverged(fit: Fit, stacklevel: int) -> None:
    """Warn with the cause and the remedy, whose options are spelt as in Python."""
    from simstudy.report.fit_convergence import as_keyword, diagnosis

    text = f"The fit of {fit.record['model']} has not converged. {diagnosis(fit, as_keyword)}"
    warnings.warn(text, stacklevel=stacklevel + 1)

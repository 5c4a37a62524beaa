"""Keeping every warning of a fit, while those that the researcher has made errors still raise."""

import mmap
import warnings
from typing import Any, Self

from simstudy.design.process import add_filter
from simstudy.execution.text import storable
from simstudy.store.rows import NOT_CONVERGED

MAX_WARNINGS = 20  # kept of one fit
_ABOUT_CODE = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


class WarningLog:
    """A context in which ``texts`` collects the warnings since `start`."""

    def __init__(self) -> None:
        self.texts: dict[str, None] = {}
        self._not_converged = mmap.mmap(-1, 1)  # shared with any child that a fit forks
        self._context = warnings.catch_warnings()

    def __enter__(self) -> Self:
        self._loaded: list[Any] = list(warnings.filters)
        self._context.__enter__()
        warnings.showwarning = self._keep
        self._set_filters()
        return self

    def __exit__(self, *error: Any) -> None:
        self._context.__exit__(*error)

    def start(self, texts: dict[str, None]) -> None:
        """Begin a fit or a data set, free of any filter that the last one has set."""
        self.texts = texts
        self._not_converged[0] = 0
        if warnings.filters != self._filters:
            self._set_filters()

    @property
    def says_not_converged(self) -> bool:
        return self._not_converged[0] == 1

    def _set_filters(self) -> None:
        warnings.resetwarnings()
        warnings.simplefilter("always")
        for about_code in _ABOUT_CODE:
            warnings.simplefilter("ignore", about_code)
        has_error = False
        for action, message, category, module, line in reversed(self._loaded):
            has_error |= action == "error"
            if has_error:  # a later filter may make an exception to it
                quiet = "ignore" if issubclass(category, _ABOUT_CODE) else "always"
                add_filter(action if action == "error" else quiet, message, category, module, line)
        self._filters = list(warnings.filters)

    def _keep(self, message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        text = f"{category.__name__}: {message}"
        is_first = not self.says_not_converged and NOT_CONVERGED.search(text) is not None
        if is_first:
            self._not_converged[0] = 1
        if len(self.texts) < MAX_WARNINGS or is_first:
            self.texts[storable(text, 1000)] = None

"""The settings of a script's or a notebook's process that can alter what its functions return."""

import os
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ProcessSettings:
    """A design's files make theirs again as a worker loads them. A script is never run there."""

    warning_filters: list[tuple[Any, ...]]
    floating_point_errors: dict[str, Any]
    jax_double_precision: bool

    @classmethod
    def here(cls) -> ProcessSettings:
        """Only errors are taken, and the filters that make exceptions to them."""
        actions = [each[0] for each in warnings.filters]
        count = max((i + 1 for i, action in enumerate(actions) if action == "error"), default=0)
        jax = sys.modules.get("jax")
        return cls(
            list(warnings.filters[:count]),
            {kind: action for kind, action in np.geterr().items() if action == "raise"},
            bool(jax and jax.config.jax_enable_x64),
        )

    def apply(self) -> None:
        """Before JAX loads."""
        for each in reversed(self.warning_filters):
            add_filter(*each)
        np.seterr(**self.floating_point_errors)
        if self.jax_double_precision:
            os.environ["JAX_ENABLE_X64"] = "1"


def add_filter(action: Any, message: Any, category: type[Warning], module: Any, line: int) -> None:
    """Put an entry of `warnings.filters` first."""
    message, module = (getattr(part, "pattern", part) or "" for part in (message, module))
    warnings.filterwarnings(action, message, category, module, line)

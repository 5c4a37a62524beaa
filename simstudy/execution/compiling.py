"""Timing what a process does once and its later fits are spared: compiling, and importing."""

import builtins
import sys
import time
from typing import Any

_JAX_EVENTS = "/jax/core/compile/"  # tracing, lowering, and compiling or loading from the cache

#: The starts and ends of such work since `compile_seconds` was last called.
spans: list[tuple[float, float]] = []


def start_timing() -> None:
    """From now on, in a process that exists to run fits. JAX is asked once something loads it."""
    plain_import, is_listening = builtins.__import__, False

    def timed_import(*arguments: Any, **keywords: Any) -> Any:
        nonlocal is_listening
        modules, began = len(sys.modules), time.time()
        try:
            return plain_import(*arguments, **keywords)
        finally:
            if len(sys.modules) > modules:
                spans.append((began, time.time()))
                monitoring = sys.modules.get("jax.monitoring")
                register = getattr(monitoring, "register_event_time_span_listener", None)
                if register and not is_listening:
                    is_listening = True
                    register(_note_jax_event)

    builtins.__import__ = timed_import


def _note_jax_event(event: str, start: float, end: float, **_: Any) -> None:
    if event.startswith(_JAX_EVENTS):
        spans.append((start, end))


def compile_seconds() -> float:
    """The length of the spans, which are then forgotten."""
    total = length_of(spans)
    spans.clear()
    return total


def length_of(some: list[tuple[float, float]]) -> float:
    """Of spans that may lie within each other."""
    total = reached = 0.0
    for start, end in sorted(some):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total

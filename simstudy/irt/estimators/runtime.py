"""JAX's set-up in a process that fits models: the device, and the compilation cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src.compilation_cache import decompress_executable
from platformdirs import user_cache_path

from simstudy.contracts import InputError

# XLA stops at 256-bit vectors by default. CPUs without wider ones, and GPUs, ignore this.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def compiled(function: Callable[..., Any], static: int = 1) -> Callable[..., Any]:
    """Compile once per shape and per value of the first ``static`` arguments."""

    def precise(*args: Any) -> Any:
        with jax.default_matmul_precision("highest"):  # GPUs would otherwise use 10-bit TF32
            return function(*args)

    precise.__name__ = function.__name__
    return jax.jit(precise, static_argnums=range(static), compiler_options=COMPILER_OPTIONS)


def side_by_side(datasets: int) -> bool:
    """Whether to vectorise over data sets, chains and guesses.

    A CPU is fastest with one at a time, which stays in its cache. A GPU needs them all at once.
    """
    return datasets > 1 or jax.default_backend() != "cpu"


def over(vectorised: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Apply a function along its arguments' first axis, all at once or one at a time."""
    if vectorised:
        return jax.vmap(function)(*arguments)
    return jax.lax.map(lambda own: function(*own), arguments)


def draw_keys(rng: np.random.Generator, count: int) -> np.ndarray:
    """The data of ``count`` JAX keys."""
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def stack(records: Sequence[Any]) -> Any:
    """Records of arrays as one record, with a new first axis."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *records)


def prepare(device: str) -> None:
    """Check that JAX runs on ``device``, and keep compiled code on disk."""
    try:
        backend = jax.default_backend()
    except (AssertionError, RuntimeError):  # what JAX raises when its chosen platform is absent
        backend = None
    if device == "gpu" and backend != "gpu":
        raise InputError(
            "JAX finds no GPU here. Install simstudy with its `gpu` extra on a machine that has "
            "one, or use the CPU.",
            "device",
        )
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = user_cache_path("simstudy") / "jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # whoever can write the cache can run code as its reader
        _drop_truncated(folder)
        jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def _drop_truncated(folder: Path) -> None:
    """Remove entries whose writer was killed: JAX would warn and recompile for ever.

    An entry that has been read whole is made read-only, and so is checked just once.
    """
    for entry in folder.glob("*-cache"):
        with suppress(FileNotFoundError):  # another worker is doing the same
            if entry.stat().st_mode & 0o200:
                content = entry.read_bytes()
                try:
                    decompress_executable(content)
                except Exception:  # its type depends on the compressor that JAX found
                    entry.unlink()
                else:
                    entry.chmod(0o400)

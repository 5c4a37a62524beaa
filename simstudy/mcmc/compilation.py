"""Compiled programs that depend on the shapes of their arguments, and not on their numbers.

A program is compiled once, and then kept in memory and on disk. It is found again by its name and
its arguments' description, so a later process loads it without tracing any Python.
"""

import dataclasses
import hashlib
import inspect
import os
import pickle
import platform
import re
import tempfile
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled
from platformdirs import user_cache_path

from simstudy.contracts import InputError

PROGRAMS_IN_MEMORY = 64
BYTES_ON_DISK = 500_000_000
COMPILER_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits, even where a CPU has more
    # Only plain products go to YNNPACK. Its fused sums are slower, and have been wrong.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # `lax.optimization_barrier` then separates what can be vectorised from what cannot.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_enable_fast_min_max": True,  # a maximum need not pass NaN on
    "xla_backend_optimization_level": 1,  # compiles sooner, and runs as fast
}
#: In JAX 0.12.2, YNNPACK leaks memory at each large product in a loop, such as that of NUTS.
WITHOUT_YNN = {name: "" for name in COMPILER_OPTIONS if "ynn_fusion" in name}


def _source_digest() -> str:
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        with suppress(OSError):  # an editor's lock file may be a link to nothing
            digest.update(file.read_bytes())
    return digest.hexdigest()


SOURCE_DIGEST = _source_digest()
_loaded: OrderedDict[str, Compiled] = OrderedDict()
_loaded_lock, _configuration_lock = threading.Lock(), threading.Lock()


def prepare(device: str) -> None:
    """Set JAX up for many short programs, and check that it runs on ``device``."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # which doubles the cost of a call
    if device == "gpu":
        try:
            jax.devices("gpu")
        except (AssertionError, RuntimeError) as error:  # JAX raises either for an absent platform
            raise InputError(
                "JAX cannot use a GPU here. Install simstudy with its `gpu` extra, and load no "
                "CUDA module, since LD_LIBRARY_PATH would hide JAX's own libraries. Or use the "
                f"CPU. JAX said: {error!r}",
                "device",
            ) from error


def on_device(device: str) -> AbstractContextManager[Any]:
    """Within it, this thread's programs are made for the "cpu" or the "gpu"."""
    return jax.default_device(jax.devices(device)[0])


def current_device() -> Any:
    chosen = jax.config.jax_default_device
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


class Program:
    """``function(*constants, *arguments)``, compiled for the shapes of its first call.

    Parameters
    ----------
    function : one of this package's, at the top level of its module.
    constants : trees that are the same in every call. Their arrays and floats are data, so other
        numbers need no new compilation. Any other leaf, such as a flag or a count, shapes the
        code, and its ``repr`` must say all that the code can learn from it.
    """

    overruled: dict[str, Any] = {}  # those of `COMPILER_OPTIONS` that a subclass sets otherwise

    def __init__(self, function: Callable[..., Any], *constants: Any) -> None:
        leaves, self._tree = jax.tree.flatten((function, constants))
        self._static = [None if _is_data(leaf) else leaf for leaf in leaves]
        self._data = [leaf for leaf in leaves if _is_data(leaf)]
        self._compiled: Compiled | None = None

    @classmethod
    def vectorised(cls, function: Callable[..., Any], *constants: Any) -> Program:
        """The function applied along the first axis of its arguments, such as that of chains."""
        return cls(_vectorised, function, constants)

    @classmethod
    def in_turn(cls, function: Callable[..., Any], *constants: Any) -> Program:
        """The function applied to one chain after another, as `each_in_turn` does."""
        return cls(_in_turn, function, constants)

    def __call__(self, *arguments: Any) -> Any:
        """``arguments`` are trees of arrays."""
        if self._compiled is None:
            self._data = jax.device_put(self._data)
            self._compiled = self._find(arguments)
        return self._compiled(self._data, *arguments)

    def _find(self, arguments: tuple[Any, ...]) -> Compiled:
        arrays, tree = jax.tree.flatten((self._data, arguments))
        shapes = [(array.shape, array.dtype.name) for array in map(jax.typeof, arrays)]
        static = [_describe(leaf) for leaf in self._static]
        precision = jax.dtypes.canonicalize_dtype(float)
        description = _platform(current_device()), precision, self._tree, static, tree, shapes
        key = hashlib.sha256(repr(description).encode()).hexdigest()
        with _loaded_lock:
            compiled = _loaded.pop(key, None)
        if compiled is None:
            compiled = _load(key)
        if compiled is None:
            compiled = self._compile(arguments)
            _save(key, compiled)
        with _loaded_lock:
            _loaded[key] = compiled
            if len(_loaded) > PROGRAMS_IN_MEMORY:
                _loaded.popitem(last=False)
        return compiled

    def _compile(self, arguments: tuple[Any, ...]) -> Compiled:
        tree, static = self._tree, self._static

        def run(data: list[Any], *arguments: Any) -> Any:
            remaining = iter(data)
            leaves = [next(remaining) if leaf is None else leaf for leaf in static]
            function, constants = jax.tree.unflatten(tree, leaves)
            with jax.default_matmul_precision("highest"):  # GPUs would otherwise use 10-bit TF32
                return function(*constants, *arguments)

        lowered = jax.jit(run).lower(*jax.tree.map(_shape_of, (self._data, *arguments)))
        with _outside_jax_cache():
            return lowered.compile(
                {k: self.overruled.get(k, v) for k, v in _compiler_options().items()}
                if current_device().platform == "cpu"
                else {}
            )


def _vectorised(function: Callable[..., Any], constants: tuple[Any, ...], *arguments: Any) -> Any:
    return jax.vmap(partial(function, *constants))(*arguments)


def _in_turn(function: Callable[..., Any], constants: tuple[Any, ...], *arguments: Any) -> Any:
    return each_in_turn(partial(function, *constants), *arguments)


def each_in_turn(function: Callable[..., Any], *arguments: Any) -> Any:
    """Like ``jax.vmap``, but a CPU takes one at a time, so that large arrays stay in its cache."""
    if current_device().platform != "cpu":
        return jax.vmap(function)(*arguments)
    return jax.lax.map(lambda one: function(*one), arguments)


def apart(values: Any) -> Any:
    """The same arrays, computed in loops of their own and not again wherever they are used."""
    return jax.lax.optimization_barrier(values)


def _shape_of(array: Any) -> jax.ShapeDtypeStruct:
    """And no more. JAX takes the results of a program from disk to have a layout of their own."""
    kind = jax.typeof(array)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | jax.Array | float | np.floating)


def _describe(leaf: Any) -> str:
    text = f"{leaf.__module__}.{leaf.__qualname__}" if inspect.isfunction(leaf) else repr(leaf)
    if dataclasses.is_dataclass(leaf) and not type(leaf).__module__.startswith("simstudy."):
        text += inspect.getsource(type(leaf))  # which `SOURCE_DIGEST` does not cover
    elif " at 0x" in text or "<locals>" in text or "<lambda>" in text:
        raise TypeError(f"{text} cannot be recognised again, so it cannot be part of a program.")
    return text


@cache
def _platform(device: Any) -> str:
    """All that compiled code depends on beside its arguments. Machines may share one cache."""
    try:
        cpu = re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        cpu = []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = [
        SOURCE_DIGEST,
        COMPILER_OPTIONS,
        [metadata.version(name) for name in ("jax", "jaxlib", "numpy", "numpyro")],
        (platform.python_version(), platform.machine(), cpu[:1] or platform.node()),
        (device.device_kind, device.client.platform_version, os.environ.get("XLA_FLAGS")),
        os.environ.get("PJRT_NPROC", str(cores)),  # the number of threads can change the last bits
    ]
    return repr(parts)


@cache
def _compiler_options() -> dict[str, Any]:
    """Those of `COMPILER_OPTIONS` that this version of XLA knows."""
    known: dict[str, Any] = {}
    trial = jax.jit(jax.lax.optimization_barrier).lower(np.float32(0))
    for name, value in COMPILER_OPTIONS.items():
        with suppress(jax.errors.JaxRuntimeError):
            trial.compile({name: value})
            known[name] = value
    return known


@contextmanager
def _outside_jax_cache() -> Iterator[None]:
    """Keep a program out of JAX's own cache, from which it would come back unfit to be saved."""
    setting = "jax_persistent_cache_min_compile_time_secs"
    if jax.config.values["jax_compilation_cache_dir"] is None:
        yield
        return
    with _configuration_lock:
        before = jax.config.values[setting]
        jax.config.update(setting, float("inf"))
        try:
            yield
        finally:
            jax.config.update(setting, before)


def cache_folder() -> Path:
    """Private, since whoever can write the cache can run code as its reader."""
    chosen = jax.config.values["jax_compilation_cache_dir"]
    folder = Path(chosen) / "simstudy" if chosen else user_cache_path("simstudy") / "programs"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def _load(key: str) -> Compiled | None:
    """None if the program is absent or damaged, so that it is compiled and saved again."""
    began = time.time()
    try:
        file = cache_folder() / key
        code, inputs, outputs = pickle.loads(zlib.decompress(file.read_bytes()))
        os.utime(file)
    except OSError, zlib.error:
        return None
    _link_linear_algebra(device := current_device())
    compiled = serialize_executable.deserialize_and_load(
        code, inputs, outputs, backend=device.client, execution_devices=[device]
    )
    jax.monitoring.record_event_time_span("/jax/core/compile/load", began, time.time())
    return compiled


@cache
def _link_linear_algebra(device: Any) -> None:
    """JAX links LAPACK when it first lowers a call to it. A loaded program would crash without."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def _save(key: str, compiled: Compiled) -> None:
    """A cache that cannot be written only costs time, so that is no error."""
    content = zlib.compress(pickle.dumps(serialize_executable.serialize(compiled)), 1)
    with suppress(OSError):
        folder = cache_folder()
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(content)
        Path(file.name).replace(folder / key)
        _drop_least_recently_used(folder)


def _drop_least_recently_used(folder: Path) -> None:
    files = [(file.stat(), file) for file in folder.iterdir()]
    total = 0
    for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > BYTES_ON_DISK:
            file.unlink(missing_ok=True)

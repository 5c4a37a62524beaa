"""The environment that fits run in, and a record of it. This module loads no numerical library."""

import errno
import itertools
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError

DEVICES = ("cpu", "gpu")
GPU_BATCH = 32
MOST_ON_A_GPU, GPU_MIB_EACH = 8, 4096  # workers, and the memory allowed for each
_WITH_GPU = "cuda,cpu"  # data are made on the CPU; an estimator's `prepare` refuses to fit there
_HAS_GPU = os.environ.get("JAX_PLATFORMS") == _WITH_GPU
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_THREADS = (
    "PJRT_NPROC",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
#: These choose other instructions than the processor's own would be.
_INSTRUCTION_VARIABLES = (
    "XLA_FLAGS",
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "OPENBLAS_CORETYPE",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "GLIBC_TUNABLES",
)


def fit_environment(device: str) -> dict[str, str]:
    """Variables to set before NumPy or JAX loads. The number of threads changes last bits."""
    return dict.fromkeys(_THREADS, "1") | {"PYTHONHASHSEED": "0"} | device_environment(device)


def device_environment(device: str) -> dict[str, str]:
    """Variables to set before JAX loads, which would otherwise take any GPU that it finds."""
    if device == "cpu":
        return {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    return {
        "JAX_PLATFORMS": _WITH_GPU,
        "XLA_FLAGS": flags.strip(),
        # JAX would take three quarters of the memory at once, and processes may share a GPU.
        _PREALLOCATE: os.environ.get(_PREALLOCATE, "false"),
    }


def check_device(device: str) -> str:
    if (name := str(device).lower()) not in DEVICES:
        raise InputError(f"--device cannot be {device!r}. Choose cpu or gpu.", "device")
    return name


def jax_on_cpu() -> AbstractContextManager[Any]:
    """Within it, any JAX code computes on the CPU. A process without JAX is spared loading it."""
    if "jax" in sys.modules or _HAS_GPU:
        return import_module("jax").default_device("cpu")
    return nullcontext()


def claim_gpu() -> tuple[str, socket.socket]:
    """The visible GPU that the fewest of this user's fitters have, and the claim on it.

    A claim is a name among the machine's sockets, which ends with its process and takes no
    connection. So it holds among any workers, whoever started them.
    """
    gpus, claim = visible_gpus(), socket.socket(socket.AF_UNIX)
    for share in itertools.count():
        for gpu in gpus:
            try:
                claim.bind(f"\0simstudy-{os.getuid()}-{gpu}-{share}")
                return gpu, claim
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
    raise AssertionError


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as ``CUDA_VISIBLE_DEVICES`` names them."""
    found = _gpu_facts("uuid")
    if (allotted := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and found:
        found = [gpu for gpu in map(str.strip, allotted.split(",")) if gpu and gpu[0] != "-"]
    if not found:
        raise InputError(
            f"A GPU was asked for, but {platform.node()} shows no NVIDIA GPU (by nvidia-smi and "
            "CUDA_VISIBLE_DEVICES). Use --device cpu, or a --cluster profile that requests GPUs."
        )
    return found


def workers_a_gpu_takes() -> int:
    """By default. A site may have set its GPUs to admit only one process."""
    if set(_gpu_facts("compute_mode")) != {"Default"}:
        return 1
    if any(gpu.startswith("MIG-") for gpu in visible_gpus()):  # a slice, of unknown size
        return 1
    sizes = re.findall(r"(\d+) MiB", " ".join(_gpu_facts("memory.total")))
    return min(MOST_ON_A_GPU, max(1, min(map(int, sizes), default=0) // GPU_MIB_EACH))


def describe_machine(device: str) -> dict[str, Any]:
    """What bit-identical results depend on, beside the packages that the fits import."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"model name\s*: (.+)", text)
    features = re.search(r"(?m)^(?:flags|Features)\s*: (.+)", text)
    vectors = re.findall(r"\b(?:avx|fma|sse|sve|amx|asimd)\w*", features[1] if features else "")
    chosen = [f"{name}={os.environ[name]}" for name in _INSTRUCTION_VARIABLES if name in os.environ]
    return {
        "system": " ".join([platform.system(), platform.machine(), *platform.libc_ver()]).strip(),
        "cpu": model[1] if model else platform.processor(),
        "instructions": " ".join([*sorted(vectors), *chosen]),
        "gpu": ", ".join(sorted(set(_gpu_facts("name")))) if device == "gpu" else None,
        "threads": 1,
        "versions": {"python": platform.python_version(), "simstudy": metadata.version("simstudy")},
    }


def _gpu_facts(fact: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stdout.splitlines() if result.returncode == 0 else []

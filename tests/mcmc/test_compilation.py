"""When a program is compiled again, and what its cache may hold."""

import os
import subprocess
import sys
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from simstudy.mcmc import compilation
from simstudy.mcmc.compilation import Program


def power(base, exponent, x):
    return (base + x) ** exponent


def counted(x, steps):
    return jax.lax.fori_loop(0, steps, lambda step, _: jnp.full(1, step + 1.0), x)


def second_moments(x):
    return (x[:, :, None] * x[:, None]).mean(-1)


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The programs compiled so far, from empty caches."""
    found, compile_one = [], Program._compile
    monkeypatch.setattr(compilation, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(compilation, "_loaded", OrderedDict())
    monkeypatch.setattr(Program, "_compile", lambda *a: found.append(a) or compile_one(*a))
    return found


def test_numbers_are_data_while_counts_and_shapes_make_another_program(compiled):
    assert Program(power, 1.0, 2)(np.ones(1)) == 4
    assert Program(power, 2.0, 2)(np.ones(1)) == 9
    assert len(compiled) == 1
    assert Program(power, 2.0, 3)(np.ones(1)) == 27
    assert Program(power, 2.0, 3)(np.ones(2)).tolist() == [27, 27]
    assert len(compiled) == 3


def test_a_program_that_left_memory_comes_from_disk_unless_it_is_damaged(
    compiled, tmp_path, monkeypatch
):
    monkeypatch.setattr(compilation, "PROGRAMS_IN_MEMORY", 1)
    for exponent in (2, 3, 2, 3):
        assert Program(power, 1.0, exponent)(np.ones(1)) == 2**exponent
    assert len(compiled) == 2 and len(compilation._loaded) == 1
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-20])
    for exponent in (2, 3, 2, 3):
        assert Program(power, 1.0, exponent)(np.ones(1)) == 2**exponent
    assert len(compiled) == 4


def test_a_new_program_takes_the_results_of_one_from_disk(compiled):
    for _ in range(2):
        compilation._loaded.clear()
        square = Program(power, 1.0, 2)(np.ones(1))
    assert len(compiled) == 1
    assert Program(counted)(square, np.int32(3)) == 3


def test_the_least_recently_used_programs_leave_the_disk_at_its_limit(
    compiled, tmp_path, monkeypatch
):
    Program(power, 1.0, 2)(np.ones(1))
    (oldest,) = tmp_path.iterdir()
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(compilation, "BYTES_ON_DISK", 2.5 * oldest.stat().st_size)
    for exponent in (3, 4):
        Program(power, 1.0, exponent)(np.ones(1))
    assert len(list(tmp_path.iterdir())) == 2 and not oldest.exists()


def test_a_cache_that_cannot_be_written_is_no_error(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(compilation, "cache_folder", lambda: tmp_path / "absent")
    assert Program(power, 1.0, 2)(np.ones(1)) == 4


def test_what_cannot_be_recognised_again_is_refused(compiled):
    with pytest.raises(TypeError, match="recognised"):
        Program(lambda x: x)(np.ones(1))


def test_a_sum_of_products_that_xla_has_fused_wrongly_is_right(compiled):
    x = np.random.default_rng(0).normal(size=(1, 3, 512)).astype(np.float32)
    np.testing.assert_allclose(Program(second_moments)(x), second_moments(x), atol=1e-5)


def test_programs_stay_usable_beside_a_cache_of_jaxs_own(tmp_path):
    """Each process needs linear algebra, and the second finds only JAX's cache, if anything."""
    code = (
        "import numpy as np; from simstudy.mcmc.compilation import Program;"
        "from simstudy.irt.linear_algebra import covariance_factor;"
        "assert Program(covariance_factor)(4 * np.eye(1)) == 0.5"
    )
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for run in range(3):
        subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        (program,) = (tmp_path / "simstudy").iterdir()
        if run == 0:
            program.unlink()
    assert (tmp_path / "simstudy").stat().st_mode & 0o077 == 0

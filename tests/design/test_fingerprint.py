import shutil
import subprocess
import sys

import pytest

from simstudy import InputError

CODE = '''
import functools, logging, threading
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from scipy import stats
import tools
from tools import imported
from simstudy import Dataset

SCALE = 2.0
TABLE = np.array([1.0, 2.0])
HERE = Path(__file__).parent
NOISE, LOG, LOCK = stats.t(5), logging.getLogger("study"), threading.Lock()

@dataclass
class Box:
    width: int = 3
    def area(self):
        return self.width ** 2

@functools.cache
def cached(k):
    return k + 11

def make(power):
    return lambda x: x ** power
closure, bound = make(4), functools.partial(np.round, decimals=6)

@functools.singledispatch
def size(x):
    return 1 if x in {"a", "b", "c"} else 0
size.register(float, lambda x: 41)

def helper(x, offset=0.25):
    """Old words."""
    return [item * SCALE + offset for item in x] if len(x) else helper([1])

def unrelated():
    return 1000

def generate(streams, *, n):
    return Dataset(streams.fresh.normal(size=n), {"mu": 0})

def estimate(data, rng):
    import lazy
    with LOCK:
        LOG.info(np.loadtxt(HERE / "weights.csv"))
    total = sum(helper(data)) + TABLE[0] + Box().area() + cached(1) + NOISE.mean() + size(1.0)
    return {"mu": bound(closure(total)) + tools.used() + imported() + lazy.late()}
'''
FILES = {
    "own": CODE,
    "tools": "def used(): return 21\ndef imported(): return 22\ndef unused(): return 23",
    "lazy": "def late(): return 31",
}


@pytest.fixture
def keys(planned, tmp_path):
    (tmp_path / "weights.csv").write_text("1")

    def after(old="", new=""):
        assert any(old in text for text in FILES.values())
        layout = planned(**{name: text.replace(old, new) for name, text in FILES.items()}).layout
        return layout.conditions[0].key, layout.methods[0].key

    return after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2.0", "SCALE = 2.5"),
        ("[1.0, 2.0]", "[1.0, 2.000000000000001]"),
        ("offset=0.25", "offset=0.5"),
        ("item * SCALE", "item / SCALE"),
        ("width: int = 3", "width: int = 4"),
        ("width ** 2", "width ** 3"),
        ("k + 11", "k + 12"),
        ("make(4)", "make(5)"),
        ("decimals=6", "decimals=7"),
        ("stats.t(5)", "stats.t(6)"),
        ("x: 41", "x: 42"),
        ("return 21", "return 0"),
        ("return 22", "return 0"),
        ("return 31", "return 0"),
    ],
)
def test_a_change_to_anything_reached_changes_that_method_alone(keys, old, new):
    (generator, estimator), (new_generator, new_estimator) = keys(), keys(old, new)
    assert new_estimator != estimator
    assert new_generator == generator


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return 1000", "return 1001"),
        ("return 23", "return 0"),
        ("def helper", "# A comment\n\n\ndef another(): pass\ndef helper"),
        ('"""Old words."""', ""),
        ("sum(helper(data))", "sum(\n        helper(data),\n    )"),
    ],
)
def test_comments_layout_and_unrelated_code_change_nothing(keys, old, new):
    assert keys(old, new) == keys()


def test_another_folder_and_process_change_nothing(keys, tmp_path, tmp_path_factory):
    before = keys()
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("elsewhere") / "study")
    script = "import simstudy; print(simstudy.Study.from_file('design.toml').plan().layout)"
    assert before[1] in subprocess.check_output(
        [sys.executable, "-c", script], cwd=moved, text=True
    )
    assert not {"tools", "lazy"} & set(sys.modules)


def test_a_version_stands_in_for_the_code(planned):
    def key(version, body):
        code = f"def generate(s, n): pass\ndef estimate(d, r): {body}\nestimate.version = {version}"
        return planned(own=code).layout.methods[0].key

    assert key(1, "return 1") == key(1, "return 2") != key(2, "return 2")


def test_a_module_level_random_generator_is_refused(keys):
    with pytest.raises(InputError, match="module-level random generator `TABLE`"):
        keys("np.array([1.0, 2.0])", "np.random.default_rng(1)")


def test_every_version_of_python_gives_the_same_keys(keys):
    """A change to these keys makes every stored study ask for --keep, so it needs a reason."""
    assert keys() == ("616f1a766c0a8b38", "62bc767e9aab40ee")

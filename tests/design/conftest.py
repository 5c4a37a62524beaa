import textwrap

import pytest

from simstudy import Study

CODE = """
import numpy as np
from simstudy import Dataset

def generate(streams, *, n, shift=0, items=None):
    return Dataset(streams.fresh.normal(shift, 1, int(n)), {"mu": shift})

def estimate(data, rng, trim=0):
    return {"mu": data.mean()}
"""
DESIGN = """
seed = 1
replications = 5

[data]
generator = "own.py:generate"

[factors]
n = [10, 20]

[methods.mean]
estimator = "own.py:estimate"
"""


@pytest.fixture
def planned(tmp_path):
    """Plans a small design after (old, new) edits to its text, with other files by name."""

    def plan(*edits, **files):
        text = DESIGN
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        for name, content in ({"own": CODE} | files).items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(content))
        (tmp_path / "design.toml").write_text(text)
        return Study.from_file(tmp_path / "design.toml", check=False).plan()

    return plan

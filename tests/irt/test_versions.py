"""No built-in algorithm changes under its old version. These tests read code, and run none."""

import json

import pytest

from scripts.release.pin_algorithms import PINS, changed_unannounced, current_pins
from simstudy.design.sources import Sources


def test_each_algorithm_is_the_one_that_its_version_stands_for(tmp_path):
    assert current_pins(Sources(tmp_path)) == json.loads(PINS.read_text()), (
        "Raise the version wherever results can differ, and run scripts/release/pin_algorithms.py."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "old", "new", "among", "spared"),
    [
        ("mcmc.stopping", "BLOCK = ", "BLOCK = 1 + ", {"gibbs", "nuts"}, {"cmggum"}),
        ("irt.estimators.nuts", "def _step(", "@print\ndef _step(", {"nuts"}, {"gibbs", "map"}),
        (
            "irt.generation.generator",
            "def generate(",
            "@print\ndef generate(",
            {"cmggum", "ogive"},
            set(),
        ),
        ("mcmc.stopping", '"""', '"""Reworded. ', set(), {"gibbs", "nuts"}),
    ],
)
def test_an_edit_to_an_algorithm_is_noticed(tmp_path, module, old, new, among, spared):
    sources, name = Sources(tmp_path), f"simstudy.{module}"
    source = sources.locate(name, even_installed=True)
    assert old in source.text
    sources.modules[name] = source._replace(text=source.text.replace(old, new, 1))
    changed = set(changed_unannounced(current_pins(sources)))
    assert among <= changed
    assert not spared & changed

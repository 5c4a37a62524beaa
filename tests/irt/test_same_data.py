"""A published design must go on generating the data sets that it did."""

import hashlib
import json
from pathlib import Path

import pytest

DESIGNS = Path(__file__).parents[2] / "designs"
RECORD = Path(__file__).with_name("same_data.json")
ABILITIES = {"traits": 3, "items_per_trait": 4}
SETTINGS = {
    "paper": {"traits": 3, "correlation": [0.6, 0.7, 0.8]},
    "separate": {"model": "ggum", "traits": 2, "covariance": [[2, 0.5], [0.5, 1]]},
    "drawn correlations": {"traits": 3, "correlation": "uniform", "redraw_items": True},
    "mixed": {"items_per_trait": [4, 2], "categories": [2, 5], "item_set": 2},
    "within": {"design_vectors": [[1, 0], [0, 1], [1, 1]], "correlation": 0.3},
    "rules": {"locations": "even", "thresholds": "roberts", "threshold_trend": 0.4},
    "violations": {"missing": 0.2, "careless": 0.1, "booklets": {"blocks": 3, "answered": 2}},
    "bank": {"items": str(DESIGNS / "tattoo_items.csv"), "correlation": 0.4},
    **{
        shape: {"traits": 2, "correlation": 0.5, "population": shape}
        for shape in ("skewed", "heavy-tailed", "bimodal")
    },
    "one ability": ABILITIES | {"model": "ogive-unidimensional"},
    "one wide ability": {"model": "ogive-unidimensional", "covariance": [[2]]},
    "subtests": ABILITIES | {"model": "ogive-multi-unidimensional", "correlation": 0.5},
    "additive": ABILITIES | {"model": "ogive-additive"},
    "additive, correlated": ABILITIES
    | {"model": "ogive-additive", "general_correlations": [0.2, 0, 0.6], "population": "skewed"},
    "hierarchical 1": ABILITIES | {"model": "ogive-hierarchical-1", "loadings": [0.5, 1, 2]},
    "hierarchical 1 by correlation": ABILITIES
    | {"model": "ogive-hierarchical-1", "correlation": 0.7, "population": "bimodal"},
    "hierarchical 2": ABILITIES
    | {"model": "ogive-hierarchical-2", "correlation": 0.4, "weights": [1, 2, 3]},
}


def digest(dataset):
    """Truths are rounded, since their last bits depend on the machine's mathematical library."""
    truth = [(name, f"{round(value, 9) + 0:.9f}") for name, value in dataset.truth.items()]
    return hashlib.sha256(dataset.data.values.tobytes() + repr(truth).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", SETTINGS)
def test_the_generator_makes_the_recorded_data_set(simulate, name):
    assert digest(simulate(**SETTINGS[name])) == json.loads(RECORD.read_text())[name]

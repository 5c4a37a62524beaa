"""Ability tests, simulated and real, that the ogive models' benchmark and checks share."""

from types import SimpleNamespace

import numpy as np

from simstudy.irt import plugins
from simstudy.irt.catalogue import MODELS

OGIVES = [name for name in MODELS if name.startswith("ogive")]
CBASE = {"persons": 1200, "items_per_trait": [16, 25], "correlation": 0.7, "loadings": 1}


def simulate(seed, model, **settings):
    """A test of CBASE English's shape, with items of its own, unless the settings say otherwise."""
    streams = dict(zip(("fixed", "fresh"), np.random.default_rng(seed).spawn(2), strict=True))
    return plugins.ogive(SimpleNamespace(**streams), model=model, **(CBASE | settings))


def real_tests(folder):
    """ECPE (Templin and Hoffman, 2013) and ICAR (Condon and Revelle, 2014), by name."""
    from simstudy.irt.io.responses import read_responses

    ecpe = {
        "morphosyntactic": (10, 13, 14, 25, 27),
        "cohesive": (2, 8, 23, 24),
        "lexical": (4, 5, 6, 9, 15, 18, 19, 22, 26, 28),
    }
    subtests = {
        "ecpe_simple19": {name: [f"Item{i:02}" for i in ecpe[name]] for name in ecpe},
        "icar16_ability": {"reason": "1-4", "letter": "5-8", "matrix": "9-12", "rotate": "13-16"},
    }
    return {
        name: read_responses(f"{folder}/{name}.csv", traits).responses
        for name, traits in subtests.items()
    }

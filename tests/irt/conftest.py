from types import SimpleNamespace

import numpy as np
import pytest

from simstudy.irt import plugins


@pytest.fixture(scope="session")
def simulate():
    """The built-in generator, with a seed for the items and one for the persons."""

    def make(fixed=0, fresh=0, **settings):
        streams = SimpleNamespace(
            fixed=np.random.default_rng([0, fixed]), fresh=np.random.default_rng([1, fresh])
        )
        return plugins.cmggum(streams, **{"persons": 50, **settings})

    return make

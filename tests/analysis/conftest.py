import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def simulate():
    """Makes a table of estimates whose errors are dependent across parameters and methods."""

    def table(replications=30, parameters=4, methods=("a",), studies=1, bias=0.1, seed=0):
        rng = np.random.default_rng(seed)
        shape = (studies, len(methods), parameters, replications)
        study, method, parameter, replication = np.indices(shape).reshape(4, -1)
        shared = rng.normal(size=(studies, 1, 1, replications))
        paired = rng.normal(size=(studies, 1, parameters, replications))
        noise = (0.7 * shared + 0.6 * paired + 0.39 * rng.normal(size=shape)).ravel()
        scale, truth = 0.2 + 0.1 * method + 0.01 * parameter, 1.0 + parameter
        return pd.DataFrame(
            {
                "study": study,
                "method": pd.Categorical.from_codes(method, methods),
                "parameter": pd.Categorical.from_codes(
                    parameter, [f"p{i}" for i in range(parameters)]
                ),
                "replication": replication + 1,
                "truth": truth,
                "estimate": truth + bias + scale * noise,
                "sd": scale * rng.lognormal(0, 0.2, len(noise)),
            }
        )

    return table

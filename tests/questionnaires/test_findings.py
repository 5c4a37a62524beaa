from types import SimpleNamespace

import pandas as pd
import pytest

from simstudy.report.fit_findings import _convergence

SAMPLED = {"rhat_max": 1.0, "ess_bulk_min": 500, "ess_tail_min": 500, "draws": 200, "nodes": 24}


@pytest.mark.parametrize(
    ("details", "remedy"),
    [
        (SAMPLED | {"grid_holds": False}, "raise nodes"),
        (SAMPLED | {"grid_holds": True, "rhat_max": 1.2}, "Raise max_draws"),
        ({"iterations": 200}, "no clear peak"),
    ],
)
def test_the_remedy_suits_the_reason_for_not_converging(details, remedy):
    fit = SimpleNamespace(record={"details": details}, estimates=pd.DataFrame({"geweke_z": [0.0]}))
    fit.converged = False
    assert remedy in _convergence(fit)
    fit.converged = True
    assert remedy not in _convergence(fit)

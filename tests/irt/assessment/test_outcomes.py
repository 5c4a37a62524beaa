import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from simstudy import InputError
from simstudy.irt.assessment.outcomes import OUTCOMES, check_outcomes, compute_outcomes
from simstudy.irt.estimators.options import GibbsOptions, MapOptions


def test_every_outcome_gives_finite_numbers(kit):
    parameters = kit.calibration(2, 4, rho=0.5)
    answers = kit.answers(parameters, 200)[0]
    answers[0] = -1
    covariance = np.tile(parameters.covariance, (4, 100, 1, 1))
    covariance[..., [0, 1], [1, 0]] += np.random.default_rng(0).normal(0, 0.01, (4, 100, 1))
    fit = kit.fitted(parameters, answers, covariance=covariance)
    values = compute_outcomes(sorted(set(OUTCOMES) - {"aic", "bic"}), fit, np.random.default_rng(0))
    assert values.keys() >= {
        "reliability[t1]", "score_correlation[t0,t1]", "elpd_loo", "elpd_waic", "dic", "log_cpo",
        "chi_square_p", "log_likelihood", "adjusted_ratio_pairs", "geweke_share",
    }  # fmt: skip
    assert np.isfinite([estimate.value for estimate in values.values()]).all()


def test_impossible_outcomes_are_refused_before_work(kit):
    structure = kit.calibration(2, 3).structure
    within = replace(structure, vectors=((1.0, 0.5), *structure.vectors[1:]))
    with pytest.raises(InputError, match="Did you mean `waic`"):
        check_outcomes("WAIC", GibbsOptions())
    with pytest.raises(InputError, match="needs posterior draws"):
        check_outcomes(["reliability", "dic"], MapOptions())
    with pytest.raises(InputError, match="one trait"):
        check_outcomes("item_fit", GibbsOptions(), within)
    with pytest.raises(InputError, match="at its maximum"):
        check_outcomes("bic", GibbsOptions())


def test_assessing_and_scoring_load_no_jax():
    code = "import sys, simstudy.irt.assessment.outcomes, simstudy.questionnaires\n"
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)

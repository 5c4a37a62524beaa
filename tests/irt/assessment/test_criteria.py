from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from monte_carlo import confirmed
from scipy.special import logsumexp, softmax

from simstudy.irt.assessment import criteria
from simstudy.irt.assessment.criteria import assess
from simstudy.irt.assessment.tables import geweke
from simstudy.irt.quadrature.choice import FOR_DRAWS


def test_psis_loo_and_waic_match_brute_force_cross_validation(kit, rng):
    """A location, a slope and the correlation are unknown, so each refit is a sum over a grid."""
    truth = kit.calibration(2, 3, rho=0.5)
    answers = kit.answers(truth, 40)[0]
    candidates = []
    for delta, alpha, rho in product(
        np.linspace(-1.5, 1.5, 9), np.linspace(0.5, 2.5, 5), np.linspace(-0.3, 0.9, 7)
    ):
        items = truth.items.copy()
        items[1, 1], items[0, 4] = delta, alpha
        candidates.append(replace(truth, items=items, covariance=rho + (1 - rho) * np.eye(2)))
    logs = np.log([kit.quadrature(one, answers, 31)[1].sum(1) for one in candidates])
    refits = [softmax(np.delete(logs, person, 1).sum(1)) for person in range(len(answers))]
    exact = np.log((np.array(refits) * np.exp(logs.T)).sum(1))

    posterior = softmax(logs.sum(1))
    drawn = rng.choice(len(candidates), (4, 250), p=posterior)
    items = np.array([one.items for one in candidates])[drawn]
    covariance = np.array([one.covariance for one in candidates])[drawn]
    fit = kit.fitted(truth, answers, items + 1e-3 * rng.normal(size=items.shape), covariance)
    result = assess(fit, answers, rng)

    ratios = np.exp(exact - logs)  # their mean over the posterior is 1
    mcse = np.sqrt(posterior @ (ratios - 1) ** 2 / drawn.size)
    assert (np.abs(result.by_person["elpd_loo"] - exact) < 4 * mcse + 2e-3).all()
    total_mcse = np.sqrt(posterior @ (ratios - 1).sum(1) ** 2 / drawn.size)
    summary, penalty = result.summary(), logsumexp(logs.T, 1, posterior).sum() - exact.sum()
    assert abs(summary["elpd_loo"] - exact.sum()) < 4 * total_mcse < penalty / 2
    assert abs(summary["elpd_waic"] - exact.sum()) < penalty / 2


@pytest.mark.parametrize("sampled", [False, True])
def test_conditional_criteria_match_their_definitions(kit, rng, sampling, monkeypatch, sampled):
    monkeypatch.setattr(criteria, "PERSONS", 25)
    if sampled:
        sampling()
    parameters = kit.calibration(2, 5, 0.6, [1.2, 0.8], categories=(4, 3), slope=0.8)
    answers = kit.answers(parameters, 60)[0]
    answers[3, :4] = -1
    fit = kit.fitted(parameters, answers)
    summary = assess(fit, answers, rng).summary()

    points, joint = kit.quadrature(parameters, answers)
    posterior = joint / joint.sum(1, keepdims=True)
    chances, at_mean = np.ones((10, *joint.shape)), 0
    for person, item in np.argwhere(answers >= 0):
        answer = answers[person, item]
        chances[item, person] = kit.curves(parameters, item, points[:, item // 5])[answer]
        at_mean -= 2 * np.log(kit.curves(parameters, item, fit.scores[person, item // 5])[answer])
    draws = FOR_DRAWS.points if sampled else 400

    def mean_and_mcse(values):
        mean = (posterior * values).sum(1)
        return mean.sum(), np.sqrt((posterior * (values - mean[:, None]) ** 2).sum() / draws)

    deviance, mcse = mean_and_mcse(-2 * np.log(chances).sum(0))
    assert abs(summary["mean_deviance"] - deviance) < 4 * mcse
    assert summary["deviance_at_mean"] == pytest.approx(at_mean, abs=0.01)
    assert abs(summary["dic"] - (2 * deviance - at_mean)) < 8 * mcse
    assert abs(summary["p_d"] - (deviance - at_mean)) < 4 * mcse
    cpo = 1 / (posterior / chances).sum(-1)  # exactly P(answer | the person's other answers)
    mcse = mean_and_mcse((cpo[..., None] / chances).sum(0))[1]
    assert abs(summary["log_cpo"] - np.log(cpo).sum()) < 4 * mcse


@confirmed
def test_the_bayesian_chi_square_flags_a_careless_item(kit, trial):
    parameters, rng = kit.calibration(items=10, categories=(4, 3)), trial.rng()
    persons = 600 * trial.length
    answers = kit.answers(parameters, persons, trial.seed)[0]
    sound = assess(kit.fitted(parameters, answers), answers, rng)
    assert trial.level / 2 < sound.summary()["chi_square_p"] < 1 - trial.level / 2
    replicated = sound.chi_square[1].sum(1)  # each answer's term has mean 1
    assert abs(replicated.mean() - answers.size) < 4 * replicated.std() / np.sqrt(len(replicated))

    # One careless person in three shows in the item's statistic, but not reliably in the total.
    answers[: persons // 3, 4] = rng.integers(4, size=persons // 3)
    planted = assess(kit.fitted(parameters, answers), answers, rng)
    assert planted.item_p[4] == planted.item_p.min() < 0.01
    answers[:, 4] = rng.integers(4, size=persons)
    planted = assess(kit.fitted(parameters, answers), answers, rng)
    assert planted.summary()["chi_square_p"] < 0.025


def test_odds_ratios_flag_the_pairs_that_go_together_too_much_or_too_little(kit, rng):
    parameters = kit.ogive("single", traits=1, items=8)
    answers = kit.answers(parameters, 800)[0]
    answers[:300, 1], answers[:300, 3] = answers[:300, 0], 1 - answers[:300, 2]
    answers[:400, 6] = answers[400:, 7] = -1  # nobody answers both
    answers[::7, 0] = -1
    result = assess(kit.fitted(parameters, answers), answers, rng)
    pairs = pd.DataFrame(result.by_pair).set_index(["item_1", "item_2"])
    assert len(pairs) == 27
    assert (pairs["p"][0, 1], pairs["p"][2, 3]) == (0, 1)
    (n00, n01), (n10, n11) = pd.crosstab(*answers.T[:2]).loc[0:, 0:].to_numpy()
    assert pairs["observed"][0, 1] == pytest.approx(n11 * n00 / (n10 * n01))
    assert pairs["replicated"][0, 1] < pairs["observed"][0, 1]
    assert result.summary()["underpredicted_pairs"] == (pairs["p"] < 0.025).sum()


def test_odds_ratios_of_a_true_model_are_seldom_extreme(kit, rng):
    parameters = kit.calibration(2, 8, rho=0.5, categories=(4, 3))
    answers = kit.answers(parameters, 400)[0]
    p = assess(kit.fitted(parameters, answers), answers, rng).by_pair["p"]
    assert np.mean(np.abs(p - 0.5) > 0.475) < 0.05 + 4 * np.sqrt(0.05 * 0.95 / len(p))
    assert 0.3 < p.mean() < 0.7


def test_the_additive_models_deviance_matches_its_definition(kit, rng):
    parameters = kit.ogive("additive", link=0.4)
    answers = kit.answers(parameters, 100)[0]
    summary = assess(kit.fitted(parameters, answers), answers, rng).summary()
    points, joint = kit.quadrature(parameters, answers, 31)
    posterior = joint / joint.sum(1, keepdims=True)
    deviance = -2 * np.log(kit.likelihood(parameters, answers, points) + 1e-300)
    mean = (posterior * deviance).sum(1, keepdims=True)
    mcse = np.sqrt((posterior * (deviance - mean) ** 2).sum() / 400)
    assert abs(summary["mean_deviance"] - mean.sum()) < 4 * mcse
    at_mean = kit.likelihood(parameters, answers, posterior @ points).diagonal()
    assert summary["deviance_at_mean"] == pytest.approx(-2 * np.log(at_mean).sum(), abs=0.02)
    assert summary["log_mean_likelihood"] > -summary["mean_deviance"] / 2


@pytest.mark.filterwarnings("error")
def test_stuck_chains_are_flagged_by_their_pareto_k(kit, rng):
    parameters = kit.calibration()
    answers = kit.answers(parameters, 30)[0]
    items = parameters.items + rng.normal(0, 0.1, (4, 1, 5, 6)) + np.zeros((100, 1, 1))
    summary = assess(kit.fitted(parameters, answers, items), answers, rng).summary()
    assert summary["pareto_k_high"] == 30
    assert np.isfinite(summary["elpd_loo"])


def test_gewekes_z_is_standard_normal_until_a_chain_drifts(rng):
    draws = rng.normal(size=(500, 4, 1000))
    for step in range(1, 1000):
        draws[..., step] = 0.6 * draws[..., step - 1] + 0.8 * draws[..., step]
    assert abs(geweke(draws).std() - 1) < 4 / np.sqrt(2 * len(draws))
    assert geweke(draws + np.linspace(1.5, 0, 1000)).min() > 2

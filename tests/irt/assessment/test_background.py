"""Likelihoods and scores given groups, covariates and design vectors, against a plain dense sum."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from simstudy.irt.assessment.scoring import posterior_means, posterior_modes
from simstudy.irt.quadrature.choice import FOR_DRAWS, quadrature_for
from simstudy.irt.quadrature.likelihood import log_likelihood

BACKGROUND = {
    "groups": {"a": {}, "b": {"mean": [0.8, -0.5], "sd": [1.3, 0.8], "correlation": -0.3}},
    "covariates": {"age": [0.7, -0.4]},
    "dif": {"items": [2], "location": 0.6, "slope_ratio": 1.4},
}
BETWEEN = {"traits": 2, "items_per_trait": 5}
WITHIN = {"design_vectors": [[1, 0]] * 4 + [[1, 0.7]] * 3 + [[0, 1]] * 3 + [[-0.5, 1]]}
AXIS = np.linspace(-8, 8, 161)
POINTS = np.stack(np.meshgrid(AXIS, AXIS), -1).reshape(-1, 2)


def dense(dataset, kit, effect=(0.7, -0.4)):
    """Each person's log prior mass plus log-likelihood at `POINTS`, from the design's numbers."""
    data, parameters = dataset.data, dataset.align.__self__.truth.parameters
    logs = np.zeros((len(data.values), len(POINTS)))
    for group in (0, 1) if data.group is not None else (0,):
        members = (
            np.flatnonzero(data.group == group) if data.group is not None else range(len(logs))
        )
        items = parameters.items[:5].copy()
        items[:2, 1] = items[0, 1] * 1.4**group, items[1, 1] + 0.6 * group
        for item, vector in enumerate(data.structure.vectors):
            curves = np.log(kit.curves(replace(parameters, items=items), item, POINTS @ vector))
            logs[members] += curves[data.values[members, item]]
        sd, rho = ((1, 1), 0.5) if not group else ((1.3, 0.8), -0.3)
        prior = stats.multivariate_normal(cov=np.outer(sd, sd) * [[1, rho], [rho, 1]])
        for person in members:
            mean = group * np.array([0.8, -0.5])
            if data.covariates is not None:
                mean = mean + data.covariates[person] * effect
            logs[person] += prior.logpdf(POINTS - mean) + 2 * np.log(AXIS[1] - AXIS[0])
    return logs


@pytest.mark.parametrize(
    ("settings", "is_sampled"),
    [
        (BETWEEN | BACKGROUND, False),
        (BETWEEN | BACKGROUND, True),
        (WITHIN, True),
        (WITHIN | BACKGROUND, True),
    ],
)
def test_likelihoods_and_scores_are_those_of_a_dense_sum(
    simulate, kit, rng, sampling, settings, is_sampled
):
    dataset = simulate(persons=120, correlation=0.5, **settings)
    data, parameters = dataset.data, dataset.align.__self__.truth.parameters
    logs = dense(dataset, kit)
    if is_sampled:
        sampling()
    found, variance = log_likelihood(parameters, data.values, rng, data.background)
    assert bool(variance) == is_sampled
    assert abs(found - np.log(np.exp(logs).sum(1)).sum()) < 0.005 + 4 * np.sqrt(variance) < 1.5

    weights = softmax(logs, 1)
    mean = weights @ POINTS
    sd = np.sqrt(weights @ POINTS**2 - mean**2)
    errors = (np.array(posterior_means(parameters, data.values, data.background)) - [mean, sd]) / sd
    # Sampling misjudges the SD of the odd person with a distant minor mode.
    assert np.sqrt(np.mean(errors**2)) < (0.05 if is_sampled else 1e-3)
    assert np.quantile(np.abs(errors), 0.9) < 0.02
    if not is_sampled:
        modes = posterior_modes(parameters, data.values, data.background).value
        assert np.abs(modes - POINTS[logs.argmax(1)]).max() < AXIS[1] - AXIS[0]


@pytest.mark.parametrize("settings", [BETWEEN, WITHIN])
def test_each_draw_has_its_own_effects(simulate, kit, rng, settings):
    dataset = simulate(
        persons=150, correlation=0.5, covariates=BACKGROUND["covariates"], **settings
    )
    data, parameters = dataset.data, dataset.align.__self__.truth.parameters
    draw = replace(parameters, population={"effect": np.array([[0.4, -0.1]])}).map(
        lambda x: x[None]
    )
    quadrature = quadrature_for(parameters, data.values, FOR_DRAWS, rng, data.covariates.T)
    (found,) = quadrature.integrate(draw, rng)
    errors = found.log_likelihood - np.log(np.exp(dense(dataset, kit, (0.4, -0.1))).sum(1))
    assert np.linalg.norm(errors) < 0.01 + 2 * np.linalg.norm(found.noise) < 1.5

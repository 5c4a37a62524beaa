"""Whole fits of groups, covariates and the other item models."""

from dataclasses import replace

import numpy as np
import pytest
from monte_carlo import confirmed
from scipy.special import logsumexp

from scripts.checks.mirt_cases import SEED, SIMULATED
from scripts.support import simulated
from simstudy.irt import plugins
from simstudy.irt.assessment.tables import Assessment
from simstudy.irt.estimators.options import GibbsOptions, MapOptions
from simstudy.irt.naming import columns_of, draws_from_columns

pytestmark = pytest.mark.slow
GROUPS = {"a": {}, "b": {"mean": 0.6, "sd": 1.3}}


def fit(options, data, seed=0):
    plugins.gibbs.prepare("cpu")
    return options.fit([data], [np.random.default_rng(seed)])[0]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("rasch", -38274.882),
        ("3pl", -11247.420),
        ("hyperbolic-cosine", -13175.913),
        ("2pl-two-traits", -12571.375),
        ("graded-groups", -73050.752),
        ("2pl-dif", -32239.019),
    ],
)
def test_the_maximum_likelihood_is_that_of_mirt_1_46(case, expected):
    model, settings, studied = SIMULATED[case]
    data = simulated.simulate(SEED, model=model, **settings).data
    fitted = fit(MapOptions(model=model, priors="flat", dif=studied), data)
    assert Assessment(fitted, seed=0).criteria.at[0, "log_likelihood"] == pytest.approx(
        expected, abs=0.01
    )


def test_maps_standard_errors_are_those_of_a_numerical_hessian(simulate):
    """In the reported parameters, with intercepts, a marker and a covariate in years."""
    model = "ogive-multi-unidimensional"
    data = simulate(
        persons=800,
        model=model,
        items_per_trait=4,
        slopes=1,
        groups=GROUPS,
        covariates={"age": 0.4},
    ).data
    data = replace(data, covariates=10 * data.covariates)
    fitted = fit(MapOptions(model=model, priors="flat", dif=[3], identification="marker"), data)
    names, steps = columns_of(fitted.model).names, 0.002 * np.diag(fitted.sd)

    def log_likelihood(values):
        columns = dict(zip(names, values[:, None], strict=True))
        parameters = draws_from_columns(columns, fitted.parameters, fitted.model.population).map(
            lambda x: x[0, 0]
        )
        nodes, logs = np.linspace(-14, 14, 141), []
        for group in (0, 1):
            own, members = parameters.of_group(group), data.group == group
            means = data.background.of(members).means(parameters.population).T
            table = own.log_probabilities(nodes)
            likelihood = table[data.values[members], np.arange(4)].sum(1)
            logs.append(
                logsumexp(likelihood - ((nodes - means) / own.sd) ** 2 / 2, 1) - np.log(own.sd)
            )
        return np.concatenate(logs).sum()

    x = fitted.estimate
    hessian = [
        [
            (
                log_likelihood(x + a + b)
                - log_likelihood(x + a - b)
                - log_likelihood(x - a + b)
                + log_likelihood(x - a - b)
            )
            / 4
            for a in steps
        ]
        for b in steps
    ]
    assert np.sqrt(np.linalg.inv(-np.array(hessian)).diagonal()) * 0.002 == pytest.approx(
        1, rel=0.01
    )


@confirmed
def test_without_anchors_impact_and_dif_are_told_apart_in_every_respect(simulate, trial):
    """Both traits' groups, correlations, effects and criteria, by `gibbs` and by `map`."""
    dif = {"items": [2, 10], "location": 0.7}
    settings = {"traits": 2, "items_per_trait": 8, "correlation": 0.5, "covariates": {"age": 0.4}}
    dataset = simulate(
        fresh=trial.seed, persons=1000, model="gpcm", groups=GROUPS, dif=dif, **settings
    )
    sampled = fit(GibbsOptions(model="gpcm", dif="all"), dataset.data, trial.seed)
    mode = fit(MapOptions(model="gpcm", dif="all"), dataset.data)
    columns = columns_of(mode.model)
    truth = np.array([dataset.truth[name] for name in columns.names])
    assert sampled.converged and mode.converged
    trial.assert_standard_normal((sampled.estimate - truth) / sampled.sd)
    of_population = np.isin(
        columns.groups, ["impact", "effect", "correlation", "group_correlation"]
    )
    assert mode.sd[of_population] == pytest.approx(sampled.sd[of_population], rel=0.25)

    criteria = Assessment(sampled, seed=0).criteria.iloc[0]
    assert (
        0.6 * (len(truth) - 32) < criteria["p_loo"] < len(truth) * 1.2
    )  # 32 are of DIF, and shrunk
    assert criteria["log_marginal_likelihood"] < criteria["elpd_loo"] < criteria["log_likelihood"]


@confirmed
def test_loo_prefers_the_true_design_vectors(simulate, trial):
    vectors = [[1, 0]] * 4 + [[0, 1]] * 4 + [[1, 0.9]] * 3
    dataset = simulate(
        fresh=trial.seed, persons=400, model="gpcm", design_vectors=vectors, correlation=0.2
    )
    right, wrong = (
        Assessment(
            fit(GibbsOptions(model="gpcm", cross_loadings=crossed), dataset.data), 0, bridged=False
        ).criteria.iloc[0]
        for crossed in (True, False)
    )
    assert right["elpd_loo"] > wrong["elpd_loo"] + 20
    assert right["p_loo"] == pytest.approx(45, rel=0.25)

"""Groups, covariates, forms and design vectors: the generator, the truths, and what is refused."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from simstudy import Dataset, Estimate, Estimation, InputError, irt
from simstudy.irt import MISSING, Responses, plugins
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.naming import columns_of
from simstudy.irt.truth.alignment import Detail

GROUPS = {"reference": {}, "focal": {"share": 0.4, "mean": -0.5, "sd": 1.2}}
DESIGN = {
    "traits": 2,
    "items_per_trait": 5,
    "correlation": 0.3,
    "groups": GROUPS,
    "covariates": {"age": 0.3, "income": [0, -0.6]},
    "dif": {"items": [2, 5], "location": 0.6, "slope": 0.2},
}


def aligned(dataset, turned=False, **options):
    """The truth for a method, and what becomes of estimates that are all 1."""
    model = GibbsOptions.read(options).build(dataset.data.structure)
    ones = dict.fromkeys(columns_of(model).names, 1.0)
    for name in ones:
        if name.startswith("delta"):
            ones[name] = dataset.truth[name] * (-1 if turned and int(name[6:-1]) <= 5 else 1)
    estimates = {name: Estimate(value) for name, value in ones.items()}
    fit = Estimation(estimates, scale=model.identification, detail=Detail(model, None))
    fit, truth = dataset.data.align_fit(dataset, fit)
    return truth, {name: estimate.value for name, estimate in fit.estimates.items()}


def test_traits_follow_their_groups_and_covariates(simulate):
    groups = GROUPS | {"focal": GROUPS["focal"] | {"correlation": -0.5}}
    dataset = simulate(persons=50_000, **DESIGN | {"groups": groups})
    data, theta = dataset.data, dataset.align.__self__.truth.theta
    assert np.bincount(data.group).tolist() == [30_000, 20_000]
    residuals = theta - data.covariates @ [[0.3, 0.3], [0, -0.6]] + 0.5 * data.group[:, None]
    residuals /= np.where(data.group, 1.2, 1)[:, None]
    for group, rho in enumerate((0.3, -0.5)):
        own, covariates = residuals[data.group == group], data.covariates[data.group == group]
        terms = np.column_stack([own, own**2 - 1, own.prod(1) - rho, own * covariates])
        assert np.abs(terms.mean(0) / stats.sem(terms)).max() < 4.5


def test_a_focal_group_answers_the_items_with_their_dif_added(simulate):
    dataset = simulate(persons=40_000, **DESIGN)
    truth, data, theta = dataset.truth, dataset.data, dataset.align.__self__.truth.theta[:, 0]
    assert [truth[f"dif_{name}[2,focal]"] for name in ("delta", "alpha")] == pytest.approx(
        [0.6, 0.2]
    )
    assert truth["dif_delta[1,focal]"] == truth["dif_alpha[1,focal]"] == 0
    alpha, delta = truth["alpha[2]"] + 0.2 * data.group, truth["delta[2]"] + 0.6 * data.group
    tau = np.cumsum([0, *(truth[f"tau[2,{k}]"] for k in (1, 2, 3))])
    weights = np.array(
        [sum(np.exp(alpha * (w * (theta - delta) - tau[z])) for w in (z, 7 - z)) for z in range(4)]
    )
    errors = (data.values[:, 1] - np.arange(4) @ weights / weights.sum(0)) * [
        theta > delta,
        theta < delta,
    ]
    assert np.abs(errors.mean(1) / stats.sem(errors, 1)).max() < 4.5


def test_forms_share_their_common_items_alone(simulate):
    data = simulate(items_per_trait=8, groups={"a": {}, "b": {}}, common_items=2).data
    answered = [np.flatnonzero((data.values[data.group == g] != MISSING).all(0)) for g in (0, 1)]
    assert [each.tolist() for each in answered] == [[0, 1, 2, 4, 6], [0, 1, 3, 5, 7]]
    assert (data.values != MISSING).sum() == 5 * 50


def test_a_method_that_ignores_the_groups_is_scored_on_the_pooled_scale(simulate):
    dataset = simulate(persons=100, **DESIGN)
    truth, _ = aligned(dataset, groups=False, covariates=False)
    between = 0.4 * 0.6 * 0.5**2
    variances = 0.6 + 0.4 * 1.2**2 + between + np.array([0.3**2, 0.3**2 + 0.6**2])
    covariance = 0.3 * (0.6 + 0.4 * 1.2**2) + between + 0.3**2
    assert truth["rho[1,2]"] == pytest.approx(covariance / np.sqrt(variances.prod()))
    assert truth["delta[7]"] == pytest.approx(
        (dataset.truth["delta[7]"] + 0.2) / np.sqrt(variances[1])
    )
    assert truth["alpha[2]"] == pytest.approx(dataset.truth["alpha[2]"] * np.sqrt(variances[0]))
    assert not [name for name in truth if name.startswith(("group", "dif", "effect"))]


def test_an_omitted_covariate_widens_the_unit(simulate):
    truth, _ = aligned(simulate(persons=100, **DESIGN), covariates="age", dif=[2])
    unit = np.sqrt(1 + 0.6**2)
    assert truth["effect[age,2]"] == pytest.approx(0.3 / unit)
    assert truth["group_mean[focal,2]"] == pytest.approx(-0.5 / unit)
    assert truth["group_sd[focal,2]"] == pytest.approx(np.hypot(1.2, 0.6) / unit)
    assert truth["dif_delta[2,focal]"] == pytest.approx(0.6)


def test_all_that_has_a_direction_turns_with_its_trait(simulate):
    _, estimates = aligned(simulate(persons=100, **DESIGN), turned=True, dif=[2, 7])
    turned = {name for name, value in estimates.items() if value == -1}
    assert turned == {
        "dif_delta[2,focal]", "rho[1,2]", "group_mean[focal,1]", "effect[age,1]",
        "effect[income,1]", "group_rho[focal,1,2]",
    }  # fmt: skip


@pytest.mark.parametrize(
    "options",
    [{"dif": "all"}, {"groups": False}, {"identification": "marker", "dif": [3]}, {"traits": 1}],
)
def test_simulate_has_the_built_in_generators_truths(options):
    def streams():
        return SimpleNamespace(fixed=np.random.default_rng(0), fresh=np.random.default_rng(1))

    settings = DESIGN | {"persons": 3000, "slopes": 1.5}
    own, built_in = irt.simulate(streams(), **settings), plugins.cmggum(streams(), **settings)
    assert aligned(own, **options)[0] == pytest.approx(aligned(built_in, **options)[0])


def test_another_model_has_no_dif_where_the_items_have_none(simulate):
    truth, _ = aligned(simulate(persons=100, **DESIGN), model="graded", dif=[1, 2])
    assert {name for name in truth if "dif" in name} == {"dif_a[1,focal]", "dif_b[1,focal]"}
    shifted = simulate(persons=100, **DESIGN | {"dif": {"items": [2], "location": 0.6}})
    assert aligned(shifted, model="graded", dif=[1, 2])[0]["dif_b[2,focal]"] == 0.6
    assert truth["group_mean[focal,1]"] == -0.5


def test_a_merged_trait_stands_for_the_standardised_sum(simulate):
    truth, _ = aligned(simulate(persons=100, **DESIGN), traits=1)
    assert truth["group_mean[focal,1]"] == pytest.approx(-1 / np.sqrt(2 + 2 * 0.3))
    assert truth["group_sd[focal,1]"] == pytest.approx(1.2)


def test_a_bifactor_pattern_is_fitted_without_correlations(simulate):
    structure = simulate(design_vectors=[[1, 1, 0]] * 4 + [[1, 0, 1]] * 4).data.structure
    assert not GibbsOptions().build(structure).population.correlated


def test_methods_in_different_units_say_so_and_score_persons_in_one(simulate):
    dataset = simulate(persons=500, groups=GROUPS, covariates={"age": 0.8})
    theta, found = dataset.align.__self__.truth.theta, []
    pooled_sd = np.sqrt(0.6 + 0.4 * 1.2**2 + 0.24 * 0.5**2 + 0.8**2)
    for options, scores in (
        ({}, theta + 0.1),
        ({"groups": False, "covariates": False}, (theta + 0.3) / pooled_sd),
    ):
        detail = Detail(GibbsOptions.read(options).build(dataset.data.structure), scores)
        found.append(dataset.align(Estimation({}, scale="unit-variance", detail=detail))[0])
    assert [fit.scale for fit in found] == ["unit-variance", "unit-variance without groups, age"]
    assert [fit.estimates["person_rmse[1]"].value for fit in found] == pytest.approx([0.1, 0.1])


def test_a_truth_for_the_group_that_sets_the_scale_is_refused():
    answers, labels = np.random.default_rng(0).integers(2, size=(60, 4)), ["young", "old"] * 30
    truth = {"group_mean[old,1]": 0.5}
    data = Responses.from_array(answers, categories=2, groups=labels)
    with pytest.raises(InputError, match="`old` is the first group"):
        data.outline_dataset(Dataset(data, truth))
    data = Responses.from_array(answers, categories=2, groups=labels, reference="young")
    assert data.outline_dataset(Dataset(data, truth)).groups == ("young", "old")
    assert data.group[:2].tolist() == [0, 1]


TWO = {"a": {}, "b": {}}


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"groups": {"a": {}, "b": {"share": 0.1}}}, {}, "`b` has 10 of the 20 persons"),
        ({"groups": {"a": {}}}, {}, "two or more groups"),
        ({"groups": {"a": {"mean": 1}, "b": {}}}, {}, "sets the scale"),
        ({"groups": {"a": {"share": 0.6}, "b": {"share": 0.6}}}, {}, "sum to 1.2"),
        ({"groups": {"a": {}, "b": {"sd": 0}}}, {}, "above 0"),
        ({"groups": {"a": {}, "b": {"maen": 1}}}, {}, "Did you mean `mean`"),
        ({"dif": {"items": [1], "location": 1}}, {}, "needs two or more `groups`"),
        ({"groups": TWO, "dif": {"items": [99]}}, {}, "Unknown item `99`"),
        ({"groups": TWO, "dif": {"items": [1], "slope": -2}}, {}, "without a positive slope"),
        ({"groups": TWO, "dif": {"items": [1, 1]}}, {}, "listed twice"),
        ({"groups": TWO, "common_items": 0}, {}, "no common item links the form of b"),
        ({"groups": TWO, "common_items": 2}, {"dif": [3]}, "No other group shares"),
        ({"groups": TWO, "model": "ogive-additive", "traits": 2}, {}, "has no groups"),
        (
            {"groups": TWO, "traits": 2, "categories": 2},
            {"model": "ogive-additive"},
            "groups = false",
        ),
        ({}, {"dif": "all"}, "sees none"),
        ({"groups": TWO}, {"dif": "all", "priors": "flat"}, "only by anchors"),
        ({"covariates": {"age": 1}}, {"covariates": ["agee"]}, "Did you mean `age`"),
        ({"design_vectors": [[1, 2]] * 3 + [[2, 4]] * 3}, {}, "traits 1 and 2 in the same ratio"),
        ({"design_vectors": [[1, 1]] * 3 + [[1, -1]] * 3}, {}, "do not identify"),
        ({"traits": 3}, {"traits": [1, 3, 3]}, "which fitted trait it joins"),
        ({}, {"reverse": "auto"}, "choose a dominance model"),
    ],
)
def test_designs_that_identify_nothing_are_refused_by_name(settings, options, words):
    with pytest.raises(InputError, match=words):
        plugins.marginal_map.validate(
            options, plugins.cmggum.validate({"persons": 100, **settings})
        )


AGE = np.linspace(-1, 1, 60)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"covariates": {"age": 0 * AGE}}, "`age` is the same for everybody"),
        ({"covariates": {"age": np.where(AGE > 0.9, np.nan, AGE)}}, "`age` is missing for 3"),
        ({"covariates": {"age": 40 + AGE}}, "Subtract its mean"),
        ({"covariates": {"age": AGE, "months": 12 * AGE}}, "`months` is collinear with `age`"),
        ({"covariates": {"old": AGE > 0}, "groups": AGE > 0}, "`old` is collinear with the groups"),
        ({"groups": np.where(AGE > 0.5, "old", "young")}, "`old` has 15"),
        ({"groups": np.where(AGE > 0.9, None, "young")}, "3 persons have no group"),
        ({"groups": [0, 1]}, "has the shape"),
    ],
)
def test_a_researchers_own_background_is_checked_before_the_fit(given, words):
    answers = np.random.default_rng(0).integers(3, size=(60, 4))
    with pytest.raises(InputError, match=words):
        plugins.marginal_map(Responses.from_array(answers, categories=3, **given), None)


@pytest.mark.slow
def test_a_group_that_answers_few_of_a_traits_items_converges(simulate):
    """Its SD and correlation mix slowly if proposals take it to be measured as well as others."""
    groups = {"a": {}, "b": {"mean": 0.4, "items": list(range(1, 14))}}
    test = {"traits": 2, "items_per_trait": 12, "correlation": 0.5, "model": "graded"}
    data = simulate(persons=1000, groups=groups, **test).data
    assert plugins.gibbs(data, np.random.default_rng(0), model="graded", max_draws=1500).converged


@pytest.mark.slow
def test_map_keeps_to_a_groups_prior_that_rules_out_its_start(simulate):
    data = simulate(persons=300, items_per_trait=6, model="graded", groups=GROUPS).data
    bounded = {"low": 0.1, "high": 0.7}  # while the group lies at −0.5

    def fit(**prior):
        priors = {"group_mean": bounded | prior}
        return plugins.marginal_map(data, np.random.default_rng(0), model="graded", priors=priors)

    inside = fit(distribution="beta", a=3, b=3)
    assert inside.converged
    assert 0.1 < inside.estimates["group_mean[focal,1]"].value < 0.4
    assert not fit(distribution="uniform").converged  # its best point is an end, and no peak

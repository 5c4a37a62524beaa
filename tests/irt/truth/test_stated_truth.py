"""Fits are scored against a researcher's own truth as they are against the built-in one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from scripts.support.ability_tests import OGIVES
from simstudy import Dataset, Estimate, Estimation, InputError
from simstudy.irt import Responses, plugins, simulate
from simstudy.irt.build import build_model
from simstudy.irt.naming import columns_of
from simstudy.irt.truth.alignment import Detail

PERSONS, ITEMS = 400, list("pqrstu")
ALPHA, DELTA = np.array([2, 1, 0.5, 4, 1, 1]), np.array([2, 0.5, -2, -1, 0.5, 1.5])
TAU = np.c_[np.linspace(-2, -1, 6), np.linspace(-0.8, -0.3, 6)]
SCORES = stats.norm.ppf((np.arange(PERSONS) + 0.5) / PERSONS)
THETA = stats.zscore(np.c_[SCORES, SCORES + 2 * np.random.default_rng(0).permutation(SCORES)])
DATA = Responses.from_array(np.zeros((PERSONS, 6)), categories=3, traits=[*"AAABBB"], items=ITEMS)
TRUTH = {"alpha": ALPHA, "delta": DELTA, "tau": TAU, "rho": 0.45, "theta": THETA}
FLIP = np.array([-1, 1])  # the fits below have the first trait backwards


def streams():
    return SimpleNamespace(fixed=np.random.default_rng(0), fresh=np.random.default_rng(1))


def perfect_fit(options=None, **detail):
    """What a built-in estimator would return if it were exact, with lopsided intervals."""
    model = build_model(DATA.structure, **options or {})
    found = {"rho[A,B]": -0.45}
    for item, alpha, delta, tau in zip(ITEMS, ALPHA, DELTA * FLIP.repeat(3), TAU, strict=True):
        found |= {f"alpha[{item}]": alpha, f"delta[{item}]": delta}
        found |= {f"tau[{item},1]": tau[0], f"tau[{item},2]": tau[1]}
    estimates = {name: Estimate(v, 1, v - 1, v + 2) for name, v in found.items()}
    detail = Detail(model, THETA * FLIP, **{"recovery": False, **detail})
    return Estimation(estimates, scale=model.identification, detail=detail)


def score(truth, estimation, align=None):
    return DATA.align_fit(Dataset(DATA, truth, align), estimation)


def assert_exact(aligned, truth, count):
    scored = {name: aligned.estimates[name].value for name in truth}
    assert len(scored) == count and scored == pytest.approx(truth)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rho": [[1, 0.45], [0.45, 1]], "alpha": ALPHA.tolist(), "tau": TAU.tolist()},
        {"delta": pd.Series(DELTA, ITEMS).iloc[::-1], "theta": None},
        {"delta": None, **{f"delta[{i}]": d for i, d in zip(ITEMS, DELTA, strict=True)}},
        {"rho": None, "rho[B,A]": 0.45},
    ],
)
def test_a_backward_trait_is_turned_whatever_the_truths_form(changes):
    truth = {name: value for name, value in (TRUTH | changes).items() if value is not None}
    aligned, truth = score(truth, perfect_fit())
    assert_exact(aligned, truth, 25)
    assert truth["delta[p]"] == 2
    assert aligned.estimates["delta[p]"] == Estimate(2, 1, 0, 3)


def test_without_locations_the_traits_orient_a_correlation_and_otherwise_it_is_refused():
    assert_exact(*score({"rho": 0.45, "theta": THETA}, perfect_fit()), 1)
    with pytest.raises(InputError, match="which way an unfolding trait runs"):
        score({"rho": 0.45}, perfect_fit())
    assert score({"rho": 0.45}, perfect_fit(anchored=True))[1] == {"rho[A,B]": 0.45}


def test_the_truth_is_put_in_the_markers_unit():
    marker = perfect_fit({"identification": "marker"})
    _, truth = score(TRUTH | {"sigma": [[1, 0.45], [0.45, 1]]}, marker)
    names = ["alpha[q]", "delta[p]", "tau[s,1]", "sigma[B,B]", "sigma[A,B]"]
    assert [truth[name] for name in names] == pytest.approx([0.5, 4, 4 * TAU[3, 0], 16, 3.6])
    _, truth = score({"delta": DELTA}, perfect_fit({"fixed_slopes": 1}))
    assert list(truth.values()) == DELTA.tolist()
    with pytest.raises(InputError, match="needs those items' `alpha`"):
        score({"delta": DELTA}, marker)


def on_another_scale():
    """The same answers' truth, with traits 3 + 2θ."""
    moved = {"alpha": ALPHA / 2, "delta": 3 + 2 * DELTA, "tau": 2 * TAU, "theta": 3 + 2 * THETA}
    return TRUTH | moved


@pytest.mark.filterwarnings("error")
def test_a_stated_population_sets_the_origin_and_unit():
    truth = on_another_scale() | {"theta_mean": 3, "sigma": [[4, 1.8], [1.8, 4]]}
    aligned, truth = score(truth, perfect_fit(recovery=True))
    assert [truth.pop(f"sigma[{pair}]") for pair in ("A,A", "A,B", "B,B")] == [1, 0.45, 1]
    assert_exact(aligned, truth, 25)
    assert aligned.estimates["person_rmse[A]"].value == pytest.approx(0)


def test_traits_that_are_plainly_not_as_assumed_or_stated_are_warned_of():
    with pytest.warns(UserWarning, match="persons' own mean and variance"):
        assert_exact(*score(on_another_scale(), perfect_fit()), 25)
    with pytest.warns(UserWarning, match="far from their stated"):
        assert score(TRUTH | {"rho": -0.3}, perfect_fit())[1]["rho[A,B]"] == -0.3


@pytest.mark.parametrize("own_align", [False, True])
def test_persons_are_scored_against_the_data_sets_traits(own_align):
    scores = (0.8 * THETA + 0.3 * THETA[:, ::-1]) * FLIP
    fit = perfect_fit(recovery=True)
    fit = replace(fit, detail=fit.detail._replace(scores=scores))
    align = (lambda estimation: (estimation, {"mine": 1})) if own_align else None
    aligned, truth = score(TRUTH if own_align else {"theta": THETA}, fit, align)
    assert truth == ({"mine": 1} if own_align else {})
    found = [aligned.estimates[f"person_{of}[A]"].value for of in ("rmse", "correlation")]
    error = np.linalg.norm(scores[:, 0] + THETA[:, 0]) / np.sqrt(PERSONS)
    assert found == pytest.approx([error, stats.pearsonr(-scores[:, 0], THETA[:, 0])[0]])
    with pytest.raises(InputError, match="The data set has none"):
        score({"delta": DELTA}, fit, align)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"theta": THETA.T}, r"shape \(2, 400\)"),
        ({"theta": THETA * np.nan}, "not finite"),
        ({"tau": TAU.T}, r"shape \(6, 2\)"),
        ({"tau": np.c_[np.zeros(6), TAU]}, r"shape \(6, 2\)"),
        ({"sigma": 2.0}, "symmetric 2 × 2"),
        ({"sigma": np.eye(2)}, "disagree"),
        ({"delta[p]": 0.0}, "they differ"),
        ({"delta": None, "delta[1]": 2.0}, r"like `delta\[u\]`"),
    ],
)
def test_a_truth_that_cannot_be_read_is_refused(changes, words):
    truth = {name: value for name, value in (TRUTH | changes).items() if value is not None}
    with pytest.raises(InputError, match=words):
        score(truth, perfect_fit(recovery=True))


def test_short_items_thresholds_are_padded_on_the_right():
    data = Responses.from_array(np.zeros((10, 3)), categories=[3, 2, 3])
    fit = Estimation({}, detail=Detail(build_model(data.structure), None, recovery=False))
    _, truth = data.align_fit(Dataset(data, {"tau": [[-2, -1], [-3], [-5, -4]]}), fit)
    assert truth == {"tau[1,1]": -2, "tau[1,2]": -1, "tau[2,1]": -3, "tau[3,1]": -5, "tau[3,2]": -4}
    with pytest.raises(InputError, match="padded after"):
        data.align_fit(Dataset(data, {"tau": [[-2, -1], [0, -3], [-5, -4]]}), fit)


def test_another_familys_slopes_are_no_truth_and_the_default_model_is_refused():
    truth = {"alpha": ALPHA, "gamma": DELTA, "theta": THETA, "rho": 0.45}
    assert_exact(*score(truth, perfect_fit()), 1)
    with pytest.raises(InputError, match="Their truth has `gamma`"):
        score(truth, perfect_fit(model_named=False))


def test_an_own_estimators_arrays_are_turned_too():
    delta = DELTA * FLIP.repeat(3)
    estimates = {"delta": pd.Series(delta, ITEMS).iloc[::-1], "rho": -0.45, "theta": THETA * FLIP}
    draws = {"delta": np.tile(delta, (2, 5, 1))}
    aligned, truth = score(TRUTH, Estimation(estimates | {"other": [1, 2]}, draws=draws))
    found = aligned.estimates
    assert [found[f"delta[{i}]"].value for i in range(1, 7)] == DELTA.tolist()
    assert [truth[f"delta[{i}]"] for i in range(1, 7)] == DELTA.tolist()
    assert found["rho"].value == truth["rho"] == 0.45 and found["other"] == [1, 2]
    assert [found[f"theta[7,{trait}]"].value for trait in (1, 2)] == truth["theta"][6].tolist()
    assert (aligned.draws["delta"] == DELTA).all()


def test_an_own_estimator_of_an_unknown_model_is_left_alone():
    estimation, truth = Estimation({"delta": -DELTA}), {"delta": DELTA}
    aligned, returned = score(truth, estimation)
    assert aligned is estimation and returned is truth


@pytest.mark.parametrize("made", ["cmggum", *OGIVES])
@pytest.mark.parametrize("keep_align", [True, False])
def test_simulate_is_the_built_in_generator_for_every_fitted_model(made, keep_align):
    settings = {"model": made, "persons": 30, "items_per_trait": [3, 4, 3], "categories": 2}
    settings |= {"correlation": 0.4, "first_slope": 2}
    built_in, dataset = plugins.cmggum(streams(), **settings), simulate(streams(), **settings)
    assert (dataset.data.values == built_in.data.values).all()
    dataset = dataset if keep_align else Dataset(dataset.data, dataset.truth)
    methods = [{"model": model} for model in ("cmggum", *OGIVES)]
    for options in [*methods, {"identification": "marker"}]:
        model, rng = build_model(dataset.data.structure, **options), np.random.default_rng(0)
        estimates = {name: Estimate(rng.normal()) for name in columns_of(model).names}
        detail = Detail(model, rng.normal(size=(30, len(model.abilities))))
        fit = Estimation(estimates, scale=model.identification, detail=detail)
        (found, truth), (expected, true) = dataset.data.align_fit(dataset, fit), built_in.align(fit)
        assert truth == pytest.approx(true)
        assert {name: e.value for name, e in found.estimates.items()} == pytest.approx(
            {name: e.value for name, e in expected.estimates.items()}, nan_ok=True
        )


@pytest.mark.parametrize("made", ["cmggum", *OGIVES])
def test_simulate_is_the_built_in_generator_for_an_own_estimator(made):
    settings = {"model": made, "persons": 30, "traits": 2, "correlation": 0.4, "first_slope": 2}
    dataset, fit = simulate(streams(), **settings), Estimation({}, scale="marker")
    truth = dataset.data.align_fit(dataset, fit)[1]
    expected = plugins.cmggum(streams(), **settings).align(fit)[1]
    assert {name: truth[name] for name in expected} == pytest.approx(expected)


def test_a_correlation_that_is_merely_assumed_is_no_truth():
    truth = {"alpha": ALPHA, "gamma": DELTA, "alpha0": ALPHA}
    assert "rho[A,B]" not in score(truth, Estimation({"rho[A,B]": 0.3}))[1]


def test_an_unfolding_fit_of_ability_items_needs_the_traits_to_orient_a_correlation():
    with pytest.raises(InputError, match="which way an unfolding trait runs"):
        score({"alpha": ALPHA, "gamma": DELTA, "rho": 0.45}, perfect_fit())


def test_edits_to_a_simulated_data_set_count():
    dataset = simulate(streams(), persons=50, items_per_trait=3)
    detail = Detail(build_model(dataset.data.structure), dataset.truth["theta"][:20])
    fit = Estimation({}, scale="unit-variance", detail=detail)
    fewer = replace(dataset, data=Responses(dataset.data.values[:20], dataset.data.structure))
    with pytest.raises(InputError, match=r"20 × 1"):
        fewer.data.align_fit(fewer, fit)
    edits = {"delta[2]": 9.0, "mine": 1.0, "theta": dataset.truth["theta"][:20]}
    edited = replace(fewer, truth=dataset.truth | edits)
    aligned, truth = edited.data.align_fit(edited, fit)
    assert (truth["delta[2]"], truth["mine"]) == (9, 1)
    assert aligned.estimates["person_rmse[1]"].value == 0


def test_given_traits_make_the_answers():
    persons, theta = 20_000, [-1.0, 0.5]
    items = {"model": "ogive-multi-unidimensional", "slopes": 1.5, "intercepts": 0.2}
    dataset = simulate(streams(), np.tile(theta, (persons, 1)), items_per_trait=1, **items)
    for right, ability in zip(dataset.data.values.sum(0), theta, strict=True):
        expected = stats.norm.cdf(1.5 * ability - 0.2)
        assert stats.binomtest(int(right), persons, expected).pvalue > 1e-7


def test_given_traits_have_only_the_population_that_is_stated():
    def of_traits(**settings):
        truth = simulate(streams(), THETA, **settings).truth
        return {name: v for name, v in truth.items() if name.startswith(("rho", "sigma"))}

    assert of_traits() == {}
    assert of_traits(correlation=0.45) == {"rho[1,2]": 0.45}
    assert of_traits(covariance=[[4, 1], [1, 1]])["sigma[1,1]"] == 4


@pytest.mark.parametrize(
    ("theta", "settings", "words"),
    [
        (THETA, {"persons": 50}, "400 rows"),
        (THETA, {"traits": 3}, "2 columns, but this model and test need 3"),
        (THETA, {"model": "ogive-additive", "traits": 2}, "general ability last"),
        (THETA, {"model": "ogive-unidimensional"}, "need 1"),
        (THETA, {"population": "skewed"}, "cannot be drawn"),
        (THETA * np.nan, {}, "finite"),
        (None, {"persons": 50, "correlation": 0.5}, "One trait has no correlation"),
    ],
)
def test_simulate_refuses_settings_that_do_not_fit(theta, settings, words):
    with pytest.raises(InputError, match=words):
        simulate(streams(), theta, **settings)

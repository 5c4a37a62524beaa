"""Person recovery, and the estimators that take the items as known."""

from types import SimpleNamespace

import numpy as np
import pytest

import simstudy
from simstudy import Dataset, Estimation, InputError, irt
from simstudy.irt import plugins
from simstudy.irt.build import build_model
from simstudy.irt.known_items.adaptive import AdaptiveOptions
from simstudy.irt.truth.alignment import Detail


def outcomes(estimator, dataset, **options):
    fit = estimator(estimator.given(dataset, options), np.random.default_rng(0), **options)
    return {k: e.value for k, e in dataset.data.align_fit(dataset, fit)[0].estimates.items()}


def test_recovery_is_recorded_overall_by_bin_and_by_style(simulate):
    dataset = simulate(persons=400, careless=0.25)
    _, _, theta, _, styles = dataset.align.__self__.truth
    scores = 0.5 * theta + (styles == "careless")[:, None]
    model = build_model(dataset.data.structure)
    detail = Detail(model, -scores, score_sd=0.3, level=0.9)  # which faces the other way
    found = {
        k: e.value for k, e in dataset.align(Estimation({}, detail=detail))[0].estimates.items()
    }
    errors = (scores - theta)[:, 0]
    assert found["person_bias[1]"] == pytest.approx(errors.mean())
    assert found["person_coverage[1]"] == np.mean(np.abs(errors) < 1.645 * 0.3)
    assert found["bias_by_theta[1,theta=0.5]"] == pytest.approx(
        errors[np.abs(theta[:, 0] - 0.5) < 0.25].mean()
    )
    assert found["rmse_by_theta[1,theta=-2]"] == pytest.approx(
        np.sqrt(np.mean(errors[theta[:, 0] < -1.75] ** 2))
    )
    assert found["careless_bias[1]"] == pytest.approx(errors[styles == "careless"].mean())
    assert found["attentive_bias[1]"] == pytest.approx(errors[styles != "careless"].mean())


def test_the_curves_error_is_that_of_the_expected_answers(simulate):
    dataset = simulate(persons=300, model="2pl", items_per_trait=3, slopes=1, locations=0)
    parameters, _, theta, *_ = dataset.align.__self__.truth
    fitted = parameters.map(np.copy)
    fitted.items[1, 0] = 1
    detail = Detail(build_model(dataset.data.structure, "2pl"), None, curves=fitted)
    found = dataset.align(Estimation({}, detail=detail))[0].estimates
    worst = np.sqrt(np.mean((1 / (1 + np.exp(1 - theta)) - 1 / (1 + np.exp(-theta))) ** 2))
    assert found["worst_curve_rmse"].value == pytest.approx(worst)
    assert found["curve_rmse"].value == pytest.approx(worst / np.sqrt(3))


@pytest.mark.parametrize("options", [{}, {"groups": False}, {"covariates": False}])
def test_scores_from_the_true_items_are_calibrated(simulate, options):
    """A posterior mean is unbiased over persons, and its error variance is the posterior's."""
    persons, groups = 20_000, {"a": {}, "b": {"mean": 0.6}}
    dataset = simulate(persons=persons, items_per_trait=5, groups=groups, covariates={"age": 0.8})
    found = outcomes(plugins.score, dataset, **options)
    assert abs(found["person_bias[1]"]) < 4.5 * found["person_rmse[1]"] / np.sqrt(persons)
    assert found["true_reliability[1]"] == pytest.approx(
        found["reliability[1]"], abs=4.5 / np.sqrt(persons)
    )


def test_an_adaptive_test_asks_what_a_plain_loop_would(simulate):
    dataset = simulate(persons=20, model="2pl", items_per_trait=25, missing=0.1)
    test = plugins.adaptive.given(dataset, {"length": 8})
    found, _ = AdaptiveOptions(length=8, target_se=0.5).administer(test, None)
    (a, b), theta = test.parameters.items, np.linspace(-7, 7, 1401)
    for answers, kept in zip(dataset.data.values, found.values, strict=True):
        posterior, asked = np.exp(-(theta**2) / 2), []
        while len(asked) < 8:
            mean = np.average(theta, weights=posterior)
            if np.average((theta - mean) ** 2, weights=posterior) <= 0.5**2:
                break
            information = (a / np.cosh(a * (mean - b) / 2)) ** 2 * (answers >= 0)
            information[asked] = 0
            asked.append(item := information.argmax())
            posterior /= 1 + np.exp((1 - 2 * answers[item]) * a[item] * (theta - b[item]))
        assert np.flatnonzero(kept >= 0).tolist() == sorted(asked)


def test_modal_scores_choose_the_next_item_at_the_mode(simulate, tmp_path):
    """Solving a steep item leaves about half a normal, with its mode at 0.4 and mean at 0.8."""
    bank = tmp_path / "bank.csv"
    bank.write_text("a,b\n8,0\n3,0.3\n3,0.9\n")
    dataset = simulate(persons=50, model="2pl", items=str(bank))
    test, solved = plugins.adaptive.given(dataset, {"length": 2}), dataset.data.values[:, 0] == 1
    for scores, second in ("map", 1), ("eap", 2):
        found, _ = AdaptiveOptions(length=2, scores=scores).administer(test, None)
        assert np.flatnonzero((found.values[solved] >= 0).any(0)).tolist() == [0, second]


def test_length_and_exposure_are_recorded(simulate):
    dataset = simulate(persons=200, items_per_trait=20, traits=2)
    found = outcomes(plugins.adaptive, dataset, length=5, exposure_by_item=True)
    rates = np.array([found[f"exposure[{item}]"] for item in range(1, 41)])
    assert found["test_length[1]"] == found["test_length[2]"] == 5
    assert rates.sum() == pytest.approx(10)
    assert (found["highest_exposure"], found["unused_items"]) == (1, np.mean(rates == 0))
    assert outcomes(plugins.adaptive, dataset, length=5, best_of=8)["highest_exposure"] < 1


def test_a_researchers_own_truth_serves_if_it_is_whole():
    streams = SimpleNamespace(fixed=np.random.default_rng(0), fresh=np.random.default_rng(1))
    made = irt.simulate(streams, persons=100, categories=[3, 4, 4], groups={"a": {}, "b": {}})
    by_hand = Dataset(made.data, {k: v for k, v in made.truth.items() if not k.startswith("dif")})
    assert outcomes(plugins.score, by_hand)["person_correlation[1]"] > 0.9
    del by_hand.truth["tau[2,1]"]
    with pytest.raises(InputError, match="must state every item"):
        plugins.score.validate({}, by_hand.data.outline_dataset(by_hand))


@pytest.mark.parametrize(
    ("options", "words"), [({}, "Say when a test ends"), ({"length": 16}, "only 15 items")]
)
def test_a_test_that_cannot_end_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        plugins.adaptive.validate(options, plugins.cmggum.validate({"persons": 100}))


def test_a_study_stores_as_much_for_any_sample_and_draws_the_bins(tmp_path):
    study = simstudy.Study(
        seed=1,
        replications=3,
        data={"generator": "cmggum"},
        factors={"persons": [300, 3000]},
        methods={"known": {"estimator": "score"}},
    )
    results = simstudy.run(study, tmp_path, workers=1, report=False, quiet=True)
    assert results.estimates.groupby("persons").size().nunique() == 1
    (line, *_), *_ = (ax.lines for ax in results.figure("profiles").axes)
    table = results.estimates.query("persons == 300 and parameter == 'bias_by_theta[1,theta=-2]'")
    assert line.get_ydata()[0] == pytest.approx(table["estimate"].mean())

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

from simstudy import Estimate, Estimation, InputError
from simstudy.irt import MISSING, plugins
from simstudy.irt.build import build_model
from simstudy.irt.generation.shapes import Shape, draw_persons
from simstudy.irt.io.item_files import record_of
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.parameters import Parameters
from simstudy.irt.truth.alignment import Detail


def values(dataset, prefix):
    return np.array([v for name, v in dataset.truth.items() if name.startswith(prefix)])


def test_items_are_fixed_across_replications_and_conditions_and_persons_are_fresh(simulate):
    one = simulate(traits=3, correlation=0.03)
    other = simulate(fresh=1, traits=3, correlation=0.9, persons=60)
    for prefix in ("alpha", "delta", "tau"):
        assert (values(one, prefix) == values(other, prefix)).all()
    assert (one.data.values != other.data.values[:50]).any()
    assert [one.truth[f"alpha[{i}]"] for i in (1, 16, 31)] == [1, 1, 1]


def test_item_sets_and_redrawing_change_the_items(simulate):
    sets = [simulate(), simulate(item_set=2), simulate(redraw_items=True)]
    sets.append(simulate(fresh=1, redraw_items=True))
    assert len({dataset.truth["delta[1]"] for dataset in sets}) == 4
    steeper = simulate(slopes={"distribution": "uniform", "low": 2, "high": 3})
    assert (values(steeper, "delta") == values(sets[0], "delta")).all()


def test_items_follow_the_papers_distributions(simulate):
    dataset = simulate(items_per_trait=2000)
    thresholds = values(dataset, "tau").reshape(3, -1)
    for draws, expected in [
        (values(dataset, "alpha")[1:], stats.lognorm(0.5)),
        (values(dataset, "delta"), stats.uniform(-2, 4)),
        *zip(thresholds, (stats.norm(m, 0.2) for m in (-2, -1, -0.5)), strict=True),
    ]:
        assert stats.kstest(draws, expected.cdf).pvalue > 1e-4


def test_answer_frequencies_match_the_textbook_formula(simulate):
    persons, counts = 40_000, [2, 11, 5]
    dataset = simulate(persons=persons, items_per_trait=3, categories=counts)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    for item, count in enumerate(counts, 1):
        alpha, delta = dataset.truth[f"alpha[{item}]"], dataset.truth[f"delta[{item}]"]
        sums = np.cumsum([0, *values(dataset, f"tau[{item},")])[:, None]
        z = np.arange(count)[:, None]
        terms = sum(np.exp(alpha * (w * (nodes - delta) - sums)) for w in (z, 2 * count - 1 - z))
        expected = terms / terms.sum(0) @ weights
        observed = np.bincount(dataset.data.values[:, item - 1], minlength=count)
        assert stats.chisquare(observed, expected / expected.sum() * persons).pvalue > 1e-4


@pytest.mark.parametrize(
    ("shape", "skewness", "kurtosis"),
    [("normal", 0, 0), ("skewed", 1, 1.5), ("bimodal", 0, -2 * 0.85**4), ("heavy-tailed", 0, None)],
)
def test_populations_have_the_given_covariance_and_their_shape(shape, skewness, kurtosis):
    sigma = np.array([[2.0, -0.9], [-0.9, 0.7]])
    theta = draw_persons(np.random.default_rng(0), 200_000, sigma, Shape(shape))
    first = theta[:, 0] / np.sqrt(2)
    checks = [(theta[:, 0], 0), (theta[:, 0] * theta[:, 1], -0.9), (theta[:, 1] ** 2, 0.7)]
    if kurtosis is None:
        checks.append((np.abs(first) > 3, 2 * stats.t(5).sf(3 * np.sqrt(5 / 3))))
    else:
        checks += [(first**3, skewness), (first**4, 3 + kurtosis)]
    for terms, expected in checks:
        assert abs(terms.mean() - expected) < 4 * stats.sem(terms)


def test_missing_answers_booklets_and_careless_responders(simulate):
    base = {"persons": 2000, "traits": 2, "items_per_trait": [6, 9]}
    complete = simulate(**base).data.values
    gaps = simulate(**base, missing=0.2).data.values == MISSING
    assert abs(gaps.mean() - 0.2) < 4 * np.sqrt(0.16 / gaps.size)
    answered = simulate(**base, booklets={"blocks": 3, "answered": 2}).data.values != MISSING
    assert (answered[:, :6].sum(1) == 4).all() and (answered[:, 6:].sum(1) == 6).all()
    assert (answered.T.astype(int) @ answered > 0).all()  # every pair of items is linked
    changed = (simulate(**base, careless=0.1).data.values != complete).any(1)
    assert changed.sum() == 200


def test_correlations_follow_the_upper_triangle_row_by_row(simulate):
    truth = simulate(traits=4, correlation=[0.1, 0.2, 0.3, 0.4, 0.5, 0.6]).truth
    assert [truth[f"rho[{p}]"] for p in ("1,2", "1,4", "2,3", "3,4")] == [0.1, 0.3, 0.4, 0.6]


def test_align_turns_estimates_intervals_and_covariances_towards_the_truth(simulate):
    dataset = simulate(traits=2, items_per_trait=3, correlation=0.5)
    mirrored = {"delta[4]", "delta[5]", "delta[6]", "rho[1,2]", "sigma[1,2]"}
    estimates = {
        name: Estimate(-v, 1, -v - 2, -v + 1) if name in mirrored else Estimate(v, 1, v - 1, v + 2)
        for name, v in dataset.truth.items()
    }
    aligned, truth = dataset.align(Estimation(estimates))
    for name, estimate in aligned.estimates.items():
        expected = truth[name] + np.array([0, -1, 2])
        np.testing.assert_allclose([estimate.value, estimate.lower, estimate.upper], expected)
    from_array, _ = dataset.align(Estimation({"delta": -values(dataset, "delta")}))
    assert from_array.estimates["delta[2]"].value == truth["delta[2]"]


def test_align_puts_the_truth_on_the_methods_scale(simulate):
    settings = {"slopes": [2, 3, 1], "locations": [-1, 0, 1], "thresholds": [-3, -2, -1]}
    dataset = simulate(items_per_trait=3, covariance=[[4.0]], **settings)
    names = ["alpha[2]", "delta[3]", "tau[1,1]", "sigma[1,1]"]
    for options, expected in [
        ({}, [6, 0.5, -1.5, 1]),
        ({"identification": "marker"}, [1.5, 2, -6, 16]),
        ({"fixed_slopes": {"2": 1.0}}, [1, 3, -9, 36]),
    ]:
        model = build_model(dataset.data.structure, **options)
        _, truth = dataset.align(
            Estimation({}, scale=model.identification, detail=Detail(model, None))
        )
        np.testing.assert_allclose([truth[name] for name in names], expected)


def test_traits_that_share_items_are_rescaled_together(simulate):
    vectors = [[1, 0, 0]] * 2 + [[1, 1, 0]] + [[0, 1, 0]] * 2 + [[0, 0, 1]] * 3
    dataset = simulate(design_vectors=vectors, slopes=2, covariance=np.diag([4, 4, 9]).tolist())
    for scale, expected in [("unit-variance", [4, 4, 6, 1]), ("marker", [1, 1, 1, 16])]:
        truth = dataset.align(Estimation({}, scale=scale))[1]
        names = ["alpha[3]", "alpha[5]", "alpha[8]", "sigma[2,2]"]
        np.testing.assert_allclose([truth[name] for name in names], expected)


@pytest.mark.parametrize(("made", "fitted"), [(True, False), (False, True), (True, True)])
def test_another_familys_fit_is_turned_and_scaled_by_its_scores(simulate, made, fitted):
    dataset = simulate(model=replace(GGUM, unfolding=made), traits=2, correlation=0.5)
    model = build_model(dataset.data.structure, identification="marker")
    model = replace(
        model,
        family=replace(GGUM, name="other", log_weights=partial(GGUM.log_weights), unfolding=fitted),
    )
    detail = Detail(model, dataset.align.__self__.truth.theta * [3, -2], np.array([3, 2]))
    estimates = {"rho[1,2]": Estimate(-0.5), "delta[16]": Estimate(1.0)}
    aligned, truth = dataset.align(Estimation(estimates, scale="marker", detail=detail))
    found = {name: estimate.value for name, estimate in aligned.estimates.items()}
    assert truth == {"rho[1,2]": found["rho[1,2]"]}
    assert found["delta[16]"] == (-1 if fitted else 1)
    assert [found["person_rmse[1]"], found["person_rmse[2]"]] == pytest.approx([0, 0])


@pytest.mark.parametrize(
    ("settings", "key", "words"),
    [
        ({"persns": 5}, "persns", "Did you mean `persons`"),
        ({"persons": -5}, "persons", "greater than"),
        ({"persons": 10.5}, "persons", "integer"),
        ({"traits": 13}, "traits", "12"),
        ({"categories": 12}, "categories", "11"),
        ({"categories": [3, 4]}, "categories", "15 items"),
        ({"traits": 3, "items_per_trait": [4, 5]}, "items_per_trait", "one for each trait"),
        ({"traits": 3, "correlation": [0.9, 0.9, -0.9]}, "correlation", "not positive definite"),
        ({"traits": 3, "correlation": [0.5, 0.5]}, "correlation", "upper triangle"),
        ({"correlation": [0.6, 0.7, 0.8]}, "correlation", "`traits` = 1"),
        ({"traits": 2, "correlation": 1}, "correlation", "between"),
        ({"traits": 2, "covariance": [[1, 0.2], [0.3, 1]]}, "covariance", "symmetric"),
        ({"covariance": [[1.0]], "correlation": 0.2}, "correlation", "Remove one"),
        ({"slopes": {"distribution": "normal", "sd": 1}}, "slopes", "positive"),
        ({"locations": {"distribution": "normal", "variance": 1}}, "locations", "`sd`"),
        ({"locations": [0, 1]}, "locations", "15 items"),
        ({"thresholds": [-2, -1]}, "thresholds", "one for each"),
        ({"missing": 20}, "missing", "less than 1"),
        ({"booklets": {"blocks": 20, "answered": 2}}, "booklets", "shortest"),
        ({"design_vectors": [[1, 0], [0, 0]]}, "design_vectors", "not 0"),
        ({"persons": 1_000_000, "items_per_trait": 2000}, "persons", "exceeds"),
    ],
)
def test_bad_settings_are_refused_with_their_key(settings, key, words):
    with pytest.raises(InputError, match=words) as caught:
        plugins.cmggum.validate({"persons": 100, **settings})
    assert caught.value.key == key


@pytest.mark.parametrize("correlation", [None, 0.5, "uniform"])
def test_a_saved_fit_keeps_its_variances_at_any_correlation(simulate, tmp_path, correlation):
    structure = simulate(traits=2, items_per_trait=3, categories=2).data.structure
    bank = Parameters(GGUM, structure, np.ones((3, 6)), np.diag([4.0, 0.25]))
    (tmp_path / "fit.json").write_text(json.dumps(record_of(bank)))
    truth = simulate(items=tmp_path, correlation=correlation).truth
    assert [truth["sigma[1,1]"], truth["sigma[2,2]"]] == pytest.approx([4, 0.25])


def test_arrays_serve_as_lists(simulate):
    dataset = simulate(locations=np.linspace(-2, 2, 15), categories=np.array([3, 4, 5]))
    assert values(dataset, "delta").tolist() == np.linspace(-2, 2, 15).tolist()

"""The five ability models: probabilities, simulated answers, truths and refusals."""

import json
import re
import tomllib
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import special, stats

from scripts.support.ability_tests import OGIVES, simulate
from simstudy import Estimation, InputError, Study
from simstudy.irt import Responses, plugins
from simstudy.irt.build import build_model, options_for
from simstudy.irt.io.item_files import record_of
from simstudy.irt.items.family import Roles
from simstudy.irt.items.ogive import ADDITIVE, OGIVE, log_odds
from simstudy.irt.naming import columns_of
from simstudy.irt.parameters import Parameters
from simstudy.irt.truth.alignment import Detail

UNI, MULTI, ADD, FIRST, SECOND = OGIVES
THREE = {"items_per_trait": [3, 4, 3]}


def plan(folder, generator, settings=""):
    (folder / "design.toml").write_text(
        f'seed = 1\nreplications = 1\n[data]\ngenerator = "{generator}"\npersons = 50\n'
        f'traits = 2\n{settings}\n[methods.only]\nmodel = "{MULTI}"\n'
    )
    return Study.from_file(folder / "design.toml").plan()


def from_saved(folder, saved, model, converged=True, **settings):
    """Data from a saved fit whose two subtests correlate at 0.8."""
    structure = simulate(0, MULTI, persons=10).data.structure
    covariance = {
        MULTI: [[1, 0.8], [0.8, 1]],
        FIRST: [[5, 4, 2], [4, 5, 2], [2, 2, 1]],
        SECOND: [[1, 0.8, 3.4], [0.8, 1, 3.8], [3.4, 3.8, 14.8]],
    }[saved]
    record = record_of(Parameters(OGIVE, structure, np.ones((2, 41)), np.array(covariance, float)))
    record |= {"model": saved, "options": {"weights": [1, 3] if saved == SECOND else None}}
    (folder / "fit.json").write_text(json.dumps(record | {"converged": converged}))
    streams = SimpleNamespace(fixed=np.random.default_rng(0), fresh=np.random.default_rng(1))
    return plugins.ogive(streams, model=model, persons=20, items=folder, **settings)


def truth_for(dataset, model, **options):
    model = build_model(dataset.data.structure, model, **options)
    estimation = Estimation({}, scale=model.identification, detail=Detail(model, None))
    return dataset.align(estimation)[1], model


def latent_moments(truth, structure, traits):
    """Thresholds and correlations of the normal responses, which settle the answers' law."""
    alpha, gamma, alpha0 = (
        np.array([truth.get(f"{name}[{item}]", 0) for item in structure.items])
        for name in ("alpha", "gamma", "alpha0")
    )
    covariance = np.eye(traits + 1)
    for a in range(traits):
        covariance[a, -1] = covariance[-1, a] = truth.get(f"rho[{a + 1},general]", 0)
        for b in range(a):
            given = truth.get(f"rho[{b + 1},{a + 1}]", covariance[a, -1] * covariance[b, -1])
            covariance[a, b] = covariance[b, a] = given
    beta = np.array([truth.get(f"beta[{a + 1}]", 0) for a in range(traits)])
    home = np.eye(traits)[structure.home if traits > 1 else 0 * structure.home] * np.hypot(1, beta)
    weights = np.c_[alpha[:, None] * home, alpha0]
    total = weights @ covariance @ weights.T + np.eye(len(alpha))
    sd = np.sqrt(total.diagonal())
    return gamma / sd, total / np.outer(sd, sd)


def test_log_odds_and_their_gradient_are_right_far_into_both_tails():
    eta = np.linspace(-60, 60, 481)
    exact = special.log_ndtr(eta) - special.log_ndtr(-eta)
    slope = np.exp(stats.norm.logpdf(eta) - special.log_ndtr(eta) - special.log_ndtr(-eta))
    assert log_odds(eta) == pytest.approx(exact, abs=1e-12)
    assert log_odds(eta.astype(np.float32)) == pytest.approx(exact, rel=2e-6, abs=5e-6)
    found = jax.vmap(jax.grad(log_odds))(jax.numpy.asarray(eta))
    assert np.array(found) == pytest.approx(slope, rel=1e-4)


def test_probabilities_follow_the_formula_and_survive_a_change_of_scale():
    theta, two = np.linspace(-2, 2, 5), np.array([2])
    items = np.array([[1.3], [0.4], [0.7]])
    found = ADDITIVE.probabilities(theta, items, two, general=0.5)[1]
    assert found == pytest.approx(stats.norm.cdf(1.3 * theta + 0.7 * 0.5 - 0.4))
    roles = Roles(OGIVE.rows(2))
    moved = roles.constrain(roles.rescale(roles.unconstrain(items[:2]), 0.6, np.log(2)))
    after = OGIVE.probabilities((theta - 0.6) * 2, moved, two)[1]
    assert after == pytest.approx(stats.norm.cdf(1.3 * theta - 0.4))


@pytest.mark.parametrize("model", OGIVES)
def test_simulated_pairs_of_answers_have_the_models_probabilities(model):
    settings = {"loadings": [0.5, 1, 2], "general_correlations": [0.4, -0.3, 0], **THREE}
    dataset = simulate(1, model, persons=100_000, **settings)
    thresholds, correlation = latent_moments(dataset.truth, dataset.data.structure, 3)
    for pair in ([0, 1], [0, 4], [5, 9], [8, 9]):
        matrix = correlation[np.ix_(pair, pair)]
        p = stats.multivariate_normal(cov=matrix).cdf(-thresholds[pair])
        found = dataset.data.values[:, pair].all(1).mean()
        assert abs(found - p) < 4 * np.sqrt(p * (1 - p) / 100_000)


@pytest.mark.parametrize(
    ("generating", "fitted", "settings"),
    [
        *((model, model, {}) for model in OGIVES),
        (UNI, MULTI, {}),
        (UNI, ADD, {}),
        (MULTI, FIRST, {}),
        (MULTI, FIRST, {"correlation": [0.5, 0.6, 0.7], **THREE}),
        (FIRST, FIRST, {"loadings": [0.5, 2]}),
        (FIRST, SECOND, {"loadings": [0.5, 2]}),
        (FIRST, ADD, {"loadings": [0.5, 1, 2], **THREE}),
        (ADD, ADD, {"general_correlations": 0.4}),
    ],
)
def test_a_model_that_contains_the_generating_one_gets_an_equivalent_truth(
    generating, fitted, settings
):
    dataset = simulate(2, generating, persons=20, **settings)
    truth, model = truth_for(dataset, fitted)
    structure = dataset.data.structure
    assert tuple(truth) == columns_of(model).names
    found = latent_moments(truth, structure, model.traits)
    expected = latent_moments(dataset.truth, structure, len(structure.traits))
    for one, other in zip(found, expected, strict=True):
        assert one == pytest.approx(other)


@pytest.mark.parametrize(
    ("generating", "fitted", "settings", "left"),
    [
        (MULTI, UNI, {}, set()),
        (ADD, MULTI, {}, set()),
        (ADD, "cmggum", {}, set()),
        (MULTI, FIRST, {"correlation": -0.3}, set()),
        (MULTI, FIRST, {"correlation": [0.7, 0.7, 0.1], **THREE}, set()),
        (MULTI, ADD, {}, {"gamma"}),
        (UNI, FIRST, {}, {"gamma"}),
        ("cmggum", SECOND, {"categories": 2, "loadings": None}, {"rho"}),
    ],
)
def test_what_a_fitted_model_cannot_recover_has_no_truth(generating, fitted, settings, left):
    truth, _ = truth_for(simulate(3, generating, persons=20, **settings), fitted)
    assert {name.split("[")[0] for name in truth} == left


def test_the_true_abilities_are_recovered_exactly_on_the_fitted_scale():
    dataset = simulate(4, FIRST, persons=50, loadings=2)
    model = build_model(dataset.data.structure, SECOND, weights=[1, 3])
    specific = dataset.align.__self__.truth.theta[:, :2] / np.sqrt(5)
    detail = Detail(model, np.c_[specific, specific @ [1, 3]])
    estimates = dataset.align(Estimation({}, detail=detail))[0].estimates
    for ability in ("1", "2", "general"):
        assert estimates[f"person_rmse[{ability}]"].value == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("generating", [FIRST, ADD])
def test_a_general_ability_is_no_truth_in_a_markers_unknown_unit(generating):
    dataset = simulate(4, generating, persons=20)
    model = build_model(dataset.data.structure, UNI, identification="marker")
    fit = Estimation({}, scale="marker", detail=Detail(model, np.arange(20.0)[:, None]))
    with pytest.warns(UserWarning, match="no person_rmse"):
        assert not dataset.align(fit)[0].estimates


@pytest.mark.parametrize("generating", [*OGIVES, "cmggum"])
@pytest.mark.parametrize("fitted", [*OGIVES, "cmggum"])
def test_every_fitted_ability_is_compared_with_its_truth_or_named(generating, fitted):
    settings = {"categories": 2, "loadings": None} if generating == "cmggum" else {}
    dataset = simulate(4, generating, persons=20, items_per_trait=[3, 3], **settings)
    model = build_model(dataset.data.structure, fitted)
    detail = Detail(model, np.random.default_rng(0).normal(size=(20, len(model.abilities))))
    with warnings.catch_warnings(record=True, action="always") as caught:
        dataset.align(Estimation({}, detail=detail._replace(recovery=False)))
        assert not caught
        estimates = dataset.align(Estimation({}, detail=detail))[0].estimates
    text = " ".join(str(warning.message) for warning in caught)
    for ability in model.abilities:
        assert (f"person_rmse[{ability}]" in estimates) != (f"`{ability}`" in text)
    assert not (generating == fitted and caught)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"categories": 3}, {}, "item 1 has 3 categories"),
        ({"model": "cmggum"}, {"model": UNI}, "item 1 has 4 categories"),
        ({"model": "cmggum", "loadings": 1}, {}, "no loadings"),
        ({"model": ADD, "items_per_trait": 9}, {}, "two or more subtests"),
        ({"model": FIRST, "loadings": [1, 2, 3]}, {}, "each of the 2 traits"),
        ({"model": ADD, "general_correlations": 1}, {}, "between −1 and 1"),
        ({"loadings": [1, 2, 3]}, {}, "each of the 2 traits"),
        ({"weights": [1, 2, 3]}, {}, "each of the 2 traits"),
        ({"general_correlations": [0.1]}, {}, "each of the 2 traits"),
        ({"general_slopes": [1, 2]}, {}, "2 entries are listed for 9 items"),
        ({"model": FIRST, "correlation": -0.3}, {}, "cannot have this correlation"),
        ({"model": FIRST, "correlation": "uniform"}, {}, "cannot have this correlation"),
        ({"model": FIRST, "correlation": [0.3, 0.4, 0.5], **THREE}, {}, "or set `loadings`"),
        ({"model": FIRST, "covariance": [[1, 0.3], [0.3, 1]]}, {}, "cannot have this covariance"),
        ({}, {"model": SECOND, "weights": [0, 0]}, "at least one above 0"),
        ({}, {"model": MULTI, "weights": [1, 2]}, "Only `ogive-hierarchical-2`"),
        ({}, {"model": FIRST, "identification": "marker"}, "Remove `identification`"),
        ({}, {"model": FIRST, "priors": {"beta": {"distribution": "normal", "sd": 1}}}, "positive"),
    ],
)
def test_mistakes_are_refused_before_any_work(settings, options, message):
    with pytest.raises(InputError, match=message):
        usual = {"model": UNI, "persons": 50, "items_per_trait": [4, 5]}
        plugins.gibbs.validate(options, plugins.ogive.validate(usual | settings))


def test_the_generator_assumes_no_model(tmp_path):
    with pytest.raises(InputError, match="which model generates"):
        plan(tmp_path, "ogive", "correlation = 0.3")


@pytest.mark.parametrize("model", OGIVES)
def test_a_models_name_is_a_generator_that_refuses_other_models_settings(tmp_path, model):
    plan(tmp_path, model)
    users = {
        "correlation": (MULTI, FIRST, SECOND),
        "loadings": (FIRST,),
        "weights": (SECOND,),
        "general_slopes": (ADD,),
        "general_correlations": (ADD,),
    }
    for key, models in users.items():
        plan(tmp_path, "ogive", f'model = "{model}"\n{key} = 0.3')
        if model in models:
            plan(tmp_path, model, f"{key} = 0.3")
        else:
            with pytest.raises(InputError, match=f"`{model}` does not use `{key}`"):
                plan(tmp_path, model, f"{key} = 0.3")
    with pytest.raises(InputError, match="Remove `model`"):
        plan(tmp_path, model, 'model = "cmggum"')


@pytest.mark.parametrize(
    ("settings", "rho"),
    [
        ({"correlation": 0.3}, 0.3),
        ({"correlation": [0.6] * 3, **THREE}, 0.6),
        ({"correlation": 0}, 0),
        ({"correlation": None}, 0.5),
        ({"correlation": 0.3, "loadings": 2}, 0.8),
    ],
)
def test_hierarchical_1_has_the_stated_correlation_unless_loadings_are_given(settings, rho):
    dataset = simulate(6, FIRST, persons=10_000, **{"loadings": None} | settings)
    assert dataset.truth["rho[1,2]"] == pytest.approx(rho)
    found = np.corrcoef(dataset.align.__self__.truth.theta.T)[0, 1]
    assert abs(found - rho) < 4 * (1 - rho**2) / np.sqrt(10_000)


@pytest.mark.parametrize("saved", [MULTI, FIRST, SECOND])
@pytest.mark.parametrize("model", [UNI, MULTI, FIRST, SECOND])
def test_a_saved_fit_keeps_its_meaning_or_is_refused(tmp_path, saved, model):
    if model in (saved, MULTI, SECOND):
        truth, _ = truth_for(from_saved(tmp_path, saved, model), MULTI)
        assert truth["rho[1,2]"] == pytest.approx(0.8)
        assert truth["alpha[1]"] == pytest.approx(np.sqrt(5) if saved == FIRST else 1)
    else:
        with pytest.raises(InputError, match=f"saved fit is of `{saved}`"):
            from_saved(tmp_path, saved, model)


def test_a_saved_fits_loadings_do_not_hide_a_stated_covariance(tmp_path):
    with pytest.raises(InputError, match="cannot have this covariance"):
        from_saved(tmp_path, FIRST, FIRST, covariance=[[1, 0.3], [0.3, 1]])


def test_an_unconverged_fit_is_no_truth(tmp_path):
    with pytest.raises(InputError, match="has not converged"):
        from_saved(tmp_path, MULTI, MULTI, converged=False)


@pytest.mark.parametrize(("stated", "weights"), [(None, [1, 3]), ([2, 1], [2, 1])])
def test_a_saved_composite_keeps_its_weights_unless_others_are_given(tmp_path, stated, weights):
    theta = from_saved(tmp_path, SECOND, SECOND, weights=stated).align.__self__.truth.theta
    assert theta[:, 2] == pytest.approx(theta[:, :2] @ weights)


def test_free_general_correlations_leave_only_the_intercepts_a_truth():
    dataset = simulate(7, ADD, persons=20, general_correlations=0.4)
    truth, _ = truth_for(dataset, ADD, general_correlations=True)
    assert truth == {name: v for name, v in dataset.truth.items() if name.startswith("gamma")}


def test_map_refuses_a_general_ability_and_every_estimator_a_stray_answer():
    data = simulate(5, MULTI, persons=20).data
    with pytest.raises(InputError, match="`map` cannot fit"):
        plugins.marginal_map.validate({"model": ADD}, data.structure)
    values = data.values.copy()
    values[6, 2] = 2
    with pytest.raises(InputError, match="Person 7 has the answer 2 to item 3"):
        plugins.gibbs(Responses(values, data.structure), np.random.default_rng(0), model=MULTI)


def test_shared_options_go_to_the_models_that_take_them():
    options = {"weights": [1, 2], "priors": {"alpha0[1]": {}, "slope": {}}}
    assert options_for(UNI, OGIVES, options) == {"model": UNI, "priors": {"slope": {}}}
    assert options_for(UNI, [UNI, MULTI], options) == {"model": UNI, **options}


def test_the_manuals_design_is_valid():
    page = (Path(__file__).parents[3] / "docs" / "ogive.md").read_text()
    design = tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", page)[1])
    assert design["data"].pop("generator") == "ogive"
    for model in design["factors"]["model"]:
        outline = plugins.ogive.validate({"model": model, **design["data"]})
        for options in design["methods"].values():
            plugins.gibbs.validate(options, outline)

"""What every model must do. A new line in the catalogue is tested here without further ado."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from monte_carlo import confirmed
from scipy import stats
from scipy.special import expit
from two_classes import TwoClasses

from scripts.references.paper_priors import summarise, z_between
from simstudy import InputError
from simstudy.irt import MISSING, Pooled, Responses, catalogue, plugins
from simstudy.irt.background import Background
from simstudy.irt.build import build_model
from simstudy.irt.estimators.additive.fit import AdditiveSampler
from simstudy.irt.estimators.additive.items import AdditiveItems
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.grid import STEEPEST, Grid
from simstudy.irt.estimators.lattice import joint, moves, slides
from simstudy.irt.estimators.lattice.items import ItemInputs, ItemTarget
from simstudy.irt.estimators.lattice.sampler import LatticeSampler
from simstudy.irt.estimators.likelihood import response_function
from simstudy.irt.estimators.position import ItemState, Position, StandardPrior
from simstudy.irt.items.dif import by_group
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.invariance import check_roles
from simstudy.irt.items.ogive import OGIVE
from simstudy.irt.naming import columns_of, item_labels
from simstudy.irt.populations.base import CHOLESKY
from simstudy.irt.priors.pooling import Pools
from simstudy.mcmc.noise import Noise, draw_keys
from simstudy.mcmc.trees import select, stack

OUTSIDE = {
    "two-class-ggum": catalogue.Entry(GGUM, TwoClasses),
    "two-class-ogive": catalogue.Entry(OGIVE, TwoClasses),
}
GROUPS = {"a": {}, "b": {"mean": 0.4, "sd": 1.2}}
# What any model can be extended by: its name, the generator's settings and the method's options.
EXTENSIONS = {
    "dif": (
        "ogive-multi-unidimensional",
        {"groups": GROUPS, "dif": {"items": [2], "location": 0.5, "slope": 0.3}},
        {"dif": "all"},
    ),
    "forms-and-covariates": (
        "cmggum",
        {
            "groups": GROUPS | {"b": GROUPS["b"] | {"items": [1, 2, 4, 5, 6]}},
            "covariates": {"age": 0.4},
            "dif": {"items": [2], "location": 0.5},
        },
        {"dif": [2], "identification": "marker"},
    ),
    "within-item": (
        "cmggum",
        {"design_vectors": [[1, 0]] * 3 + [[1, 0.6]] * 2 + [[0, 1]] * 3, "groups": GROUPS},
        {},
    ),
    "bifactor": (
        "2pl",
        {"design_vectors": [[1, 1, 0]] * 4 + [[1, 0, 0.5]] * 4, "correlation": 0},
        {},
    ),
}
ALWAYS = "cmggum", "graded", "ogive-hierarchical-1"  # the others compile too long for CI
GRID, CHAINS, PERSONS = Grid.of(32, 4.0), 400, 16


@pytest.fixture(params=[*catalogue.MODELS, *OUTSIDE])
def name(request, monkeypatch):
    plugins.gibbs.prepare("cpu")
    if request.param in OUTSIDE:
        monkeypatch.setitem(catalogue.MODELS, request.param, OUTSIDE[request.param])
    return request.param


@pytest.fixture(
    params=[
        pytest.param(each, marks=() if each in ALWAYS else pytest.mark.exhaustive)
        for each in (*catalogue.MODELS, *OUTSIDE, *EXTENSIONS)
    ]
)
def case(request, monkeypatch):
    plugins.gibbs.prepare("cpu")
    if request.param in OUTSIDE:
        monkeypatch.setitem(catalogue.MODELS, request.param, OUTSIDE[request.param])
    return EXTENSIONS.get(request.param, (request.param, {}, {}))


def generate(name, seed=0, **settings):
    """Two subtests of unequal length, with unequal numbers of categories where they may be."""
    family, population = catalogue.MODELS[name]
    usual = {"items_per_trait": [4, 2], "categories": 2 if family.binary else [3, 2]}
    if population.has_correlation_matrix:
        usual["correlation"] = 0.4
    if any(parameter.shared for parameter in family.parameters):
        usual["categories"] = 3
    if "design_vectors" in settings:
        usual["items_per_trait"] = settings["items_per_trait"] = None
    settings = {key: value for key, value in (usual | settings).items() if value is not None}
    streams = SimpleNamespace(fixed=np.random.default_rng(0), fresh=np.random.default_rng(seed))
    dataset = plugins.cmggum(streams, model=name, **{"persons": 50, **settings})
    return dataset, dataset.align.__self__.truth


def chances(truth):
    """(categories, items, persons), at the true abilities."""
    parameters, theta = truth.parameters, truth.theta.T
    home = parameters.structure.home
    return np.exp(parameters.log_probabilities(theta[home], general=theta[-1]))


def test_probabilities_sum_to_one_and_are_the_same_in_jax(name):
    dataset, truth = generate(name)
    structure, expected = dataset.data.structure, chances(truth)
    np.testing.assert_allclose(expected.sum(0), 1)
    lacking = np.arange(len(expected))[:, None] >= structure.categories
    assert (expected[lacking] < 1e-30).all()

    model, theta = build_model(structure, name), jax.numpy.array(truth.theta.T)
    items = model.roles.unconstrain(model.structure.to_slots(truth.parameters.items, 1))
    table = response_function(model).log_probabilities(
        jax.numpy.array(items), theta[: model.traits, None], theta[-1]
    )
    found = model.structure.from_slots(np.moveaxis(np.exp(table), -1, 1)).swapaxes(1, 2)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_simulated_answers_and_abilities_have_the_models_frequencies(name):
    dataset, truth = generate(name, persons=20_000)
    expected, theta = chances(truth), truth.theta
    chosen = np.arange(len(expected))[:, None, None] == dataset.data.values.T
    # Within each half of the first trait, so that a constant probability would not pass.
    z = [
        (chosen - expected)[..., half].sum(-1)
        / np.sqrt((expected * (1 - expected))[..., half].sum(-1) + 1e-9)
        for half in (theta[:, 0] > 0, theta[:, 0] <= 0)
    ]
    products = theta[:, :, None] * theta[:, None] - truth.parameters.covariance
    z += [moment.mean(0) / stats.sem(moment) for moment in (theta, products)]
    z = np.concatenate([np.ravel(scores) for scores in z])
    assert np.abs(z).max() < stats.norm.isf(1e-4 / len(z))


def test_another_origin_and_unit_change_no_probability(name):
    dataset, truth = generate(name)
    check_roles(truth.parameters.family, frozenset(dataset.data.structure.categories))
    rescaled = truth.rescaled(np.array([0.6, 2.5]))
    assert np.abs(rescaled.parameters.items - truth.parameters.items).max() > 0.1
    np.testing.assert_allclose(chances(rescaled), chances(truth), atol=1e-12)


def test_the_population_is_standard_and_turns_with_its_traits(name):
    model = build_model(generate(name)[0].data.structure, name)
    _, values, theta = from_the_prior(model, np.random.default_rng(0))
    components = model.population.components(values)
    weights = np.exp(components.log_weights)
    assert weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(weights @ components.means, 0, atol=1e-12)
    np.testing.assert_allclose(components.covariance.diagonal(), 1)
    np.testing.assert_array_equal(np.triu(components.cholesky, 1), 0)

    def density(values, theta):
        return sum(
            np.exp(log_weight) * stats.multivariate_normal(mean, factor @ factor.T).pdf(theta.T)
            for log_weight, mean, factor in zip(*model.population.components(values), strict=True)
        )

    if model.family.unfolding:
        signs = np.array([-1, 1])
        turned = density(model.population.reflected(values, signs), signs[:, None] * theta)
        np.testing.assert_allclose(turned, density(values, theta))


def pooled_items(model, rng):
    """Items and pools, drawn as the manual describes their priors."""
    pooling, shape = model.item_prior.pooling, model.free.shape
    pools = Pools(*map(rng.normal, pooling.mean, pooling.sd, strict=True))
    noise = np.exp(pools.log_spread)[..., None] * rng.standard_t(pooling.df[..., None], shape)
    items, row = np.zeros(shape), pooling.location
    if pooling.folds:
        positive = rng.random(shape[1:]) < expit(pools.lean)[:, None]
        distance = np.where(positive, *np.abs(pooling.centres(pools))[:, row, :, None]) + noise[row]
        on_its_side = rng.random(shape[1:]) < expit(4 * distance)
        items[row] = distance * np.where(positive == on_its_side, 1, -1)
    change = (noise - pooling.residuals(items, pools)) * ~pooling.folded[:, None, None]
    inverse = np.linalg.pinv(pooling.contrasts.transpose(2, 3, 0, 1))
    return items + np.einsum("tsab,bts->ats", inverse, change), pools


def background_of(model):
    """The first group has half of the persons."""
    structure = model.structure
    if not structure.has_background:
        return None
    groups = np.eye(structure.group_count).repeat(PERSONS // structure.group_count, 1)
    return Background(
        groups, np.tile(np.linspace(-1, 1.5, PERSONS), (len(structure.covariates or ()), 1))
    )


def uniform_correlations(traits, rng):
    """Those of this Wishart distribution are."""
    vectors = rng.normal(size=(traits, traits + 1))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T


def from_the_prior(model, rng):
    items, pools = pooled_items(model, rng)
    for cell in map(tuple, np.argwhere(model.free)):
        if not isinstance(prior := model.prior_table[cell], Pooled):
            value = prior.draw(rng, 1)[0]
            items[cell] = np.log(value) if model.roles.positive[cell[0]] else value
    population, values = model.population, {}
    for parameter, prior in zip(population.free_parameters, model.population_priors, strict=True):
        free = prior.draw(rng, parameter.free_values(model.traits))
        values[parameter.name] = np.resize(free, parameter.shape(model.traits))
    if population.free_correlations:
        values[CHOLESKY] = np.linalg.cholesky(uniform_correlations(model.traits, rng))
    if population.other_correlations:
        values["group_rho"] = uniform_correlations(model.traits, rng)[None]
    log_weights, means, cholesky = population.components(values)
    component = rng.choice(len(means), PERSONS, p=np.exp(log_weights))
    if background := background_of(model):
        component = background.groups.argmax(0)
    theta = (
        means[component]
        + (cholesky[component] @ rng.normal(size=(*means[component].shape, 1)))[..., 0]
    )
    if "effect" in values:
        theta += background.covariates.T @ values["effect"]
    zeros = np.zeros(model.traits)
    log_sd = rng.normal(size=model.traits) if model.marker else zeros
    state = StandardPrior.of(model).rescaled(ItemState(items, pools, zeros), zeros, -log_sd)
    return Position(state, values, theta.T)


def prior_positions(model, rng):
    """The lattice keeps to slopes that its grid can resolve."""
    positions = []
    while len(positions) < CHAINS:
        position = from_the_prior(model, rng)
        log_slopes = by_group(model.roles, position.state.items)[0]
        if log_slopes.max() < np.log(STEEPEST / GRID.spacing):
            positions.append(position)
    return jax.tree.map(lambda values: values.astype(np.float32), stack(positions))


def sampler_without_answers(model, rng):
    """After a short warm-up. A longer one would change nothing that is tested."""
    starts, data_sets = prior_positions(model, rng), CHAINS // 4
    if model.family.has_general_slope:
        signs = np.zeros((data_sets, len(model.structure.items), PERSONS))
        sampler = AdditiveSampler(model, signs, starts, rng.spawn(data_sets))
    else:
        answers = np.full((PERSONS, len(model.structure.items)), MISSING)
        background = background_of(model)
        persons = (background.groups.argmax(0), background.covariates.T) if background else ()
        nothing = Answers.of(
            [Responses(answers, model.structure, *persons)] * data_sets, model.roles.groups
        )
        by_chain = background and stack([background.padded(PERSONS)] * CHAINS)
        sampler = LatticeSampler(model, GRID, nothing, starts, draw_keys(rng, CHAINS), by_chain)
    for _ in range(12):
        sampler.sweep()
    sampler.sweeps += 300
    return sampler


def put(sampler, positions):
    if isinstance(sampler, LatticeSampler):
        sampler.position = positions
        return
    model = sampler.model
    items = model.roles.constrain(model.structure.from_slots(positions.state.items).swapaxes(0, 1))
    sampler.state = sampler.state._replace(items=AdditiveItems(*items), theta=positions.theta)


def free_values(model, positions):
    """(chains, values): all that a position holds, with two of its persons."""
    prior, rows = StandardPrior.of(model), []
    for chain in range(CHAINS):
        state, population, theta = select(positions, chain)
        items, pools, _ = prior.on_stated_scale(state)
        parts = [items[model.free], pools.flat()[model.item_prior.pooling.used.flat()]]
        parts += [prior.population.coordinates(population), theta[:, [0, -1]].ravel()]
        rows.append(np.concatenate([*parts, state.log_sd] if model.marker else parts))
    return np.array(rows)


@pytest.mark.slow
@confirmed
def test_without_answers_sweeps_leave_the_prior_as_it_is(case, trial):
    """With no likelihood to hide it, a wrong Jacobian in any move shifts some parameter."""
    name, settings, options = case
    structure = generate(name, items_per_trait=[3, 2, 1], **settings)[0].data.structure
    if name == catalogue.DEFAULT_MODEL and not settings:
        options = {"identification": "marker"}
    model, rng = build_model(structure, name, **options), trial.rng()
    sampler = sampler_without_answers(model, rng)
    before, after = [], []
    for _ in range(5 * trial.length):
        put(sampler, prior_positions(model, rng))
        before.append(free_values(model, sampler.position))
        for _ in range(4):
            sampler.sweep()
        after.append(free_values(model, jax.device_get(sampler.position)))
    before, after = np.vstack(before), np.vstack(after)
    assert (np.abs(after - before) > 1e-3).mean(0).min() > 0.1  # else the check would be blunt
    centre, spread = np.median(before, 0), stats.iqr(before, 0, scale="normal")
    before, after = (np.tanh((x - centre) / spread) for x in (before, after))
    changes = np.hstack([after - before, after**2 - before**2])
    trial.assert_standard_normal(changes.mean(0) / stats.sem(changes))


@confirmed
def test_without_answers_many_joint_slides_leave_the_prior_as_it_is(trial):
    """A few sweeps have too few of them to show a Jacobian whose power is wrong by one."""
    model, rng = build_model(generate("ggum")[0].data.structure, "ggum"), trial.rng()
    target = ItemTarget.of(model, GRID.nodes, StandardPrior.of(model))
    _, traits, slots = model.free.shape
    counts = [np.zeros((traits, slots, GRID.size), np.float32)] * 3
    inputs = ItemInputs(counts, {}, None, np.zeros((traits, slots)), np.True_)

    def slide(state, key):
        return slides.slide(target, inputs, state, None, Noise(key, normals=20, uniforms=40))

    run = jax.jit(jax.vmap(lambda state, keys: jax.lax.scan(slide, state, keys)[0]))
    changes = []
    for _ in range(2 * trial.length):
        start = prior_positions(model, rng)
        end = run(start.state, draw_keys(rng, CHAINS * 100).reshape(CHAINS, -1, 2))
        before, after = (
            np.tanh(free_values(model, start._replace(state=state))) for state in (start.state, end)
        )
        changes.append(np.hstack([after - before, after**2 - before**2]))
    changes = np.vstack(changes)
    moved = changes[:, np.abs(changes).max(0) > 1e-3]
    trial.assert_standard_normal(moved.mean(0) / stats.sem(moved))


def test_a_mixture_leaves_the_false_mode_where_its_classes_have_exchanged_labels(monkeypatch):
    monkeypatch.setitem(catalogue.MODELS, "mixture", OUTSIDE["two-class-ggum"])
    dataset, truth = generate("mixture", persons=1000)
    model = build_model(dataset.data.structure, "mixture")
    assert moves.sweep_for(model).joint[-1] is moves.EXCHANGE
    given, true = SimpleNamespace(prior=model.population_prior), truth.parameters.population

    def gap_after_a_move(values):
        now = joint.Persons(jax.device_put(values), jax.numpy.array(truth.theta.T))
        noise = Noise(np.zeros(2, np.uint32), normals=0, uniforms=1)
        return joint.exchange_classes(given, now, None, noise)[0].values["gap"].tolist()

    assert gap_after_a_move(true | {"share": np.array(0.48), "gap": -true["gap"]}) == [2, 2]
    assert gap_after_a_move(true) == [2, 2]


def narrow_priors(model, truth):
    """Around the truth, which keeps the posterior of a short test simple enough for NUTS."""
    priors = {}
    for label, (row, item) in item_labels(truth.parameters):
        value, kind = truth.parameters.items[row, item], "normal"
        if label not in columns_of(model).names:
            continue
        if model.roles.positive[row]:
            value, kind = np.log(value), "lognormal"
        priors[label] = {"distribution": kind, "mean": value, "sd": 0.2}
        if np.isfinite(model.rows[row].parameter.bounds).all():
            del priors[label]
    for parameter in model.population.free_parameters:
        values, (low, high) = truth.parameters.population[parameter.name], parameter.prior.bounds
        low, high = max(low, values.min() - 0.3), min(high, values.max() + 0.3)
        priors[parameter.name] = {"distribution": "beta", "a": 3, "b": 3, "low": low, "high": high}
    return priors


@pytest.mark.slow
@confirmed
def test_the_estimators_agree(case, trial):
    name, settings, options = case
    if not catalogue.MODELS[name].family.fixed_slope:
        settings = settings | {"slopes": 1.0 if "identification" in options else 1.5}
    if form := settings.get("groups", GROUPS)["b"].get("items"):
        # With only two of the second trait's items, this group's correlation has two modes.
        settings = settings | {"groups": GROUPS | {"b": GROUPS["b"] | {"items": [*form, 7]}}}
    dataset, truth = generate(name, persons=128, items_per_trait=[4, 4], **settings)
    priors = narrow_priors(build_model(dataset.data.structure, name, **options), truth)
    options, length = options | {"model": name, "priors": priors}, {"min_ess": 400 * trial.length}
    gibbs = plugins.gibbs(dataset.data, trial.rng(), **options, **length)
    length |= {"warmup": 200, "max_draws": 3000 * trial.length}
    nuts = plugins.nuts(dataset.data, trial.rng(), **options, **length)
    assert gibbs.converged and nuts.converged
    trial.assert_standard_normal(z_between(summarise(gibbs.draws), summarise(nuts.draws)))
    try:
        mode = plugins.marginal_map(dataset.data, trial.rng(), **options)
    except InputError as refusal:
        assert str(refusal).startswith(("`map` cannot fit", "`map` needs every item"))
        return
    for label, estimate in mode.estimates.items():
        if estimate.sd is not None:
            assert abs(estimate.value - gibbs.estimates[label].value) < gibbs.estimates[label].sd

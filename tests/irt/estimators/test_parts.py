"""The grid and the options, each against an independent answer."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from simstudy import InputError
from simstudy.irt import plugins
from simstudy.irt.build import build_model
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.grid import Grid, answer_counts, choose_grid, person_curves
from simstudy.mcmc.trees import select


@pytest.mark.parametrize("missing", [0, 0.2])
def test_curves_and_counts_both_give_the_spline_log_likelihood(simulate, missing):
    data = simulate(traits=2, items_per_trait=[4, 2], categories=[2, 4], missing=missing).data
    grid, answers, rng = Grid.of(32, 4.0), select(Answers.of([data]), 0), np.random.default_rng(0)
    table, theta = rng.normal(size=(4, 2, 4, 32)), rng.normal(0, 2, (2, 64))  # 14 only pad
    spline = CubicSpline(grid.nodes, table, axis=-1, bc_type="natural")
    expected = np.zeros_like(theta)
    for person, item in np.argwhere(data.values >= 0):
        trait, slot = divmod(item, 4)
        at = spline(np.clip(theta[trait, person], -4, 4))
        expected[trait, person] += at[data.values[person, item], trait, slot]
    by_person = grid.evaluate(
        person_curves(grid, answers, list(jnp.array(table))), jnp.array(theta)
    )
    np.testing.assert_allclose(by_person, expected, atol=1e-4)
    total = (np.array(answer_counts(grid, 4, answers, jnp.array(theta))) * table).sum()
    np.testing.assert_allclose(total, expected.sum(), atol=1e-3)


def test_steep_items_precise_persons_and_large_samples_get_finer_grids(simulate):
    model = build_model(simulate(items_per_trait=3).data.structure)

    def size(slope=1.5, sd=0.3, persons=500):
        items = np.array([np.log(slope), 0.5, -2, -1, -0.5])[:, None, None] + np.zeros((1, 3))
        return choose_grid(model, items, np.full((1, persons), sd), 4.2).size

    assert size() == 32
    assert min(size(slope=7), size(sd=0.1), size(persons=200_000)) > 32


@pytest.mark.parametrize(
    ("options", "key", "words"),
    [
        ({"prior": "paper"}, "prior", "Did you mean `priors`"),
        ({"priors": "papers"}, "priors", "Did you mean `paper`"),
        ({"priors": "flat"}, "priors", "improper"),
        ({"priors": {"delta[99]": {"distribution": "normal", "sd": 1}}}, "priors.delta[99]", "no"),
        ({"priors": {"slope": {"distribution": "normal", "sd": 1}}}, "priors.slope", "positive"),
        ({"model": "gum"}, "model", "ggum"),
        ({"identification": "unit_variance"}, "identification", "unit-variance"),
        ({"fixed_slopes": [1, 1]}, "fixed_slopes", "15 items"),
        ({"fixed_slopes": -1}, "fixed_slopes", "positive"),
        ({"min_ess": 100}, "min_ess", "400"),
        ({"anchors": ["x"]}, "anchors", "Unknown item"),
    ],
)
def test_bad_options_are_refused_with_their_key(options, key, words):
    with pytest.raises(InputError, match=words) as caught:
        plugins.gibbs.validate(options, plugins.cmggum.validate({"persons": 100}))
    assert caught.value.key == key


def test_only_the_samplers_take_items_that_measure_several_traits():
    vectors = [[1, 0]] * 3 + [[0, 1]] * 3 + [[1, 1]]
    outline = plugins.cmggum.validate({"persons": 100, "design_vectors": vectors})
    plugins.nuts.validate({}, outline)
    plugins.gibbs.validate({}, outline)
    with pytest.raises(InputError, match='Use estimator = "gibbs"'):
        plugins.marginal_map.validate({}, outline)
    with pytest.raises(InputError, match='or estimator = "nuts"'):
        plugins.gibbs.validate({"identification": "marker"}, outline)


def test_checking_a_design_loads_no_jax():
    code = (
        "import sys; from simstudy.irt.plugins import cmggum, gibbs;"
        "gibbs.validate({'outcomes': ['persons']}, cmggum.validate({'persons': 100}));"
        "sys.exit('jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

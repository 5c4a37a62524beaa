"""How a run that has gone wrong is noticed, and what is done about it."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from simstudy.irt import Responses
from simstudy.irt.build import build_model
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.lattice.modes import leave_minor_modes
from simstudy.irt.estimators.lattice.review import review
from simstudy.irt.estimators.lattice.sampler import LONG_WARMUP, LatticeSampler
from simstudy.irt.estimators.options import GibbsOptions, MapOptions
from simstudy.irt.estimators.sampling import Block, Run, chains_of
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.orientation import principal_locations
from simstudy.irt.parameters import Parameters
from simstudy.irt.structure import Structure
from simstudy.mcmc.compilation import prepare
from simstudy.mcmc.noise import draw_keys
from simstudy.mcmc.stopping import BLOCK
from simstudy.mcmc.trees import concatenate, select

TEST = Structure.between_items({"a": list("123"), "b": list("456")}, dict.fromkeys("123456", 2))
LOCATIONS = np.array([-1, 1, 2, -2, 1, 1])
LONELINESS = Path(__file__).parents[4] / "shared" / "data" / "real" / "loneliness.csv"


def draws(count, autocorrelation=0.0):
    """Items (chains, draws, rows, items), each an autoregression with SD 0.1."""
    noise = np.random.default_rng(0).normal(size=(4, count + 500, 3, 6))
    noise = lfilter([(1 - autocorrelation**2) ** 0.5], [1, -autocorrelation], noise, 1)[:, 500:]
    return np.array([np.ones(6), LOCATIONS, -np.ones(6)]) + 0.1 * noise


def follow(items, reviewed=True, **options):
    """The run at its first trouble or its end, and that trouble."""
    model = build_model(TEST, "ggum")
    run = Run(model, GibbsOptions(**options), 10, LOCATIONS)
    for block in np.split(items, items.shape[1] // BLOCK, 1):
        moments = np.array([0.5, 1.0])[:, None, None] * np.ones((2, 2, 10))
        covariance = np.tile(np.eye(2), (4, BLOCK, 1, 1))
        run.add(Block(Parameters(model.family, TEST, block, covariance), moments))
        if (trouble := review(run) if reviewed else None) or run.finished:
            return run, trouble
    raise AssertionError("The run never ended.")


def test_a_healthy_run_is_left_alone():
    run, trouble = follow(draws(2000, 0.3))
    assert trouble is None and run.result().converged


def test_the_trait_whose_chains_disagree_is_named_at_the_first_review():
    items = draws(500)
    items[0, :, 1, 4] += 1
    run, trouble = follow(items)
    assert run.chains.sweeps == 250 and trouble.disputed.tolist() == [False, True]


def test_a_very_slow_run_warms_up_again_and_forgets_its_draws():
    run, trouble = follow(draws(1500, 0.96))
    assert trouble.needs_warm_up and run.chains.sweeps <= 500
    run.restart()
    assert (run.chains.sweeps, run.chains.blocks, run.adaptations) == (0, [], 2)


def test_draws_that_face_both_ways_are_noticed_although_they_pass_the_gate():
    items = draws(2000)
    items[:, :, 1, :3] *= np.random.default_rng(1).choice([-1, 1], (4, 2000, 1), p=[0.2, 0.8])
    assert follow(items, reviewed=False)[0].result().converged
    assert follow(items)[1] is not None
    axis = principal_locations(TEST, items[:, :, 1])
    assert axis == pytest.approx(LOCATIONS / 6**0.5, abs=0.01)


def test_the_result_faces_the_way_that_its_own_mean_and_the_anchors_say():
    fit = follow(draws(2000), anchors=["4"])[0].result()
    assert fit.parameters.items[1] == pytest.approx(LOCATIONS * np.repeat([1, -1], 3), abs=0.02)
    assert fit.scores[0].tolist() == [0.5, -0.5]


def test_only_a_chain_in_a_far_worse_mode_is_moved_and_only_in_that_trait(simulate):
    prepare("cpu")
    data = simulate(persons=320, traits=2, items_per_trait=6, correlation=0.5).data
    model, rng = build_model(data.structure, priors="paper"), np.random.default_rng(0)
    grid, answers = Grid.of(32, 4.0), select(Answers.of([data]), 0)
    modes = jax.tree.map(lambda values: values[:1], find_modes(model, [data])[0])
    visited = [disperse(model, modes._replace(spread=modes.spread / 5), rng) for _ in range(5)]
    assert leave_minor_modes(model, grid, answers, visited, np.ones(2, bool)) is None

    for position in visited:
        position.state.items[2, 1, 1, :3] *= -1
    assert leave_minor_modes(model, grid, answers, visited, np.array([True, False])) is None
    moved = leave_minor_modes(model, grid, answers, visited, np.ones(2, bool))
    changed = (moved.state.items != visited[-1].state.items).any((1, 3))
    assert np.argwhere(changed).tolist() == [[2, 1]]
    assert moved.state.items[2, 1, 1] == pytest.approx(modes.items[0, 1, 1], abs=0.5)


@pytest.mark.slow
def test_a_data_set_can_start_again_in_a_batch_without_touching_the_others(simulate):
    prepare("cpu")
    datasets = [simulate(fresh=k, persons=64, traits=2, items_per_trait=4).data for k in (0, 1)]
    model, rng = build_model(datasets[0].structure, priors="paper"), np.random.default_rng(0)
    starts = concatenate([disperse(model, modes, rng) for modes in find_modes(model, datasets)])
    keys, second = draw_keys(rng, 8), chains_of(1)

    def after(restart_at, sweeps):
        sampler = LatticeSampler(model, Grid.of(32, 4.0), Answers.of(datasets), starts, keys)
        for sweep in range(sweeps):
            if sweep == restart_at:
                sampler.restart(second, select(starts, second), keys[second], LONG_WARMUP)
            sampler.sweep()
        return np.asarray(sampler.position.state.items)

    undisturbed, restarted = after(None, 70), after(50, 70)
    assert (restarted[:4] == undisturbed[:4]).all()
    assert (restarted[4:] == after(0, 20)[4:]).all()
    assert np.abs(restarted[4:] - undisturbed[4:]).max() > 0.2


@pytest.mark.slow
@pytest.mark.skipif(not LONELINESS.exists(), reason="The Loneliness data are not in the project.")
def test_both_estimators_find_the_inner_mode_of_the_loneliness_scale():
    """mirt's maximum likelihood puts item D at −0.38. A far lower mode has it near −2."""
    prepare("cpu")
    data = Responses.from_array(pd.read_csv(LONELINESS), categories=3, lowest=1)
    for options in (GibbsOptions(max_draws=3000), MapOptions()):
        (fit,) = options.fit([data], [np.random.default_rng(1)])
        assert fit.converged and fit.parameters.items[1, 3] == pytest.approx(-0.38, abs=0.1)

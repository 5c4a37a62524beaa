"""Batches whose slots are refilled as fits end."""

import numpy as np
import pytest

from simstudy import InputError
from simstudy.irt import plugins
from simstudy.irt.estimators.lattice import fit as lattice
from simstudy.mcmc.compilation import prepare

SHAPE = {"persons": 64, "traits": 2, "items_per_trait": 4}


def streamed(estimator, datasets, order, **options):
    """By data set, in the order in which the fits ended."""
    rngs = [np.random.default_rng(k) for k in order]
    fits = estimator.stream([datasets[k] for k in order], rngs, 2, priors="paper", **options)
    return {order[position]: fit for position, fit in fits}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gibbs", "nuts"])
def test_a_fit_has_the_same_bits_in_any_slot_and_any_company(simulate, name):
    prepare("cpu")
    options = {"max_draws": 50} | ({"warmup": 100} if name == "nuts" else {})
    datasets = [simulate(fresh=k, **SHAPE).data for k in range(3)]
    estimator = plugins.ESTIMATORS[name]
    together = streamed(estimator, datasets, [0, 1, 2], **options)
    assert together[0].estimates != together[2].estimates
    for k in (1, 2):  # one in the second slot, and one that followed another in the first
        (alone,) = streamed(estimator, datasets, [k], **options).values()
        assert (alone.estimates, alone.diagnostics) == (
            together[k].estimates,
            together[k].diagnostics,
        )


@pytest.mark.slow
def test_only_the_steep_data_set_moves_to_a_finer_grid(simulate, monkeypatch):
    prepare("cpu")
    datasets = [simulate(fresh=k, **SHAPE).data for k in range(3)]
    plain = streamed(plugins.gibbs, datasets, [0, 1, 2], max_draws=50)
    inspect, steep = lattice._Watch.inspect, []

    def first_is_steep(watch, block):
        inspect(watch, block)
        if not steep:
            steep.append(watch)
            watch.steep_draws = 10**6

    monkeypatch.setattr(lattice._Watch, "inspect", first_is_steep)
    fits = streamed(plugins.gibbs, datasets, [0, 1, 2], max_draws=50)
    assert list(fits)[2] == 0  # the others end in either order, as their warm-ups fall out
    assert fits[0].diagnostics["nodes"] > plain[0].diagnostics["nodes"]
    assert [fits[k].estimates for k in (1, 2)] == [plain[k].estimates for k in (1, 2)]


def test_a_missing_gpu_is_refused_with_what_jax_said(monkeypatch):
    def fail(platform):
        raise RuntimeError("cuSPARSE was not found")

    monkeypatch.setattr("jax.devices", fail)
    with pytest.raises(InputError, match=r"LD_LIBRARY_PATH.*cuSPARSE was not found"):
        prepare("gpu")

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from simstudy import InputError, Study
from simstudy.design.identity import canonical
from simstudy.design.streams import ReplicationStreams, estimator_stream, seeding_globals


def test_fixed_depends_on_the_seed_alone_and_fresh_on_everything():
    cases = [(1, "a", 1), (1, "a", 2), (1, "b", 1), (2, "a", 1)]
    fixed = [ReplicationStreams(*case).fixed.random() for case in cases]
    fresh = [ReplicationStreams(*case).fresh.random() for case in cases]
    methods = [estimator_stream(*case, method).random() for case in cases for method in "xy"]
    assert fixed[0] == fixed[1] == fixed[2] != fixed[3]
    assert len({fixed[0], *fresh, *methods}) == 13


def test_neighbouring_replications_are_uniform_and_uncorrelated():
    n = 20_000
    draws = np.array([ReplicationStreams(1, "a", r).fresh.random() for r in range(n)])
    assert stats.kstest(draws, "uniform").pvalue > 1e-4
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 4 / np.sqrt(n)


def test_global_generators_and_spawned_ones_are_reproducible_too():
    @seeding_globals()
    def draws(replication):
        fresh = ReplicationStreams(1, "a", replication).fresh
        children = [*fresh.spawn(2), *fresh.spawn(1)]
        return [stats.norm.rvs(), random.random(), *(g.random() for g in (fresh, *children))]

    before = random.getstate()
    assert draws(1) == draws(1)
    assert random.getstate() == before
    assert len({*draws(1), *draws(2)}) == 12


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.dictionaries(st.text(max_size=3), st.lists(st.integers(-(10**9), 10**9), max_size=3)))
def test_canonical_text_ignores_order_and_the_type_of_numbers(table):
    other = {key: np.array(values, float) for key, values in reversed(table.items())}
    assert canonical(other) == canonical(table)
    assert canonical(table | {"four": True}) != canonical(table | {"four": 1})


def test_imported_ways_to_the_global_generators_are_still_seeded_on_a_worker():
    norm, frozen, normal, gauss = stats.norm, stats.t(5), np.random.normal, random.gauss

    def generate(streams):
        return [gauss(0, 1), norm.rvs(), frozen.rvs(), normal()]  # before Dask's threads can draw

    @seeding_globals()
    def on_a_new_worker(replication):
        program = plan.parcel.load()
        return program.generator(ReplicationStreams(1, "a", replication))

    study = Study(generate, methods={"m": lambda data, rng: {}}, seed=1, replications=2)
    plan = study.plan()
    assert on_a_new_worker(1) == on_a_new_worker(1)
    assert len({*on_a_new_worker(1), *on_a_new_worker(2)}) == 8
    generate(None)  # the driver's own draws are no change to the study
    assert study.plan().layout == plan.layout


@pytest.mark.parametrize(
    "code",
    [
        "R = np.random.RandomState(1)\ndef estimate(data, rng): return R.normal()",
        "import random\ndraw = random.Random(1).random\ndef estimate(data, rng): return draw()",
        "def estimate(data, rng, own=np.random.default_rng(1)): return own.normal()",
        "estimate = (lambda own: lambda data, rng: own.normal())(np.random.default_rng(1))",
        "import functools\nestimate = functools.partial(estimate, trim=np.random.default_rng(1))",
        "class E:\n def __call__(self, data, rng): return self.own.normal()\n"
        "estimate = E()\nestimate.own = np.random.default_rng(1)",
    ],
)
def test_a_random_generator_that_outlives_a_call_is_refused(planned, tmp_path, code):
    planned()
    with pytest.raises(InputError, match="repeat each other's draws"):
        planned(own=(tmp_path / "own.py").read_text() + code)


def test_taking_the_streams_for_a_numpy_generator_is_explained():
    with pytest.raises(AttributeError, match=r"draw from streams\.fresh"):
        ReplicationStreams(1, "a", 1).normal()

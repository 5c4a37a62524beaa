"""What a new condition compiles, whether or not the cache on disk has it already."""

from dataclasses import replace

import numpy as np
import pytest

from simstudy.irt import Family, Responses, plugins
from simstudy.irt.build import build_model
from simstudy.irt.estimators.likelihood import response_function, tabulate
from simstudy.irt.items.ggum import GGUM
from simstudy.mcmc import compilation

SHAPE = {"persons": 300, "traits": 2, "items_per_trait": 6}
PAPER = {"priors": "paper", "identification": "marker"}


@pytest.fixture
def programs(monkeypatch):
    """The names of the programs that a fit needs, by their keys."""
    plugins.gibbs.prepare("cpu")
    find = compilation.Program._find

    def of_fit(data, **options):
        found = {}

        def noted(program, arguments):
            compiled = find(program, arguments)
            names = {getattr(leaf, "__name__", "") for leaf in program._static}
            found[next(reversed(compilation._loaded))] = names
            return compiled

        monkeypatch.setattr(compilation.Program, "_find", noted)
        plugins.gibbs(data, np.random.default_rng(0), **PAPER | options, nodes=32, max_draws=50)
        return found

    return of_fit


def new_names(before, after):
    return set().union(*(names for key, names in after.items() if key not in before))


@pytest.mark.slow
def test_other_numbers_and_names_need_no_new_program(simulate, programs):
    data = simulate(**SHAPE).data
    renamed = replace(data.structure, items=tuple("abcdefghijkl"), traits=("x", "y"))
    priors = {"base": "paper", "location": {"distribution": "normal", "mean": 0.3, "sd": 1}}
    usual = programs(data)
    assert programs(Responses(data.values[:295], renamed)).keys() == usual.keys()
    assert programs(data, priors=priors, reach=5).keys() == usual.keys()
    assert programs(data, fixed_slopes={3: 0.7, 8: 1.2}).keys() == usual.keys()


def test_missing_answers_need_only_other_products(simulate, programs):
    usual = programs(simulate(**SHAPE).data)
    missing = programs(simulate(**SHAPE, missing=0.2).data)
    assert new_names(usual, missing) == {"", "curves_of_chains", "counts_of_chains", "_e_step"}


@pytest.mark.slow
def test_the_moves_of_persons_and_of_items_are_compiled_apart(simulate, programs):
    usual = programs(simulate(**SHAPE).data)
    of_persons, of_items = {"move_jointly", "move_each_trait"}, {"move_items", "expand_covariance"}
    more_persons = new_names(usual, programs(simulate(**SHAPE | {"persons": 400}).data))
    fewer_items = new_names(usual, programs(simulate(**SHAPE | {"items_per_trait": 4}).data))
    assert of_persons <= more_persons and not of_items & more_persons
    assert of_items <= fewer_items and not of_persons & fewer_items


def test_an_edited_response_function_is_not_taken_for_the_old_one(simulate):
    structure, tables = simulate(items_per_trait=3).data.structure, []
    for factor in (1.0, 1.7):

        def log_weights(*arguments, factor=factor, **keywords):
            return [factor * weight for weight in GGUM.log_weights(*arguments, **keywords)]

        family = Family("mine", log_weights, GGUM.parameters, unfolding=True)
        response = response_function(build_model(structure, family))
        tables.append(compilation.Program(tabulate, response, np.ones(2))(np.zeros((5, 1, 3)))[0])
    assert np.abs(tables[0] - tables[1]).min() > 0.01

"""Shared steps, scoring on held-out data, and objects as settings."""

import sys
import threading

import numpy as np
import pandas as pd
import pytest
from recipes import write_recipes
from scipy import integrate, special, stats

import simstudy
from simstudy import Dataset, InputError, Study
from simstudy.store.folder import StudyChanged

STEPS = """
def jitter(data, rng, pause=0):
    with open(Path(__file__).with_name("calls"), "a") as log:
        print(data[0], file=log)
    time.sleep(pause)
    warnings.warn("from the step")
    return data + rng.normal()

def shifted(data, rng):
    return data + float(Path(__file__).with_name("by" + str(1)).read_text())

def refuses(data, rng):
    raise ValueError("too few")

def spoils(data, rng):
    found = {"mu": data.mean()}
    data[:] = 0
    return found
"""


def method(name, after):
    return {"estimator": f"own.py:{name}", "after": after}


def estimates(results):
    return results.estimates.pivot(index=["n", "replication"], columns="method", values="estimate")


def test_a_step_runs_once_and_counts_for_every_method_after_it(project):
    steps = {
        "jitter": {"function": "own.py:jitter", "pause": 0.05},
        "no": {"function": "own.py:refuses"},
    }
    methods = {
        "first": method("spoils", "jitter"),
        "second": method("mean", "jitter"),
        "plain": {"estimator": "own.py:mean"},
        "refused": method("mean", "no"),
    }
    project.write(STEPS, steps=steps, methods=methods)
    results = project.run()
    table, fits = estimates(results), results.fits.groupby("method")
    assert (table["first"] == table["second"]).all()
    assert (table["first"] - table["plain"]).round(9).nunique() == 12
    calls = pd.read_csv(project.folder / "calls", header=None).value_counts()
    assert len(calls) == 12 and calls.min() == 1  # the check for hidden state repeats a few
    assert list(fits["seconds"].min() >= 0.05) == [True, True, False, False]
    assert list(fits["warnings"].count()) == [12, 12, 0, 0]
    assert set(fits.get_group("refused")["error"]) == {
        "StepError: in the step no: ValueError: too few"
    }
    replayed = simstudy.replay(project.out, fits.get_group("second")["fit_id"].iloc[0])
    assert replayed.estimates["estimate"][0] == table["second"].iloc[0]


def test_what_a_step_reads_touches_just_the_methods_after_it(project):
    steps = {"a": {"function": "own.py:shifted"}, "b": {"function": "own.py:shifted", "after": "a"}}
    methods = {
        "once": method("mean", "a"),
        "twice": method("mean", "b"),
        "plain": {"estimator": "own.py:mean"},
    }
    project.write(STEPS, steps=steps, methods=methods)
    (project.folder / "by1").write_text("10")
    table = estimates(project.run())
    np.testing.assert_allclose(
        table[["once", "twice"]].sub(table["plain"], axis=0), [[10, 20]] * 12
    )
    (project.folder / "by1").write_text("11")
    with pytest.raises(StudyChanged, match="24 stored fits, of once, twice in"):
        project.run()
    (project.folder / "by1").write_text("10")
    project.write(STEPS.replace("data + float", "data - float"), steps=steps, methods=methods)
    with pytest.raises(StudyChanged, match=r"(?s)`shifted`.*24 stored fits, of once, twice in"):
        project.run()


@pytest.mark.parametrize(
    ("step", "after", "message"),
    [
        ({}, "jiter", "methods.m.after.*Did you mean `jitter`"),
        ({"after": "jitter"}, "jitter", "in a circle"),
        ({"paus": 1}, "jitter", "steps.jitter.paus.*Did you mean `pause`"),
        ({}, None, "no method comes after it"),
    ],
)
def test_a_mistake_in_a_step_is_refused(project, step, after, message):
    given = method("mean", after) if after else {"estimator": "own.py:mean"}
    project.write(
        STEPS, steps={"jitter": {"function": "own.py:jitter", **step}}, methods={"m": given}
    )
    with pytest.raises(InputError, match=message):
        project.run()


def test_without_steps_after_is_an_option_like_any_other(project):
    project.write("def late(data, rng, after): ...", methods={"m": method("late", 3)})
    assert Study.from_file(project.design).plan().program.methods[0].keywords == {"after": 3}


def test_the_imputation_recipe_removes_the_bias_of_deletion(project):
    write_recipes("stages.md", project.folder)
    results = simstudy.run(
        project.folder / "missing.toml", project.out, client=project.client, report=False
    )
    bias = results.summary().query("measure == 'bias'")

    def seen(x, power):
        return x**power * special.expit(1 - x) * stats.norm.pdf(x)

    total, share = (integrate.quad(seen, -9, 9, (power,))[0] for power in (1, 0))
    assert (abs(bias["value"] - [total / share, 0, 0]) < 4 * bias["mcse"]).all()


def test_the_prediction_recipe_finds_the_known_error_of_least_squares(project):
    write_recipes("stages.md", project.folder)
    script = project.folder / "prediction.py"
    script.write_text(script.read_text().replace("workers=1", "workers=1, report=False"))
    process = project.launch(sys.executable, script)
    assert process.wait(300) == 0, process.output()
    summary = simstudy.load(project.folder / "results" / "prediction").summary()
    assert list(summary["noise"].unique()) == ["norm()", "t(3)"]
    found = summary.query("noise == 'norm()' and method == 'least squares' and measure == 'mean'")
    exact = (1 + 1 / 30) * (30 - 2) / (30 - 10 - 2)  # with an intercept and ten normal predictors
    assert abs(found["value"].item() - exact) < 4 * found["mcse"].item()


def test_each_fit_has_its_own_copy_of_an_object_and_its_own_draws(project):
    def generate(streams, *, noise):
        return Dataset(noise.rvs(3), {"mu": 0.0})

    def estimate(data, rng, table):
        table["uses"] += 1
        return {"mu": data.mean(), "uses": table["uses"].item()}

    def study(uses):
        methods = {"m": {"estimator": estimate, "table": pd.DataFrame({"uses": [uses]})}}
        return Study(
            generate,
            factors={"noise": [stats.t(3), stats.t(30)]},
            methods=methods,
            seed=1,
            replications=6,
        )

    rows = simstudy.run(study(0), project.out, client=project.client, report=False).estimates
    assert rows.query("parameter == 'mu'")["estimate"].nunique() == 12
    assert set(rows.query("parameter == 'uses'")["estimate"]) == {1}
    again = simstudy.run(study(0), project.out, client=project.client, report=False)
    assert len(again.study.manifest["runs"]) == 1
    with pytest.raises(StudyChanged, match="`table` has changed"):
        simstudy.run(study(5), project.out, client=project.client, report=False)


def test_an_object_that_fits_cannot_have_apart_is_refused():
    seeded = stats.norm()
    seeded.random_state = 1
    for setting, message in ((seeded, "holds a random generator"), (threading.Lock(), "copied")):
        keys = {"methods": {"m": lambda data, rng: 0}, "seed": 1, "replications": 1}
        with pytest.raises(InputError, match=f"data.x.*{message}"):
            Study(lambda streams, x: 0, data={"x": setting}, **keys).plan()

"""Generators, steps and estimators in R."""

import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recipes import write_recipes
from scipy import optimize, special

import simstudy
from simstudy import Estimate, InputError
from simstudy.execution.recorder import rows_of
from simstudy.irt import Responses
from simstudy.r.functions import RLoader
from simstudy.r.session import RError, shared_session
from simstudy.store.folder import StudyChanged

needs_r = pytest.mark.r
CHECKS = """
same <- function(given, wanted) {
  wanted <- eval(str2lang(wanted))
  if (identical(given, wanted)) TRUE else paste(deparse(given), collapse = "")
}
made <- function(code) eval(str2lang(code))
returning <- function(data, code) eval(str2lang(code))
"""


@pytest.fixture(scope="module")
def r(tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    (folder / "checks.R").write_text(CHECKS)
    loader = RLoader(folder)
    yield lambda name, role="setting": loader.function(folder / "checks.R", name, role)
    shared_session(str(folder)).close()


def write_r(project, code, *names, **keys):
    (project.folder / "fit.R").write_text(textwrap.dedent(code))
    methods = {name: {"estimator": f"fit.R:{name}"} for name in names}
    project.write(**{"methods": methods} | keys)


def test_without_r_the_message_says_what_to_install(project, monkeypatch):
    write_r(project, "estimate <- function(data) 1", "estimate")
    monkeypatch.setenv("R_HOME", str(project.folder))
    monkeypatch.setitem(sys.modules, "rpy2", None)
    with pytest.raises(InputError, match=r"methods.estimate.*Install R 4.2.*`r` extra"):
        project.run()


@needs_r
@pytest.mark.parametrize(
    ("value", "in_r"),
    [
        (3, "3"),
        ([1, 2.5, None], "c(1, 2.5, NA)"),
        ([True, None], "c(TRUE, NA)"),
        ('é"); stop("run', r"""'é"); stop("run'"""),
        (["a", "NA", None] * 20, 'rep(c("a", "NA", NA), 20)'),
        ([[1, 2, 3], [4, 5, 6]], "rbind(c(1, 2, 3), c(4, 5, 6))"),
        (np.array([1.5, np.nan, np.inf], np.float32), "c(1.5, NA, Inf)"),
        (np.array([2**40, 1]), "c(2^40, 1)"),
        (np.array([], float), "numeric()"),
        (np.arange(12).reshape(2, 3, 2), "aperm(array(0:11, c(2, 3, 2)))"),
        (np.ma.masked_equal(np.array([1, 9], np.uint8), 9), "c(1L, NA)"),
        ((np.zeros(2), {"k": None, "t": "x"}), 'list(c(0, 0), list(k = NULL, t = "x"))'),
        (pd.Series([1.0, 2.0], ["a", "b"]), "c(a = 1, b = 2)"),
        (
            pd.DataFrame(
                {
                    "a b": [1.0, np.nan],
                    "n": pd.array([None, 2], "Int64"),
                    "f": pd.Categorical(["lo", None], ["lo", "hi"], ordered=True),
                    "t": ["x", None],
                    "flag": [True, False],
                },
                [7, 3],
            ),
            """data.frame("a b" = c(1, NA), n = c(NA, 2L), f = ordered(c("lo", NA), c("lo", "hi")),
            t = c("x", NA), flag = c(TRUE, FALSE), check.names = FALSE)""",
        ),
        (
            Responses.from_array([[0, 2], [np.nan, 1]], categories=3, items=["a", "b"]),
            """structure(cbind(a = c(0L, NA), b = 2:1), categories = c(3L, 3L),
            vectors = cbind("1" = c(1, 1)), traits = factor(c(1, 1)))""",
        ),
    ],
)
def test_data_arrive_as_an_r_user_would_type_them(r, value, in_r):
    assert r("same")(value, in_r) is True


@needs_r
def test_data_from_r_arrive_as_a_python_user_would_type_them(r):
    made = r("made")
    np.testing.assert_array_equal(made("rbind(1:3, c(4L, NA, 6L))"), [[1, 2, 3], [4, np.nan, 6]])
    assert made('list(n = 2L, t = "é", none = NULL)') == {"n": 2, "t": "é", "none": None}
    assert made('rep(c("a", NA), 30)').tolist() == ["a", None] * 30
    frame = made('data.frame(x = c(1, NA), f = factor(c("b", "a")), ok = c(TRUE, FALSE))')
    wanted = {"x": [1, np.nan], "f": pd.Categorical(["b", "a"]), "ok": [True, False]}
    pd.testing.assert_frame_equal(frame, pd.DataFrame(wanted))
    answers = made("structure(cbind(p = c(1, NA), q = 3:2), categories = 3, lowest = 1)")
    assert answers.values.tolist() == [[0, 2], [-1, 1]]
    assert answers.structure.items == ("p", "q")


@needs_r
@pytest.mark.parametrize(
    ("in_r", "estimates"),
    [
        ("c(mu = 0.5)", {"mu": 0.5}),
        ("list(mu = c(x = 0.5), n = 3L, ok = TRUE)", {"mu": 0.5, "n": 3, "ok": 1}),
        ("list(mu = c(estimate = 0.5, se = 2))", {"mu": Estimate(0.5, 2.0)}),
        ("list(mu = list(p_value = 0.1))", {"mu": Estimate(p_value=0.1)}),
        ("list(b = list(value = rbind(1:2, 3:4), sd = 1))", {"b": Estimate([[1, 2], [3, 4]], 1)}),
        (
            'data.frame(term = c("mu", "n"), estimate = 1:2, std.error = 3, statistic = 0)',
            {"mu": Estimate(1, 3), "n": Estimate(2, 3)},
        ),
    ],
)
def test_results_are_stored_as_their_python_forms_are(r, in_r, estimates):
    truth = {"mu": 0.0, "b": np.zeros((2, 2))}
    found = r("returning", "estimator")(None, np.random.default_rng(0), code=in_r)
    ours, theirs = rows_of((found, truth)), rows_of((simstudy.Estimation(estimates), truth))
    assert ours.names == theirs.names
    np.testing.assert_array_equal(ours.numbers, theirs.numbers)


@needs_r
@pytest.mark.parametrize(
    ("in_r", "message"),
    [
        ("0.5", "needs a name"),
        ("list(mu = numeric(0))", "mu is empty"),
        ("t.test(1:5)", "class htest. Take the estimates out"),
        ("list(b = lm(dist ~ speed, cars))", "class lm. Take the estimates out"),
        ("try(stop('singular'), silent = TRUE)", "caught error.*singular"),
        ("c(mu = 1, mu = 2)", "`mu` twice"),
        ("list(mu = list(value = 1, stderr = 2))", "unknown `stderr`"),
        ("list(mu = list(value = 1, sd = NULL))", "`sd` of mu is NULL"),
        ("list(mu = NA_integer_)", "NaN"),
        ("list(mu = 1, converged = 52L)", "TRUE or FALSE"),
        ("list(b = c(y = 1, x = 2))", "different orders"),
    ],
)
def test_a_doubtful_result_is_refused(r, in_r, message):
    truth = {"mu": 0.0, "b": pd.Series([1.0, 2.0], ["x", "y"])}
    with pytest.raises((TypeError, ValueError), match=message):
        rows_of((r("returning", "estimator")(None, np.random.default_rng(0), code=in_r), truth))


@needs_r
def test_no_call_affects_the_next(r):
    made = r("made")
    with pytest.raises(RError, match="halfway"):
        made('{left <<- 1; options(digits = 3); setwd("/"); stop("halfway")}')
    assert made('list(exists("left"), getOption("digits"), file.exists("checks.R"))') == [0, 7, 1]


@needs_r
def test_the_manuals_example_agrees_with_a_fit_in_python(project):
    write_recipes("r.md", project.folder)
    design = project.folder / "logistic.toml"
    results = simstudy.run(design, project.out, client=project.client, report=False)
    coverage = results.summary().query("link == 'logit' and measure == 'coverage'")["value"].item()
    assert coverage == pytest.approx(0.95, abs=4 * (0.95 * 0.05 / 200) ** 0.5)

    fit = simstudy.replay(project.out, results.fits["fit_id"][0])
    assert fit.estimates["estimate"][0] == results.estimates["estimate"][0]
    x, y = np.column_stack([np.ones(200), fit.data["x"]]), fit.data["y"].to_numpy()
    solution = optimize.root(lambda beta: x.T @ (y - special.expit(x @ beta)), [0, 0]).x
    assert fit.estimates["estimate"][0] == pytest.approx(solution[1], abs=1e-6)


@needs_r
def test_streams_and_objects_pass_through_generator_step_and_estimator(project):
    code = """
    generate <- function(n) {
      mu <- with_fixed_stream(rnorm(1))
      list(data = ts(rnorm(n, mu), frequency = 4), truth = c(mu = mu))
    }
    smooth <- function(series, by) list(series = series, by = by, noise = runif(1))
    estimate <- function(x, level, max.iter) {
      c(mu = x$by(x$series), f = frequency(x$series), noise = x$noise, draw = runif(1),
        level = level, iter = max.iter, process = Sys.getpid())
    }
    middle <- function(x) mean(x)
    """
    methods = {
        "r": {"estimator": "fit.R:estimate", "after": "smooth", "vary": {"max.iter": [1, 2]}},
        "python": {"estimator": "own.py:mean"},
    }
    steps = {"smooth": {"function": "fit.R:smooth", "by": "fit.R:middle"}}
    write_r(
        project, code, data={"generator": "fit.R:generate"}, methods=methods, steps=steps, level=0.9
    )
    rows = project.run().estimates
    table = rows.pivot(
        index=["n", "replication"], columns=["parameter", "method"], values="estimate"
    )
    assert rows["truth"].nunique() == 1
    assert table["mu", "python"].is_unique
    np.testing.assert_allclose(table["mu"], table["mu"][["python"] * 3])
    assert (table["f"] == 4).all(axis=None) and (table["level"] == 0.9).all(axis=None)
    assert table["noise"].stack().nunique() == 12 and table["draw"].stack().nunique() == 24
    assert table["process"].stack().nunique() <= 2  # the worker has two fitters


@needs_r
def test_trouble_in_r_is_recorded_as_for_python(project):
    code = """
    fine <- function(x) c(mu = mean(x))
    warns <- function(x) { warning("algorithm did not converge"); fine(x) }
    inner <- function() stop("100% singular: 'x'")
    raises <- function(x) inner()
    crashes <- function(x) tools::pskill(Sys.getpid(), 11)
    hangs <- function(x) repeat {}
    """
    names = ["warns", "raises", "crashes", "hangs", "fine"]
    write_r(project, code, *names, replications=1, factors={"n": [5]}, time_limit=1)
    fits = project.run().fits.set_index("method")
    assert list(fits["status"]) == ["unconverged", "failed", "failed", "failed", "ok"]
    assert fits["warnings"]["warns"] == "RWarning: algorithm did not converge [in warns()]"
    assert fits["error"]["raises"] == "RError: 100% singular: 'x' [in inner()]"
    assert "raises(x)\n  inner()" in fits["traceback"]["raises"]
    assert "SIGSEGV" in fits["error"]["crashes"]
    assert fits["error"]["hangs"].startswith("Timeout")


@needs_r
@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("estimat <- function(data) 1", {}, "no function `estimate`. Did you mean `estimat`"),
        ("estimate <- function(data) {", {}, "loading fit.R failed in R.*unexpected end"),
        ("estimate <- function(data) absentpackage::f()", {}, "absentpackage, which is not"),
        ("estimate <- function(data, penalty, ...) 1", {"pen": 1}, "Did you mean `penalty`"),
    ],
)
def test_a_mistake_is_refused_before_any_fit(project, code, options, message):
    write_r(project, code, methods={"m": {"estimator": "fit.R:estimate", **options}})
    with pytest.raises(InputError, match=f"(?s){message}"):
        project.run()
    assert not project.out.exists()


@needs_r
def test_sourced_files_inputs_and_packages_count_and_travel(project, monkeypatch, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    monkeypatch.setenv("R_LIBS", str(library))
    project.environment["R_LIBS"] = str(library)

    def install(version):
        package = project.folder / "tiny"
        (package / "R").mkdir(parents=True, exist_ok=True)
        (package / "DESCRIPTION").write_text(f"Package: tiny\nVersion: {version}\n")
        (package / "NAMESPACE").write_text("export(one)\n")
        (package / "R" / "one.R").write_text("one <- function() 1\n")
        assert project.launch("R", "CMD", "INSTALL", "--no-test-load", "tiny").wait(120) == 0

    install("1.0")
    helper, shift = project.folder / "helper.R", project.folder / "shift1.txt"
    helper.write_text("centre <- function(x) mean(x) * tiny::one()\n")
    shift.write_text("0\n")
    code = """
    source("helper.R")
    estimate <- function(x) c(mu = centre(x) + scan(paste0("shift", 1, ".txt"), quiet = TRUE))
    """
    write_r(project, code, "estimate")
    project.run()
    helper.write_text("# The same.\ncentre<-function(x)\n  mean(x)*tiny::one()\nf <- function() 2")
    made = simstudy.archive(project.out, project.folder / "study.zip")
    assert (made.code, made.inputs) == (["fit.R", "helper.R", "own.py"], ["shift1.txt"])
    assert not made.left_out
    assert "| tiny | 1.0 |" in zipfile.Path(made.path, "README.md").read_text()

    install("1.1")
    helper.write_text("centre <- function(x) median(x) * tiny::one()\n")
    shift.write_text("1\n")
    with pytest.raises(StudyChanged) as changed:
        project.run()
    for cause in ("`centre`", "shift1.txt has changed", "tiny was 1.0 and is now 1.1"):
        assert cause in str(changed.value)


@needs_r
def test_mirt_is_scored_on_the_scale_and_side_of_map(project):
    if subprocess.run(["Rscript", "-e", "library(mirt)"], capture_output=True).returncode:
        pytest.skip("mirt is not installed")
    study = simstudy.Study.from_file(
        Path(__file__).parents[2] / "designs" / "mirt.toml", check=False
    )
    methods = {name: study.design.methods[name] for name in ("map-ml", "mirt")}
    data = study.design.data | {"items_per_trait": 6, "categories": 3}
    data["locations"] = [-1.5, -1, -0.4, 0.4, 1, 1.5]
    study = study.replace(methods=methods, data=data, factors={"persons": [1000]}, replications=1)
    results = simstudy.run(study, project.out, client=project.client, report=False)
    assert np.ptp(results.fits["log_likelihood"]) < 0.1
    ours, theirs = (
        results.estimates.query(f"method == {name!r}").set_index("parameter").sort_index()
        for name in methods
    )
    assert ours["truth"].to_dict() == theirs["truth"].to_dict()
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 0.2 * ours["sd"]).all()


@pytest.mark.skipif(not shutil.which("jags"), reason="JAGS is not installed")
@needs_r
def test_the_recipe_for_a_program_finds_the_conjugate_posterior(project):
    write_recipes("r.md", project.folder)
    results = simstudy.run(
        project.folder / "jags.toml", project.out, client=project.client, report=False
    )
    fit = simstudy.replay(project.out, results.fits["fit_id"][0])
    assert fit.estimates["estimate"][0] == results.estimates["estimate"][0]
    assert fit.estimates["estimate"][0] == pytest.approx(fit.data.sum() / 9, abs=4 / 3 / 4000**0.5)
    assert results.estimates["sd"].mean() == pytest.approx(1 / 3, rel=4 / (2 * 4000 * 20) ** 0.5)

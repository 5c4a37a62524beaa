"""The sentences on locations and on convergence, from hand-made fits."""

import ast
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.cli.questionnaires import _arguments
from simstudy.irt.build import build_model
from simstudy.irt.data import Structure
from simstudy.irt.io.item_files import record_of
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.naming import columns_of
from simstudy.irt.parameters import Parameters
from simstudy.mcmc.diagnostics import diagnose
from simstudy.questionnaires import Fit
from simstudy.questionnaires.messages import as_keyword
from simstudy.questionnaires.reporting.convergence import convergence, diagnosis
from simstudy.questionnaires.reporting.locations import of_locations

ITEMS = ["A", "B", "C", "D's", "E", "F", "G", "H"]
STRUCTURE = Structure.between_items({"T": ITEMS[:4], "U": ITEMS[4:]}, dict.fromkeys(ITEMS, 2))
COLUMNS = columns_of(build_model(STRUCTURE))
LOCATION = COLUMNS.names.index("delta[D's]")


def chains(length=1000, autocorrelation=0.0):
    """Stationary draws of every parameter, with mean 1 and SD 0.1."""
    draws = np.random.default_rng(0).normal(size=(len(COLUMNS.names), 4, length))
    for i in range(1, length):
        draws[..., i] *= np.sqrt(1 - autocorrelation**2)
        draws[..., i] += autocorrelation * draws[..., i - 1]
    return 1 + draws / 10


def fit_of(draws, limits=None, priors="default", **details):
    found, flat = diagnose(draws), draws.reshape(len(draws), -1)
    estimates = pd.DataFrame({"group": COLUMNS.groups, "parameter": COLUMNS.names}).assign(
        estimate=flat.mean(1), sd=flat.std(1), lower=flat.min(1), upper=flat.max(1),
        geweke_z=0.0, **found._asdict(),
    )  # fmt: skip
    if limits is not None:
        rows = estimates["group"] == "location"
        given = [limits.get(item, (-9, 9)) for item in ITEMS]
        estimates.loc[rows, ["profile_lower", "profile_upper"]] = np.array(given, float)
    table = pd.DataFrame(flat.T, columns=COLUMNS.names)
    tables = {"estimates": estimates, "draws": table.assign(chain=table.index // draws.shape[-1])}
    record = record_of(Parameters(GGUM, STRUCTURE, np.ones((3, 8)), np.eye(2))) | {
        "converged": False,
        "details": found.worst() | {"draws": draws.shape[-1]} | details,
        "options": {"min_ess": 400, "target_accept": 0.8, "priors": priors},
    }
    return Fit(record, GGUM, tables.get)


def test_extreme_and_flat_items_are_named_with_their_limits():
    limits = {"B": (2.314, np.inf), "E": (-np.inf, -1.5), "G": (-np.inf, np.inf)}
    findings = of_locations(fit_of(chains(50), limits))
    assert "items B (above 2.31), E (below -1.50)." in findings["Extreme items"]
    assert "thresholds come from the prior" in findings["Extreme items"]
    assert "location of item G." in findings["Unlocated items"]
    assert "prior" not in str(of_locations(fit_of(chains(50), limits, priors="flat")))
    assert of_locations(fit_of(chains(50), {})) == {}


def test_an_estimate_outside_its_own_limits_is_named():
    findings = of_locations(fit_of(chains(50), {"B": (7, 8), "C": (-8, -7)}))
    assert "location of items B, C lies outside" in findings["Items against the prior"]


def test_a_one_sided_scale_is_named_once():
    limits = {"A": (2, np.inf), "B": (3, np.inf), "C": (2.5, np.inf), "E": (1, np.inf)}
    text = of_locations(fit_of(chains(50), limits))["Extreme items"]
    assert "Trait T is a one-sided scale" in text
    assert "3 of its 4 items (all but D's) only from inside (above limits of 2.00 to 3.00)" in text
    assert "location of item E (above 1.00)." in text
    text = of_locations(fit_of(chains(50), limits | {"D's": (-np.inf, -2)}))["Extreme items"]
    assert "Trait T has its items at the two extremes" in text
    assert "all 4 items only from inside (above limits of 2.00 to 3.00, or below -2.00)" in text


def test_chains_that_agree_are_told_a_number_of_draws_that_is_enough():
    text = diagnosis(fit_of(chains(600, 0.9)))
    advised = int(re.search(r"The chains agree.* --max-draws (\d+)", text)[1])
    assert diagnose(chains(advised, 0.9)).shortfall().max() <= 1
    assert diagnose(chains(advised // 8 * 2, 0.9)).shortfall().max() > 1


@pytest.mark.parametrize("stray", [np.s_[0], np.s_[:, :400]], ids=["one chain", "all at first"])
def test_chains_in_two_modes_get_a_prior_that_picks_one(stray):
    draws = chains()
    draws[LOCATION] -= 1.4
    draws[LOCATION][stray] -= 1.6
    fit = fit_of(draws)
    text = convergence(fit)
    places = re.search(r"put item D's's location at (\S+) and (\S+)\. ", text).groups()
    assert list(map(float, places)) == pytest.approx([-2, -0.4], abs=0.05)
    assert "max-draws" not in text
    assert "leave out D's and" in text
    assert "--model ogive-multi-unidimensional" in text

    (flag,) = shlex.split(re.search(r"--priors (.*')\. Or", text)[1])
    priors = _arguments({"priors": flag})["priors"]
    keyword = re.search(r"priors=(.*\})\. Or", diagnosis(fit, as_keyword))[1]
    assert ast.literal_eval(keyword) == priors
    locations = build_model(STRUCTURE, priors=priors).priors[1]
    low, high = locations[3].bounds
    assert -1.7 < low < -0.8 < 0 < high
    # Another item of the trait keeps its side, so the trait cannot turn round.
    assert [getattr(own, "bounds", [None])[0] for own in locations[:3]].count(0) == 1


def test_modes_of_a_correlation_name_no_item():
    draws = chains()
    draws[-1, 0] -= 1.5
    text = diagnosis(fit_of(draws))
    assert "put rho[T,U] at -0.5" in text
    assert "item" not in text


@pytest.mark.parametrize(("length", "more"), [(5000, False), (100, True)])
def test_chains_that_overlap_but_disagree_are_given_more_draws_only_if_short(length, more):
    draws = chains(length)
    draws[LOCATION, :2] += 0.34
    text = diagnosis(fit_of(draws))
    assert "disagree on delta[D's]" in text
    assert ("--max-draws" in text) == more


@pytest.mark.parametrize(
    ("details", "remedy"),
    [
        ({"grid_holds": False, "nodes": 24}, "grid of 24 nodes is too coarse.* --nodes 48"),
        ({"divergences": 30}, "30 of [\\d,]+ transitions diverged.* --target-accept 0.95"),
    ],
)
def test_the_grid_and_divergences_are_named_as_causes(details, remedy):
    fit = fit_of(chains(), **details)
    assert re.search(remedy, convergence(fit))
    assert "max-draws" not in convergence(fit)
    assert re.search(f"{remedy}.* --max-draws", diagnosis(fit_of(chains(600, 0.9), **details)))
    fit.record["converged"] = True
    assert not re.search(remedy, convergence(fit))


def test_stray_divergences_are_not_blamed():
    assert "diverged" not in diagnosis(fit_of(chains(600, 0.9), divergences=2))


@pytest.mark.parametrize(
    ("details", "cause"),
    [
        ({"grid_error": 0.0}, "no clear peak"),
        ({"grid_error": 0.1, "nodes": 481}, "481 nodes is too coarse"),
        ({"grid_error": 0.0, "correlation_repair": 0.32}, "by up to 0.32"),
    ],
)
def test_the_optimisers_causes_are_told_apart(details, cause):
    fit = fit_of(chains(50))
    fit.record["details"] = details
    assert cause in convergence(fit)


def test_a_fit_saved_without_limits_has_its_other_findings():
    findings = simstudy.load_fit(Path(__file__).with_name("format-1")).findings
    assert "--max-draws" in findings["Convergence"]
    assert "Extreme items" not in findings


@pytest.mark.slow
def test_a_fit_saved_without_limits_saves_again(tmp_path):
    simstudy.load_fit(Path(__file__).with_name("format-1")).save(tmp_path)
    assert "profile_lower" not in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_extreme_item_is_named_wherever_findings_appear(command, tmp_path):
    data = pd.read_csv(Path(__file__).parents[2] / "examples/tattoo/tattoo_simulated.csv")
    data = data.iloc[:, :10].set_axis(["<i>far", *"bcdefghij"], axis=1)
    data.to_csv(tmp_path / "answers.csv", index=False)
    out = tmp_path / "out"
    status, text = command("fit", tmp_path / "answers.csv", "--out", out, "--estimator", "map")
    assert status == 0
    limits = pd.read_csv(out / "estimates.csv", index_col="parameter").filter(like="profile")
    lower, upper = limits.loc["delta[<i>far]"]
    assert lower == -np.inf
    assert np.isfinite(limits.loc["delta[j]"]).all()
    assert limits.loc["alpha[j]"].isna().all()
    named = f"<i>far (below {upper:.2f})"
    assert named in text
    assert named in simstudy.load_fit(out).findings["Extreme items"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert named.replace("<i>", "&lt;i&gt;") in page
    assert "<i>far" not in page


@pytest.mark.slow
def test_a_real_one_sided_scale_is_named_once(outside_data):
    fit = simstudy.fit(outside_data / "real" / "condom.csv", estimator="map")
    assert fit.findings["Extreme items"].count("Trait 1 is a one-sided scale") == 1

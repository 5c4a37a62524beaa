"""Slow checks and timings of `fit`, `compare` and `score` on real questionnaires.

    python -m scripts.checks.questionnaires DATA_FOLDER [CHECK ...]

The folder holds andrich_capital_punishment.csv, science.csv, bfi.csv and ggum2004_ex1_*, whose
licences keep them out of this repository. Commands run in new processes, so a first run includes
compiling. The exit status is 1 if any check fails.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import simstudy
from simstudy.irt.assessment.criteria import assess
from simstudy.irt.data import Responses
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.io.responses import read_responses
from simstudy.irt.quadrature.choice import FOR_DRAWS, quadrature_for
from simstudy.irt.quadrature.likelihood import log_likelihood_by_draw
from simstudy.mcmc.compilation import prepare

TATTOO = Path(__file__).parents[2] / "examples" / "tattoo" / "tattoo_simulated.csv"
Findings = Iterator[tuple[bool, str]]


def command(limit: float, *words: object) -> Findings:
    began, before = time.perf_counter(), os.times()
    done = subprocess.run([sys.executable, "-m", "simstudy", *map(str, words)], capture_output=True)
    wall, cpu = time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4])
    yield done.returncode == 0, f"exit status {done.returncode} {done.stderr.decode()[-500:]}"
    yield wall < limit, f"{wall:.1f} s ({cpu:.1f} s of CPU), against {limit:g} s"


def convergence(folder: Path) -> tuple[bool, str]:
    fit = simstudy.load_fit(folder)
    details = ", ".join(f"{name} {value:.4g}" for name, value in fit.record["details"].items())
    return fit.converged, f"{details}; fitting took {fit.record['seconds']:.1f} s"


def tattoo(_: Path, out: Path) -> Findings:
    traits = ["--trait=PESW=1-10", "--trait=PET=11-20", "--trait=NET=21-29"]
    yield from command(60, "compare", TATTOO, "--out", out, *traits)
    yield from map(convergence, (out / "cmggum", out / "ggum"))
    apart = pd.read_csv(out / "comparison.csv", index_col="model").loc["ggum"]
    yield apart["elpd_diff"] < 0, f"LOO: {-apart['elpd_diff']:.1f} ({apart['elpd_diff_se']:.1f})"
    factor = -apart["log_pseudo_bayes_factor"]
    yield factor > 0, f"log pseudo-Bayes factor: {factor:.1f}"
    increments = pd.read_csv(out / "reliability.csv")["length_increment"].dropna()
    yield (increments > 0).all(), f"length increments: {increments.round(2).tolist()}"
    table = pd.read_csv(out / "correlations.csv", index_col="model")
    pair = table.loc["cmggum", "direct"].to_numpy(), table.loc["ggum", "of_scores"].to_numpy()
    yield (abs(pair[0]) > abs(pair[1])).all(), f"correlations: {np.round(pair, 2).tolist()}"


def andrich(data: Path, out: Path) -> Findings:
    yield from command(120, "fit", data / "andrich_capital_punishment.csv", "--out", out)
    yield convergence(out)
    locations = simstudy.load_fit(out).estimates.query("group == 'location'")["estimate"]
    rank = locations.corr(pd.Series(range(8), locations.index), "spearman")
    yield abs(rank) > 0.9, f"locations {locations.round(2).tolist()}, rank correlation {rank:.2f}"


def science(data: Path, out: Path) -> Findings:
    yield from command(120, "fit", data / "science.csv", "--out", out)
    yield convergence(out)


def bfi(data: Path, out: Path) -> Findings:
    traits = [f"--trait={trait}={trait}*" for trait in "ACENO"]
    yield from command(120, "fit", data / "bfi.csv", "--out", out, *traits)
    yield convergence(out)


def scores(data: Path, out: Path) -> Findings:
    answers, items = data / "ggum2004_ex1_data.csv", data / "ggum2004_ex1_pars.txt"
    many = pd.concat([pd.read_csv(answers, dtype="Int64")] * 1000)
    many.to_csv(out / "many.csv", index=False)
    yield from command(10, "score", out / "many.csv", "--items", items, "--out", out / "a.csv")
    ours = pd.read_csv(out / "a.csv")[["eap", "eap_se"]][:30].to_numpy()
    gap = np.abs(
        ours - pd.read_csv(data / "ggum2004_ex1_ScoreGGUM_eap.csv").to_numpy()[:, 1:]
    ).max()
    yield gap < 0.001, f"of 30,000 persons scored, the 30 differ from ScoreGGUM's by {gap:.5f}"


def seeds(data: Path, _: Path) -> Findings:
    for name in ("andrich_capital_punishment.csv", "science.csv"):
        tables = [simstudy.fit(data / name, seed=seed).estimates for seed in range(4)]
        estimates = np.array([table["estimate"] for table in tables])
        mcse = np.array([table["sd"] / np.sqrt(table["ess_bulk"]) for table in tables])
        worst = np.abs((estimates - estimates.mean(0)) / mcse).max()
        yield worst < 4, f"{name}: four seeds lie within {worst:.1f} Monte Carlo SEs of their mean"


def cross_validation(data: Path, _: Path) -> Findings:
    """PSIS-LOO against one real refit for each distinct pattern of answers."""
    prepare("cpu")
    responses = read_responses(data / "andrich_capital_punishment.csv").responses
    values, rng, method = responses.values, np.random.default_rng(0), GibbsOptions()
    approximate = assess(method.fit([responses], [rng])[0], values, rng).summary()
    exact = 0.0
    for person, count in zip(*np.unique(values, True, False, True, axis=0)[1:], strict=True):
        rest = Responses(np.delete(values, person, 0), responses.structure)
        (refit,) = method.fit([rest], [rng])
        quadrature = quadrature_for(refit.parameters, values[[person]], FOR_DRAWS, rng)
        logs = log_likelihood_by_draw(quadrature, refit.draws.map(np.concatenate))
        exact += count * (logsumexp(logs) - np.log(len(logs)))
    loo, penalty = approximate["elpd_loo"], approximate["p_loo"]
    yield abs(loo - exact) < penalty / 10, f"{loo:.2f} against {exact:.2f}; p_loo {penalty:.1f}"


def main() -> int:
    checks = {
        f.__name__: f for f in (tattoo, andrich, science, bfi, scores, seeds, cross_validation)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="*", help=f"any of: {', '.join(checks)}")
    arguments, failed = parser.parse_args(), False
    for name in arguments.checks or checks:
        with tempfile.TemporaryDirectory() as out:
            for passed, finding in checks[name](arguments.data, Path(out)):
                print(f"{'ok  ' if passed else 'FAIL'} {name}: {finding}", flush=True)
                failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""Judge the study of the default priors, and print its table.

    python -m scripts.checks.priors results/priors

A bound is missed where it is missed by more than two Monte Carlo SEs. The exit status is then 1.
"""

import sys

import numpy as np
import pandas as pd

import simstudy

GROUPS = ["slope", "location", "threshold"]
CELL = ["test", "persons"]
COVERAGE = {"default": 0.88, "map": 0.85}
EXTREME, EXTREME_COVERAGE = (1.5, 2.5), 0.85


def coverage(rows, by):
    """A parameter without an interval counts as not covered."""
    each = rows.groupby([*by, "replication"], observed=True)["covered"].agg(["sum", "size"])

    def ratio(own):
        value = own["sum"].sum() / own["size"].sum()
        spread = (own["sum"] - value * own["size"]).sem() / own["size"].mean()
        return pd.Series({"value": value, "mcse": spread})

    return each.groupby(by, observed=True).apply(ratio)


def main(folder):
    results = simstudy.load(folder)
    rows = results.estimates
    rows = rows[rows["group"].isin(GROUPS)].astype({"parameter": str, "group": str, "method": str})
    rows["covered"] = rows["truth"].between(rows["lower"], rows["upper"])
    rows["item"] = rows["parameter"].str.extract(r"\[([^,\]]+)")
    fit = [*CELL, "method", "replication", "item"]
    distance = rows["truth"].abs().where(rows["group"] == "location")
    distance = distance.groupby([rows[key] for key in fit], observed=True).transform("max")
    extreme = rows[distance.between(*EXTREME) & (rows["method"] == "default")]

    covered = coverage(rows, [*CELL, "method", "group"])
    of_extreme = coverage(extreme[extreme["group"] != "slope"], CELL)
    excess = results.contrasts(reference="paper-priors").set_index([*CELL, "group"])
    excess = excess.query("method == 'default' and measure == 'mean_rmse' and group in @GROUPS")
    misses = {
        **{
            f"{method} covers under {bound:.0%}": covered.query(
                "method == @method and value + 2 * mcse < @bound",
                local_dict={"method": method, "bound": bound},
            )
            for method, bound in COVERAGE.items()
        },
        "extreme items are covered too seldom": of_extreme[
            of_extreme["value"] + 2 * of_extreme["mcse"] < EXTREME_COVERAGE
        ],
        "RMSE is above that of the paper's priors": excess.query("value > 2 * mcse"),
    }

    summary = results.summary().query("measure == 'mean_rmse' and group in @GROUPS")
    rmse = summary.set_index([*CELL, "method", "group"])["value"]
    print("| test | N | default | extreme | `map` | paper's | default's RMSE | paper's RMSE |")
    print("|---|--:|---|---|---|---|---|---|")
    for cell in summary[CELL].drop_duplicates().itertuples(index=False, name=None):
        shares = [triple(covered["value"], cell, m) for m in ("default", "map", "paper-priors")]
        shares.insert(1, short(of_extreme["value"].get(cell, np.nan)))
        errors = [triple(rmse, cell, method) for method in ("default", "paper-priors")]
        print("|", " | ".join(map(str, [*cell, *shares, *errors])), "|")
    print(covered.groupby("method").agg(["mean", "min", "max"]).round(3))
    print(results.fits.groupby(["method", "status"], observed=True).size())
    for name, missed in misses.items():
        if len(missed):
            print(f"\nMISSED: {name}\n{missed[['value', 'mcse']].round(3)}")
    return int(any(len(missed) for missed in misses.values()))


def triple(values, cell, method):
    return " / ".join(short(values.get((*cell, method, group), np.nan)) for group in GROUPS)


def short(value):
    return "" if np.isnan(value) else f"{value:.2f}".removeprefix("0")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))

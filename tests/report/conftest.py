import itertools
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy.results import Results

STATUSES = ["ok", "unconverged", "failed"]


@dataclass
class MemoryStudy:
    """A `StoredStudy` whose rows a test can edit. It yields one chunk for each first level."""

    factors: dict
    methods: list
    replications: int
    fit_rows: pd.DataFrame
    rows: pd.DataFrame
    selection: dict | None = None
    report: dict = field(default_factory=dict)

    @property
    def manifest(self):
        design = {"title": "A study", "seed": 1, "factors": self.factors, "report": self.report}
        return {"design": design | ({"selection": self.selection} if self.selection else {})}

    def progress(self):
        keys = [*self.factors, "method"]
        cells = pd.DataFrame(itertools.product(*self.factors.values(), self.methods), columns=keys)
        marks = self.fit_rows[keys].assign(**{s: self.fit_rows["status"] == s for s in STATUSES})
        counts = cells.merge(marks.groupby(keys, as_index=False).sum(), how="left").fillna(0)
        counts = counts.astype(dict.fromkeys(STATUSES, int)).assign(planned=self.replications)
        return counts.assign(pending=self.replications - counts[STATUSES].sum(axis=1))

    def fits(self):
        return self.fit_rows

    def state(self):
        return str(len(self.fit_rows))

    def remarks(self):
        return []

    def estimate_chunks(self):
        rows = self.rows.merge(self.fit_rows[[*self.factors, "replication", "method", "status"]])
        rows = rows[rows["status"] != "failed"]
        first = next(iter(self.factors), np.zeros(len(rows)))
        return (chunk for _, chunk in rows.groupby(first, sort=False))


@pytest.fixture
def make(tmp_path):
    """Makes `Results`. Each later method is more biased, and the first factor halves the SD."""

    def results(factors=None, methods="ab", groups=None, replications=20):
        factors = {"size": [10, 40], "shape": ["flat", "steep"]} if factors is None else factors
        rng, methods = np.random.default_rng(0), list(methods)
        fits = pd.DataFrame(
            itertools.product(*factors.values(), range(1, replications + 1), methods),
            columns=[*factors, "replication", "method"],
        )
        sizes = groups or {"slope": 4, "mu": 1}
        names = [(group, f"{group}[{i + 1}]") for group, size in sizes.items() for i in range(size)]
        parameters = pd.DataFrame(names, columns=["group", "parameter"])
        rows = fits.merge(parameters.assign(truth=np.arange(1.0, len(names) + 1)), how="cross")
        rows["sd"] = 0.2
        for name, levels in list(factors.items())[:1]:
            rows.loc[rows[name] != levels[0], "sd"] = 0.1
        bias = 0.3 * pd.Index(methods).get_indexer(rows["method"])
        rows["estimate"] = rng.normal(rows["truth"] + bias, rows["sd"])
        rows["lower"], rows["upper"] = (rows["estimate"] + z * rows["sd"] for z in (-1.96, 1.96))
        fits = fits.assign(fit_id=fits.index.astype(str), status="ok", error=None)
        fits["seconds"], fits["rhat_max"] = rng.uniform(1, 1.01, (2, len(fits)))
        return Results(MemoryStudy(factors, methods, replications, fits, rows), tmp_path)

    return results


@pytest.fixture
def three_tests(make):
    """z tests with p-values: one sound, one with half the right SE, and one with twice it."""
    factors, methods = {"effect": [0, 0.1, 0.2, 0.8]}, ["liberal", "sound", "timid"]
    results = make(factors, methods, {"mu": 1}, replications=400)
    rows = results.study.rows
    rows["truth"] = rows["effect"]
    z = np.random.default_rng(1).normal(rows["effect"] / 0.1)
    rows["p_value"] = 2 * stats.norm.sf(
        abs(z) * rows["method"].map({"liberal": 2, "sound": 1, "timid": 0.5})
    )
    rows[["estimate", "sd", "lower", "upper"]] = np.nan
    return results

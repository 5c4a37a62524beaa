"""The classic studies' own code against published values, exact ones and other programs."""

import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy

DESIGNS = Path(__file__).parents[1] / "designs"


def test_the_survival_study_agrees_with_morris_white_and_crowther(tmp_path):
    design = DESIGNS / "survival.toml"
    summary = simstudy.run(design, tmp_path, workers=1, report=False, quiet=True).summary()
    entries = tomllib.loads(design.read_text(encoding="utf-8"))["report"]["reference_values"]
    published = pd.DataFrame(
        [e["where"] | {"measure": e["measure"], "theirs": e["value"]} for e in entries]
    )
    both = published.merge(summary)
    assert len(both) == 24
    # Both have Monte Carlo error, and theirs are rounded to four decimals.
    assert ((both["value"] - both["theirs"]).abs() < 4 * 2**0.5 * both["mcse"] + 5e-5).all()


def test_the_tests_of_variances_agree_with_scipy_and_a_naive_jackknife():
    code = SimpleNamespace(**runpy.run_path(str(DESIGNS / "variances.py")))
    streams = SimpleNamespace(fresh=np.random.default_rng(0))
    data = code.generate(streams, distribution="t(4)", sizes=[10, 21], variance_ratio=2).data

    def p_value(test, **options):
        return test(data, None, **options)["log_ratio"].p_value

    for trim, center in ((0, "mean"), (0.1, "trimmed"), (0.5, "median")):
        theirs = stats.levene(*data, center=center, proportiontocut=trim).pvalue
        assert p_value(code.levene, trim=trim) == pytest.approx(theirs)
    pseudo_values = [
        [
            len(x) * np.log(x.var(ddof=1)) - (len(x) - 1) * np.log(np.delete(x, i).var(ddof=1))
            for i in range(len(x))
        ]
        for x in data
    ]
    assert p_value(code.jackknife) == pytest.approx(stats.f_oneway(*pseudo_values).pvalue)


def test_the_f_test_has_its_exact_power_and_is_named_as_inflated(tmp_path):
    study = simstudy.Study.from_file(DESIGNS / "variances.toml")
    factors = {
        "distribution": ["normal", "t(4)"],
        "sizes": {"20, 40": [20, 40]},
        "variance_ratio": [1, 2],
    }
    study = study.replace(factors=factors, exclude=[], replications=400)
    results = simstudy.run(study, tmp_path, workers=1, report=False, quiet=True)
    rates = results.summary(
        where={"distribution": "normal", "method": "F"}, measures="rejection_rate"
    )
    f = stats.f(19, 39)
    exact = f.cdf(f.ppf(0.025) / rates["variance_ratio"]) + f.sf(
        f.isf(0.025) / rates["variance_ratio"]
    )
    assert (abs(rates["value"] - exact) < 4 * np.sqrt(exact * (1 - exact) / 400)).all()
    assert "is inflated" in results.findings[0]
    assert "for F in 1 of 2 conditions" in results.findings[0]

"""The `calibrate` command."""

from pathlib import Path
from typing import Annotated

import typer

from simstudy.cli.printing import show, show_table
from simstudy.cli.studies import (
    Cluster,
    Design,
    Device,
    KeepGoing,
    Replications,
    RetryFailed,
    Workers,
    resumable,
)
from simstudy.execution.text import count
lazy from simstudy.calibration.result import ESS_MARGIN
lazy from simstudy.calibration.run import calibrate as run


def calibrate(
    design: Design,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, results/<name>-calibration.")
    ] = None,
    replications: Replications = None,
    draws: Annotated[int, typer.Option(help="Thin each fit to this many draws.")] = 99,
    alpha: Annotated[float, typer.Option(help="The family-wise level of the test.")] = 0.01,
    workers: Workers = None,
    cluster: Cluster = None,
    device: Device = None,
    retry_failed: RetryFailed = False,
    keep_going: KeepGoing = False,
) -> None:
    """Check samplers by simulation-based calibration. The truths must come from their prior."""
    with resumable():
        result = run(
            design,
            out,
            replications=replications,
            draws=draws,
            alpha=alpha,
            workers=workers,
            cluster=cluster,
            device=device,
            retry_failed=retry_failed,
            keep_going=keep_going,
        )

    tests = result.numbered_tests
    fits = result.numbered_fits
    rows = []
    for (method, group), cell in tests.groupby(["method", "group"], sort=False):
        worst = cell.iloc[cell["p_value"].argmin()]
        condition = result.grid.describe(worst["condition"])
        place = f"{worst['parameter']}, {condition}" if condition else worst["parameter"]
        p_adjusted = f"{worst['p_adjusted']:.2g}"
        rows.append([method, group, len(cell), cell["rejected"].sum(), place, p_adjusted])
    show_table(["method", "group", "tests", "rejected", "worst", "adjusted p"], rows)

    failed, unconverged = (fits[fits["status"] == status] for status in ("failed", "unconverged"))
    show(
        f"\n{count(len(fits), 'fit')}: {len(failed):,} failed, "
        f"{len(unconverged):,} unconverged (included)."
    )
    if len(failed):
        show(f"The first failure: {failed['error'].iloc[0]}")
        show("To run them again, add --retry-failed.")
    if low := int(fits["low_ess"].sum()):
        show(
            f"{count(low, 'fit')} had an ESS below {ESS_MARGIN * draws}, which can make a right "
            "sampler fail. Sample for longer, or lower --draws."
        )
    show(f"Written: calibration.csv, ranks.csv and figures/rank_ecdf.png in {result.path}")
    rejections = f"{tests['rejected'].sum():,} of {count(len(tests), 'test')} rejected"
    verdict = "Passed" if result.passed else "Not passed"
    show(f"{verdict}: {rejections} at a family-wise level of {100 * alpha:g}%.")
    if not result.passed:
        raise typer.Exit(1)

"""`[solve]` against SimDesign's SimSolve: the replications that each needs for the same error.

    python -m scripts.peers.versus_simsolve [SEEDS [MAXITER]]

Both seek the group size at which a t test has 80% power for d = 0.5. SimSolve has its defaults,
unless MAXITER ends it sooner. Ours runs 1,000 seeds, with rejections drawn at the exact power.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from scripts.support.searches import exact_root, search, t_test_power

BETWEEN, TARGET = (10, 500), 0.8


def cost(name, errors, replications):
    """Replications × mean squared error, which is constant for an error that falls as 1/√n."""
    squares = np.square(errors)
    product = np.mean(replications) * squares.mean()
    uncertainty = squares.std(ddof=1) / squares.mean() / np.sqrt(len(squares))
    print(
        f"{name}: {len(errors)} seeds, {np.mean(replications):,.0f} replications, RMSE "
        f"{np.sqrt(squares.mean()):.2f}; for an RMSE of 1, {product:,.0f} (± {uncertainty:.0%})"
    )
    return product


if __name__ == "__main__":
    seeds, iterations = (*sys.argv[1:], *("30", "100")[len(sys.argv) - 1 :])
    root = exact_root(t_test_power, BETWEEN, TARGET)
    found, used = zip(*(search(t_test_power, BETWEEN, TARGET, s) for s in range(1000)), strict=True)
    covered = np.mean([each.lower <= root <= each.upper for each in found])
    print(f"The root is {root:.2f}, and {covered:.1%} of our intervals cover it.")
    ours = cost("simstudy", [each.level - root for each in found], used)
    command = ["Rscript", Path(__file__).with_name("simsolve.R"), seeds, iterations]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    roots, used = np.loadtxt(printed.splitlines()).T
    print(f"Ours needs {ours / cost('SimSolve', roots - root, used):.2f} times as many.")

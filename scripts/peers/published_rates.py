"""Brown and Forsythe's study beside the results that the SimDesign package holds for it.

simstudy run designs/variances.toml
python -m scripts.peers.published_rates results/variances
"""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
from scipy import stats

import simstudy

EXPORT = "write.csv(as.data.frame(SimDesign::BF_sim)[1:11], row.names = FALSE)"
DISTRIBUTIONS = {"Gaussian": "normal", "t4": "t(4)", "Chi4": "chi-square(4)", "Cauchy": "Cauchy"}
SIZES = {20: "10, 10", 30: "10, 20", 60: "20, 40", 80: "40, 40"}


def their_rates():
    printed = subprocess.run(["Rscript", "-e", EXPORT], check=True, capture_output=True, text=True)
    wide = pd.read_csv(io.StringIO(printed.stdout))
    long = wide.melt(["var_ratio", "sample_size", "groups_equal", "distribution", "REPLICATIONS"])
    return pd.DataFrame(
        {
            "distribution": long["distribution"].map(DISTRIBUTIONS),
            "sizes": long["sample_size"].map(SIZES),
            "variance_ratio": long["var_ratio"],
            "method": long["variable"]
            .str.removeprefix("alpha.05.")
            .replace("Jacknife", "Jackknife"),
            "theirs": long["value"],
            "their_n": long["REPLICATIONS"],
        }
    )


if __name__ == "__main__":
    both = their_rates().merge(simstudy.load(sys.argv[1]).summary(measures="rejection_rate"))
    pooled = (both["theirs"] + both["value"]) / 2
    error = np.sqrt(pooled * (1 - pooled) * (1 / both["their_n"] + 1 / both["n"]))
    both["z"] = (both["value"] - both["theirs"]) / error
    print(f"{len(both)} rates; their differences in SEs have a root mean square of", end=" ")
    print(f"{np.sqrt((both['z'] ** 2).mean()):.2f}. The largest:")
    columns = ["distribution", "sizes", "variance_ratio", "method", "theirs", "value", "z"]
    print(both.loc[both["z"].abs().nlargest(5).index, columns].to_string(index=False))
    sys.exit(int(both["z"].abs().max() > stats.norm.isf(0.01 / 2 / len(both))))

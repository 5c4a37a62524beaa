"""Run the shipped studies, and copy their summaries and key figures to results/published.

    python -m scripts.release.regenerate_results [NAME ...]

Without names it runs them all. Runs resume, and fits that an edit has outdated are redone.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
RECOVERY = ["summary.csv", "figures/mean_rmse.png", "figures/coverage.png"]
OUTCOMES = ["summary.csv", "figures/mean_rmse.png", "figures/outcomes.png"]
KEPT = {
    "paper": ["summary.csv"]
    + [f"figures/mean_{m}.{kind}" for m in ("absolute_bias", "rmse") for kind in ("png", "pdf")],
    "priors": RECOVERY,
    "item-sets": ["summary.csv", "figures/mean_rmse.png"],
    "length-by-traits": OUTCOMES,
    "consecutive": OUTCOMES,
    "model-selection": ["summary.csv", "tables/selection.md", "figures/selection_rates.png"],
    "dif": ["summary.csv", "figures/coverage.png"],
    "linking": RECOVERY,
    "covariates": ["summary.csv", "figures/profiles.png"],
    "within-item": RECOVERY,
    "adaptive": ["summary.csv", "figures/profiles.png"],
    "unfolding-or-dominance": ["summary.csv", "tables/selection.md", "figures/outcomes.png"],
    "mirt": ["summary.csv", "tables/fit_counts.md", "figures/mean_rmse.png"],  # needs R
    "variances": ["figures/type_1_error.png"],
    "calibration": ["calibration.csv", "figures/rank_ecdf.png"],
}


def regenerate(name):
    out, published = ROOT / "results" / name, ROOT / "results" / "published" / name
    command = ["calibrate"] if name == "calibration" else ["run", "--redo"]
    arguments = [*command, ROOT / "designs" / f"{name}.toml", "--out", out]
    subprocess.run([sys.executable, "-m", "simstudy", *arguments], check=True)
    published.mkdir(parents=True, exist_ok=True)
    for file in KEPT[name]:
        shutil.copy(out / file, published)


if __name__ == "__main__":
    names = sys.argv[1:] or list(KEPT)
    if unknown := set(names) - set(KEPT):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose among {', '.join(KEPT)}.")
    for name in names:
        regenerate(name)

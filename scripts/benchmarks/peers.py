"""Time simstudy beside its peers, in one run on one core. Use a quiet machine.

    python -m scripts.benchmarks.peers [--only numpyro jags mirt simdesign] [--short]

JAGS, and R with mirt and SimDesign, are taken from PATH, and skipped where they are missing:

    micromamba create -p peers-env -c conda-forge jags r-mirt r-simdesign
    PATH=$PATH:$PWD/peers-env/bin python -m scripts.benchmarks.peers

Each peer's answer is checked against ours, and one that disagrees gets no ratio. `--short` tries
everything on small inputs, and its ratios mean little. docs/performance.md gives the method.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
if hasattr(os, "sched_setaffinity"):  # programs that we start inherit this
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

from scripts.peers import versus_jags, versus_mirt, versus_numpyro, versus_simdesign
from scripts.peers.common import NoRatio
from simstudy.irt import plugins


def in_r(package):
    return ["Rscript", "-e", f'cat("{package}", format(packageVersion("{package}")))']


# Each peer's comparison, and a command whose first line of output names its version.
PEERS = {
    "numpyro": (versus_numpyro.compare, None),
    "jags": (versus_jags.compare, ["jags"]),
    "mirt": (versus_mirt.compare, in_r("mirt")),
    "simdesign": (versus_simdesign.compare, in_r("SimDesign")),
}


def version(command):
    """None if the program or package is not installed."""
    if not shutil.which(command[0]):
        return None
    done = subprocess.run(command, input="", capture_output=True, text=True)
    return None if done.returncode else done.stdout.splitlines()[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--short", action="store_true")
    arguments = parser.parse_args()
    plugins.gibbs.prepare("cpu")
    rows, problems = [], []
    for name in arguments.only:
        compare, command = PEERS[name]
        found = version(command) if command else versus_numpyro.VERSION
        print(f"== {found or name + ' is not installed'}", flush=True)
        if found:
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    rows += compare(Path(scratch), arguments.short)
                except (NoRatio, subprocess.CalledProcessError) as error:
                    problems.append(f"No ratio for {name}: {error}")
    print("\n| task | peer | its seconds | ours | ratio |\n|---|---|--:|--:|--:|")
    for task, peer, theirs, ours in rows:
        print(f"| {task} | {peer} | {theirs:,.1f} | {ours:.2f} | {theirs / ours:,.1f} |")
    sys.exit("\n".join(problems) or None)

#!/usr/bin/env bash
# Install simstudy in a clean environment, and use it there, away from the checkout.
#   scripts/release/check-wheel.sh EMPTY_FOLDER                        a wheel, built from the sdist
#   scripts/release/check-wheel.sh EMPTY_FOLDER "git+file://$PWD"      or anything else that pip installs
# PYTHON chooses the interpreter.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
cd "${1:?give an empty folder}"
package=${2:-}

"${PYTHON:-python3}" -m venv env
if [[ -z $package ]]; then
    env/bin/pip install --quiet --target builder build
    PYTHONPATH=builder env/bin/python -m build --outdir . "$root" >build.log
    package=$(echo ./simstudy-*.whl)
fi
env/bin/pip install --quiet "$package"

# In the checkout the examples are links, which must arrive as the files that they point to.
env/bin/simstudy init
for example in "$root"/simstudy/cli/examples/*/*.*; do
    cmp "$example" "${example#"$root"/simstudy/cli/examples/}"
done

env/bin/simstudy run designs/means.toml --replications 50
test -s results/means/report.html

# A real fit needs the other dependencies: the readers, JAX and ArviZ.
env/bin/simstudy fit "$root/examples/tattoo/tattoo_simulated.csv" --trait A=1-10 --out results/fit
test -s results/fit/report.html

cat >tiny.toml <<'DESIGN'
seed = 1
replications = 1
data = { generator = "cmggum", traits = 1, items_per_trait = 8, categories = 4, persons = 200 }
methods.map = { estimator = "map" }
DESIGN
env/bin/simstudy run tiny.toml --no-report
echo "The installed package works."

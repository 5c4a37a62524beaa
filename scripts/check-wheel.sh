#!/usr/bin/env bash
# Build the wheel, install it in a clean environment, and run studies outside the checkout.
#   scripts/check-wheel.sh EMPTY_FOLDER
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "${1:?give an empty folder}"

"${PYTHON:-python3}" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir . "$root"
env/bin/pip install --quiet ./simstudy-*.whl

env/bin/simstudy init
env/bin/simstudy run designs/means.toml --replications 50
test -s results/means/report.html

cat >tiny.toml <<'DESIGN'
seed = 1
replications = 1
data = { generator = "cmggum", traits = 1, items_per_trait = 8, categories = 4, persons = 200 }
methods.default = {}
DESIGN
env/bin/simstudy run tiny.toml --no-report
echo "The wheel works."

#!/usr/bin/env bash
# Stop the SLURM that up.sh started, by pid file, and remove its folder.
#   scripts/slurm/down.sh [path/to/slurm.conf]    (default: $SLURM_CONF)
set -uo pipefail
export SLURM_CONF=${1:-${SLURM_CONF:?pass the path that up.sh printed}}
dir=$(dirname "$SLURM_CONF")
if [[ $(basename "$dir") != slurm-test.* || ! -O $dir/munge.key ]]; then
    echo "$dir was not made by up.sh: leaving it alone" >&2
    exit 1
fi

# A pid counts only while its command line names this folder (pids get reused).
ours() { [[ -n $1 ]] && grep -qsaF "$dir/" "/proc/$1/cmdline"; }
pid_of() { cat "$dir/$1.pid" 2>/dev/null; }

# Jobs outlive slurmd, so cancel them first.
if ours "$(pid_of slurmctld)"; then
    timeout 20 scancel --user="$(id -un)"
    for _ in $(seq 20); do
        [[ -z $(timeout 5 squeue -h) ]] && break
        sleep 1
    done
fi

for name in slurmd slurmctld munged; do
    pid=$(pid_of "$name")
    ours "$pid" || continue
    kill "$pid"
    for _ in $(seq 50); do
        ours "$pid" || break
        sleep 0.2
    done
    if ours "$pid"; then kill -KILL "$pid"; fi
done
rm -rf -- "$dir"

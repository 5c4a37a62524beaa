#!/usr/bin/env bash
# A study as a SLURM job array, for sites that allow no long-lived driver. With simstudy's
# environment active:
#   sbatch cluster/array.sbatch designs/paper.toml --out results/paper
# Each job runs one shard, and the last to end writes the report. If some run out of time,
# submit the same command again once all have ended.
# A job has a worker for each of its cores: for more, add --cpus-per-task=32 --mem=96G, or for
# whole nodes --exclusive --mem=0.
#SBATCH --job-name=simstudy
#SBATCH --array=1-20
#SBATCH --cpus-per-task=1
#SBATCH --mem=3G
#SBATCH --time=02:00:00
set -euo pipefail

# The array must run from 1 to the number of shards. To resubmit only some of its jobs, give the
# original number: SHARDS=20 sbatch --array=3,7 cluster/array.sbatch ...
exec simstudy run \
    --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
    --workers "${SLURM_CPUS_ON_NODE:-${SLURM_CPUS_PER_TASK:-1}}" \
    "$@"

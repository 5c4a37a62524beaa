#!/usr/bin/env bash
# Start a throwaway one-node SLURM on loopback, for tests.
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
#   conf=$(scripts/slurm/up.sh) && export SLURM_CONF=$conf
#   scripts/slurm/down.sh
# Prints the path of slurm.conf. All state lives in that file's private folder;
# /etc/slurm and /etc/munge are not used. The node's CPUs and memory are
# declared, not detected, and nothing enforces them.
set -euo pipefail
PATH=$PATH:/usr/sbin
here=$(cd "$(dirname "$0")" && pwd)
port=${TEST_SLURM_PORT:-16817} # slurmctld; slurmd takes the next one
cpus=${TEST_SLURM_CPUS:-4}
mem_mb=${TEST_SLURM_MEM_MB:-8000}
host=$(hostname -s)

# NoInAddrAny binds to the address of the host name, not to NodeAddr.
addr=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 {print $1}')
if [[ $addr != 127.* ]]; then
    echo "$(hostname) resolves to $addr, not loopback: refusing to start" >&2
    exit 1
fi
if [[ -n $(ss -Hltn "( sport = :$port or sport = :$((port + 1)) )") ]]; then
    echo "port $port or $((port + 1)) is taken: set TEST_SLURM_PORT" >&2
    exit 1
fi

dir=$(mktemp -d "${TMPDIR:-/tmp}/slurm-test.XXXXXX")
source "$here/common.sh"
trap 'tail -n 15 "$dir"/*.log >&2 || true; "$here/down.sh" "$SLURM_CONF"' EXIT

start_controller "$addr" <<CONF
SlurmctldHost=$host($addr)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdSpoolDir=$dir/spool
SlurmdPidFile=$dir/slurmd.pid
SlurmdLogFile=$dir/slurmd.log
NodeName=$host NodeAddr=$addr CPUs=$cpus RealMemory=$mem_mb State=UNKNOWN
PartitionName=test Nodes=$host Default=YES MaxTime=INFINITE State=UP AllowGroups=$(id -gn)
PartitionName=brief Nodes=$host MaxTime=1 State=UP AllowGroups=$(id -gn)
CONF
slurmd -f "$SLURM_CONF" >&2
wait_for_nodes
trap - EXIT
echo "$SLURM_CONF"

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
user=$(id -un)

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
export SLURM_CONF=$dir/slurm.conf
trap 'tail -n 15 "$dir"/*.log >&2 || true; "$here/down.sh" "$SLURM_CONF"' EXIT
chmod 711 "$dir" # munged insists that everyone can reach its socket
mkdir -m 700 "$dir/state" "$dir/spool"
(umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")

cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host($addr)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$user
SlurmdUser=$user
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName=$host NodeAddr=$addr CPUs=$cpus RealMemory=$mem_mb State=UNKNOWN
PartitionName=test Nodes=$host Default=YES MaxTime=INFINITE State=UP AllowGroups=$(id -gn)
CONF

munged --socket="$dir/munge.sock" --key-file="$dir/munge.key" --origin="$addr" \
    --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" \
    --seed-file="$dir/munged.seed" >&2
slurmctld -f "$SLURM_CONF" >&2
slurmd -f "$SLURM_CONF" >&2

for _ in $(seq 30); do
    if [[ $(sinfo -h -o %t 2>/dev/null) == idle ]]; then
        trap - EXIT
        echo "$SLURM_CONF"
        exit 0
    fi
    sleep 1
done
echo "the node did not become idle" >&2
exit 1

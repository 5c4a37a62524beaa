# What up.sh and hosts.sh share. Source it with $dir set to a new private folder.
export SLURM_CONF=$dir/slurm.conf

# start_controller ADDRESS <<<"the lines of slurm.conf for hosts, nodes and partitions"
start_controller() {
    chmod 711 "$dir" # munged insists that everyone can reach its socket
    mkdir -m 700 "$dir/state" "$dir/spool"
    (umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
    cat - /dev/fd/3 >"$SLURM_CONF" 3<&0 <<CONF
ClusterName=test
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmctldPidFile=$dir/slurmctld.pid
SlurmctldLogFile=$dir/slurmctld.log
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
CONF
    munged --socket="$dir/munge.sock" --key-file="$dir/munge.key" --origin="$1" \
        --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" \
        --seed-file="$dir/munged.seed" >&2
    slurmctld -f "$SLURM_CONF" >&2
}

wait_for_nodes() {
    for _ in $(seq 120); do
        [[ $(sinfo -h -p test -o %t 2>/dev/null) == idle ]] && return
        sleep 0.5
    done
    echo "the nodes did not become idle" >&2
    return 1
}

#!/usr/bin/env bash
# A throwaway SLURM on three hosts, each a set of namespaces with no route to anything else.
#   scripts/slurm/hosts.sh EMPTY_FOLDER     (as root)
# Prints "ready", and lasts until its standard input closes. Then all its processes end.
#
#   host    address    interface   its cable, at login
#   login   10.77.0.1  mgmt0
#   node1   10.77.0.2  ib1         to-node1
#   node2   10.77.0.3  eno2        to-node2
#
# Each host is a process that `nsenter --all` can join. The files are this machine's.
set -euo pipefail
PATH=$PATH:/usr/sbin
dir=$1
new_host=(unshare --net --uts --pid --fork --mount-proc --kill-child)

case ${2:-} in
"")
    exec "${new_host[@]}" "$0" "$dir" login
    ;;
login)
    hostname login
    printf '127.0.0.1 localhost\n10.77.0.1 login\n10.77.0.2 node1\n10.77.0.3 node2\n' >"$dir/hosts"
    mount --bind "$dir/hosts" /etc/hosts
    ip link set lo up
    ip link add mgmt0 address 02:00:00:00:00:01 type bridge
    ip address add 10.77.0.1/24 dev mgmt0
    ip link set mgmt0 up
    source "$(dirname "$0")/common.sh"
    start_controller 10.77.0.1 <<CONF
SlurmctldHost=login
SlurmdSpoolDir=$dir/spool/%n
SlurmdPidFile=$dir/%n.pid
SlurmdLogFile=$dir/%n.log
NodeName=node[1-2] CPUs=2 RealMemory=4000 State=UNKNOWN
PartitionName=test Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF
    for node in "node1 ib1 10.77.0.2" "node2 eno2 10.77.0.3"; do
        read -r name interface address <<<"$node"
        "${new_host[@]}" "$0" "$dir" "$name" "$interface" "$address" &
        until [[ -e $dir/$name.born ]]; do sleep 0.1; done
        ip link add "to-$name" master mgmt0 up type veth peer name "$interface" netns $!
    done
    wait_for_nodes
    echo ready
    read -r || true
    ;;
*)
    hostname "$2"
    touch "$dir/$2.born"
    until ip link show "$3" &>/dev/null; do sleep 0.1; done
    ip link set lo up
    ip address add "$4/24" dev "$3"
    ip link set "$3" up
    slurmd -D -f "$SLURM_CONF" &>/dev/null &
    wait
    ;;
esac

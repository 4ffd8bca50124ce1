#!/bin/bash
# Starts one machine of the tests' Slurm cluster. All of it is within the controller's namespaces.
# Usage: boot.sh controller DIRECTORY PACKAGES | boot.sh node NUMBER CGROUP
set -euo pipefail

overlay() {
    mkdir -p "$2/upper" "$2/work"
    chmod --reference="$1" "$2/upper"
    mount -t overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" overlay "$1"
}

controller() {
    local directory=$1 packages=$2
    mount --bind "$directory" /home
    mount -t overlay -o "lowerdir=/home/usr:$packages/usr:/usr" overlay /usr
    overlay /etc /home/controller/etc
    cp -r /home/etc/. /etc
    ldconfig
    mount -t tmpfs -o mode=755 tmpfs /run
    hostname controller
    ip link set lo up
    ip link add bridge0 type bridge
    ip address add 10.77.0.100/24 dev bridge0
    ip link set bridge0 up

    mkdir /home/munge
    ln -s /home/munge /run/munge
    mungekey --keyfile /etc/munge.key
    munged --force --key-file /etc/munge.key --log-file /home/munged.log --seed-file /home/seed
    exec slurmctld -D
}

node() {
    local number=$1 cgroup=$2
    ip netns add "n$number"
    ip link add "veth$number" master bridge0 up type veth peer name eth0 netns "n$number"
    ip -n "n$number" address add "10.77.0.$number/24" dev eth0
    ip -n "n$number" link set eth0 up
    ip -n "n$number" link set lo up
    mkdir -p "$cgroup"
    echo $$ >"$cgroup/cgroup.procs"
    exec nsenter "--net=/run/netns/n$number" \
        unshare --mount --uts --cgroup --pid --mount-proc --kill-child "$0" inside "n$number"
}

inside() {
    local disk=/home/disks/$1
    hostname "$1"
    mkdir -p "$disk/spool"
    install -d -m 1777 "$disk/scratch"
    mount --bind "$disk/scratch" /var/tmp
    # The checkout may be in there.
    overlay /tmp "$disk/tmp"
    overlay /var/lib "$disk/lib"
    mount -t tmpfs -o mode=755 tmpfs /run
    ln -s /home/munge /run/munge
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mkdir /sys/fs/cgroup/freezer
    mount -t cgroup -o freezer cgroup /sys/fs/cgroup/freezer
    # This shell stays, to reap the orphans.
    slurmd -D &
    wait
}

"$@"

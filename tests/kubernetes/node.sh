#!/usr/bin/env bash
# The first process of a node's namespaces. When it ends, so do all containers and mounts.
# Usage: node.sh NAME DIRECTORY DEBIAN_USR KUBELET IMAGE...
set -euo pipefail
name=$1 directory=$2 debian=$3 kubelet=$4 images=("${@:5}")
cd "$directory"

# kubelet sets these for the whole machine, whatever its namespaces. It gets plain files instead.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} \
    kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$setting" >"${setting##*/}"
    mount --bind "${setting##*/}" "/proc/sys/$setting"
done

# Mounted again, each hierarchy shows only this node's cgroup.
hierarchies=$(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
umount --recursive /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r target type options; do
    mkdir -p "$target"
    mount -t "$type" -o "$options" "$type" "$target"
    # In version 2, a cgroup with processes can give its children no controllers.
    if [[ $type == cgroup2 ]]; then
        mkdir "$target/init"
        echo $$ >"$target/init/cgroup.procs"
    fi
done <<<"$hierarchies"

mount -t overlay -o "lowerdir=$debian:/usr" overlay /usr
mount -t tmpfs tmpfs /run
mkdir lib log
mount --bind lib /var/lib
mount --bind log /var/log
# For kubelet. These mounts were made private first, so none reaches the machine.
mount --make-rshared /
hostname "$name"

containerd --config containerd.toml 2>containerd.log &
for image in "${images[@]}"; do
    ctr --connect-timeout 10m --namespace k8s.io images import "$image"
done
"$kubelet" --config kubelet.json --kubeconfig ../kubeconfig --node-ip "$(<address)" 2>kubelet.log &
wait -n

#!/usr/bin/env bash
# Trains twice with three workers, killing the chief in mid-save the second time, and compares.
# Usage: demo.sh BUILD_DIR TEXT
set -euo pipefail

bin=$1
text=$2
scratch=$(mktemp -d)
export EPOCHD_ADDRESS=$scratch/socket

clean_up() {
    local pid
    for pid in $(jobs -pr); do kill "$pid" 2>/dev/null || true; done
    wait
    rm -rf "$scratch"
}
trap clean_up EXIT

say() {
    printf '\n== %s\n' "$*"
}

# await COMMAND...
await() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            cat "$scratch/epochd.log" >&2
            echo "gave up waiting for: $*" >&2
            exit 1
        fi
        sleep 0.05
    done
}

# launch JOB [STALL_EPOCH]
launch() {
    workers=()
    for rank in 0 1 2; do
        EPOCHD_RANK=$rank EPOCHD_WORLD_SIZE=3 \
            "$bin/charmodel" "$1" "$text" "$scratch/$1" "${@:2}" &
        workers+=($!)
    done
}

train() {
    local worker
    launch "$1"
    for worker in "${workers[@]}"; do wait "$worker"; done
}

say "Starting epochd in $scratch"
"$bin/epochd" --state-dir "$scratch/state" --socket "$EPOCHD_ADDRESS" 2>"$scratch/epochd.log" &
await "$bin/epochctl" ping
"$bin/epochctl" ping

say "Three workers learn $(basename "$text"), undisturbed"
train unbroken

say "The same again, but the chief gets SIGKILL in mid-save"
launch broken 4 >"$scratch/broken.log"
await grep -q halfway "$scratch/broken.log"
cat "$scratch/broken.log"
{
    kill -KILL "${workers[0]}"
    wait "${workers[@]}" || true
} 2>/dev/null

say "What epochd has kept"
"$bin/epochctl" ls broken

say "Launching the job again"
train broken

say "The final weights"
(cd "$scratch" && sha256sum unbroken broken)
cmp "$scratch/unbroken" "$scratch/broken"
echo "They are equal, bit for bit."

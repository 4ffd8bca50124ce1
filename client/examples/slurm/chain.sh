#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --time=4:00:00
#SBATCH --no-requeue --signal=USR1@300

# The jobs of a chain are one run. The next is queued first, in case this one is killed.
export EPOCHD_RUN_ID=${EPOCHD_RUN_ID:-$SLURM_JOB_ID}
next=$(sbatch --parsable --job-name "$SLURM_JOB_NAME" --dependency "afternotok:$SLURM_JOB_ID" "$0")

srun epochctl run --archive "$HOME/checkpoints/$SLURM_JOB_NAME" --restarts 3 --grace 4min \
    -- python train.py
status=$?
if [ "$status" -ne 75 ]; then scancel "${next%;*}"; fi
exit "$status"

#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=USR1@300

srun epochctl run --archive "$HOME/checkpoints/$SLURM_JOB_NAME" --restarts 3 --grace 4min \
    -- python train.py
status=$?
# In an array, SLURM_JOB_ID may stand for all of its tasks.
task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
if [ "$status" -eq 75 ]; then scontrol requeue "${task:-$SLURM_JOB_ID}"; fi
exit "$status"

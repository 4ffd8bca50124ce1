#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=USR1@300

srun epochctl run --archive "$HOME/checkpoints/$SLURM_JOB_NAME" --restarts 3 --grace 4min \
    -- torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv-backend c10d --rdzv-endpoint "$(hostname):29400" train.py
status=$?
if [ "$status" -eq 75 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"

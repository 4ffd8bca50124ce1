"""The program of job.yaml: each rank fits a linear model to noisy data of its own."""

import hashlib
import os
import signal
import sys
import time

import numpy as np

import epochd

STEPS = 400
FEATURES = 256


def train_one_step(weights: np.ndarray, rank: int, step: int) -> None:
    random = np.random.default_rng([rank, step])
    inputs = random.normal(size=(32, FEATURES))
    targets = inputs.sum(axis=1) + random.normal(size=32)
    weights -= 1e-4 * inputs.T @ (inputs @ weights - targets)
    time.sleep(0.05)  # As long as a step of a real model.


def main() -> int:
    weights = np.zeros(FEATURES)
    # Kubernetes may replace one rank's pod ten minutes after another's.
    with epochd.join(os.environ["JOB_NAME"], timeout=1200) as job:
        job.series("backup", every_steps=20)
        job.stop_on(signal.SIGTERM)
        if saved := job.restore():
            saved.read_shard_into({"weights": weights})
        print(f"rank {job.rank} starts at step {job.resume_at.step}", flush=True)

        for step in range(job.resume_at.step, STEPS):
            train_one_step(weights, job.rank, step)
            if job.should_save(0, step, last=step == STEPS - 1):
                job.snapshot(0, {}, shard={"weights": weights}, step=step)
            if job.should_stop:
                job.wait()
                print(f"rank {job.rank} has saved step {step}, and stops")
                return os.EX_TEMPFAIL
        job.finish()
        print(f"rank {job.rank} ends with {hashlib.sha256(weights.tobytes()).hexdigest()}")
    return os.EX_OK


if __name__ == "__main__":
    sys.exit(main())

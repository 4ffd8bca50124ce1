"""What a worker in the machine has at hand. It stands there in the place of harness.py."""

import hashlib
from pathlib import Path  # noqa: F401

import numpy

import epochd


def save(job, epoch, size=100):
    with job.backup(epoch) as backup:
        (backup.path / "model").write_bytes(bytes([epoch]) * size)
    job.wait()


def restore(job):
    """Restores what save() saved, checks it, and gives its epoch."""
    saved = job.restore()
    assert set((saved.path / "model").read_bytes()) == {saved.epoch}
    return saved.epoch


class Training:
    """Least squares by gradient descent. An epoch that is lost or repeated changes the result."""

    def __init__(self, name):
        self.job = epochd.join(name)
        self.weights = numpy.zeros(1 << 20)
        if saved := self.job.restore():
            saved.read_into({"weights": self.weights})
        self.epoch = self.job.resume_at.epoch

    def train_until(self, end):
        """Returns once the last epoch is handed over, which is before it is committed."""
        for epoch in range(self.epoch, end):
            sample = numpy.random.default_rng(epoch).normal(size=self.weights.shape)
            self.weights -= 0.1 * sample * (sample * self.weights - 1)
            self.job.snapshot(epoch, {"weights": self.weights})
            self.epoch = epoch + 1

    def finish(self, end):
        self.train_until(end)
        self.job.delete_backup()
        self.job.close()
        return hashlib.sha256(self.weights).hexdigest()

"""A training program for the tests of launchers. Each step that is lost or repeated shows.

It trains until it is stopped, and once it has resumed, for ten steps more. Each rank notes what it
does in DIRECTORY/RANK.events.
"""

import argparse
import hashlib
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import epochd


def advance(state, step):
    return hashlib.sha256(state + str(step).encode()).digest()


def unbroken(rank, steps):
    state = bytes([rank])
    for step in range(steps):
        state = advance(state, step)
    return state.hex()


class Events:
    """What the ranks have noted in a directory."""

    def __init__(self, directory, world_size=1):
        self.directory = directory
        self.world_size = world_size

    def note(self, rank, kind, **fields):
        with (self.directory / f"{rank}.events").open("a") as file:
            file.write(json.dumps({"kind": kind} | fields) + "\n")

    def of(self, kind, rank=0):
        path = self.directory / f"{rank}.events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["kind"] == kind]

    def steps(self, kind, rank=0):
        return [event["step"] for event in self.of(kind, rank)]

    def all_have(self, kind, count=1):
        return all(len(self.of(kind, rank)) >= count for rank in range(self.world_size))

    def assert_unbroken(self):
        for rank in range(self.world_size):
            end = self.of("end", rank)[-1]
            assert end["state"] == unbroken(rank, end["step"])

    def assert_stop_has_lost_nothing(self):
        assert self.steps("start") == [0, *self.steps("stop")]
        assert self.steps("stop")
        self.assert_unbroken()


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    while True:
        signal.pause()


def read_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--job", default="job")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--resumes", type=int, default=1, help="before it finishes")
    parser.add_argument("--every", type=int, default=5)
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--stop-on-sigterm", action="store_true")
    parser.add_argument("--loader", help="takes batches from PyTorch's, with this start method")
    parser.add_argument("--ignores", choices=["should_save", "should_stop"])
    parser.add_argument("--once", default="", help="code for step 12 of the first launch")
    parser.add_argument("--after", default="", help="code for the end")
    return parser.parse_args()


def load_batches(start_method):
    if not start_method:
        return iter(int, 1)
    from torch.utils.data import DataLoader

    return iter(DataLoader(range(10**9), num_workers=1, multiprocessing_context=start_method))


def main():
    arguments = read_arguments()
    events = Events(arguments.directory)
    if arguments.loader:
        import torch  # noqa: F401
    job = epochd.join(arguments.job, fresh=arguments.fresh)
    job.series("backup", every_steps=arguments.every)
    if arguments.stop_on_sigterm:
        job.stop_on(signal.SIGTERM)
    saved = job.restore()
    state = saved.state() if saved else bytes([job.rank])
    start, launch = job.resume_at.step, len(events.of("start", job.rank))
    end = arguments.steps or (start + 10 if launch >= arguments.resumes else sys.maxsize)
    end = start if saved and saved.final else end
    events.note(job.rank, "start", step=start, pid=os.getpid(), node=socket.gethostname())
    names = globals() | {"job": job, "launch": launch}

    for step, _ in zip(range(start, end), load_batches(arguments.loader), strict=False):
        state = advance(state, step)
        time.sleep(0.01)
        if (launch, step) == (0, 12):
            job.wait()
            exec(arguments.once, names)
        if step == start + 13:
            events.note(job.rank, "training", step=step)
        if step % 10 == 0:
            events.note(job.rank, "progress", step=step)
        asks = arguments.ignores != "should_save"
        if not asks or job.should_save(0, step, last=step == end - 1):
            job.snapshot(0, {}, step=step, state=state)
        if job.should_stop and not arguments.ignores:
            job.close()
            events.note(job.rank, "stop", step=step + 1)
            return
    job.finish()
    events.note(job.rank, "end", step=end, state=state.hex())
    job.close()
    exec(arguments.after, names)


if __name__ == "__main__":
    main()

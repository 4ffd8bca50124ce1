"""A restore of 1 GiB into existing tensors: after a crash, from the page cache and from disk."""

import itertools
import os
from pathlib import Path

import torch
from harness import Node, scratch_directory
from measure import GIB, huge_pages, interleaved, make_state, read_directly, report, timed
from peers import clean_up_after_dlrover
from safetensors.torch import load_file, save_file

# As under dlrover-run, its agent holds the memory, and outlives the trainer.
AGENT = """
import peers
peers.configure_dlrover(Path('{}'))
from dlrover.python.elastic_agent.torch.ckpt_saver import AsyncCheckpointSaver
AsyncCheckpointSaver.start_async_saving_ckpt()
"""
TRAINER = """
import peers, restarts
peers.configure_dlrover(Path('{}'))
import dlrover.trainer.torch.flash_checkpoint.ddp
"""


def after_a_crash(scratch):
    path = os.pathsep.join((os.environ["PYTHONPATH"], str(Path(__file__).parent)))
    with Node(scratch) as node:
        node.worker(PYTHONPATH=path).run(AGENT.format(scratch))
        parent = node.worker(PYTHONPATH=path, ROLE_NAME="dlrover-trainer")
        parent.run(TRAINER.format(scratch))

        def launches(kind):
            steps = itertools.count(1)
            code = f"restarts.launch(restarts.{kind}, Path('{scratch / kind}'), {{}})"
            return lambda: parent.run(code.format(next(steps)))

        try:
            found = interleaved(7, ours=launches("with_epochd"), theirs=launches("with_dlrover"))
        finally:
            clean_up_after_dlrover(scratch)
    report("verified restore after a crash", found["ours"], "DLRover", found["theirs"], 1)


def forget_cache(path):
    fd = os.open(path, os.O_RDONLY)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(fd)


def from_files(scratch):
    tensors = {name: torch.tensor(array) for name, array in make_state(GIB)[1].items()}
    target = huge_pages(GIB)
    with Node(scratch, flags=("--keep-in-memory", "off")) as node:
        save_file(tensors, scratch / "plain")
        job = node.join()
        job.snapshot(0, tensors)
        job.wait()
        stored = node.path_of(0) / "chief/state.safetensors"
        os.sync()

        def ours():
            saved = []
            verify = timed(lambda: saved.append(job.restore()))
            return {"verify": verify, "all": verify + timed(saved[0].read_into, tensors)}

        def cold(action):
            forget_cache(stored)
            return action()

        def theirs():
            for name, tensor in load_file(scratch / "plain").items():
                tensors[name].copy_(tensor)

        found = interleaved(
            7,
            raw=lambda: cold(lambda: timed(read_directly, stored, target)),
            cold=lambda: cold(ours),
            warm=ours,
            theirs=lambda: timed(theirs),
        )
    report("verified restore, cold", found["cold"]["all"], "a raw direct read", found["raw"], 1.2)
    report(
        "verified restore, from the cache",
        found["warm"]["all"],
        "safetensors",
        found["theirs"],
        1.5,
    )
    print(f"of which verifying: {found['cold']['verify']:.0f} and {found['warm']['verify']:.0f} ms")


def straight_after_a_save(scratch):
    """By the worker that has saved, so that nothing was verified beforehand."""
    tensors = {name: torch.tensor(array) for name, array in make_state(GIB)[1].items()}
    with Node(scratch) as node:
        job = node.join()

        def ours():
            job.snapshot(0, tensors)
            job.wait()
            return timed(lambda: job.restore().read_into(tensors))

        print(f"verified restore straight after a save: {interleaved(3, ours=ours)['ours']:.0f} ms")


def main():
    for part in (after_a_crash, straight_after_a_save, from_files):
        with scratch_directory() as scratch:
            part(scratch)

"""Checkpoints whose every byte is known, so that a restore can be checked."""

import random

import numpy as np

# The last has two checksums.
SIZES = (0, 1, 4096, 5000, 300_000, 300_000, (4 << 20) + 1)


def contents(epoch, step, part):
    """A step that differs for each try at an epoch shows a checkpoint that mixes two."""
    chance = random.Random(f"{epoch} {step} {part}")
    source = np.random.default_rng(chance.getrandbits(64))
    sizes = {"model": chance.choice(SIZES), "more/state": chance.choice(SIZES[1:4])}
    return {name: source.bytes(size) for name, size in sizes.items()}


def hand_over_known(job, epoch, step=0):
    """Even epochs as files, and odd ones through memory."""
    main, shard = contents(epoch, step, "chief"), contents(epoch, step, job.rank)
    if epoch % 2:
        main, shard = (
            {name: np.frombuffer(data, np.uint8) for name, data in part.items()}
            for part in (main, shard)
        )
        job.snapshot(epoch, main, shard=shard, step=step)
        return
    with job.backup(epoch, step=step) as backup:
        for directory, files in ((backup.path, main), (backup.shard(), shard)):
            (directory / "more").mkdir()
            for name, data in files.items():
                (directory / name).write_bytes(data)


def save_known(job, epoch, step=0):
    hand_over_known(job, epoch, step)
    job.wait()


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def restore_known(job):
    """Checks every byte. Gives the epoch and the step, or None for a fresh job."""
    saved = job.restore()
    if not saved:
        return None
    if saved.epoch % 2:
        found = [
            {name: array.tobytes() for name, array in tensors.items()}
            for tensors in (saved.tensors(), saved.shard_tensors())
        ]
    else:
        found = [read_files(saved.path), read_files(saved.shard())]
    position = saved.epoch, saved.step
    saved.close()
    is_right = found == [contents(*position, "chief"), contents(*position, job.rank)]
    assert is_right, f"rank {job.rank} was given wrong bytes for {position}"
    return position


def outcome_of(action):
    """A worker's own writes may fail too."""

    def guarded(job):
        try:
            return action(job)
        except OSError as error:
            return error

    return guarded

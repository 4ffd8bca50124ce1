"""Ways to save a state durably. Each runs in a process of its own, and imports only its library."""

import atexit
import itertools
import multiprocessing
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import await_condition
from measure import (
    THREADS,
    copy_in_threads,
    huge_pages,
    interleaved,
    make_state,
    timed,
    write_directly,
)

import epochd


def sync_tree(top):
    for path in (*top.rglob("*"), top, top.parent):
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)


class Peer:
    """`begin` blocks the training, and `finish` ends when the save is durable."""

    def __init__(self, directory, nbytes):
        self.path = directory / "checkpoint"
        self.whole, self.arrays = make_state(nbytes)
        self.matrix = np.ones((768, 768), np.float32)
        self.waiter = ThreadPoolExecutor(1)
        self.prepare()

    def prepare(self):
        pass

    def update(self):
        self.whole += 1

    def finish(self):
        sync_tree(self.path)

    def clear(self):
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(parents=True)

    def compute(self, until):
        """Keeps all cores busy. Gives the number of steps."""
        steps = 0
        while not steps or not until():
            self.matrix @ self.matrix
            steps += 1
        return steps

    def settle(self):
        self.clear()
        self.update()
        os.sync()

    def when_idle(self):
        self.settle()
        stall = timed(self.begin)
        return {"stall": stall, "durable": stall + timed(self.finish)}

    def pace(self):
        start = time.perf_counter()
        steps = self.compute(lambda: time.perf_counter() > start + 0.3)
        return (time.perf_counter() - start) * 1000 / steps

    def when_busy(self):
        """The time that training loses, also to a cost that is put off until the next update."""
        self.settle()
        update, pace = timed(self.update), self.pace()
        start = time.perf_counter()
        self.begin()
        durable = self.waiter.submit(self.finish)
        self.update()
        steps = self.compute(durable.done)
        elapsed = (time.perf_counter() - start) * 1000
        durable.result()
        return elapsed - update - steps * (pace + self.pace()) / 2

    def step(self, products):
        for _ in range(products):
            self.matrix @ self.matrix
        self.update()

    def when_staging(self):
        """The time that a step loses to a save in memory, on all cores."""

        def step_with_save():
            self.stage()
            self.step(20)

        found = interleaved(
            3, plain=lambda: timed(self.step, 20), save=lambda: timed(step_with_save)
        )
        return found["save"] - found["plain"]


class Machine(Peer):
    """The least that any save costs: a plain copy and a raw write, with no checksum."""

    def prepare(self):
        self.target = huge_pages(self.whole.nbytes)

    def begin(self):
        copy_in_threads(self.whole, self.target, THREADS)

    stage = begin

    def finish(self):
        write_directly(self.target, self.path / "state")


class Epochd(Peer):
    def prepare(self):
        self.job = epochd.join(str(self.path), copies=1)

    def clear(self):
        self.job.delete_backup()

    def begin(self):
        self.job.snapshot(0, self.arrays)

    def finish(self):
        self.job.wait()


class Torch(Peer):
    def prepare(self):
        import torch

        self.torch = torch
        # Tensors with storage of their own, as a model's have.
        self.tensors = {name: torch.tensor(array) for name, array in self.arrays.items()}
        self.whole = self.arrays = None

    def update(self):
        for tensor in self.tensors.values():
            np.add(tensor.numpy(), 1, out=tensor.numpy())

    def begin(self):
        self.torch.save(self.tensors, self.path / "state")


class EpochdStaged(Torch):
    def prepare(self):
        super().prepare()
        self.job = epochd.join(str(self.path), copies=1)
        self.job.series("backup", every_steps=1, flush_seconds=600)
        self.steps = itertools.count()

    def stage(self, *, overlap=False):
        if self.job.should_save(0, step := next(self.steps)):
            self.job.snapshot(0, self.tensors, step=step, overlap=overlap)

    def with_overlap(self, step_ms, rounds):
        """Steps of that length on one core, with a save beside each and with none."""
        products = round((step_ms - timed(self.update)) / self.pace())

        def step(saves):
            if saves:
                self.stage(overlap=True)
            for _ in range(products):
                self.matrix @ self.matrix
            self.job.fence()
            self.update()

        step(True)
        return interleaved(rounds, none=lambda: timed(step, False), save=lambda: timed(step, True))


def configure_dlrover(directory):
    """Its sockets and shared memory are named after the run."""
    os.environ.update(
        TORCHELASTIC_RUN_ID=directory.name, DLROVER_EVENT_ENABLE="false", DLROVER_LOG_LEVEL="ERROR"
    )


def clean_up_after_dlrover(directory):
    for memory in Path("/dev/shm").glob(f"{directory.name}_*"):
        memory.unlink()
    shutil.rmtree(Path("/tmp/ckpt_sock", directory.name), ignore_errors=True)


def dlrover_checkpointer(path):
    from dlrover.trainer.torch.flash_checkpoint import checkpointer, ddp

    return ddp.DdpCheckpointer(str(path)), checkpointer.StorageType


class Dlrover(Torch):
    """Flash checkpoint. Its own process writes from shared memory, with torch.save."""

    def prepare(self):
        super().prepare()
        configure_dlrover(self.path.parent.parent)
        self.checkpointer, self.storage = dlrover_checkpointer(self.path)
        self.steps = itertools.count(1)
        # It takes no notice of SIGTERM.
        for saver in multiprocessing.active_children():
            atexit.register(saver.kill)

    def stage(self):
        self.checkpointer.save_checkpoint(next(self.steps), self.tensors, "", self.storage.MEMORY)

    def begin(self):
        self.checkpointer.save_checkpoint(next(self.steps), self.tensors, "", self.storage.DISK)

    def finish(self):
        await_condition((self.path / "dlrover_latest.txt").exists)
        await_condition(lambda: not any((self.path / "._dlrover_ckpt_stage").iterdir()))
        super().finish()


class Safetensors(Torch):
    def begin(self):
        from safetensors.torch import save_file

        save_file(self.tensors, self.path / "state")


class DcpThread(Torch):
    mode = "thread"

    def prepare(self):
        super().prepare()
        from torch.distributed import checkpoint
        from torch.distributed.checkpoint import staging, state_dict_saver

        os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
        self.torch.distributed.init_process_group(
            "gloo", store=self.torch.distributed.HashStore(), rank=0, world_size=1
        )
        options = staging.StagingOptions(
            use_pinned_memory=False,
            use_shared_memory=self.mode == "process",
            use_async_staging=False,
            use_non_blocking_copy=False,
        )
        self.dcp = checkpoint
        self.options = {
            "async_stager": staging.DefaultStager(options),
            "async_checkpointer_type": state_dict_saver.AsyncCheckpointerType(self.mode),
            "planner": checkpoint.DefaultSavePlanner(enable_plan_caching=True),
        }

    def begin(self):
        writer = self.dcp.FileSystemWriter(self.path, sync_files=True, thread_count=2)
        self.saving = self.dcp.async_save(self.tensors, storage_writer=writer, **self.options)

    def finish(self):
        self.saving.result()


class DcpProcess(DcpThread):
    mode = "process"


class Orbax(Peer):
    def prepare(self):
        import jax
        import orbax.checkpoint as orbax

        self.jax = jax
        self.tree = jax.tree.map(jax.numpy.array, self.arrays)
        self.step = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)
        self.whole = self.arrays = None
        self.checkpointer = orbax.AsyncCheckpointer(
            orbax.PyTreeCheckpointHandler(use_compression=False)
        )

    def update(self):
        self.tree = self.jax.block_until_ready(self.step(self.tree))

    def begin(self):
        self.checkpointer.save(self.path / "state", self.tree)

    def finish(self):
        self.checkpointer.wait_until_finished()
        super().finish()


class TensorFlow(Peer):
    def prepare(self):
        os.environ["NO_GCE_CHECK"] = "true"
        import tensorflow as tf

        variables = [tf.Variable(array) for array in self.arrays.values()]
        self.whole = self.arrays = None

        def update():
            for variable in variables:
                variable.assign_add(tf.ones_like(variable), read_value=False)

        self.update = tf.function(update)
        self.checkpoint = tf.train.Checkpoint(variables=variables)
        self.options = tf.train.CheckpointOptions(enable_async=True)

    def begin(self):
        self.checkpoint.write(str(self.path / "state"), self.options)

    def finish(self):
        self.checkpoint.sync()
        super().finish()

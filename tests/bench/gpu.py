"""Checks snapshots of CUDA tensors, and times them against PyTorch's own pinned copy and DCP.

EPOCHD_BENCH_DEVICE=cpu tries this script out where there is no GPU.
"""

import itertools
import logging.handlers
import os
import shutil
import sys

import torch
from harness import Node, scratch_directory
from measure import GIB, interleaved, make_state, report, timed
from torch.distributed import checkpoint
from torch.distributed.checkpoint import staging

DEVICE = torch.device(os.environ.get("EPOCHD_BENCH_DEVICE", "cuda"))
IS_GPU = DEVICE.type == "cuda"
backend = torch.cuda if IS_GPU else torch.cpu
MATRIX_SIZE = 8192 if IS_GPU else 256


def compute(matrix, products=10):
    """Only queues the work, as a forward and a backward pass do."""
    for _ in range(products):
        matrix @ matrix


def check(node, tensors, matrix):
    """Each snapshot must see the work that was queued before it, and none from after its fence."""
    own = {"odd": torch.zeros(33, 7, device=DEVICE).T, "host": torch.zeros(99, pin_memory=IS_GPU)}
    own["half"] = torch.zeros(1001, dtype=torch.bfloat16, device=DEVICE)
    counter = torch.zeros(99, device=DEVICE)

    def set_all(value):
        compute(matrix)
        for tensor in (*tensors.values(), counter, own["odd"], own["half"]):
            tensor.fill_(value)
        own["host"].copy_(counter, non_blocking=True)

    cases = itertools.product((False, True), repeat=4)
    for step, (overlap, reserves, stages, has_own_stream) in enumerate(cases, 1):
        job = node.join()
        job.restore()
        job.series("backup", keep=1, flush_seconds=600 if stages else None)
        if reserves:
            job.reserve(GIB)
        with backend.stream(backend.Stream() if has_own_stream else None):
            for value in (-step, step):
                set_all(value)
                job.snapshot(0, tensors, shard=own, step=step, overlap=overlap)
                job.fence()
            set_all(0)
        backend.synchronize()
        job.__exit__(Exception, Exception(), None)
        node.await_workers(0)
        with node.join() as job, job.restore() as saved:
            saved.read_into(tensors, shard=own)
        wrong = [name for name, tensor in (tensors | own).items() if not (tensor == step).all()]
        assert not wrong, f"{overlap=} {reserves=} {stages=} {has_own_stream=}: {wrong} are wrong"
    print(f"{step} ways to save and crash gave every tensor back")


def measure(node, tensors, matrix):
    pinned = [torch.empty_like(t, device="cpu", pin_memory=IS_GPU) for t in tensors.values()]
    options = staging.StagingOptions(
        use_pinned_memory=IS_GPU,
        use_shared_memory=False,
        use_async_staging=False,
        use_non_blocking_copy=IS_GPU,
    )
    stager, directory = staging.DefaultStager(options), node.directory / "dcp"
    job, steps = node.join("timed"), itertools.count()
    job.series("backup", flush_seconds=600)
    job.reserve(GIB)

    def until_idle(action):
        backend.synchronize()
        return timed(lambda: (action(), backend.synchronize()))

    def copy():
        for target, tensor in zip(pinned, tensors.values(), strict=True):
            target.copy_(tensor, non_blocking=True)

    def dcp():
        saving = []
        milliseconds = until_idle(
            lambda: saving.append(
                checkpoint.async_save(
                    tensors, checkpoint_id=directory, async_stager=stager, no_dist=True
                )
            )
        )
        saving[0].result()
        shutil.rmtree(directory)
        return milliseconds

    def snapshot(*, overlap=False):
        job.snapshot(0, tensors, step=next(steps), overlap=overlap)

    copy_ms = interleaved(3, copy=lambda: until_idle(copy))["copy"]
    product_ms = interleaved(3, ten=lambda: until_idle(lambda: compute(matrix)))["ten"] / 10
    products = round(20 * copy_ms / product_ms)
    found = interleaved(
        5,
        copy=lambda: until_idle(copy),
        ours=lambda: until_idle(snapshot),
        dcp=dcp,
        step=lambda: until_idle(lambda: compute(matrix, products)),
        overlap=lambda: until_idle(
            lambda: (snapshot(overlap=True), compute(matrix, products), job.fence())
        ),
    )
    report("stall", found["ours"], "PyTorch's pinned copy", found["copy"], 1.2)
    report("stall", found["ours"], "DCP", found["dcp"], 1)
    report("a step with a save beside it", found["overlap"], "with none", found["step"], 1.01)


def main():
    if IS_GPU and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here")
    print(torch.cuda.get_device_name(DEVICE) if IS_GPU else "no GPU", torch.__version__)
    log = logging.getLogger("epochd")
    log.setLevel(logging.WARNING)
    log.addHandler(told := logging.handlers.BufferingHandler(10**6))
    arrays = make_state(GIB if IS_GPU else GIB // 64)[1]
    tensors = {name: torch.tensor(array, device=DEVICE) for name, array in arrays.items()}
    matrix = torch.ones(MATRIX_SIZE, MATRIX_SIZE, device=DEVICE)
    with scratch_directory() as scratch, Node(scratch) as node:
        check(node, tensors, matrix)
        measure(node, tensors, matrix)
    warnings = {record.getMessage() for record in told.buffer}
    assert not [text for text in warnings if " resumes from " not in text], warnings

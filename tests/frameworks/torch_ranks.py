"""PyTorch ranks that start at once, since they are forked from a process that has imported it."""

import contextlib
import multiprocessing
import os
import runpy
import sys

import fsdp_on_cpu  # noqa: F401
import torch
import torch.distributed as dist
from harness import SOURCE, TEST_TIMEOUT

# Not this process, which has threads.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *("pytest", "sklearn.datasets", "torch._dynamo"),
        *("torch.distributed.checkpoint.state_dict", "torch.distributed.fsdp"),
    ]
)


def _be_rank(environment, results, function, arguments):
    os.environ.update(environment)
    torch.set_num_threads(1)
    results.send(function(*arguments))


def launch(placement, function, *arguments):
    """Calls the function in one rank on each node of the placement, set up as by torchrun.

    Gives each rank's result, or None if it died or raised.
    """
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = {
        "WORLD_SIZE": str(len(placement)),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with contextlib.ExitStack() as running:
        pipes = []
        for rank, node in enumerate(placement):
            environment = shared | {"RANK": str(rank), "EPOCHD_ADDRESS": str(node.socket)}
            ours, theirs = map(running.enter_context, _context.Pipe(duplex=False))
            process = _context.Process(
                target=_be_rank, args=(environment, theirs, function, arguments)
            )
            process.start()
            running.callback(process.join)
            running.callback(process.kill)
            theirs.close()
            pipes.append(ours)
        return [_receive(pipe) for pipe in pipes]


def _receive(pipe):
    assert pipe.poll(TEST_TIMEOUT), "a rank hangs"
    with contextlib.suppress(EOFError):
        return pipe.recv()


def run_example(name, *arguments):
    sys.argv = [name, *arguments]
    runpy.run_path(str(SOURCE / "client/examples" / name), run_name="__main__")
    return "ended"

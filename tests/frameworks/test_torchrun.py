"""What a real torchrun's restarts look like to the library."""

import sys

from harness import run

# Crashes after each epoch that it trains, so each needs a restart.
SCRIPT = """
import os, sys
import epochd

with epochd.join("job", fresh=True) as job:
    job.restore()
    if (epoch := job.resume_at.epoch) < 2:
        job.snapshot(epoch, {})
        job.wait()
        if job.is_chief:
            print("trained", epoch, flush=True)
            os._exit(1)
        job.restore()
    job.finish()
"""


def test_fresh_takes_effect_once_for_each_torchrun_command(node, scratch):
    (scratch / "train.py").write_text(SCRIPT)
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2")
    rendezvous = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-id=always-this")
    outer = '{"cluster":{"worker":["a","b"]},"task":{"type":"worker","index":1}}'
    for restarts in (1, 2):
        result = run(
            *(*torchrun, *rendezvous, "--local-addr=127.0.0.1", f"--max-restarts={restarts}"),
            scratch / "train.py",
            env={"EPOCHD_ADDRESS": str(node.socket), "TF_CONFIG": outer},
        )
        assert result.stdout.splitlines() == ["trained 0", "trained 1"], result.stderr
        assert node.report("jobs")[0]["run_ended"] == (restarts == 2)

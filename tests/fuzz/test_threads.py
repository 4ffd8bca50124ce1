"""For ThreadSanitizer: the paths of a large save, with no more bytes than start their threads."""

import numpy as np
from cluster import Cluster
from harness import await_condition, flip_a_bit

# Two blocks and a little.
BYTES = (8 << 20) + 5


def test_snapshots_are_copied_written_sent_and_mended_on_several_threads(scratch):
    weights = np.random.default_rng(0).integers(256, size=BYTES, dtype=np.uint8)
    with Cluster(scratch, 2) as cluster:
        alpha, _ = cluster
        job = alpha.join(copies=2)
        job.reserve(BYTES)
        job.snapshot(0, {"w": weights}, overlap=True)
        # With no call in between, the copying thread is the one to hand over.
        await_condition(lambda: alpha.epochs() == [0])
        job.snapshot(1, {"w": weights})
        job.wait()
        flip_a_bit(alpha.path_of(1) / "chief/state.safetensors", -1)
        saved = job.restore()
        assert saved.epoch == 1
        assert np.array_equal(saved.tensors()["w"], weights)

"""What crosses the network for a copy, and the connections that it takes."""

import errno
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from cluster import Cluster
from harness import await_condition, flip_a_bit, run, save

import epochd

MIB = 1 << 20
TENSORS = 40
ESTABLISHED = "01"


@pytest.fixture
def pair(scratch):
    with Cluster(scratch, 2, flags=("--log-level", "debug")) as cluster:
        yield cluster


def fetched_bytes(node):
    return sum(map(int, re.findall(r"for which (\d+) bytes were sent", node.log)))


def noise(size, seed=0):
    return np.frombuffer(bytearray(np.random.default_rng(seed).bytes(size)), np.uint8)


def make_state(seed=0):
    """About 20 MiB, in which no tensor starts at a round offset."""
    return {f"layer{i}": noise(MIB // 2 + 1001, (seed, i)) for i in range(TENSORS)}


def assert_copies_are_alike(cluster):
    newest = f"{cluster.checkpoints()[-1]['id']:08}-*"
    (first,), (second,) = cluster.copies("chief", newest).values()
    assert run("diff", "-r", first, second).returncode == 0
    assert all(path.stat().st_nlink == 1 for path in second.iterdir())


def share_sent(cluster, job, epoch, state, **options):
    """Saves it, and checks its copy."""
    before = fetched_bytes(cluster.nodes[1])
    job.snapshot(epoch, state, **options)
    job.wait()
    assert_copies_are_alike(cluster)
    return (fetched_bytes(cluster.nodes[1]) - before) / sum(part.nbytes for part in state.values())


def test_only_what_has_changed_is_sent_wherever_the_rest_has_moved(pair):
    job, state = pair.nodes[0].join(copies=2, keep=1), make_state()
    assert share_sent(pair, job, 0, state) >= 1
    assert share_sent(pair, job, 1, state) == 0
    fronts = ({}, {"history": noise(77)}, {"history": noise(300_001)}, {})
    for epoch, front in enumerate(fronts, 2):
        state["layer3"] += 1
        state["layer27"] += 1
        assert 0.05 <= share_sent(pair, job, epoch, front | state | {"end": noise(epoch)}) < 0.1
    assert 1 <= share_sent(pair, job, 9, make_state(1)) < 1.001


def test_another_series_in_between_does_not_hide_the_older_copy(pair):
    job, state = pair.nodes[0].join(copies=2), make_state()
    share_sent(pair, job, 0, state)
    job.series("best").snapshot(0, {"other": noise(MIB)})
    job.wait()
    assert share_sent(pair, job, 1, state) == 0


def test_a_file_that_has_not_changed_is_not_sent(pair):
    alpha, beta = pair
    job = alpha.join(copies=2)
    for epoch in range(2):
        before = fetched_bytes(beta)
        with job.backup(epoch) as backup:
            (backup.path / "base").write_bytes(noise(5 * MIB + 1))
            (backup.path / "small base").write_bytes(noise(100_000))
            for number in range(100):
                (backup.path / f"adapter {number}").write_bytes(noise(number, epoch))
        job.wait()
    assert fetched_bytes(beta) - before == sum(range(100))
    assert_copies_are_alike(pair)


def test_trouble_with_the_older_copy_only_costs_a_resend(pair):
    alpha, beta = pair
    job, state = alpha.join(copies=2, keep=1), {"w": noise(9 * MIB)}
    share_sent(pair, job, 0, state)

    def cut_short(path):
        path.chmod(0o600)
        path.write_bytes(path.read_bytes()[: 5 * MIB])

    harms = (
        (lambda file: flip_a_bit(file, 5 * MIB), 0.01),
        (cut_short, 0.6),
        (Path.unlink, 1.01),
        (lambda file: flip_a_bit(file.parent.with_suffix(".manifest"), 9), 1.01),
        (lambda file: shutil.rmtree(file.parent.parent), 1.01),
        (lambda file: beta.set_fault(f"{errno.EIO}+", "read", file), 1.01),
    )
    for epoch, (harm, at_most) in enumerate(harms, 1):
        await_condition(lambda: len(beta.stored()) == 1)
        harm(beta.path_of(epoch - 1) / "chief/state.safetensors")
        assert 0 < share_sent(pair, job, epoch, state) < at_most


def test_an_older_copy_does_not_hide_damage_at_the_holder(pair):
    alpha, beta = pair
    state = {"w": noise(9 * MIB)}
    with alpha.join(copies=2) as job:
        share_sent(pair, job, 0, state)
    with alpha.join(copies=1) as job:
        job.restore()
        state["w"][5 * MIB] += 1
        job.snapshot(1, state)
    flip_a_bit(alpha.path_of(1) / "chief/state.safetensors", 6 * MIB)
    assert beta.join().restore().epoch == 0


def test_files_are_copied_before_they_are_synced(pair):
    alpha, beta = pair
    job = alpha.join(copies=2)
    alpha.set_fault("jam", "sync", "chief/model")
    with job.backup(0) as backup:
        (backup.path / "model").write_text("model")
    await_condition(lambda: beta in pair.copies("chief.manifest"))
    assert pair.epochs() == []
    alpha.clear_fault()
    job.wait()
    assert_copies_are_alike(pair)


def test_files_that_cannot_be_hashed_leave_nothing(pair):
    alpha, _ = pair
    job = alpha.join(copies=2)
    alpha.set_fault(errno.EIO, "read", "chief/model")
    with pytest.raises(epochd.Unavailable, match="on node alpha, part chief"):
        save(job, 0)
    pair.await_cleanup()


def connections_to(node):
    """The ports that they come from."""
    host, port = node.address.split(":")
    address = f"{bytes(map(int, host.split('.')))[::-1].hex()}:{int(port):04x}".upper()
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return {row[1] for row in rows if row[2:4] == [address, ESTABLISHED]}


def test_a_connection_is_kept_and_a_dead_one_fails_no_save(pair):
    _, beta = pair
    job = beta.join(copies=2)

    def save_one_part(epoch):
        job.snapshot(epoch, {"w": noise(9)})
        job.wait()
        return connections_to(beta)

    before = connections_to(beta)
    kept = save_one_part(0)
    assert kept - before
    assert save_one_part(1) == kept
    beta.restart()
    pair.await_states()
    save_one_part(2)
    assert [row["copies"] for row in pair.checkpoints()][-1] == 2


@pytest.mark.soak
def test_idle_connections_are_closed(scratch):
    with Cluster(scratch, 2, flags=("--failure-timeout", "500ms")) as cluster:
        alpha, _ = cluster

        def descriptors():
            return [len(list(Path(f"/proc/{node.process.pid}/fd").iterdir())) for node in cluster]

        job = alpha.join(copies=2)
        save(job, 0)
        job.snapshot(1, make_state())
        job.wait()
        busy = descriptors()
        await_condition(lambda: all(a <= b - 3 for a, b in zip(descriptors(), busy, strict=True)))

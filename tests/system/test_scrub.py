"""Damage that nobody has run into yet."""

import os

import pytest
from cluster import Cluster
from harness import Node, await_condition, flip_a_bit, hand_over, save

SCRUBBING = ("--scrub-every", "500ms", "--repair-after", "500ms")


@pytest.mark.parametrize("damage", [flip_a_bit, os.unlink, lambda path: os.truncate(path, 1)])
@pytest.mark.parametrize("name", ["chief/model", "chief.manifest"])
def test_a_damaged_copy_is_replaced_from_another(scratch, name, damage):
    with Cluster(scratch, 2, flags=SCRUBBING) as cluster:
        alpha, beta = cluster
        alpha.fill([0], copies=2)
        path = beta.path_of(0) / name
        sound = path.read_bytes()
        damage(path)
        await_condition(lambda: "another copy was used" in beta.log)
        assert path.read_bytes() == sound
        assert [row["ok"] for row in alpha.report("verify", "job")] == [True]


def test_damage_to_the_last_copy_is_recorded_so_that_the_one_before_is_kept(scratch):
    with Node(scratch, flags=SCRUBBING) as node:
        job = node.join(keep=2)
        save(job, 0)
        save(job, 1)
        flip_a_bit(node.path_of(1) / "chief/model")
        await_condition(lambda: node.epochs() == [0])
        assert "wrong checksum" in node.report("ls", "job", "--all")[1]["reason"]
        save(job, 2)
        assert node.epochs() == [0, 2]


def test_damage_does_not_lift_a_rejection(scratch):
    with Node(scratch, flags=SCRUBBING) as node:
        job = node.join(keep=3)
        save(job, 0)
        save(job, 1)
        model = node.path_of(1) / "chief/model"
        restored = job.restore()
        node.set_fault("hold", "read", model)
        await_condition(node.fault_was_hit)
        restored.reject("NaN")
        flip_a_bit(model)
        node.clear_fault()
        await_condition(lambda: "cannot be repaired" in node.log)
        # The next scrub begins only once this one's verdict is in.
        stamp = node.path_of(0) / "scrubbed"
        stamp.unlink(missing_ok=True)
        await_condition(stamp.exists)
        assert node.report("ls", "job", "--all")[1]["reason"] == "NaN"


def test_only_what_is_due_is_read_and_a_restart_does_not_put_it_off(scratch):
    with Node(scratch, flags=("--scrub-every", "1h")) as node:
        node.fill(range(3), keep=3)
        sound, due, recent = map(node.path_of, range(3))
        node.stop()
        for path in (due, recent):
            flip_a_bit(path / "chief/model")
        for path in (sound, due):
            (path / "scrubbed").touch()
            os.utime(path / "scrubbed", (1, 1))
        node.start()
        await_condition(
            lambda: node.epochs() == [0, 2] and (sound / "scrubbed").stat().st_mtime > 1
        )


def test_what_is_pruned_during_a_scrub_goes_and_is_not_taken_for_damage(scratch):
    with Node(scratch, flags=(*SCRUBBING, "--scrub-bandwidth", "1M")) as node:
        job = node.join(keep=1)
        node.set_fault("slow", "read", "chief/large", skip=128)
        with job.backup(0) as backup:
            (backup.path / "large").write_bytes(bytes(32 << 20))
        job.wait()
        await_condition(node.fault_was_hit)
        node.clear_fault()
        hand_over(job, 1)
        job.close()
        node.await_cleanup()
        assert "damaged" not in node.log

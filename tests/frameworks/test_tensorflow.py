"""Directories that TensorFlow itself writes go in, come out, and give it the same values."""

import numpy as np
import pytest
import tensorflow as tf
from foreign import entries

v1 = tf.compat.v1


def values_at(number):
    return np.arange(6, dtype=np.float32) * number


def test_a_checkpoint_managers_directory(node, scratch):
    source, target = scratch / "source", scratch / "target"
    weights = tf.Variable(values_at(0))
    checkpoint = tf.train.Checkpoint(weights=weights)
    manager = tf.train.CheckpointManager(checkpoint, source, max_to_keep=3)
    for number in (30, 9, 10, 4):
        weights.assign(values_at(number))
        manager.save(checkpoint_number=number)
    assert [row["name"] for row in node.report("ls", "--dir", source)] == [
        "ckpt-9",
        "ckpt-10",
        "ckpt-4",
    ]
    (source / "ckpt-4.index").write_bytes((source / "ckpt-4.index").read_bytes()[:-1])
    assert "skipped ckpt-4" in node.ctl("import", "job", source).stderr

    def load(directory):
        weights.assign(values_at(0))
        checkpoint.restore(tf.train.latest_checkpoint(directory)).assert_consumed()
        return weights.numpy()

    job = node.join()
    np.testing.assert_equal(load(job.restore().path), values_at(10))
    assert job.resume_at == (10, 0)
    node.report("export", "job", target, "--tensorflow")
    np.testing.assert_equal(load(target.rename(scratch / "moved")), values_at(10))

    # One that a worker saved joins the directory, and its manager goes on from there.
    weights.assign(values_at(11))
    with job.backup(10) as backup:
        checkpoint.save(backup.path / "modèle")
    job.wait()
    node.report("export", "job", source, "--tensorflow", "--prefix", "é-{epoch}")
    np.testing.assert_equal(load(source), values_at(11))
    names = tf.train.CheckpointManager(checkpoint, source, max_to_keep=9).checkpoints
    assert names == [str(source / name) for name in ("ckpt-9", "ckpt-10", "ckpt-4", "é-11")]


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("version", [v1.train.SaverDef.V1, v1.train.SaverDef.V2])
@pytest.mark.parametrize(("relative", "state_file"), [(False, "checkpoint"), (True, "my state")])
def test_a_savers_directory(node, scratch, version, sharded, relative, state_file):
    source, target = scratch / "source", scratch / "target"
    with (
        tf.Graph().as_default(),
        v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session,
    ):
        variables = []
        for device in range(2):
            with tf.device(f"/cpu:{device}"):
                variables.append(v1.get_variable(f"v{device}", [6]))
        saver = v1.train.Saver(write_version=version, sharded=sharded, save_relative_paths=relative)
        source.mkdir()
        for step in (900, 1000):
            session.run(
                [variable.assign(values_at(step + i)) for i, variable in enumerate(variables)]
            )
            saver.save(session, str(source / "model.ckpt"), step, latest_filename=state_file)

        named = ("--state-file", state_file)
        assert node.report("import", "job", source, *named)["step"] == 999
        node.report("export", "job", target, "--tensorflow", *named)
        moved = target.rename(scratch / "moved")
        session.run(v1.global_variables_initializer())
        saver.restore(session, tf.train.latest_checkpoint(moved, state_file))
        np.testing.assert_equal(session.run(variables), [values_at(1000), values_at(1001)])
    assert len(list(moved.glob("*-of-00002"))) == 2 * sharded


def test_a_number_is_a_position_unless_it_only_counts_the_saves(node, scratch):
    step = tf.Variable(500, dtype=tf.int64)
    checkpoint = tf.train.Checkpoint(step=step)
    tf.train.CheckpointManager(checkpoint, scratch / "saves", 1).save()
    tf.train.CheckpointManager(checkpoint, scratch / "steps", 1).save(step)
    assert entries(scratch / "saves") == [("ckpt-1", None, None, True)]
    assert entries(scratch / "steps") == [("ckpt-500", 0, 499, True)]

    with tf.Graph().as_default(), v1.Session() as session:
        session.run(v1.train.create_global_step().assign(8))
        v1.train.Saver().save(session, str(scratch / "saver/model.ckpt"))
    node.report("import", "job", scratch / "saver")
    assert node.join().resume_at == (0, 8)

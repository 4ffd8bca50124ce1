"""Series and what they keep, and the choice of what to restore."""

import math
import random

import numpy as np
import pytest
from harness import assert_all_fail, flip_a_bit, on_all, together, warnings_in

import epochd

NAN = math.nan


def put(job, series, epoch, loss=None, **options):
    metrics = {} if loss is None else {"loss": loss}
    with series.backup(epoch, metrics=metrics, **options) as backup:
        (backup.path / "model").write_text(f"model {epoch}")
    job.wait()


def kept(node, series, field="epoch"):
    return [row[field] for row in node.report("ls", "job", "--series", series)]


def test_the_best_does_not_evict_the_latest(node):
    job = node.join()
    best = job.series("best", keep_best=1, metric="loss", mode="max")
    put(job, best, 0, 0.9)
    put(job, best, 1, 0.5)
    assert kept(node, "best") == [0, 1]
    assert (best.restore().epoch, best.restore(best=True).epoch) == (1, 0)


def test_nan_or_a_missing_metric_never_wins(node, caplog):
    job = node.join()
    best = job.series("best", keep_best=1, metric="loss", mode="min")
    put(job, best, 0, NAN)
    with pytest.raises(epochd.Invalid, match='has a number for "loss"'):
        best.restore(best=True)
    for epoch, loss in enumerate([0.5, NAN, 0.4, None], 1):
        put(job, best, epoch, loss)
    assert kept(node, "best") == [3, 4]
    assert best.restore(best=True).metrics == {"loss": 0.4}
    assert "this save has no metrics" in caplog.text


def test_each_series_rotates_by_itself_and_outlives_the_backup(node):
    job = node.join(keep=1)
    everything, two = job.series("a"), job.series("a/../b", keep=2)
    for epoch in range(4):
        for series in (job, everything, two):
            put(job, series, epoch)
    assert [kept(node, name) for name in ("backup", "a", "a/../b")] == [[3], [0, 1, 2, 3], [2, 3]]
    job.delete_backup()
    assert (job.saved_epoch, two.saved_epoch, job.finished) == (-1, 3, True)
    job.close()

    job = node.join()
    assert job.restore() is None
    assert job.series("a/../b").restore().series == "a/../b"
    assert (job.resume_at, job.series("a/../b").resume_at) == ((0, 0), (4, 0))
    assert len(node.stored()) == 6


def test_models_and_formats_in_one_checkpoint_rotate_together(node):
    job = node.join()
    series = job.series("gan", keep=1)
    names = [
        "critic/weights.h5",
        "critic/whole/graph.pb",
        "maker/weights.h5",
        "maker/whole/graph.pb",
    ]
    for epoch in range(2):
        with series.backup(epoch) as backup:
            for name in names:
                (backup.path / name).parent.mkdir(parents=True, exist_ok=True)
                (backup.path / name).write_text(str(epoch))
    job.wait()
    found = [path for path in node.state.glob("users/*/jobs/*/*/chief/**/*") if path.is_file()]
    assert [path.read_text() for path in found] == ["1"] * len(names)


@pytest.mark.parametrize("seed", range(3))
def test_a_policy_is_remembered_and_keeps_what_a_model_does(node, seed):
    chance = random.Random(seed)
    keep, keep_best, every = chance.randint(1, 3), chance.randint(1, 3), chance.randint(3, 7)
    job = node.join()
    series = job.series(
        "s", keep=keep, keep_best=keep_best, metric="loss", mode="min", keep_every_epochs=every
    )
    losses, pinned = {}, set()
    for epoch in range(24):
        losses[epoch] = chance.choice([NAN, *range(6)])
        put(job, series, epoch, losses[epoch])
        if chance.random() < 0.1:
            node.report("pin", "job", series.saved_id)
            pinned.add(epoch)
        if chance.random() < 0.2:
            job.close()
            node.restart()
            job = node.join()
            series = job.series("s")
        best = sorted((e for e in losses if not math.isnan(losses[e])), key=losses.get)[:keep_best]
        wanted = {e for e in losses if e > epoch - keep or (e + 1) % every == 0} | {*best, *pinned}
        assert kept(node, "s") == sorted(wanted)
    node.await_cleanup()


def test_steps_and_hours_pick_checkpoints_too(node):
    job = node.join()
    by_step = job.series("steps", keep_every_steps=1000)
    by_time = job.series("hours", keep_every_hours=1)
    for step in range(400, 2900, 400):
        put(job, by_step, 0, step=step)
        put(job, by_time, 0, step=step)
    assert kept(node, "steps", "step") == [1200, 2000, 2800]
    assert kept(node, "hours", "step") == [400, 2800]


@pytest.mark.parametrize("runs_on", [False, True])
@pytest.mark.parametrize("is_restored", [False, True])
def test_steps_are_counted_across_epochs_and_launches(node, runs_on, is_restored):
    """Epochs have four steps. A series that is not restored may be ahead of the next launch."""

    def launch(counts):
        with node.join() as job:
            series = job.series("steps", every_steps=3, keep_every_steps=6)
            if is_restored:
                series.restore()
            for count in counts:
                epoch, step = divmod(count - 1, 4)
                step = count - 1 if runs_on else step
                if (
                    series.should_save(epoch, step)
                    if is_restored
                    else count % 3 == 0 or count % 4 == 0
                ):
                    put(job, series, epoch, count, step=step)

    launch(range(1, 11))
    launch(range(10 if is_restored else 7, 22))
    assert [metrics["loss"] for metrics in kept(node, "steps", "metrics")] == [6, 12, 18, 21]


def test_only_a_plain_backup_snapshot_is_ever_replaced(node):
    job = node.join()
    job.series("backup", keep=None, keep_best=1, metric="loss", mode="min")
    node.hold_disk()
    for epoch in range(4):
        job.snapshot(epoch, {"x": np.ones(1)}, metrics={"loss": 1})
    for epoch in range(4):
        job.series("other").snapshot(epoch, {"x": np.ones(1)})
    node.clear_fault()
    job.wait()
    assert kept(node, "backup") == kept(node, "other") == [0, 1, 2, 3]


def test_restore_by_id_epoch_or_step(node):
    jobs = node.join_all(2, keep=None)
    for epoch, step in [(0, 5), (0, None), (1, 5), (1, 9)]:
        together(jobs, lambda job, epoch=epoch, step=step: put(job, job, epoch, step=step))

    def ids(**choice):
        return together(jobs, lambda job: job.restore(**choice).id)

    assert (ids(id=1), ids(epoch=0), ids(epoch=1), ids(epoch=1, step=5)) == (
        [1, 1],
        [2, 2],
        [4, 4],
        [3, 3],
    )
    assert jobs[1].resume_at == (1, 6)
    for choice, words in [
        ({"id": 9}, "no checkpoint 9"),
        ({"epoch": 7}, "at epoch 7"),
        ({"best": True}, "give its policy a metric"),
        ({"id": 1, "best": True}, "not for several"),
    ]:
        assert_all_fail(on_all(jobs, lambda job, c=choice: job.restore(**c)), epochd.Invalid, words)
    assert_all_fail(
        on_all(jobs, lambda job: job.series("x").restore(id=1)), epochd.Invalid, '"backup"'
    )
    assert_all_fail(on_all(jobs, lambda job: job.restore(id=1 + job.rank)), epochd.Mismatch)

    flip_a_bit(next(node.state.glob("users/*/jobs/*/00000003-1/chief/model")))
    assert_all_fail(on_all(jobs, lambda job: job.restore(id=3)), epochd.Lost, "damaged")


def test_a_damaged_best_gives_way_to_the_next_best(node, caplog):
    job = node.join()
    best = job.series("best", keep_best=2, metric="loss", mode="min")
    for epoch, loss in enumerate([2, 1, 3]):
        put(job, best, epoch, loss)
    flip_a_bit(node.path_of(1) / "chief/model")
    assert best.restore(best=True).epoch == 0
    assert "checkpoint 2 at epoch 1 is damaged" in caplog.text


def test_restoring_another_series_does_not_allow_saving_over_the_backup(node):
    with node.join() as job:
        put(job, job, 5)
        put(job, job.series("teacher"), 0)
    job = node.join()
    job.series("teacher").restore()
    node.restart()
    with pytest.raises(epochd.Invalid, match="not restored"):
        put(job, job, 0)
    assert job.restore().epoch == 5
    put(job, job, 6)


def test_ranks_that_save_to_different_series_fail_together(node):
    jobs = node.join_all(2)
    results = on_all(jobs, lambda job: put(job, job.series(f"of {job.rank}"), 0))
    assert_all_fail(results, epochd.Mismatch, '"of 0"', '"of 1"')


def test_another_models_checkpoints_are_neither_restored_nor_pruned_nor_rivals(node):
    with node.join(fingerprint="old") as job:
        put(job, job.series("best"), 0, 1)
        job.delete_backup()
    with pytest.raises(epochd.Mismatch, match="fresh=True"):
        node.join(fingerprint="new")
    job = node.join(fingerprint="new", fresh=True)
    best = job.series("best", keep_best=1, metric="loss", mode="min")
    with pytest.raises(epochd.Mismatch, match='"old", not "new"'):
        best.restore()
    for epoch, loss in [(1, 5), (2, 6), (3, 7)]:
        put(job, best, epoch, loss)
    assert (kept(node, "best"), best.restore(best=True).epoch) == ([0, 1, 3], 1)


def test_the_joins_default_does_not_undo_the_backups_remembered_keep(node):
    with node.join() as job:
        put(job, job.series("backup", keep=3), 0)
    job = node.join()
    job.restore()
    for epoch in (1, 2, 3):
        put(job, job, epoch)
    assert node.epochs() == [1, 2, 3]


@pytest.mark.parametrize("as_tensors", [False, True])
def test_the_initial_state_is_the_chiefs_and_is_saved_once(node, as_tensors):
    def start(job, value):
        if as_tensors:
            return int(job.restore(or_save={"w": np.array(value)}).tensors()["w"])
        saved = job.restore(or_save=lambda backup: (backup.path / "w").write_text(str(value)))
        return int((saved.path / "w").read_text())

    for value in (10, 20):
        jobs = node.join_all(2)
        assert together(jobs, lambda job, value=value: start(job, value + job.rank)) == [10, 10]
        assert [(job.saved_epoch, job.resume_at) for job in jobs] == [(-1, (0, 0))] * 2
        together(jobs, epochd.Job.close)
    assert node.epochs() == [-1]


@pytest.mark.parametrize("as_tensors", [False, True])
def test_each_ranks_opaque_state_comes_back(node, as_tensors):
    states = [b"\0batch 7", b"", None]

    def save_state(job):
        if as_tensors:
            job.snapshot(0, {}, shard={"own": np.ones(2)}, state=states[job.rank])
        else:
            put(job, job, 0, state=states[job.rank])

    jobs = node.join_all(3)
    together(jobs, save_state)
    saved = together(jobs, epochd.Job.restore)
    assert [checkpoint.state() for checkpoint in saved] == states
    assert saved[2].state(0) == states[0]
    assert not as_tensors or list(saved[0].shard_tensors()) == ["own"]


def test_a_checkpoint_that_gets_no_launch_anywhere_is_set_aside(node, caplog):
    def launch(*epochs):
        with node.join(keep=3) as job:
            job.series("backup", set_aside_after=2)
            job.restore()
            saved = job.restore()
            for epoch in epochs:
                put(job, job, epoch)
        return saved and saved.epoch

    assert [launch(1), launch(), launch(2), launch(), launch()] == [None, 1, 1, 2, 2]
    assert not warnings_in(caplog)
    assert launch() == 1
    assert "no progress from it in 2 launches" in caplog.text
    assert launch() == 1
    with pytest.raises(epochd.Lost, match="rollback"):
        launch()
    node.report("rollback", "job", 2)
    assert launch() == 2


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"keep": 0}, "None for all"),
        ({"keep_best": 1}, "both a metric and a mode"),
        ({"keep_best": 1, "metric": "loss"}, "both a metric and a mode"),
        ({"metric": "loss", "mode": "auto"}, '"min" or "max"'),
        ({"every_steps": 2**40}, "every_steps is"),
        ({"every_seconds": NAN}, "every_seconds is nan"),
        ({"keep_every_hours": 1e9}, "to a year"),
        ({"overhead": 5}, "0.01 for one per cent"),
    ],
)
def test_a_bad_policy_is_refused(node, policy, complaint):
    with pytest.raises(epochd.Invalid, match=complaint):
        node.join().series("s", **policy)


def test_the_number_and_names_of_series_are_limited(node):
    with node.join() as job:
        for name in ("", "x" * 129, "two\nlines"):
            with pytest.raises(epochd.Invalid, match="series' name"):
                job.series(name)
        for number in range(63):
            put(job, job.series(f"{number:x>128}", keep_best=1, metric="m" * 128, mode="min"), 0)
        put(job, job, 0)
    with pytest.raises(epochd.Invalid, match="limit is 64"):
        node.join().series("one more")

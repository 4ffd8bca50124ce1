"""Evaluators and others that read a job without joining it."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TEST_TIMEOUT, await_condition, flip_a_bit, save, together

import epochd


def watch(node, **options):
    return epochd.watch("job", **({"address": node.socket, "timeout": TEST_TIMEOUT} | options))


def test_latest_and_exists(node):
    assert epochd.latest("job", address=node.socket) is None
    assert not epochd.exists("job", address=node.socket)
    job = node.join()
    save(job, 1)
    best = job.series("best", metric="loss", mode="min")
    for epoch, loss in enumerate([1, 2]):
        with best.backup(epoch, metrics={"loss": loss}):
            pass
    job.wait()
    assert epochd.exists("job", address=node.socket)
    assert not epochd.exists("job", "other", node.socket)
    assert epochd.latest("job", "best", node.socket).epoch == 1
    assert epochd.latest("job", "best", node.socket, best=True).epoch == 0
    with epochd.latest("job", address=node.socket) as saved:
        assert (saved.shard(0) / "rng").read_text() == "rng 1 of 0"
        for call in (saved.shard, lambda: saved.reject("no")):
            with pytest.raises(epochd.Invalid, match="reader"):
                call()


def test_a_reader_passes_over_damage_and_never_takes_it_for_nothing(node, caplog):
    node.fill([1, 2])
    flip_a_bit(node.path_of(2) / "chief/model")
    assert epochd.latest("job", address=node.socket).epoch == 1
    assert "checkpoint 2 at epoch 2 is damaged" in caplog.text
    flip_a_bit(node.path_of(1) / "chief/model")
    with pytest.raises(epochd.Lost):
        epochd.latest("job", address=node.socket)


def test_a_checkpoint_stays_for_a_reader_on_another_node_until_that_is_killed(cluster):
    alpha, beta, gamma = cluster
    jobs = cluster.join_all([alpha, beta], keep=1, copies=1)
    together(jobs, lambda job: save(job, 10))
    reader = gamma.worker()
    assert reader.run("saved = epochd.latest('job'); saved.epoch") == 10
    for epoch in (20, 30):
        together(jobs, lambda job, epoch=epoch: save(job, epoch))
    assert cluster.epochs() == [30]
    assert reader.run("(saved.path / 'model').read_text()") == "model 10"
    assert reader.run("(saved.shard(1) / 'rng').read_text()") == "rng 10 of 1"
    reader.kill()
    await_condition(lambda: not cluster.copies("", "00000001-*"))


def test_a_hold_ends_with_the_readers_node(cluster):
    alpha, _, gamma = cluster
    job = alpha.join(keep=1)
    save(job, 1)
    gamma.worker().run("saved = epochd.latest('job')")
    save(job, 2)
    assert len(alpha.stored()) == 2
    gamma.kill()
    await_condition(lambda: len(alpha.stored()) == 1)


def test_what_was_fetched_for_a_reader_goes_with_it_and_a_real_copy_stays(cluster):
    alpha, *_ = cluster
    with alpha.join(copies=2) as job, job.backup(1) as backup:
        (backup.path / "model").write_text("model 1")
    holders = cluster.copies("chief")
    for node in cluster:
        with epochd.latest("job", address=node.socket) as saved:
            assert (saved.path / "model").read_text() == "model 1"
    await_condition(lambda: cluster.copies("chief") == holders)
    assert alpha.ctl("verify", "job").returncode == 0


def test_an_evaluator_that_falls_behind_can_tell_a_gap_a_time_out_and_the_end(node, caplog):
    job = node.join(keep=3)
    for epoch in (10, 20, 30):
        save(job, epoch)
    first = next(watch(node))
    following = watch(node, after=first)
    assert [
        (saved.epoch, saved.follows_gap) for saved in (first, next(following), next(following))
    ] == [(10, False), (20, False), (30, False)]
    with pytest.raises(epochd.Timeout, match=r"waited 0\.05 s"):
        next(watch(node, after=3, timeout=0.05))
    with pytest.raises(epochd.Invalid, match="not an epoch"):
        next(watch(node, after=30))

    for epoch in (40, 50, 60, 70):
        save(job, epoch)
    assert not caplog.text
    assert [(saved.epoch, saved.follows_gap) for saved in (next(following), next(following))] == [
        (50, True),
        (60, False),
    ]
    caplog.clear()
    job.delete_backup()
    assert list(following) == []
    assert "after 6, up to 7, went before they were read" in caplog.text


def test_a_finished_job_that_runs_again_has_not_ended(node):
    with node.join() as job:
        job.delete_backup()
    assert list(watch(node)) == []
    node.join()
    with pytest.raises(epochd.Timeout):
        next(watch(node, timeout=0))


def test_commits_of_other_series_are_no_gap(node):
    job = node.join()
    for epoch in (1, 2):
        save(job, epoch)
        with job.series("other", keep=1).backup(epoch):
            pass
    assert not next(watch(node, after=1)).follows_gap


def test_a_watch_gets_every_commit_from_before_the_job_and_through_restarts(cluster):
    alpha, beta, gamma = cluster
    seen = []

    def evaluate():
        for saved in watch(gamma, series="eval"):
            seen.append(saved.epoch)

    with ThreadPoolExecutor(1) as pool:
        evaluator = pool.submit(evaluate)
        job = beta.join()
        for epoch, restarted in enumerate([gamma, alpha, None]):
            with job.series("eval").backup(epoch):
                pass
            job.wait()
            await_condition(lambda epoch=epoch: epoch in seen or evaluator.done())
            if restarted:
                restarted.restart()
                await_condition(lambda: beta.ctl("jobs").returncode == 0)
        job.delete_backup()
        evaluator.result()
    assert seen == [0, 1, 2]


def test_a_watch_goes_on_if_its_daemon_is_down_between_two_checkpoints(node):
    node.fill([1, 2])
    following = watch(node)
    assert next(following).epoch == 1
    node.stop()
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(next, following)
        node.start()
        assert second.result().epoch == 2


def test_ctrl_c_ends_a_watch(node):
    reader = node.worker()
    reader.run("import signal; signal.signal(signal.SIGALRM, signal.default_int_handler); 0")
    with pytest.raises(KeyboardInterrupt):
        reader.run(f"signal.setitimer({signal.ITIMER_REAL}, 0.2); next(epochd.watch('job'))")


def test_epochctl_wait(node):
    timed_out = node.ctl("wait", "job", "--timeout", 1)
    assert (timed_out.returncode, "no job of this name yet" in timed_out.stderr) == (5, True)
    job = node.join()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(node.report, "wait", "job")
        save(job, 7)
        assert waiting.result()["epoch"] == 7
        waiting = pool.submit(node.report, "wait", "job", 1)
        save(job, 8)
        assert waiting.result().items() >= {"id": 2, "follows_gap": False}.items()
        waiting = pool.submit(node.ctl, "wait", "job", 2)
        job.delete_backup()
        assert waiting.result().returncode == 6

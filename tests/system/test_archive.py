import shutil

import pytest
from cluster import Cluster
from harness import Node, await_condition, flip_a_bit, restore, save, together

import epochd

# The lease of a node that is wiped lasts for six of these time-outs.
QUICK_AND_VERBOSE = ("--failure-timeout", "500ms", "--log-level", "debug")


@pytest.fixture
def archive(scratch):
    (scratch / "archive").mkdir()
    return scratch / "archive"


@pytest.fixture
def archiving(scratch, archive):
    with Cluster(scratch, flags=("--archive", archive, "--archive-keep", "3")) as cluster:
        yield cluster


def in_archive(archive):
    return sorted(int(path.name.split("-")[0]) for path in archive.glob("users/*/jobs/*/*"))


def save_and_archive(cluster, jobs, epochs):
    for epoch in epochs:
        together(jobs, lambda job, epoch=epoch: save(job, epoch))
        await_condition(lambda: cluster.checkpoints()[-1]["archived"])


def test_the_archive_has_its_own_keep_count(archiving, archive):
    jobs = archiving.join_all(keep=1)
    save_and_archive(archiving, jobs, range(5))
    found = [(row["epoch"], row["copies"], row["archived"]) for row in archiving.checkpoints()]
    assert found == [(2, 0, True), (3, 0, True), (4, 2, True)]
    await_condition(lambda: in_archive(archive) == [3, 4, 5])
    archiving.await_cleanup()
    assert archiving.nodes[1].ctl("verify", "job").returncode == 0

    together(jobs, epochd.Job.restore)[0].reject("NaN")
    assert together(jobs, restore) == [3] * 3
    together(jobs, epochd.Job.delete_backup)
    await_condition(lambda: not in_archive(archive))


def test_a_cluster_whose_disks_were_all_wiped_restores_from_it(archiving, archive):
    jobs = archiving.join_all()
    save_and_archive(archiving, jobs, [1, 2])
    together(jobs, epochd.Job.close)
    for node in archiving:
        node.stop()
    archiving.replace(*archiving)
    jobs = archiving.join_all()
    assert together(jobs, restore) == [2] * 3
    save_and_archive(archiving, jobs, [3])


def test_the_archive_stands_in_for_lost_copies_and_is_verified_too(archiving, archive):
    _, beta, gamma = archiving
    jobs = archiving.join_all([beta, gamma], copies=1)
    save_and_archive(archiving, jobs, [1, 2])
    together(jobs, epochd.Job.close)
    flip_a_bit(next(archive.glob("users/*/jobs/*/00000002-*/shard-1/rng")))
    archiving.replace(gamma)
    assert archiving.restored([beta, gamma], copies=1) == 1


def test_a_job_that_is_left_in_the_archive_alone_regains_its_copy(archiving):
    gamma = archiving.nodes[2]
    jobs = archiving.join_all([gamma], copies=1)
    save_and_archive(archiving, jobs, [1])
    together(jobs, epochd.Job.close)
    archiving.replace(gamma)
    await_condition(lambda: archiving.checkpoints()[0]["copies"] == 1)
    assert archiving.nodes[0].ctl("verify", "job").returncode == 0


def test_a_late_removal_spares_a_checkpoint_that_was_archived_again(archiving, archive):
    alpha, beta, gamma = archiving
    jobs = archiving.join_all([alpha, beta], keep=9)
    save_and_archive(archiving, jobs, [1, 2, 3])
    alpha.set_fault("hold", "any", next(archive.glob("users/*/jobs/*/00000001-*")))
    save_and_archive(archiving, jobs, [4])
    await_condition(alpha.fault_was_hit)
    together(jobs, epochd.Job.close)

    jobs = archiving.join_all([beta, gamma], keep=9)
    beta.report("pin", "job", 1)
    await_condition(lambda: archiving.checkpoints()[0]["archived"])
    together(jobs, epochd.Job.close)
    alpha.clear_fault()
    alpha.stop()

    beta.stop()
    gamma.stop()
    archiving.replace(*archiving)
    assert archiving.checkpoints()[0]["pinned"]
    assert alpha.ctl("verify", "job").returncode == 0


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_second_copy_checks_the_first_and_replaces_it_only_if_damaged(
    scratch, archive, is_damaged
):
    with Node(scratch, flags=("--archive", archive)) as node:
        job = node.join()
        save(job, 0)
        await_condition(lambda: node.report("ls", "job")[0]["archived"])
        (directory,) = archive.glob("users/*/jobs/*")
        node.set_fault("hold", "sync", directory / "00000002-1/chief.manifest")
        save(job, 1)
        await_condition(node.fault_was_hit)
        node.kill()
        node.clear_fault()
        first = directory / "00000002-1/chief"
        inode = first.stat().st_ino
        if is_damaged:
            flip_a_bit(first / "model")

        node.start()
        await_condition(lambda: "archived checkpoint 2" in node.log)
        assert (first / "model").read_text() == "model 1"
        assert (first.stat().st_ino != inode) == is_damaged


def test_training_goes_on_while_the_archive_hangs(scratch, archive):
    with Node(scratch, flags=("--archive", archive)) as node:
        job = node.join(keep=1)
        node.set_fault("hold", "write", "archive/users")
        save(job, 0)
        await_condition(node.fault_was_hit)
        for epoch in range(1, 5):
            save(job, epoch)
        assert node.epochs() == [0, 4]
        assert restore(job) == 4
        node.clear_fault()
        await_condition(lambda: node.report("ls", "job")[-1]["archived"])


def test_an_archive_that_hangs_or_shows_names_late_is_not_taken_for_empty(scratch, archive):
    with Node(scratch, flags=("--archive", archive, *QUICK_AND_VERBOSE)) as node:
        node.fill([1])
        await_condition(lambda: "up to date" in node.log.partition("archived checkpoint")[2])
        node.wipe()
        node.set_fault("hold", "read", "archive/epochd.store")
        node.start()
        with pytest.raises(epochd.Unavailable, match="archive has not said"):
            node.join(timeout=0.5)
        node.clear_fault()

        (archive / "users").rename(archive / "not shown yet")
        node.wipe()
        node.start()
        assert "checkpoint 1 at epoch 1 is unusable" in node.ctl("rebuild").stderr
        with node.join() as job:
            with pytest.raises(epochd.Lost):
                job.restore()
            (archive / "not shown yet").rename(archive / "users")
            with pytest.raises(epochd.Unavailable, match="`epochctl rebuild` again"):
                job.restore()
        node.report("rebuild")
        assert node.restored() == 1


def test_a_name_that_the_archive_does_not_show_is_no_reason_to_fall_back(scratch, archive):
    with Node(scratch, flags=("--archive", archive)) as node:
        job = node.join(keep=1)
        for epoch in (1, 2):
            save(job, epoch)
            await_condition(lambda: node.report("ls", "job")[-1]["archived"])
        flip_a_bit(node.path_of(2) / "chief/model")
        (late,) = archive.glob("users/*/jobs/*/00000002-*")
        late.rename(archive / "not shown yet")
        with pytest.raises(epochd.Unavailable, match="in the archive"):
            job.restore()
        (archive / "not shown yet").rename(late)
        assert restore(job) == 2


def test_a_stuck_archive_does_not_keep_a_restore_from_a_holder_that_is_back(archiving):
    alpha, beta, _ = archiving
    jobs = archiving.join_all([beta], copies=1)
    save_and_archive(archiving, jobs, [1])
    together(jobs, epochd.Job.close)
    beta.kill()
    archiving.await_states(beta="down")
    alpha.set_fault("hold", "read", "chief/model")
    job = alpha.join(timeout=2)
    with pytest.raises(epochd.Timeout):
        job.restore()
    beta.start()
    archiving.await_states()
    assert restore(job) == 1


def test_a_missing_archive_is_reported_and_not_made(scratch, node):
    node.fill([1])
    node.flags = ("--archive", scratch / "unmounted")
    node.restart()
    with node.join() as job:
        save(job, restore(job) + 1)
    await_condition(lambda: "cannot open the archive" in node.log)
    assert not (scratch / "unmounted").exists()


def fill_and_wipe(node, *names):
    for name in names:
        with node.join(name) as job:
            for epoch in (1, 2):
                save(job, epoch)
                await_condition(lambda name=name: node.report("ls", name)[-1]["archived"])
        await_condition(lambda: "up to date" in node.log.rpartition("archived checkpoint")[2])
    node.wipe()


def flip_manifests(directory):
    for manifest in directory.glob("*.manifest"):
        flip_a_bit(manifest)


def remove_manifests(directory):
    for manifest in directory.glob("*.manifest"):
        manifest.unlink()


def flip_one_manifest(directory):
    flip_a_bit(directory / "shard-0.manifest")


@pytest.mark.parametrize(
    "harm", [flip_manifests, remove_manifests, flip_one_manifest, shutil.rmtree]
)
def test_damage_in_the_archive_sets_one_job_back_and_stops_no_rebuild(scratch, archive, harm):
    with Node(scratch, flags=("--archive", archive, *QUICK_AND_VERBOSE)) as node:
        fill_and_wipe(node, "job", "other")
        harm(next(archive.glob("users/*/jobs/job-*/00000002-*")))
        node.start()
        assert (node.restored(), node.restored(name="other")) == (1, 2)
        assert "epoch 2 is unusable" in node.log


def test_a_job_whose_index_is_damaged_too_is_lost_and_not_fresh(scratch, archive):
    with Node(scratch, flags=("--archive", archive, *QUICK_AND_VERBOSE)) as node:
        fill_and_wipe(node, "job")
        for path in (*archive.glob("marks/*/*"), *archive.rglob("shard-0.manifest")):
            flip_a_bit(path)
        node.start()
        with pytest.raises(epochd.Lost):
            node.join().restore()


def test_what_vanishes_from_the_archive_is_archived_again_or_damaged(scratch, archive):
    with Node(scratch, flags=("--archive", archive, "--repair-after", "500ms")) as node:
        job = node.join(keep=1)
        for epoch in (1, 2):
            save(job, epoch)
            await_condition(lambda: node.report("ls", "job")[-1]["archived"])
        shutil.rmtree(next(archive.glob("users/*/jobs/*")))
        await_condition(lambda: in_archive(archive) == [2] and node.epochs() == [2])
        assert "gone from the archive" in node.report("ls", "job", "--all")[0]["reason"]


def test_a_final_state_outlives_all_disks(scratch, archive):
    with Node(scratch, flags=("--archive", archive, *QUICK_AND_VERBOSE)) as node:
        worker = node.worker()
        worker.run("job = epochd.join('job', copies=1)")
        node.set_fault("jam", "read", archive / "epochd.store")
        worker.run("job.snapshot(4, {}); job.wait(); job.finish()")
        worker.kill()
        assert node.report("jobs")[0]["safety"] == "one-copy"
        node.clear_fault()
        await_condition(lambda: "up to date" in node.log.partition("archived checkpoint")[2])
        assert node.report("jobs")[0]["safety"] == "safe"
        node.wipe()
        node.start()
        saved = node.join().restore()
        assert (saved.epoch, saved.final) == (4, True)

"""An archive whose mount is missing, late or another."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Cluster, own_address
from harness import BUILD, Node, await_condition, mounted, restore, save, succeed, together
from test_metrics import get, samples

import epochd

pytestmark = pytest.mark.root

QUICK = ("--failure-timeout", "500ms")


@pytest.fixture
def share(scratch):
    """What a file server would have."""
    (scratch / "share").mkdir()
    return scratch / "share"


@pytest.fixture
def point(scratch):
    (scratch / "mount point").mkdir()
    return scratch / "mount point"


def mount(share, point):
    return mounted(point, "--bind", share)


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def archived(node, name="job"):
    return [row["epoch"] for row in node.report("ls", name) if row["archived"]]


def save_and_archive(node, epochs, name="job", **options):
    with node.join(name, **options) as job:
        job.restore()
        for epoch in epochs:
            save(job, epoch)
            await_condition(lambda epoch=epoch: epoch in archived(node, name))


def fill_share(scratch, share):
    """By a node that is then wiped. Epoch 1 is pinned, and 3 is the newest."""
    with Node(scratch, flags=("--archive", share, "--log-level", "debug")) as node:
        save_and_archive(node, [1])
        node.report("pin", "job", 1)
        save_and_archive(node, [2, 3])
        await_condition(lambda: "up to date" in node.log.rpartition("archived checkpoint")[2])
        node.stop()
        node.wipe()
    return contents(share)


def outage(node):
    return node.report("status")["archive_problem"]


@pytest.mark.parametrize("restarts", [True, False])
def test_a_node_without_its_mount_has_an_outage_until_it_is_back(scratch, share, point, restarts):
    with Cluster(scratch, 0) as cluster, contextlib.ExitStack() as mounts:
        mounts.enter_context(mount(share, point))
        alpha, _ = (cluster.add("--archive", share, "--archive-keep", 1) for _ in range(2))
        metrics = own_address()
        gamma = cluster.add("--archive", point, "--metrics", metrics)
        gamma.metrics = metrics
        jobs = cluster.join_all(copies=1, keep=1)
        together(jobs, lambda job: save(job, 1))
        await_condition(lambda: archived(alpha) == [1])
        assert get(metrics, "/health")[0] == 200

        together(jobs, epochd.Job.close)
        if restarts:
            gamma.stop()
        mounts.close()
        if restarts:
            gamma.start()
        jobs = cluster.join_all(copies=1, keep=1)
        together(jobs, restore)
        for epoch in (2, 3):
            together(jobs, lambda job, epoch=epoch: save(job, epoch))
        await_condition(lambda: "cannot archive" in alpha.log or archived(alpha) != [1])
        assert (archived(alpha), contents(point)) == ([1], {})
        assert len([*share.glob("users/*/jobs/*/00000001-*/*.manifest")]) == 4
        assert alpha.report("jobs")[0]["safety"] == "one-copy"
        assert "empty directory" in cluster.membership(alpha)["gamma"]["archive_problem"]
        assert "empty directory" in gamma.ctl("status").stdout
        assert not outage(alpha)
        await_condition(lambda: get(metrics, "/health")[0] == 503)
        assert samples(gamma)["archive_outage"] == 1
        assert "mount the archive" in gamma.ctl("rebuild").stderr

        with mount(share, point):
            await_condition(lambda: archived(alpha) == [3] and get(metrics, "/health")[0] == 200)
            together(jobs, epochd.Job.close)
            cluster.replace(gamma)
            assert cluster.restored(copies=1) == 3
        assert contents(point) == {}


def test_what_is_archived_is_not_safe_during_an_outage(scratch, share, point):
    with contextlib.ExitStack() as mounts:
        mounts.enter_context(mount(share, point))
        with Node(scratch, flags=("--archive", point, *QUICK)) as node:
            save_and_archive(node, [1])
            assert node.report("jobs")[0]["safety"] == "safe"
            mounts.close()
            await_condition(lambda: node.report("jobs")[0]["safety"] == "one-copy")


def test_a_mount_that_arrives_over_a_new_archive_is_left_untouched(scratch, share, point):
    before = fill_share(scratch, share)
    with Node(scratch, flags=("--archive", point, "--log-level", "debug")) as node:
        running = node.join("other")
        with mount(share, point):
            with pytest.raises(epochd.Unavailable, match=r"another catalog.*epochctl rebuild"):
                node.join()
            save(running, 7)
            running.close()
            assert contents(share) == before
            node.report("rebuild")
            assert (node.restored(), archived(node)) == (3, [1, 2, 3])
            await_condition(lambda: archived(node, "other") == [7])


def test_a_job_that_began_anew_before_the_mount_came_replaces_nothing(scratch, share, point):
    fill_share(scratch, share)
    before = contents(share / "users"), contents(share / "marks")
    with Node(scratch, flags=("--archive", point)) as node:
        save_and_archive(node, [0])
        job = node.join()
        restore(job)
        with mount(share, point):
            save(job, 1)
            await_condition(lambda: "another catalog" in node.log)
            job.close()
            refusal = node.ctl("rebuild").stderr
            assert "one at epoch 1 on alpha" in refusal
            assert "one at epoch 3 on the archive" in refusal
            assert (contents(share / "users"), contents(share / "marks")) == before
            shutil.rmtree(next(node.state.glob("users/*/jobs/*")))
            node.report("rebuild")
            assert node.restored() == 3
            assert node.report("ls", "job")[0]["pinned"]


def test_a_rebuild_takes_over_only_the_archive_that_it_has_read(scratch, share, point):
    before = fill_share(scratch, share)
    with Node(scratch, flags=("--archive", point)) as node, ThreadPoolExecutor(1) as pool:
        save_and_archive(node, [0], "other")
        node.set_fault("hold", "read", "point/users")
        rebuilding = pool.submit(node.ctl, "rebuild")
        await_condition(node.fault_was_hit)
        with mount(share, point):
            node.clear_fault()
            rebuilding.result()
            await_condition(lambda: "another catalog" in (outage(node) or ""))
            assert contents(share) == before


def in_fstab(point):
    escaped = str(point).replace(" ", "\\040")
    return {"fstab": f"# a comment\nserver:/share {escaped}/ nfs nofail 0 0\n"}


def in_a_unit(point):
    name = succeed("systemd-escape", "--path", "--suffix=mount", point).strip()
    return {f"systemd/system/{name}": f"[Mount]\nWhere={point}\n"}


def in_autofs(point):
    escaped = str(point).replace(" ", "\\040")
    return {"auto.master": "/- /etc/auto.direct\n", "auto.direct": f"{escaped} server:/share\n"}


def daemon_that_sees(scratch, files, bound_onto_itself=None):
    """A command with mounts of its own, in which /etc has those files too."""
    for name, text in files.items():
        (scratch / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / "etc" / name).write_text(text)
    script = f"mount -t overlay -o lowerdir={scratch}/etc:/etc etc /etc"
    if bound_onto_itself:
        script += f" && mount --bind '{bound_onto_itself}' '{bound_onto_itself}'"
    return ("unshare", "--mount", "sh", "-c", script + ' && exec "$@"', "sh", BUILD / "epochd")


@pytest.mark.parametrize(
    ("listing", "sandboxed"),
    [(in_fstab, False), (in_fstab, True), (in_a_unit, False), (in_autofs, False)],
)
def test_a_listed_mount_point_is_no_new_archive(scratch, share, point, listing, sandboxed):
    for top in (share, point):
        (top / "archive").mkdir()
    fill_share(scratch, share / "archive")
    command = daemon_that_sees(scratch, listing(point), point if sandboxed else None)
    with Node(scratch, flags=("--archive", point / "archive"), command=command) as node:
        with pytest.raises(epochd.Unavailable, match=f"is not mounted: .* lists {point} as"):
            node.join(timeout=0.3)
        assert "is not mounted" in node.ctl("rebuild", "--new-archive").stderr
        succeed("nsenter", "--mount", "-t", node.process.pid, "mount", "--bind", share, point)
        assert node.restored() == 3
        assert contents(point / "archive") == {}


def test_a_listed_mount_point_is_no_new_state_directory(scratch, share, point):
    command = daemon_that_sees(scratch, in_fstab(point))
    node = Node(scratch, state=point / "state", command=command)
    assert not node.try_to_start()
    assert "is not mounted" in node.log
    assert contents(point) == {}
    with mount(share, point), node:
        node.fill([1])


def test_a_directory_that_fstab_binds_onto_itself_is_mounted(scratch, share):
    command = daemon_that_sees(scratch, {"fstab": f"{share} {share} none bind\n"}, share)
    with Node(scratch, state=share / "state", command=command) as node:
        node.fill([1])


def test_a_rebuild_on_a_node_without_the_mount_lifts_no_doubt(scratch, share, point):
    before = fill_share(scratch, share)
    with Cluster(scratch, 0) as cluster:
        alpha = cluster.add("--archive", point)
        beta = cluster.add("--archive", share)
        await_condition(lambda: cluster.membership()["beta"]["archive_problem"])
        assert "mount the same on all nodes" in alpha.ctl("rebuild").stderr
        with pytest.raises(epochd.Unavailable, match="another catalog"):
            beta.join()
        assert contents(share) == before
        beta.report("rebuild")
        assert cluster.restored([beta]) == 3


def test_a_lost_catalog_is_not_rebuilt_without_its_archive(scratch, share, point):
    node = Node(scratch, flags=("--archive", point))
    with mount(share, point), node:
        save_and_archive(node, [1, 2], keep=1)
    (node.state / "catalog.db").unlink()
    with node:
        assert "mount the archive" in node.ctl("rebuild").stderr
        assert contents(point) == {}
        with mount(share, point):
            node.report("rebuild")
            assert archived(node) == [1, 2]


def test_a_cluster_moves_to_a_new_archive_or_to_none_on_purpose(scratch, share, point):
    with Node(scratch, flags=("--archive", share)) as node:
        save_and_archive(node, [1, 2], keep=1)
        node.stop()
        before = contents(share)
        node.flags = ("--archive", point, *QUICK)
        node.start()
        assert "--new-archive" in await_condition(lambda: outage(node))
        node.report("rebuild", "--new-archive")
        await_condition(lambda: [*point.glob("users/*/jobs/*/00000002-*/chief.manifest")])
        await_condition(lambda: (node.epochs(), archived(node), outage(node)) == ([2], [2], None))

        with mount(share, point):
            node.fill([3], fresh=True)
            await_condition(lambda: "another archive" in (outage(node) or ""))
        assert contents(share) == before

        node.flags = ()
        node.restart()
        assert "has no --archive" in await_condition(lambda: outage(node))
        assert "has no --archive" in node.ctl("rebuild").stderr
        node.report("rebuild", "--new-archive")
        await_condition(lambda: not outage(node))
        assert (node.restored(), archived(node)) == (3, [])


def test_a_copy_of_the_archive_is_the_same_archive(scratch, share):
    with Node(scratch, flags=("--archive", share)) as node:
        save_and_archive(node, [1])
        node.stop()
        node.flags = ("--archive", shutil.copytree(share, scratch / "copy"))
        node.start()
        save_and_archive(node, [2])
        assert not outage(node)


def test_an_archive_that_hangs_is_an_outage_and_keeps_no_job_from_starting(scratch, share):
    with Node(scratch, flags=("--archive", share, *QUICK)) as node:
        save_and_archive(node, [1])
        node.set_fault("jam", "read", share / "epochd.store")
        await_condition(lambda: "does not answer" in (outage(node) or ""))
        node.fill([1], name="other")
        node.clear_fault()
        await_condition(lambda: archived(node, "other") == [1])

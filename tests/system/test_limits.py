"""
Past each limit, on a daemon whose memory is capped, while another job goes on. test_bad_input.py
has the limits that the library checks itself, and tests/unit/test_limits.c the exact rates.
"""

import contextlib
import os
import resource
import select
import shutil
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from bulk_records import multiply_checkpoint, multiply_node
from cluster import Cluster, keygen
from harness import (
    BUILD,
    TEST_TIMEOUT,
    Node,
    await_condition,
    capped_daemon,
    outcomes,
    restore,
    run,
    save,
    scratch_directory,
)
from repeats import SOAKING
from wire import (
    HELLO,
    Fixed,
    dial,
    field,
    frame,
    message,
    next_reply,
    raw_join,
    read_until_closed,
)

import epochd

FAILURE, DONE, WELCOME, JOINED, STATUS, CHECKPOINT_ROW = 1, 2, 3, 4, 8, 31
HEARTBEAT = frame(field(2, message(0)))
ASK_STATUS = frame(field(40, b""))


def only_in_a_soak(test):
    test.__test__ = SOAKING
    return pytest.mark.soak(test)


@pytest.fixture
def scratch():
    """In memory, where files are quick to make and can be of any size."""
    with scratch_directory("/dev/shm") as path:
        yield path


@pytest.fixture
def node(scratch):
    with Cluster(scratch, 0, flags=("--disk-reserve", 0)) as cluster:
        running = cluster.add(command=capped_daemon())
        running.key = cluster.key
        yield running


@pytest.fixture
def job(node):
    running = node.join()
    save(running, 1)
    yield running
    assert restore(running) == node.epochs()[-1]
    save(running, 1000)
    node.await_cleanup()


@pytest.fixture
def keep():
    """Closes the sockets that it is given when the test ends, and lets there be many."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    with contextlib.ExitStack() as sockets:
        yield sockets.enter_context
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def greeted(node):
    connection = dial(node)
    connection.sendall(HELLO)
    assert next_reply(connection)[0] == WELCOME
    return connection


def is_dropped(connection):
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


def another_user_is_served(node):
    key = node.directory / "user"
    if not key.exists():
        keygen(key, "--user", "60002", "--key-file", node.key)
    place = {"EPOCHD_ADDRESS": f"tcp://{node.address}", "EPOCHD_KEY_FILE": str(key)}
    return run(BUILD / "epochctl", "jobs", env=place).stdout == "No jobs.\n"


def test_the_cap_is_real(scratch, keep):
    with Node(scratch, command=capped_daemon(128)) as node:
        with contextlib.suppress(ConnectionError):
            for _ in range(2900):
                keep(dial(node)).sendall(struct.pack(">I", 65536) + bytes(65535))
        process, node.process = node.process, None
        assert process.wait(TEST_TIMEOUT) != 0


def test_no_memory_is_set_aside_for_a_frame_that_is_too_long(node, job, keep):
    callers = [keep(greeted(node)) for _ in range(100)]
    for caller in callers:
        caller.sendall(struct.pack(">I", 2**32 - 1))
    for caller in callers:
        assert b"4294967295 bytes; the limit is 65536" in read_until_closed(caller)


def test_the_longest_frame_is_read(node):
    unknown = field(1000, bytes(65536 - 8))
    with greeted(node) as caller:
        caller.sendall(longest := frame(field(40, b"") + unknown))
        assert (len(longest), next_reply(caller)[0]) == (4 + 65536, STATUS)


def raw_save(metrics=(), series=b"backup"):
    listed = b"".join(field(3, message(name, Fixed(bytes(8)))) for name in metrics)
    flags = b"".join(field(number, number == 6) for number in (4, 5, 6, 7))
    return frame(field(12, message(1, message(0)) + listed + flags + field(10, series)))


@pytest.mark.parametrize(
    ("join", "then", "complaint"),
    [
        (raw_join(name=b"x" * 1025), None, b"1025 bytes long; the limit is 1024"),
        (raw_join(fingerprint=b"x" * 257), None, b"257 bytes long; the limit is 256"),
        (raw_join(world_size=2**32 - 1), None, b"from 1 to 131072"),
        (raw_join(), raw_save(metrics=[b"m"] * 257), b"the limit is 256"),
        (raw_join(), raw_save(metrics=[b"m" * 129]), b"129 bytes long; the limit is 128"),
        (raw_join(), raw_save(series=b"s" * 129), b"129 bytes long; the limit is 128"),
    ],
    ids=["job", "fingerprint", "world size", "metrics", "metric", "series"],
)
def test_the_daemon_does_not_rely_on_the_library(node, job, join, then, complaint):
    with greeted(node) as caller:
        caller.sendall(join)
        if then:
            assert next_reply(caller)[0] == JOINED
            caller.sendall(then)
        assert complaint in read_until_closed(caller)


MOST_METRICS = {f"{number:0128}": number for number in range(256)}


def test_a_save_at_all_the_small_limits_comes_back(node):
    name, deepest, longest = (
        "j" * 1024,
        "/".join("d" * 64),
        "/".join(["p" * 255] * 7 + ["q/r" + "s" * 253]),
    )
    assert len(longest) == 2048
    job = node.join(name, fingerprint="f" * 256, launch_id="l" * 256)
    series = job.series("s" * 128)
    with series.backup(0, metrics=MOST_METRICS) as backup:
        for path in (deepest, longest):
            (backup.path / path).parent.mkdir(parents=True)
            (backup.path / path).write_text(path)
    saved = series.restore()
    assert saved.metrics == MOST_METRICS
    assert all((saved.path / path).read_text() == path for path in (deepest, longest))
    assert node.report("ls", name)[0]["metrics"] == MOST_METRICS


def nest(path, *names):
    path.joinpath(*names).mkdir(parents=True)
    return path.joinpath(*names)


def fill(directory, count):
    fd = os.open(directory, os.O_DIRECTORY)
    for number in range(count):
        os.mknod(f"{number:07}", dir_fd=fd)
    os.close(fd)


def sparse(directory, *sizes):
    for number, size in enumerate(sizes):
        with (directory / str(number)).open("w") as file:
            file.truncate(size)


@pytest.mark.parametrize(
    ("create", "complaint"),
    [
        (lambda path: nest(path, *"d" * 65), "more than 64 levels deep"),
        (lambda path: nest(path, *["p" * 255] * 8, "q"), "more than 2048 bytes long"),
        (lambda path: fill(nest(path, *["p" * 254] * 8), 65_600), "more than 134217728 bytes"),
        (lambda path: sparse(path, 2**63 - 1), "more than 16 TiB"),
        (lambda path: sparse(path, 8 << 40, 8 << 40, 1), "more than 16 TiB"),
    ],
    ids=["depth", "path", "all paths", "file", "all files"],
)
def test_a_part_past_a_limit_is_refused_and_removed(job, create, complaint):
    with pytest.raises(epochd.Invalid, match=complaint), job.backup(2) as backup:
        create(backup.path)


@only_in_a_soak
def test_a_million_files_are_the_limit(job):
    with pytest.raises(epochd.Invalid, match="more than 1000000 files"), job.backup(2) as backup:
        fill(backup.path, 1_000_001)


@pytest.mark.soak
def test_a_connection_past_the_limit_is_refused_until_another_ends(scratch, keep):
    """The limit on open files brings it within reach."""
    limit, files = (16_384, 20_000) if SOAKING else (100, 200)
    with Node(scratch, command=("prlimit", f"--nofile={files}", *capped_daemon())) as node:
        job = node.join()
        callers = [keep(greeted(node)) for _ in range(limit - 1)]
        with pytest.raises(epochd.Busy, match=f"limit of {limit} connections"):
            node.join("another")
        save(job, 1)
        callers[0].close()
        await_condition(lambda: node.ctl("ping").returncode == 0)
        assert restore(job) == 1


def test_a_flood_of_requests_is_slowed_and_none_is_lost(node, job):
    def flood(caller):
        caller.sendall(HEARTBEAT * 10_000 + ASK_STATUS)
        return next_reply(caller)[0]

    began = time.monotonic()
    with contextlib.ExitStack() as sockets, ThreadPoolExecutor(3) as pool:
        replies = pool.map(flood, [sockets.enter_context(greeted(node)) for _ in range(3)])
        await_condition(lambda: "limit of 10000 requests a second" in node.log)
        save(job, 2)
        assert another_user_is_served(node)
        assert list(replies) == [STATUS] * 3
    # No machine is slow enough to fail this: the first 10,000 come at once, and the rest in 2 s.
    assert time.monotonic() - began > 1.9
    assert node.log.count("is slowed") == 1


def test_a_user_who_keeps_connecting_is_slowed_and_then_refused(node, job, keep):
    """To wait for an answer would be to slow down, so each round reads those of earlier ones."""
    unanswered = []

    def is_refused():
        for _ in range(1000):
            dial(node).close()
        unanswered.append(keep(dial(node)))
        for caller in select.select(unanswered, [], [], 0)[0]:
            unanswered.remove(caller)
            if b"limit of 1000 new connections a second" in read_until_closed(caller):
                return True
        return False

    await_condition(is_refused)
    assert "limit of 1000 new connections a second, and is slowed" in node.log
    save(job, 2)
    assert another_user_is_served(node)
    await_condition(lambda: node.ctl("ping").returncode == 0)


def test_a_client_that_never_reads_is_no_longer_read(node, job):
    """Each of these is answered at once, so it may send the next without waiting."""
    release = frame(field(32, message(1)))
    with greeted(node) as caller:
        caller.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                caller.sendall(release * 1000)
        save(job, 2)
        assert next_reply(caller)[0] == DONE


def test_clients_that_never_read_share_one_limit(node, job, keep):
    """Each listing is 3.6 MB, and together they are more than the cap."""
    with node.join("large") as large:
        for epoch in range(100):
            large.series("all", keep=None).snapshot(epoch, {}, metrics=MOST_METRICS)
    callers = [keep(greeted(node)) for _ in range(80)]
    for caller in callers:
        caller.sendall(frame(field(42, field(2, b"large"))))
    save(job, 2)
    assert another_user_is_served(node)
    await_condition(lambda: sum(map(is_dropped, callers)) >= 60)
    assert "67108864 bytes of unread replies" in node.log
    spared = next(caller for caller in callers if not is_dropped(caller))
    assert [next_reply(spared)[0] for _ in range(101)] == [CHECKPOINT_ROW] * 100 + [DONE]


def test_a_handshake_that_is_never_finished_is_ended(node, job, keep):
    host, port = node.address.rsplit(":", 1)
    local = [keep(dial(node)) for _ in range(400)]
    remote = [keep(socket.create_connection((host, int(port)), TEST_TIMEOUT)) for _ in range(200)]
    for caller in local[::2]:
        caller.sendall(struct.pack(">I", 65536) + bytes(65535))
    for caller in remote[::2]:
        # The start of a record of 16 KiB, with a ClientHello of 128 KiB.
        caller.sendall(bytes.fromhex("1603014000 01020000 0303"))
    save(job, 2)
    assert another_user_is_served(node)
    assert all(b"no hello came within 10000 ms" in read_until_closed(caller) for caller in local)
    assert all(read_until_closed(caller) == b"" for caller in remote)


@only_in_a_soak
def test_a_full_job_refuses_a_save_but_not_a_backup(scratch):
    with Node(scratch, command=capped_daemon(1024)) as node:
        with node.join() as job:
            job.series("all", keep=None).snapshot(0, {})
        node.stop()
        multiply_checkpoint(node, 99_999, archived=True)
        node.start()
        job = node.join()
        series = job.series("all", keep=None)
        series.snapshot(1, {})
        series.snapshot(2, {})
        with pytest.raises(epochd.NoSpace, match="100000 checkpoints, and the limit is 100000"):
            job.wait()
        save(job, 2)
        assert restore(job) == 2
        assert len(node.report("ls", "job")) == 100_001


@only_in_a_soak
def test_a_user_with_too_many_jobs_can_start_no_new_one(scratch):
    with Node(scratch, command=capped_daemon()) as node:
        for number in range(10_000):
            with epochd.join(str(number), address=node.socket, copies=1) as job:
                save(job, 1)
        with pytest.raises(epochd.NoSpace, match="limit of 10000 jobs"):
            node.join("new")
        assert node.restored(name="7") == 1
        assert node.ctl("rm", "7", "--yes").returncode == 0
        await_condition(lambda: not isinstance(*outcomes(lambda: node.join("new")), epochd.Error))


def test_a_full_cluster_takes_no_new_node(scratch):
    with Node(scratch, command=capped_daemon()) as node:
        node.fill([1])
        node.stop()
        multiply_node(node, 16_384)
        node.start()
        assert node.restored() == 1
        node.stop()
        newcomer = Node(scratch, name="beta", state=scratch / "new", command=node.command)
        newcomer.state.mkdir()
        shutil.copy(node.state / "catalog.db", newcomer.state)
        assert not newcomer.try_to_start()
        assert "limit of 16384 nodes" in newcomer.log


@only_in_a_soak
def test_a_rebuild_finds_a_job_whose_records_fill_more_than_a_frame(scratch):
    with Cluster(scratch, 0) as cluster:
        holder, asker = (cluster.add(command=capped_daemon(1024)) for _ in range(2))
        with holder.join() as job:
            job.series("all", keep=None).snapshot(0, {}, metrics=MOST_METRICS)
        holder.stop()
        multiply_checkpoint(holder, 1000)
        holder.start()
        holder.join().close()
        holder.stop()
        for path in holder.state.glob("catalog.db*"):
            path.unlink()
        holder.start()
        await_condition(lambda: asker.ctl("rebuild").returncode == 0)
        assert [job["checkpoints"] for job in asker.report("jobs")] == [1000]

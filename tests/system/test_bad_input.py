"""Each of these gets an error that says what to do, and the last checkpoint survives it."""

import os
import random
import struct

import pytest
from harness import BUILD, Node, capped_daemon, restore, run, save
from wire import HELLO, exchange, field, frame, message, raw_join

import epochd


@pytest.fixture
def node(scratch):
    with Node(scratch, command=capped_daemon()) as running:
        yield running


@pytest.fixture
def job(node):
    running = node.join()
    save(running, 1)
    yield running
    assert restore(running) == 1
    save(running, 2)
    node.await_cleanup()


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"the limit is 65536"),
        (HELLO + struct.pack(">I", 65537), b"the limit is 65536"),
        (frame(b"\xff\xff\xff"), b"not a request"),
        (frame(b""), b"does not know that request"),
        (frame(field(1, message(7, 9))), b"versions 7 to 9"),
        (raw_join(), b"join is out of order"),
        (HELLO + HELLO, b"hello is out of order"),
        (HELLO + frame(field(17, b"")), b"delete_backup is out of order"),
        (HELLO + raw_join(world_size=2) * 2, b"join is out of order"),
        (HELLO + raw_join(rank=1), b"the rank is 1"),
        (HELLO + raw_join(name=b"\xff"), b"not valid UTF-8"),
    ],
)
def test_a_bad_frame_ends_that_connection_alone(node, job, data, complaint):
    assert complaint in exchange(node, data)


def test_random_frames_harm_nobody(node, job):
    noise = random.Random(0)
    for _ in range(300):
        body = field(noise.randrange(1, 50), noise.randbytes(noise.randrange(12)))
        assert exchange(node, HELLO + frame(body) + frame(b"\xff"))


@pytest.mark.parametrize("name", ["../x", "/etc/x", ".", "a'; DROP TABLE entries;--", "é" * 512])
def test_a_job_name_stays_a_name(node, job, scratch, name):
    before = set(scratch.iterdir()) | set(node.state.iterdir())
    node.fill([5], name=name)
    assert node.restored(name=name) == 5
    assert {row["name"] for row in node.report("jobs")} == {"job", name}
    assert len(node.stored()) == 2
    assert set(scratch.iterdir()) | set(node.state.iterdir()) == before


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"name": ""}, "empty"),
        ({"name": "x" * 1025}, "the limit is 1024"),
        ({"name": "a\x1b[2J"}, "control character"),
        ({"name": "a\0b"}, "NUL"),
        ({"rank": 2, "world_size": 2}, "from 0 to 1"),
        ({"rank": 0, "world_size": 2**17 + 1}, "from 1 to 131072"),
        ({"rank": 1}, "give both"),
        ({"keep": 0}, "at least 1"),
        ({"timeout": float("nan")}, "timeout"),
        ({"fingerprint": "x" * 257}, "the limit is 256"),
        ({"address": "/" + "x" * 200}, "shorter"),
    ],
)
def test_bad_arguments_to_join(node, job, options, complaint):
    with pytest.raises(epochd.Invalid, match=complaint):
        node.join(**options)


@pytest.mark.parametrize(
    ("epoch", "options", "complaint"),
    [
        (-1, {}, "count it from 0"),
        (2, {"step": -1}, "count it from 0"),
        (2**64, {}, "64 bits"),
        (2.5, {}, "integer"),
        (2, {"metrics": {"loss": "low"}}, "numbers"),
        (2, {"metrics": {f"m{i}": i for i in range(257)}}, "the limit is 256"),
    ],
)
def test_bad_arguments_to_a_save(job, epoch, options, complaint):
    with pytest.raises(epochd.Invalid, match=complaint):
        save(job, epoch, **options)
    with pytest.raises(epochd.Invalid, match=complaint):
        job.snapshot(epoch, {}, **options)


def replace_with_link(path):
    path.rmdir()
    path.symlink_to("/etc")


@pytest.mark.parametrize(
    ("create", "complaint"),
    [
        (lambda path: (path / "x").symlink_to("/etc/passwd"), "symbolic link.*save the data"),
        (lambda path: os.mkfifo(path / "x"), "FIFO.*save the data"),
        (lambda path: path.joinpath(*"d" * 200).mkdir(parents=True), "64 levels"),
        (lambda path: path.rmdir(), "leave it in place"),
        (replace_with_link, "write inside it"),
    ],
)
def test_what_cannot_be_kept_is_refused(job, create, complaint):
    with pytest.raises(epochd.Invalid, match=complaint), job.backup(2) as backup:
        create(backup.path)


def test_a_missing_daemon(scratch):
    with pytest.raises(epochd.Unavailable, match=r"start it.*EPOCHD_ADDRESS"):
        epochd.join("job", address=scratch / "nothing")


@pytest.mark.parametrize("shared", ["--state-dir", "--socket"])
def test_a_second_daemon_is_refused(node, job, scratch, shared):
    state = node.state if shared == "--state-dir" else scratch / "second"
    path = node.socket if shared == "--socket" else scratch / "second.sock"
    result = run(BUILD / "epochd", "--state-dir", state, "--socket", path)
    assert result.returncode == 1
    assert f"pid {node.process.pid}" in result.stderr
    assert f"choose another {shared}" in result.stderr
    assert node.ctl("ping").returncode == 0

import os
import pty

import pytest
from harness import BUILD, flip_a_bit, run, save


def test_ping_and_status(node):
    assert "up on node alpha" in node.ctl("ping").stdout
    node.join_all(2)
    status = node.report("status")
    assert (status["pid"], status["workers"], status["running_jobs"]) == (node.process.pid, 2, 1)
    assert str(node.state) in node.ctl("status").stdout


def test_jobs_shows_each_state(node):
    assert node.ctl("jobs").stdout == "No jobs.\n"
    node.fill([4], name="stopped")
    node.join("running")
    with node.join("finished") as job:
        job.delete_backup()
    found = {row["name"]: (row["state"], row["saved_epoch"]) for row in node.report("jobs")}
    assert found == {
        "stopped": ("stopped", 4),
        "running": ("running", -1),
        "finished": ("finished", -1),
    }
    titles, *rows = node.ctl("jobs").stdout.splitlines()
    assert {row[titles.index("STATE") :].split()[0] for row in rows} == set(found)


def test_ls_and_show(node):
    job = node.join(fingerprint="abc")
    save(job, 1)
    save(job, 2, step=7, metrics={"loss": 0.5, "nan": float("nan")})
    first, second = node.report("ls", "job")
    expected = {"id": 2, "series": "backup", "epoch": 2, "step": 7, "nodes": ["alpha"]}
    assert second.items() >= expected.items()
    assert second["bytes"] == len("model 2") + len("rng 2 of 0")
    assert second["metrics"] == {"loss": 0.5, "nan": None}
    assert first["step"] is None
    assert node.report("show", "job")["checkpoint"] == second
    assert node.report("show", "job", 1)["checkpoint"] == first
    assert node.report("ls", "job", "--series", "best") == []
    assert "loss=0.5" in node.ctl("ls", "job").stdout
    assert second["path"] in node.ctl("show", "job").stdout


def test_verify_names_the_damaged_file(node):
    node.fill([1, 2])
    assert [row["ok"] for row in node.report("verify", "job")] == [True, True]
    flip_a_bit(node.path_of(1) / "chief/model")
    result = node.ctl("verify", "job")
    assert result.returncode == 4
    assert "chief/model has the wrong checksum" in result.stdout
    assert node.ctl("verify", "job", 2).returncode == 0


def test_delete_backup_spares_a_running_job(node):
    with node.join() as job:
        save(job, 1)
        result = node.ctl("delete-backup", "job")
        assert (result.returncode, node.epochs()) == (1, [1])
        assert "running" in result.stderr
    assert node.report("delete-backup", "job") == {"job": "job", "deleted": 1}
    assert not node.stored()
    assert node.join().restore() is None


@pytest.mark.parametrize(("answer", "left"), [(b"\n", [1]), (b"Y\n", [])])
def test_delete_backup_asks_on_a_terminal(node, answer, left):
    node.fill([1])
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    assert "[y/N]" in node.ctl("delete-backup", "job", stdin=terminal).stderr
    os.close(keyboard)
    os.close(terminal)
    assert node.epochs() == left


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["ls", "nothing"], 1, 'no job named "nothing"'),
        (["show", "job", "9"], 1, "no checkpoint 9"),
        (["ls"], 2, "usage"),
        (["frobnicate"], 2, "no command"),
        (["show", "job", "newest"], 2, "not a checkpoint's id"),
        (["ping", "--address", "/nonexistent"], 3, "start it"),
    ],
)
def test_errors_have_their_exit_status(node, arguments, status, complaint):
    node.fill([1])
    result = node.ctl(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert complaint in result.stderr


def test_the_address_can_come_from_the_environment(node):
    assert run(BUILD / "epochctl", "ping", env={"EPOCHD_ADDRESS": str(node.socket)}).returncode == 0

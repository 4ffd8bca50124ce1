import os
import pty
import re

import pytest
from harness import BUILD, await_condition, flip_a_bit, run, save
from terminal import Tty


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


def answering(node, answer, *arguments):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    result = node.ctl(*arguments, stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    return result


def test_what_destroys_asks_first_on_a_terminal(node):
    node.fill([1, 2])
    before = node.report("ls", "job", "--all")
    questions = {
        ("delete-backup", "job"): 'Delete 2 checkpoints (34 B) of "job", so that it starts over?',
        ("rm", "job"): 'Delete 2 checkpoints (34 B) of "job", so that it starts over?',
        ("rm", "job", 2): 'Delete checkpoint 2 (epoch 2) of "job"?',
        ("rollback", "job", 1): "Go back to checkpoint 1 (epoch 1), and reject 1 newer",
        ("drain", "alpha", "--forget"): "Treat all data on node alpha as lost?",
        ("rebuild",): "Rebuild the catalog?",
    }
    for command, question in questions.items():
        for answer in (b"\n", b"no\n", b"\x04"):
            result = answering(node, answer, *command)
            assert result.returncode == 1
            assert result.stderr.startswith(question)
            assert "nothing was changed" in result.stderr
    assert node.report("ls", "job", "--all") == before

    assert answering(node, b"no\n", "rm", "job", 2, "--yes").stderr == ""
    assert "its only good backup? [y/N]" in answering(node, b"Y\n", "rm", "job", 1).stderr
    assert node.epochs() == []
    assert "and its history? [y/N]" in answering(node, b"n\n", "rm", "job").stderr


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["ls", "nothing"], 1, 'no job named "nothing"'),
        (["show", "job", "9"], 1, "no checkpoint 9"),
        (["ls"], 2, "usage"),
        (["frobnicate"], 2, "no command"),
        (["show", "job", "newest"], 2, "not a checkpoint's id"),
        ([], 2, "give a command"),
        (["stauts"], 2, "did you mean status?"),
        (["ps"], 2, "did you mean jobs?"),
        (["ls", "job", "--seires", "a"], 2, "did you mean --series?"),
        (["ls", "job", "--series"], 2, "--series needs a value"),
        (["ls", "job", "--all=1"], 2, "--all takes no value"),
        (["ls", "job", "-xy"], 2, "no option -x"),
        (["ls", "job", "--state-file", "a"], 2, "goes with --dir"),
        (["export", "job", "1", "out", "--best"], 2, "not both"),
        (["export", "job", "out", "--prefix", "a"], 2, "go with --tensorflow"),
        (["show", "jbo"], 1, 'did you mean "job"?'),
        (["stop", "Job"], 1, 'did you mean "job"?'),
    ],
)
def test_errors_have_their_exit_status(node, arguments, status, complaint):
    node.fill([1])
    result = node.ctl(*arguments, cwd=node.directory)
    assert (result.returncode, result.stdout) == (status, "")
    assert complaint in result.stderr
    assert ("did you mean" in result.stderr) == ("did you mean" in complaint)


def test_a_daemon_that_is_absent_or_goes_away_gives_status_3(node):
    node.fill([1])
    node.set_fault("hold", "read", "chief")
    with Tty(node, "verify", "job") as tty:
        await_condition(node.fault_was_hit)
        node.kill()
        assert tty.finish() == 3
    result = node.ctl("ping")
    assert (result.returncode, "start it" in result.stderr) == (3, True)


def test_each_command_has_help_with_just_the_options_that_it_takes(node):
    overall = node.ctl("--help").stdout
    commands = re.findall(r"^  ([a-z][a-z-]+)", overall, re.MULTILINE)
    assert len(commands) == 25
    pages = {command: node.ctl(command, "--help").stdout for command in commands}
    for command, page in pages.items():
        assert page.startswith(f"Usage: epochctl {command} ")
        assert max(map(len, (page + overall).splitlines())) <= 80
    assert "\n  --forget" in pages["drain"]
    assert "--forget" not in pages["rm"]
    assert node.ctl("help", "rm").stdout == pages["rm"]


def test_the_address_can_come_from_the_environment(node):
    assert run(BUILD / "epochctl", "ping", env={"EPOCHD_ADDRESS": str(node.socket)}).returncode == 0


# Each is eight columns wide.
NAMES = ["ascii-01", "模型训练", "cafe\u0301-abc", "🚀🚀-fly"]


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_columns_line_up_whatever_the_characters(node, locale):
    for name in NAMES:
        node.join(name).close()
    lines = node.ctl("jobs", env={"LC_ALL": locale}).stdout.splitlines()
    assert lines[0].startswith("JOB       STATE")
    assert {line.split("stopped")[0] for line in lines[1:]} == {f"{name}  " for name in NAMES}


def test_a_terminal_gets_only_characters_that_it_can_show(node):
    node.join("é\u202eabc").close()
    assert "é?abc  " in Tty.output_of(node, "jobs", NO_COLOR="1")
    assert "??abc  " in Tty.output_of(node, "jobs", NO_COLOR="1", LC_ALL="C")


def test_colour_is_only_for_a_terminal_that_wants_it(node):
    node.join()
    assert "\033[33mnothing saved\033[m" in Tty.output_of(node, "jobs")
    assert "\033[33m" in Tty.output_of(node, "jobs", NO_COLOR="")
    assert "\033" not in Tty.output_of(node, "jobs", NO_COLOR="1")
    assert "\033" not in Tty.output_of(node, "jobs", TERM="dumb")
    assert "\033" not in Tty.output_of(node, "jobs", "--json")
    assert "\033" not in node.ctl("jobs", env={"TERM": "xterm"}).stdout


def test_long_work_shows_its_progress_on_a_terminal_and_clears_it(node):
    node.fill([1, 2])
    node.set_fault("hold", "read", node.path_of(2).name)
    with Tty(node, "verify", "job", NO_COLOR="1") as tty:
        tty.await_output("Verifying ■■■■■■■■■■·········· 50%")
        node.clear_fault()
        assert tty.finish() == 0
    assert re.search(r"\r {30,}\rID ", tty.output)

    quiet = node.ctl("wait", "job", 2, "--timeout", 1, env={"TERM": "xterm"})
    assert (quiet.returncode, quiet.stderr.count("\n"), "\033" in quiet.stderr) == (5, 1, False)

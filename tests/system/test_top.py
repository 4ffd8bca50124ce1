"""epochctl top, in a real terminal."""

import errno
import os
import re
import signal
from pathlib import Path

import pytest
from harness import save
from terminal import Tmux, Tty

import epochd


def start_top(tmux):
    tmux.type("epochctl top\n")
    return tmux.await_screen("q quit")


def assert_restored(tmux):
    tmux.await_prompt()
    views = [tmux.variable(name) for name in ("alternate_on", "cursor_flag", "wrap_flag")]
    assert views == ["0", "1", "1"]


def child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def row_of(screen, name):
    return next((line for line in screen.splitlines() if line.startswith(name)), "")


def test_the_timeline_shows_saves_failures_and_restarts_as_they_come(node):
    (worker,) = node.workers(1)
    with Tmux(node) as tmux:
        screen = start_top(tmux)
        assert re.match(r"alpha +1 job, 1 running", screen)
        assert "1 worker," in screen
        assert "▸" in row_of(screen, "job")

        def after_a_gap(code, mark):
            tmux.await_screen(lambda screen: row_of(screen, "job").endswith("─"))
            worker.run(code)
            return tmux.await_screen(lambda screen: mark in row_of(screen, "job"))

        after_a_gap("save(job, 1)", "•")
        node.set_fault(errno.EIO, "sync", "chief")
        screen = after_a_gap(
            "with contextlib.suppress(epochd.Error): save(job, 2)", "\N{MULTIPLICATION SIGN}"
        )
        assert re.search("▸─*•─*\N{MULTIPLICATION SIGN}", row_of(screen, "job"))
        assert "1 in trouble" in screen
        assert "Input/output error" in row_of(screen, " └")

        worker.kill()
        assert row_of(tmux.await_screen("└ ended"), "job").rstrip()[-1] == "\N{MULTIPLICATION SIGN}"
        node.join()
        screen = tmux.await_screen("└ restarted")
        assert re.search("▸─*•.*▲", row_of(screen, "job"))

        tmux.type("--")
        tmux.await_screen(lambda screen: re.search("-2m +-1m +now", screen))
        tmux.type("0")
        tmux.await_screen("-10s")


def test_it_scrolls_and_fits_every_size_with_trouble_first(node):
    for number in range(30):
        with node.join(f"run-{number}") as job:
            job.delete_backup()
    job = node.join("/a/very/long/path/to/the/directory/of/训练/zebra")
    node.set_fault(errno.EIO, "sync", "chief")
    with pytest.raises(epochd.Error):
        save(job, 0)
    with Tmux(node, 80, 16) as tmux:
        screen = start_top(tmux)
        assert re.search(
            r"JOB.*now\n/a/ver….*训练/zebra +running.*saves fail.*\n └.*\nrun-0 ", screen
        )
        assert "↓23 more" in screen
        tmux.press("Down", "Down", "Down")
        tmux.await_screen("now\nrun-1 ")
        tmux.press("End")
        assert "more" not in tmux.await_screen("run-29")
        tmux.press("PageUp")
        tmux.await_screen("↓9 more")
        tmux.press("Home")

        for width, height in ((1, 1), (5, 2), (20, 3), (600, 100)):
            tmux.resize(width, height)
            tmux.await_screen(lambda screen, width=width: screen.startswith("alpha"[:width]))
        assert "SIZE" in row_of(tmux.await_screen("/a/very/long/path/to/the/directory/of/"), "JOB")
        tmux.resize(44, 6)
        screen = tmux.await_screen("↓29 more")
        assert re.search(r"zebra +saves fail", screen)
        assert "SIZE" not in screen


def test_every_way_out_restores_the_terminal(node):
    with Tmux(node) as tmux:
        # dash, unlike bash, does not put the modes back itself after a signal.
        check = "stty -g | cmp - modes && echo same $status"
        script = f"trap : INT QUIT; epochctl top; status=$?; {check}"
        ways = {
            0: lambda: tmux.press("q"),
            130: lambda: tmux.press("C-c"),
            143: lambda: os.kill(child_of(child_of(tmux.variable("pane_pid"))), signal.SIGTERM),
        }
        for status, leave in ways.items():
            tmux.type(f"stty -g >modes; sh -c '{script}'\n")
            tmux.await_screen("No jobs.")
            assert tmux.variable("alternate_on") == "1"
            leave()
            tmux.await_screen(f"same {status}")
            assert_restored(tmux)


def test_it_can_be_suspended_and_waits_for_the_foreground(node):
    with Tmux(node) as tmux:
        start_top(tmux)
        tmux.press("C-z")
        tmux.await_screen("Stopped")
        assert_restored(tmux)
        tmux.type("clear; bg; wait %1; echo status $?\n")
        tmux.await_screen(f"status {128 + signal.SIGTTOU}")
        assert_restored(tmux)
        tmux.type("fg\n")
        tmux.await_screen("No jobs.")
        tmux.press("q")
        assert_restored(tmux)


def test_it_rides_out_a_daemon_that_goes_away_or_hangs(node):
    node.fill([1])
    with Tmux(node) as tmux:
        start_top(tmux)
        node.kill()
        screen = tmux.await_screen("Trying again")
        assert "as of" in screen
        assert "one copy" in row_of(screen, "job")
        node.start()
        node.join("later")
        assert "Trying again" not in tmux.await_screen("later")

        node.suspend()
        tmux.await_screen("Waiting for epochd to answer")
        tmux.type("q")
        assert_restored(tmux)
        node.process.send_signal(signal.SIGCONT)


def test_it_is_ascii_in_another_locale_and_ends_with_its_terminal(node):
    node.fill([1], name="训练")
    with Tty(node, "top", LC_ALL="C", NO_COLOR="1") as tty:
        tty.await_output("q quit")
        assert tty.output.isascii()
        assert re.search(r"\?\? +stopped", tty.output)
        assert tty.hang_up() == 0


def test_without_a_terminal_it_reports_once(node):
    save(node.join(), 1)
    result = node.ctl("top", env={"LC_ALL": "C", "TERM": "xterm"})
    assert (result.returncode, "\033" in result.stdout) == (0, False)
    assert re.search(r"^job +running .*one copy.*[>o]-*$", result.stdout, re.MULTILINE)
    assert "\033" not in Tty.output_of(node, "top", TERM="dumb")
    assert Tty.output_of(node, "top", "--json").startswith("{")
    report = node.report("top")
    assert (report["node"], report["workers"]) == ("alpha", 1)
    assert [event["kind"] for event in report["jobs"][0]["events"]] == ["start", "commit"]

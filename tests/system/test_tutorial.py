"""Follows docs/tutorial.md in one shell, and compares what it prints with the page.

The page's `console` blocks are run, and its `python` block is saved as train.py. Its `sh` block
installs epochd, so the build under test stands in for that.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time

from harness import BUILD, SOURCE, TEST_TIMEOUT, await_condition, native_environment
from runs import skip_if_there_is_a_service, stop_own_daemons

PAGE = (SOURCE / "docs/tutorial.md").read_text()
HOME_ON_THE_PAGE = "/home/ada"

# These only look, and may do so before the daemon has handled a worker's exit.
REPEATABLE = re.compile(r"epochctl (jobs|ls|show)\b")

VARYING = [
    (r"\d+ (s|min) ago", "AGE"),
    (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME"),
    (r"pid \d+", "PID"),
    (r"/users/\d+/", "/users/UID/"),
    (r"(?m)^User +\S+", "User NAME"),
    # A shell without a terminal says more of a killed command.
    (r"(?m)^bash: .* Killed .*", "Killed"),
    # Columns are as wide as the ages in them.
    (r" +", " "),
]


def comparable(output):
    for pattern, placeholder in VARYING:
        output = re.sub(pattern, placeholder, output)
    return output


def blocks():
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", PAGE)


def commands_in(block):
    """Each command, with the output below it."""
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)


class Shell:
    def __init__(self, process, home):
        self.process = process
        self.home = home

    def run(self, command):
        """Gives what it printed, with the page's home directory for ours."""
        output, done = self.home / "output", self.home / "done"
        done.unlink(missing_ok=True)
        self.process.stdin.write(f"exec >{output} 2>&1\n{command}\n: >{done}\n")
        self.process.stdin.flush()
        await_condition(done.exists)
        return output.read_text().replace(str(self.home), HOME_ON_THE_PAGE)

    def expect(self, command, expected):
        deadline = time.monotonic() + (TEST_TIMEOUT if REPEATABLE.match(command) else 0)
        while (printed := comparable(self.run(command))) != comparable(expected):
            if time.monotonic() > deadline:
                break
        assert printed == comparable(expected), command


def make_python3(home):
    """Ours, since it has NumPy, with what it needs to load a sanitized library."""
    sanitizer = [f"{name}={os.environ.get(name, '')}" for name in ("LD_PRELOAD", "ASAN_OPTIONS")]
    python3 = home / "bin/python3"
    python3.parent.mkdir()
    python3.write_text(f'#!/bin/sh\nexec env {shlex.join([*sanitizer, sys.executable])} "$@"\n')
    python3.chmod(0o755)
    return python3


@contextlib.contextmanager
def shell_of_a_new_user(home):
    path = f"{make_python3(home).parent}:{BUILD}:{os.defpath}"
    environment = native_environment(HOME=str(home), PATH=path, LC_ALL="C.UTF-8", XDG_STATE_HOME="")
    (home / ".config/epochd").mkdir(parents=True)
    (home / ".config/epochd/epochd.conf").write_text("node = alpha")
    with subprocess.Popen(
        ["bash"],
        stdin=subprocess.PIPE,
        text=True,
        cwd=home,
        env=environment,
        start_new_session=True,
    ) as process:
        try:
            yield Shell(process, home)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            stop_own_daemons(home)


def test_the_tutorial_prints_what_it_shows(scratch):
    skip_if_there_is_a_service()
    with shell_of_a_new_user(scratch) as shell:
        for language, text in blocks():
            if language == "python":
                shell.expect(f"cat >train.py <<'END'\n{text}END", "")
            elif language == "console":
                for command, output in commands_in(text):
                    shell.expect(command, output)
    assert (scratch / "tutorial/model/state.safetensors").is_file()

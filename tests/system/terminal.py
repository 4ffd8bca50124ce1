"""Terminals for epochctl: a bare one that keeps the bytes, and tmux with a shell in it."""

import os
import pty
import select
import subprocess

from harness import BUILD, TEST_TIMEOUT, await_condition, native_environment, succeed


def environment_for(node, **changes):
    usual = {"TERM": "xterm", "LC_ALL": "C.UTF-8", "NO_COLOR": ""}
    return usual | {"EPOCHD_ADDRESS": str(node.socket)} | changes


class Tty:
    """One run of epochctl, with all its streams on a terminal."""

    def __init__(self, node, *arguments, **environment):
        self._bytes = b""
        self._near, far = pty.openpty()
        self._process = subprocess.Popen(
            [BUILD / "epochctl", *map(str, arguments)],
            stdin=far,
            stdout=far,
            stderr=far,
            env=native_environment(**environment_for(node, **environment)),
        )
        os.close(far)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        if self._near:
            os.close(self._near)

    @classmethod
    def output_of(cls, node, *arguments, **environment):
        with cls(node, *arguments, **environment) as tty:
            assert tty.finish() == 0, tty.output
        return tty.output

    @property
    def output(self):
        return self._bytes.decode(errors="replace")

    def _has_ended(self):
        try:
            while select.select([self._near], [], [], 0)[0]:
                self._bytes += os.read(self._near, 65536)
        except OSError:
            return True
        return False

    def await_output(self, text):
        await_condition(lambda: self._has_ended() or text in self.output)
        assert text in self.output

    def finish(self):
        await_condition(self._has_ended)
        return self._process.wait(TEST_TIMEOUT)

    def hang_up(self):
        os.close(self._near)
        self._near = None
        return self._process.wait(TEST_TIMEOUT)


class Tmux:
    """An interactive bash, under a tmux server of its own, with this epochctl in its PATH."""

    PROMPT = "ready>"

    def __init__(self, node, width=100, height=24):
        self._environment = environment_for(
            node,
            TMUX="",
            TMUX_TMPDIR=str(node.directory),
            HOME=str(node.directory),
            PATH=f"{BUILD}:{os.environ['PATH']}",
            HISTFILE="",
            INPUTRC=os.devnull,
        )
        shell = ("env", f"PS1={self.PROMPT} ", "bash", "--norc", "--noprofile")
        self.command("new-session", "-d", "-x", width, "-y", height, "-c", node.directory, *shell)

    def __enter__(self):
        self.await_prompt()
        return self

    def __exit__(self, *exception):
        # pytest shows this only for a test that has failed.
        print(self.screen())
        self.command("kill-server")

    def command(self, *words):
        return succeed("tmux", "-u", "-L", "test", "-f", os.devnull, *words, env=self._environment)

    def press(self, *keys):
        self.command("send-keys", "--", *keys)

    def type(self, text):
        self.command("send-keys", "-H", *(f"{byte:02x}" for byte in text.encode()))

    def resize(self, width, height):
        self.command("resize-window", "-x", width, "-y", height)

    def variable(self, name):
        return self.command("display-message", "-p", f"#{{{name}}}").strip()

    def screen(self):
        return self.command("capture-pane", "-p")

    def await_screen(self, condition):
        """Until it has that text, or meets that condition. Gives the screen."""
        meets = condition if callable(condition) else lambda screen: condition in screen
        return await_condition(lambda: meets(screen := self.screen()) and screen)

    def await_prompt(self):
        return self.await_screen(lambda screen: screen.rstrip().endswith(self.PROMPT))

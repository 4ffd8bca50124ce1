"""`epochctl web`, and headless Chromium to look at it, through chromedriver's HTTP interface."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import urllib.parse

from harness import BUILD, TEST_TIMEOUT, await_condition, native_environment, scratch_directory

CHROMIUM_FLAGS = (
    "--headless",
    "--no-sandbox",  # which root cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    # It must call nobody. To be sure of that, no other host can be found.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def request(port, method, path, body=None, headers=None):
    """Gives the response, with its body as `text`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TEST_TIMEOUT)
    with contextlib.closing(connection):
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


class Web:
    """One `epochctl web`. It must end cleanly."""

    def __init__(self, node, *options, command=(BUILD / "epochctl",)):
        self.process = subprocess.Popen(
            [str(word) for word in (*command, "--address", node.socket, "web", *options)],
            stdout=subprocess.PIPE,
            text=True,
            env=native_environment(),
        )

    def __enter__(self):
        self.url = self.process.stdout.readline().strip()
        found = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/\?token=(\w{32})", self.url)
        if not found:
            self.process.kill()
        assert found, self.url
        self.port, self.token = int(found[1]), found[2]
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            assert self.process.wait(TEST_TIMEOUT) == 0
        finally:
            self.process.kill()
            self.process.stdout.close()

    def get(self, path, method="GET", headers=None, **query):
        query = urllib.parse.urlencode({"token": self.token} | query)
        return request(self.port, method, f"{path}?{query}", headers=headers)

    def document(self, name, /, **query):
        response = self.get(f"/{name}.json", **query)
        assert response.status == 200, response.text
        return json.loads(response.text)


class Browser:
    """One tab."""

    def __enter__(self):
        with contextlib.ExitStack() as resources:
            home = resources.enter_context(scratch_directory())
            with (home / "log").open("w") as log:
                driver = subprocess.Popen(
                    ["chromedriver", "--port=0"],
                    stdout=log,
                    env=native_environment(HOME=str(home), TMPDIR=str(home)),
                    start_new_session=True,
                )
            resources.callback(driver.wait)
            resources.callback(os.killpg, driver.pid, signal.SIGKILL)
            started = re.compile(r"successfully on port (\d+)\.")
            self._port = int(await_condition(lambda: started.search((home / "log").read_text()))[1])
            self._path = "/session"
            wanted = {"goog:chromeOptions": {"args": CHROMIUM_FLAGS}}
            session = self.call("", capabilities={"alwaysMatch": wanted})
            self._path += f"/{session['sessionId']}"
            resources.callback(request, self._port, "DELETE", self._path)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *exception):
        self._resources.close()

    def call(self, path, **arguments):
        response = request(self._port, "POST", self._path + path, json.dumps(arguments))
        assert response.status == 200, response.text
        return json.loads(response.text)["value"]

    def open(self, url):
        self.call("/url", url=url)

    def run(self, script, *arguments):
        return self.call("/execute/sync", script=script, args=arguments)

    def texts(self, selector):
        """Of the elements that are shown."""
        return self.run(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter(each => each.checkVisibility()).map(each => each.textContent)",
            selector,
        )

    def await_texts(self, selector, expected):
        with contextlib.suppress(AssertionError):
            await_condition(lambda: self.texts(selector) == expected)
        assert self.texts(selector) == expected, self.texts("#stale")

    def press(self, keys):
        presses = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("/actions", actions=[{"type": "key", "id": "keys", "actions": presses}])

    def set_width(self, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)

"""`epochctl web`: who may see it, and what Chromium shows."""

import math
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from browser import Browser, Web, request
from harness import Node, await_condition, run, save, scratch_directory
from test_users import ALICE, BOB, as_user, system_node, worker_of

PATHS = ("/", "/page.css", "/page.js", "/overview.json", "/job.json")
JOBS = ".jobs .name"
TAB, ENTER, ESCAPE = "\ue004", "\ue007", "\ue00c"


def check_the_page_after_the_script_of_failures(node):
    """test_report.py calls this, since the script takes 10 s."""
    with Web(node) as web, Browser() as browser:
        browser.open(web.url)
        browser.await_texts(".node .name", ["gamma", "alpha", "beta"])
        assert "on node gamma) died" in browser.texts(".node")[0]
        assert browser.texts(JOBS) == ["looping", "cut off", "killed"]
        assert browser.texts(".jobs .badge")[0] == "crash loop"

        browser.open(f"{web.url}#uid={os.getuid()}&name=killed")
        browser.await_texts("#job h2.name", ["killed"])
        kinds = ("launch", "commit", "failure", "lost")
        assert [len(browser.texts(f"#job .timeline .{kind}")) for kind in kinds] == [3, 3, 2, 2]
        holders = {name for row in node.report("ls", "killed") for name in row["nodes"]}
        assert browser.texts("th.holder") == [*sorted(holders), "Archive"]


def test_nothing_is_served_without_the_token_or_under_another_name(node):
    node.fill([0], name="secret")
    job = {"uid": os.getuid(), "name": "secret"}
    with Web(node) as web, Web(node) as other:
        nearly = web.token[:-1] + ("1" if web.token[-1] == "0" else "0")
        for path in PATHS:
            assert request(web.port, "GET", path).status == 403
            for token in ("", nearly, web.token[:-1], web.token + "0", other.token):
                assert web.get(path, token=token, **job).status == 403
            for host in ("", "evil.test", "localhost.evil.test", "127.0.0.1:80@evil.test"):
                refused = web.get(path, headers={"Host": host}, **job)
                assert (refused.status, web.token in refused.text) == (403, False)
            # A tunnel has a port of its own.
            for host in ("localhost:9999", "127.0.0.1", "[::1]:1"):
                served = web.get(path, headers={"Host": host}, **job)
                assert served.status == 200
            assert served.headers["Referrer-Policy"] == "no-referrer"
            assert "default-src 'none'" in served.headers["Content-Security-Policy"]
            assert web.get(path, "HEAD", **job).status == 200
            for method in ("POST", "PUT", "DELETE"):
                assert web.get(path, method, **job).status == 405

        assert web.get("/../page.js").status == 404
        assert web.get("/job.json", uid="-1", name="secret").status == 400
        for name in ("", "absent", "x" * 5000, b"\xff"):
            assert web.get("/job.json", uid=os.getuid(), name=name).status == 404
        assert web.document("overview", filter=b"\xff")["jobs"] == []
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        assert [f"0100007F:{web.port:04X}", "0A"] in [[row[1], row[3]] for row in sockets]


def test_the_port_can_be_chosen_and_a_signal_ends_it_while_the_daemon_hangs(node):
    with Web(node) as first:
        taken = node.ctl("web", "--port", first.port)
        assert (taken.returncode, "choose another --port" in taken.stderr) == (1, True)
        assert node.ctl("web", "--port", "65536").returncode == 2
        with Web(node, "--timeout", 3600) as web, socket.socket() as waiting:
            node.suspend()
            waiting.connect(("127.0.0.1", web.port))
            path = f"/overview.json?token={web.token}"
            waiting.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert web.get("/").status == 200
            web.stop(signal.SIGINT)
        node.stop()
    assert node.ctl("web").returncode == 3


@pytest.mark.root
def test_a_user_sees_only_their_own_jobs(scratch):
    with system_node(scratch) as node:
        for uid, name in ((ALICE, "of alice"), (BOB, "of bob")):
            worker_of(node, uid).run(f"job = epochd.join({name!r}); save(job, 0)")
        as_bob = (*as_user(BOB), scratch / "epochctl")
        with Web(node, command=as_bob) as own, Web(node, "--user", BOB) as roots:
            for web in (own, roots):
                overview = web.document("overview")
                assert [job["name"] for job in overview["jobs"]] == ["of bob"]
                assert (overview["total"]["launches"], "alice" in str(overview)) == (1, False)
                assert web.document("job", uid=BOB, name="of bob")["checkpoint_count"] == 1
                assert web.get("/job.json", uid=ALICE, name="of alice").status == 403
        assert run(*as_bob, "--address", node.socket, "web", "--user", ALICE).returncode == 1
        with Web(node) as web:
            assert web.document("overview")["job_count"] == 2


def test_many_jobs_are_cut_and_filtered_and_many_tabs_share_an_answer():
    with scratch_directory("/dev/shm") as scratch, Node(scratch) as node, Web(node) as web:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: node.join(f"job-{number}").close(), range(301)))
        node.join("running")
        node.await_workers(1)
        overview = web.document("overview")
        assert (overview["match_count"], len(overview["jobs"])) == (302, 300)
        assert overview["jobs"][0]["name"] == "running"
        found = web.document("overview", filter="JOB-300")["jobs"]
        assert [job["name"] for job in found] == ["job-300"]

        # The time of a running launch is new in each of the daemon's answers.
        with ThreadPoolExecutor(8) as tabs:
            answers = list(tabs.map(lambda _: web.document("overview", filter="running"), range(8)))
        assert len({answer["total"]["run_seconds"] for answer in answers}) <= 4


def test_the_page_keeps_names_as_text_follows_changes_and_says_when_it_is_old(node):
    name = "<img src=x onerror=alert(1)>\"'&amp;#+%41</script>"
    metric = "<b>loss</b>"
    job = node.join(name, keep=5)
    for epoch, value in enumerate((2.5, math.nan, 0.5)):
        save(job, epoch, metrics={metric: value, "__proto__": 1})
    with Web(node) as web, Browser() as browser:
        browser.open(web.url)
        browser.await_texts(JOBS, [name])
        assert browser.texts(".jobs .badge") == ["one copy"]

        browser.press("/" + TAB + ENTER)
        browser.await_texts("#job h2.name", [name])
        assert sorted(browser.texts(".metric .name")) == [metric, "__proto__"]
        assert sorted(browser.texts(".metric .figure")) == ["0.5", "1"]
        assert len(browser.texts(".not-finite")) == 1
        assert browser.run("return document.querySelectorAll('img, b').length") == 0
        browser.set_width(360)
        for keys, selector in (("", "#job h2.name"), (ESCAPE, JOBS)):
            browser.press(keys)
            browser.await_texts(selector, [name])
            assert browser.run("return document.documentElement.scrollWidth") <= 360
        assert browser.run("return document.querySelector('.jobs').scrollWidth") <= 360 - 2 * 16

        job.close()
        node.stop()
        await_condition(lambda: "What is shown is old" in "".join(browser.texts("#stale")))
        assert browser.texts(JOBS) == [name]
        node.start()
        node.join("new")
        browser.await_texts(JOBS, ["new", name])
        assert browser.texts("#stale") == []

        browser.press("/img")
        browser.await_texts(JOBS, [name])
        fetched = browser.run("return performance.getEntriesByType('resource').map(e => e.name)")
        assert {url.split("/")[2] for url in fetched} == {f"127.0.0.1:{web.port}"}

"""/metrics and /health, and the alert rules that read them."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Cluster, own_address
from harness import (
    BUILD,
    SOURCE,
    TEST_TIMEOUT,
    Node,
    await_condition,
    flip_a_bit,
    hand_over,
    native_environment,
    run,
    save,
    succeed,
    together,
)

import epochd

RULES = SOURCE / "monitoring/alerts.yml"
AWKWARD_NAME = 'secret "x\\"} 1 # é'

needs_prometheus = pytest.mark.skipif(
    not shutil.which("promtool"), reason="Prometheus is not installed"
)


def get(address, path, method="GET", **options):
    with contextlib.closing(
        http.client.HTTPConnection(address, timeout=TEST_TIMEOUT)
    ) as connection:
        connection.request(method, path, **options)
        response = connection.getresponse()
        return response.status, response.read().decode()


def page(node):
    status, text = get(node.metrics, "/metrics")
    assert status == 200
    return text


def samples(node):
    lines = (line.rsplit(" ", 1) for line in page(node).splitlines() if line[0] != "#")
    return {name.removeprefix("epochd_"): float(value) for name, value in lines}


def await_samples(node, **expected):
    seen = {}

    def hold():
        nonlocal seen
        seen = samples(node)
        return seen.items() >= expected.items()

    with contextlib.suppress(AssertionError):
        await_condition(hold)
    assert {name: seen.get(name) for name in expected} == expected
    return seen


def observed(directory, *flags):
    address = own_address()
    node = Node(directory, flags=("--metrics", address, *flags))
    node.metrics = address
    return node


@pytest.fixture
def node(scratch):
    with observed(scratch) as running:
        yield running


def connect(node, source="127.0.0.1"):
    host, port = node.metrics.split(":")
    return socket.create_connection((host, int(port)), TEST_TIMEOUT, (source, 0))


def reply_to(connection, request=b"GET /health HTTP/1.0\r\n\r\n"):
    """Empty if the connection was closed instead."""
    with contextlib.suppress(ConnectionError):
        connection.sendall(request)
        return connection.recv(1024)
    return b""


@needs_prometheus
def test_the_rules_pass_their_tests():
    for command in (("check", "rules", RULES), ("test", "rules", RULES.with_stem("alerts_test"))):
        succeed("promtool", *command)
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert alerts == set(
        re.findall(r"alertname: (\w+)", RULES.with_stem("alerts_test").read_text())
    )


def test_all_that_the_rules_use_is_exported_without_labels(node):
    used = set(re.findall(r"\bepochd_(\w+)", RULES.read_text()))
    assert len(used) > 9
    assert used <= {name.split("{")[0] for name in samples(node)}


@needs_prometheus
def test_the_fullest_page_is_clean_and_documented(scratch):
    with observed(scratch, "--metrics-labels", "jobs") as node:
        save(node.join(AWKWARD_NAME), 0)
        await_samples(node, jobs=1)
        text = page(node)
    result = run("promtool", "check", "metrics", stdin=None, input=text)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    documented = re.findall(r"^\| `(epochd_\w+)", (SOURCE / "docs/monitoring.md").read_text(), re.M)
    assert set(re.findall(r"# TYPE (\w+)", text)) == set(documented)


def test_users_and_jobs_are_named_only_on_request(scratch):
    file = scratch / "epochd.conf"
    file.write_text("")
    with observed(scratch, "--config", file) as node:

        def reload(contents):
            file.write_text(contents)
            node.process.send_signal(signal.SIGHUP)

        save(node.join(AWKWARD_NAME), 0)
        await_samples(node, jobs=1, commits_total=1)
        assert not re.search("secret|uid", page(node))

        reload("metrics-labels = users")
        await_samples(node, **{f'user_connections{{uid="{os.geteuid()}"}}': 1})
        assert "secret" not in page(node)

        reload("metrics-labels = jobs")
        labels = f'{{uid="{os.geteuid()}",job_name={json.dumps(AWKWARD_NAME, ensure_ascii=False)}}}'
        await_samples(node, **{f"job_running{labels}": 1, f"job_copies{labels}": 1})

        reload("metrics-labels = nobody")
        await_samples(node, config_last_reload_successful=0)
        reload("")
        await_samples(node, config_last_reload_successful=1)
        assert not re.search("secret|uid", page(node))


def test_only_so_many_jobs_are_named_and_running_ones_first(scratch):
    with observed(scratch, "--metrics-labels", "jobs") as node:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda number: node.fill([0], name=f"ended {number}"), range(258)))
        node.join("last by name")
        seen = await_samples(node, jobs=259, unlabelled_jobs=3)
    running = {name: value for name, value in seen.items() if name.startswith("job_running")}
    assert len(running) == 256
    assert running[f'job_running{{uid="{os.geteuid()}",job_name="last by name"}}'] == 1


def test_saves_move_the_metrics(node):
    jobs = node.join_all(2)
    await_condition(lambda: samples(node)["longest_unsaved_seconds"] > 0.2)
    node.hold_disk()
    before = time.time()
    together(jobs, lambda job: hand_over(job, 0))
    await_samples(node, workers=2, running_jobs=1, saves_in_flight=1, attempts_total=1)
    node.clear_fault()
    together(jobs, epochd.Job.wait)
    seen = await_samples(node, saves_in_flight=0, commits_total=1)
    assert seen["longest_unsaved_seconds"] <= time.time() - before + 0.01
    assert min(seen["written_bytes_total"], seen["commit_seconds_total"]) > 0
    together(jobs, epochd.Job.close)
    await_samples(node, workers=0, longest_unsaved_seconds=0)


def test_a_full_disk_shows_until_a_save_works(node):
    job = node.join()
    node.set_fault(28, "sync", "chief")
    with pytest.raises(epochd.NoSpace):
        save(job, 0)
    await_samples(node, jobs_failing_to_save=1, **{'failed_saves_total{error="NoSpace"}': 1})
    node.clear_fault()
    save(job, 0)
    await_samples(node, jobs_failing_to_save=0)


def test_the_scrub_finds_damage_and_a_lost_node_leaves_too_few_copies(scratch):
    with Cluster(scratch, 1) as cluster:
        address = own_address()
        beta = cluster.add(
            "--metrics", address, "--scrub-every", "500ms", "--repair-after", "500ms"
        )
        beta.metrics = address
        gamma = cluster.add()
        job = beta.join(copies=3)
        save(job, 0)
        await_samples(beta, jobs=1, jobs_short_of_copies=0, **{'nodes{state="up"}': 3})
        flip_a_bit(beta.path_of(0) / "chief/model")
        seen = await_samples(beta, damaged_parts_total=1, repaired_parts_total=1)
        assert min(seen["scrubbed_bytes_total"], seen["fetched_bytes_total"]) > 0
        gamma.kill()
        await_samples(beta, jobs_short_of_copies=1, **{'nodes{state="down"}': 1})
        gamma.start()
        await_samples(beta, jobs_short_of_copies=0)


def test_health_fails_during_a_stop_and_without_a_catalog_and_names_nothing(node):
    await_condition(lambda: get(node.metrics, "/health") == (200, "ok\n"))
    job = node.join()
    node.hold_disk()
    hand_over(job, 0)
    node.process.terminate()
    await_condition(lambda: get(node.metrics, "/health") == (503, "stopping\n"))
    node.clear_fault()
    node.await_exit(0)
    node.end_workers()

    for file in node.state.glob("catalog*"):
        file.unlink()
    node.start()
    assert node.name in node.report("status")["catalog_problem"]
    refusal = "no job can start or commit here; `epochctl status` says why\n"
    assert get(node.metrics, "/health") == (503, refusal)
    assert samples(node)["healthy"] == 0


def test_other_requests_are_refused(node):
    assert get(node.metrics, "/metrics?x=1", "HEAD") == (200, "")
    assert get(node.metrics, "/../catalog") == (404, "epochd serves /metrics and /health\n")
    assert get(node.metrics, "/metrics", "POST", headers={"Content-Length": 1 << 40})[0] == 405
    with connect(node) as connection:
        oversized = b"GET /metrics HTTP/1.0\r\nX: " + b"x" * 20000 + b"\r\n\r\n"
        assert b" 200 " not in reply_to(connection, oversized)
    with connect(node) as connection:
        assert b" 200 " not in reply_to(connection, b"\x16\x03\x01 not HTTP\r\n\r\n")
    assert samples(node)["workers"] == 0


def test_slow_callers_are_limited_then_dropped_and_hold_up_no_save(node):
    with contextlib.ExitStack() as stack:

        def call(host):
            return stack.enter_context(connect(node, f"127.0.0.{host}"))

        slow = [call(1) for _ in range(8)]
        assert not reply_to(call(1))
        with call(2) as other:
            assert reply_to(other).startswith(b"HTTP/1.1")
            while other.recv(1024):
                pass
        slow += [call(host) for host in range(3, 10) for _ in range(8)]
        assert not reply_to(call(10))
        node.fill([0])

        def is_dropped():
            try:
                slow[-1].send(b"G")
            except ConnectionError:
                return True
            return False

        await_condition(is_dropped)
        assert slow[0].recv(1) == b""
        assert reply_to(call(1)).startswith(b"HTTP/1.1 200")


def test_a_port_in_use_is_named(node, scratch):
    places = ("--state-dir", scratch / "other", "--socket", scratch / "other.sock")
    result = run(BUILD / "epochd", *places, "--metrics", node.metrics)
    assert result.returncode == 1
    assert f"cannot listen on {node.metrics} (see --metrics)" in result.stderr


@needs_prometheus
def test_prometheus_raises_the_alerts_of_a_real_daemon(scratch):
    """The rules are as installed, less their waiting, and with a second for the stale hour."""
    hasty = re.sub(r" +for: .*\n", "", RULES.read_text()).replace("> 3600", "> 1")
    (scratch / "rules.yml").write_text(hasty)
    flags = ("--disk-reserve", "99%", "--stall-after", "500ms", "--metrics-labels", "jobs")
    with observed(scratch, *flags) as node, contextlib.ExitStack() as stack:
        scrape = {"job_name": "epochd", "static_configs": [{"targets": [node.metrics]}]}
        often = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
        settings = {"global": often, "rule_files": ["rules.yml"], "scrape_configs": [scrape]}
        (scratch / "prometheus.yml").write_text(json.dumps(settings))
        web = own_address()
        options = ("--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error")
        prometheus = subprocess.Popen(
            ["prometheus", *options, f"--web.listen-address={web}"],
            cwd=scratch,
            env=native_environment(),
        )
        stack.enter_context(prometheus)
        stack.callback(prometheus.kill)

        def query(expression, label):
            with contextlib.suppress(ConnectionError):
                status, text = get(web, f"/api/v1/query?query={expression}")
                results = json.loads(text)["data"]["result"] if status == 200 else []
                return {result["metric"][label] for result in results}
            return set()

        with pytest.raises(epochd.NoSpace):
            save(node.join(AWKWARD_NAME), 0)
        alerts = ("DiskIsLow", "SavesAreFailing", "BackupIsStale", "RanksAreStalled")
        await_condition(lambda: query("ALERTS", "alertname") == {f"Epochd{a}" for a in alerts})
        assert query("epochd_job_running", "job_name") == {AWKWARD_NAME}
        node.stop()
        await_condition(lambda: query("ALERTS", "alertname") == {"EpochdDown"})

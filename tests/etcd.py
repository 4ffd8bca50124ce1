"""A real etcd of three members, and a relay that can lose its answers."""

import base64
import http.server
import json
import os
import shutil
import signal
import ssl
import subprocess
import threading
import urllib.error
import urllib.request

import pytest
from cluster import own_address
from harness import TEST_TIMEOUT, await_condition, succeed


def make_certificate(directory, name, *options):
    succeed(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-keyout", directory / f"{name}.key", "-out", directory / f"{name}.crt"),
        *options,
    )


class Etcd:
    def __init__(self, directory, *, tls=False, flags=(), server_usage="serverAuth,clientAuth"):
        if not shutil.which("etcd"):
            pytest.skip("this test needs etcd")
        self.directory = directory / "etcd"
        self.directory.mkdir()
        self.addresses = [own_address() for _ in range(3)]
        self.url = "etcd://" + ",".join(self.addresses)
        self.processes = [None] * 3
        self.daemon_flags = ()
        self._peers = [f"http://{own_address()}" for _ in range(3)]
        self._scheme = "https" if tls else "http"
        self._flags = flags
        self._context = None
        self._has_gateway = "clientAuth" in server_usage
        if tls:
            self._demand_certificates(server_usage)

    def _demand_certificates(self, server_usage):
        at = self.directory
        hosts = ",".join(f"IP:{address.split(':')[0]}" for address in self.addresses)
        make_certificate(at, "ca", "-subj", "/CN=authority")
        for name, usage in (("server", server_usage), ("client", "clientAuth")):
            signed = ("-CA", at / "ca.crt", "-CAkey", at / "ca.key")
            signed += ("-addext", f"extendedKeyUsage={usage}")
            make_certificate(
                at, name, *signed, "-subj", f"/CN={name}", "-addext", f"subjectAltName={hosts}"
            )
        self._flags += ("--client-cert-auth", f"--trusted-ca-file={at}/ca.crt")
        self._flags += (f"--cert-file={at}/server.crt", f"--key-file={at}/server.key")
        self.daemon_flags = ("--etcd-ca", at / "ca.crt", "--etcd-cert", at / "client.crt")
        self.daemon_flags += ("--etcd-key", at / "client.key")
        self._context = ssl.create_default_context(cafile=at / "ca.crt")
        self._context.load_cert_chain(at / "client.crt", at / "client.key")

    def __enter__(self):
        for member in range(3):
            self.start(member)
        try:
            await_condition(self.leader if self._has_gateway else self._has_started)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _has_started(self):
        return (self.directory / "log").read_text().count("serving client requests") >= 3

    def __exit__(self, *exception):
        for member in range(3):
            self.kill(member)

    def start(self, member):
        client = f"{self._scheme}://{self.addresses[member]}"
        cluster = ",".join(f"{index}={peer}" for index, peer in enumerate(self._peers))
        with (self.directory / "log").open("a") as log:
            self.processes[member] = subprocess.Popen(
                [
                    *("etcd", f"--name={member}", f"--data-dir={self.directory}/{member}"),
                    *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
                    f"--listen-peer-urls={self._peers[member]}",
                    f"--initial-advertise-peer-urls={self._peers[member]}",
                    *(f"--initial-cluster={cluster}", *self._flags),
                ],
                env={"PATH": os.environ["PATH"]},
                stderr=log,
            )

    def kill(self, member):
        if self.processes[member]:
            self.processes[member].kill()
            self.processes[member].wait()
        self.processes[member] = None

    def freeze(self, member):
        self.processes[member].send_signal(signal.SIGSTOP)

    def call(self, method, member=0, **request):
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._context)
        )
        url = f"{self._scheme}://{self.addresses[member]}/v3/{method}"
        with opener.open(url, json.dumps(request).encode(), TEST_TIMEOUT) as reply:
            return json.load(reply)

    def leader(self):
        """A list of the leader's index, once all running members answer and there is one."""
        try:
            running = [member for member in range(3) if self.processes[member]]
            states = {member: self.call("maintenance/status", member) for member in running}
        except OSError:
            return []
        return [
            m for m, state in states.items() if state.get("leader") == state["header"]["member_id"]
        ]

    def list_keys(self):
        everything = base64.b64encode(b"\0").decode()
        found = self.call("kv/range", key=everything, range_end=everything, keys_only=True)
        return [base64.b64decode(item["key"]).decode() for item in found["kvs"]]

    def compact(self):
        revision = self.call("maintenance/status")["header"]["revision"]
        self.call("kv/compaction", revision=revision, physical=True)


class Relay(http.server.ThreadingHTTPServer):
    """Stands before the first member, as a proxy would, and has no watches."""

    def __init__(self, etcd):
        address = own_address()
        host, port = address.split(":")
        super().__init__((host, int(port)), RelayHandler)
        self.etcd = etcd
        self.url = f"etcd://{address}"
        self.loses_next_change = False
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class RelayHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        method = self.path.removeprefix("/v3/")
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            body = {} if method == "watch" else self.server.etcd.call(method, **request)
            status, answer = 200, json.dumps(body).encode()
        except urllib.error.HTTPError as refusal:
            status, answer = refusal.code, refusal.read()
        if method == "kv/txn" and self.server.loses_next_change:
            self.server.loses_next_change = False
            self.close_connection = True
            return
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

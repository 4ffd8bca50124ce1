"""The manylinux wheel, as an ordinary user installs it in a root that has only Python."""

import contextlib
import json
import platform
import re
import shlex
import shutil
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import own_address
from etcd import make_certificate
from harness import SOURCE, await_condition, scratch_directory
from machine import Container, succeed
from s3 import BUCKET, Minio, Proxy

pytestmark = pytest.mark.root

DEBIAN_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
GLIBC = r"ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util|nss_\w+)\.so\.\d"
SAVE = "with epochd.join('job') as job, job.backup(3) as b: (b.path / 'model').write_text('saved')"
RESTORE = "print((epochd.join('job').restore().path / 'model').read_text())"


class User:
    """Alice, with her virtual environment active."""

    def __init__(self, container):
        self.container = container

    def attempt(self, script, **environment):
        return self.container.attempt(f". venv/bin/activate; {script}", "alice", **environment)

    def run(self, script, **environment):
        result = self.attempt(script, **environment)
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def python(self, code, **environment):
        return self.run(f"python -c {shlex.quote('import epochd' + chr(10) + code)}", **environment)

    def status(self, **environment):
        return json.loads(self.run("epochctl status --json", **environment))

    def stop_daemon(self, **environment):
        pid = self.status(**environment)["pid"]
        self.run(f"kill {pid}")
        await_condition(lambda: self.attempt(f"kill -0 {pid}").returncode != 0)

    @contextlib.contextmanager
    def daemon(self, flags, **environment):
        """With an empty store. Gives the variable that leads to it."""
        place = self.run("mktemp --directory --tmpdir=$HOME")
        address = {"EPOCHD_ADDRESS": f"{place}/socket"}
        command = f"epochd --state-dir {place}/state --socket {place}/socket {flags}"
        with ThreadPoolExecutor() as pool:
            running = pool.submit(self.run, command, **environment)
            try:
                await_condition(
                    lambda: (
                        running.done() or not self.attempt("epochctl ping", **address).returncode
                    )
                )
                yield address
            finally:
                if not running.done():
                    self.stop_daemon(**address)
                running.result()


@pytest.fixture(scope="module")
def alice(roots, wheel):
    root = roots.result() / "python"
    for file in wheel, SOURCE / "tests/packages/train.py":
        shutil.copy(file, root / "opt")
    (frameworks,) = SOURCE.glob("build/venv/lib/python3*/site-packages")
    lent = f"--bind-ro={frameworks.resolve()}:/opt/frameworks"
    with scratch_directory() as disk, Container(root, f"--bind={disk}:/home", lent) as container:
        container.run("python3 -m venv venv", "alice")
        user = User(container)
        user.run(f"pip install --no-index /opt/{wheel.name}")
        yield user


def test_a_pytorch_job_is_killed_and_resumes_with_no_other_step(alice):
    # In the place of `pip install torch`.
    torch = {"PYTHONPATH": "/opt/frameworks", "PYTHONPYCACHEPREFIX": "/tmp/pycache"}
    killed = alice.attempt("python /opt/train.py job 5", **torch)
    assert killed.returncode == 128 + signal.SIGKILL, killed.stderr
    with ThreadPoolExecutor() as pool:
        resumed, unbroken = pool.map(
            lambda job: alice.run(f"python /opt/train.py {job}", **torch).split(), ("job", "other")
        )
    assert (resumed[0], unbroken[0]) == ("5", "0")
    assert resumed[1] == unbroken[1]
    assert alice.status()["state_dir"] == "/home/alice/.local/state/epochd"
    alice.stop_daemon()


def test_the_daemon_takes_only_glibc_from_the_system(alice):
    # As an active conda environment may have it.
    with alice.daemon("", LD_LIBRARY_PATH=f"/usr/lib/{platform.machine()}-linux-gnu") as address:
        maps = alice.run(f"cat /proc/{alice.status(**address)['pid']}/maps")
    loaded = {Path(path) for path in re.findall(r"/\S+\.so\S*", maps)}
    ours = {path for path in loaded if path.match("epochd/_native/lib/*")}
    assert {"libssl.so.3", "libexpat.so.1"} <= {path.name for path in ours}
    assert [path for path in loaded - ours if not re.fullmatch(GLIBC, path.name)] == []


def test_the_library_keeps_to_its_own_openssl(alice):
    """The system's is loaded first, and for all to bind to."""
    alice.run("epochctl keygen key")
    address = own_address()
    with alice.daemon(f"--listen {address} --key-file key"):
        way = {"EPOCHD_ADDRESS": f"tcp://{address}", "EPOCHD_KEY_FILE": "key"}
        trace = {"LD_PRELOAD": "libssl.so.3", "LD_DEBUG": "bindings", "LD_BIND_NOW": "1"}
        code = "import ssl; print(epochd.latest('job')); ssl.create_default_context()"
        assert alice.python(code, LD_DEBUG_OUTPUT="trace", **way, **trace) == "None"
    bound = re.findall(r"file \S+/libepochd.so.0 \[0\] to \S+/(\S+)", alice.run("cat trace.*"))
    others = {name for name in bound if not re.fullmatch(rf"{GLIBC}|libepochd.*", name)}
    assert others == {"libjansson-epochd.so"}


@pytest.mark.parametrize("authorities", [DEBIAN_AUTHORITIES, "/etc/pki/tls/certs/ca-bundle.crt"])
def test_s3_is_reached_by_tls_with_the_systems_authorities(alice, scratch, authorities):
    make_certificate(scratch, "store", "-subj", "/CN=s3", "-addext", "subjectAltName=IP:127.0.0.1")
    for path in DEBIAN_AUTHORITIES, authorities:
        alice.container.path(path).unlink(missing_ok=True)
    file = alice.container.path(authorities)
    file.parent.mkdir(parents=True, exist_ok=True)
    archive = f"--archive s3://{BUCKET}"
    with (
        Minio(scratch) as store,
        Proxy(store, (scratch / "store.crt", scratch / "store.key")) as proxy,
    ):
        variables = proxy.environment | {"HOME": "/home/alice"}
        shutil.copy(DEBIAN_AUTHORITIES, file)
        refused = alice.attempt(f"epochd --state-dir s --socket s.sock {archive}", **variables)
        assert "certificate" in refused.stderr
        assert not proxy.requests

        shutil.copy(scratch / "store.crt", file)
        with alice.daemon(archive, **variables) as address:
            alice.python(SAVE, **address)
        with alice.daemon(archive, **variables) as address:
            assert alice.python(RESTORE, **address) == "saved"


def test_no_file_names_the_directory_that_it_was_built_with(wheel):
    """Whoever could make it on a user's machine would choose the settings of OpenSSL."""
    with zipfile.ZipFile(wheel) as archive:
        toolchain = bytes(SOURCE / "build/toolchain")
        assert [name for name in archive.namelist() if toolchain in archive.read(name)] == []


def test_the_tag_is_for_any_python(wheel):
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")


@pytest.fixture
def daemon_imports(wheel, scratch):
    with zipfile.ZipFile(wheel) as archive:
        daemon = archive.extract("epochd/_native/epochd", scratch)
    return set(re.findall(r" U (\w+)", succeed("nm", "--dynamic", daemon)))


def test_checksums_choose_their_vector_code_where_xxhash_can(daemon_imports):
    assert ("XXH3_128bits_update_dispatch" in daemon_imports) == (platform.machine() == "x86_64")


def test_the_daemon_shares_one_openssl_with_libcurl(daemon_imports):
    assert {"SSL_new", "HMAC"} <= daemon_imports


def test_all_that_is_bundled_has_its_notice(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shared = {Path(name).name for name in archive.namelist() if "/_native/lib/" in name}
        sections = archive.read("epochd/_native/NOTICES").decode().split("\nCovers: ")[1:]
    notices = {name: text for text in sections for name in text.partition("\n")[0].split()}
    linked_in = {"libcrypto.a", "libinih.a", "libprotobuf-c.a", "libprotobuf-nanopb.a", "uthash.h"}
    assert shared | linked_in <= notices.keys()
    assert {name for name, text in notices.items() if "copyright" not in text.lower()} == {
        "libsqlite3.so.0"
    }
    assert "Apache License" in notices["libcrypto.a"]
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices["libsystemd.so.0"]

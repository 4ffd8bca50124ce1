"""A real Kubernetes. Its control plane and its first node share the caller's network."""

import contextlib
import json
import os
import secrets
import subprocess
import time
from pathlib import Path

from harness import run, succeed
from isolation import ip, private_cgroups, private_network
from tools import CHART, CONDA, DEBIAN, HELM

FIRST_ADDRESS = "10.74.0.1"
SECOND_ADDRESS = "10.74.0.2"
# Never reached unless a test is failing. Kubernetes itself pauses for tens of seconds.
TIMEOUT = 300

CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{directory}/cni" }}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # How full this machine's disk is must evict no pod and remove no image.
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
}


def eventually(condition):
    """As await_condition(), but slower, since each look starts a kubectl."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.25)
    return result


def has_condition(item, kind):
    conditions = item["status"].get("conditions", ())
    return any((each["type"], each["status"]) == (kind, "True") for each in conditions)


@contextlib.contextmanager
def running(log, *command):
    with log.open("w") as output:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *map(str, command)],
            env={"PATH": os.environ["PATH"]},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Kubernetes:
    def __init__(self, directory, images):
        self.directory = directory
        self._images = images
        self._environment = {"KUBECONFIG": str(directory / "kubeconfig"), "HOME": str(directory)}
        self._resources = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            ip(f"link add lan up type bridge\naddress add {FIRST_ADDRESS}/24 dev lan")
            self._start_control_plane()
            self._first = self._resources.enter_context(self._node("first", FIRST_ADDRESS))
            self._await_node("first", self._first)
            eventually(lambda: self.get("serviceaccounts"))
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        self._resources.close()

    def _start(self, program, *arguments):
        log = self.directory / f"{program.name}.log"
        return self._resources.enter_context(running(log, program, *arguments))

    def _start_control_plane(self):
        at = self.directory
        token = secrets.token_hex()
        (at / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        succeed("openssl", "genrsa", "-out", at / "accounts.key")
        server = {
            "server": f"https://{FIRST_ADDRESS}:6443",
            "certificate-authority": f"{at}/apiserver.crt",
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (at / "kubeconfig").write_text(json.dumps(config))

        self._start(DEBIAN / "bin/etcd", f"--data-dir={at}/etcd")
        api = self._start(
            CONDA / "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={FIRST_ADDRESS}"),
            *(f"--cert-dir={at}", f"--token-auth-file={at}/tokens", "--authorization-mode=RBAC"),
            *("--service-account-issuer=test", f"--service-account-key-file={at}/accounts.key"),
            f"--service-account-signing-key-file={at}/accounts.key",
            "--service-cluster-ip-range=10.75.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
        )

        def is_ready():
            assert api.poll() is None, (at / "kube-apiserver.log").read_text()
            return self.attempt("get", "--raw=/readyz").returncode == 0

        eventually(is_ready)
        options = (f"--kubeconfig={at}/kubeconfig", "--leader-elect=false", "--secure-port=0")
        # It would make this directory below /usr.
        plugins = f"--flex-volume-plugin-dir={at}/plugins"
        self._start(CONDA / "kube-controller-manager", *options, plugins)
        self._start(CONDA / "kube-scheduler", *options)

    @contextlib.contextmanager
    def _node(self, name, address):
        at = self.directory / name
        (at / "cni").mkdir(parents=True)
        addresses = {"type": "host-local", "subnet": "10.76.0.0/24"}
        pods = {"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipam": addresses}
        (at / "cni/pods.conf").write_text(json.dumps(pods))
        (at / "containerd.toml").write_text(CONTAINERD.format(directory=at))
        (at / "kubelet.json").write_text(json.dumps(KUBELET))
        (at / "address").write_text(address)
        unshare = ("unshare", "--pid", "--kill-child", "--mount-proc", "--uts", "--ipc", "--cgroup")
        script = (Path(__file__).with_name("node.sh"), name, at, DEBIAN, CONDA / "kubelet")
        with (
            private_cgroups(name) as in_cgroups,
            running(at / "node.log", *in_cgroups, *unshare, *script, *self._images) as process,
        ):
            yield process

    def _await_node(self, name, process):
        def is_ready():
            assert process.poll() is None, "".join(
                log.read_text()[-2000:] for log in (self.directory / name).glob("*.log")
            )
            nodes = self.get("nodes", f"--field-selector=metadata.name={name}")
            return nodes and has_condition(nodes[0], "Ready")

        eventually(is_ready)

    @contextlib.contextmanager
    def second_node(self):
        with contextlib.ExitStack() as resources:
            # Kubernetes itself would take a minute to remove the pods.
            its_pods = ("pods", "--all-namespaces", "--field-selector=spec.nodeName=second")
            resources.callback(self.kubectl, "delete", *its_pods, "--force")
            resources.callback(self.kubectl, "delete", "node", "second", "--ignore-not-found")
            with private_network() as outer:
                ip(f"link add lan up type veth peer name second netns {outer}")
                ip(f"address add {SECOND_ADDRESS}/24 dev lan")
                node = resources.enter_context(self._node("second", SECOND_ADDRESS))
            ip("link set second up master lan")
            self._await_node("second", node)
            yield

    def signal_container(self, pod, signal):
        """Of a pod that has only one, on the first node."""
        (container,) = pod["status"]["containerStatuses"]
        succeed(
            *("nsenter", f"--target={self._first.pid}", "--mount", "ctr", "--namespace=k8s.io"),
            *("tasks", "kill", f"--signal=SIG{signal}", container["containerID"].split("/")[-1]),
        )

    def state_directory(self, node):
        """The chart's default, as this side sees it."""
        return self.directory / node / "lib/epochd"

    def attempt(self, *arguments, **options):
        return run(CONDA / "kubectl", *arguments, env=self._environment, timeout=TIMEOUT, **options)

    def kubectl(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, f"{result.args}\n{result.stdout}{result.stderr}"
        return result.stdout

    def get(self, kind, *options):
        return json.loads(self.kubectl("get", kind, "--output=json", *options))["items"]

    def helm(self, *arguments, **options):
        return succeed(HELM, *arguments, env=self._environment, timeout=TIMEOUT, **options)

    def install(self, **values):
        """Or upgrade. Returns when the pods are ready."""
        command = ("upgrade", "--install", "epochd", CHART, "--values=-")
        self.helm(*command, stdin=None, input=json.dumps(values))
        self.kubectl("rollout", "status", "daemonset/epochd")

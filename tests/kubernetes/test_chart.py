"""What the chart renders, and what a real daemon makes of that. It needs no Kubernetes."""

import base64
import json
import re

import pytest
import yaml
from cluster import own_address
from harness import BUILD, SOURCE, Node, await_condition, hand_over, run, settings_of, succeed
from tools import CHART, HELM

pytestmark = pytest.mark.skipif(not HELM.exists(), reason="this test needs helm")

HEAD = {"head": "10.0.0.1"}
ETCD = {"etcd": {"endpoints": ["etcd-0.etcd:2379", "[fd00::1]:2379"]}}


def helm(*arguments, **values):
    return run(HELM, *arguments, CHART, "--values=-", stdin=None, input=json.dumps(values))


class Rendered:
    def __init__(self, **values):
        result = helm("template", "epochd", **({"catalog": HEAD} | values))
        assert result.returncode == 0, result.stderr
        self.objects = {item["kind"]: item for item in yaml.safe_load_all(result.stdout)}
        self.template = self.objects["DaemonSet"]["spec"]["template"]
        self.pod = self.template["spec"]
        (self.container,) = self.pod["containers"]

    def check_config(self, scratch, address="10.0.0.1"):
        """Runs the container's command line, as kubelet would expand it."""
        file = scratch / "epochd.conf"
        file.write_text(self.objects["ConfigMap"]["data"]["epochd.conf"])
        line = "\n".join(self.container["args"]).replace(self.mount_of("settings"), str(scratch))
        line = line.replace("$(NODE_NAME)", "gpu1").replace("$(NODE_IP)", address)
        return run(BUILD / "epochd", *line.split("\n"), "--check-config")

    def settings(self, scratch, **options):
        printed = settings_of(self.check_config(scratch, **options))
        return dict(re.findall(r'^(\S+) = "?(.*?)"?$', printed, re.MULTILINE))

    def mount_of(self, volume):
        (path,) = (m["mountPath"] for m in self.container["volumeMounts"] if m["name"] == volume)
        return path

    def volume(self, name):
        (volume,) = (volume for volume in self.pod["volumes"] if volume["name"] == name)
        return volume

    def passes_its_probes(self, node):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            program, *arguments = self.container[probe]["exec"]["command"]
            if run(BUILD / program, *arguments, env={"EPOCHD_ADDRESS": node.socket}).returncode:
                return False
        return True


@pytest.fixture(scope="module")
def default():
    return Rendered()


@pytest.mark.parametrize("catalog", [HEAD, ETCD], ids=["head", "etcd"])
def test_lint_passes(catalog):
    result = helm("lint", "--strict", catalog=catalog)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_chart_and_the_example_are_of_this_release(default):
    version = succeed(BUILD / "epochd", "--version").split()[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["version"] == version
    assert default.container["image"] == f"epochd:{version}"
    example = (SOURCE / "kubernetes/example/job.yaml").read_text()
    assert set(re.findall(r"image: .*:(.*)", example)) == {version}


@pytest.mark.parametrize("address", ["10.0.0.1", "fd00::1"])
def test_the_head_advertises_exactly_what_the_catalog_says(scratch, address):
    settings = Rendered(catalog={"head": address}, port=7000).settings(scratch, address=address)
    assert settings["catalog"] == f"epochd://{settings['advertise']}"
    assert (settings["advertise"], settings["node"]) == (f"[{address}]:7000", "gpu1")


@pytest.mark.parametrize(
    ("tls", "files"),
    [
        ({}, {}),
        ({"tlsSecret": "pem", "clientCertificate": False}, {"etcd-ca": "ca.crt"}),
        (
            {"tlsSecret": "pem"},
            {"etcd-ca": "ca.crt", "etcd-cert": "tls.crt", "etcd-key": "tls.key"},
        ),
    ],
)
def test_etcd_gets_the_files_of_its_secret(scratch, tls, files):
    chart = Rendered(catalog={"etcd": ETCD["etcd"] | tls})
    settings = chart.settings(scratch)
    assert settings["catalog"] == "etcd://etcd-0.etcd:2379,[fd00::1]:2379/epochd"
    given = {key: value for key, value in settings.items() if value != "none"}
    assert {key: value for key, value in given.items() if key.startswith("etcd-")} == {
        key: f"{chart.mount_of('etcd')}/{file}" for key, file in files.items()
    }


def test_an_archive_is_a_bucket_or_a_volume(scratch):
    chart = Rendered(archive={"s3": "s3://bucket/a #1", "s3Secret": "keys"})
    assert chart.settings(scratch)["archive"] == "s3://bucket/a #1"
    assert chart.container["envFrom"] == [{"secretRef": {"name": "keys"}}]

    nfs = {"nfs": {"server": "files", "path": "/epochd"}}
    chart = Rendered(archive={"volume": nfs})
    assert chart.settings(scratch)["archive"] == chart.mount_of("archive")
    assert chart.volume("archive") == {"name": "archive"} | nfs


def test_other_settings_reach_the_daemon_and_restart_its_pods(scratch, default):
    given = {"user-disk": 1 << 40, "scrub-every": False, "disk-reserve": "5%", "repair-after": 1.5}
    chart = Rendered(settings=given, metricsPort=9470)
    settings = chart.settings(scratch)
    assert [settings[key] for key in given] == ["1T", "never", "5%", "1500ms"]
    assert settings["metrics"] == "[10.0.0.1]:9470"
    assert chart.template["metadata"] != default.template["metadata"]


def test_an_unknown_setting_is_left_to_the_daemon(scratch):
    result = Rendered(settings={"user-disc": "1T"}).check_config(scratch)
    assert result.returncode == 2
    assert "did you mean user-disk?" in result.stderr


def test_the_grace_period_covers_the_stop(scratch):
    chart = Rendered(stopTimeoutSeconds=600)
    assert chart.settings(scratch)["stop-timeout"] == "10min"
    assert chart.pod["terminationGracePeriodSeconds"] > 600


def test_other_directories_have_the_same_path_in_the_pod_and_on_the_node(scratch):
    chart = Rendered(stateDir="/nvme/epochd", socketDir="/run/other", createStateDir=False)
    settings = chart.settings(scratch)
    assert settings["state-dir"] == chart.mount_of("state") == "/nvme/epochd"
    assert chart.volume("state")["hostPath"] == {"path": "/nvme/epochd", "type": "Directory"}
    assert chart.mount_of("socket") == chart.volume("socket")["hostPath"]["path"] == "/run/other"
    assert settings["socket"] == "/run/other/epochd.sock"
    assert {"name": "EPOCHD_ADDRESS", "value": settings["socket"]} in chart.container["env"]


def test_the_values_for_the_pod_reach_it():
    pod = {
        "nodeSelector": {"pool": "gpu"},
        "affinity": {"nodeAffinity": {}},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
        "imagePullSecrets": [{"name": "pull"}],
    }
    variable = {"name": "AWS_CA_BUNDLE", "value": "/ca/ca.crt"}
    chart = Rendered(
        **pod,
        env=[variable],
        volumes=[{"name": "ca", "configMap": {"name": "ca"}}],
        volumeMounts=[{"name": "ca", "mountPath": "/ca"}],
        supplementalGroups=[1234567],
        podLabels={"team": "a"},
        podAnnotations={"scrape": "true"},
        serviceAccountAnnotations={"role": "archiver"},
        maxUnavailable="100%",
    )
    assert {key: chart.pod[key] for key in pod} == pod
    assert variable in chart.container["env"]
    assert (chart.volume("ca")["configMap"], chart.mount_of("ca")) == ({"name": "ca"}, "/ca")
    assert chart.pod["securityContext"]["supplementalGroups"] == [1234567]
    assert chart.template["metadata"]["labels"]["team"] == "a"
    assert chart.template["metadata"]["annotations"]["scrape"] == "true"
    assert chart.objects["ServiceAccount"]["metadata"]["annotations"] == {"role": "archiver"}
    strategy = chart.objects["DaemonSet"]["spec"]["updateStrategy"]
    assert strategy["rollingUpdate"]["maxUnavailable"] == "100%"


def test_each_install_makes_a_key_of_its_own(scratch, default):
    first, second = (chart.objects["Secret"]["data"] for chart in (default, Rendered()))
    assert first != second
    key = scratch / "cluster.key"
    key.write_bytes(base64.b64decode(first["cluster.key"]))
    key.chmod(default.volume("key")["secret"]["defaultMode"])
    succeed(BUILD / "epochctl", "keygen", scratch / "user.key", "--user=1000", "--key-file", key)


def test_no_key_is_made_if_one_is_given():
    chart = Rendered(keySecret="mine")
    assert "Secret" not in chart.objects
    assert chart.volume("key")["secret"]["secretName"] == "mine"


def test_the_pod_has_the_capabilities_of_the_systemd_unit(default):
    unit = (SOURCE / "systemd/system/epochd.service.in").read_text()
    (line,) = re.findall("^CapabilityBoundingSet=(.*)", unit, re.MULTILINE)
    wanted = {"drop": ["ALL"], "add": line.replace("CAP_", "").split()}
    assert default.container["securityContext"]["capabilities"] == wanted


@pytest.mark.parametrize("scheme", ["epochd://", "etcd://"])
def test_the_probes_pass_for_a_daemon_that_starts_without_its_catalog(scratch, default, scheme):
    succeed(BUILD / "epochctl", "keygen", scratch / "key")
    cluster = ("--listen", own_address(), "--key-file", scratch / "key", "--failure-timeout=500ms")
    with Node(scratch, flags=(*cluster, "--catalog", scheme + own_address())) as node:
        assert node.report("status")["catalog_problem"]
        assert default.passes_its_probes(node)


def test_the_probes_pass_with_a_stuck_disk_and_no_archive_but_not_with_no_daemon(scratch, default):
    archive = scratch / "archive"
    archive.mkdir()
    with Node(scratch, flags=("--archive", archive, "--failure-timeout=500ms")) as node:
        job = node.join()
        archive.rename(scratch / "away")
        node.hold_disk()
        hand_over(job, 0)
        await_condition(lambda: node.report("status")["disk_problem"])
        await_condition(lambda: node.report("status")["archive_problem"])
        assert default.passes_its_probes(node)
        (scratch / "away").rename(archive)
    assert not default.passes_its_probes(node)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"catalog": {}}, "there is no catalog"),
        ({"catalog": HEAD | ETCD}, "both set"),
        ({"catalog": {"head": "gpu1"}}, "give the node's INTERNAL-IP"),
        ({"catalog": {"head": "10.0.0.1:7470"}}, "with no port"),
        ({"catalog": HEAD | {"etcd": {"tlsSecret": "pem"}}}, "on a head node"),
        ({"catalog": {"etcd": {"endpoints": ["https://etcd:2379"]}}}, "/catalog/etcd/endpoints"),
        ({"settings": {"catalog": "embedded"}}, "set catalog.head"),
        ({"settings": {"Catalog": "embedded"}}, "Catalog"),
        ({"settings": {"stop-timeout": "1h"}}, "set stopTimeoutSeconds"),
        ({"settings": {"domain": "a\ncatalog = embedded"}}, "/settings/domain"),
        ({"archive": {"s3": "bucket"}}, "/archive/s3"),
        ({"archive": {"s3Secret": "keys"}}, "nothing would be archived"),
        ({"archive": {"s3": "s3://bucket", "volume": {"nfs": {}}}}, "both set"),
        ({"archive": {"volume": {"emptyDir": {}}}}, "that all nodes share"),
        ({"archve": {"s3": "s3://bucket"}}, "archve"),
        ({"stateDir": "state"}, "/stateDir"),
        ({"socketDir": "/run"}, "/socketDir"),
        ({"socketDir": "/var/lib/epochd"}, "are the same"),
        ({"metricsPort": 7470}, "are the same"),
        ({"stopTimeoutSeconds": "1min"}, "/stopTimeoutSeconds"),
        ({"maxUnavailable": 0}, "/maxUnavailable"),
    ],
    ids=str,
)
def test_a_bad_value_is_refused(values, words):
    result = helm("template", "epochd", **({"catalog": HEAD} | values))
    assert result.returncode != 0
    assert words in result.stderr

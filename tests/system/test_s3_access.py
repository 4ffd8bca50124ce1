"""Reaching an object store: addresses, keys, certificates and clocks."""

import json
import re
import urllib.parse
from pathlib import Path

import pytest
from etcd import make_certificate
from harness import BUILD, Node, run
from s3 import (
    BUCKET,
    KEY_ID,
    SECRET,
    Minio,
    Proxy,
    Server,
    environment_for,
    error_reply,
)

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("s3")) as running:
        yield running


def node_with(scratch, url, *flags, bucket=BUCKET, **changes):
    archive = ("--archive", f"s3://{bucket}/{scratch.name}", "--log-level", "debug")
    node = Node(scratch, flags=(*archive, *flags))
    node.environment = environment_for(url, **changes)
    return node


def assert_round_trip(node):
    with node:
        node.fill([1])
        node.stop()
        node.wipe()
        node.start()
        assert node.restored() == 1


def refusal_of(node):
    assert not node.try_to_start()
    assert SECRET not in node.log
    return node.log


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("s3://", "no bucket's name"),
        ("s3://Has_Capitals/x", "no bucket's name"),
        ("s3://localhost:9000/bucket", "AWS_ENDPOINT_URL"),
        ("s3:/bucket/x", "s3://BUCKET/PREFIX"),
        ("https://bucket.example/x", "s3://BUCKET/PREFIX"),
        ("gs://bucket/x", "s3://BUCKET/PREFIX"),
        ("s3://bucket/a/../b", "component"),
        ("s3://bucket/" + "p" * 201, "the limit is 200"),
        (f"s3://{KEY_ID}:{SECRET}@bucket/x", "AWS_SECRET_ACCESS_KEY"),
    ],
)
def test_a_bad_address_is_refused(scratch, address, cause):
    result = run(BUILD / "epochd", "--archive", address, "--check-config", cwd=scratch)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert SECRET not in result.stderr


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bucket": "no-such-bucket"}, "NoSuchBucket"),
        ({"AWS_SECRET_ACCESS_KEY": SECRET + "0"}, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "nobody"}, "InvalidAccessKeyId"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "no secret access key"),
        (NO_KEYS, "there are no keys"),
        ({"AWS_PROFILE": "typo"}, 'AWS_PROFILE is "typo"'),
        ({"AWS_ENDPOINT_URL": "localhost:9000"}, "https://HOST"),
        ({"AWS_REGION": "eu west"}, "region"),
    ],
)
def test_a_bad_bucket_or_key_is_an_error_at_start(scratch, store, changes, cause):
    assert cause in refusal_of(node_with(scratch, store.url, **changes))


def test_an_endpoint_with_a_bucket_or_the_wrong_scheme_is_an_error_at_start(scratch, store):
    assert "leave the bucket out" in refusal_of(node_with(scratch, f"{store.url}/{BUCKET}"))
    assert "does not speak TLS" in refusal_of(node_with(scratch, f"https://{store.address}"))


def test_once_it_has_worked_a_bad_key_stops_only_the_archiving(scratch, store):
    with node_with(scratch, store.url) as node:
        node.fill([1])
        node.environment["AWS_ACCESS_KEY_ID"] = "revoked"
        node.restart()
        assert node.restored() == 1
        assert "InvalidAccessKeyId" in node.report("status")["archive_problem"]


def test_secrets_are_shown_nowhere(scratch, store):
    keys = store.temporary_keys()
    node = node_with(
        scratch,
        store.url,
        AWS_ACCESS_KEY_ID=keys["AccessKeyId"],
        AWS_SECRET_ACCESS_KEY=keys["SecretAccessKey"],
        AWS_SESSION_TOKEN=keys["SessionToken"],
    )
    assert_round_trip(node)
    with node:
        shown = Path(f"/proc/{node.process.pid}/cmdline").read_text()
        shown += "".join(node.ctl(command, "--json").stdout for command in ("status", "nodes"))
    shown += run(BUILD / "epochd", *node.flags, "--check-config", env=node.environment).stdout
    shown += "".join(p.read_text("latin-1") for p in scratch.rglob("*") if p.is_file())
    assert "archived checkpoint" in shown
    assert keys["SecretAccessKey"] not in shown
    assert keys["SessionToken"] not in shown


def test_a_profile_as_people_save_it(scratch, store):
    (scratch / ".aws").mkdir()
    (scratch / ".aws/credentials").write_text(
        "\ufeff[default]\r\naws_access_key_id = other\r\naws_secret_access_key = other\r\n\r\n"
        f"# ours\r\n[training]\r\nAWS_ACCESS_KEY_ID={KEY_ID} \r\naws_secret_access_key =\t{SECRET}"
    )
    (scratch / ".aws/config").write_text(
        f"[profile training]\ns3 =\n  max_concurrent_requests = 20\nendpoint_url = {store.url}/\n"
    )
    assert_round_trip(node_with(scratch, None, HOME=scratch, AWS_PROFILE="training", **NO_KEYS))


def test_the_region_is_learnt_from_the_store(scratch, store):
    assert_round_trip(node_with(scratch, store.url, AWS_REGION=None))


def test_a_virtual_host_address(scratch, store):
    with Proxy(store) as proxy:
        url = f"http://localhost:{proxy.server_port}"
        assert_round_trip(node_with(scratch, url, "--s3-addressing", "virtual"))
    assert {headers["Host"].split(":")[0] for *_, headers in proxy.requests} == {
        f"{BUCKET}.localhost"
    }


def test_a_private_authority_is_trusted_only_when_named(scratch, store):
    make_certificate(scratch, "store", "-subj", "/CN=s3", "-addext", "subjectAltName=IP:127.0.0.1")
    with Proxy(store, (scratch / "store.crt", scratch / "store.key")) as proxy:
        assert "AWS_CA_BUNDLE" in refusal_of(node_with(scratch, proxy.url))
        assert not proxy.requests
        assert_round_trip(node_with(scratch, proxy.url, AWS_CA_BUNDLE=scratch / "store.crt"))


def test_a_clock_that_is_wrong_is_allowed_for(scratch, store):
    with Proxy(store) as proxy:
        node = node_with(scratch, proxy.url)
        node.set_clock_ahead()
        assert_round_trip(node)
    assert len({headers["X-Amz-Date"][:4] for *_, headers in proxy.requests}) == 2


def test_a_web_identity_gets_new_keys_when_the_old_have_expired(scratch, store):
    tokens, issued = [], []

    def assume_role(request):
        tokens.append(urllib.parse.parse_qs(request.body.decode())["WebIdentityToken"][0])
        issued.append(store.temporary_keys())
        fields = issued[-1] | {"Expiration": issued[-1]["Expiration"].isoformat()}
        body = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        return 200, {}, f"<Response><Credentials>{body}</Credentials></Response>".encode()

    def expire_first(request):
        is_first = request.headers["x-amz-security-token"] == issued[0]["SessionToken"]
        return error_reply(400, "ExpiredToken") if is_first else None

    (scratch / "token").write_text("first+token\n")
    with Server(assume_role) as sts, Proxy(store) as proxy:
        node = node_with(
            scratch,
            proxy.url,
            AWS_ENDPOINT_URL_STS=sts.url,
            AWS_ROLE_ARN="arn:aws:iam::123456789012:role/training",
            AWS_WEB_IDENTITY_TOKEN_FILE=scratch / "token",
            **NO_KEYS,
        )
        with node:
            job = node.join()
            (scratch / "token").write_text("second")
            proxy.fault = expire_first
            job.close()
            node.fill([1])
        assert tokens == ["first+token", "second"]
        assert "archived checkpoint" in node.log


def test_the_instances_metadata_is_asked_only_with_the_setting(scratch, store):
    def metadata(request):
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            return 200, {}, b"session"
        if request.headers["X-aws-ec2-metadata-token"] != "session":
            return 401, {}, b""
        if not re.search("security-credentials/role$", request.path):
            return 200, {}, b"role"
        keys = store.temporary_keys()
        return 200, {}, json.dumps(keys | {"Token": keys["SessionToken"]}, default=str).encode()

    with Server(metadata) as service:
        changes = NO_KEYS | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": service.url}
        assert "s3-instance-metadata" in refusal_of(node_with(scratch, store.url, **changes))
        assert not service.requests
        assert_round_trip(node_with(scratch, store.url, "--s3-instance-metadata", "on", **changes))

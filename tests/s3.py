"""Real object stores, and a proxy that stands before one and can fail in its place."""

import contextlib
import http.client
import http.server
import os
import shutil
import ssl
import subprocess
import threading

import boto3
import botocore.config
import botocore.exceptions
import pytest
from cluster import own_address
from harness import TEST_TIMEOUT, await_condition, run, succeed

BUCKET = "checkpoints"
# In the form that Garage demands.
KEY_ID = "GK" + "1f" * 12
SECRET = "5ec2e7" + "ab" * 29
REGION = "eu-west-1"


def client_of(service, url, key_id=KEY_ID, secret=SECRET):
    config = botocore.config.Config(
        proxies={}, retries={"total_max_attempts": 1}, s3={"addressing_style": "path"}
    )
    session = boto3.Session(key_id, secret, region_name=REGION)
    return session.client(service, endpoint_url=url, config=config)


def environment_for(url, **changes):
    """A change to None leaves that variable out."""
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "HOME": "/nonexistent",
        "no_proxy": "*",
    }
    return {name: str(value) for name, value in (variables | changes).items() if value is not None}


class ObjectStore:
    """It has one empty bucket."""

    program = None

    def __init__(self, directory):
        if not shutil.which(self.program):
            pytest.skip(f"this test needs {self.program}")
        self.directory = directory / self.program
        self.directory.mkdir()
        self.address = own_address()
        self.url = f"http://{self.address}"
        self.environment = environment_for(self.url)
        self.client = client_of("s3", self.url)
        self.process = None

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            self.make_bucket()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        self.kill()

    def launch(self, *arguments, **environment):
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                [self.program, *map(str, arguments)],
                env={"PATH": os.environ["PATH"], "HOME": str(self.directory)} | environment,
                stdout=log,
                stderr=log,
            )

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def list(self, prefix=""):
        """Each object's key, with what changes when it is written."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return {
            item["Key"]: (item["ETag"], item["LastModified"])
            for page in pages
            for item in page.get("Contents", ())
        }

    def get(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def put(self, key, data):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=data)

    def open_uploads(self, key):
        return self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=key).get("Uploads", [])


class Minio(ObjectStore):
    program = "minio"

    def start(self):
        self.launch(
            *("server", "--address", self.address, self.directory / "data"),
            MINIO_ROOT_USER=KEY_ID,
            MINIO_ROOT_PASSWORD=SECRET,
            MINIO_SITE_REGION=REGION,
            MINIO_DOMAIN="localhost",
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            MINIO_CALLHOME_ENABLE="off",
            # Otherwise it refuses a directory on the root file system.
            MINIO_CI_CD="on",
        )
        await_condition(self.answers)

    def answers(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        with contextlib.suppress(
            botocore.exceptions.BotoCoreError, self.client.exceptions.ClientError
        ):
            return self.client.list_buckets()
        return None

    def make_bucket(self):
        self.client.create_bucket(Bucket=BUCKET)

    def temporary_keys(self):
        role = {"RoleArn": "arn:aws:iam::123456789012:role/any", "RoleSessionName": "test"}
        return client_of("sts", self.url).assume_role(**role)["Credentials"]


class Garage(ObjectStore):
    """It ignores conditions on writes."""

    program = "garage"

    def start(self):
        config = self.directory / "garage.toml"
        config.write_text(
            f"""
            metadata_dir = "{self.directory}/meta"
            data_dir = "{self.directory}/data"
            db_engine = "sqlite"
            replication_factor = 1
            rpc_bind_addr = "{(rpc := own_address())}"
            rpc_public_addr = "{rpc}"
            rpc_secret = "{SECRET}"
            [s3_api]
            s3_region = "{REGION}"
            api_bind_addr = "{self.address}"
            """
        )
        self.command = (self.program, "--config", config)
        self.launch(*self.command[1:], "server")
        await_condition(lambda: run(*self.command, "status").returncode == 0)

    def make_bucket(self):
        node = succeed(*self.command, "node", "id", "--quiet").split("@")[0]
        succeed(*self.command, "layout", "assign", "--zone=one", "--capacity=10G", node)
        succeed(*self.command, "layout", "apply", "--version=1")
        succeed(*self.command, "key", "import", "--yes", KEY_ID, SECRET)
        succeed(*self.command, "bucket", "create", BUCKET)
        succeed(*self.command, "bucket", "allow", "--read", "--write", BUCKET, "--key", KEY_ID)


def error_reply(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()


# What a fault may give in place of a reply.
DROP = object()


class Server(http.server.ThreadingHTTPServer):
    """`answer` gets each request, with its `body`, and gives a status, headers and a body."""

    request_queue_size = 128

    def __init__(self, answer, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.requests = []
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Daemons are killed in the middle of requests."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        reply = self.server.answer(self)
        if reply is DROP:
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response_only(status)
        defaults = {"Date": self.date_time_string(), "Content-Length": len(body)}
        for name, value in (defaults | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = int(headers.get("Content-Length", 0)) > len(body)

    do_GET = do_PUT = do_POST = do_DELETE = respond


class Proxy(Server):
    """`fault` gets each request first. If it gives None, the store answers."""

    def __init__(self, store, certificate=None):
        self.store = store
        self.fault = lambda request: None
        self.released = threading.Event()
        super().__init__(lambda request: self.fault(request) or self.forward(request), certificate)
        self.environment = environment_for(self.url)

    def __exit__(self, *exception):
        self.released.set()
        super().__exit__(*exception)

    def hang(self):
        """Until `released` is set."""
        self.released.wait()
        return DROP

    def forward(self, request):
        connection = http.client.HTTPConnection(self.store.address, timeout=TEST_TIMEOUT)
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        with contextlib.closing(connection):
            connection.request(request.command, request.path, request.body, headers)
            reply = connection.getresponse()
            kept = {
                name: value for name, value in reply.getheaders() if name != "Transfer-Encoding"
            }
            return reply.status, kept, reply.read()

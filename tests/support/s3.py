"""A real S3 server (SeaweedFS) on loopback, behind the proxy of `s3_proxy`.

In a test: `from tests.support.s3 import s3, s3_server  # noqa: F401`, then use `s3.url`, `s3.put_folder` and
`s3.proxy`. In a benchmark: `with running_s3() as server, server.client() as s3:`.
"""

import contextlib
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from avfeed._storage import clients, forget_remote
from tests.support.needs import INSTALL_DEV
from tests.support.s3_proxy import running_proxy

BUCKET = "corpus"
ACCESS_KEY = "AKIATESTONLYKEY00001"
SECRET_KEY = "test-only/secret+0123456789"


def find_weed():
    return shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[2] / ".tools" / "bin")


def why_no_s3():
    """Why the server cannot be used here, or None."""
    if not importlib.util.find_spec("obstore"):
        return f"obstore is not installed; {INSTALL_DEV}"
    if not find_weed():
        return "SeaweedFS (an S3 server) is not installed; run `micromamba create -p ./.tools -c conda-forge seaweedfs`"
    return None


class Server:
    def __init__(self, port, proxy):
        from obstore.store import S3Store

        self.proxy = proxy
        self.store = S3Store(
            BUCKET,
            endpoint=f"http://127.0.0.1:{port}",
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        self.env = {
            "AWS_ENDPOINT_URL": proxy.endpoint,
            "AWS_METADATA_ENDPOINT": proxy.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    @contextlib.contextmanager
    def client(self):
        """Point this process at the proxy, with nothing fetched yet, and yield a new, empty prefix."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        self.proxy.reset()
        forget_remote()
        with mock.patch.dict(os.environ, env | self.env, clear=True):
            yield Prefix(self)


class Prefix:
    """A place in the bucket. Uploads go around the proxy."""

    def __init__(self, server):
        self.server, self.proxy = server, server.proxy
        self.key = uuid.uuid4().hex
        self.url = f"s3://{BUCKET}/{self.key}"

    def put(self, name, data):
        """Upload bytes or a `Path`, and return the address."""
        self.server.store.put(f"{self.key}/{name}", data)
        return f"{self.url}/{name}"

    def put_folder(self, folder, name="folder"):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{name}/{path.relative_to(folder).as_posix()}", path)
        return f"{self.url}/{name}"


@contextlib.contextmanager
def running_s3():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, open(f"{folder}/log", "w") as log:
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        identity = {"name": "tests", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]}
        identities = [identity | {"actions": ["Admin"]}, {"name": "anonymous", "actions": [f"Read:{BUCKET}"]}]
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",  # Or it waits for an election.
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [find_weed(), "server", *(f"-{name}={value}" for name, value in options.items())]
        # A new master waits 15 seconds before it makes a second volume, and holds uploads meanwhile.
        env = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1", "WEED_MASTER_VOLUME_GROWTH_COPY_OTHER": "1"}
        weed = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
        try:
            with running_proxy(ports["s3.port"]) as proxy:
                server = Server(ports["s3.port"], proxy)
                _wait_until_writable(server, weed, folder)
                yield server
        finally:
            weed.kill()
            weed.wait()
            for part in ("master", "volume", "filer", "s3"):
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def _wait_until_writable(server, weed, folder):
    from obstore.exceptions import BaseError

    deadline = time.monotonic() + 120
    while weed.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(BaseError, OSError):
            server.store.put("ready", b"yes")  # The first upload makes the bucket.
            server.store.put("warm/up", b"yes")  # The next takes some seconds, which no measurement should include.
            return
        time.sleep(0.2)
    raise RuntimeError("SeaweedFS did not start:\n" + Path(folder, "log").read_text()[-3000:])


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


_shared = contextlib.ExitStack()
_servers = []


@pytest.fixture(scope="session")
def s3_server():
    """One server for the whole run, however many modules import this fixture."""
    if reason := why_no_s3():
        pytest.skip(reason)
    with _shared:
        if not _servers:
            _servers.append(_shared.enter_context(running_s3()))
        yield _servers[0]


def set_read_timeout(monkeypatch, seconds):
    """Set for how long the server may be silent, which otherwise follows from AVFEED_RETRY_SECONDS."""
    real_limits = clients._read_limits

    def limits():
        options = real_limits()
        assert "read_timeout" in options["client_options"]
        options["client_options"]["read_timeout"] = timedelta(seconds=seconds)
        return options

    monkeypatch.setattr(clients, "_read_limits", limits)


@pytest.fixture
def s3(s3_server, monkeypatch):
    # How many requests a test sees must not depend on how long it takes, or on how slowly the server answers.
    monkeypatch.setattr("avfeed._storage.remote._TRUST", 3600.0)
    set_read_timeout(monkeypatch, 240)
    with s3_server.client() as prefix:
        yield prefix

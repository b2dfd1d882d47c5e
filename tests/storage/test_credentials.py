# ruff: noqa: F811
"""Where S3's credentials, region and endpoint come from. Every service that issues credentials is the mock."""

import json
import multiprocessing
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from avfeed._base.errors import MissingExtraError, StorageError
from avfeed._storage import aws, exists, failures, read_bytes
from avfeed._storage.clients import client_for
from tests.support.s3_mock import store  # noqa: F401

pytestmark = pytest.mark.slow
ROLE = "arn:aws:iam::123456789012:role/reader"


class Issuer:
    """Answers for STS, a container's agent and instance metadata. Each set of keys replaces the one before."""

    def __init__(self, store):
        self.issued = self.asked = 0
        self.faults, self.store_faults = [], []
        self.lifetime = timedelta(hours=1)
        self.expired = set()
        self.signers = []
        store.hook = self.answer

    def answer(self, request):
        if request.path == "/latest/api/token" or request.path.endswith("/security-credentials/"):
            return request.reply(200, "role")
        if request.path.startswith("/b"):
            self.signers.append(request.signer[0])
            if request.signer[0] in self.expired:
                return request.error(400, "ExpiredToken")
            return self.store_faults and request.error(*self.store_faults.pop())
        self.asked += 1
        if self.faults:
            status, code = self.faults.pop()
            request.close_connection = True
            return not status or request.reply(status, f"<Reply><Error><Code>{code}</Code></Error>hush</Reply>")
        self.issued += 1
        expiry = (datetime.now(timezone.utc) + self.lifetime).strftime("%Y-%m-%dT%H:%M:%SZ")
        keys = {"AccessKeyId": f"key{self.issued}", "SecretAccessKey": "hush", "Expiration": expiry}
        if request.command == "GET":
            return request.reply(200, json.dumps(keys | {"Token": "hush"}))
        fields = "".join(f"<{name}>{text}</{name}>" for name, text in (keys | {"SessionToken": "hush"}).items())
        result = "AssumeRoleWithWebIdentityResult" if b"WebIdentity" in request.body else "AssumeRoleResult"
        return request.reply(200, f"<Reply><{result}><Credentials>{fields}</Credentials></{result}></Reply>")


@pytest.fixture
def issuer(store, monkeypatch):
    from botocore.utils import ContainerMetadataFetcher

    monkeypatch.setattr(ContainerMetadataFetcher, "RETRY_ATTEMPTS", 1)
    monkeypatch.setattr(ContainerMetadataFetcher, "SLEEP_TIME", 0)
    store.objects |= {str(n): b"data" for n in range(40)}
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    return Issuer(store)


@pytest.fixture(params=["container", "web identity", "assumed role", "instance"])
def role(request, store, issuer, tmp_path):
    if request.param == "container":  # with no token file
        os.environ["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{store.url}/credentials"
    elif request.param == "web identity":
        (tmp_path / "token").write_text("a token")
        os.environ.update(AWS_WEB_IDENTITY_TOKEN_FILE=str(tmp_path / "token"), AWS_ROLE_ARN=ROLE)
    elif request.param == "assumed role":
        (tmp_path / "config").write_text(f"[default]\nrole_arn = {ROLE}\nsource_profile = me\n")
        (tmp_path / "credentials").write_text("[me]\naws_access_key_id = mine\naws_secret_access_key = hush\n")
    else:  # with a profile that has only a region
        (tmp_path / "config").write_text("[profile lab]\nregion = eu-west-1\n")
        assert os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"] == os.environ["AWS_METADATA_ENDPOINT"] == store.url
        os.environ.update(AWS_PROFILE="lab", AWS_EC2_METADATA_DISABLED="false")
    return request.param


@pytest.fixture
def pauses(monkeypatch):
    """The cause of each pause. The third gives up."""
    causes = []

    def wait(self, cause):
        causes.append(cause)
        if len(causes) == 3:
            raise StorageError(f"{cause}; gave up")

    monkeypatch.setattr(failures.Backoff, "wait", wait)
    return causes


one_role = pytest.mark.parametrize("role", ["container"], indirect=True)


def read_together(numbers):
    barrier = threading.Barrier(len(numbers))

    def read(number):
        barrier.wait()
        return read_bytes(f"s3://b/{number}")

    with ThreadPoolExecutor(len(numbers)) as pool:
        assert set(pool.map(read, numbers)) == {b"data"}


def test_a_role_is_fetched_once_for_all_threads_and_once_more_when_it_expires(role, issuer):
    read_together(range(8))
    assert issuer.asked == 1
    issuer.expired.add("key1")
    read_together(range(8, 16))
    assert issuer.asked == 2 and issuer.signers.count("key2") == 8


def test_a_throttled_or_absent_credential_service_is_waited_for(role, issuer, pauses):
    issuer.faults += [(400, "Throttling"), (0, "no reply")]
    assert read_bytes("s3://b/0") == b"data"
    assert len(pauses) == 2 and issuer.asked == 3


def test_a_lasting_outage_of_the_credential_service_shows_no_secret(role, issuer, pauses):
    issuer.faults += [(503, "Unavailable")] * 3
    with pytest.raises(StorageError, match=r"credentials.*gave up") as caught:
        read_bytes("s3://b/0")
    assert "hush" not in "".join(traceback.format_exception(caught.value))
    assert read_bytes("s3://b/0") == b"data"


@pytest.mark.parametrize("role", ["container", "assumed role"], indirect=True)
def test_a_refused_role_is_not_waited_for(role, issuer, pauses):
    issuer.faults.append((403, "AccessDenied"))
    with pytest.raises(StorageError, match=r"gives no credentials .*403"):
        read_bytes("s3://b/0")
    assert not pauses


@one_role
def test_a_busy_store_costs_neither_credentials_nor_connections(role, store, issuer, pauses):
    for n, fault in enumerate([(503, "SlowDown"), (400, "Throttling")]):
        issuer.store_faults.append(fault)
        assert read_bytes(f"s3://b/{n}") == b"data"
    assert (len(pauses), issuer.asked) == (2, 1)
    assert store.connections <= 3  # The client drops a connection whose 503 it has not read to the end.


@one_role
def test_missing_objects_in_a_get_only_bucket_cost_no_credentials(role, store, issuer):
    store.may_list = False
    assert [exists(f"s3://b/{name}") for name in ("0", "x", "y")] == [True, False, False]
    assert issuer.asked == 1


@pytest.mark.parametrize("role", ["assumed role"], indirect=True)
def test_keys_are_renewed_before_they_expire_and_outlast_an_outage(role, issuer, monkeypatch, pauses):
    issuer.lifetime = timedelta(minutes=5)
    monkeypatch.setattr(aws, "_CHECK_SECONDS", -1)
    read_bytes("s3://b/0")
    read_bytes("s3://b/1")
    assert issuer.signers[0] != issuer.signers[1]
    issuer.faults += [(503, "Unavailable")] * 9
    assert read_bytes("s3://b/2") == b"data" and not pauses


@one_role
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_while_credentials_are_renewed_gets_its_own(role, issuer):
    with client_for("s3://b").account._lock:
        child = multiprocessing.get_context("fork").Process(target=read_together, args=([0],))
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0 and issuer.signers == ["key2"]


@pytest.mark.parametrize("role", ["assumed role"], indirect=True)
def test_a_source_profile_that_needs_an_mfa_code_does_not_prompt(role, tmp_path):
    with (tmp_path / "config").open("a") as file:
        file.write(f"mfa_serial = phone\n[profile lab]\nrole_arn = {ROLE}\nsource_profile = default\n")
    os.environ["AWS_PROFILE"] = "lab"
    with pytest.raises(StorageError, match="needs an MFA code"):
        read_bytes("s3://b/0")


def test_the_endpoint_and_region_of_a_services_section_are_used(store, tmp_path):
    del os.environ["AWS_ENDPOINT_URL"]
    profile = "[default]\nregion = here-1\nservices = lab\n"
    (tmp_path / "config").write_text(profile)
    with pytest.raises(StorageError, match=r"names a \[services\] section that is absent"):
        client_for("s3://b")
    (tmp_path / "config").write_text(f"{profile}[services lab]\ns3 =\n  endpoint_url = {store.url}\n")
    config = client_for("s3://b").store.config
    assert (config["endpoint"], config["region"]) == (store.url, "here-1")


def test_a_public_bucket_is_read_unsigned_whatever_keys_there_are(store):
    issuer, store.objects["a"] = Issuer(store), b"data"
    os.environ["AWS_SKIP_SIGNATURE"] = "true"
    assert read_bytes("s3://b/a") == b"data" and issuer.signers == [None]


def test_without_botocore_keys_in_the_environment_serve_and_nothing_else_does(store, monkeypatch):
    for name in ["botocore", *(name for name in sys.modules if name.startswith("botocore."))]:
        monkeypatch.setitem(sys.modules, name, None)
    store.objects["a"] = b"data"
    assert read_bytes("s3://b/a") == b"data"
    del os.environ["AWS_ACCESS_KEY_ID"]
    with pytest.raises(MissingExtraError, match="needs botocore"):
        read_bytes("s3://b/other")


def test_botocore_is_not_imported_for_a_web_server(store):
    store.objects["a"] = b"data"
    code = "import sys, avfeed._storage as s; print(s.read_bytes(sys.argv[1]), 'botocore' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, f"{store.url}/b/a"], text=True) == "b'data' False\n"

# ruff: noqa: F811
import json
import multiprocessing
import os
import random
import threading
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow as pa
import pytest

from avfeed._base.errors import MediaError, StorageError
from avfeed._storage import (
    absolute,
    delete,
    exists,
    forget_remote,
    is_folder,
    list_files,
    list_names,
    listing,
    open_blob,
    prefetch,
    prefetch_all,
    range_cache,
    read_bytes,
    remote,
    traffic,
    upload,
    write_bytes,
    writing,
)
from avfeed._storage.range_cache import memory
from tests.storage.archives import FILES, contents, tar_bytes, zip_bytes
from tests.support.clocks import record_waiting_threads, wait_until
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, s3, s3_server, set_read_timeout  # noqa: F401

pytestmark = pytest.mark.slow
DATA = np.random.default_rng(0).bytes(3_000_000)


def asked(s3):
    """The method and range of each request since the last call."""
    log = [(request.method, request.range) for request in s3.proxy.log]
    s3.proxy.log.clear()
    return log


def test_a_prefix_reads_like_a_folder(s3):
    files = FILES | {"odd #?%41+&=.wav": b"odd", "time:1:2": b"colons", "x.zip/a": b"a folder"}
    for name, data in (files | {".hidden": b"x"}).items():
        s3.put(f"d/{name}", data)
    s3.put("d2/other", b"x")
    url = f"{s3.url}/d"
    assert list(contents(url).items()) == sorted(files.items())
    assert list_names(f"{url}/clip/") == ["000.jpg", "001.jpg"]
    assert list_files(url)["stamp"][0].as_py() == open_blob(f"{url}/clip/000.jpg").stamp
    assert [is_folder(f"{url}{end}") for end in ("", "/", "/clip", "/clip0", "/cli", "/x.zip")] == [1, 1, 1, 0, 0, 1]
    assert [exists(f"{url}/{end}") for end in ("clip", "clip0", "cli", "clip/001.jpg:1:2")] == [1, 1, 0, 1]
    assert is_folder("s3://corpus")


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.zip", zip_bytes()), ("b.zip", zip_bytes(method=zipfile.ZIP_DEFLATED, streamed=True)), ("a.tar", tar_bytes())],
    ids=["stored", "deflated", "tar"],
)
def test_a_remote_archive_costs_one_request_a_member(s3, name, data):
    url = s3.put(name, data)
    assert is_folder(url) and contents(url) == FILES
    memory.clear()
    asked(s3)
    assert read_bytes(f"{url}/clip/001.jpg") == FILES["clip/001.jpg"]
    assert len(s3.proxy.log) == 1 and s3.proxy.log[0].size < 3100


def test_listing_a_tar_takes_neither_a_request_a_member_nor_its_large_members(s3):
    list_files(s3.put("small.tar", tar_bytes({str(n): DATA[:2000] for n in range(1000)})))
    assert len(asked(s3)) < 15
    list_files(s3.put("large.tar", tar_bytes({str(n): DATA for n in range(8)})))
    assert sum(request.size for request in s3.proxy.log) < 1.5 * len(DATA)


def test_a_range_costs_one_request_for_just_its_bytes(s3):
    url, before = s3.put("shard", DATA), traffic()
    for start in (1000, 2_000_000):
        assert read_bytes(f"{url}:{start}:50000") == DATA[start : start + 50000]
    with open_blob(f"{url}:500000:100000") as blob:
        assert blob.stamp and blob.read(10, 5) == DATA[500010:500015]
    assert asked(s3) == [("GET", "bytes=1000-50999"), ("GET", "bytes=2000000-2049999"), ("GET", "bytes=500010-500014")]
    assert (traffic().requests - before.requests, traffic().bytes - before.bytes) == (3, 100005)


def test_prefetched_bytes_are_read_without_a_request(s3, monkeypatch):
    monkeypatch.setattr(remote, "_TRUST", 0)
    url = s3.put("a", DATA)
    prefetch(url, 100_000, 200_000)
    prefetch(url, 50_000, 100_000)
    assert asked(s3) == [("GET", "bytes=100000-299999"), ("GET", "bytes=50000-99999")]
    with open_blob(url) as blob:
        assert b"".join(blob.read(at, 1000) for at in range(50_000, 300_000, 1000)) == DATA[50_000:300_000]
    assert asked(s3) == []


def test_files_are_prefetched_side_by_side(s3):
    urls = [s3.put(str(n), b"%d" % n) for n in range(12)]
    s3.proxy.gather(7)
    prefetch_all(urls)
    assert [read_bytes(url) for url in urls] == [b"%d" % n for n in range(12)]
    assert len(asked(s3)) == 12 and s3.proxy.most_in_flight > 6


def test_threads_that_want_the_same_bytes_share_a_request(s3, monkeypatch):
    url, waiting = s3.put("a", DATA), record_waiting_threads(monkeypatch, range_cache)
    s3.proxy.wait = lambda path: wait_until(lambda: len(waiting) >= 3 or s3.proxy.most_in_flight > 1)
    with ThreadPoolExecutor(4) as pool:
        for start in (0, 9000):
            waiting.clear()
            assert set(pool.map(read_bytes, [f"{url}:{start}:5000"] * 4)) == {DATA[start : start + 5000]}
    assert len(asked(s3)) == 2


def test_reading_on_in_small_steps_takes_few_requests(s3):
    file = open_blob(s3.put("a", DATA)).file()
    assert b"".join(iter(lambda: file.read(4096), b"")) == DATA
    assert len(asked(s3)) < 10


@pytest.mark.parametrize("disk", ["", "2MB"])
def test_any_reads_from_any_threads_are_right_within_the_memory_limit(s3, monkeypatch, empty_cache, disk):
    monkeypatch.setenv("AVFEED_REMOTE_CACHE_SIZE", disk)
    monkeypatch.setattr(memory, "limit", 700_000)
    monkeypatch.setattr(remote, "_PART", 150_000)
    blob, rng = open_blob(s3.put("a", DATA)), random.Random(0)
    spans = [(rng.randrange(2_600_000), rng.choice([1, 5000, 400_000])) for _ in range(90)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda span: blob.read(*span) == DATA[span[0] : sum(span)], spans))
    assert 0 < memory.size <= 700_000


def test_a_listing_is_paged_and_goes_on_after_a_failed_page(s3):
    names = [f"{n:04d}" for n in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: s3.put(name, b""), names))
    s3.proxy.faults.extend([None, "cut", 503])
    assert list_files(s3.url)["name"].to_pylist() == names
    assert len(asked(s3)) == 4
    assert list_names(s3.url) == names


def test_the_listing_that_takes_odd_keys_agrees_with_the_clients_own(s3):
    for name in ("a b+%41é&=~", "b/c", "d"):
        s3.put(f"x y+é/{name}", b"data")
    url = f"{s3.url}/x y+é"
    listed = [(meta["path"].split("/", 2)[2], *remote._version(meta)) for meta in remote._list_past_odd_keys(url, {})]
    assert listed == list(remote.list_objects(url)) and len(listed) == 3


@pytest.mark.parametrize("fault", [500, 503, 429, "cut", "drop", "hang"])
def test_a_passing_fault_is_retried(s3, monkeypatch, fault):
    if fault == "hang":
        set_read_timeout(monkeypatch, 1)  # A healthy answer that is slower than this is retried too.
    url = s3.put("a", DATA[:100_000])
    s3.proxy.faults.append(fault)
    assert read_bytes(url) == DATA[:100_000]
    assert len(asked(s3)) >= 2


@pytest.mark.parametrize("fault", [503, "drop", "echo"])
def test_an_outage_is_no_bad_file_and_shows_no_credentials(s3, monkeypatch, fault):
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0.2")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "TheSessionToken")
    url, s3.proxy.outage = s3.put("a.zip", zip_bytes()), fault
    for action in (read_bytes, list_files, list_names, exists, is_folder, prefetch):
        with pytest.raises(StorageError, match="s3://corpus/") as caught:
            action(f"{url}/clip0")
        assert caught.value.__context__ is None
        text = "".join(traceback.format_exception(caught.value))
        assert not any(secret in text for secret in (ACCESS_KEY, SECRET_KEY, "TheSessionToken", "127.0.0.1"))
    assert len(asked(s3)) < 6 * 8  # Backing off, not hammering.


def test_only_a_missing_or_short_object_is_a_bad_file(s3, monkeypatch):
    url = s3.put("a", b"0123456789")
    for address, cause in (
        (f"{url}x", "no such"),
        (f"{url}x:0:1", "no such"),
        (f"{url}:20:5", "cut short"),
        (f"{url}:8:5", "cut short"),
    ):
        with pytest.raises(MediaError, match=f"{address}: {cause}"):
            read_bytes(address)
    with pytest.raises(StorageError, match="bucket does not exist"):
        read_bytes("s3://no-such-bucket/a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    forget_remote()
    with pytest.raises(StorageError, match="403 SignatureDoesNotMatch; check the credentials"):
        read_bytes(url)


def test_versions_of_an_object_are_never_mixed(s3):
    blob = open_blob(s3.put("a", DATA))
    url = s3.put("a", DATA[::-1])
    with pytest.raises(MediaError, match="changed while"):
        blob.read()
    assert read_bytes(url) == DATA[::-1] and open_blob(url).stamp != blob.stamp


def test_a_replaced_archive_is_not_read_through_its_old_table(s3):
    url = s3.put("a.zip", zip_bytes({"a": b"1", "b": b"2"}))
    assert read_bytes(f"{url}/a") == b"1"
    s3.put("a.zip", zip_bytes({"b": b"3", "a": b"4"}))
    memory.clear()
    assert read_bytes(f"{url}/a") == b"4"
    s3.put("a.zip", zip_bytes({"c": b"5"}))
    assert contents(url) == {"c": b"5"}


def test_credentials_come_from_a_profile_and_are_read_again_when_refused(s3, monkeypatch, tmp_path):
    def save(secret):
        (tmp_path / "keys").write_text(f"[lab]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {secret}\n")

    url = s3.put("a", b"data")
    (tmp_path / "config").write_text(f"[profile lab]\nregion = us-east-1\nendpoint_url = {s3.proxy.endpoint}\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with pytest.raises(StorageError, match="no credentials: set AWS_ACCESS_KEY_ID"):
        read_bytes(url)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    (tmp_path / "keys").write_text(f"aws_secret_access_key = {SECRET_KEY}\n")
    with pytest.raises(StorageError, match=r"keys: this AWS settings file is malformed$") as caught:
        read_bytes(url)
    assert SECRET_KEY not in "".join(traceback.format_exception(caught.value))
    assert asked(s3) == []
    save("expired")
    with pytest.raises(StorageError, match="403"):
        read_bytes(url)
    save(SECRET_KEY)
    assert read_bytes(url) == b"data"


@pytest.fixture
def aws_config(s3, monkeypatch, tmp_path):
    """The AWS config file, with `lab` as the selected profile and no keys in the environment."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


def test_keys_in_the_environment_win_over_a_profile_that_does_not_exist(s3, monkeypatch):
    url = s3.put("a", b"data")
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert read_bytes(url) == b"data"


def test_the_keys_of_the_default_profile_win_over_a_role_in_the_environment(s3, aws_config, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_PROFILE")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", s3.proxy.endpoint)
    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    aws_config.write_text(f"[default]\nmfa_serial = phone\n{keys}")
    assert read_bytes(s3.put("a", b"data")) == b"data"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_credential_process_signs_requests_also_in_a_forked_child(s3, aws_config, tmp_path, monkeypatch):
    keys = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    aws_config.write_text(f"[profile lab]\nregion = eu-west-1\ncredential_process = cat {tmp_path}/keys.json\n")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    read_in_child(s3.put("a.zip", zip_bytes()), 1)


def test_a_profile_assumes_its_role_after_an_outage_of_sts(s3, aws_config, monkeypatch):
    calls = []

    class Sts(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(self.rfile.read(int(self.headers["Content-Length"])))
            if len(calls) == 1:
                return  # The connection closes without a reply.
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{ACCESS_KEY}</AccessKeyId>"
                f"<SecretAccessKey>{SECRET_KEY}</SecretAccessKey><SessionToken></SessionToken>"
                "<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult>"
                "</AssumeRoleResponse>".encode()
            )

    aws_config.write_text(
        "[profile lab]\nrole_arn = arn:aws:iam::123456789012:role/reader\nsource_profile = me\n"
        "[profile me]\naws_access_key_id = mine\naws_secret_access_key = mine\n"
    )
    with HTTPServer(("127.0.0.1", 0), Sts) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        try:
            assert read_bytes(s3.put("a", b"data")) == b"data"
        finally:
            server.shutdown()
    assert len(calls) == 2 and b"role%2Freader" in calls[1]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[profile other]", "ProfileNotFound"),
        ("[profile lab]\nregion = us-east-1", "botocore found none"),
        ("[profile lab]\ncredential_process = sh -c 'echo hush >&2; exit 1'", "CredentialRetrievalError"),
        ("[profile lab]\nrole_arn = arn:aws:iam::123456789012:role/reader\nmfa_serial = phone", "an MFA code"),
    ],
)
def test_a_profile_without_credentials_is_named_and_no_secret_is(s3, aws_config, config, cause):
    aws_config.write_text(config)
    with pytest.raises(StorageError, match=f"the AWS profile 'lab' gives no credentials .*{cause}") as caught:
        read_bytes(s3.put("a", b"data"))
    assert "hush" not in "".join(traceback.format_exception(caught.value))
    assert asked(s3) == []


@pytest.mark.parametrize(
    "url", ["s3://key:hush@corpus/a", "s3://key:hush/hush@corpus/a", "http://127.0.0.1/a?sig=hush"]
)
def test_an_address_with_a_secret_is_refused_without_repeating_it(url):
    with pytest.raises(StorageError, match="holds credentials") as caught:
        absolute(url)
    assert "hush" not in str(caught.value)


def test_other_schemes_take_the_same_door(tmp_path):
    (tmp_path / "a.zip").write_bytes(zip_bytes())
    assert contents(f"file://{tmp_path}/a.zip") == FILES
    assert list_files(f"file://{tmp_path}")["name"].to_pylist() == ["a.zip"]
    with pytest.raises(StorageError, match="scheme is not one of"):
        read_bytes("nonsense://x/a")


def test_a_public_object_needs_neither_credentials_nor_the_right_to_list(s3, monkeypatch):
    url = s3.put("a.zip", zip_bytes())
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    for address in (url, url.replace("s3:/", s3.proxy.endpoint)):
        assert is_folder(address) and contents(address) == FILES
    assert not is_folder(s3.put("train.tsv", b"text"))
    with pytest.raises(StorageError, match="403 AccessDenied"):
        list_files(s3.url)


def test_folder_markers_are_not_files():
    table = pa.table({"name": ["", "d", "d/e", "d/e/a", "empty"], "size": [0, 0, 0, 1, 0]})
    assert listing._without_folder_markers(table)["name"].to_pylist() == ["d/e/a", "empty"]


def test_objects_are_written_in_parts_and_deleted(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_PART", 5 << 20)
    (tmp_path / "big").write_bytes(DATA * 9)
    url = f"{s3.url}/a"
    s3.proxy.faults.append(503)
    write_bytes(url, b"first")
    assert read_bytes(url) == b"first"
    upload(tmp_path / "big", url)
    assert sum("partNumber" in request.path for request in s3.proxy.log) == 6
    assert read_bytes(url) == DATA * 9
    delete(url)
    delete(url)
    assert not exists(url)


def read_in_child(url, generations):
    memory.clear()
    assert contents(url) == FILES
    with pytest.raises(StorageError):
        read_bytes("s3://no-such-bucket/a")
    if generations:
        child = multiprocessing.get_context("fork").Process(target=read_in_child, args=(url, generations - 1))
        child.start()
        child.join(30 * generations)
        child.kill()
        assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_children_and_grandchildren_can_make_requests(s3):
    url = s3.put("a.zip", zip_bytes())
    read_in_child(url, 2)
    memory.clear()
    assert contents(url) == FILES


def test_the_disk_cache_serves_a_later_run_and_holds_only_what_was_fetched(s3, monkeypatch, empty_cache):
    monkeypatch.setenv("AVFEED_REMOTE_CACHE_SIZE", "1GB")
    url = s3.put("shard", DATA)
    read_bytes(f"{url}:1000000:100000")
    stored = list(empty_cache.rglob("*.segment"))
    assert 100_000 < sum(map(os.path.getsize, stored)) < 101_000
    forget_remote()
    asked(s3)
    assert read_bytes(f"{url}:1010000:80000") == DATA[1010000:1090000]
    assert asked(s3) == [("HEAD", None)]
    for path in stored:
        path.write_bytes(bytes(path.stat().st_size))
    forget_remote()
    assert read_bytes(f"{url}:1010000:80000") == DATA[1010000:1090000]
    s3.put("shard", DATA[::-1])
    forget_remote()
    assert read_bytes(f"{url}:1010000:80000") == DATA[::-1][1010000:1090000]

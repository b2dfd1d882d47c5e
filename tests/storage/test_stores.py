# ruff: noqa: F811
"""Regions, odd keys, web addresses and uploads, against a mock store."""

import os
from datetime import timedelta

import numpy as np
import pytest

import avfeed
from avfeed._base.errors import AvfeedWarning, MediaError, StorageError
from avfeed._storage import exists, is_folder, list_files, list_names, open_blob, read_bytes, remote, upload, writing
from avfeed._storage.address import spellings
from avfeed._storage.clients import client_for
from avfeed._storage.range_cache import memory
from tests.support.s3_mock import store  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def azure(store):
    os.environ.update(AZURE_STORAGE_ACCOUNT_NAME="me", AZURE_STORAGE_ENDPOINT=store.url, AZURE_ALLOW_HTTP="true")
    os.environ["AZURE_STORAGE_ACCOUNT_KEY"] = "a2V5"
    link = pytest.importorskip("obstore").sign(client_for("az://b").store, "GET", "a", timedelta(minutes=1))
    assert link.startswith(store.url)  # Signing with a key sends nothing.


@pytest.mark.parametrize("wrong", [(301, "PermanentRedirect"), (400, "AuthorizationHeaderMalformed")])
def test_each_bucket_is_asked_once_for_its_region(store, wrong):
    def hook(request):
        region = {"eu": "eu-west-1", "ap": "ap-east-1", "us": "us-east-1"}[request.path[1:3]]
        return request.signer[1] != region and request.error(*wrong, x_amz_bucket_region=region)

    store.objects, store.hook = {"d/a": b"a", "d/b": b"b"}, hook
    assert list_names("s3://ap/d") == ["a", "b"]
    assert [read_bytes(f"s3://{bucket}/d/{name}") for name in "ab" for bucket in ("eu", "us", "ap")] == [
        *[b"a"] * 3,
        *[b"b"] * 3,
    ]
    writing.write_bytes("s3://eu/d/c", b"c")
    assert len(store.log) == 1 + 6 + 1 + 2 * 2


def test_a_redirect_that_names_no_region_is_an_error(store):
    store.hook = lambda request: request.error(301, "PermanentRedirect")
    with pytest.raises(StorageError, match="another region: set AWS_REGION"):
        read_bytes("s3://b/a")


@pytest.mark.parametrize("odd", ["d/b//run.txt", "d//a", "d/b/../a", "d/b\tc"])
def test_a_prefix_is_listed_in_spite_of_an_odd_key(store, monkeypatch, odd):
    monkeypatch.setattr(remote, "_PAGE", 2)
    names = ["a b+%41", "a0", "a1", "b/good", "c", "d", "é"]
    store.objects, store.page = {f"d/{name}": b"x" for name in names} | {odd: b"x", "d/b/": b"", "e": b"x"}, 2
    assert is_folder("s3://b/d")
    with pytest.warns(AvfeedWarning, match="skipped 1 object .* such as d/"):
        listing = list_files("s3://b/d")
        assert list_names("s3://b/d") == [name for name in names if "/" not in name]
    assert listing["name"].to_pylist() == names
    assert listing["stamp"][-1].as_py() == open_blob("s3://b/d/é").stamp


def test_an_odd_key_in_another_kind_of_store_is_named(store, azure):
    facts = "<Last-Modified>Mon, 01 Jan 2024 00:00:00 GMT</Last-Modified><Content-Length>1</Content-Length>"
    blob = f"<Blob><Name>d/a//b</Name><Properties>{facts}<Content-Type>a/b</Content-Type></Properties></Blob>"
    store.hook = lambda request: "list" in request.path and request.reply(200, f"<R><Blobs>{blob}</Blobs></R>")
    with pytest.raises(StorageError, match="cannot list it, since the object d/a//b has"):
        avfeed.scan("az://b/d")


@pytest.mark.parametrize(("url", "code"), [("s3://b/a", "NoSuchBucket"), ("az://b/a", "ContainerNotFound")])
@pytest.mark.parametrize("disk", ["", "1MB"], ids=["GET", "HEAD"])
def test_a_missing_bucket_is_no_missing_object(store, azure, url, code, disk):
    os.environ["AVFEED_REMOTE_CACHE_SIZE"] = disk
    with pytest.raises(MediaError, match="no such object"):
        read_bytes(f"{url}0")
    store.hook = lambda request: request.error(404, code)
    with pytest.raises(StorageError, match="the bucket does not exist"):
        read_bytes(url)


def test_a_failed_part_is_sent_again_by_itself(store, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_PART", 100_000)
    data, faults = np.random.default_rng(0).bytes(350_000), [503]
    (tmp_path / "shard").write_bytes(data)
    store.hook = lambda request: "partNumber=2" in request.path and faults and request.error(faults.pop(), "SlowDown")
    upload(tmp_path / "shard", "s3://b/shard")
    assert store.objects["shard"] == data
    assert [method for method, _ in store.log] == ["POST", *["PUT"] * 5, "POST"]


def test_an_upload_may_take_longer_than_a_read_may_be_silent(store):
    os.environ["AVFEED_RETRY_SECONDS"] = "0"
    store.objects["a"] = b"data"

    def hook(request):
        """Hold the upload until a later read has timed out."""
        if request.command == "GET":
            request.rfile.read(1)
            return True
        with pytest.raises(StorageError, match="timed out"):
            read_bytes("s3://b/a")
        return False

    store.hook = hook
    writing.write_bytes("s3://b/shard", bytes(100_000))
    assert [method for method, _ in store.log] == ["PUT", "GET"]


@pytest.mark.parametrize(
    "host", ["s3.amazonaws.com", "b.s3.amazonaws.com", "b.s3-us-west-2.amazonaws.com", "me.blob.core.windows.net"]
)
def test_a_link_to_a_cloud_gets_a_plain_web_client(store, host):
    root, key = spellings(f"https://{host}/d/a")[0]
    client = client_for(root).store  # Making a client sends nothing.
    assert (type(client).__name__, client.url, key) == ("HTTPStore", f"https://{host}/", "d/a")


def test_a_link_to_a_bucket_is_signed_as_a_last_resort_with_keys_for_aws(store):
    url = "https://b.s3.eu-west-1.amazonaws.com/d/a"
    assert len(spellings(url)) == 1
    del os.environ["AWS_ENDPOINT_URL"]
    assert spellings(url)[1:] == [("s3://b", "d/a")]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("a%20b", "a b"),
        ("%C3%A9/%23%3F", "é/#?"),
        ("a%2520b", "a%20b"),
        ("refs%2Fmain/a%20b", "refs/main/a b"),
        ("a%2Bb", "a+b"),
        ("caf%E9", "caf\udce9"),
    ],
)
def test_a_web_address_is_sent_as_it_is_written(store, path, name):
    store.objects[name] = b"data"
    assert read_bytes(f"{store.url}/b/{path}") == b"data"
    assert store.log == [("GET", f"/b/{path}")]


@pytest.mark.parametrize("name", ["50%.wav", "a%20b", "100%25", "a b#c"])
@pytest.mark.parametrize("may_list", [True, False])
def test_a_name_with_a_plain_percent_sign_is_found_too(store, name, may_list):
    store.objects[name], store.may_list = b"data", may_list
    assert read_bytes(f"{store.url}/b/{name}") == b"data"
    memory.clear()
    store.log.clear()
    assert read_bytes(f"{store.url}/b/{name}") == b"data" and len(store.log) == 1
    assert not exists(f"{store.url}/b/no{name}")


def test_only_an_empty_file_may_be_answered_without_its_range(store):
    store.objects = {"empty.wav": b"", "full.wav": b"data"}
    store.hook = lambda request: request.reply(200, store.objects[request.key], ETag='"1"')
    assert avfeed.scan([f"{store.url}/b/empty.wav"]).table["error"].to_pylist() == ["the file is empty"]
    with pytest.raises(StorageError, match="does not support"):
        read_bytes(f"{store.url}/b/full.wav")


@pytest.mark.parametrize("new", [b"2" * 400, b"2" * 150, b""], ids=len)
@pytest.mark.parametrize("disk", ["", "1MB"])
def test_an_object_replaced_between_the_parts_of_a_read_is_not_mixed(store, monkeypatch, new, disk):
    os.environ["AVFEED_REMOTE_CACHE_SIZE"] = disk
    monkeypatch.setattr(remote, "_PART", 100)
    monkeypatch.setattr(remote, "_PARTS_AT_ONCE", 1)
    store.objects["a"] = b"1" * 400
    store.hook = lambda request: request.headers["Range"] == "bytes=200-299" and store.objects.update(a=new)
    with pytest.raises(MediaError, match="changed while it was being read"):
        read_bytes("s3://b/a")
    assert read_bytes("s3://b/a") == new

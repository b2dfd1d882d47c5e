import errno
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from avfeed._base import timing
from avfeed._base.cores import cpu_quota, usable_cores
from avfeed._base.errors import AvfeedWarning, MediaError, StorageError
from avfeed._storage import (
    absolute,
    delete,
    exists,
    is_folder,
    is_remote,
    join,
    list_files,
    list_names,
    local_range,
    open_blob,
    parent,
    read_bytes,
    upload,
    write_bytes,
)
from tests.support.nfs import go_stale

DATA = bytes(range(256)) * 100


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.bin").write_bytes(DATA)
    return str(tmp_path / "a.bin")


def make(root, *names):
    for name in names:
        write_bytes(root / name, os.fsencode(name))


def names(folder):
    return list_files(folder)["name"].to_pylist()


def failing(monkeypatch, name, code, times):
    real, calls = getattr(os, name), []

    def fake(*args, **kwargs):
        calls.append(args)
        if len(calls) <= times:
            raise OSError(code, os.strerror(code))
        return real(*args, **kwargs)

    monkeypatch.setattr(os, name, fake)
    return calls


def test_a_byte_range_reads_like_a_file_of_its_own(path):
    with open_blob(f"{path}:300:1000") as blob:
        out = np.zeros((2, 5), np.int16)
        blob.read_into(4, out)
        file = blob.file()
        file.seek(-10, io.SEEK_END)
        assert (blob.size, blob.read(), out.tobytes()) == (1000, DATA[300:1300], DATA[304:324])
        assert (file.read(50), file.read(), blob.file().read(3)) == (DATA[1290:1300], b"", DATA[300:303])
        assert os.pread(blob.local[0], 5, blob.local[1]) == DATA[300:305]
        for offset, length in ((990, 11), (-1, 2), (1001, None)):
            with pytest.raises(MediaError, match=r"a\.bin:300:1000: cut short"):
                blob.read(offset, length)
    assert local_range(f"{path}:300:1000") == (path, 300, 1000)
    assert local_range(path) == (path, 0, -1)


def test_a_range_past_the_end_is_refused_not_shortened(path):
    with pytest.raises(MediaError, match="cut short"):
        open_blob(f"{path}:25000:601")


def test_a_file_whose_name_looks_like_a_range_wins(path):
    write_bytes(f"{path}:1:2", b"mine")
    assert read_bytes(f"{path}:1:2") == b"mine"
    assert local_range(f"{path}:1:2") == (f"{path}:1:2", 0, -1)


def test_a_file_that_shrinks_while_open_is_cut_short(path):
    with open_blob(path) as blob:
        os.truncate(path, 100)
        with pytest.raises(MediaError, match="cut short"):
            blob.read()


def test_a_file_that_is_overwritten_while_open_is_not_mixed_with_what_was_read(path, kernels):
    os.utime(path, ns=(0, 1))
    with open_blob(path) as blob:
        assert blob.read(0, 10) == DATA[:10]
        with open(path, "r+b") as file:
            file.write(DATA[::-1])
        for read in lambda: blob.read(10, 10), lambda: blob.read_into(10, bytearray(10)):
            with pytest.raises(MediaError, match="changed while it was being read"):
                read()


def test_a_stale_handle_is_opened_again_and_serves_if_the_file_is_the_same(path, monkeypatch):
    with open_blob(path) as blob:
        go_stale(monkeypatch, blob.local[0])
        assert blob.read(5, 20) == DATA[5:25]


def test_a_stale_handle_does_not_lead_to_another_version(path, monkeypatch):
    os.utime(path, ns=(0, 1))
    with open_blob(path) as blob:
        go_stale(monkeypatch, blob.local[0])
        write_bytes(path, DATA[::-1])
        with pytest.raises(MediaError, match="changed while it was being read"):
            blob.read(5, 20)
        os.unlink(path)
        with pytest.raises(MediaError, match="no such file"):
            blob.read(5, 20)


def test_the_stamp_is_the_listed_one_and_follows_changes(path):
    before = open_blob(path).stamp
    assert list_files(parent(path))["stamp"].to_pylist() == [before]
    os.utime(path, ns=(0, 1))
    assert open_blob(path).stamp != before
    os.chmod(path, 0)
    locked = list_files(parent(path))["stamp"]
    os.chmod(path, 0o644)
    assert list_files(parent(path))["stamp"] != locked


def test_threads_share_a_blob_and_reading_is_booked(path):
    with open_blob(path) as blob, ThreadPoolExecutor(4) as pool:
        assert b"".join(pool.map(lambda at: blob.read(at, 100), range(0, len(DATA), 100))) == DATA
        timing.take()
        blob.read()
        assert timing.take()[0] > 0


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    os.symlink("loop", tmp_path / "loop")
    causes = {
        "pipe.wav": "not a regular",
        "loop": "loop of",
        "": "a folder",
        "gone": "no such",
        "x" * 999: "no such",
        "a\0b": "null",
        "pipe.wav:0:1": "not a regular",
    }
    for name, cause in causes.items():
        with pytest.raises(MediaError, match=cause) as caught:
            read_bytes(f"{tmp_path}/{name}")
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(MediaError, match="not a regular"):
        read_bytes(os.devnull)


def test_open_files_stay_flat_whether_opens_succeed_or_fail(path):
    before, errors = psutil.Process().num_fds(), []
    for _ in range(2500):
        read_bytes(path)
        open_blob(path)
        for address in (f"{path}:0:999999", parent(path)):
            try:
                open_blob(address)
            except MediaError as error:
                errors.append(error)  # A kept traceback must not keep a file open.
    assert len(errors) == 5000
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.EMFILE, errno.ETIMEDOUT])
def test_a_passing_fault_is_retried(path, monkeypatch, code):
    calls = [failing(monkeypatch, name, code, 1) for name in ("open", "pread", "preadv", "scandir")]
    assert read_bytes(path) == DATA
    assert names(parent(path)) == ["a.bin"]
    assert all(calls)


def test_a_lasting_fault_is_not_blamed_on_the_file(path, monkeypatch):
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0.1")
    failing(monkeypatch, "open", errno.EIO, 99)
    failing(monkeypatch, "scandir", errno.EIO, 99)
    for action in (lambda: read_bytes(path), lambda: list_files(parent(path))):
        with pytest.raises(StorageError, match="Input/output error; gave up"):
            action()


def test_a_forbidden_file_is_bad_at_once(path, monkeypatch):
    list_files(parent(path))
    calls = failing(monkeypatch, "open", errno.EACCES, 1)
    with pytest.raises(MediaError, match="permission denied"):
        read_bytes(path)
    assert [os.fspath(opened) for opened, *_ in calls].count(os.fspath(path)) == 1


@pytest.mark.parametrize("code", [errno.EACCES, getattr(errno, "EKEYEXPIRED", errno.EPERM)])
def test_a_login_that_expires_is_an_outage(path, monkeypatch, code):
    data = read_bytes(path)
    failing(monkeypatch, "open", code, 4)
    assert read_bytes(path) == data
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0")
    failing(monkeypatch, "open", code, 99)
    with pytest.raises(StorageError, match="expired"):
        read_bytes(f"{path}.other")


def test_a_whole_mount_that_is_denied_is_an_outage_from_the_first_read(path, monkeypatch):
    monkeypatch.setattr("avfeed._storage.expired_login._last_opened", None)
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Kerberos"):
        failing(patch, "open", errno.EACCES, 99)
        failing(patch, "stat", errno.EACCES, 99)
        read_bytes(path)


def test_a_folder_is_listed_in_order_without_hidden_or_special_files(tmp_path):
    shown = ["B.WAV", "a b/é [1]*\n.wav", "a.wav", "a/z/c.wav", "shard.tar/x.wav"]
    make(tmp_path, *shown, ".DS_Store", "a/._c.wav", ".git/x.wav", "__MACOSX/y.wav")
    os.mkfifo(tmp_path / "pipe.wav")
    assert names(tmp_path) == shown
    assert [read_bytes(join(tmp_path, name)).decode() for name in shown] == shown
    assert list_names(tmp_path) == ["B.WAV", "a.wav"]
    assert names(tmp_path / "shard.tar") == ["x.wav"]
    assert local_range(tmp_path / "shard.tar/x.wav")[1:] == (0, -1)


def test_links_are_followed_but_loops_are_not(tmp_path):
    make(tmp_path, "corpus/a/x.wav", "elsewhere/y.wav", "private.wav")
    links = {
        "a/up": "..",
        "a/self": ".",
        "out": "../elsewhere",
        "out/back": "../corpus",
        "top": "..",
        "z.wav": "a/x.wav",
        "lost.wav": "nowhere",
        "knot.wav": "knot.wav",
    }
    for name, target in links.items():
        os.symlink(target, tmp_path / "corpus" / name)
    assert names(tmp_path / "corpus") == ["a/x.wav", "knot.wav", "lost.wav", "out/y.wav", "z.wav"]
    assert list_names(tmp_path / "corpus") == ["knot.wav", "lost.wav", "z.wav"]
    assert read_bytes(absolute(tmp_path / "corpus/out/../private.wav")) == b"private.wav"


def test_a_forbidden_subfolder_is_left_out_aloud(tmp_path, monkeypatch):
    make(tmp_path, "a.wav", "lost+found/b.wav")
    real = os.scandir

    def scandir(folder):
        if "lost+found" in str(folder):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.warns(AvfeedWarning, match=r"lost\+found: permission denied"):
        assert names(tmp_path) == ["a.wav"]


def test_names_that_are_not_utf8_are_listed_as_text_and_open(tmp_path):
    make(tmp_path, "d\udce9/caf\udce9.wav", "d\udce9/plain\\xe9.wav".replace("d\udce9", "e"))
    assert names(tmp_path) == ["d\\xe9/caf\\xe9.wav", "e/plain\\xe9.wav"]
    assert [read_bytes(join(tmp_path, name)) for name in names(tmp_path)] == [b"d\xe9/caf\xe9.wav", b"e/plain\\xe9.wav"]
    folder = absolute(tmp_path / "d\udce9")
    assert folder.isascii() and is_folder(folder) and list_names(folder) == ["caf\\xe9.wav"]


def test_existence_covers_files_folders_and_ranges(path):
    assert [exists(a) for a in (path, parent(path), f"{path}:0:4", f"{path}x", f"{path}/x")] == [1, 1, 1, 0, 0]
    assert [is_folder(a) for a in (path, parent(path), f"{path}x.zip")] == [False, True, False]
    with pytest.raises(MediaError, match="no such"):
        list_files(f"{path}x")


def test_addresses_join_and_split_without_harming_urls():
    assert [is_remote(a) for a in ("s3://b/k", "a/s3://b", "concat:a|b", "c://x")] == [True, False, False, False]
    assert [join("s3://b/", "k"), join("a", "/b"), join("a", "gs://b/k")] == ["s3://b/k", "/b", "gs://b/k"]
    assert [parent("s3://b/d/k"), parent("s3://b"), parent("/a/b/")] == ["s3://b/d", "s3://b", "/a"]
    assert absolute("abfs://box@account.example/a@b:1:2") == "abfs://box@account.example/a@b:1:2"


def test_writing_replaces_whole_files_and_leaves_nothing_else(path, tmp_path):
    upload(path, tmp_path / "new/b.bin")
    write_bytes(path, b"short")
    assert (read_bytes(tmp_path / "new/b.bin"), read_bytes(path)) == (DATA, b"short")
    with pytest.raises(StorageError, match="cannot write"):
        write_bytes(tmp_path / "new", b"over a folder")
    delete(path)
    delete(path)
    assert os.listdir(tmp_path) == ["new"]


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, float("inf")),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, float("inf")),
    ],
)
def test_the_tightest_cpu_quota_counts(tmp_path, membership, files, cores):
    for name, text in (files | {"membership": membership}).items():
        write_bytes(tmp_path / name, text.encode() + b"\n")
    assert cpu_quota(tmp_path, tmp_path / "membership") == cores
    assert 1 <= usable_cores() <= os.cpu_count()

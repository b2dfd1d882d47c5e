import itertools
import os
import random
import struct
import tarfile
import tracemalloc
import zipfile
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._base.errors import MediaError
from avfeed._storage import (
    Blob,
    archive,
    exists,
    is_folder,
    list_files,
    list_names,
    local_range,
    open_blob,
    read_bytes,
    zip_table,
)
from avfeed._storage.members import Members, member_table
from avfeed._storage.tar_table import read_tar_table
from tests.storage.archives import FILES, contents, tar_bytes, zip_bytes


def zip64_bytes():
    with mock.patch("zipfile.ZIP64_LIMIT", 4):
        return zip_bytes(extra=struct.pack("<HH3s", 0xCAFE, 3, b"abc"))


def zip64_with_its_field_second():
    data = zip64_bytes()
    with mock.patch("zipfile.ZIP64_LIMIT", 4):
        infos = zipfile.ZipFile(InMemory(data).file()).infolist()
    for info in infos:
        data = data.replace(
            info.filename.encode() + info.extra, info.filename.encode() + info.extra[-7:] + info.extra[:-7]
        )
    return data


ARCHIVES = {
    "stored.zip": zip_bytes,
    "deflated.ZIP": lambda: zip_bytes(method=zipfile.ZIP_DEFLATED),
    "streamed.zip": lambda: zip_bytes(method=zipfile.ZIP_DEFLATED, streamed=True),
    "zip64.zip": zip64_bytes,
    "zip64_second.zip": zip64_with_its_field_second,
    "prefixed.zip": lambda: b"#!/bin/sh\n" * 9 + zip_bytes(),
    "prefixed64.zip": lambda: b"#!/bin/sh\n" + zip64_bytes(),
    "comment.zip": lambda: zip_bytes(comment=b"PK\x05\x06" + bytes(18) + b"remark"),
    "decoys.zip": lambda: zip_bytes(extra=struct.pack("<HH", 0xCAFE, 100) + (b"PK\x01\x02" + bytes(46)) * 2),
    "backwards.zip": lambda: zip_bytes(list(FILES.items())[::-1]),
    "windows.zip": lambda: zip_bytes({name.replace("/", "\\"): data for name, data in FILES.items()}),
    "strays.zip": lambda: zip_bytes(
        [("clip0", b"old"), ("clip/", b""), ("../up/", b""), ("__MACOSX/a", b""), ("clip/.x", b""), *FILES.items()]
    ),
    "pax.tar": tar_bytes,
    "gnu.tar": lambda: tar_bytes(form=tarfile.GNU_FORMAT),
    "ustar.tar": lambda: tar_bytes(form=tarfile.USTAR_FORMAT),
    "dotted.tar": lambda: tar_bytes(
        {"./": (tarfile.DIRTYPE, ""), "p": (tarfile.FIFOTYPE, "")} | {f"./{name}": data for name, data in FILES.items()}
    ),
    "joined.tar": lambda: b"".join(tar_bytes({name: data}) for name, data in FILES.items()),
}


class InMemory(Blob):
    stamp = ""

    def __init__(self, data):
        self.address, self.size, self.data = "in memory", len(data), data

    def _read(self, offset, length):
        return self.data[self._start + offset : self._start + offset + length]


def patched(data, at, form, value):
    return data[:at] + struct.pack(form, value) + data[at + struct.calcsize(form) :]


@pytest.mark.filterwarnings("ignore:.*share a name")
@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_reads_like_the_folder_that_it_holds(save, name):
    path = save(name, ARCHIVES[name]())
    assert list(contents(path).items()) == list(FILES.items())
    assert list_files(path)["size"].to_pylist() == list(map(len, FILES.values()))
    assert list_files(f"{path}/clip/")["name"].to_pylist() == ["000.jpg", "001.jpg", "deep/x.txt"]
    assert (list_names(f"{path}/clip"), list_names(path)) == (["000.jpg", "001.jpg"], ["clip0", "é 声.wav"])
    assert [is_folder(f"{path}{end}") for end in ("", "/", "/clip", "/clip0", "/cli")] == [1, 1, 1, 0, 0]
    assert [exists(f"{path}/{end}") for end in ("clip", "clip0", "./clip//000.jpg", "clip/0", "z")] == [1, 1, 1, 0, 0]
    assert read_bytes(f"{path}/clip/001.jpg:10:20") == FILES["clip/001.jpg"][10:30]
    assert open_blob(f"{path}/clip0").stamp == list_files(path)["stamp"][0].as_py()


@pytest.mark.parametrize("name", ["stored.zip", "prefixed64.zip", "gnu.tar"])
def test_a_stored_member_is_a_plain_byte_range(save, name):
    path = save(name, ARCHIVES[name]())
    assert read_bytes(":".join(map(str, local_range(f"{path}/clip/001.jpg")))) == FILES["clip/001.jpg"]


@pytest.mark.parametrize("chunk", [400, 401, 457, 1000])
def test_a_directory_read_in_pieces_is_the_same(monkeypatch, chunk):
    for name in ("decoys.zip", "zip64.zip"):
        blob = InMemory(ARCHIVES[name]())
        whole = zip_table.read_zip_table(blob)
        with mock.patch.object(zip_table, "_CHUNK", chunk):
            assert zip_table.read_zip_table(blob).equals(whole)


def test_a_large_deflated_member_reads_anywhere(save):
    data = np.random.default_rng(0).integers(0, 9, 600_000, np.uint8).tobytes()
    address = save("a.zip", zip_bytes({"a": data}, zipfile.ZIP_DEFLATED)) + "/a"
    with open_blob(address) as blob:
        assert (blob.local, local_range(address)) == (None, None)
        for offset, length in ((0, 44), (60_000, 5000), (599_000, 1000), (3, 70_000)):
            assert blob.read(offset, length) == data[offset : offset + length]


def test_empty_archives_have_no_files(save):
    for path in (save("a.zip", zip_bytes({})), save("b.zip", zip_bytes({"d/": b""})), save("a.tar", tar_bytes({}))):
        assert (contents(path), list_names(path), exists(f"{path}/x")) == ({}, [], False)


def test_names_in_old_encodings_are_listed_and_open(save):
    assert contents(save("a.zip", zip_bytes({"cafX": b"1"}).replace(b"cafX", b"caf\x82"))) == {"café": b"1"}
    assert contents(save("b.zip", zip_bytes({"cafXX": b"1"}).replace(b"cafXX", "café".encode()))) == {"café": b"1"}
    assert contents(save("a.tar", tar_bytes({"caf\udce9": b"1"}, tarfile.GNU_FORMAT))) == {"café": b"1"}


def test_links_in_a_tar_lead_only_to_its_own_members(save):
    outside = save("outside", b"not in the tar")
    links = {"hard": (tarfile.LNKTYPE, "d/a"), "d/soft": (tarfile.SYMTYPE, "../hard")}
    bad = {"out": (tarfile.SYMTYPE, outside), "loop": (tarfile.SYMTYPE, "loop")}
    path = save("a.tar", tar_bytes({"d/a": b"data"} | links | bad))
    assert [read_bytes(f"{path}/{name}") for name in links] == [b"data", b"data"]
    for name in bad:
        with pytest.raises(MediaError, match="symbolic link"):
            read_bytes(f"{path}/{name}")


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_member_may_pass_8_gib(tmp_path, form):
    info = tarfile.TarInfo("big")
    info.size = 9 << 30
    with open(tmp_path / "a.tar", "wb") as file:
        file.write(info.tobuf(form))
        file.seek(info.size, os.SEEK_CUR)
        file.write(tar_bytes({"next": b"after"}))
    assert list_files(tmp_path / "a.tar")["size"].to_pylist() == [9 << 30, 5]
    assert read_bytes(tmp_path / "a.tar/next") == b"after"
    os.unlink(tmp_path / "a.tar")


ONE = zip_bytes({"a": b"0123456789" * 50})
SQUEEZED = zip_bytes({"a": b"0123456789" * 50}, zipfile.ZIP_DEFLATED)
TWO = zip_bytes({"a": b"same", "b": b"same"})
REFUSED = {
    "encrypted.zip": (patched(ONE, ONE.rfind(b"PK\1\2") + 8, "<H", 1), "encrypted"),
    "bzip.zip": (zip_bytes({"a": b"x"}, zipfile.ZIP_BZIP2), "method 12.*zip -0"),
    "flipped.zip": (patched(ONE, 100, "B", 0), "checksum is wrong"),
    "header.zip": (patched(ONE, 0, "B", 0), "header is wrong"),
    "lying.zip": (patched(SQUEEZED, SQUEEZED.rfind(b"PK\1\2") + 24, "<I", 10), "does not have its 10 bytes"),
    "bomb.zip": (patched(SQUEEZED, SQUEEZED.rfind(b"PK\1\2") + 24, "<I", 1 << 30), "past the limit"),
    "overlapping.zip": (patched(TWO, TWO.rfind(b"PK\1\2") + 42, "<I", 0), "does not fit"),
    "count.zip": (patched(ONE, len(ONE) - 12, "<H", 2), "1 of 2 members"),
    "split.zip": (patched(ONE, len(ONE) - 18, "<H", 1), "split zip"),
    "cut.zip": (ONE[:-30], "cut short"),
    "headless.zip": (ONE[40:], "40 bytes are missing"),
    "page.zip": (b"<html>", "not a zip"),
    "nothing.zip": (b"", "not a zip"),
    "nothing.tar": (b"", "not a tar"),
    "page.tar": (b"<html>" * 200, "not a tar"),
    "cut.tar": (tar_bytes()[:2000], "cut short: the member 'clip/001.jpg'"),
    "flipped.tar": (patched(tar_bytes(), 1030, "B", 0), "no valid header at byte 1024"),
    "volume.tar": (tar_bytes({"a": (b"M", "")}, tarfile.GNU_FORMAT), "another volume"),
    "sparse.tar": (tar_bytes({"a": (tarfile.GNUTYPE_SPARSE, "")}, tarfile.GNU_FORMAT), "sparse"),
    "a.tar.gz": (tar_bytes(mode="w:gz"), "compressed tar.*gunzip"),
    "a.tar.xz": (tar_bytes(mode="w:xz"), "compressed tar"),
    "misnamed.tar": (tar_bytes(mode="w:bz2"), "compressed tar"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_says_why(save, name):
    data, cause = REFUSED[name]
    path, before = save(name, data), psutil.Process().num_fds()
    with pytest.raises(MediaError, match=f"{name}.*{cause}"):
        read_bytes(f"{path}/a")
    assert psutil.Process().num_fds() <= before


def test_a_member_that_understates_its_size_is_not_inflated_past_it(save):
    data = zip_bytes({"a": bytes(20 << 20)}, zipfile.ZIP_DEFLATED)
    with open_blob(save("a.zip", patched(data, data.rfind(b"PK\1\2") + 24, "<I", 1000)) + "/a") as blob:
        tracemalloc.start()
        with pytest.raises(MediaError, match="does not have"):
            blob.read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(("name", "make"), [("a.zip", zip_bytes), ("a.tar", tar_bytes)])
def test_a_changed_archive_is_not_read_through_its_old_table(save, name, make):
    path = save(name, make({"a": b"1", "b": b"2"}))
    os.utime(path, ns=(0, 1))
    assert read_bytes(f"{path}/a") == b"1"
    save(name, make({"b": b"3", "a": b"4"}))
    assert contents(path) == {"a": b"4", "b": b"3"}


def test_a_table_is_parsed_once_and_then_comes_from_the_cache(save):
    path = save("a.zip", zip_bytes())
    with mock.patch.object(archive, "read_zip_table", wraps=zip_table.read_zip_table) as parse:
        contents(path)
        archive._tables.clear()
        assert contents(path) == FILES
    assert parse.call_count == 1


def test_many_archives_keep_no_files_open(save):
    data, before = zip_bytes({f"{n:04d}" * 20: b"x" for n in range(700)}), psutil.Process().num_fds()
    assert all(read_bytes(f"{save(f'{n}.zip', data)}/{'0005' * 20}") == b"x" for n in range(30))
    assert psutil.Process().num_fds() <= before


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_processes_read_one_archive_side_by_side(save):
    path, children = save("a.zip", ARCHIVES["deflated.ZIP"]()), []
    contents(path)
    for _ in range(2):
        if (pid := os.fork()) == 0:
            try:
                os._exit(any(contents(path) != FILES for _ in range(30)))
            finally:
                os._exit(2)
        children.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]


def mutated(data, rng, is_tar):
    data = bytearray(data)
    marks = [at for at in range(0, 12288, 512) if any(data[at : at + 9])] if is_tar else [data.find(b"PK\1\2", 4800)]
    for _ in range(rng.randint(1, 4)):
        mark = rng.choice(marks)
        at = mark + rng.choice([124, 156, 0, 482, rng.randrange(512)]) if is_tar else rng.randrange(len(data))
        at = at if is_tar or rng.random() < 0.2 else len(data) - rng.randrange(1, 900)
        piece = rng.choice(
            [
                b"\xff" * 4,
                b"\xff" * 8,
                bytes(4),
                b"PK\1\2",
                b"\x80",
                b"-7",
                b"x",
                b"L",
                b"S",
                b"1",
                b"2",
                rng.randbytes(1),
            ]
        )
        data[at : at + len(piece)] = piece
        if is_tar and data[mark + 257 : mark + 262] == b"ustar":  # With a right checksum, the damage gets further in.
            data[mark + 148 : mark + 156] = b"%06o\0 " % tarfile.calc_chksums(data[mark : mark + 512])[0]
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


@pytest.mark.parametrize("name", ["stored.zip", "streamed.zip", "zip64.zip", "decoys.zip", "pax.tar", "gnu.tar"])
def test_fuzzed_archives_give_true_bytes_or_a_media_error(name):
    """Set FUZZ_ROUNDS for a longer run."""
    original, rng, is_tar = ARCHIVES[name](), random.Random(name), name.endswith(".tar")
    read, refused = itertools.count(), itertools.count()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 200))):
        data = mutated(original, rng, is_tar)
        try:
            members = Members((read_tar_table if is_tar else zip_table.read_zip_table)(InMemory(data)))
        except MediaError:
            next(refused)
            continue
        members.inside("")
        with mock.patch.object(archive, "members_of", lambda *_, members=members: members):
            for member in members.table["name"].to_pylist():
                try:
                    found = archive.open_member(InMemory(data), name, member, (0, None)).read()
                except MediaError:
                    continue
                assert len(found) == members.find(member).size
                assert found in (data if is_tar else FILES.values())  # A tar has no checksum of its data.
                next(read)
    assert next(read) > 20 and next(refused) > 20


@given(st.lists(st.text("ab/0é\0", min_size=1, max_size=20) | st.text("ab", min_size=1, max_size=30), min_size=1))
def test_a_member_table_is_sorted_and_finds_the_last_of_each_name(names):
    names = [f"x{name}x".replace("/", "/x") for name in names + names[::2]]
    rows = np.arange(len(names))
    raw = pa.array([name.encode() for name in names], pa.large_binary())
    members = Members(member_table(raw, {"start": rows, "size": rows, "method": rows}, "cp437"))
    assert members.table["name"].to_pylist() == sorted(set(names))
    assert {name: members.find(name).start for name in names} == dict(zip(names, rows, strict=True))

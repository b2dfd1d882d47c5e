"""No member of an archive is dropped in silence: it is read, or has an error of its own, or is named in a warning."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed import AvfeedWarning, MediaError
from avfeed._storage import archive, is_folder, list_names, local_range, read_bytes
from avfeed.recipes import Waveform
from tests.storage.archives import contents, tar_bytes, zip_bytes

pytestmark = pytest.mark.filterwarnings("error::avfeed.AvfeedWarning")
MAKERS = {"zip": zip_bytes, "tar": tar_bytes}
either_form = pytest.mark.parametrize("form", MAKERS)


def wav(count):
    soundfile.write(file := io.BytesIO(), np.full(count, count, np.int16), 16000, format="WAV")
    return file.getvalue()


@either_form
def test_indirect_names_are_listed_under_their_plain_form(save, form):
    plain = {
        "../data/a": "data/a",
        "x/../b": "b",
        "/root/c": "root/c",
        "..\\d\\e": "d/e",
        "./f/./g": "f/g",
        "h//i": "h/i",
        "../../j": "j",
    }
    litter = {"../.hidden": b"", "../__MACOSX/._a": b""}
    path = save(f"a.{form}", MAKERS[form]({name: name.encode() for name in plain} | litter))
    assert contents(path) == {listed: written.encode() for written, listed in plain.items()}
    assert read_bytes(f"{path}/h//i") == b"h//i"


@either_form
def test_names_with_one_plain_form_stay_apart_and_keep_their_sidecars(save, form):
    files = {"x.wav": wav(100), "../x.wav": wav(200), "../x.txt": b"up", "a/y.wav": wav(300), "a//y.wav": wav(400)}
    path = save(f"a.{form}", MAKERS[form](files))
    rows = {item.path.removeprefix(path): (item["num_samples"], item["text"]) for item in avfeed.scan(path)}
    assert rows == {"/x.wav": (100, None), "/__/x.wav": (200, "up"), "/a/y.wav": (300, None), "/a//y.wav": (400, None)}


@either_form
def test_a_name_may_be_both_a_file_and_a_folder(save, form):
    files = {"a.wav": b"file", "a.wav/b.wav": b"below"}
    assert contents(save(f"a.{form}", MAKERS[form](files))) == files


def test_repeated_names_are_warned_of_in_every_scan(save):
    first, second = {"a.wav": wav(100), "b.wav": wav(150), ".x": b"1"}, {"./a.wav": wav(200), ".x": b"2"}
    path = save("a.tar", tar_bytes(first) + tar_bytes(second))
    for _ in range(2):
        archive._tables.clear()
        with pytest.warns(AvfeedWarning, match=r"a\.tar: .*share a name.*1 such name: a\.wav\)") as said:
            assert avfeed.scan(path).table["num_samples"].to_pylist() == [200, 150]
        assert len(said) == 1


def test_a_hard_link_keeps_the_data_that_came_before_it(save):
    twice = tar_bytes({"a": b"old"}) + tar_bytes({"a": (tarfile.LNKTYPE, "a")})  # as `tar cf x.tar a a` writes it
    assert contents(save("twice.tar", twice)) == {"a": b"old"}
    updated = tar_bytes({"../a": b"old", "../b": (tarfile.LNKTYPE, "../a")}) + tar_bytes({"../a": b"new"})
    with pytest.warns(AvfeedWarning, match="share a name"):
        assert contents(save("updated.tar", updated)) == {"a": b"new", "b": b"old"}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_links_in_a_zip_lead_only_to_its_own_members(tmp_path, method):
    (tmp_path / "outside.wav").write_bytes(wav(50))
    links = {"b.wav": "d/a.wav", "d/c.wav": "../b.wav", "loop.wav": "loop.wav", "out.wav": "../outside.wav"}
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as file:
        file.writestr("d/a.wav", wav(100))
        for name, target in links.items():
            info = zipfile.ZipInfo(name)
            info.create_system, info.external_attr = 3, 0o120777 << 16
            file.writestr(info, target, method)
    table = avfeed.scan(tmp_path / "a.zip").table
    assert table["num_samples"].to_pylist() == [100, 100, 100, None, None]
    assert all("leads to no file" in error for error in table["error"][3:].to_pylist())


def test_a_tar_member_of_an_unknown_type_is_a_file(save):
    info = tarfile.TarInfo("a")
    info.type, info.size = b"Z", 4
    assert contents(save("a.tar", info.tobuf() + b"data".ljust(1536, b"\0"))) == {"a": b"data"}


@pytest.mark.parametrize("length", [1024, 600])
def test_a_tar_that_is_cut_between_members_is_warned_of(save, length):
    path = save("a.tar", tar_bytes({"a": b"1", "b": b"2"})[:length])
    for _ in range(2):
        archive._tables.clear()
        with pytest.warns(AvfeedWarning, match=r"a\.tar: the tar has no end marker"):
            assert contents(path) == {"a": b"1"}


@either_form
@pytest.mark.parametrize("inner", MAKERS)
def test_an_archive_in_an_archive_is_read_in_place(save, form, inner):
    held = MAKERS[inner]({"d/b.wav": wav(200), "d/b.txt": b"bee"})
    path = save(f"a.{form}", MAKERS[form]({"a.wav": wav(100), f"in.{inner}": held, "z.wav": wav(300)}))
    batches = avfeed.Loader(path, Waveform(), shuffle=False, workers=0, columns=["text"])
    found = [(batch["audio"][0, -1] * 32768, batch["text"][0]) for batch in batches]
    assert found == [(100, None), (200, "bee"), (300, None)]
    folder = f"{path}/in.{inner}/d"
    assert is_folder(folder) and list_names(folder) == ["b.txt", "b.wav"]
    assert read_bytes(":".join(map(str, local_range(f"{folder}/b.wav")))) == wav(200)
    assert len(avfeed.scan(f"{path}/in.{inner}")) == 1


INNER = tar_bytes({"b": b"2"})


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (zip_bytes({"a": b"1", "in.tar": INNER}, zipfile.ZIP_DEFLATED), r"\(in\.tar\).*is compressed"),
        (zip_bytes({"a": b"1", "in.tgz": tar_bytes(mode="w:gz")}), r"\(in\.tgz\).*gunzip"),
        (zip_bytes({"a": b"1", "in.tar": INNER[:512]}), r"\(in\.tar\).*cut short"),
        (zip_bytes({"a": b"1", "in.tar": tar_bytes({"deep.tar": INNER})}), r"\(in\.tar/deep\.tar\).*too deeply"),
    ],
    ids=["deflated", "gzipped", "cut", "deep"],
)
def test_an_inner_archive_that_cannot_be_listed_is_named(save, data, named):
    with pytest.warns(AvfeedWarning, match=named):
        assert contents(save("a.zip", data))["a"] == b"1"


def test_a_file_in_a_deflated_inner_archive_says_why_it_cannot_be_read(save):
    path = save("a.zip", zip_bytes({"in.tar": INNER}, zipfile.ZIP_DEFLATED))
    with pytest.raises(MediaError, match=r"in\.tar is compressed.*unpack"):
        read_bytes(f"{path}/in.tar/b")

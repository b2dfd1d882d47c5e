import resource
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed import AvfeedWarning, ManifestError, scan
from avfeed._scan.manifests import fairseq_tsv
from avfeed._scan.manifests.fairseq_binarized import read_binarized
from tests.scan.corpus import column, names, samples, write
from tests.support import REFERENCE

WAVEFORM = REFERENCE / "waveform"


def listed(tsv):
    return tsv.root, list(zip(tsv.names.to_pylist(), tsv.lengths.tolist(), strict=True))


@pytest.mark.parametrize("name", ["train.tsv", "noroot.tsv", "zip.tsv", "bin/train.idx", "bin/valid.idx"])
def test_every_row_opens_and_has_its_listed_length(name, monkeypatch):
    monkeypatch.chdir(WAVEFORM)
    catalog = scan(name)
    assert [len(samples(item)) for item in catalog] == column(catalog, "num_samples")


def test_binarized_names_equal_the_tsvs():
    assert listed(read_binarized(str(WAVEFORM / "bin"), "train")) == listed(
        fairseq_tsv.read_tsv(str(WAVEFORM / "train.tsv"))
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train.lengths", lambda data: data + b"5\n", "11 lengths, but .* 10 names"),
        ("train.idx", lambda data: b"TNTIDX\0\0" + data, "TNTIDX"),
        ("train.idx", lambda data: data[:40], "not a whole"),
        ("train.bin", lambda data: data[:40], "points outside"),
        ("train.bin", lambda data: b"\3\0" + data[2:], "entry 1: .*not in dict.txt"),
        ("dict.txt", lambda data: b"s 1\ns 1\n", "dict.txt, line 2: 's' is repeated"),
        ("dict.txt", lambda data: b"s\n", "dict.txt, line 1: expected"),
    ],
)
def test_binarized_faults_are_named(tmp_path, name, change, message):
    folder = shutil.copytree(WAVEFORM / "bin", tmp_path / "bin")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(ManifestError, match=message):
        scan(folder / "train.idx")


@given(
    st.lists(
        st.tuples(st.text("aé/,", max_size=9).map("x{}.wav".format), st.integers(0, 10**12)), min_size=1, max_size=30
    ),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.integers(5, 200),
)
def test_fast_reader_equals_a_plain_one_wherever_blocks_end(tmp_path, monkeypatch, rows, end, last_end, block):
    monkeypatch.setattr(fairseq_tsv, "_BLOCK", block)
    text = end.join(["root", *(f"{name}\t{length}" for name, length in rows)]) + end * last_end
    path = str(write(tmp_path / "a.tsv", text))
    assert listed(fairseq_tsv._read_clean(path)) == listed(fairseq_tsv._read_any(path)) == ("root", rows)


def test_labels_beside_a_tsv_become_columns(recordings, tmp_path):
    manifest = write(tmp_path / "dev.tsv", f"{recordings}\na.wav\t8000\nb.wav\t20000\n")
    write(tmp_path / "dev.ltr", "H I | Y O U |\n\n")
    assert column(scan(manifest), "text") == ["HI YOU", ""]
    write(tmp_path / "dev.wrd", "hi you\n007\n\n")
    assert (column(scan(manifest), "text"), scan(manifest)[0]["ltr"]) == (["hi you", "007"], "H I | Y O U |")
    write(tmp_path / "dev.wrd", "hi you\n")
    with pytest.raises(ManifestError, match=r"dev\.wrd: it has 1 lines, but .* lists 2 files"):
        scan(manifest)


def test_an_absolute_name_overrides_the_root(recordings, tmp_path):
    manifest = write(tmp_path / "a.tsv", f"corpus/sub\nc.flac\t32000\n{recordings}/a.wav\t8000\n")
    assert names(scan(manifest), recordings) == ["sub/c.flac", "a.wav"]


@pytest.mark.parametrize(
    "row", ["a.flac,16000,en", "a.flac", "a.flac\t1\textra", "a.flac\t-5", "a.flac\tmany", "a.flac\t1.5"]
)
@pytest.mark.parametrize("line", [2, 4])
def test_a_bad_row_names_its_line(tmp_path, row, line):
    lines = ["audio", "a.wav\t1", "", "b.wav\t2"]
    lines.insert(line - 1, row)
    with pytest.raises(ManifestError, match=f"a.tsv, line {line}: "):
        scan(write(tmp_path / "a.tsv", "\n".join(lines)))


@pytest.mark.parametrize("last", ["b.wav\t20000", "./b.wav\t20000", " b.wav \t20000"])
def test_rows_are_the_same_fresh_cached_and_with_no_room_for_the_cache(recordings, monkeypatch, empty_cache, last):
    monkeypatch.setattr(fairseq_tsv, "_BLOCK", 4096)
    manifest = write(recordings / "a.tsv", "\n" + "a.wav\t8000\n" * 20_000 + last)
    expected = ["a.wav"] * 20_000 + ["b.wav"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(AvfeedWarning, match="cache"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
        try:
            unstored = scan(manifest)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [names(catalog, recordings) for catalog in (unstored, scan(manifest), scan(manifest))] == [expected] * 3

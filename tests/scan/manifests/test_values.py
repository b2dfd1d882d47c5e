"""A row's values come out as the manifest wrote them."""

import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avfeed import ManifestError, scan
from avfeed._scan.manifests import rows as records
from tests.scan.corpus import column, json_lines, names, write

LEAVES = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.just(2.5) | st.sampled_from(["", "1", "é"])
OBJECTS = st.dictionaries(st.sampled_from("abc"), st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2)))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.none() | st.text("ab", max_size=2) | OBJECTS | st.lists(OBJECTS, max_size=2), min_size=1, max_size=5)
)
def test_any_json_values_come_back_as_written_across_blocks(values):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_BLOCK", 2)
        table = records.from_records("m.json", ({"x": value} for value in values))
    assert repr(table["x"].to_pylist()) == repr(values)


def test_ragged_objects_survive_joining_saving_filtering_and_splitting(recordings):
    metas = [{"a": 1}, {"b": [2]}, {"b": [3], "a": 2}]
    files = [write(recordings / f"{n}.jsonl", json_lines([{"path": "a.wav", "meta": m}])) for n, m in enumerate(metas)]
    scan(files).save(recordings / "all.arrow")
    catalog = scan(recordings / "all.arrow")
    assert repr([item["meta"] for item in catalog]) == repr(metas)
    assert column(catalog.filter(pc.field("meta", "a") == 2), "meta") == metas[2:]


def test_a_column_is_found_under_each_rows_own_key(recordings):
    entries = [
        {"path": "a.wav", "offset": 0.1, "duration": 0.2, "text": "a"},
        {"audio_filepath": "b.wav", "start": "0:00.5", "end": 0.75, "transcript": "b"},
        {"Path": "b.wav", "Text": "c"},
    ]
    catalog = scan(write(recordings / "m.jsonl", json_lines(entries)))
    assert names(catalog, recordings) == ["a.wav", "b.wav", "b.wav"] and column(catalog, "text") == ["a", "b", "c"]
    assert column(catalog, "offset") == [0.1, 0.5, 0] and column(catalog, "duration") == [0.2, 0.25, 1.25]


def test_keys_that_stand_side_by_side_are_not_merged(recordings):
    entries = [{"path": "a.wav", "text": "a", "caption": "b"}, {"path": "a.wav", "caption": "c"}]
    assert column(scan(write(recordings / "m.jsonl", json_lines(entries))), "text") == ["a", None]
    entries = [{"path": "a.wav", "offset": 0, "start": 9}, {"path": "a.wav", "start": 0.1}]
    with pytest.raises(ManifestError, match=r"line 2: it has 'start' but no 'offset'.*rename="):
        scan(write(recordings / "m.jsonl", json_lines(entries)))


def test_sidecars_of_different_suffixes_all_give_text(recordings):
    write(recordings / "a.txt", "one")
    write(recordings / "b.lab", "two")
    assert column(scan(recordings), "text") == ["one", "two", None]


@pytest.mark.parametrize(
    "text",
    [
        'path,text\na.wav,"It was late\nb.wav,and dark\na.wav,he said."\n',
        'text,path\n"It was late,a.wav\nhe said.",b.wav\n',
        'path;text\nclips/1;"It was late\nclips/2;he said."\n',
    ],
)
def test_a_quote_that_closes_rows_later_is_refused_unless_the_format_is_named(recordings, text):
    manifest = write(recordings / "m.csv", text)
    with pytest.raises(ManifestError, match=r"m.csv, line 2: a quote opens here.*format='csv'"):
        scan(manifest)
    assert len(scan(manifest, format="csv", kind="audio")) == 1


def test_text_of_several_lines_with_commas_is_one_field(recordings):
    catalog = scan(write(recordings / "m.csv", 'path,text\na.wav,"Well, one\nand, two"\n'))
    assert column(catalog, "text") == ["Well, one\nand, two"]


def test_format_tsv_takes_quotes_for_text(recordings):
    manifest = write(recordings / "m.tsv", 'path\ttext\na.wav\t"All of it."\n')
    assert [scan(manifest, format=name)[0]["text"] for name in (None, "tsv")] == ["All of it.", '"All of it."']


@pytest.mark.parametrize("header", ["path,speaker,text", "\ufeffPath, Speaker ,TEXT", "file_name,speaker,transcript"])
def test_a_joined_file_is_read_by_its_own_header(recordings, header):
    catalog = scan(write(recordings / "m.csv", f"path,text,speaker\na.wav,hello,bo\n{header}\nb.wav,ann,good day\n"))
    assert column(catalog, "text") == ["hello", "good day"] and column(catalog, "speaker") == ["bo", "ann"]


def test_a_joined_file_with_other_columns_is_refused(recordings):
    with pytest.raises(ManifestError, match="line 3: a second header"):
        scan(write(recordings / "m.csv", "path,text,speaker\na.wav,hello,bo\npath,text,age\nb.wav,hi,40\n"))


@pytest.mark.parametrize(
    ("name", "cells", "wanted"),
    [
        ("speaker", ["1.10", "1.1"], ["1.10", "1.1"]),
        ("clip_id", ["1.10", "2.5"], ["1.10", "2.5"]),
        ("id", ["20240101.123456789012", "1.5"], ["20240101.123456789012", "1.5"]),
        ("part", ["1.10", "1.1"], ["1.10", "1.1"]),
        ("score", ["1.10", "2.50"], [1.1, 2.5]),
        ("score", ["2", "2.00"], [2.0, 2.0]),
        ("speaker", ["3.0", "4.0"], [3.0, 4.0]),
    ],
)
def test_decimals_stay_text_where_they_are_names(recordings, name, cells, wanted):
    manifest = write(recordings / "m.csv", f"path,{name}\n" + "".join(f"a.wav,{cell}\n" for cell in cells))
    assert column(scan(manifest), name) == wanted

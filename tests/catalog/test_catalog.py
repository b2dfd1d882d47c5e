import dataclasses
import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed import Catalog, ManifestError, MediaError, open_video, scan
from avfeed._catalog import catalog_file
from avfeed._catalog.arrays import cell_reader, digest
from avfeed._catalog.paths import factor
from avfeed._storage import known_objects
from tests.scan.corpus import column, json_lines, names, ramp, samples, write, write_ramp
from tests.support import AWKWARD, DATA


def numbered(count, **columns):
    return Catalog(pa.table({"path": [f"{n}.wav" for n in range(count)], **columns}), "audio", root="/x")


@pytest.mark.parametrize(
    "keep",
    [
        pc.field("num_samples") > 10000,
        ~pc.ends_with(pc.field("path"), "corpus/a.wav"),
        [False, True, True],
        pa.array([None, True, True]),
        lambda item: item["file_duration"] > 1,
    ],
)
def test_filter_keeps_order_and_row_ids(recordings, keep):
    part = scan(recordings).filter(keep)
    assert names(part, recordings) == ["b.wav", "sub/c.flac"] and column(part, "row_id") == [1, 2]
    assert part[0].index == 0


def test_filter_refuses_what_is_no_mask_and_may_leave_nothing(recordings, tmp_path):
    catalog = scan(recordings)
    with pytest.raises(ValueError, match="one boolean for each of the 3 rows"):
        catalog.filter([0, 1, 2])
    catalog.filter([False] * 3).save(tmp_path / "none.arrow")
    assert str(scan(tmp_path / "none.arrow").summary()).startswith("0 audio items")


def test_split_deals_each_row_once_and_repeatably():
    catalog = numbered(1000)
    parts = [column(part, "row_id") for part in catalog.split(0.8, 0.15, 0.05)]
    assert list(map(len, parts)) == [800, 150, 50] and sorted(np.concatenate(parts)) == list(range(1000))
    assert all(part == sorted(part) for part in parts)
    assert column(catalog.split(0.8)[0], "row_id") == parts[0] != column(catalog.split(0.8, seed=1)[0], "row_id")
    assert [len(part) for part in numbered(3).split(0.98, 0.01, 0.01)] == [1, 1, 1]
    with pytest.raises(ValueError, match="add up to at most 1"):
        catalog.split(80, 20)


def test_split_by_a_column_keeps_its_groups_together():
    train, valid = numbered(1000, speaker=[f"s{n % 50}" for n in range(1000)]).split(0.9, by="speaker")
    assert len(valid) == 100 and not set(column(train, "speaker")) & set(column(valid, "speaker"))


def test_pickle_refers_to_the_mapped_file_while_that_lasts(recordings, empty_cache):
    catalog = scan(write(recordings / "a.tsv", "\n" + "a.wav\t8000\n" * 5000))
    assert len(pickle.dumps(catalog)) < 2000
    assert pickle.loads(pickle.dumps(catalog)).table == catalog.table
    shutil.rmtree(empty_cache)
    assert pickle.loads(pickle.dumps(catalog)).table == catalog.table


def test_a_local_catalogs_pickle_names_no_remote_object(recordings, monkeypatch):
    monkeypatch.setattr(known_objects, "_expected", {})
    known_objects.expect(["s3://elsewhere/a.wav"])
    assert b"s3://" not in pickle.dumps(scan(recordings))


def test_saved_catalog_follows_its_corpus_or_stays_with_it(recordings, tmp_path):
    entries = [{"path": "a.wav", "expand_wav": ["b.wav"]}, {"path": "b.wav"}, {"path": "sub/c.flac"}]
    catalog = scan(write(recordings / "m.jsonl", json_lines(entries))).filter([True, False, True])
    catalog.save(recordings / "lists/train.arrow")
    alone = shutil.copy(recordings / "lists/train.arrow", tmp_path / "alone")
    assert scan(alone).table == catalog.table
    moved = recordings.rename(tmp_path / "moved")
    again = pickle.loads(pickle.dumps(scan(moved / "lists/train.arrow")))
    assert names(again, moved) == ["a.wav", "sub/c.flac"] and column(again, "row_id") == [0, 2]
    assert column(again, "expand_wav") == [[f"{moved}/b.wav"], None]
    assert again.names_digest() == catalog.names_digest()


def test_saved_catalog_fixes_the_rows_and_later_change_fails_at_load(recordings, tmp_path):
    scan(recordings).save(tmp_path / "c.arrow")
    write_ramp(recordings / "a.wav", 99)
    item = scan(tmp_path / "c.arrow")[0]
    with pytest.raises(MediaError, match="99 samples, but is listed with 8000"):
        item.read_audio()


def test_save_replaces_only_a_catalog(recordings):
    catalog = scan(recordings)
    catalog.save(recordings / "c.arrow")
    scan(recordings / "c.arrow").filter([True, False, False]).save(recordings / "c.arrow")
    assert len(scan(recordings / "c.arrow")) == 1
    with pytest.raises(ValueError, match="is not a catalog"):
        catalog.save(recordings / "a.wav")


def test_damaged_and_newer_catalogs_are_refused(recordings, tmp_path, monkeypatch):
    catalog, path = scan(recordings), tmp_path / "c.arrow"
    catalog.save(path)
    data = path.read_bytes()
    for damaged in (data[:-20], data.replace(b"b.wav", b"x.wav")):
        path.write_bytes(damaged)
        with pytest.raises(ManifestError, match="damaged"):
            scan(path)
    with monkeypatch.context() as patch:
        patch.setattr(catalog_file, "VERSION", 2)
        catalog.save(path)
    with pytest.raises(ManifestError, match="format version is 2"):
        scan(path)


def test_frozen_catalog_of_version_1_gives_its_rows_and_batches():
    from avfeed import Loader
    from avfeed.recipes import Waveform

    folder = DATA / "frozen/catalog-1"
    catalog = scan(folder / "catalog.arrow")
    rows = [(item["row_id"], item.path, item["text"], item["sample_rate"]) for item in catalog]
    assert rows == [(0, f"{folder}/audio/a.wav", "één", 16000), (2, f"{folder}/audio/b.flac", "007", 16000)]
    assert catalog.names_digest() == catalog.filter([True, True]).names_digest() == "11d19293ad89dfc5071d7fd6989ab07d"
    with Loader(catalog, Waveform(), batch_size=2, shuffle=False, workers=0) as loader:
        (batch,) = loader
    assert batch["lengths"].tolist() == [320, 800]
    np.testing.assert_array_equal(batch["audio"][0, :320] * 32768, ramp(480)[160:])
    np.testing.assert_array_equal(batch["audio"][1, :800] * 32768, ramp(800))


def test_digest_follows_names_and_spans_but_not_the_folder(recordings, tmp_path):
    def digest_of(folder, *rows):
        return scan(
            write(tmp_path / "m.csv", "path,offset\n" + "".join(f"{folder}/{r}\n" for r in rows))
        ).names_digest()

    first = digest_of(recordings, "a.wav,0", "b.wav,0")
    moved = recordings.rename(tmp_path / "moved")
    assert digest_of(moved, "a.wav,0", "b.wav,0") == first
    assert len({first, digest_of(moved, "b.wav,0", "a.wav,0"), digest_of(moved, "a.wav,0", "b.wav,0.1")}) == 3
    assert digest(pa.array(["ab", "c"])) != digest(pa.array(["a", "bc"]))
    large = np.arange(600_000)
    assert digest(pa.array(large)) != digest(pa.array(np.append(large[:-1], 0)))


def test_item_is_a_mapping_of_public_columns():
    catalog = numbered(2, text=["é", None], _hidden=[1, 2])
    assert dict(catalog[-2]) == {"row_id": 0, "path": "/x/0.wav", "text": "é", "error": None, "duration": None}
    assert catalog[1].get("text", "none") == catalog[1].get("absent", "none") == "none"
    assert "_hidden" not in catalog.table.column_names
    with pytest.raises(KeyError, match="txet"):
        catalog[0]["txet"]


def test_items_give_columns_with_defaults():
    items = numbered(3, size=[5, None, 7]).batch(np.array([2, 1]))
    assert items.numbers("size", -1).tolist() == items.values("size", -1) == [7, -1]
    assert np.isnan(items.numbers("size", np.nan)[1]) and items.numbers("absent", 4).tolist() == [4, 4]
    assert items.values("path") == [item.path for item in items] == ["/x/2.wav", "/x/1.wav"]


@given(
    st.one_of(*(st.lists(st.none() | s) for s in (st.text(), st.integers(-9, 9), st.floats(0, 1), st.booleans()))),
    st.integers(0, 9),
)
def test_cells_read_from_buffers_equal_arrows_own(values, skip):
    array = pa.array(values)[skip:]
    assert list(map(cell_reader(array), range(len(array)))) == values[skip:]


@given(st.lists(st.text("/aé-", max_size=6).map("/d/{}x".format), min_size=1))
def test_root_and_names_give_back_the_addresses(addresses):
    root, relative = factor(pa.array(addresses))
    assert root.startswith("/d/") and [root + name for name in relative.to_pylist()] == addresses


def test_audio_span_is_the_slice_of_the_recording(recordings):
    entries = [{"path": "b.wav", "offset": 0.25, "duration": 0.5}, {"path": "b.wav", "offset": 1}]
    entries += [{"path": "b.wav", "offset": 1, "duration": 0.3}, {"path": "b.wav", "offset": 1, "duration": 5}]
    catalog = scan(write(recordings / "m.jsonl", json_lines(entries)))
    np.testing.assert_array_equal(samples(catalog[0]), ramp(12000)[4000:])
    np.testing.assert_array_equal(samples(catalog[0], start=0.25, stop=9), ramp(12000)[8000:])
    np.testing.assert_array_equal(samples(catalog[1]), ramp(20000)[16000:])
    np.testing.assert_array_equal(samples(catalog[2]), ramp(20000)[16000:])
    assert "its span reaches 6 s" in catalog[3]["error"]
    starts, counts = catalog.spans(8000)
    assert starts[:3].tolist() == [2000, 8000, 8000]
    assert (
        counts[:3].tolist() == [len(samples(catalog[row], sample_rate=8000)) for row in range(3)] == [4000, 2000, 2000]
    )


def test_a_manifests_word_is_verified_on_load(recordings):
    write_ramp(recordings / "slow.wav", 8000, rate=8000)
    rows = "a.wav,0.52,16000\nb.wav,0.5,16000\nslow.wav,1,16000\n"
    rounded, wrong, slow = scan(write(recordings / "m.csv", "path,duration,sample_rate\n" + rows))
    assert len(samples(rounded)) == 8000
    with pytest.raises(MediaError, match=r"b\.wav: it lasts 1\.250 s, but is listed with 0\.5 s"):
        wrong.read_audio()
    with pytest.raises(MediaError, match="8000 Hz"):
        slow.read_audio()


def test_a_rare_rate_among_stated_durations_is_still_read(recordings):
    write_ramp(recordings / "slow.wav", 8000, rate=8000)
    catalog = scan(write(recordings / "m.csv", "path,duration\na.wav,0.5\nslow.wav,1\n" + "a.wav,0.5\n" * 98))
    assert catalog[1].read_audio(sample_rate=16000).samples.shape == (1, catalog.spans(16000)[1][1])


def test_video_span_counts_from_its_first_frame(tmp_path):
    path = AWKWARD / "bframes.mp4"
    item = scan(write(tmp_path / "m.csv", f"video,start,end,fps\n{path},1,2,30\n"))[0]
    assert (item["fps"], item["stated_fps"]) == (25, 30)
    with item.open_video() as span, open_video(path) as whole:
        assert len(span) == 25
        np.testing.assert_array_equal(span.frames([0, 24]), whole.frames([25, 49]))


def test_summary_is_data_and_harmless_text(recordings):
    write(recordings / "\x1b[2Jbad.wav", "")
    summary = scan(recordings).summary()
    data = json.loads(json.dumps(dataclasses.asdict(summary), allow_nan=False))
    assert (data["items"], data["unreadable"], data["hours"]) == (4, 1, pytest.approx(3.75 / 3600))
    assert data["seconds"] == {"min": 0.5, "median": 1.25, "max": 2} and data["values"]["sample_rate"] == {"16000": 3}
    assert "\\x1b[2Jbad.wav" in str(summary) and "\x1b" not in str(summary)

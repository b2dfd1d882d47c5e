"""Second media: the files that a row's other columns name, or that share its stem."""

import pickle
import shutil

import numpy as np
import pytest

import avfeed
from avfeed import ManifestError, MediaError, scan
from avfeed._catalog.frame_rows import frame_spans
from avfeed._catalog.kinds import VIDEO_OR_FRAMES
from avfeed._scan.medium_catalogs import scan_medium
from avfeed._scan.scan import scan_table
from avfeed.recipes import Waveform
from tests.scan.corpus import RATE, column, json_lines, names, ramp, samples, write, write_frames, write_ramp
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401


@pytest.fixture
def pairs(tmp_path):
    """Four noisy recordings of 2 s, and clean ones of 1000, 2000, 3000 and 4000 samples."""
    for number in range(4):
        write_ramp(tmp_path / f"corpus/noisy/{number}.wav", 2 * RATE)
        write_ramp(tmp_path / f"corpus/clean/{number}.wav", 1000 * (number + 1))
    rows = "".join(f"../noisy/{number}.wav,../clean/{number}.wav\n" for number in range(4))
    return write(tmp_path / "corpus/lists/m.csv", "audio,Clean\n" + rows)


def lengths(catalog, source="clean"):
    """Each row's number of samples, on which scanning and reading must agree."""
    medium = scan_medium(catalog, source, "audio")
    assert column(medium, "row_id") == column(catalog, "row_id")
    assert column(medium, "path") == [item.path_of(source) for item in catalog]
    assert medium.spans()[1].tolist() == [len(samples(item, source=source)) for item in catalog]
    return medium.spans()[1].tolist()


def test_a_column_resolves_after_filtering_splitting_and_pickling(pairs):
    catalog = scan(pairs)
    assert lengths(catalog) == lengths(catalog, "Clean") == [1000, 2000, 3000, 4000]
    assert column(catalog, "clean")[0] == "../clean/0.wav"
    assert lengths(pickle.loads(pickle.dumps(catalog.filter([False, True, False, True])))) == [2000, 4000]
    assert sorted(length for part in catalog.split(0.5) for length in lengths(part)) == [1000, 2000, 3000, 4000]
    medium = scan_medium(catalog, "clean", "audio")
    assert pickle.loads(pickle.dumps(medium)).table == medium.table
    assert not catalog.absent().any() and not medium.absent().any() and not medium.errors().any()


def test_a_saved_catalog_finds_second_media_where_they_were_or_have_moved(pairs, tmp_path):
    catalog = scan(pairs)
    catalog.save(tmp_path / "corpus/c.arrow")
    shutil.copy(tmp_path / "corpus/c.arrow", tmp_path / "alone.arrow")
    assert lengths(scan(tmp_path / "alone.arrow")) == [1000, 2000, 3000, 4000]
    (tmp_path / "deep").mkdir()
    (tmp_path / "corpus").rename(tmp_path / "deep/moved")
    moved = scan(tmp_path / "deep/moved/c.arrow")
    assert lengths(moved) == [1000, 2000, 3000, 4000] and moved.names_digest() == catalog.names_digest()


def test_paths_are_written_in_any_way_that_path_may_be(pairs, tmp_path, monkeypatch):
    corpus = tmp_path / "corpus"
    shutil.make_archive(corpus / "z", "zip", corpus / "clean")
    shutil.make_archive(corpus / "t", "tar", corpus / "clean")
    write_ramp(tmp_path / "work/here.wav", 500)
    monkeypatch.chdir(tmp_path / "work")
    cells = ["clean\\0.wav", " ./clean/1.wav ", f"{corpus}/clean/2.wav", f"file://{corpus}/clean/3.wav"]
    cells += ["z.zip/0.wav", "t.tar/1.wav", "here.wav"]
    manifest = write(corpus / "m.jsonl", json_lines({"path": "noisy/0.wav", "clean": cell} for cell in cells))
    catalog = scan(manifest)
    assert lengths(catalog) == [1000, 2000, 3000, 4000, 1000, 2000, 500]
    as_path = scan(manifest, rename={"clean": "path"})
    assert column(scan_medium(catalog, "clean", "audio"), "path") == column(as_path, "path")


def test_the_working_directory_is_that_of_this_scan(pairs, tmp_path, monkeypatch):
    write(pairs, "path,clean\n../noisy/0.wav,here.wav\n")
    for length in 300, 400:
        monkeypatch.chdir(write_ramp(tmp_path / f"{length}/here.wav", length).parent)
        catalog = scan(pairs)
        monkeypatch.chdir(tmp_path)
        assert lengths(catalog) == [length]


def test_rows_of_joined_manifests_keep_their_own_bases_as_any_kind(tmp_path):
    for split, length in ("test", 100), ("train", 200):
        write_ramp(tmp_path / split / "clean.wav", length)
        write_marked(tmp_path / split / "a.mp4", frames=3)
        write(tmp_path / split / "metadata.csv", "file_name,clean\na.mp4,clean.wav\n")
    scan(tmp_path).save(tmp_path / "c.arrow")
    for catalog in scan(tmp_path), scan(tmp_path / "c.arrow"), scan(scan(tmp_path), kind="audio"):
        assert lengths(catalog) == [100, 200]
    assert lengths(scan([tmp_path / "train/metadata.csv", tmp_path / "c.arrow"])) == [200, 100, 200]


def test_a_column_from_sidecars_starts_in_the_scanned_folder(pairs, tmp_path):
    write_ramp(tmp_path / "corpus/set/deep/a.wav", 10)
    write(tmp_path / "corpus/set/deep/a.json", '{"clean": "../clean/1.wav"}')
    assert lengths(scan(tmp_path / "corpus/set")) == [2000]


def test_an_empty_cell_is_absent_and_a_missing_file_is_unreadable(pairs):
    write(pairs.parent / "junk.wav", "junk")
    cells = "../clean/0.wav", "", "gone.wav", "junk.wav"
    catalog = scan(write(pairs, "path,clean\n" + "".join(f"../noisy/0.wav,{cell}\n" for cell in cells)))
    medium = scan_medium(catalog, "clean", "audio")
    assert medium.absent().tolist() == [False, True, False, False]
    assert medium.errors().tolist() == [False, True, True, True]
    assert names(medium, pairs.parent)[1:] == ["", "gone.wav", "junk.wav"]
    assert column(medium, "error")[1:3] == ["the row's 'clean' is empty", "no such file"]
    with pytest.raises(MediaError, match=r"0\.wav: the row's 'clean' is empty"):
        catalog[1].read_audio(source="clean")


@pytest.mark.parametrize("kind", ["audio", "image", "array", "text", VIDEO_OR_FRAMES])
def test_a_medium_may_be_absent_from_all_rows_or_have_no_rows(pairs, kind):
    catalog = scan(write(pairs, json_lines([{"path": "../noisy/0.wav", "offset": 1, "clean": None}])))
    for source in "clean", ".none":
        medium = scan_medium(catalog, source, kind)
        assert medium.absent().tolist() == medium.errors().tolist() == [True] and not medium.remote
        assert len(scan_medium(catalog.filter([False]), source, kind)) == 0


def test_each_file_is_probed_once_and_again_when_it_changes(pairs, probes):
    catalog = scan(write(pairs, "path,clean\n" + "../noisy/0.wav,../clean/1.wav\n" * 3))
    probes.clear()
    assert lengths(catalog) == lengths(catalog) == [2000] * 3 and probes == ["1.wav"]
    write_ramp(pairs.parent / "../clean/1.wav", 50)
    assert lengths(catalog) == [50] * 3


def test_a_wrong_column_is_named_along_with_the_others(pairs):
    catalog = scan(write(pairs, "path,text,score\n../noisy/0.wav,Yes and/or no.,3\n"))
    for source, cause in ("clean", "no column 'clean'"), ("text", "'text' holds no"), ("score", "'score' holds no"):
        with pytest.raises(ValueError, match=f"{cause}.*'path'.*'score'"):
            scan_medium(catalog, source, "audio")
        with pytest.raises(ValueError, match=cause):
            catalog[0].path_of(source)


def test_the_column_that_became_path_keeps_its_name_as_a_source(pairs):
    assert lengths(scan(pairs), "audio") == [2 * RATE] * 4


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_a_manifest_with_no_path_column_is_told_about_rename(pairs, separator):
    write(pairs, "noisy,clean\n../noisy/0.wav,../clean/0.wav\n".replace(",", separator))
    with pytest.raises(ManifestError, match="rename="):
        scan(pairs, kind="audio")
    catalog = scan(pairs, rename={"noisy": "path"})
    assert (lengths(catalog), lengths(catalog, "noisy")) == ([1000], [2 * RATE])


@pytest.mark.parametrize("archive", [None, "zip", "tar"])
def test_a_suffix_names_the_file_of_the_same_stem(tmp_path, archive):
    source = tmp_path / "set"
    for name in "a.left", "a.right", "b", "c":
        write_ramp(source / f"{name}.wav", 100)
    for name, rows in ("a", 1), ("a.right", 2), ("b", 3):
        np.save(source / f"{name}.npy", np.zeros((rows, 80), np.float32))
    if archive:
        source = shutil.make_archive(source, archive, source)
    catalog = scan(source)
    medium = scan_medium(catalog, ".npy", "array")
    assert names(medium, source) == ["a.npy" if archive else "a.left.npy", "a.right.npy", "b.npy", "c.npy"]
    assert column(medium, "num_frames") == [1 if archive else None, 2, 3, None]
    assert medium.absent().tolist() == [not archive, False, False, True]
    assert (medium[2]["array_type"], medium[3]["error"]) == ("float32[80]", "there is no .npy file of this stem")
    assert catalog[2].read_bytes(source=".npy") == (tmp_path / "set/b.npy").read_bytes()
    with pytest.raises(MediaError, match=r"c\.npy"):
        catalog[3].read_bytes(source=".npy")


def test_the_stem_of_a_frame_folder_is_its_name(tmp_path):
    write_frames(tmp_path / "take.1", 2)
    write_frames(tmp_path / "take.2", 2)
    np.save(tmp_path / "take.1.npy", np.int64(7))
    np.save(tmp_path / "take.npy", np.zeros(3))
    medium = scan_medium(scan(tmp_path, kind="frames"), ".npy", "array")
    assert (column(medium, "num_frames"), column(medium, "array_type")) == ([1, None], ["int64[]", None])


def test_text_is_read_as_sidecars_are(recordings):
    write(recordings / "a.caption", " één\r\ntwo\n", "utf-16")
    write(recordings / "b.caption", "é", "latin-1")
    medium = scan_medium(scan(recordings), ".caption", "text")
    assert column(medium, "text") == ["één\ntwo", None, None] and medium.absent().tolist() == [False, False, True]
    assert medium[0]["error"] is None and medium[1]["error"].startswith("line 1: byte 0xe9")


def test_a_span_carries_over_and_is_clipped_to_the_other_file(pairs):
    spans = "0.05,0.1", "0.2,1", "0.2,", "0.25,1"
    catalog = scan(
        write(pairs, "path,clean,offset,duration\n" + "".join(f"../noisy/0.wav,../clean/3.wav,{s}\n" for s in spans))
    )
    assert lengths(catalog.filter([True, True, True, False])) == [1600, 800, 800]
    np.testing.assert_array_equal(samples(catalog[0], source="clean", start=0.05), ramp(2400)[1600:])
    np.testing.assert_array_equal(samples(scan_medium(catalog, "clean", "audio")[1]), ramp(4000)[3200:])
    late = scan_medium(catalog, "clean", "audio")
    assert late[3]["error"] == "it lasts 0.250 s, but the row's span starts at 0.25 s" and not late.absent().any()
    with pytest.raises(MediaError, match="span starts at"):
        catalog[3].read_audio(source="clean")


def test_claims_about_the_whole_main_file_do_not_carry_over(pairs):
    write_ramp(pairs.parent / "long.wav", 3 * RATE, 8000)
    catalog = scan(write(pairs, "path,clean,duration,num_samples,sr\n../noisy/0.wav,long.wav,2,32000,16000\n"))
    assert lengths(catalog) == [3 * RATE]


def test_the_duration_of_a_video_is_a_span_only_if_the_file_is_longer(tmp_path):
    write_marked(tmp_path / "a.mp4", frames=25)
    write_ramp(tmp_path / "a.wav", 2 * RATE)
    np.save(tmp_path / "a.npy", np.zeros(100))
    catalog = scan(write(tmp_path / "m.csv", "path,duration\na.mp4,0.4\na.mp4,1.0\n"))
    assert lengths(catalog, ".wav") == [6400, 2 * RATE]
    arrays = scan_medium(catalog, ".npy", "array")
    assert (column(arrays, "offset"), column(arrays, "duration")) == ([0, None], [0.4, None])


@pytest.mark.parametrize("video", ["a.mp4", "a"])
def test_an_item_reads_second_audio_from_its_first_frame_on(tmp_path, video):
    write_marked(tmp_path / "a.mp4", frames=10)
    write_frames(tmp_path / "a", 10)
    write_ramp(tmp_path / "a.wav", RATE)
    item = scan(write(tmp_path / "m.csv", f"path,offset,duration,fps\n{video},0.09,0.2,25\n"))[0]
    with item.open_video() as opened:
        assert read_marks(opened.frames([0])) == [3]
    np.testing.assert_array_equal(samples(item, source=".wav"), ramp(RATE)[3 * 640 : 8 * 640])


def test_a_second_video_may_be_a_file_a_frame_folder_or_a_picture(tmp_path):
    write_marked(tmp_path / "a.mp4", frames=25)
    write_marked(tmp_path / "short.mp4", frames=12, first_mark=100)
    write_frames(tmp_path / "masks", 25, first_mark=200)
    rows = "".join(f"a.mp4,{cell},0.4,0.2\n" for cell in ("short.mp4", "masks/", "masks/003.png"))
    catalog = scan(write(tmp_path / "m.csv", "path,mask,offset,duration\n" + rows))
    medium = scan_medium(catalog, "mask", VIDEO_OR_FRAMES)
    assert medium.kind == "frames" and frame_spans(medium)[1].tolist() == [2, 5, 1]
    for row, marks in enumerate([[110, 111], [210, 211, 212, 213, 214], [203]]):
        for opened in medium[row].open_video(), catalog[row].open_video(source="mask"):
            with opened as video:
                assert read_marks(video.frames(range(len(video)))) == marks
    assert read_marks([catalog[2].read_image(source="mask")]) == [203]
    assert scan_medium(catalog, "mask", "image")[2]["width"] == 96
    assert scan_medium(catalog.filter([True, False, False]), "mask", VIDEO_OR_FRAMES).kind == "video"


def test_a_span_of_a_frame_folder_needs_a_rate(pairs):
    write_frames(pairs.parent / "lips", 20)
    catalog = scan(write(pairs, "path,lips,offset,fps\n../noisy/0.wav,lips,1,10\n../noisy/0.wav,lips,1,\n"))
    medium = scan_medium(catalog, "lips", VIDEO_OR_FRAMES)
    assert len(medium[0].open_video()) == len(catalog[0].open_video(source="lips")) == 10
    assert "give the row an fps" in medium[1]["error"]


def test_a_pack_says_that_it_lacks_the_medium(pairs, tmp_path):
    avfeed.pack(pairs, tmp_path / "p", Waveform())
    with pytest.raises(ManifestError, match="does not hold the medium 'clean'"):
        scan_medium(scan(tmp_path / "p"), "clean", "audio")
    with pytest.raises(ManifestError, match="holds audio, not video"):
        scan_table(tmp_path / "p", kind=VIDEO_OR_FRAMES)


@pytest.mark.slow
def test_second_media_may_be_in_an_object_store(s3, pairs, tmp_path):  # noqa: F811
    corpus = tmp_path / "corpus"
    scan(pairs).save(corpus / "c.arrow")
    np.save(corpus / "noisy/1.npy", np.zeros(5))
    shutil.make_archive(corpus / "t", "tar", corpus / "noisy")
    url = s3.put_folder(corpus)
    mixed = scan(write(pairs, f"path,clean\n../noisy/0.wav,../clean/0.wav\n../noisy/0.wav,{url}/clean/1.wav\n"))
    assert lengths(mixed) == [1000, 2000] and not mixed.remote and scan_medium(mixed, "clean", "audio").remote
    shutil.rmtree(corpus)
    for source in "lists/m.csv", "c.arrow":
        assert lengths(scan(f"{url}/{source}")) == [1000, 2000, 3000, 4000]
    for source in "noisy", "t.tar":
        assert scan_medium(scan(f"{url}/{source}"), ".npy", "array").absent().tolist() == [True, False, True, True]

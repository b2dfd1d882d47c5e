"""What a check finds with a `Sample`, in the row's own file and in its second media."""

import numpy as np
import pytest

import avfeed
from avfeed import Sample, Window
from avfeed._prepare.synthetic import write_frame_folders
from avfeed._scan import children
from avfeed.outputs import Array, Audio, Image, Text, Video
from avfeed.recipes import Clips
from tests.report.check_corpora import AWKWARD, cut_off, details, found, overwrite, set_traps, write_jsonl, write_wavs
from tests.support.clocks import time_out_only_hung_children

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


def pairs(folder, *seconds):
    """A manifest whose row n has `n.wav`, and that second file in `clean`."""
    write_wavs(folder, *(f"{n}.wav" for n in range(len(seconds))))
    return write_jsonl(folder / "a.jsonl", *({"path": f"{n}.wav", "clean": name} for n, name in enumerate(seconds)))


def denoise(**options):
    return Sample(noisy=Audio(16000), clean=Audio(16000, source="clean", **options))


@pytest.mark.parametrize("deep", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_sample_leaves_out_what_its_loader_does(deep):
    recipe = Sample(Window(3.5), video=Video(), audio=Audio(16000))
    report, loader = avfeed.check(AWKWARD, recipe, deep=deep), avfeed.Loader(AWKWARD, recipe, batch_size=1)
    assert "left out by the recipe: shorter than 3.5 s" in str(report)
    bad = {row for problem in report.problems if problem.bad for row in problem.items["row_id"].to_pylist()}
    listed = set(np.flatnonzero(~np.any([*recipe.select(loader.catalog).values()], axis=0)).tolist())
    assert set(report.catalog.table["row_id"].to_pylist()) == listed - bad


@pytest.mark.parametrize("deep", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("optional", [False, True])
def test_a_bad_second_file_is_listed_for_its_row_with_its_path(tmp_path, deep, optional):
    write_wavs(tmp_path, "good.wav", "cut.wav", "holed.flac")
    cut_off(tmp_path / "cut.wav")
    overwrite(tmp_path / "holed.flac", 3000, 200)
    source = pairs(tmp_path, "good.wav", "gone.wav", "cut.wav", None, "holed.flac")
    report = avfeed.check(source, denoise(optional=optional), deep=deep)
    expected = {"missing": ["1.wav"], "cut-off": ["2.wav"]}
    expected |= {"damaged": ["4.wav"]} if deep else {}
    expected |= {} if optional else {"left-out": ["3.wav"]}
    assert found(report) == expected
    assert details(report, "missing")[0].startswith(f"{tmp_path / 'gone.wav'}: ")
    assert details(report, "cut-off")[0].startswith(f"{tmp_path / 'cut.wav'}: ")
    assert len(avfeed.Loader(report.catalog, denoise(optional=optional), batch_size=1)) == 5 - len(expected)


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("make", [Text, Array, Image])
def test_a_missing_sidecar_is_bad_unless_it_is_optional(tmp_path, make, deep):
    write_wavs(tmp_path, "a.wav")
    required = avfeed.check(tmp_path, Sample(audio=Audio(16000), more=make(source=".x")), deep=deep)
    assert (required.ok, details(required, "missing")) == (False, [f"{tmp_path / 'a.x'}: no such file"])
    optional = avfeed.check(tmp_path, Sample(audio=Audio(16000), more=make(source=".x", optional=True)), deep=deep)
    assert (optional.ok, optional.problems) == (True, ())


def test_a_deep_check_finds_nan_in_arrays_and_only_in_a_rows_span(tmp_path):
    write_wavs(tmp_path, "a.wav", seconds=2)
    values = np.zeros((100, 3), np.float32)
    values[70, 1:] = np.nan, np.inf
    np.save(tmp_path / "a.npy", values)
    source = write_jsonl(tmp_path / "a.jsonl", *({"path": "a.wav", "offset": n, "duration": 1} for n in range(2)))
    recipe = Sample(audio=Audio(16000), pitch=Array(source=".npy", rate=50))
    cause = "2 of its values, the first at index 70 of its first axis"
    assert avfeed.check(source, recipe).ok
    report = avfeed.check(source, recipe, deep=True)
    assert (details(report, "nan"), report.good) == ([f"{tmp_path / 'a.npy'}: {cause}"], 1)
    assert details(avfeed.check(tmp_path, Sample(x=Array()), deep=True), "nan") == [cause]


@pytest.mark.slow
def test_a_deep_check_decodes_second_videos_and_frame_folders(face_folder, tmp_path):
    frames = write_frame_folders(tmp_path / "frames", 2, frames=4, size=32)
    (frames / "001/0002.jpg").write_text("junk")
    others = [frames / "000", frames / "001", face_folder / "004.mp4"]
    rows = [{"path": str(face_folder / f"00{n}.mp4"), "other": str(other)} for n, other in enumerate(others)]
    recipe = Sample(x=Video(), y=Video(source="other"))
    report = avfeed.check(write_jsonl(tmp_path / "a.jsonl", *rows), recipe, deep=True)
    assert (found(report)["damaged"], report.good) == (["001.mp4"], 2)
    assert details(report, "damaged")[0].startswith(f"{frames / '001'}: 0002.jpg")


@pytest.mark.slow
def test_a_second_file_that_crashes_or_hangs_its_reader_costs_only_its_row(tmp_path, monkeypatch):
    children.dismiss()
    time_out_only_hung_children(monkeypatch, set_traps(tmp_path / "traps", monkeypatch) / "hung")
    names = "trap-crash-probing.wav", "trap-crash-decoding.wav", "trap-hang-decoding.wav", "good.wav"
    report = avfeed.check(pairs(write_wavs(tmp_path / "files", *names), *names), denoise(), deep=True)
    assert (found(report), report.good) == ({"crash": ["0.wav", "1.wav"], "hang": ["2.wav"]}, 1)
    assert names[0] in details(report, "crash")[0]


def test_oddities_follow_from_the_outputs(face_folder, tmp_path):
    write_wavs(tmp_path, "narrow.wav", rate=8000)
    report = avfeed.check(pairs(tmp_path, "narrow.wav"), denoise())
    assert details(report, "sample-rate") == [f"{tmp_path / 'narrow.wav'}: 8000 Hz, where the recipe takes 16000"]
    report = avfeed.check(face_folder, Sample(Window(1, fps=30), v=Video(), a=Audio(96000)))
    assert set(found(report)) == {"frame-rate", "sample-rate"}
    for outputs, odd in ({}, False), ({"a": Audio(16000, optional=True)}, False), ({"a": Audio(16000)}, True):
        assert ("no-sound" in found(avfeed.check(AWKWARD, Sample(v=Video(), **outputs)))) == odd


@pytest.mark.slow
def test_a_sample_of_video_takes_frame_folders_and_packs_but_no_other_kind(face_folder, tmp_path):
    recipe = Sample(Window(frames=4), v=Video())
    assert avfeed.check(write_frame_folders(tmp_path / "frames", 2, frames=4), recipe, deep=True).good == 2
    avfeed.pack([face_folder / "000.mp4"], tmp_path / "pack", Clips(size=32))
    assert avfeed.check(tmp_path / "pack", recipe).good == 1
    with pytest.raises(ValueError, match="takes items of kind 'video', not 'audio'"):
        avfeed.check(tmp_path, recipe, kind="audio")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [denoise(), Sample(clean=Audio(16000, source="clean"))], ids=["both", "second only"])
def test_a_whole_pack_with_second_media_has_no_problem(tmp_path, recipe):
    write_wavs(tmp_path / "corpus", "a.wav", "b.wav")
    packed = avfeed.pack(pairs(tmp_path / "corpus", "a.wav", "b.wav"), tmp_path / "pack", recipe).path
    for given in recipe, None:
        report = avfeed.check(packed, given, deep=True)
        assert (len(report.catalog), [problem.name for problem in report.problems]) == (2, [])

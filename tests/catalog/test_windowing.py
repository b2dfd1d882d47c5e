import numpy as np
import pyarrow as pa
import pytest

import avfeed
from avfeed import Sample
from avfeed.outputs import Array, Audio, Text
from avfeed.recipes import Frames, Waveform
from tests.recipes.speech_files import assert_same_batches, epoch, write_jsonl
from tests.scan.corpus import column, ramp, samples, write, write_frames, write_ramp
from tests.support import AWKWARD
from tests.support.picture_marks import read_marks


def spans(catalog):
    return list(zip(column(catalog, "offset"), column(catalog, "duration"), strict=True))


@pytest.mark.parametrize(
    ("seconds", "hop", "expected"),
    [
        (1, None, [(0, 1), (1, 1)]),
        (0.75, None, [(0, 0.75), (0.75, 0.75), (1.5, 0.5)]),
        (1, 0.5, [(0, 1), (0.5, 1), (1, 1)]),
        (1, 0.75, [(0, 1), (0.75, 1), (1.5, 0.5)]),
        (0.5, 0.9, [(0, 0.5), (0.9, 0.5), (1.8, 0.2)]),
        (0.1, None, [(n / 10, 0.1) for n in range(20)]),
        (5, None, [(0, 2)]),
    ],
)
def test_windows_start_a_hop_apart_and_the_last_ends_with_the_item(recordings, seconds, hop, expected):
    windows = avfeed.scan([recordings / "sub/c.flac"]).windows(seconds, hop)
    assert spans(windows) == expected
    for item, (offset, duration) in zip(windows, expected, strict=True):
        np.testing.assert_array_equal(samples(item), ramp(32000)[round(offset * 16000) :][: round(duration * 16000)])


def test_spans_are_cut_within_themselves_and_a_rounded_end_gets_no_window(recordings):
    catalog = avfeed.scan(write(recordings / "m.csv", "path,start,end\nb.wav,0.25,1.0\nb.wav,0.25,1.26\n"))
    windows = catalog.windows(0.5)
    assert spans(windows) == [(0.25, 0.5), (0.75, 0.25), (0.25, 0.5), (0.75, 0.5)]
    assert column(windows, "end") == [0.75, 1.0, 0.75, 1.25]


@pytest.mark.parametrize("name", ["plain.mp4", "fps_29.97.mp4", "variable_rate.mp4", "frames"])
def test_windows_of_a_video_hold_each_frame_once(tmp_path, name):
    if name == "frames":
        write_frames(tmp_path / "a", 31)
        catalog = avfeed.scan(tmp_path, kind="frames").with_columns(fps=12)
    else:
        catalog = avfeed.scan([AWKWARD / name])
    marks = []
    for item in catalog.windows(0.7):
        with item.open_video() as video:
            assert item["num_frames"] == len(video)
            marks += read_marks(video.frames(range(len(video))))
    with catalog[0].open_video() as video:
        whole = read_marks(video.frames(range(len(video))))
    # At a variable rate, a window may begin with the frame that is still on display.
    assert (list(dict.fromkeys(marks)) if name == "variable_rate.mp4" else marks) == whole


def test_row_ids_are_distinct_fixed_and_the_same_whenever_rows_are_filtered(recordings):
    catalog = avfeed.scan(recordings)
    windows = catalog.windows(0.5)
    first, later = catalog.filter([False, True, False]).windows(0.5), windows.filter(lambda item: "b.wav" in item.path)
    assert first.table == later.table
    assert column(windows, "row_id")[0] == 6454121531602243137  # Draws and saved states depend on it.
    nested = windows.windows(0.1)
    assert len(set(column(nested, "row_id"))) == len(nested) == 38


def test_text_of_a_cut_item_moves_and_an_unreadable_row_stays(recordings):
    rows = [{"path": name, "text": name} for name in ("a.wav", "b.wav", "gone.wav")]
    windows = avfeed.scan(write_jsonl(recordings / "m.jsonl", rows)).windows(1)
    assert column(windows, "text") == ["a.wav", None, None, "gone.wav"]
    assert column(windows, "full_text") == ["a.wav", "b.wav", "b.wav", "gone.wav"]
    assert windows.errors().tolist() == [False, False, False, True]
    assert sorted(map(len, windows.split(0.5, 0.25, 0.25, by="full_text"))) == [1, 1, 2]


def test_windows_save_pack_and_resume_with_their_lists_in_step(recordings, tmp_path):
    catalog = avfeed.scan(recordings).with_columns(text="t", units=[list(range(n)) for n in (25, 62, 100)])
    windows = catalog.windows(1).windows(0.5)
    recipe = Sample(audio=Audio(16000), units=Array(source="units", rate=50), text=Text(source="full_text"))
    batches = epoch(windows, recipe)
    assert [batch["units"][0, 0] for batch in batches] == [0, 0, 25, 50, 0, 25, 50, 75]
    assert [batch["units_lengths"][0] for batch in batches] == [25, 25, 25, 12, 25, 25, 25, 25]
    windows.save(tmp_path / "c.arrow")
    with avfeed.Loader(windows, recipe, shuffle=False, workers=0) as loader:
        next(iter(loader))
        state = loader.state_dict()
    for source in tmp_path / "c.arrow", avfeed.pack(windows, tmp_path / "pack", recipe).path:
        with avfeed.Loader(source, recipe, shuffle=False, workers=0) as loader:
            loader.load_state_dict(state)
            assert_same_batches(list(loader), batches[1:])
    with pytest.raises(ValueError, match="a pack's rows cannot be cut"):
        avfeed.scan(tmp_path / "pack").windows(1)


@pytest.mark.slow
def test_windows_with_new_columns_reach_worker_processes(recordings):
    windows = avfeed.scan(recordings).with_columns(text="t", chat=[{"a": 1}, {"b": 2}, {}]).windows(0.5)
    recipe, options = Waveform(max_samples=3000), {"columns": ["chat", "duration"], "batch_size": 8}
    [threads], [processes] = (
        epoch(windows, recipe, **options),
        epoch(windows, recipe, **options, workers=1, processes=1),
    )
    np.testing.assert_array_equal(threads["audio"], processes["audio"])
    assert processes["chat"][:2] == [{"a": 1}, {"b": 2}]


def test_windows_of_videos_pack_with_the_same_draws(tmp_path):
    windows = avfeed.scan([AWKWARD / "plain.mp4"]).windows(1.5)
    pack = avfeed.pack(windows, tmp_path / "pack", Frames(2), lossless=True).path
    assert_same_batches(epoch(pack, Frames(2)), epoch(windows, Frames(2)))


def test_what_cannot_be_cut_is_refused(recordings, tmp_path):
    write_frames(tmp_path / "frames/a", 3)
    with pytest.raises(ValueError, match=r"with_columns\(fps=25\)"):
        avfeed.scan(tmp_path / "frames", kind="frames").windows(1)
    with pytest.raises(ValueError, match="of kind 'image'"):
        avfeed.scan(tmp_path / "frames", kind="image").windows(1)
    with pytest.raises(ValueError, match="hop must be a positive number"):
        avfeed.scan(recordings).windows(1, 0)
    with pytest.raises(ValueError, match=r"would be .* rows"):
        avfeed.scan(recordings).windows(1, 1e-10)
    assert len(avfeed.scan(recordings).filter(pa.array([False] * 3)).windows(1)) == 0


def test_an_end_that_is_a_label_is_kept_however_often_the_row_is_cut(tmp_path):
    write_ramp(tmp_path / "a.wav", 32000)
    catalog = avfeed.scan(write(tmp_path / "m.csv", "path,start,end\na.wav,100,102\n"), spans=False)
    assert column(catalog.windows(1).windows(0.5), "end") == [102] * 4

"""The public `duration` and `num_frames`, which describe the item and not its file."""

import pyarrow.compute as pc
import pytest

import avfeed
from avfeed import Sample, Window
from avfeed._catalog.table import SPAN_FRAMES
from avfeed.outputs import Audio, Column, Video
from avfeed.recipes import Frames, Waveform
from tests.recipes.speech_files import epoch, write_jsonl
from tests.scan.corpus import column, write, write_frames
from tests.support import AWKWARD, DATA


@pytest.mark.parametrize(
    ("name", "text", "seconds"),
    [
        ("list.txt", "a.wav\nb.wav\n", [0.5, 1.25]),
        ("train.tsv", "\na.wav\t8000\nb.wav\t20000\n", [0.5, 1.25]),
        ("m.csv", "path,duration\na.wav,0.5\nb.wav,1.25\n", [0.5, 1.25]),
        ("m.csv", "path,offset,duration\na.wav,0.25,\nb.wav,0.25,1.25\n", [0.25, 1.0]),
    ],
)
def test_duration_is_each_items_length_wherever_columns_are_read(recordings, tmp_path, name, text, seconds):
    catalog = avfeed.scan(write(recordings / name, text))
    recipe = Sample(audio=Audio(16000), seconds=Column("duration"))
    for source in catalog, avfeed.scan(avfeed.pack(catalog, tmp_path / "pack", recipe).path):
        assert column(source, "duration") == [item["duration"] for item in source] == seconds
        assert column(source.filter(pc.field("duration") > 0.75), "row_id") == [1]
        [batch] = epoch(source, recipe, batch_size=2, columns=["duration"])
        assert batch["duration"].tolist() == batch["seconds"].tolist() == seconds
        assert (batch["audio_lengths"] / 16000).tolist() == seconds


def test_duration_is_null_where_unknown_and_absent_without_a_time_axis(recordings, tmp_path):
    write(recordings / "bad.wav", "junk")
    assert column(avfeed.scan(recordings), "duration") == [0.5, 1.25, None, 2.0]
    write_frames(tmp_path / "frames/a", 5)
    folders = avfeed.scan(tmp_path / "frames", kind="frames")
    assert (folders[0]["duration"], folders.with_columns(fps=10)[0]["duration"]) == (None, 0.5)
    assert "duration" not in avfeed.scan(tmp_path / "frames", kind="image")[0]
    assert column(avfeed.scan(DATA / "frozen/catalog-1/catalog.arrow"), "duration") == [0.02, 0.05]


def test_duration_is_not_stored_so_whole_files_stay_whole_when_joined(recordings, tmp_path):
    parts = [write(recordings / f"{name}.txt", f"{name}.wav\n") for name in "ab"]
    joined = avfeed.scan(parts)
    assert column(joined, "duration") == [0.5, 1.25]
    assert joined.names_digest() == avfeed.scan([recordings / "a.wav", recordings / "b.wav"]).names_digest()
    assert "source_duration" not in avfeed.scan(avfeed.pack(joined, tmp_path / "pack", Waveform()).path)[0]


def test_a_span_has_its_own_num_frames_at_any_frame_rate(tmp_path):
    write_frames(tmp_path / "frames", 30)
    files = [str(AWKWARD / name) for name in ("plain.mp4", "fps_29.97.mp4", "variable_rate.mp4", "h264.mkv")]
    spans = [(0, None), (0.5, 1.0), (0.33, 0.71), (1.001, None), (2.0, 0.01)]
    rows = [{"path": path, "offset": o, "duration": d, "fps": 10} for path in (*files, "frames") for o, d in spans]
    catalog = avfeed.scan(write_jsonl(tmp_path / "m.jsonl", rows), kind="frames")
    catalog.save(tmp_path / "saved.arrow")
    for item in avfeed.scan(tmp_path / "saved.arrow"):
        with item.open_video() as video:
            assert item["num_frames"] == len(video), item
        assert item["file_num_frames"] == catalog[item.index // len(spans) * len(spans)]["num_frames"]
    assert "file_num_frames" not in avfeed.scan(files)[0]


def test_a_spans_frames_are_the_same_in_batches_packs_and_older_catalogs(tmp_path):
    rows = [{"path": str(AWKWARD / "plain.mp4"), "offset": 1, "duration": seconds} for seconds in (0.2, 0.4)]
    catalog = avfeed.scan(write_jsonl(tmp_path / "m.jsonl", rows))
    recipe = Sample(Window(frames=2), video=Video(), count=Column("num_frames"))
    older = catalog.with_stored(catalog.stored.drop_columns(SPAN_FRAMES))
    for source in catalog, older, avfeed.scan(avfeed.pack(catalog, tmp_path / "pack", recipe).path):
        assert (column(source, "num_frames"), column(source, "file_num_frames")) == ([5, 10], [100, 100])
        assert epoch(source, recipe, batch_size=2)[0]["count"].tolist() == [5, 10]
    assert epoch(catalog, Frames(2), batch_size=2, columns=["file_num_frames"])[0]["file_num_frames"][0] == 100

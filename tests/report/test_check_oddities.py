"""Flaws, captions, HDR, interlacing and non-square pixels are oddities, which can be dropped."""

import json
from fractions import Fraction

import av
import numpy as np
import pytest

import avfeed
from avfeed._report.check.report import json_pieces
from avfeed.outputs import Audio, Text, Video
from tests.media.test_image import NOISE, encoded
from tests.report.check_corpora import write_jsonl, write_wavs
from tests.support.marked_videos import write_marked

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


def listed(report):
    """For each problem but the lack of audio, each file's name and detail."""
    return {
        problem.name: {item["path"].rpartition("/")[2]: item["detail"] for item in problem.items.to_pylist()}
        for problem in report.problems
        if problem.name != "no-sound"
    }


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oddities")

    def write(name, x264="", **settings):
        def setup(stream):
            for key, value in settings.items():
                setattr(stream.codec_context, key, value)

        return write_marked(folder / name, frames=12, options={"x264-params": x264}, setup=setup)

    write("plain.mp4")
    write("pq.mp4", "transfer=smpte2084")
    write("hlg.mkv", "transfer=arib-std-b67")
    write("fields.mp4", "interlaced=1")
    write("wide.mp4", sample_aspect_ratio=Fraction(4, 3))
    padded = write("padded.ts")
    padded.write_bytes(padded.read_bytes() + bytes(100))
    dolby = write_marked(folder / "dolby.mp4", "libx265", frames=12)
    dolby.write_bytes(dolby.read_bytes().replace(b"hev1", b"dvhe"))
    return folder


@pytest.mark.parametrize("deep", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_odd_pictures_and_flaws_are_reported_and_can_be_dropped(videos, deep):
    report = avfeed.check(videos, deep=deep, drop=["flaw", "hdr", "interlaced", "non-square"])
    assert listed(report) == {
        "flaw": {"padded.ts": "it has 100 spare bytes after its end"},
        "hdr": {"dolby.mp4": "Dolby Vision", "hlg.mkv": "HLG", "pq.mp4": "PQ"},
        "interlaced": {"fields.mp4": "each frame holds two fields"},
        "non-square": {"wide.mp4": "its pixels are 1.33 times as wide as they are high"},
    }
    assert report.ok and [item.path for item in report.catalog] == [str(videos / "plain.mp4")]
    counts = {problem["name"]: problem["count"] for problem in json.loads("".join(json_pieces(report)))["problems"]}
    assert (counts["hdr"], counts["flaw"]) == (3, 1)


def test_what_probes_note_takes_no_column_of_the_users_and_does_no_harm_in_a_pack(videos, tmp_path):
    catalog = avfeed.scan(videos)
    assert not {"flaw", "hdr", "_flaw", "_hdr"} & set(catalog[0].keys())
    avfeed.pack(catalog, tmp_path / "pack", avfeed.Sample(avfeed.Window(frames=2), video=Video()))
    report = avfeed.check(tmp_path / "pack")
    assert (report.ok, report.good) == (True, 7)


@pytest.mark.slow
def test_the_deep_check_notes_a_flaw_that_only_decoding_shows(tmp_path):
    data = encoded(NOISE, "JPEG")
    (tmp_path / "a.jpg").write_bytes(data)
    (tmp_path / "b.jpg").write_bytes(data[:-2] + bytes(range(1, 30)) + data[-2:])
    assert listed(avfeed.check(tmp_path, deep=True)) == {"flaw": {"b.jpg": "it has spare bytes before a marker"}}


def test_missing_and_blank_captions_are_reported_in_text_or_in_what_the_recipe_reads(tmp_path):
    write_wavs(tmp_path, "a.wav", "b.wav", "c.wav", "d.wav", seconds=0.1)
    rows = [
        {"path": "a.wav", "text": "hello", "summary": ""},
        {"path": "b.wav", "summary": "two"},
        {"path": "c.wav", "text": " \u3000\n", "summary": "three"},
        {"path": "d.wav", "text": "0"},
    ]
    source = write_jsonl(tmp_path / "all.jsonl", *rows)
    report = avfeed.check(source, drop=["no-caption"])
    assert listed(report) == {"no-caption": {"b.wav": "it has no 'text'", "c.wav": "its 'text' is empty"}}
    assert (report.ok, report.good) == (True, 2)
    for optional, names in (False, {"a.wav", "d.wav"}), (True, {"a.wav"}):
        recipe = avfeed.Sample(audio=Audio(16000), words=Text(source="summary", optional=optional))
        assert set(listed(avfeed.check(source, recipe))["no-caption"]) == names


def test_an_empty_sidecar_is_an_empty_caption(tmp_path):
    write_wavs(tmp_path, "a.wav", "b.wav", seconds=0.1)
    (tmp_path / "a.txt").write_text("hello\n")
    (tmp_path / "b.txt").write_text("\n")
    report = avfeed.check(tmp_path, avfeed.Sample(audio=Audio(16000), words=Text(source=".txt")))
    assert list(listed(report)["no-caption"]) == ["b.wav"]


@pytest.mark.parametrize("deep", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_wrong_audio_clock_in_a_video_is_a_flaw(tmp_path, deep):
    for name, clock in ("right.mkv", 1.0), ("fast.mkv", 1.06):
        with av.open(str(tmp_path / name), "w") as file:
            video = file.add_stream("mpeg2video", rate=5, width=32, height=32)
            audio = file.add_stream("pcm_s16le", rate=8000, layout="mono")
            for number in range(50):
                picture = np.full((32, 32, 3), 5 * number, np.uint8)
                file.mux(video.encode(av.VideoFrame.from_ndarray(picture)))
                for part in range(10):
                    block = av.AudioFrame.from_ndarray(np.full((1, 160), 999, np.int16), "s16", "mono")
                    block.sample_rate, block.time_base = 8000, Fraction(1, 8000)
                    block.pts = round((10 * number + part) * 160 * clock)
                    file.mux(audio.encode(block))
            file.mux(video.encode())
    assert list(listed(avfeed.check(tmp_path, deep=deep))["flaw"]) == ["fast.mkv"]

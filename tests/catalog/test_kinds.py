"""How file names tell kinds apart."""

import av
import numpy as np
import pyarrow as pa
import pytest
import soundfile

import avfeed
from avfeed._catalog.kinds import guess_kind, holds_videos, videos_among

# Each suffix's container and codec.
VIDEOS = {
    "asf": ("asf", "wmv2"),
    "nut": ("nut", "mpeg4"),
    "ivf": ("ivf", "libvpx"),
    "rmvb": ("rm", "rv10"),
    "qt": ("mov", "mpeg4"),
    "divx": ("avi", "mpeg4"),
    "m2t": ("mpegts", "mpeg2video"),
    "m2v": ("mpeg2video", "mpeg2video"),
    "h264": ("h264", "libx264"),
}
AUDIO = {"eac3": ("eac3", "eac3"), "adts": ("adts", "aac"), "tta": ("tta", "tta"), "weba": ("webm", "libopus")}
SOUNDFILE_AUDIO = {"snd": "AU", "nist": "NIST", "wv1": "NIST", "voc": "VOC", "bwf": "WAV"}


def write_video(path, container, codec):
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, 25)
        stream.width, stream.height = 96, 64
        for number in range(10):
            pixels = np.random.default_rng(number).integers(0, 255, (64, 96, 3), np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


def test_a_folder_scan_finds_videos_of_rarer_containers(tmp_path):
    for suffix, form in VIDEOS.items():
        write_video(tmp_path / f"a.{suffix}", *form)
    catalog = avfeed.scan(tmp_path)
    assert (catalog.kind, catalog.table["num_frames"].to_pylist()) == ("video", [10] * len(VIDEOS))


def test_a_folder_scan_finds_audio_of_rarer_formats(tmp_path):
    samples = (np.sin(np.arange(48000) / 9) * 9000).astype(np.int16)
    for suffix, form in SOUNDFILE_AUDIO.items():
        soundfile.write(tmp_path / f"a.{suffix}", samples, 48000, format=form)
    for suffix, (container, codec) in AUDIO.items():
        with av.open(str(tmp_path / f"a.{suffix}"), "w", format=container) as file:
            stream = file.add_stream(codec, 48000, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            file.mux([*stream.encode(frame), *stream.encode()])
    catalog = avfeed.scan(tmp_path)
    assert catalog.kind == "audio"
    assert catalog.table["file_duration"].to_pylist() == pytest.approx([1] * len(AUDIO | SOUNDFILE_AUDIO), abs=0.05)


def test_a_bare_stream_that_is_named_with_a_number_is_not_taken_for_a_manifest(tmp_path):
    write_video(tmp_path / "a.264", "h264", "libx264")
    assert avfeed.scan(tmp_path / "a.264", kind="video")[0]["num_frames"] == 10


@pytest.mark.parametrize(
    ("names", "guess", "is_video"),
    [
        (["cat/a.jpg", "cat/b.gif", "dog/c.apng"], "image", False),
        (["a/0.png", "a/1.png", "preview.gif"], "image", False),
        (["a.gif", "b.GIF"], "image", True),
        (["a.264", "a.txt"], None, True),
        (["a.mp4", "a.jpg"], "video", True),
    ],
    ids=str,
)
def test_ambiguous_suffixes_do_not_make_videos_of_pictures(names, guess, is_video):
    assert (guess_kind(pa.array(names)), holds_videos(pa.array(names))) == (guess, is_video)


def test_an_animation_does_not_outvote_audio_but_is_a_row_among_videos():
    assert guess_kind(pa.array(["a.wav", "a.gif", "b.apng"])) == "audio"
    assert videos_among(pa.array(["a.mp4", "b.gif", "c.265", "d.png"])).to_pylist() == [True, True, True, False]

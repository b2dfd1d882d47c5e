"""An edit list that starts between two frames keeps audio and frames together."""

import struct

import av
import numpy as np
import pytest

import avfeed
from avfeed.recipes import Clips
from tests.support.picture_marks import draw_picture, read_marks

RATE, FPS, FLASH = 16000, 25, 20  # a click starts with that frame
CODECS = {
    "h264 with B-frames.mp4": ("libx264", {"bf": "3"}, "yuv420p"),
    "h264.mov": ("libx264", {"bf": "0"}, "yuv420p"),
    "mpeg4.mp4": ("mpeg4", {"bf": "2", "qmax": "3"}, "yuv420p"),
    "mjpeg.mov": ("mjpeg", {"qmax": "3"}, "yuvj420p"),
}


def write_cut(path, codec, options, pixels, start, delay):
    """Both tracks are shown from `start` seconds on, after an empty edit of `delay` seconds."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, FPS, options, width=96, height=64, pix_fmt=pixels, gop_size=12)
        audio = container.add_stream("alac", RATE, layout="mono")
        for number in range(30):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw_picture(number, 96, 64)), "rgb24")
            container.mux(video.encode(frame.reformat(format=pixels)))
        samples = np.zeros((1, 30 * RATE // FPS), np.int16)
        samples[0, FLASH * RATE // FPS :][:50] = 20000
        click = av.AudioFrame.from_ndarray(samples, "s16p", "mono")
        click.sample_rate, click.pts = RATE, 0
        container.mux(video.encode() + audio.encode(click) + audio.encode())
    data = bytearray(path.read_bytes())
    video_edits, audio_edits = data.index(b"elst", data.rindex(b"moov")), data.rindex(b"elst")
    for at, ticks in (audio_edits, RATE), (video_edits, 12800):
        duration, first = struct.unpack_from(">Ii", data, at + 12)
        edits = [(round(1000 * delay), -1)] * bool(delay) + [
            (duration - round(1000 * start), first + round(start * ticks))
        ]
        data[at + 8 : at + 24] = struct.pack(">I", len(edits)) + b"".join(
            struct.pack(">IiI", *e, 1 << 16) for e in edits
        )
        for box in (b"moov", b"trak", b"edts", b"elst") if delay else ():
            where = data.rindex(box, 0, at + 4) - 4
            struct.pack_into(">I", data, where, int.from_bytes(data[where : where + 4], "big") + 12)
    path.write_bytes(data)
    return path


def samples_late(video):
    flash = video.times[read_marks(video.frames(range(len(video)))).index(FLASH)]
    return int((video.audio() > 0.3).argmax()) - round(flash * RATE)


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize(("start", "delay"), [(0.52, 0), (0.485, 0), (0.455, 0), (0.005, 0), (0.53, 0.25)])
def test_a_click_stays_with_its_frame(tmp_path, name, start, delay):
    with avfeed.open_video(write_cut(tmp_path / name, *CODECS[name], start, delay)) as video:
        assert samples_late(video) == 0


def test_a_pack_keeps_them_together(tmp_path):
    (tmp_path / "clips").mkdir()
    write_cut(tmp_path / "clips/a.mov", *CODECS["h264.mov"], 0.485, 0)
    avfeed.pack(tmp_path / "clips", tmp_path / "pack", Clips(0.2, size=64))
    with avfeed.scan(tmp_path / "pack")[0].open_video() as video:
        assert samples_late(video) == 0


def write_edited(path, codec, options, pixels, audio_codec, edits):
    """A click starts with every tenth frame. Each edit is a start, or None if it is empty, and a duration."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, FPS, options, width=96, height=64, pix_fmt=pixels, gop_size=12)
        audio = container.add_stream(audio_codec, 48000, layout="mono")
        for number in range(60):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw_picture(number, 96, 64)), "rgb24")
            container.mux(video.encode(frame.reformat(format=pixels)))
        samples = 20000 * (np.arange(60 * 1920) % 19200 < 100).astype(np.int16)
        clicks = av.AudioFrame.from_ndarray(samples[None], "s16p", "mono")
        clicks.sample_rate, clicks.pts = 48000, 0
        container.mux(video.encode() + audio.encode(clicks) + audio.encode())
    data = bytearray(path.read_bytes())
    for at, ticks in (data.rindex(b"elst"), 48000), (data.index(b"elst", data.rindex(b"moov")), 12800):
        (first,) = struct.unpack_from(">i", data, at + 16)
        entries = [
            (round(1000 * length), -1 if start is None else first + round(start * ticks)) for start, length in edits
        ]
        table = b"".join(struct.pack(">IiI", *entry, 1 << 16) for entry in entries)
        data[at + 8 : at + 24] = struct.pack(">I", len(edits)) + table
        for box in (b"moov", b"trak", b"edts", b"elst"):
            where = data.rindex(box, 0, at + 4) - 4
            struct.pack_into(">I", data, where, int.from_bytes(data[where : where + 4], "big") + len(table) - 12)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("name", "audio_codec"), [("h264 with B-frames.mp4", "aac"), ("mpeg4.mp4", "libopus"), ("mjpeg.mov", "pcm_s16le")]
)
@pytest.mark.parametrize(
    "edits", [[(0.213, 0.4), (1.007, 0.41), (1.83, 0.4)], [(1.41, 0.4), (0.59, 0.4), (1.01, 0.4)]], ids=["on", "back"]
)
def test_clicks_stay_with_their_frames_across_several_edits(tmp_path, name, audio_codec, edits):
    with avfeed.open_video(write_edited(tmp_path / name, *CODECS[name], audio_codec, edits)) as video:
        numbers = np.array(read_marks(video.frames(range(len(video)))))
        windows = [video.audio(time - 0.1, time + 0.1) for time in video.times[numbers % 10 == 0]]
    assert [int((window > 0.3).argmax()) for window in windows] == pytest.approx([RATE // 10] * 3, abs=3)

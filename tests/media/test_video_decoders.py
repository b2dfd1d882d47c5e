"""A decoder that is reused gives the frames that a new one would, whatever it decoded before."""

import itertools

import numpy as np
import pytest

from avfeed import MediaError, open_video
from avfeed._media.video import decoders
from avfeed._media.video.files import VideoFile
from tests.support.marked_videos import write_marked

AV1 = {"preset": "12", "svtav1-params": "lp=1"}
VPX = {"deadline": "realtime", "cpu-used": "8"}


def bt709(stream):
    context = stream.codec_context
    context.colorspace = context.color_primaries = context.color_trc = 1
    context.color_range = 2


def alone(path, frames):
    decoders._idle.decoders.clear()
    with open_video(path) as video:
        return video.frames(frames)


@pytest.mark.parametrize(
    ("codec", "options", "suffix", "formats"),
    [
        ("libsvtav1", AV1, ".mp4", ["yuv420p10le"]),
        ("libvpx-vp9", VPX, ".webm", ["yuv444p"]),
        ("libvpx", VPX, ".webm", []),
    ],
)
def test_nothing_of_one_file_shows_in_the_next(tmp_path, monkeypatch, codec, options, suffix, formats):
    forms = [{}, {"size": (128, 80), "first_mark": 50}, {"setup": bt709}, *({"pix_fmt": name} for name in formats)]
    paths = [
        write_marked(tmp_path / f"{number}{suffix}", codec, frames=6, gop=2, options=options, **form)
        for number, form in enumerate(forms)
    ]
    expected = {path: alone(path, [3, 4]) for path in paths}
    # As where a container has neither extradata nor tags, so that only the packets tell the files apart.
    monkeypatch.setattr(decoders, "_key", lambda info: info.codec)
    for first, second in itertools.permutations(paths, 2):
        alone(first, [1])
        [(kept, _)] = decoders._idle.decoders.values()
        with VideoFile(second) as video:
            np.testing.assert_array_equal(video.frames([3, 4]), expected[second])
        assert [decoder for decoder, _ in decoders._idle.decoders.values()] == [kept]


def test_a_decoder_that_met_damage_is_not_kept(tmp_path):
    path = write_marked(tmp_path / "a.mp4", "libsvtav1", frames=6, gop=2, options=AV1)
    with VideoFile(path) as video:
        start = int(video.index.packets["start"][video.index.sources[5, 0]])
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 4 + data[start + 4 :])
    with pytest.raises(MediaError, match="damaged"):
        alone(path, [5])
    assert not decoders._idle.decoders

import json

import av
import numpy as np
import pytest

from avfeed._base.errors import MediaError
from avfeed._media.audio.files import probe_audio, read_audio
from avfeed._media.audio.soundtrack import probe_soundtrack, read_soundtrack
from tests.support import AWKWARD
from tests.support.sound_marks import assert_marked, assert_soundtrack, locate, marked_sound

EXPECTED = json.loads((AWKWARD / "expected.json").read_text(encoding="utf-8"))


def names(kind, damaged=False):
    return [name for name, entry in EXPECTED.items() if entry["kind"] == kind and entry.get("error", False) == damaged]


def first_picture_time(path):
    with av.open(str(path)) as container:
        stream = next(s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic)
        return 0.0 if container.format.name == "avi" else next(container.decode(stream)).time


def test_marks_tell_an_excerpt_from_a_shifted_or_a_foreign_one():
    excerpt = 0.5 * marked_sound(7.25, 4410, 44100)
    assert locate(excerpt, 44100) == pytest.approx((7.25, 1.0, 0.5), abs=0.01)
    assert locate(np.random.default_rng(0).normal(size=4410), 44100).match < 0.7
    with pytest.raises(AssertionError, match="expected the sound"):
        assert_marked(2 * excerpt, 44100, 7.253)


@pytest.mark.parametrize("name", names("audio"))
def test_audio_file_has_its_length_and_sound_wherever_it_is_read(name):
    expected, path = EXPECTED[name], AWKWARD / name
    probed, rate = probe_audio(path), expected["sample_rate"]
    assert (probed["sample_rate"], probed["channels"]) == (rate, expected["channels"])
    assert 0 <= probed["num_samples"] - expected["samples"] <= expected["extra_samples"]
    assert read_audio(path).samples.shape == (expected["channels"], probed["num_samples"])

    latest = expected["samples"] / rate - 0.1
    for start in (latest, *np.random.default_rng(0).uniform(0, latest, 2), 0.0):
        for wanted in (None, 16000):
            audio = read_audio(
                path, start + expected["unrecorded_delay"], None if start == latest else start + 0.2, wanted
            )
            for samples, mark in zip(audio.samples, expected["marks_at_zero"], strict=True):
                excerpt = samples[: audio.sample_rate // 10]
                assert_marked(excerpt, audio.sample_rate, mark + start, tolerance=expected["tolerance"])


@pytest.mark.parametrize("name", names("video"))
def test_soundtrack_is_on_the_clock_of_the_picture(name):
    expected, path = EXPECTED[name]["audio"], AWKWARD / name
    origin = first_picture_time(path)
    for start in (3.7, *np.random.default_rng(1).uniform(0, 3.5, 2), 0.0):
        samples = read_soundtrack(str(path), origin, start, start + 0.5, 16000)
        assert (samples.shape, samples.dtype) == ((8000,), np.float32)
        assert_soundtrack(samples, 16000, start, expected)
    assert_soundtrack(read_soundtrack(str(path), origin, 0.0, None, 16000, mix="ffmpeg"), 16000, 0.0, expected)

    with av.open(str(path)) as container:
        list(container.demux())
        probed = probe_soundtrack(container, origin)
    if expected is None:
        assert probed == {}
        return
    assert (probed["sample_rate"], probed["channels"]) == (expected["sample_rate"], expected["channels"])
    span = max(probed["audio_start"], 0), probed["audio_start"] + probed["audio_duration"]
    assert span == pytest.approx((max(expected["spans"][0][0], 0), expected["spans"][-1][1]), abs=0.07)


@pytest.mark.parametrize("name", names("audio", damaged=True) + names("video", damaged=True))
def test_damaged_file_is_an_error_that_names_it(name):
    with pytest.raises(MediaError, match=name):
        read_audio(AWKWARD / name)


@pytest.mark.parametrize("name", names("audio", damaged=True))
def test_probing_notices_a_damaged_audio_file(name, kernels):
    with pytest.raises(MediaError, match=name):
        probe_audio(AWKWARD / name)

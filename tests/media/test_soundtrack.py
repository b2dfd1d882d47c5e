import gc

import av
import numpy as np
import pytest

from avfeed._base.errors import MediaError
from avfeed._media.audio.soundtrack import probe_soundtrack, read_soundtrack
from avfeed._media.pyav_faults import new_resampler
from avfeed._media.video.files import open_video, probe_video
from tests.support import AWKWARD
from tests.support.arrays import assert_close
from tests.support.sound_files import MARK, Kind, marked_channels, write_kind
from tests.support.sound_marks import assert_marked, assert_soundtrack

TS = Kind(".ts", "aac", 16000)


def heard(path, start, stop):
    with open_video(path) as video:
        return video.audio(start, stop)


def expecting(*spans, mark=MARK):
    return {"spans": spans, "mark_at_zero": mark, "tolerance": 0.002, "gain": (0.8, 1.25)}


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
@pytest.mark.parametrize("codec", ["pcm_s16le", "flac", "alac"])
def test_lossless_sound_beside_a_picture_is_exact_and_silent_outside(suffix, codec, tmp_path):
    if (suffix, codec) == (".mov", "flac"):
        codec = "pcm_f32be"  # QuickTime has no FLAC
    path, samples = write_kind(tmp_path, Kind(suffix, codec, 16000), picture_seconds=2)
    padded = np.pad(samples[0], 16000)
    for first in (-300, 0, 1, 12345, 31000, 33000):
        window = read_soundtrack(str(path), 0.0, first / 16000, first / 16000 + 0.25, 16000)
        np.testing.assert_array_equal(window, padded[16000 + first :][:4000], strict=True)
    np.testing.assert_array_equal(read_soundtrack(str(path), 0.5, 0.0, None, 16000), samples[0, 8000:])


@pytest.mark.parametrize(
    "kind",
    [
        TS,
        Kind(".mpg", "mp2", 22050),
        Kind(".flv", "aac", 22050),
        Kind(".webm", "libopus", 16000),
        Kind(".nut", "flac", 8000),
    ],
    ids=str,
)
def test_sound_that_starts_late_stays_late(kind, tmp_path):
    path, _ = write_kind(tmp_path, kind, picture_seconds=3, shift=lambda t: 0.6)
    assert_soundtrack(heard(path, 0, 2.5), 16000, 0, expecting((0.6, 2.6), mark=MARK - 0.6))
    with open_video(path) as video, av.open(str(path)) as container:
        probed = probe_soundtrack(container, video.origin)
    assert (probed["audio_start"], probed["audio_duration"]) == pytest.approx((0.6, 2.0), abs=0.12)


@pytest.mark.parametrize("suffix", [".flv", ".mkv", ".mp4"])
def test_sound_from_before_the_first_picture_is_left_out(suffix, tmp_path):
    path, _ = write_kind(tmp_path, Kind(suffix, "aac", 22050), picture_seconds=1, first_picture=10)
    assert_soundtrack(heard(path, 0, 1), 16000, 0, expecting((0, 1), mark=MARK + 0.4))
    assert probe_video(str(path))["audio_start"] == pytest.approx(-0.4, abs=0.05)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_pause_in_the_sound_is_silent_and_what_follows_is_in_sync(suffix, tmp_path):
    path, _ = write_kind(tmp_path, Kind(suffix, "aac", 16000), picture_seconds=3, shift=lambda t: 0.5 * (t > 1))
    whole = heard(path, 0, 2.5)
    assert_soundtrack(whole[:22000], 16000, 0, expecting((0, 1.024)))
    assert_soundtrack(whole[20000:], 16000, 1.25, expecting((1.524, 2.5), mark=MARK - 0.5))
    for first in (16000, 17000, 20000, 24000):
        np.testing.assert_allclose(heard(path, first / 16000, first / 16000 + 0.1), whole[first:][:1600], atol=0.05)


def test_audio_that_overlaps_itself_is_cut_to_stay_in_sync(tmp_path):
    kind = Kind(".mkv", "pcm_s16le", 16000)
    path, _ = write_kind(tmp_path, kind, picture_seconds=2, shift=lambda t: -0.05 * (t > 0.6) - 0.05 * (t > 1.3))
    assert_marked(heard(path, 1.64, 1.69), 16000, MARK + 1.74)
    whole = heard(path, 0, 1.8)
    for first in range(0, 27000, 900):
        np.testing.assert_array_equal(heard(path, first / 16000, first / 16000 + 0.1), whole[first:][:1600])


def test_broadcast_sound_that_starts_after_the_demuxer_has_stopped_looking_is_found(tmp_path):
    options = {"max_interleave_delta": "0"}
    path, _ = write_kind(tmp_path, TS, picture_seconds=102, shift=lambda t: 100, muxer=options)
    assert_soundtrack(heard(path, 101.3, 101.8), 16000, 101.3, expecting((100, 102), mark=MARK - 100))
    assert probe_video(str(path))["sample_rate"] == 16000


def test_latm_reads_anywhere_though_few_packets_carry_its_set_up(tmp_path):
    path, _ = write_kind(tmp_path, TS, picture_seconds=2, muxer={"mpegts_flags": "latm"})
    for start in (0.3, 1.0, 1.2, 1.7):
        assert_marked(heard(path, start, start + 0.1), 16000, MARK + start)


def test_timestamps_that_wrap_around_change_nothing(tmp_path):
    path, _ = write_kind(tmp_path, TS, picture_seconds=2, muxer={"output_ts_offset": str(2**33 / 90000 - 1)})
    assert_soundtrack(heard(path, 0, 2), 16000, 0, expecting((0, 2)))


@pytest.mark.parametrize("offsets", [(10, 10, 10), (10, 500, 20)])
def test_joined_transport_streams_stay_in_sync_after_each_join(offsets, tmp_path):
    parts = [
        write_kind(tmp_path, TS, picture_seconds=2, muxer={"output_ts_offset": str(t)})[0].read_bytes() for t in offsets
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    for piece in range(3):
        assert_marked(heard(path, 2 * piece + 1, 2 * piece + 1.1), 16000, MARK + 1)


def test_a_lost_piece_of_a_transport_stream_is_an_error(tmp_path):
    data = write_kind(tmp_path, TS)[0].read_bytes()
    (tmp_path / "a.ts").write_bytes(data[: 188 * 40] + data[188 * 60 :])
    with pytest.raises(MediaError, match=r"a\.ts: cut off or damaged"):
        read_soundtrack(str(tmp_path / "a.ts"), 0.0, 0.0, None, 16000)


@pytest.mark.parametrize("name", ["bframes.mp4", "surround.mp4", "pcm.mov", "aac_priming.mp4"])
def test_mixing_as_ffmpeg_equals_a_plain_decode_through_libswresample(name):
    with av.open(str(AWKWARD / name)) as container:
        mixer = av.AudioResampler("fltp", "mono", 16000)
        frames = [mixed for frame in (*container.decode(audio=0), None) for mixed in mixer.resample(frame)]
    mixer = None
    gc.collect()  # A later test's forked worker would hang if it were left to free the resampler's threads.
    expected = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    samples = read_soundtrack(str(AWKWARD / name), 0.0, 0.0, None, 16000, mix="ffmpeg")
    assert_close(samples, expected, 1e-6)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_stereo_that_is_mixed_before_it_is_resampled_equals_libswresamples(tmp_path, rate):
    path, _ = write_kind(tmp_path, Kind(".mov", "pcm_s16le", rate, "stereo"))
    with av.open(str(path)) as container:
        mixer = new_resampler("mono", 16000)
        frames = [mixed for frame in (*container.decode(audio=0), None) for mixed in mixer.resample(frame)]
    expected = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    assert_close(read_soundtrack(str(path), 0.0, 0.0, None, 16000, mix="ffmpeg"), expected, 1e-6)


def test_the_mean_of_stereo_is_not_ffmpegs_sum(tmp_path):
    path, _ = write_kind(tmp_path, Kind(".mkv", "pcm_s16le", 16000, "stereo"))
    left, right = marked_channels(16000, 2, 2.0)
    for mix, weight in (("mean", 0.5), ("ffmpeg", 0.5**0.5)):
        np.testing.assert_allclose(
            read_soundtrack(str(path), 0, 0, None, 16000, mix=mix), (left + right) * weight, atol=1e-6
        )


def test_the_same_window_always_has_the_same_bytes():
    path = str(AWKWARD / "aac_low.m4a")
    first = read_soundtrack(path, 0, 2, 3, 16000)
    read_soundtrack(path, 0, 0, 5, 16000)
    assert read_soundtrack(path, 0, 2, 3, 16000).tobytes() == first.tobytes()


def test_a_huge_window_of_silence_is_refused():
    with pytest.raises(MediaError, match="over the limit"):
        read_soundtrack(str(AWKWARD / "no_audio.mp4"), 0, 0, 1e7, 16000)

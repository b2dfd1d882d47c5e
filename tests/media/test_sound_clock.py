import numpy as np
import pytest

from avfeed import AvfeedWarning, open_video, read_audio
from avfeed._media.audio.files import probe_audio
from tests.support.sound_files import Kind, write_kind, write_sound

FLV = Kind(".flv", "pcm_s16le", 22050)


def reconnected(path):
    """The same tags once more, as a recorder writes when its source starts again."""
    data = path.read_bytes()
    path.write_bytes(data + data[13:])
    return path


def test_sound_follows_the_picture_where_the_clock_goes_back(tmp_path):
    path, samples = write_kind(tmp_path, FLV, 1.6, picture_seconds=2)
    with open_video(reconnected(path)) as video:
        assert video.duration == 4.0
        np.testing.assert_array_equal(video.audio(2.0, 3.0, 22050), samples[0, :22050])


def test_sound_alone_carries_on_where_the_clock_goes_back(tmp_path):
    path, samples = write_kind(tmp_path, FLV)
    np.testing.assert_array_equal(read_audio(reconnected(path)).samples, np.tile(samples, 2))


@pytest.mark.parametrize("stuck", [0, 10_000 / 22050])
def test_timestamps_that_stand_still_lose_no_sound(stuck, tmp_path):
    path, samples = write_kind(tmp_path, FLV, 0.5 + stuck, shift=lambda seconds: min(stuck - seconds, 0))
    np.testing.assert_array_equal(read_audio(path).samples, samples)


def test_packets_that_arrive_in_bursts_lose_no_audio(tmp_path):
    kind = Kind(".mkv", "pcm_s16le", 16000)
    path, samples = write_kind(tmp_path, kind, picture_seconds=2, shift=lambda t: 0.99 * (-t % 0.25))
    np.testing.assert_array_equal(read_audio(path).samples, samples)
    assert "_flaw" not in probe_audio(path)


def test_packets_that_share_the_time_of_their_arrival_lose_no_audio(tmp_path):
    kind = Kind(".mkv", "pcm_s16le", 48000)
    path, samples = write_kind(tmp_path, kind, 2.0, shift=lambda t: min(np.ceil(4 * t) / 4, 2) - t)
    np.testing.assert_array_equal(read_audio(path).samples, samples)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts", ".flv"])
@pytest.mark.parametrize("error", [-0.06, 0.06])
def test_a_clock_that_contradicts_the_samples_is_reported_and_not_followed(suffix, error, tmp_path):
    kind = Kind(suffix, "aac", 22050)
    expected = read_audio(write_kind(tmp_path, kind, 3.0, picture_seconds=3)[0]).samples
    (folder := tmp_path / "wrong").mkdir()
    path, _ = write_kind(folder, kind, 3.0, picture_seconds=3, shift=lambda t: error * max(t, 0))
    np.testing.assert_array_equal(read_audio(path).samples[:, :66000], expected[:, :66000])
    assert "timestamps stray" in probe_audio(path)["_flaw"]
    with open_video(path) as video, pytest.warns(AvfeedWarning, match="out of sync") as caught:
        video.audio(0, 1), video.audio(1, 2)
    assert len(caught) == 1


def test_a_sound_cards_drift_is_followed_and_noted(tmp_path):
    path, samples = tmp_path / "a.mkv", np.full((1, 60 * 8000), 0.5, np.float32)
    write_sound(path, samples, Kind(".mkv", "pcm_s16le", 8000), picture_seconds=1, shift=lambda t: t / 1000)
    assert probe_audio(path)["file_duration"] == pytest.approx(60.06, abs=0.04)
    assert "drifts by 0.06 s" in probe_audio(path)["_flaw"]

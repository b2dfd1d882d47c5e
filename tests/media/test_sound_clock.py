import numpy as np
import pytest

from avfeed import open_video, read_audio
from tests.support.sound_files import Kind, write_kind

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


def test_a_window_of_a_codec_that_never_settles_equals_the_slice(tmp_path):
    path, _ = write_kind(tmp_path, Kind(".wav", "adpcm_yamaha", 16000), 3.0)
    np.testing.assert_array_equal(read_audio(path, 2.5, 2.75).samples, read_audio(path).samples[:, 40000:44000])

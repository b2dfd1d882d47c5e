import numpy as np
import pytest

from avfeed import MediaError, open_video, read_audio
from tests.support import AWKWARD
from tests.support.sound_files import Kind, write_kind

TS = Kind(".ts", "mp2", 16000)


def packets(path):
    return np.fromfile(path, np.uint8).reshape(-1, 188)


def pieces(rows, stream_id):
    """The rows at which the stream's pieces open."""
    return np.flatnonzero((rows[:, 1] == 0x40 | stream_id >> 8) & (rows[:, 2] == stream_id & 255))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_whole_pieces_lost_from_the_sound_are_not_taken_for_a_pause(count, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "avfeed._media.containers.mpegts._BATCH", 8**count // 8
    )  # so that the loss also falls between batches
    rows = packets(write_kind(tmp_path, TS)[0])
    starts = pieces(rows, 0x100)
    np.delete(rows, slice(starts[2], starts[2 + count]), 0).tofile(tmp_path / "a.ts")
    with pytest.raises(MediaError, match=r"a\.ts: cut off or damaged: audio is missing"):
        read_audio(tmp_path / "a.ts")


def test_a_loss_that_the_pictures_own_count_hides_is_found(tmp_path):
    rows = packets(AWKWARD / "offset.ts")
    starts = pieces(rows, 0x100)[10:-10]
    counts = rows[starts, 3] & 15
    first, last = next((i, j) for i in range(len(starts)) for j in range(i + 8, len(starts)) if counts[i] == counts[j])
    np.delete(rows, slice(starts[first], starts[last]), 0).tofile(tmp_path / "a.ts")
    with pytest.raises(MediaError, match="cut off or damaged at video packet"):
        open_video(tmp_path / "a.ts")


def test_streams_joined_with_a_pause_between_them_are_no_damage(tmp_path):
    parts = [packets(write_kind(tmp_path, TS, picture_seconds=2, muxer={"output_ts_offset": t})[0]) for t in "15"]
    np.concatenate(parts).tofile(tmp_path / "a.ts")
    with open_video(tmp_path / "a.ts") as video:
        assert (len(video), video.duration) == (100, 6.0)
        assert not video.audio(2.5, 3.5).any()
        np.testing.assert_array_equal(video.audio(5.0, 5.1), video.audio(1.0, 1.1))
        assert video.audio(5.0, 5.1).any()

"""An item's own media, and whether a table is remote."""

import numpy as np
import pyarrow as pa
import pytest

from avfeed import scan
from avfeed._catalog.catalog import ItemTable
from tests.scan.corpus import RATE, write, write_frames
from tests.support.picture_marks import draw_picture, read_marks
from tests.support.sound_files import Kind, write_sound


@pytest.mark.parametrize(("span", "click"), [(",", 2.0), ("1.0,2.0", 1.0), ("0.2,3.0", 1.8), ("1.01,2.0", 0.96)])
def test_the_audio_of_a_video_row_is_on_the_clock_of_its_frames(tmp_path, span, click):
    samples = np.zeros((1, 56000), np.float32)
    samples[0, 24000:24320] = 0.9
    kind = Kind(".mkv", "pcm_s16le", RATE, "mono")
    write_sound(tmp_path / "late.mkv", samples, kind, picture_seconds=4.0, shift=lambda seconds: 0.5)
    item = scan(write(tmp_path / "m.csv", f"path,offset,duration\nlate.mkv,{span}\n"), kind="video")[0]
    audio = item.read_audio().samples[0]
    assert (audio > 0.5).argmax() == round(click * RATE)
    with item.open_video() as video:
        np.testing.assert_array_equal(audio, video.audio())
        np.testing.assert_array_equal(item.read_audio(0.25, 1.9).samples[0], video.audio(0.25, 1.9))


def test_a_frame_folder_opens_as_a_video_with_crops_and_times(tmp_path):
    write_frames(tmp_path / "v", 10)
    with scan(write(tmp_path / "m.csv", "path,fps,offset\nv,5,0.4\n"))[0].open_video() as video:
        assert (len(video), video.fps, video.duration) == (8, 5, 1.6)
        assert read_marks(video.frames_at([0, 0.39, 1.5])) == [2, 3, 9]
        expected = draw_picture(3, 96, 64)[8:40, 12:60].transpose(2, 0, 1)
        np.testing.assert_array_equal(video.frames([1], crop=(12, 8, 60, 40))[0], expected)
        np.testing.assert_array_equal(video.frames_at([0.2], crop=(12, 8, 60, 40))[0], expected)
    with pytest.raises(ValueError, match="no times"):
        scan(tmp_path / "v", kind="frames")[0].open_video().frames_at([0])


@pytest.mark.parametrize(
    ("root", "paths", "remote"),
    [
        ("", ["/a.wav", "s3://bucket/b.wav"], True),
        ("", ["s3://bucket/b.wav", "/a.wav"], True),
        ("", ["", "/odd://a.wav"], False),
        ("/data/", ["a.wav"], False),
        ("s3://bucket/", ["a.wav"], True),
    ],
)
def test_a_table_is_remote_if_any_row_is(root, paths, remote):
    assert ItemTable(pa.table({"path": paths}), "audio", root=root).remote is remote

"""What crashes or hangs some version of PyAV, or is refused by it, gives the right result or a `MediaError`."""

import gc
import io
import multiprocessing
import struct

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from avfeed import MediaError, open_video, read_audio
from avfeed._media.audio.soundtrack import read_soundtrack
from avfeed._media.pyav_faults import PYAV_MAJOR
from tests.support.arrays import assert_close
from tests.support.picture_marks import draw_picture
from tests.support.sound_files import Kind, marked_channels, write_kind, write_sound

RATE = 16000
# A native layout; then Core Audio's tag for the same channels in another order, and that order.
REORDERED = {
    "5.1(side)": (123, [0, 2, 1, 4, 5, 3]),  # L C R Ls Rs LFE, as in film
    "7.1(wide-side)": (129, [0, 1, 6, 7, 2, 3, 4, 5]),  # L R Ls Rs C LFE Lc Rc
}


@pytest.mark.parametrize("layout", ["7.1", "7.1.4", "22.2"])
def test_eight_or_more_planar_channels_come_back_exactly(layout, tmp_path):
    path, samples = write_kind(tmp_path, Kind(".wv", "wavpack", RATE, layout, "s16p"), 0.2)
    assert_close(read_audio(path).samples, samples, 0)


def write_movie(path, codec, layout, samples, labels=None):
    """`labels` is a Core Audio layout tag, which is written over the muxer's: PyAV 17 cannot write a custom order."""
    write_sound(path, samples, Kind(".mov", codec, RATE, layout), picture_seconds=0.2)
    if labels is not None:
        data = bytearray(path.read_bytes())
        struct.pack_into(">II", data, data.rindex(b"chan") + 8, labels << 16 | len(samples), 0)
        path.write_bytes(data)
    return str(path)


def write_both_orders(folder, codec, layout):
    tag, order = REORDERED[layout]
    samples = marked_channels(RATE, len(order), 0.2)
    native = write_movie(folder / "native.mov", codec, layout, samples)
    return native, write_movie(folder / "custom.mov", codec, layout, samples[order], tag), order


def downmix(path):
    return read_soundtrack(path, 0.0, 0.0, None, RATE, mix="ffmpeg")


@pytest.mark.parametrize("layout", REORDERED)
def test_pcm_in_a_custom_channel_order_is_read_as_stored_and_mixed_by_its_labels(layout, tmp_path):
    native, custom, order = write_both_orders(tmp_path, "pcm_s16le", layout)
    assert_close(read_audio(custom).samples, read_audio(native).samples[order], 0)
    assert_close(downmix(custom), downmix(native), 1e-6)


def test_coded_audio_in_a_custom_channel_order_is_read_or_refused_and_the_picture_stays(tmp_path):
    native, custom, order = write_both_orders(tmp_path, "pcm_mulaw", "5.1(side)")
    with open_video(custom) as video:
        assert len(video.frames(range(5))) == 5
    if PYAV_MAJOR < 18:
        with pytest.raises(MediaError, match=r"custom\.mov: .*FL\+FC\+FR.*use PyAV 18\.1\.1"):
            read_audio(custom)
    else:
        assert_close(read_audio(custom).samples, read_audio(native).samples[order], 0)


def test_a_layout_that_cannot_be_mixed_is_a_media_error(tmp_path):
    path = write_movie(tmp_path / "lopsided.mov", "pcm_s16le", "FL+FC", marked_channels(RATE, 2, 0.2))
    with pytest.raises(MediaError, match=r"lopsided\.mov: .*cannot mix .*FL\+FC"):
        downmix(path)


def test_a_worker_that_is_forked_after_resampling_can_collect_garbage(tmp_path):
    path, _ = write_kind(tmp_path, Kind(".mka", "flac", 22050, "stereo"), 0.2)
    worker = multiprocessing.get_context("fork").Process(target=gc.collect)
    gc.collect()
    gc.disable()
    try:
        downmix(str(path))
        worker.start()
    finally:
        gc.enable()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def write_picture(path, codec, pixel_format, **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, width=96, height=64, pix_fmt=pixel_format)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        frame = av.VideoFrame.from_ndarray(draw_picture(0, 96, 64), "rgb24")
        container.mux(stream.encode(frame) + stream.encode())
    return path


def first_frame(path):
    with open_video(path) as video:
        return video.frames([0])[0]


def test_a_log_transfer_function_is_ignored_like_any_other(tmp_path):
    log = write_picture(tmp_path / "log.mp4", "libx264", "yuv444p", color_trc=9, color_primaries=1)
    assert_close(first_frame(log), first_frame(write_picture(tmp_path / "plain.mp4", "libx264", "yuv444p")), 0)


def test_a_fourcc_need_not_be_ascii(tmp_path):
    plain, odd = write_picture(tmp_path / "plain.mp4", "mpeg4", "yuv420p"), tmp_path / "odd.mp4"
    odd.write_bytes(plain.read_bytes().replace(b"mp4v", b"mp4\xff"))
    assert_close(first_frame(odd), first_frame(plain), 0)


def write_motion_jpeg(path, **options):
    Image.fromarray(draw_picture(0, 96, 64)).save(jpeg := io.BytesIO(), "JPEG", **options)
    with av.open(str(path), "w") as container:
        packet = av.Packet(jpeg.getvalue())
        packet.stream = container.add_stream("mjpeg", rate=25, width=96, height=64, pix_fmt="yuvj420p")
        packet.pts = packet.dts = 0
        container.mux(packet)
    return path


@pytest.mark.parametrize(
    ("orientation", "upright"),
    [(1, lambda frame: frame), (2, lambda frame: frame[..., ::-1]), (6, lambda frame: np.rot90(frame, -1, (1, 2)))],
    ids=["upright", "mirrored", "turned"],
)
def test_motion_jpeg_with_exif_is_read_upright(orientation, upright, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = "camera", orientation
    plain = first_frame(write_motion_jpeg(tmp_path / "plain.avi"))
    assert_close(first_frame(write_motion_jpeg(tmp_path / "exif.avi", exif=exif)), upright(plain), 0)

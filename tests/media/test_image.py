import io
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from avfeed import AvfeedWarning, MediaError, read_image
from avfeed._media.image.files import decode_as_stored, decode_each, decode_image, probe_image
from avfeed._media.video.frame_folder import probe_frames, warn_of_order
from tests.support import AWKWARD
from tests.support.picture_marks import draw_picture, read_picture

IMAGES = {
    name: entry
    for name, entry in json.loads((AWKWARD / "expected.json").read_text()).items()
    if entry["kind"] == "image" and not entry.get("error")
}
PICTURE = Image.fromarray(draw_picture(77, 96, 64))
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8))


def encoded(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def saved(tmp_path, data):
    (tmp_path / "a.img").write_bytes(data)
    return str(tmp_path / "a.img")


@pytest.mark.parametrize("name", IMAGES)
def test_awkward_images_are_upright_and_true_in_colour(name):
    entry, image = IMAGES[name], read_image(AWKWARD / name)
    reading = read_picture(image, entry["grey"])
    assert (image.dtype, image.shape, image.flags.c_contiguous) == (np.uint8, (3, *entry["size"][::-1]), True)
    assert (reading.mark, reading.upright) == (entry["mark"], True)
    assert reading.colour_error <= entry["colour_tolerance"]
    probed = probe_image(str(AWKWARD / name))
    assert [probed["width"], probed["height"]] == entry["size"]
    assert (probed["channels"] == 1) == entry["grey"]


@pytest.mark.parametrize("name", IMAGES)
@pytest.mark.parametrize("shape", [(3, 96, 128), (1, 96, 128), (4, 96, 128), (3, 8, 8)])
def test_decoding_into_scratch_equals_the_general_path(name, shape):
    data = (AWKWARD / name).read_bytes()
    assert np.array_equal(next(decode_each([(data, name)], shape)), decode_image(data, name, shape[0]))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_exif_orientation_is_applied_once(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(tmp_path, encoded(PICTURE, format, exif=exif))
    with open(path, "rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    assert expected.shape == ((96, 64, 3) if 5 <= orientation <= 8 else (64, 96, 3))
    assert np.array_equal(read_image(path).transpose(1, 2, 0), expected)
    assert probe_image(path) == {"height": expected.shape[0], "width": expected.shape[1], "channels": 3}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.02, 0.5, 0.97])
def test_a_cut_off_picture_is_refused_by_name(tmp_path, format, kept):
    data = encoded(NOISE, format)
    path = saved(tmp_path, data[: int(len(data) * kept)])
    with pytest.raises(MediaError, match=r"a\.img"):
        read_image(path)
    if format in ("JPEG", "PNG"):
        with pytest.raises(MediaError, match=r"a\.img"):
            probe_image(path)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_cut_off_picture_is_refused_even_if_pillow_is_told_to_pad(tmp_path, monkeypatch, format):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(MediaError, match="cut off"):
        read_image(saved(tmp_path, encoded(NOISE, format)[:-2000]))


@pytest.mark.parametrize(("format", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGB"), ("PNG", "P")])
def test_a_zeroed_stretch_is_refused_on_every_path(format, mode):
    data = bytearray(encoded(NOISE.convert(mode), format))
    data[2000:4000] = bytes(2000)
    for decode in (decode_image, decode_as_stored, lambda *both: next(decode_each([both], (3, 96, 128)))):
        with pytest.raises(MediaError, match=r"name: .*(damaged|cut off)"):
            decode(bytes(data), "name")


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data + b"a motion photo's video",
        lambda data: data[:-2] + bytes(20) + data[-2:],
        lambda data: data[:11] + b"\x09" + data[12:],
        lambda data: data[:2] + b"\xff\xe1\x00\x0cExif\0\0junk" + data[2:],
    ],
    ids=["trailer", "padding", "unknown JFIF version", "broken EXIF"],
)
def test_harmless_oddities_of_a_jpeg_change_nothing(tmp_path, change):
    data = encoded(PICTURE, "JPEG")
    path = saved(tmp_path, change(data))
    assert np.array_equal(read_image(path).transpose(1, 2, 0), np.asarray(Image.open(io.BytesIO(data))))
    assert probe_image(path)["width"] == 96


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    jpeg, png = bytearray(encoded(PICTURE, "JPEG")), bytearray(encoded(PICTURE, "PNG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60000, 60000)
    struct.pack_into(">II", png, 16, 60000, 60000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for data in (jpeg, png):
        for read in (read_image, probe_image):
            with pytest.raises(MediaError, match="over the limit"):
                read(saved(tmp_path, data))


@pytest.mark.parametrize("data", [b"<html>404</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n%%EOF\n"])
def test_what_is_no_picture_is_refused_and_never_run(tmp_path, data):
    with pytest.raises(MediaError, match="not an image"):
        read_image(saved(tmp_path, data))


def test_garbled_files_give_a_picture_or_a_media_error():
    rng, refused = np.random.default_rng(0), 0
    for name in IMAGES:
        for _ in range(12):
            data = np.frombuffer((AWKWARD / name).read_bytes(), np.uint8).copy()
            data[rng.integers(min(len(data), 300), size=2)] = rng.integers(256, size=2)
            try:
                assert decode_image(data.tobytes(), name).shape[2] == 3
            except MediaError:
                refused += 1
    assert refused > 20


def test_a_folder_of_frames_is_counted_without_its_stray_files(tmp_path):
    with pytest.raises(MediaError, match="no images"):
        probe_frames(str(tmp_path))
    for name in ("0.JPG", "1.png", "._0.JPG", "notes.txt"):
        (tmp_path / name).write_bytes(encoded(PICTURE, "PNG"))
    assert probe_frames(str(tmp_path)) == {"num_frames": 2, "width": 96, "height": 64, "channels": 3}


def test_only_an_order_that_differs_from_the_numbers_is_warned_of():
    assert not warn_of_order("v", ["08.png", "09.jpeg", "10.png"])
    with pytest.warns(AvfeedWarning, match=r"10\.png comes before 2\.png"):
        assert warn_of_order("v", ["1.png", "10.png", "2.png"])


def test_a_reused_png_decoder_gives_each_picture_exactly():
    for picture in (NOISE, NOISE.rotate(180), NOISE.crop((0, 0, 33, 7)), PICTURE):
        assert np.array_equal(decode_image(encoded(picture, "PNG"), "a"), picture)


def test_one_wrong_bit_in_a_png_is_refused():
    data = bytearray(encoded(NOISE, "PNG"))
    data[5000] ^= 1
    with pytest.raises(MediaError, match="checksum"):
        decode_image(bytes(data), "a")

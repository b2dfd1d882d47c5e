"""A picture whose writer merely stopped, padded or miscounted is read exactly, and has a flaw. Others stay refused."""

import re
import struct
import zlib

import numpy as np
import pytest

from avfeed import MediaError, read_image, scan
from avfeed._media.image.files import decode_as_stored, decode_each, image_suffix, probe_image
from avfeed._media.image.flaws import mend
from tests.media.test_image import NOISE, encoded, saved

JUNK = bytes(range(1, 201))
FILES = {
    "jpeg": encoded(NOISE, "JPEG"),
    "progressive": encoded(NOISE, "JPEG", progressive=True),
    "cmyk": encoded(NOISE.convert("CMYK"), "JPEG"),
    "png": encoded(NOISE, "PNG", dpi=(72, 72)),
    "palette": encoded(NOISE.convert("P"), "PNG", dpi=(72, 72)),
    "webp": encoded(NOISE, "WEBP"),
    "lossless": encoded(NOISE, "WEBP", lossless=True),
    "bmp": encoded(NOISE.crop((0, 0, 33, 20)), "BMP"),
    "gif": encoded(NOISE, "GIF"),
}
JPEGS, PNGS, WEBPS = ("jpeg", "progressive", "cmyk"), ("png", "palette"), ("webp", "lossless")


def before(marker, junk):
    return lambda data: data.replace(marker, junk + marker, 1)


def resized(at, change):
    return lambda data: data[:at] + struct.pack("<I", change(struct.unpack_from("<I", data, at)[0])) + data[at + 4 :]


def flipped(kind):
    def change(data):
        at = data.index(kind) + 5
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    return change


def spare_in_pixels(data):
    return data[:-12] + struct.pack(">I8sI", 4, b"IDATjunk", zlib.crc32(b"IDATjunk")) + data[-12:]


HARMLESS = {
    "zeros after the end": (FILES, lambda data: data + bytes(300)),
    "junk after the end": (FILES, lambda data: data + JUNK),
    "junk between segments": (JPEGS, before(b"\xff\xdb", JUNK)),
    "a byte before the scan": (JPEGS, before(b"\xff\xda", b"\x00")),
    "padding before EOI": (JPEGS, lambda data: data[:-2] + bytes(500) + data[-2:]),
    "no EOI": (JPEGS, lambda data: data[:-2]),
    "padding for EOI": (JPEGS, lambda data: data[:-2] + bytes(500)),
    "no last byte": ((*JPEGS, *PNGS, "gif", "bmp"), lambda data: data[:-1]),
    "no IEND": (PNGS, lambda data: data[:-12]),
    "an ancillary CRC": (PNGS, flipped(b"pHYs")),
    "RIFF counts its header": (WEBPS, resized(4, lambda size: size + 8)),
    "RIFF counts too few": (WEBPS, resized(4, lambda size: size - 8)),
    "RIFF of 0": (WEBPS, resized(4, lambda size: 0)),
    "RIFF of all ones": (WEBPS, resized(4, lambda size: 0xFFFFFFFF)),
    "a size of 0": (["bmp"], resized(2, lambda size: 0)),
    "a size with the header twice": (["bmp"], resized(2, lambda size: size + 54)),
}


@pytest.mark.parametrize(("flaw", "name"), [(flaw, name) for flaw, (names, _) in HARMLESS.items() for name in names])
def test_a_harmless_flaw_changes_no_pixel_and_is_noted(tmp_path, flaw, name):
    path = saved(tmp_path, FILES[name])
    clean, facts = read_image(path), probe_image(path)
    assert "_flaw" not in facts
    assert mend(FILES[name], name)[1] is None
    data = HARMLESS[flaw][1](FILES[name])
    path = saved(tmp_path, data)
    assert np.array_equal(read_image(path), clean)
    assert np.array_equal(next(decode_each([(data, name)], clean.shape)), clean.transpose(1, 2, 0))
    assert np.array_equal(decode_as_stored(data, name), decode_as_stored(FILES[name], name))
    assert image_suffix(data) == image_suffix(FILES[name])
    probed = probe_image(path)
    assert probed.pop("_flaw")
    assert probed == facts


@pytest.mark.parametrize("name", PNGS)
def test_spare_bytes_after_a_pngs_pixels_are_harmless(tmp_path, name):
    data = spare_in_pixels(FILES[name])
    assert np.array_equal(read_image(saved(tmp_path, data)), read_image(saved(tmp_path, FILES[name])))
    assert mend(data, name)[1] == "it has spare bytes after its pixels"


@pytest.mark.parametrize("name", [name for name in FILES if name != "gif"])
@pytest.mark.parametrize("lost", [17, 40, 700])
def test_a_picture_that_lacks_some_of_its_data_stays_refused(tmp_path, name, lost):
    path = saved(tmp_path, FILES[name][:-lost])
    for read in read_image, probe_image:
        with pytest.raises(MediaError, match=r"a\.img"):
            read(path)


def test_a_progressive_jpeg_that_stops_between_scans_stays_refused(tmp_path):
    data = FILES["progressive"]
    for marker in list(re.finditer(rb"\xff[\xc4\xda]", data))[3:]:
        with pytest.raises(MediaError, match="cut off"):
            read_image(saved(tmp_path, data[: marker.start()]))


@pytest.mark.parametrize("name", [*JPEGS, *PNGS])
@pytest.mark.parametrize("zeros", [300, 3000])
def test_a_download_whose_end_is_still_zeros_stays_refused(tmp_path, name, zeros):
    with pytest.raises(MediaError):
        read_image(saved(tmp_path, FILES[name][:-zeros] + bytes(zeros)))


def test_a_harmless_flaw_does_not_hide_damage_after_it(tmp_path):
    data = bytearray(before(b"\xff\xdb", b"ab")(FILES["jpeg"]))
    data[2000:4000] = bytes(2000)
    with pytest.raises(MediaError, match="damaged"):
        read_image(saved(tmp_path, bytes(data)))


@pytest.mark.parametrize("name", JPEGS)
def test_zeros_are_not_taken_for_the_last_of_a_jpegs_coded_data(tmp_path, name):
    data = FILES[name]
    for count in range(4, 40):
        with pytest.raises(MediaError, match=r"cut off|damaged"):
            read_image(saved(tmp_path, data[:-count] + bytes(count)))


@pytest.mark.parametrize("suffix", [".jpe", ".pbm", ".pnm", ".jp2", ".j2k", ".jpx", ".tga", ".qoi", ".pcx"])
def test_a_scan_finds_pictures_of_the_rarer_formats(tmp_path, suffix):
    try:
        NOISE.save(tmp_path / f"a{suffix}")
    except (KeyError, ValueError):
        pytest.skip(f"this Pillow cannot write {suffix}; run `pip install -U pillow`")
    assert scan(tmp_path, kind="image")[0]["width"] == NOISE.width

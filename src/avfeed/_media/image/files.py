"""Decodes images: JPEG with libjpeg-turbo (simplejpeg), most PNG files with FFmpeg, and the rest with Pillow."""

import io
import math
import os
import re
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from avfeed._base.errors import MediaError
from avfeed._media.image import jpeg, png
from avfeed._media.image.flaws import looks_regular, mend
from avfeed._media.limits import MAX_PIXELS, check_picture_size
from avfeed._ops.pixels import interleaved_to_planes
from avfeed._ops.resize import Box
from avfeed._storage import open_blob, read_bytes

Pixels = NDArray[np.uint8]

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_JPEG_SPACES = {1: "GRAY", 3: "RGB"}
_ORIENTATION_TAG = 0x0112
# For each EXIF orientation: whether to transpose, then the row step and the column step (-1 flips).
_ORIENTATIONS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}
# What Pillow's plugins raise for bad bytes.
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, RuntimeError, struct.error)
_MIN_HALVED_SIDE = 128  # a smaller JPEG takes little time whole

_scratch = threading.local()


class Halved(NamedTuple):
    """An image that was decoded at half its size."""

    pixels: Pixels  # upright [H, W, C]
    extent: Box  # where the image lies in them: an odd side leaves half a pixel over, at one end


def read_image(path: str | os.PathLike[str]) -> Pixels:
    """Read an image file as RGB.

    The EXIF orientation is applied, and any alpha channel is dropped.

    Args:
        path: A local path, a member of a zip or tar archive, a byte range or a URL.

    Returns:
        A uint8 array of shape `[3, H, W]`.

    Raises:
        MediaError: The file is corrupt, or is not an image.

    Examples:
        >>> from pathlib import Path
        >>> image = avfeed.read_image(min(Path("frames").glob("*/*")))
        >>> image.shape[0], image.dtype.name
        (3, 'uint8')
    """
    address = os.fspath(path)
    return to_planes(decode_image(read_bytes(address), address))


def probe_image(address: str) -> dict[str, Any]:
    """Find the upright `width` and `height`, and the `channels`: 1 grey, 2 with alpha, 3 colour, 4 with alpha.

    A file that decodes despite a harmless flaw also has `_flaw`.
    """
    with open_blob(address) as blob:
        if looks_regular(blob):
            with suppress(MediaError):
                return _header_facts(blob.file(), address, blob.size)
        mended, flaw = mend(blob.read(), address)
    facts = _header_facts(io.BytesIO(mended), address, len(mended))
    decode_image(mended, address)
    return facts if flaw is None else {**facts, "_flaw": flaw}


def _header_facts(file: BinaryIO, address: str, size: int) -> dict[str, int]:
    with _opened(file, address, size) as image:
        width, height = image.size
        if _orientation(image) >= 5:
            width, height = height, width
        return {"width": width, "height": height, "channels": 3 if image.mode == "CMYK" else _stored_channels(image)}


def image_suffix(data: bytes) -> str:
    """The usual suffix for an image's format."""
    if data[:3] == jpeg.SIGNATURE:
        return ".jpg"
    if data[:8] == png.SIGNATURE or data[8:12] == b"WEBP":  # Pillow may refuse one for a harmless flaw.
        return ".png" if data[:8] == png.SIGNATURE else ".webp"
    with _opened(io.BytesIO(data), "a picture", len(data)) as image:
        return f".{image.format}".lower()


def to_planes(pixels: Pixels) -> Pixels:
    """Copy [H, W, C] to a new [C, H, W]."""
    out = np.empty((pixels.shape[2], *pixels.shape[:2]), np.uint8)
    interleaved_to_planes(pixels, out)
    return out


def with_channels(planes: Pixels, channels: int) -> Pixels:
    """Convert [C, H, W] to another number of channels, as decoding a file would."""
    image = Image.merge(_MODES[len(planes)], [Image.fromarray(plane) for plane in planes])
    return to_planes(_interleaved(image, _MODES[channels]))


def decode_image(data: bytes, address: str, channels: int = 3) -> Pixels:
    """Decode to upright uint8 [H, W, channels]."""
    return _or_mended(lambda file: _decode_upright(file, address, channels), data, address)


def _decode_upright(data: bytes, address: str, channels: int) -> Pixels:
    stored_space = jpeg.colour_space(data, address)
    if stored_space is not None:
        # Decode even if Pillow will have to decode again, because Pillow does not report corrupt data.
        pixels = jpeg.decode(data, address, _JPEG_SPACES.get(channels, "GRAY"))
        if pixels is not None and channels in _JPEG_SPACES:
            return _upright(pixels, _jpeg_orientation(data))
    elif data[:8] == png.SIGNATURE and (pixels := png.decode_plain_png(data, address)) is not None:
        return pixels if channels == 3 else _interleaved(Image.fromarray(pixels), _MODES[channels])
    with _opened(io.BytesIO(data), address, len(data)) as image:
        return _upright(_interleaved(_to_8_bits(image, address), _MODES[channels]), _orientation(image))


def decode_as_stored(data: bytes, address: str) -> Pixels:
    """Decode to uint8 [H, W, C] with the file's own channels and no EXIF rotation.

    Palette images become RGB, and 1-bit images grey.
    """
    return _or_mended(lambda file: _decode_stored(file, address), data, address)


def _decode_stored(data: bytes, address: str) -> Pixels:
    stored_space = jpeg.colour_space(data, address)
    if stored_space is not None:
        space = {"Gray": "GRAY", "CMYK": "CMYK", "YCCK": "CMYK"}.get(stored_space, "RGB")
        pixels = jpeg.decode(data, address, space)
        if pixels is not None and space != "CMYK":  # Pillow knows which programs invert CMYK
            return pixels
    elif data[:8] == png.SIGNATURE and (pixels := png.decode_plain_png(data, address)) is not None:
        return pixels
    with _opened(io.BytesIO(data), address, len(data)) as image:
        if image.mode[0] in "IF" or re.search(";16[BLN]", str(image.tile)):
            raise MediaError(address, "it has more than 8 bits a channel; convert it to 8")
        return _interleaved(image, {"1": "L", "P": "RGB", "PA": "RGBA"}.get(image.mode, image.mode))


def decode_each(files: Iterable[tuple[bytes, str]], shape: tuple[int, ...]) -> Iterator[Pixels]:
    """`decode_image` for each (data, address) that is expected to have the `shape` [C, H, W], though it may not.

    A result may be a view of this thread's scratch buffer, which the next result overwrites.
    """
    channels = shape[0]
    space, buffer = _JPEG_SPACES.get(channels), _scratch_buffer(math.prod(shape))
    # Decoding evicts the CPU caches, so all headers are inspected before any file is decoded.
    signature = jpeg.SIGNATURE
    plain = [
        (data, address, space and data[:3] == signature and _jpeg_orientation(data) == 1) for data, address in files
    ]
    for data, address, is_plain in plain:
        try:
            pixels = simplejpeg.decode_jpeg(data, space, buffer=buffer) if is_plain else None
        except ValueError:
            pixels = None  # too large for the buffer, unusual or damaged: the general path tells which
        yield decode_image(data, address, channels) if pixels is None else pixels


def decode_halved(data: bytes, address: str, shape: tuple[int, ...]) -> Halved | None:
    """Decode a large, regular JPEG at half its size, by a smaller inverse DCT. Any other file gives None.

    So does one that is smaller than the upright `shape` [C, H, W]. The pixels may be a view, as in `decode_each`.
    """
    channels, min_height, min_width = shape
    if data[:3] != jpeg.SIGNATURE or channels not in _JPEG_SPACES or min(min_height, min_width) < _MIN_HALVED_SIDE:
        return None
    orientation = _jpeg_orientation(data)
    transpose, row_step, column_step = _ORIENTATIONS.get(orientation, (0, 1, 1))
    try:
        stored = simplejpeg.decode_jpeg_header(data)[:2]
        height, width = stored[::-1] if transpose else stored
        if height < min_height or width < min_width:
            return None
        check_picture_size(address, width, height)
        rows, columns = ((side + 1) // 2 for side in stored)
        buffer = _scratch_buffer(rows * columns * channels)
        pixels = simplejpeg.decode_jpeg(data, _JPEG_SPACES[channels], min_height=rows, min_width=columns, buffer=buffer)
    except (ValueError, KeyError):
        return None  # unusual or damaged: the general path tells which
    top, left = height % 2 / 2 if row_step < 0 else 0, width % 2 / 2 if column_step < 0 else 0
    return Halved(_upright(pixels, orientation), (top, left, height / 2, width / 2))


def _scratch_buffer(size: int) -> Pixels:
    buffer: Pixels | None = getattr(_scratch, "buffer", None)
    if buffer is None or len(buffer) < size:
        # Misaligned on purpose: libjpeg-turbo writes aligned rows past the cache, and we read them straight back.
        buffer = _scratch.buffer = np.empty(size + 8, np.uint8)[8:]
    return buffer


def _or_mended(decode: Callable[[bytes], Pixels], data: bytes, address: str) -> Pixels:
    """Decode a file; if that fails, decode it once more without its harmless flaws."""
    try:
        return decode(data)
    except MediaError:
        mended, flaw = mend(data, address)
        if flaw is None:
            raise
    return decode(mended)


def _jpeg_orientation(data: bytes) -> int:
    """Read the EXIF orientation from a JPEG's leading segments."""
    at, end = 2, len(data) - 4
    while at < end and data[at] == 0xFF and data[at + 1] >= 0xE0:
        stop = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if data[at + 1] == 0xE1 and data[at + 4 : at + 10] == b"Exif\0\0":
            return _exif_orientation(data[at + 4 : stop])
        at = stop
    return 1


def _exif_orientation(block: bytes) -> int:
    exif = Image.Exif()
    try:
        exif.load(block)
        value = exif.get(_ORIENTATION_TAG)
    except _PILLOW_ERRORS:
        return 1  # viewers show an image with broken metadata as it is stored
    return value if isinstance(value, int) and value in _ORIENTATIONS else 1


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied. Pillow rotates a TIFF itself, and gives it no EXIF block."""
    return _exif_orientation(image.info["exif"]) if "exif" in image.info else 1


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation == 1:
        return pixels
    transpose, row_step, column_step = _ORIENTATIONS[orientation]
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if transpose else pixels)[::row_step, ::column_step])


@cache
def _rare_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name != "EPS")  # Pillow would hand EPS to Ghostscript, to run it


@contextmanager
def _opened(file: BinaryIO, address: str, size: int) -> Iterator[ImageFile.ImageFile]:
    """Open with Pillow, turning what it raises, now or while decoding, into `MediaError`."""
    try:
        try:
            image = Image.open(file, formats=("JPEG", "PNG"))
        except UnidentifiedImageError:
            image = Image.open(file, formats=_rare_formats())
        with image:
            check_picture_size(address, *image.size)
            yield image
    except UnidentifiedImageError:
        raise MediaError(address, "it is not an image in any known format" if size else "it is empty") from None
    except Image.DecompressionBombError:
        raise MediaError(address, f"its picture is over the limit of {MAX_PIXELS:,} pixels") from None
    except _PILLOW_ERRORS as error:
        raise MediaError(address, f"the image is cut off or damaged ({error})") from None


def _stored_channels(image: Image.Image) -> int:
    return {"P": 3, "PA": 4, "RGBX": 3}.get(image.mode, len(image.getbands()))


def _to_8_bits(image: Image.Image, address: str) -> Image.Image:
    """Scale 16-bit grey to 8 bits. Pillow's own conversion would clip it."""
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise MediaError(address, "its 32-bit values have no fixed range; convert it to 8 or 16 bits")
    return Image.fromarray((values >> 8).astype(np.uint8))


def _interleaved(image: Image.Image, mode: str) -> Pixels:
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # going straight to RGB makes Pillow warn
    pixels = np.asarray(image if image.mode == mode else image.convert(mode), np.uint8)
    return pixels.reshape(image.height, image.width, -1)

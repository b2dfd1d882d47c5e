"""Large JPEGs that `Sample` shrinks are decoded at half their size."""

import io
import math

import numpy as np
import pytest
from PIL import Image

from avfeed import Loader, MediaError, Sample, outputs, read_image
from avfeed import transforms as T
from avfeed._media.video.image_sequence import HalfSizeImageFrame, ImageFrame, ImageSequence, OneFile
from avfeed.recipes import Images

PARTS = (0, 0, 1, 1), (0.45, 0.5, 0.55, 0.5), (0, 0, 0.5, 0.6)


def waves(height, width):
    """Smooth, but steep enough that a shift of half a pixel shows."""
    y, x = np.mgrid[:height, :width]
    luma = 128 + 45 * np.sin(x / 6) + 45 * np.sin(y / 5)
    return Image.fromarray(np.stack([luma + 25 * np.sin(x / 30), luma, luma + 25 * np.cos(y / 30)], 2).astype(np.uint8))


def encoded(picture, format="JPEG", orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    picture.save(file, format, quality=95, exif=exif, **options)
    return file.getvalue()


def shrunk(tmp_path, data, size, channels=3):
    """The type of frame that `decode_to_shrink` gives, and the most that its parts differ from those of `decode`."""
    path = tmp_path / "picture"
    path.write_bytes(data)
    stills, results = ImageSequence(OneFile(str(path)), str(path), size, math.nan), []
    for decode in stills.decode, stills.decode_to_shrink:
        [(_, frame)] = decode([0], channels)
        out = np.empty((len(PARTS) + 1, channels, 30, 34), np.uint8)
        for number, part in enumerate(PARTS):
            frame.write_part(out[number], part, flip=number == 1)
        frame.write(out[-1])
        results.append((frame.size, out.astype(int)))
    assert results[0][0] == results[1][0]
    return type(frame), np.abs(results[0][1] - results[1][1]).max()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(160, 192), (161, 190), (150, 203), (145, 177)])
def test_parts_stay_in_place_at_odd_sizes_and_in_every_orientation(tmp_path, size, orientation):
    data = encoded(waves(*size), orientation=orientation)
    kind, difference = shrunk(tmp_path, data, size[::-1] if orientation >= 5 else size)
    assert kind is HalfSizeImageFrame and difference <= 4


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("mode", "options"),
    [("L", {}), ("CMYK", {}), ("RGB", {"progressive": True}), ("RGB", {"subsampling": 0}), ("RGB", {"subsampling": 1})],
)
def test_every_kind_of_jpeg_keeps_its_colours(tmp_path, mode, options, channels):
    kind, difference = shrunk(tmp_path, encoded(waves(161, 203).convert(mode), **options), (161, 203), channels)
    assert kind is HalfSizeImageFrame and difference <= 4


@pytest.mark.parametrize(
    ("data", "size"),
    [
        (encoded(waves(160, 192), "PNG"), (160, 192)),
        (encoded(waves(160, 192), "WEBP"), (160, 192)),
        (encoded(waves(100, 192)), (100, 192)),
        (encoded(waves(160, 192)), (160, 400)),
        (encoded(waves(160, 192))[:-2], (160, 192)),
    ],
    ids=["png", "webp", "small", "smaller than its folder's first", "no end marker"],
)
def test_other_pictures_are_decoded_whole(tmp_path, data, size):
    assert shrunk(tmp_path, data, size) == (ImageFrame, 0)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_damaged_jpeg_is_refused_by_name(tmp_path, progressive):
    data, path = encoded(waves(160, 192), progressive=progressive), tmp_path / "bad.jpg"
    middle = len(data) // 2
    for damaged in data[:middle], data[:middle] + data[-2:], data[:middle] + bytes(2000) + data[middle + 2000 :]:
        path.write_bytes(damaged)
        with pytest.raises(MediaError, match=r"bad\.jpg: the image is (cut off|damaged)"):
            list(ImageSequence(OneFile(str(path)), str(path), (160, 192), math.nan).decode_to_shrink([0]))


def test_only_sample_halves_and_only_where_it_shrinks_enough(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(encoded(waves(160, 160)))

    def difference(recipe, key, size):
        batch = next(iter(Loader([str(path)], recipe, workers=0)))
        return np.abs(np.asarray(batch[key][0], int) - T.Resize(size)(read_image(path))).max()

    assert 0 < difference(Sample(image=outputs.Image(T.Resize(58))), "image", 58) <= 4
    assert difference(Sample(image=outputs.Image(T.Resize(59))), "image", 59) == 0
    assert difference(Images(size=40), "image", 40) == 0

"""Pictures that state their own number, orientation and colours, laid out as in the awkward corpus.

A picture is a board of 6 by 8 tiles. The corners are white, grey, black, black; rows 1 and 2 spell a 12-bit number
and a 4-bit check; row 3 holds eight known colours; row 4 is a wave that moves with the number.
"""

from dataclasses import dataclass

import numpy as np

_DIM, _BRIGHT = 40, 200
_COLOURS = np.array(
    [[_BRIGHT if lit else _DIM for lit in map(int, rgb)] for rgb in ("100", "010", "001", "110", "011", "101")]
    + [[32] * 3, [224] * 3],
    float,
)
_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class Reading:
    mark: int | None  # None if the tiles spell no number, as in a picture that is not upright
    upright: bool
    colour_error: float  # in levels


def _word(mark):
    check = 0b1010
    for digit in f"{mark:03x}":
        check ^= int(digit, 16)
    return f"{mark:012b}{check:04b}"


def draw_picture(mark, width, height):
    """The picture of a number from 0 to 4095, as uint8 [H, W, 3]."""
    board = np.full((6, 8, 3), 96, np.uint8)
    board[0, 0], board[0, 7], board[5, 0], board[5, 7] = 255, 128, 0, 0
    for place, digit in enumerate(_word(mark)):
        board[1 + place // 8, place % 8] = 255 * int(digit)
    board[3] = _COLOURS
    rows, columns = 6 * np.arange(height) // height, 8 * np.arange(width) // width
    picture = board[np.ix_(rows, columns)]
    picture[rows == 4] = np.rint(128 + 80 * np.sin(0.2 * np.arange(width) - 0.4 * mark))[:, None]
    return picture


def read_picture(picture, grey=False):
    """Read [3, H, W] or [H, W, 3] of any size: levels, or floats from -1 to 1. `grey` says that the source was."""
    picture = np.asarray(picture)
    if picture.shape[0] != 3:
        picture = picture.transpose(2, 0, 1)
    levels = (picture + 1) * 127.5 if picture.dtype.kind == "f" else picture
    board = np.einsum("ih,chj->ijc", _tile_means(6, levels.shape[1]), levels @ _tile_means(8, levels.shape[2]).T)
    light = board @ _GREY_WEIGHTS
    upright = np.abs(light[[0, 0, 5, 5], [0, 7, 0, 7]] - [255, 128, 0, 0]).max() < 48
    word = "".join("1" if level > 192 else "0" if level < 64 else "?" for level in light[1:3].flat)
    mark = None if "?" in word or _word(int(word[:12], 2)) != word else int(word[:12], 2)
    wanted = (_COLOURS @ _GREY_WEIGHTS)[:, None] if grey else _COLOURS
    return Reading(mark, bool(upright), float(np.abs(board[3] - wanted).max()))


def read_marks(frames):
    """The number of each frame in [T, 3, H, W]; None for one that is unreadable or not upright."""
    return [reading.mark if reading.upright else None for reading in map(read_picture, frames)]


def _tile_means(tiles, pixels):
    """Weights [tiles, pixels] that average the middle third of each tile."""
    distance = np.abs((np.arange(pixels) + 0.5) * tiles / pixels - (np.arange(tiles)[:, None] + 0.5))
    inside = distance <= np.maximum(1 / 6, distance.min(axis=1, keepdims=True))
    return inside / inside.sum(axis=1, keepdims=True)

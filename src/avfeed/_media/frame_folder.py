"""A video kept as a folder of pictures, one a frame, in the order of their names as text."""

import re
from collections.abc import Sequence
from itertools import pairwise

from avfeed._errors import MediaError
from avfeed._media.image import probe_image
from avfeed._storage import join, list_names

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm", ".pgm")


def frame_names(address: str) -> list[str]:
    """List a folder's frames. `frame10` comes before `frame2`, as published figures assume."""
    return sorted(name for name in list_names(address) if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != ".")


def in_numeric_order(names: Sequence[str]) -> bool:
    """Tell whether sorted names are also in the order of the numbers in them."""
    if len(set(map(len, names))) <= 1:
        return True
    padded = (re.sub(r"\d+", lambda number: number[0].zfill(24), name) for name in names)
    return all(a <= b for a, b in pairwise(padded))


def probe_frames(address: str) -> dict[str, int]:
    """Count a folder's frames, and probe the first."""
    names = frame_names(address)
    if not names:
        raise MediaError(address, "it holds no pictures")
    return {"num_frames": len(names), **probe_image(join(address, names[0]))}

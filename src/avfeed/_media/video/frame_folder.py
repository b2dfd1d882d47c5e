"""Frame folders: videos stored as one image file per frame, in the lexicographic order of the file names."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from avfeed._base.errors import MediaError, warn
from avfeed._media.image.files import probe_image
from avfeed._storage import is_folder, join, list_names

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpx", ".tga", ".qoi", ".pcx"),
)


def frame_names(address: str) -> list[str]:
    """List a folder's frames. `frame10` sorts before `frame2`, because published results assume that order."""
    return sorted(name for name in list_names(address) if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != ".")


def warn_of_order(folder: str, names: Sequence[str]) -> bool:
    """Warn, and return True, if the lexicographic order of the names differs from their numeric order."""
    if len(set(map(len, names))) <= 1:
        return False
    padded = ((re.sub(r"\d+", lambda number: number[0].zfill(24), name), name) for name in names)
    for (key, name), (next_key, next_name) in pairwise(padded):
        if key > next_key:
            warn(
                f"{folder}: frames are ordered by name as text, so {name} comes before {next_name}; if that is "
                "not their order in time, pad their numbers with zeros (other folders may be alike)"
            )
            return True
    return False


def is_picture(address: str) -> bool:
    """Whether a file is read as a one-frame video. A GIF is not, because FFmpeg reads all of its frames."""
    name = address.lower()
    return name.endswith(IMAGE_SUFFIXES) and not name.endswith(".gif") and not is_folder(address)


def probe_picture(address: str) -> dict[str, Any]:
    """Probe an image as a one-frame video."""
    return {"num_frames": 1, **probe_image(address)}


def probe_frames(address: str) -> dict[str, Any]:
    """Count a folder's frames, and probe the first."""
    names = frame_names(address)
    if not names:
        raise MediaError(address, "it holds no images")
    return {"num_frames": len(names), **probe_image(join(address, names[0]))}

"""Lists and reads the images of a folder or zip file for StyleGAN-V's datasets."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image

from avfeed._base.errors import ManifestError, MediaError
from avfeed._media.image.files import Pixels, decode_as_stored
from avfeed._media.video.frame_folder import warn_of_order
from avfeed._scan.manifests.dataset_json import NAME, read_labels
from avfeed._storage import absolute, join, list_files, read_bytes


class ImageTree:
    """All files that Pillow knows by their suffix, sorted. Names lie in one Arrow array, so forked workers share them.

    With `videos`, only images in a folder directly below the root count, and `starts` and `counts` group them.
    """

    def __init__(self, path: str | os.PathLike[str], *, videos: bool) -> None:
        self._path, self._videos = absolute(path), videos
        self.name = os.path.splitext(os.path.basename(self._path))[0]
        zipped = not os.path.isdir(self._path)
        if zipped and not (self._path.lower().endswith(".zip") and os.path.isfile(self._path)):
            raise OSError(f"{self._path}: not a folder or a .zip file")
        try:
            names = list_files(self._path)["name"].combine_chunks()
        except (MediaError, ManifestError) as error:
            raise OSError(str(error)) from error
        self._label_files = names.filter(pc.match_substring_regex(names, r"(^|/)dataset\.json$")).to_pylist()
        suffixes = "|".join(suffix[1:] for suffix in Image.registered_extensions())
        names = names.filter(pc.match_substring_regex(names, rf"\.({suffixes})$", ignore_case=True))
        depths = pc.count_substring(names, "/").to_numpy()
        if videos:
            # A zip may or may not have the root as its top folder.
            tops = pc.unique(pc.replace_substring_regex(names.filter(depths > 0), "(?s)/.*", ""))
            rooted = zipped and len(tops) == 1 and bool((depths == 2).any())
            names = names.filter(depths == 1 + rooted)
        if not len(names):
            raise OSError(f"{self._path}: no {'folders of frames' if videos else 'images'} found")
        self._names = names
        self.starts = np.arange(len(names))
        if videos:
            folders = pc.replace_substring_regex(names, "/[^/]*$", "")
            self.starts = np.flatnonzero(np.r_[True, pc.not_equal(folders[1:], folders[:-1]).to_numpy(False)])
        self.counts = np.diff(self.starts, append=len(names))
        if videos:
            self._check_order()

    def keep(self, rows: NDArray[np.bool_]) -> None:
        """Keep only the videos where `rows` is True."""
        self.starts, self.counts = self.starts[rows], self.counts[rows]

    def address(self, row: int, frame: int = 0) -> str:
        """The address of an image."""
        return join(self._path, self._names[self.starts[row] + frame].as_py())

    def read(self, row: int, frame: int = 0) -> Pixels:
        """Decode an image to [H, W, C]."""
        address = self.address(row, frame)
        return decode_as_stored(read_bytes(address), address)

    def labels(self) -> NDArray[Any] | None:
        """Each row's label from `dataset.json`: int64 or float32, one or a list a row."""
        if not self._label_files:
            return None
        if len(self._label_files) > 1:
            raise ManifestError(f"{self._path}: more than one {NAME}: {', '.join(self._label_files[:3])}")
        address, root = join(self._path, self._label_files[0]), self._label_files[0].removesuffix(NAME)
        names = [name.removeprefix(root) for name in self._names.take(pa.array(self.starts)).to_pylist()]
        names = [name.rpartition("/")[0] for name in names] if self._videos else names
        labels = read_labels(address, names, folders=self._videos)
        if labels is None:
            return None
        if None in labels:
            raise ManifestError(f"{address}: no label for {names[labels.index(None)]!r}")
        try:
            array = np.array(labels)
        except ValueError:
            raise ManifestError(f"{address}: the labels differ in length") from None
        if array.dtype.kind not in "if":
            raise NotImplementedError(f"{address}: labels must be numbers or lists of numbers")
        if array.dtype.kind == "i" and array.min() < 0:
            raise ManifestError(f"{address}: the label {array.min()} is negative")
        return array.astype(np.int64 if array.dtype.kind == "i" else np.float32)

    def _check_order(self) -> None:
        lengths = pc.binary_length(self._names).to_numpy()
        uneven = np.maximum.reduceat(lengths, self.starts) > np.minimum.reduceat(lengths, self.starts)
        for start, count in zip(self.starts[uneven], self.counts[uneven], strict=True):
            if warn_of_order(self._path, self._names[start : start + count].to_pylist()):
                return

"""Frame folders in a pack.

A row has two parts: `frames`, an uncompressed zip of the original files; and `index`, a `.npy` file of
int64 [frames, 2] with each file's offset in that zip and its size.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from avfeed._media.image.files import image_suffix
from avfeed._media.npy import array_bytes, read_array
from avfeed._pack.format import Parts
from avfeed._storage import open_blob, prefetch


def frame_parts(pictures: Iterable[bytes]) -> Parts:
    """The parts that hold these picture files."""
    buffer, index = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, data in enumerate(pictures):
            archive.writestr(zipfile.ZipInfo(f"{number:08}{image_suffix(data)}"), data)
            index.append((buffer.tell() - len(data), len(data)))
    table = np.array(index, np.int64).reshape(-1, 2)
    return {"frames": (".zip", buffer.getvalue()), "index": (".npy", array_bytes(table))}


class PackedFrames:
    """The picture files of a packed item. Neighbours come in one read."""

    def __init__(self, address: str, index_address: str) -> None:
        self._address = address
        self._index = read_array(index_address)

    def __len__(self) -> int:
        return len(self._index)

    def read(self, indices: Sequence[int]) -> Iterator[tuple[bytes, str]]:
        with open_blob(self._address) as blob:
            for start, size, members in self._runs(indices):
                data = blob.read(start, size)
                for offset, length in members:
                    yield data[offset - start : offset - start + length], self._address

    def prefetch(self, indices: Sequence[int]) -> None:
        for start, size, _ in self._runs(indices):
            prefetch(self._address, start, size)

    def _runs(self, indices: Sequence[int]) -> Iterator[tuple[int, int, list[list[int]]]]:
        """The start, size and members of each run of adjacent frames."""
        members, first = self._index[indices].tolist(), 0
        for stop in range(1, len(indices) + 1):
            if stop == len(indices) or indices[stop] != indices[stop - 1] + 1:
                start = members[first][0]
                yield start, sum(members[stop - 1]) - start, members[first:stop]
                first = stop

"""Frame folders in a pack.

A row has two parts: `frames`, an uncompressed zip of the original files; and `index`, a `.npy` file of
int64 [frames, 2] with each file's offset in that zip and its size.

In version 4 a row may hold only some frames. Its part `held` is then a `.npy` file of their ascending numbers.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.second_media import not_stored
from avfeed._catalog.table import Table
from avfeed._media.image.files import image_suffix
from avfeed._media.npy import array_bytes, read_array
from avfeed._media.video.image_sequence import ImageSequence
from avfeed._pack.format import Pack, Parts
from avfeed._storage import open_blob, prefetch


def frame_parts(pictures: Iterable[bytes]) -> Parts:
    """The parts that hold these image files."""
    buffer, index = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, data in enumerate(pictures):
            archive.writestr(zipfile.ZipInfo(f"{number:08}{image_suffix(data)}"), data)
            index.append((buffer.tell() - len(data), len(data)))
    table = np.array(index, np.int64).reshape(-1, 2)
    return {"frames": (".zip", buffer.getvalue()), "index": (".npy", array_bytes(table))}


def held_part(numbers: NDArray[np.int64], count: int) -> Parts:
    """The part that says which of `count` frames are stored, unless all are."""
    return {"held": (".npy", array_bytes(numbers))} if len(numbers) < count else {}


def _read_to_keep(pack: Pack, table: Table, row: int, part: str) -> NDArray[Any]:
    """Read an array that will be cached, and so must not come from a shard that has changed."""
    array = read_array(pack.address(table, row, part))
    pack.refuse_changed(table, [row])
    return array


class HeldFrames:
    """The numbers of the stored frames, for a row that stores only some."""

    def __init__(self, pack: Pack, table: Table, row: int) -> None:
        self._table, self._row = table, row
        self.numbers = _read_to_keep(pack, table, row, "held")

    def positions(self, indices: Sequence[int]) -> list[int]:
        """Where these frames are among the stored ones."""
        if len(lacking := np.setdiff1d(indices, self.numbers)):
            raise not_stored(self._table, self._row, f"frame {lacking[0]}")
        positions: list[int] = np.searchsorted(self.numbers, indices).tolist()
        return positions


def held_frames(pack: Pack, table: Table, row: int) -> HeldFrames | None:
    return HeldFrames(pack, table, row) if table.reader("_held_size")(row) else None


def adjacent_runs(positions: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first position and the length of each run of adjacent ones."""
    first = 0
    for stop in range(1, len(positions) + 1):
        if stop == len(positions) or positions[stop] != positions[stop - 1] + 1:
            yield positions[first], stop - first
            first = stop


class PackedFrames:
    """The image files of a packed item. Adjacent frames take one read."""

    def __init__(self, pack: Pack, table: Table, row: int) -> None:
        self._address = table.reader("path")(row)
        self._index = _read_to_keep(pack, table, row, "index")
        self.held = held_frames(pack, table, row)
        self._count = len(self._index) if self.held is None else int(table.reader("num_frames")(row))

    def __len__(self) -> int:
        return self._count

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
        for first, count in adjacent_runs(indices if self.held is None else self.held.positions(indices)):
            members = self._index[first : first + count].tolist()
            yield members[0][0], sum(members[-1]) - members[0][0], members


class PackedImageSequence(ImageSequence):
    """A packed frame folder, which may hold only some of its frames."""

    files: Any  # with `held`

    @property
    def stored_frames(self) -> NDArray[np.int64]:
        return super().stored_frames if self.files.held is None else np.asarray(self.files.held.numbers)

"""The format of a pack, which `avfeed.pack` writes, and opening one.

    pack.json          the format version, kind, settings, and each file's size and SHA-256; written last
    catalog.arrow      an Arrow IPC file with one row for each row of the source
    shard-00000.tar    plain tar files that hold each row's parts, as `<row_id>.<part>.<suffix>`
    unfinished/        only while packing: what is needed to resume after an interruption

A row's `path` is `shard:offset:length` of its first part. `_shard`, `_<part>_start` and `_<part>_size` place every
part, and `_crc32` covers all parts of the row. A row that was skipped has an `error` and no parts.

A pack has the lowest version that holds its content. Version 2 adds:

- Second media. `media` in `pack.json` lists the `source`, `kind` and `settings` of each. Medium n, counted from 1, has
  the parts `n.<part>`, in the row's shard, and the columns `_n:<name>`: those that a pack of that medium alone would
  have, and `_absent`. `_lead` is the time by which a video span's first frame followed its offset.
- The kinds "array" and, for a second medium, "text"; and video files among the rows of the kind "frames".
- Audio other than one mono clip (see `audio.py`), and a video's audio in further forms (see `video_reader.py`).
- The setting `"held": false`, if no output read the file in `path`. The row's first part is then empty.

Version 3 adds the setting `audio` of a medium: its clips are FLAC or the source's own files (see `audio.py`).

Version 4 adds:

- The source's keyframes in a video's index (see `video_index.py`).
- The setting `video`. "compact" videos are MPEG-4 part 2, and "decoded" ones raw (see `planes_writer.py`). So are
  "decoded" frame folders and images (see `decoded_frames.py`).
- The setting `frames`, which names the recipe's window. Rows may then hold only the frames and the audio that it takes.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from avfeed._base import timing
from avfeed._base.arrow_files import parse_table
from avfeed._base.errors import ManifestError, MediaError, StorageError
from avfeed._base.lru import LRU
from avfeed._catalog.table import Table
from avfeed._ops import native
from avfeed._pack.shard_maps import ShardMaps
from avfeed._storage import (
    Blob,
    absolute,
    cached_bytes,
    cached_table,
    exists,
    is_remote,
    join,
    open_blob,
    parent,
    read_bytes,
    versions_in,
)
from avfeed._storage.gathering import only_from
from avfeed._storage.opening import read_one_version, snapshot_of
from avfeed._storage.pins import Pins

FORMAT, VERSIONS = "avfeed-pack", (1, 2, 3, 4)
MANIFEST, CATALOG, JOURNAL = "pack.json", "catalog.arrow", "unfinished"

Parts = dict[str, tuple[str, bytes | bytearray]]
"""The suffix and the bytes of each part of a row, by the part's name."""


@dataclass(frozen=True)
class PackFile:
    name: str
    size: int
    sha256: str


def shard_name(number: int) -> str:
    return f"shard-{number:05d}.tar"


def medium_part(number: int, part: str) -> str:
    """The name of a second medium's part."""
    return f"{number}.{part}"


def medium_column(number: int, name: str) -> str:
    """The name of a second medium's column."""
    return f"_{number}:{name}"


def path_column(part: str) -> str:
    """The column with the address of the medium that this part belongs to."""
    number, dot, _ = part.partition(".")
    return medium_column(int(number), "path") if dot else "path"


def part_names(table: pa.Table) -> list[str]:
    """The parts that a table has places for."""
    return sorted(match[1] for name in table.column_names if (match := re.fullmatch(r"_([\w.]+)_start", name)))


def medium_columns(table: pa.Table, number: int) -> pa.Table:
    """A second medium's columns, under the names that they would have in a pack of that medium alone."""
    columns = {name: table[name] for name in ("row_id", "_shard") if name in table.column_names}
    column_prefix, part_prefix = medium_column(number, ""), "_" + medium_part(number, "")
    for name in table.column_names:
        if name.startswith(column_prefix):
            columns[name.removeprefix(column_prefix)] = table[name]
        elif name.startswith(part_prefix):
            columns["_" + name.removeprefix(part_prefix)] = table[name]
    return pa.table(columns)


def manifest_bytes(version: int, catalog: PackFile, shards: list[PackFile], **fields: Any) -> bytes:
    """The contents of `pack.json`."""
    files = {"catalog": asdict(catalog), "shards": [asdict(shard) for shard in shards]}
    return json.dumps({"format": FORMAT, "version": version, **fields, **files}, indent=1).encode() + b"\n"


class Pack:
    """An open pack: the contents of its `pack.json`, and access to its shards."""

    def __init__(self, folder: str) -> None:
        self.folder = folder = absolute(parent(folder) if _names_manifest(folder) else folder).rstrip("/")
        address = join(folder, MANIFEST)
        if not exists(address):
            if exists(join(folder, f"{JOURNAL}/job.json")):
                raise ManifestError(f"{folder}: this pack is unfinished; run the same `avfeed pack` again to go on")
            raise ManifestError(f"{folder}: there is no {MANIFEST}; if this is a copy of a pack, it is incomplete")
        try:
            stated = json.loads(read_bytes(address))
            if stated["format"] != FORMAT:
                raise ValueError(f"its format is {stated['format']!r}")
            if stated["version"] not in VERSIONS:
                raise ManifestError(
                    f"{folder}: this pack has format version {stated['version']}, and this avfeed reads up to "
                    f"version {VERSIONS[-1]}; upgrade avfeed"
                )
            self.kind: str = stated["kind"]
            self.settings = dict[str, Any](stated["settings"])
            self.media: list[dict[str, Any]] = [
                {"source": str(medium["source"]), "kind": str(medium["kind"]), "settings": dict(medium["settings"])}
                for medium in stated.get("media", ())
            ]
            self.parts = list[str](stated["parts"])
            self.meta = dict[str, Any](stated["meta"])
            self.names_digest: str = stated["names_digest"]
            self.source_digest: str = stated["source_digest"]
            self.catalog_file = PackFile(CATALOG, int(stated["catalog"]["size"]), stated["catalog"]["sha256"])
            self.shard_files = [
                PackFile(shard_name(number), int(shard["size"]), shard["sha256"])
                for number, shard in enumerate(stated["shards"])
            ]
        except (MediaError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise ManifestError(f"{address}: damaged, or not the manifest of a pack ({error!r})") from None
        self.shards = [join(folder, shard.name) for shard in self.shard_files]
        self._stamps: dict[str, str] = {}  # by address, once the folder has been listed

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("maps", "_verified")}

    @cached_property
    def pins(self) -> Pins:
        """The shards as they were when the pack was opened."""
        return Pins(self.shards, self._stamps)

    @cached_property
    def maps(self) -> ShardMaps:
        """Each local shard, by its number. What is read from one needs `refuse_changed`."""
        return ShardMaps(self.shards, self.pins.versions)

    @cached_property
    def _verified(self) -> LRU:
        """Rows of changed shards that were found intact."""
        return LRU(4096)

    def address(self, catalog: Table, row: int, part: str) -> str:
        """The address of one part of a row."""
        shard, start, size = (catalog.reader(name)(row) or 0 for name in ("_shard", f"_{part}_start", f"_{part}_size"))
        return f"{self.shards[shard]}:{start}:{size}"

    def read(self, catalog: Table, row: int, part: str, offset: int, length: int | None) -> memoryview:
        """Bytes of one part of a row."""
        size = catalog.reader(f"_{part}_size")(row) - offset if length is None else length
        data = np.empty(size, np.uint8).data
        self.read_into(catalog, row, part, offset, data)
        return data

    def read_into(self, catalog: Table, row: int, part: str, offset: int, buffer: memoryview) -> None:
        """Fill a contiguous buffer with bytes of one part of a row.

        This does not check the shard. Call `refuse_changed` before the bytes are cached or reach the user.
        """
        if catalog.remote or not self._read_directly(catalog, row, part, offset, buffer):
            with open_blob(self.address(catalog, row, part)) as blob:
                blob.read_into(offset, buffer)

    def _read_directly(self, catalog: Table, row: int, part: str, offset: int, buffer: memoryview) -> bool:
        file, start = self.maps[catalog.reader("_shard")(row)]
        start += catalog.reader(f"_{part}_start")(row) + offset
        if isinstance(file, str) or native.lib is None:
            return False
        with timing.stage("read"):
            return bool(native.lib.copy_mapped(file, start, buffer))

    def refuse_changed(self, catalog: Table, rows: Sequence[int]) -> None:
        """Raise `StorageError` if these rows, which have just been read, changed after the pack was opened.

        A shard that was only touched, copied or appended to also has new timestamps. The rows' checksums then decide.
        """
        if len(self.shards) == 1 and not self.pins.changed((0,)):
            return
        numbers = catalog.numbers("_shard", 0).item
        changed = self.pins.changed(set(map(numbers, rows)))
        if not changed or not catalog.has("_crc32"):  # A second medium's table has none, and leaves it to its rows'.
            return
        for row in rows:
            number = numbers(row)
            if number not in changed or catalog.reader("_shard")(row) is None:
                continue
            if not catalog.remote:
                self.maps.use_name(number)
            version = changed[number]
            key = catalog.reader("path")(row), version
            with only_from(version):
                is_intact = version is not None and self._verified.get(key, partial(self.is_intact, catalog, row))
            if not is_intact:
                raise StorageError(
                    f"{self.shards[number]}: it was {'deleted' if version is None else 'changed'} after the pack was "
                    "opened; restart the run once the pack is whole, and give a pack that is made again a new name"
                )

    def is_intact(self, catalog: Table, row: int) -> bool:
        """Whether a row's parts can be read, and have its checksum."""
        checksum = 0
        stored = [part for part in self.parts if catalog.reader(f"_{part}_size")(row)]
        try:
            for part in sorted(stored, key=lambda part: catalog.reader(f"_{part}_start")(row)):
                checksum = zlib.crc32(read_bytes(self.address(catalog, row, part)), checksum)
        except MediaError:
            return False
        return bool(checksum == catalog.reader("_crc32")(row))

    def size_faults(self) -> dict[str, str]:
        """The files that are missing or of the wrong size, each with its fault."""
        found = versions_in(self.folder, [file.name for file in (self.catalog_file, *self.shard_files)])
        sizes = {name: size for name, (size, _) in found.items()}
        self._stamps = {join(self.folder, name): stamp for name, (_, stamp) in found.items()}
        return {
            file.name: _size_fault(file, sizes.get(file.name))
            for file in (self.catalog_file, *self.shard_files)
            if sizes.get(file.name) != file.size
        }

    def read_table(self) -> pa.Table:
        """The stored catalog, validated against its checksum."""
        address, expected = join(self.folder, CATALOG), self.catalog_file.sha256

        def verified(data: Any) -> Any:
            if hashlib.sha256(data).hexdigest() != expected:
                raise ManifestError(f"{address}: damaged: its checksum is not the one in {MANIFEST}; copy it again")
            return data

        def snapshot(blob: Blob) -> Any:
            assert blob.local is not None
            key = f"{address} {blob.stamp} {os.fstat(blob.local[0]).st_ctime_ns} {expected}"
            data = snapshot_of(blob)
            cached_bytes("packs", key, lambda: bytes(verified(data)[:1]))
            return data

        try:
            if is_remote(address) or not os.path.isfile(address):
                return cached_table("packs", expected, lambda: parse_table(verified(read_bytes(address))))
            return parse_table(read_one_version(address, snapshot))
        except MediaError as error:
            raise ManifestError(str(error)) from None


def is_pack(address: str) -> bool:
    """Whether this address is a pack, complete or not, or the `pack.json` of one."""
    folder = parent(address) if _names_manifest(address) else address
    if exists(join(folder, CATALOG)) and exists(join(folder, shard_name(0))):
        return True
    for name in (MANIFEST, f"{JOURNAL}/job.json"):
        if exists(join(folder, name)):
            with open_blob(join(folder, name)) as blob:
                if FORMAT.encode() in blob.read(0, min(blob.size, 64)):
                    return True
    return False


def refuse_other_kind(pack: Pack, kind: str | None) -> None:
    if kind not in (None, pack.kind) and (pack.kind, kind) != ("video", "frames"):
        raise ManifestError(f"{pack.folder}: this pack holds {pack.kind}, not {kind}; pack the source for this recipe")


def _names_manifest(address: str) -> bool:
    return address.rpartition("/")[2] == MANIFEST


def _size_fault(file: PackFile, size: int | None) -> str:
    return "missing" if size is None else f"it has {size} bytes, not the {file.size} that were written"

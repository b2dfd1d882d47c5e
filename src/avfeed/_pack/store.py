"""Opens a pack as a catalog, and implements the `Store` that reads that catalog's media."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import one_chunk
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.catalog_file import Reference, identity_at
from avfeed._catalog.file_store import FileStore, open_frame_folder
from avfeed._catalog.frame_rows import is_video_file
from avfeed._catalog.second_media import holds_decoded_pictures, require_path_medium
from avfeed._catalog.table import Table
from avfeed._media.video.reader import FrameSource
from avfeed._pack.decoded_frames import DecodedStills, RawFiles
from avfeed._pack.format import CATALOG, Pack, medium_columns, refuse_other_kind
from avfeed._pack.frames import PackedFrames, PackedImageSequence
from avfeed._storage import join


@dataclass(frozen=True)
class PackStore:
    """The `Store` of a pack's rows."""

    pack: Pack
    settings: Mapping[str, Any]
    packed = True

    def open_frames(self, table: Table, row: int) -> FrameSource:
        require_path_medium(table)
        if is_video_file(table, row):
            from avfeed._pack.video_reader import PackedVideo  # It loads FFmpeg, which is slow.

            return PackedVideo(self.pack, table, row)
        if holds_decoded_pictures(table):
            return open_frame_folder(table, row, partial(RawFiles, self.pack, table, row), DecodedStills)
        if table.kind == "frames":
            return open_frame_folder(table, row, partial(PackedFrames, self.pack, table, row), PackedImageSequence)
        return FileStore().open_frames(table, row)

    def medium(self, table: Table, source: str) -> Table | None:
        for number, stated in enumerate(self.pack.media, 1):
            if stated["source"] == source:
                return table.memo(("packed medium", number), partial(self._medium_table, table, number))
        return None

    def refuse_changed(self, table: Table, rows: Sequence[int]) -> None:
        self.pack.refuse_changed(table, rows)

    def _medium_table(self, table: Table, number: int) -> ItemTable:
        stated = self.pack.media[number - 1]
        medium = ItemTable(medium_columns(table.stored, number), stated["kind"], root=table.root)
        medium.store = PackStore(self.pack, stated["settings"])
        if isinstance(table.file, _PackReference):
            medium.file = replace(table.file, medium=number)
        return medium


def pack_of(table: Table) -> Pack:
    """The pack of a table whose store is `packed`."""
    assert isinstance(table.store, PackStore)
    return table.store.pack


def storage_places(table: Table) -> NDArray[np.int64]:
    """For each row of a packed table, a number that increases with its position in the shards."""
    starts = np.zeros(len(table), np.int64)
    for part in pack_of(table).parts:
        np.maximum(starts, table.numbers(f"_{part}_start", 0), out=starts)
    starts += table.numbers("_shard", 0).astype(np.int64) * (starts.max(initial=0) + 1)
    return starts


def pack_catalog(pack: Pack) -> ItemTable:
    """The catalog of a pack, without validating its shards."""
    address = join(pack.folder, CATALOG)
    identity = identity_at(address)
    pack.pins  # noqa: B018 - Shards are pinned before the table is read, so a pack made again in between fails there.
    catalog = ItemTable(pack.read_table(), pack.kind, root=pack.folder, meta=pack.meta)
    catalog.store, catalog.digest = PackStore(pack, pack.settings), pack.names_digest
    catalog.file = _PackReference(address, identity, pack=pack)
    return catalog


def attach_pack(catalog: ItemTable, address: str) -> None:
    """Connect a saved subset of a pack to that pack, after validating that the rows are unchanged."""
    whole = pack_catalog(Pack(catalog.root))
    stored = catalog.stored.select(["path", "_crc32"]).drop_null()
    paths = whole.array("path").cast(stored["path"].type)
    checksums = whole.array("_crc32").take(pc.index_in(stored["path"], paths))
    if checksums.null_count or not checksums.equals(stored["_crc32"].cast(checksums.type)):
        raise ManifestError(
            f"{address}: the pack {pack_of(whole).folder} was made again after this catalog of its rows was saved; "
            "scan the pack, and save the catalog again"
        )
    catalog.store = whole.store


def open_pack(address: str, kind: str | None = None) -> ItemTable:
    """The catalog of a whole pack."""
    pack = Pack(address)
    refuse_other_kind(pack, kind)
    if faults := pack.size_faults():
        name, fault = next(iter(faults.items()))
        more = f" (and {len(faults) - 1} more files)" if len(faults) > 1 else ""
        raise ManifestError(f"{join(pack.folder, name)}: {fault}{more}; the pack is incomplete, so copy it again")
    return pack_catalog(pack)


@dataclass(frozen=True, kw_only=True)
class _PackReference(Reference):
    pack: Pack
    medium: int = 0  # the number of a second medium, or 0 for the catalog itself

    def intact(self) -> bool:
        """An object store is not asked. Opening validates the checksum."""
        return self.identity is None or super().intact()

    def open(self) -> pa.Table:
        try:
            table = self.pack.read_table()
        except ManifestError as error:
            raise self._gone() from error
        return one_chunk(medium_columns(table, self.medium) if self.medium else table)

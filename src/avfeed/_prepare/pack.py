"""`avfeed.pack`: workers turn rows into bytes, and one writer puts those into shards in the source's order."""

import contextlib
import hashlib
import importlib
import os
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tqdm import tqdm

from avfeed._base.arrow_files import table_buffer
from avfeed._base.errors import ManifestError, MediaError, warn
from avfeed._base.parallel import map_chunks
from avfeed._base.wording import counted
from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._pack.format import (
    CATALOG,
    FORMAT,
    JOURNAL,
    MANIFEST,
    VERSION,
    Pack,
    PackFile,
    is_pack,
    manifest_bytes,
)
from avfeed._pack.store import open_pack, pack_of
from avfeed._prepare.chunks import Chunk, Chunks, commonest, cut, left_out_lines, unusable
from avfeed._prepare.destination import (
    Journal,
    destination_folder,
    files_in,
    refuse_inside,
    refuse_other_job,
    source_digest,
    writing_to,
)
from avfeed._prepare.embedded import EmbeddedAudio, find_embedded
from avfeed._prepare.shards import Parts, ShardWriter
from avfeed._scan.scan import scan_table
from avfeed._storage import exists, is_remote, join, write_bytes

_PACKERS = {
    "audio": ("audio", "AudioPacker"),
    "video": ("video", "VideoPacker"),
    "image": ("images", "PicturePacker"),
    "frames": ("images", "PicturePacker"),
    "tokens": ("tokens", "TokenPacker"),
}
_LEFT_OUT = "left out of the pack: "
_CHUNK_BYTES = 4 << 20
_TAR_OVERHEAD = 768  # a header, and on average half a block of padding


class Packer(Protocol):
    """Turns items of one kind into bytes. `keeps` and `keeps_meta` may name internal columns and `_meta` to keep."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """All options that shape the bytes, as JSON values."""

    def estimate(self, catalog: ItemTable) -> int:
        """The bytes that all these rows will take."""

    def pack(self, item: TableItem) -> tuple[Parts, dict[str, Any]]:
        """The item's parts, the same bytes every time, and the columns that describe them; or a `MediaError`."""


@dataclass(frozen=True)
class PackReport:
    """What `avfeed.pack` made."""

    path: str
    items: int  # those that are in the pack
    shards: int
    size: int  # bytes, of the shards and the catalog
    expected_size: int  # as estimated before packing
    seconds: float
    resumed: int  # items that an earlier run had already dealt with
    left_out: tuple[tuple[str, str], ...] = field(repr=False)  # each item's name in the source, and the reason

    def __str__(self) -> str:
        shards = counted(self.shards, "shard")
        earlier = f" ({self.resumed:,} done by an earlier run)" if self.resumed else ""
        first = f"{self.path}: {self.items:,} items in {shards}, {_bytes(self.size)}, {self.seconds:.1f} s{earlier}"
        return "\n".join([first, *left_out_lines(self.left_out)])


def pack(
    source: Any,
    dest: str | os.PathLike[str],
    recipe: Any,
    *,
    lossless: bool = False,
    shard_size: int = 1 << 30,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> PackReport:
    """Rewrite a corpus into the folder or URL `dest`, in the form that `recipe` reads fastest.

    `source` and `rename` are as for `scan`; Parquet files with embedded audio are taken too. `lossless` keeps a
    video's exact pixels. `shard_size` is in bytes. After an interruption, the same call goes on where it stopped.
    """
    started, dest = time.monotonic(), destination_folder(dest)
    if isinstance(recipe, type) or not hasattr(recipe, "select"):
        raise TypeError(f"recipe must be a recipe with its options, such as Waveform(); got {recipe!r}")
    if not isinstance(shard_size, int) or shard_size < 1:
        raise ValueError(f"shard_size must be a positive number of bytes, got {shard_size!r}")
    refuse_inside(dest, source)
    embedded = find_embedded(source, rename) if recipe.kind == "audio" else None
    catalog = embedded.catalog if embedded else scan_table(source, kind=recipe.kind, rename=rename, ray=ray)
    refuse_inside(dest, None, catalog)
    module, name = _PACKERS[catalog.kind]
    packer: Packer = getattr(importlib.import_module(f"avfeed._prepare.packers.{module}"), name)(
        recipe, lossless=lossless
    )
    reasons = {} if embedded else unusable(catalog, recipe)
    rows = np.setdiff1d(np.arange(len(catalog)), np.fromiter(reasons, np.int64), assume_unique=True)
    if not len(rows):
        raise _nothing(catalog, reasons)
    expected, chunks = _divide(catalog, rows, packer, embedded, recipe)
    chosen = hashlib.sha256(source_digest(catalog).encode() + rows.tobytes()).hexdigest()[:32]
    job = {"kind": catalog.kind, "settings": dict(packer.settings), "source_digest": chosen}
    journal, resumed = Journal(join(dest, JOURNAL)), len(rows)
    with writing_to(dest, "pack"):
        if exists(join(dest, MANIFEST)) and is_pack(dest):
            refuse_other_job(dest, vars(Pack(dest)), job)
        else:
            _claim(dest, journal, expected)
            whole_job = {"format": FORMAT, "version": VERSION, **job, "shard_size": shard_size}
            with contextlib.closing(ShardWriter(dest, journal, whole_job)) as writer:
                resumed = sum(table.num_rows for table in writer.tables)
                todo, description = chunks(rows[resumed:]), f"Packing about {_bytes(expected)}"
                work = partial(_pack_chunk, packer, recipe)
                for packed in map_chunks(work, todo, ray=ray, description=description, total=len(rows) - resumed):
                    for row_id, parts, columns in packed:
                        writer.add(row_id, parts, columns)
                writer.seal()
            _finish(dest, journal, catalog, rows, reasons, packer, writer, job)
        journal.remove()
    return _report(open_pack(dest), expected, resumed, time.monotonic() - started)


def _divide(
    catalog: ItemTable, rows: NDArray[np.int64], packer: Packer, embedded: EmbeddedAudio | None, recipe: Any
) -> tuple[int, Callable[[NDArray[np.int64]], Chunks]]:
    """The expected size of the pack, and the way to cut its rows into pieces."""
    if embedded:
        with embedded.chunks(rows[:32])[0].opened(recipe) as (sample, _):
            each = packer.estimate(sample.take(np.flatnonzero(~sample.errors()))) / len(sample)
        return int((each + _TAR_OVERHEAD) * len(rows)), embedded.chunks
    expected = int(packer.estimate(catalog if len(rows) == len(catalog) else catalog.take(rows)))
    expected += _TAR_OVERHEAD * len(rows)
    # A video takes a worker seconds, whatever its size.
    step = 1 if catalog.kind == "video" else max(1, min(_CHUNK_BYTES * len(rows) // expected, len(rows) // 64, 512))
    return expected, partial(cut, catalog, step=step)


def _claim(dest: str, journal: Journal, expected: int) -> None:
    present = files_in(dest)
    if present and not journal.started():
        raise ValueError(
            f"{dest} holds files that are not a pack's, such as {next(iter(present))!r}; choose a new folder"
        )
    if not is_remote(dest) and (free := shutil.disk_usage(dest).free) < expected - sum(present.values()):
        warn(f"the pack will take about {_bytes(expected)}, and {dest} has {_bytes(free)} free")


def _pack_chunk(packer: Packer, recipe: Any, chunk: Chunk) -> list[tuple[int, Parts, dict[str, Any]]]:
    packed = []
    with chunk.opened(recipe) as (catalog, found):
        for position in range(len(catalog)):
            item, parts, columns = catalog[position], Parts(), found.get(position, {})
            if "error" not in columns:
                try:
                    parts, added = packer.pack(item)
                    columns = {**columns, **added}
                except MediaError as error:
                    inner = error.path.removeprefix(item.path).lstrip("/")  # a frame of a folder, say
                    columns = {"error": f"{inner}: {error.cause}" if inner else error.cause}
            packed.append((item["row_id"], parts, {"error": None, **columns}))
    return packed


def _finish(
    dest: str,
    journal: Journal,
    source: ItemTable,
    rows: NDArray[np.int64],
    reasons: dict[int, str],
    packer: Packer,
    writer: ShardWriter,
    job: dict[str, Any],
) -> None:
    """Write the catalog, and then the manifest, which makes the pack whole."""
    packed = pa.concat_tables([table for table in writer.tables if table.num_rows], promote_options="permissive")
    failed = np.flatnonzero(packed["error"].is_valid().to_numpy())
    reasons = {**reasons, **dict(zip(rows[failed].tolist(), packed["error"].take(failed).to_pylist(), strict=True))}
    if not writer.shards:
        journal.remove()
        raise _nothing(source, reasons)
    table = _pack_table(source, rows, packed, reasons, getattr(packer, "keeps", ()))
    write_bytes(join(dest, CATALOG), data := table_buffer(table).to_pybytes())
    parts = sorted(name[1:-6] for name in packed.column_names if name.startswith("_") and name.endswith("_start"))
    meta = {name: value for name, value in source.meta.items() if name in getattr(packer, "keeps_meta", ())}
    catalog = PackFile(CATALOG, len(data), hashlib.sha256(data).hexdigest())
    manifest = manifest_bytes(catalog, writer.shards, **job, names_digest=source.names_digest(), parts=parts, meta=meta)
    write_bytes(join(dest, MANIFEST), manifest)


def _pack_table(
    source: ItemTable, rows: NDArray[np.int64], packed: pa.Table, reasons: dict[int, str], keeps: tuple[str, ...]
) -> pa.Table:
    """The source's columns for all of its rows, with what packing changed or added."""
    names = source.array("source_path" if source.store.packed else "path")
    table = pa.table(
        {name: names if name == "path" else source.column(name) for name in (*source.column_names(), *keeps)}
    )
    table = with_column(table, "source_path", names)
    for name in ("offset", "duration"):
        if source.has(name) and not source.store.packed:
            table = with_column(table, f"source_{name}", source.column(name))
    table = table.drop_columns(["offset"] * source.has("offset"))  # Only the span is stored.
    positions = np.full(len(source), -1)
    positions[rows] = np.arange(len(rows))
    spread = pa.array(positions, mask=positions < 0)
    for name in sorted(set(packed.column_names) - {"error"}):
        values = flat(packed[name]).take(spread)
        if name == "path":
            values = pc.coalesce(values.cast(pa.large_string()), table["path"].chunk(0).cast(pa.large_string()))
        table = with_column(table, name, values)
    errors = {row: _LEFT_OUT + reason.removeprefix(_LEFT_OUT) for row, reason in reasons.items()}
    return with_column(table, "error", pa.array([errors.get(row) for row in range(len(source))], pa.string()))


def _report(catalog: ItemTable, expected: int, resumed: int, seconds: float) -> PackReport:
    made, name, error = pack_of(catalog), catalog.reader("source_path"), catalog.reader("error")
    left_out = tuple(
        (name(row), error(row).removeprefix(_LEFT_OUT)) for row in np.flatnonzero(catalog.errors()).tolist()
    )
    size = sum(file.size for file in (made.catalog_file, *made.shard_files))
    items = len(catalog) - len(left_out)
    return PackReport(made.folder, items, len(made.shards), size, expected, seconds, resumed, left_out)


def _nothing(catalog: ItemTable, reasons: dict[int, str]) -> ManifestError:
    first = f", the first of which is {catalog[0].path}" if len(catalog) else ""
    return ManifestError(f"nothing to pack among {len(catalog)} items{first}: {commonest(reasons.values())}")


def _bytes(size: int) -> str:
    return str(tqdm.format_sizeof(size, "B"))

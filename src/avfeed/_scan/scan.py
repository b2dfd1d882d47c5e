"""`scan`: detect the type of a source, and pass it to the reader for that type."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers, from_strings
from avfeed._base.errors import ManifestError, MediaError, warn
from avfeed._catalog import catalog_file
from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import Catalog, ItemTable
from avfeed._catalog.kinds import (
    ARCHIVE_SUFFIXES,
    FACTS,
    KINDS,
    MEDIA_SUFFIXES,
    PICTURE_KINDS,
    SUFFIXES,
    VIDEO_OR_FRAMES,
    ending_in,
    guess_kind,
    starts_like_media,
)
from avfeed._catalog.paths import factor, folder_address
from avfeed._catalog.second_media import MANIFEST_NUMBER, bases_of, refuse_unheld
from avfeed._media.arrays import ARRAY_SUFFIXES
from avfeed._media.video.frame_folder import frame_names
from avfeed._pack.format import CATALOG, MANIFEST, is_pack, refuse_other_kind
from avfeed._pack.store import open_pack, pack_of
from avfeed._scan import folders, patterns, saved
from avfeed._scan.columns import renamed
from avfeed._scan.manifest import scan_manifest, with_kind
from avfeed._scan.manifests import hugging_face
from avfeed._scan.manifests.amphion import is_amphion, read_amphion
from avfeed._scan.manifests.rows import concatenated
from avfeed._scan.metadata import with_metadata
from avfeed._scan.probing import stamps_of
from avfeed._storage import Address, absolute, exists, is_folder, list_files, list_names, open_blob, parent, split_range

_MANIFESTS = (".tsv", ".csv", ".json", ".jsonl", ".gz", ".parquet", ".scp", ".idx", ".arrow", ".txt", ".lst", ".list")
_ITEM_SUFFIXES = (*MEDIA_SUFFIXES, *ARRAY_SUFFIXES)
_NEVER_TOKENS = (*MEDIA_SUFFIXES, *(suffix for suffix in _MANIFESTS if suffix not in (".json", ".gz")))


def scan(
    source: Address | Iterable[Address] | Catalog,
    *,
    kind: str | None = None,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> Catalog:
    """List and probe a folder, glob, zip, tar, list of paths, manifest, saved catalog or pack, here or at a URL.

    `kind` says what an item is ("video", "audio", "image", "array", or "frames" for a folder of pictures), and is
    guessed if it is left out. `rename` maps a manifest's column names to avfeed's, as in `{"clip": "path"}`. `ray`
    probes on a Ray cluster: True, or its address. A file that cannot be probed keeps its row, with an `error`.
    """
    _check_kind(kind)
    return scan_table(source, kind=kind, rename=rename, ray=ray)


def scan_table(
    source: Any, *, kind: str | None = None, rename: Mapping[str, str] | None = None, ray: bool | str = False
) -> ItemTable:
    """`scan`, for avfeed's own code. It also takes the kind `VIDEO_OR_FRAMES`."""
    if kind != VIDEO_OR_FRAMES:
        _check_kind(kind)
    if not isinstance(rename or {}, Mapping) or len(set((rename or {}).values())) < len(rename or {}):
        raise ValueError(f"rename must map each column's name to a different new name, got {rename!r}")
    scanner = _Scanner(kind, dict(rename or {}), ray)
    try:
        if isinstance(source, ItemTable):
            return scanner.adapted(source, "the catalog")
        if isinstance(source, str | os.PathLike):
            return scanner.address(_address(source))
        if isinstance(source, bytes | Mapping) or not isinstance(source, Iterable):
            raise TypeError(f"a source is a path, a URL, a list of paths or a Catalog, got {type(source).__name__}")
        # A set has another order in every process, and ranks must agree.
        addresses = [_address(path) for path in source]
        return scanner.paths(sorted(addresses) if isinstance(source, set | frozenset) else addresses, "the list")
    except MediaError as error:  # This is about a manifest or an archive. Items' errors stay in their rows.
        raise ManifestError(str(error)) from error


def _check_kind(kind: str | None) -> None:
    if kind not in (None, *KINDS, "tokens"):
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}, got {kind!r}")


def _address(path: Address) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a list of paths holds strings or Path objects, got {type(path).__name__}")
    if not os.fspath(path):
        raise ManifestError("the source is an empty string, not a path")
    return absolute(os.path.expanduser(path))


@dataclass(frozen=True)
class _Scanner:
    kind: str | None
    rename: Mapping[str, str]
    ray: bool | str

    def address(self, address: str) -> ItemTable:
        if not exists(address):
            if not patterns.is_pattern(address):
                raise ManifestError(f"{address}: no such file or folder")
            return self.pattern(address)
        magic = b""
        if not (folder := is_folder(address)):
            with open_blob(address) as blob:
                magic = blob.read(0, min(blob.size, 64))
        if (folder or address.endswith(f"/{MANIFEST}")) and is_pack(address):
            return self.adapted(open_pack(address, None if self.kind == VIDEO_OR_FRAMES else self.kind), address)
        if address.endswith(f"/{CATALOG}") and not folder and is_pack(parent(address)):
            return self.address(parent(address))
        if magic.startswith(catalog_file.MAGIC):
            return self.adapted(saved.load(address), address)
        if self.kind == "tokens" and not folder and address.lower().endswith(_NEVER_TOKENS):
            raise ManifestError(f"{address}: this is not a list of tokens; `avfeed tokenize` makes one from speech")
        if self.kind == "tokens" or (self.kind is None and is_amphion(address)):
            return self.adapted(read_amphion(address, ray=self.ray), address)
        if folder:
            return self.folder(address)
        if address.lower().endswith(_ITEM_SUFFIXES) or split_range(address) or starts_like_media(magic):
            return self.files([address], address)
        return scan_manifest(address, magic, self.kind, self.rename, self.ray)

    def folder(self, address: str) -> ItemTable:
        root = folder_address(address)
        if exists(root + "wav.scp") and self.kind in (None, "audio"):
            return self.address(root + "wav.scp")
        for name in hugging_face.NAMES:
            if exists(root + name):
                if hugging_face.lists_files(root + name, self.rename):
                    return self.address(root + name)
                warn(f"{root}{name} is passed over, labels and all: it has no column of paths, such as file_name")
        files = list_files(address)
        names = flat(files["name"])
        if splits := self._split_manifests(root, names):
            parts = self._each(splits.values())
            return _joined(parts, list(splits) if len(parts) > 1 else None)
        kind = folders.choose_kind(names, self.kind)
        if kind and (kind != "array" or self.kind):  # Arrays are the last guess: archives may hold media.
            return folders.scan_listing(root, files, kind, self.rename, self.ray)
        if len(archives := names.filter(ending_in(names, ARCHIVE_SUFFIXES))):
            return self.listing(root, folders.opened(root, archives), address)
        if len(tables := names.filter(ending_in(names, (".parquet",)))):
            return _joined(self._each(root + name for name in tables.to_pylist()))
        if len(indexes := names.filter(ending_in(names, (".idx",)))) == 1 and exists(root + "dict.txt"):
            return self.address(root + indexes[0].as_py())
        return self.listing(root, files, address)

    def listing(self, root: str, files: pa.Table, source: str) -> ItemTable:
        names = flat(files["name"])
        if kind := folders.choose_kind(names, self.kind):
            return folders.scan_listing(root, files, kind, self.rename, self.ray)
        if not len(names):
            raise ManifestError(f"{source}: it holds no files")
        suffixes = Counter(
            os.path.splitext(name)[1].lower() or "without a suffix" for name in names[:10_000].to_pylist()
        )
        wanted = "pictures or videos" if self.kind in ("frames", VIDEO_OR_FRAMES) else f"{self.kind or 'media'} files"
        message = f"{source}: no {wanted} among its {len(names):,} file{'s' * (len(names) > 1)}"
        message += f" ({', '.join(suffix for suffix, _ in suffixes.most_common(5))})"
        if len(manifests := names.filter(ending_in(names, _MANIFESTS[:-3]))):
            message += f"; to use a manifest, give its own path, such as {root}{manifests[0]}"
        raise ManifestError(message)

    def pattern(self, pattern: str) -> ItemTable:
        addresses = patterns.matches(pattern)
        if not addresses:
            raise ManifestError(f"{pattern}: no such file or folder, and nothing matches it as a pattern")
        root, names = factor(from_strings(addresses))
        wanted = ARRAY_SUFFIXES if self.kind == "array" else MEDIA_SUFFIXES
        if self.kind == "tokens" or not ending_in(names, wanted).true_count:
            matched_folders = [address for address in addresses if is_folder(address)]
            if matched_folders or self.kind == "tokens" or not ending_in(names, _ITEM_SUFFIXES).true_count:
                return self.paths(matched_folders or addresses, pattern)
        stamps = stamps_of("", root, names)
        files = pa.table({"name": names, "size": from_numbers(np.zeros(len(names), np.int64)), "stamp": stamps})
        return self.listing(root, files, pattern)

    def paths(self, addresses: list[str], source: str) -> ItemTable:
        if not addresses:
            raise ManifestError(f"{source} of paths is empty")
        if self._is_frame_folder(addresses[0]):
            return self.files(addresses, source)
        media = [a.lower().endswith(_ITEM_SUFFIXES) or split_range(a) is not None for a in addresses]
        if self.kind != "tokens" and all(address.lower().endswith(ARCHIVE_SUFFIXES) for address in addresses):
            root, names = factor(from_strings(addresses))
            return self.listing(root, folders.opened(root, names), source)
        # In a list with media files, every other file is taken for media too, and gets a row with an error.
        manifests = () if any(media) else _MANIFESTS
        sources = [
            not known and (address.lower().endswith(manifests) or patterns.is_pattern(address) or is_folder(address))
            for address, known in zip(addresses, media, strict=True)
        ]
        runs: list[str | list[str]] = []
        for address, is_source in zip(addresses, sources, strict=True):
            if not is_source and runs and isinstance(runs[-1], list):
                runs[-1].append(address)
            else:
                runs.append(address if is_source else [address])
        return _joined(self._each(runs))

    def files(self, addresses: list[str], source: str) -> ItemTable:
        if self.kind == "tokens":
            raise ManifestError(f"{source}: tokens are needed, not media files; `avfeed tokenize` makes those")
        renamed(pa.table({"path": from_strings([])}), self.rename, {}, source)
        root, names = factor(from_strings(addresses))
        rows = ItemTable(pa.table({"path": names}), self.kind or guess_kind(names) or "", root=root)
        return with_metadata(with_kind(rows, source), "paths", self.ray)

    def adapted(self, catalog: ItemTable, source: str) -> ItemTable:
        """Return a ready catalog as it is, or probe it again if its files can be read as the wanted kind."""
        if self.kind:
            refuse_unheld(catalog)
        if self.rename:
            shown = renamed(catalog.stored, self.rename, self.rename, source)
            catalog = catalog.with_stored(shown)
        if self.kind == VIDEO_OR_FRAMES:
            if catalog.kind in PICTURE_KINDS:
                return catalog
            if catalog.store.packed:
                refuse_other_kind(pack_of(catalog), "video")
            return replace(self, kind="video", rename={}).adapted(catalog, source)
        if self.kind in (None, catalog.kind) or (catalog.kind, self.kind) == ("video", "frames"):
            return catalog
        if (catalog.kind, self.kind) not in (("video", "audio"), ("audio", "video")):
            hint = "; `avfeed tokenize` makes those" if self.kind == "tokens" else f"; scan with kind={self.kind!r}"
            raise ManifestError(f"{source}: its items are {catalog.kind}, but {self.kind} is needed{hint}")
        kept = [name for name in catalog.stored.column_names if name not in FACTS and not name.startswith("_")]
        kept += [MANIFEST_NUMBER] if catalog.has(MANIFEST_NUMBER) else []
        rows = ItemTable(catalog.stored.select(kept), str(self.kind), root=catalog.root, meta=catalog.meta)
        return with_metadata(rows, None, self.ray)

    def _is_frame_folder(self, address: str) -> bool:
        """Whether a listed folder is one item, rather than a source of items."""
        if self.kind not in ("frames", VIDEO_OR_FRAMES) or not is_folder(address) or not frame_names(address):
            return False
        return self.kind == "frames" or not any(n.lower().endswith(SUFFIXES["video"]) for n in list_names(address))

    def _each(self, sources: Iterable[str | list[str]]) -> list[ItemTable]:
        """Scan several sources as one kind: the given one, or the first's."""
        parts: list[ItemTable] = []
        for source in sources:
            scanner = replace(self, kind=self.kind or parts[0].kind) if parts else self
            parts.append(scanner.address(source) if isinstance(source, str) else scanner.files(source, source[0]))
        return parts

    def _split_manifests(self, root: str, names: pa.Array) -> dict[str, str]:
        """Hugging Face's metadata files in subfolders, by the folder's name."""
        found = names.filter(ending_in(names, tuple(f"/{name}" for name in hugging_face.NAMES))).to_pylist()
        splits = {
            n.rpartition("/")[0]: root + n for n in found[::-1] if hugging_face.lists_files(root + n, self.rename)
        }
        if splits:
            others = names.filter(ending_in(names, MEDIA_SUFFIXES))
            for folder in splits:
                others = others.filter(pc.invert(pc.starts_with(others, f"{folder}/")))
            if len(others):
                warn(
                    f"{root}: {len(others):,} media files, such as {others[0]}, have no metadata file and are left out"
                )
        return dict(sorted(splits.items()))


def _joined(parts: list[ItemTable], splits: list[str] | None = None) -> ItemTable:
    """Concatenate catalogs, with new row ids."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].kind == "tokens":
        raise ManifestError("several sources of tokens cannot be joined; use avfeed.mix")
    tables = [part.table.drop_columns("row_id") for part in parts]
    for number, name in enumerate(splits or ()):
        if not parts[number].has("split"):
            tables[number] = tables[number].append_column(
                "split", pa.repeat(name.rpartition("/")[2], len(tables[number]))
            )
    kind = parts[0].kind if len({part.kind for part in parts}) == 1 else "frames"
    for number, part in enumerate(parts):
        if (part.kind, kind) == ("image", "frames"):
            tables[number] = with_column(tables[number], "num_frames", from_numbers(np.ones(len(part), np.int64)))
    table = concatenated(tables)
    root, names = factor(flat(table["path"]))
    bases, manifest_numbers = _joined_bases(parts)
    if len(bases) > 1:
        table = table.append_column(MANIFEST_NUMBER, manifest_numbers)
    path_names = sorted({name for part in parts for name in part.meta.get("path_names", ())})
    column_names = {old: new for part in parts for old, new in part.meta.get("column_names", {}).items()}
    meta = {"bases": bases, "path_names": path_names, "column_names": column_names}
    return ItemTable(with_column(table, "path", names), kind, root=root, meta=meta)


def _joined_bases(parts: list[ItemTable]) -> tuple[list[list[str]], pa.Array]:
    """The distinct lists of bases of these catalogs, and the number of each row's list."""
    distinct: dict[tuple[str, ...], int] = {}
    numbers = []
    for part in parts:
        renumbered = np.array([distinct.setdefault(tuple(bases), len(distinct)) for bases in bases_of(part)], np.int32)
        numbers.append(renumbered[part.numbers(MANIFEST_NUMBER, 0)])
    return list(map(list, distinct)), from_numbers(np.concatenate(numbers))

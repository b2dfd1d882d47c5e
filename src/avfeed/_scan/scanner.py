"""Detecting the type of a source, and passing it to the reader for that type."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from avfeed._base.arrow import from_numbers, from_strings
from avfeed._base.errors import ManifestError, warn
from avfeed._base.wording import counted
from avfeed._catalog import catalog_file
from avfeed._catalog.arrays import flat
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_lists import FILES
from avfeed._catalog.frame_rows import holds_video_files
from avfeed._catalog.kinds import (
    ARCHIVE_SUFFIXES,
    COMPRESSED_TARS,
    FACTS,
    MEDIA_SUFFIXES,
    PICTURE_KINDS,
    SUFFIXES,
    VIDEO_OR_FRAMES,
    ending_in,
    starts_like_media,
)
from avfeed._catalog.path_cells import MANIFEST_NUMBER
from avfeed._catalog.paths import factor, folder_address
from avfeed._catalog.second_media import require_path_medium
from avfeed._catalog.table import SPEED, WINDOW_START
from avfeed._media.arrays import ARRAY_SUFFIXES
from avfeed._media.video.frame_folder import frame_names
from avfeed._pack.format import CATALOG, MANIFEST, is_pack, refuse_other_kind
from avfeed._pack.store import open_pack, pack_of
from avfeed._scan import folders, formats, patterns, saved, skipped_files, tables
from avfeed._scan.addresses import ITEM_SUFFIXES, MANIFEST_SUFFIXES, STRUCTURED_SUFFIXES, entry_address, source_address
from avfeed._scan.column_names import renamed
from avfeed._scan.corpora import hugging_face, ljspeech
from avfeed._scan.folder_manifests import corpus_manifests, split_manifests
from avfeed._scan.joining import joined
from avfeed._scan.manifest_catalogs import kind_of_listed, scan_manifest, scan_rows, with_detected_kind
from avfeed._scan.manifests.amphion import is_amphion, read_amphion
from avfeed._scan.manifests.format import Manifest
from avfeed._scan.manifests.parquet import embedded_shards
from avfeed._scan.manifests.rows import NoItemsError, Rows
from avfeed._scan.metadata import with_metadata
from avfeed._scan.missing import LISTED_BY
from avfeed._scan.options import ScanOptions
from avfeed._scan.probing import stamps_of
from avfeed._scan.row_media import probed_where_present
from avfeed._storage import (
    exists,
    is_folder,
    list_files,
    list_names,
    locate,
    open_blob,
    parent,
    refuse_unlistable,
    split_range,
)

_MAX_README_IMAGES = 20  # images that a README beside Parquet shards may have
_INDEXES = (MANIFEST, "wav.scp", *hugging_face.NAMES, "train.json")  # Each stands for its folder.
_NEVER_TOKENS = (*MEDIA_SUFFIXES, *(suffix for suffix in MANIFEST_SUFFIXES if suffix not in (".json", ".gz")))


@dataclass(frozen=True)
class Scanner:
    options: ScanOptions
    is_list: bool = False  # The source is a list, so `root` may have led to its folders.

    @property
    def kind(self) -> str | None:
        return self.options.kind

    def source(self, source: Any) -> ItemTable:
        if isinstance(source, ItemTable):
            return self.adapted(source, "the catalog")
        if isinstance(source, str | os.PathLike):
            return self.address(source_address(source))
        if tables.is_table(source):
            return self.rows(tables.read_table(source))
        if isinstance(source, bytes | Mapping) or not isinstance(source, Iterable):
            raise TypeError(
                "a source is a path, a URL, a list of paths or of dicts, a table or a Catalog, "
                f"got {type(source).__name__}"
            )
        entries = list(source)
        if tables.are_records(entries):
            return self.rows(tables.read_records(entries))
        addresses = [entry_address(entry, self.options.root) for entry in entries]
        # A set has another order in every process, and ranks must agree.
        ordered = sorted(addresses) if isinstance(source, set | frozenset) else addresses
        return replace(self, is_list=True).paths(ordered, "the list")

    def rows(self, rows: Rows) -> ItemTable:
        chat = self.options.format == "chat"
        self._refuse_unused(rows.source, "a table", "names", *(() if chat else ("format",)))
        self._refuse_tokens(rows.source)
        tables.refuse_embedded(rows, self.options)
        return scan_rows(replace(rows, media_optional=chat), self.options)

    def address(self, address: str) -> ItemTable:
        if (found := locate(address, _INDEXES)) is None:
            refuse_unlistable(address)
            if not patterns.is_pattern(address):
                raise ManifestError(f"{address}: no such file or folder")
            return self.pattern(address)
        address = found
        magic = b""
        if not (folder := is_folder(address)):
            with open_blob(address) as blob:
                magic = blob.read(0, min(blob.size, 64))
        if (folder or address.endswith(f"/{MANIFEST}")) and saved.holds_pack(address):
            return self.adapted(open_pack(address, None if self.kind == VIDEO_OR_FRAMES else self.kind), address)
        if address.endswith(f"/{CATALOG}") and not folder and is_pack(parent(address)):
            return self.address(parent(address))
        if magic.startswith(catalog_file.MAGIC):
            return self.adapted(saved.load(address), address)
        if self.kind == "tokens" and not folder and address.lower().endswith(_NEVER_TOKENS):
            raise ManifestError(f"{address}: this is not a list of tokens; `avfeed tokenize` makes one from speech")
        if self.kind == "tokens" or (self.kind is None and is_amphion(address)):
            return self.adapted(read_amphion(address, ray=self.options.ray), address)
        if folder:
            return self.folder(address)
        if address.lower().endswith(ITEM_SUFFIXES) or split_range(address) or starts_like_media(magic):
            return self.files([address], address)
        return scan_manifest(address, magic, self.options)

    def folder(self, address: str) -> ItemTable:
        root = folder_address(address)
        if self._may_be("kaldi") and self.kind in (None, "audio") and exists(root + "wav.scp"):
            return self.address(root + "wav.scp")
        for name in hugging_face.NAMES if self._may_be(formats.HUGGING_FACE) else ():
            if exists(root + name):
                if hugging_face.lists_files(root + name, self.options.rename):
                    return self.address(root + name)
                if not (ljspeech.recognises(Manifest(root + name, self.options)) and is_folder(root + "wavs")):
                    warn(f"{root}{name} is ignored, with its labels: it has no column of paths, such as file_name")
        files = list_files(address)
        names = flat(files["name"])
        if self._may_be(formats.HUGGING_FACE) and (splits := split_manifests(root, names, self.options.rename)):
            parts = self._each(splits.values())
            folders_of_parts = [parent(part.meta[LISTED_BY]) for part in parts]
            return joined(parts, folders_of_parts)
        kind = folders.choose_kind(names, self.kind)
        if manifests := corpus_manifests(root, names, self.options):
            return joined(self._each(manifests))
        is_illustrated = (
            kind in ("image", "frames") and ending_in(names, SUFFIXES["image"]).true_count <= _MAX_README_IMAGES
        )
        if is_illustrated and self._may_be("parquet") and (embedded := embedded_shards(address)):
            return joined(self._each(embedded))
        if kind and (kind != "array" or self.kind):  # Arrays are the last guess: archives may hold media.
            return self._listed(root, files, kind)
        if len(archives := names.filter(ending_in(names, ARCHIVE_SUFFIXES))):
            unopened = files.filter(ending_in(names, COMPRESSED_TARS))  # so that the scan reports them as skipped
            return self.listing(root, pa.concat_tables([folders.list_archives(root, archives), unopened]), address)
        if len(shards := names.filter(ending_in(names, (".parquet",)))):
            return joined(self._each(root + name for name in shards.to_pylist()))
        if len(indexes := names.filter(ending_in(names, (".idx",)))) == 1 and exists(root + "dict.txt"):
            return self.address(root + indexes[0].as_py())
        return self.listing(root, files, address)

    def listing(self, root: str, files: pa.Table, source: str) -> ItemTable:
        names = flat(files["name"])
        if kind := folders.choose_kind(names, self.kind):
            return self._listed(root, files, kind)
        if not len(names):
            raise ManifestError(f"{source}: it holds no files")
        suffixes = Counter(
            os.path.splitext(name)[1].lower() or "without a suffix" for name in names[:10_000].to_pylist()
        )
        wanted = "images or videos" if self.kind in ("frames", VIDEO_OR_FRAMES) else f"{self.kind or 'media'} files"
        message = f"{source}: no {wanted} among its {counted(len(names), 'file')}"
        message += f" ({', '.join(suffix for suffix, _ in suffixes.most_common(5))})"
        if len(tars := names.filter(ending_in(names, COMPRESSED_TARS))):
            message += f"; {tars[0]}: {skipped_files.UNPACK}"
        elif len(manifests := names.filter(ending_in(names, STRUCTURED_SUFFIXES))):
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
            if matched_folders or self.kind == "tokens" or not ending_in(names, ITEM_SUFFIXES).true_count:
                return self.paths(matched_folders or addresses, pattern)
        stamps = stamps_of("", root, names)
        files = pa.table({"name": names, "size": from_numbers(np.zeros(len(names), np.int64)), "stamp": stamps})
        return self.listing(root, files, pattern)

    def paths(self, addresses: list[str], source: str) -> ItemTable:
        if not addresses:
            raise ManifestError(f"{source} of paths is empty")
        if self._is_frame_folder(addresses[0]):
            return self.files(addresses, source)
        media = [a.lower().endswith(ITEM_SUFFIXES) or split_range(a) is not None for a in addresses]
        if self.kind != "tokens" and all(address.lower().endswith(ARCHIVE_SUFFIXES) for address in addresses):
            root, names = factor(from_strings(addresses))
            return Scanner(replace(self.options, root=None)).listing(root, folders.list_archives(root, names), source)
        # In a list with media files, every other file is taken for media too, and gets a row with an error.
        manifests = () if any(media) else MANIFEST_SUFFIXES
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
        return joined(self._each(runs))

    def files(self, addresses: list[str], source: str) -> ItemTable:
        self._refuse_tokens(source)
        self._refuse_unused(source, "a list of media files", "format", "names")
        renamed(pa.table({"path": from_strings([])}), self.options.rename, {}, source)
        root, names = factor(from_strings(addresses))
        rows = ItemTable(pa.table({"path": names}), self.kind or kind_of_listed(names), root=root)
        return with_metadata(with_detected_kind(rows, source), "paths", self.options.ray)

    def adapted(self, catalog: ItemTable, source: str) -> ItemTable:
        """Return a ready catalog as it is, or probe it again if its files can be read as the wanted kind."""
        self._refuse_unused(source, "a ready catalog or pack", "root", "format", "names", "spans")
        if self.kind:
            require_path_medium(catalog)
        if rename := self.options.rename:
            shown = renamed(catalog.stored, rename, rename, source)
            catalog = catalog.with_stored(shown)
        if self.kind == VIDEO_OR_FRAMES:
            if catalog.kind in PICTURE_KINDS:
                return catalog
            if catalog.store.packed:
                refuse_other_kind(pack_of(catalog), "video")
            return Scanner(replace(self.options, kind="video", rename={})).adapted(catalog, source)
        if self.kind in (None, catalog.kind) or (catalog.kind, self.kind) == ("video", "frames"):
            return catalog
        if len(catalog) and catalog.absent().all() and self.kind != "tokens":
            return catalog.with_kind(str(self.kind))
        # If images and videos are mixed, a recipe that takes no images gets the videos.
        among_videos = catalog.kind == "frames" and holds_video_files(catalog) and not catalog.store.packed
        can_convert = {catalog.kind, self.kind} == {"video", "audio"}
        can_convert |= among_videos and self.kind in ("video", "audio", "image")
        if not can_convert:
            hint = "; `avfeed tokenize` makes those" if self.kind == "tokens" else f"; scan with kind={self.kind!r}"
            raise ManifestError(f"{source}: its items are {catalog.kind}, but {self.kind} is needed{hint}")
        kept = [name for name in catalog.stored.column_names if name not in FACTS and not name.startswith("_")]
        kept += [name for name in (MANIFEST_NUMBER, FILES, SPEED, WINDOW_START) if catalog.has(name)]
        rows = ItemTable(catalog.stored.select(kept), str(self.kind), root=catalog.root, meta=catalog.meta)
        return probed_where_present(rows, lambda present: with_metadata(present, None, self.options.ray))

    def _listed(self, root: str, files: pa.Table, kind: str) -> ItemTable:
        is_in_root = self.is_list and root.startswith(self.options.root or "")
        self._refuse_unused(root, "a folder of media", "names", *(() if is_in_root else ("root",)))
        return folders.scan_listing(root, files, kind, self.options)

    def _may_be(self, format: str) -> bool:
        return self.options.format in (None, format)

    def _refuse_tokens(self, source: str) -> None:
        if self.kind == "tokens":
            raise ManifestError(f"{source}: tokens are needed, not media files; `avfeed tokenize` makes those")

    def _refuse_unused(self, source: str, what: str, *names: str) -> None:
        """Raise if one of these arguments was given, since it has no effect on this type of source."""
        for name in names:
            if getattr(self.options, name) != getattr(ScanOptions(), name):
                raise ValueError(f"{source}: this is {what}, to which {name}= does not apply")

    def _is_frame_folder(self, address: str) -> bool:
        """Whether a listed folder is one item, rather than a source of items."""
        if self.kind not in ("frames", VIDEO_OR_FRAMES) or not is_folder(address) or not frame_names(address):
            return False
        return self.kind == "frames" or not any(n.lower().endswith(SUFFIXES["video"]) for n in list_names(address))

    def _each(self, sources: Iterable[str | list[str]]) -> list[ItemTable]:
        """Scan several sources as one kind: the given one, or that of the first that has media."""
        parts: list[ItemTable] = []
        empty: list[NoItemsError] = []
        first_kind = None
        for source in sources:
            try:
                parts.append(part := self._part(source, first_kind))
                first_kind = first_kind or (None if part.absent().all() else part.kind)
            except NoItemsError as error:  # A shard may be empty.
                empty.append(error)
        if not parts:
            raise empty[0]
        return parts

    def _part(self, source: str | list[str], first_kind: str | None) -> ItemTable:
        scanner = replace(self, options=replace(self.options, kind=self.kind or first_kind))
        if not isinstance(source, str):
            return scanner.files(source, source[0])
        part = scanner.address(source)
        # One manifest may list images and the next videos, as the rows of a single one may.
        if self.kind is None and first_kind in ("image", "video") and LISTED_BY in part.meta and part.errors().any():
            own = self.address(source)
            return own if own.kind in PICTURE_KINDS else part
        return part

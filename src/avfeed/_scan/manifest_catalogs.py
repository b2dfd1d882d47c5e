"""Builds catalogs from manifests and tables. Parsed rows are cached, but paths are resolved on each scan."""

import copy
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_strings, text_buffers
from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import flat, is_number, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_lists import FILES
from avfeed._catalog.kinds import FACTS, SUFFIXES, ending_in, guess_kind, videos_among
from avfeed._catalog.paths import (
    PLACEHOLDER,
    candidates,
    choose_base,
    factor,
    folder_address,
    is_absolute,
    resolve,
    spread,
)
from avfeed._scan import sample_spans
from avfeed._scan.caching import cached_catalog
from avfeed._scan.columns import catalog_names, normalise
from avfeed._scan.corpora.chat import as_chat
from avfeed._scan.deferring import sample_probe
from avfeed._scan.formats import detect
from avfeed._scan.manifests.format import Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.metadata import with_metadata
from avfeed._scan.missing import LISTED_BY, ROOT_ADVICE
from avfeed._scan.options import ScanOptions
from avfeed._scan.probing import stamp
from avfeed._scan.row_media import probed_where_present, with_first_files
from avfeed._storage import is_folder, join, parent

_UNKNOWN = ""


def scan_manifest(address: str, magic: bytes, options: ScanOptions) -> ItemTable:
    manifest = Manifest(address, options)
    reader = detect(manifest, magic)
    stamps = [stamp(None, file) for file in (address, *reader.companions(manifest))]
    key = json.dumps(["manifest 4", address, reader.name, stamps, options.cache_key()])
    rows = cached_catalog(key, lambda: _parsed(reader.read(manifest), options))
    return _with_file_metadata(_located(rows, parent(address), options.root), address, key, options)


def scan_rows(rows: Rows, options: ScanOptions) -> ItemTable:
    """The catalog of rows that come from no file. Their relative paths start in `root`, or the working directory."""
    return _with_file_metadata(_located(_parsed(rows, options), os.getcwd(), options.root), rows.source, None, options)


def kind_of_listed(names: pa.Array) -> str:
    """The kind of the files that a source lists, or "" if their suffixes do not tell. Each of them is an item."""
    sample = from_strings(spread(names, 1000))
    kind = guess_kind(sample) or _UNKNOWN
    if kind in ("video", "image"):
        pictures = pc.and_not(ending_in(names, SUFFIXES["image"]), videos_among(names))
        if pictures.true_count and ending_in(names, SUFFIXES["video"]).true_count:
            return "frames"  # where an image is a video of one frame
    return kind


def with_detected_kind(rows: ItemTable, source: str) -> ItemTable:
    """If the files' suffixes did not give their kind, find it by probing a few."""
    if rows.kind != _UNKNOWN:
        return rows
    addresses, probe = [rows.root + name for name in spread(rows.array("path"), 8)], sample_probe()
    for address in addresses:
        for kind in ("frames",) if is_folder(address) else ("image", "video", "audio", "array"):
            if "error" not in probe(kind, address):
                return rows.with_kind(kind)
    cause = probe("audio", addresses[0]).get("error")
    raise ManifestError(
        f"{source}: it was read as a list of media files, but none that was tried opens: "
        f"{addresses[0]!r}: {cause}; "
        f"{ROOT_ADVICE}; if its lines hold more than a path, give names= or format="
    )


def _with_file_metadata(rows: ItemTable, source: str, key: str | None, options: ScanOptions) -> ItemTable:
    rows.meta[LISTED_BY] = source

    def probed(present: ItemTable) -> ItemTable:
        return sample_spans.in_seconds(with_metadata(with_detected_kind(present, source), key, options.ray), source)

    return probed_where_present(rows, probed)


def _parsed(rows: Rows, options: ScanOptions) -> ItemTable:
    """Normalise the columns and paths. `meta` holds what `_located` needs to resolve the paths."""
    rows, rename = with_first_files(as_chat(rows, options.rename), options.rename, options.kind)
    table = normalise(rows, rename, options.kind, spans=options.spans)
    recognised = {old.lower(): new for old, new in catalog_names(rows, rename, options.kind, options.spans).items()}
    written = {
        "path_names": [old for old, new in recognised.items() if new == "path"],
        "column_names": {old: new for old, new in recognised.items() if old != new},
        **({"rates_vary": True} if rows.rates_vary else {}),
        **({"may_lack_files": True} if rows.may_lack_files else {}),
    }
    # Recipes compute with these columns, so `channels` of "stereo" must not be taken for a number.
    table = table.rename_columns(
        {n: f"stated_{n}" for n in table.column_names if n in FACTS and not is_number(table[n])}
    )
    names, shared, mixed = flat(table["path"]), "", False
    if _may_be_irregular(names):
        windows = pc.invert(pc.match_substring(names, "/"))
        names = pc.if_else(windows, pc.replace_substring(names, "\\", "/"), names)
        names = pc.replace_substring_regex(names, rf"^(\./|file://|{PLACEHOLDER})+", "")
        whole = is_absolute(names)
        mixed = bool(whole.true_count and whole.false_count)
        if not mixed:
            shared, names = factor(names)
            mixed = bool(is_absolute(names).true_count or pc.match_substring(names, "../").true_count)
    kind = options.kind or rows.kind or kind_of_listed(names)
    if kind == "image" and not options.kind and FILES in table.column_names:
        kind = "frames"
    places = {"root": rows.root.replace("\\", "/"), "subfolder": rows.subfolder, "shared": shared, "mixed": mixed}
    return ItemTable(with_column(table, "path", names), kind, meta={**places, "written": written})


def _may_be_irregular(names: pa.Array) -> bool:
    """A fast test, a few nanoseconds a name, that gives False if every name is a plain relative path."""
    offsets, data = text_buffers(names)
    text = np.frombuffer(data, np.uint8)
    for row in range(0, len(names), 1 << 12):
        bounds = offsets[row : row + (1 << 12) + 1]
        block = bytes(data[bounds[0] : bounds[-1]])
        if b"\\" in block or b"{" in block or (b":" in block and b"://" in block):
            return True
        if text.take(bounds[:-1], mode="clip").min() <= ord("/"):  # "$" and "." come before "/" in ASCII.
            return True
    return False


def _located(parsed: ItemTable, folder: str, root: str | None) -> ItemTable:
    """Find the files: in `root`; or without that beside the manifest, or else from the working directory."""
    starts = _starts(folder, root, parsed.meta["root"], parsed.meta["subfolder"])
    bases = list(dict.fromkeys(folder_address(join(s, os.path.expanduser(parsed.meta["shared"]))) for s in starts))
    rows = copy.copy(parsed)
    rows.meta = {"bases": [starts], **parsed.meta["written"]}
    base = None if parsed.meta["mixed"] else choose_base(rows.array("path"), bases)
    if base is None:
        base, names = factor(resolve(rows.array("path"), bases))
        rows = rows.with_stored(with_column(rows.stored, "path", names))
    rows.root = base
    if (more := rows.array("expand_wav")) is not None and len(more.values):
        rows = rows.with_expansions(resolve(more.values, starts))
    return rows


def _starts(folder: str, root: str | None, stated_root: str, subfolder: str) -> list[str]:
    """The folders in which relative paths may start, best first. `root` replaces the one that the manifest states."""
    if root is None:
        folders = candidates(folder, stated_root)
    else:
        below = folder_address(join(root, stated_root))
        folders = [root, below] if below.startswith(root) else [root]
    return list(dict.fromkeys([*(f"{each}{subfolder}/" for each in folders if subfolder), *folders]))

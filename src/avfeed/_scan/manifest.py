"""Catalogs of manifests. Parsed rows are cached by the manifest's stamp; paths are resolved on each scan."""

import copy
import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_strings, text_buffers
from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import flat, is_number, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.kinds import FACTS, guess_kind
from avfeed._catalog.paths import candidates, choose_base, factor, is_absolute, resolve, spread
from avfeed._scan.caching import cached_catalog
from avfeed._scan.columns import normalise, recognise
from avfeed._scan.deferring import sample_probe
from avfeed._scan.manifests.formats import detect
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.metadata import with_metadata
from avfeed._scan.probing import stamp
from avfeed._storage import is_folder, join, parent

_UNKNOWN = ""


def scan_manifest(
    address: str, magic: bytes, kind: str | None, rename: Mapping[str, str], ray: bool | str
) -> ItemTable:
    manifest = detect(address, magic, rename)
    stamps = [stamp(None, file) for file in (address, *manifest.companions)]
    key = json.dumps(["manifest 2", address, stamps, kind, sorted(rename.items())])
    rows = cached_catalog(key, lambda names: _parsed(manifest.read(names), kind, rename))
    return with_metadata(with_kind(_located(rows, parent(address)), address), key, ray)


def with_kind(rows: ItemTable, source: str) -> ItemTable:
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
        f"{source}: taken for a list of media files, but those tried are not: {addresses[0]!r}: {cause}"
    )


def _parsed(rows: Rows, kind: str | None, rename: Mapping[str, str]) -> ItemTable:
    """Normalise the columns and paths. `meta` holds what `_located` needs to resolve the paths."""
    table = normalise(rows, rename, kind)
    recognised = {old.lower(): new for old, new in recognise(rows.table.column_names, rename, kind).items()}
    written = {
        "path_names": [old for old, new in recognised.items() if new == "path"],
        "column_names": {old: new for old, new in recognised.items() if old != new},
    }
    # Recipes compute with these columns, so `channels` of "stereo" must not be taken for a number.
    table = table.rename_columns(
        {n: f"stated_{n}" for n in table.column_names if n in FACTS and not is_number(table[n])}
    )
    names, root, mixed = flat(table["path"]), rows.root.replace("\\", "/"), False
    if _may_be_irregular(names):
        windows = pc.invert(pc.match_substring(names, "/"))
        names = pc.if_else(windows, pc.replace_substring(names, "\\", "/"), names)
        names = pc.replace_substring_regex(names, r"^(\./|file://)+", "")
        whole = is_absolute(names)
        if not (mixed := bool(whole.true_count and whole.false_count)):
            shared, names = factor(names)
            root = join(root, shared) if shared else root
            mixed = bool(is_absolute(names).true_count or pc.match_substring(names, "../").true_count)
    kind = kind or rows.kind or guess_kind(from_strings(spread(names, 1000))) or _UNKNOWN
    meta = {"root": root, "mixed": mixed, "written": written}
    return ItemTable(with_column(table, "path", names), kind, meta=meta)


def _may_be_irregular(names: pa.Array) -> bool:
    """A fast test, a few nanoseconds a name, that gives False if every name is a plain relative path."""
    offsets, data = text_buffers(names)
    text = np.frombuffer(data, np.uint8)
    for row in range(0, len(names), 1 << 12):
        bounds = offsets[row : row + (1 << 12) + 1]
        block = bytes(data[bounds[0] : bounds[-1]])
        if b"\\" in block or (b":" in block and b"://" in block):
            return True
        if text.take(bounds[:-1], mode="clip").min() <= ord("/"):  # "/" follows "." in ASCII.
            return True
    return False


def _located(parsed: ItemTable, folder: str) -> ItemTable:
    """Find the files: beside the manifest, or else from the working directory."""
    rows, bases = copy.copy(parsed), candidates(folder, parsed.meta["root"])
    rows.meta = {"bases": [candidates(folder)], **parsed.meta["written"]}
    base = None if parsed.meta["mixed"] else choose_base(rows.array("path"), bases)
    if base is None:
        base, names = factor(resolve(rows.array("path"), bases))
        rows = rows.with_stored(with_column(rows.stored, "path", names))
    rows.root = base
    if (more := rows.array("expand_wav")) is not None and len(more.values):
        rows = rows.with_expansions(resolve(more.values, candidates(folder)))
    return rows

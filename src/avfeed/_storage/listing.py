"""Listing the files in a folder, an archive or a URL prefix."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers, from_strings
from avfeed._base.errors import MediaError, warn
from avfeed._base.wording import counted
from avfeed._storage.address import ARCHIVE_SUFFIX, Address, is_remote, join, parent, split_archives, split_range
from avfeed._storage.archive import members_of, open_inner
from avfeed._storage.failures import Missing
from avfeed._storage.known_objects import expect
from avfeed._storage.local import folder_names, status_of, walk
from avfeed._storage.members import REPEATED, UNFINISHED, Members, plain_name
from avfeed._storage.opening import open_blob, open_file
from avfeed._storage.remote import REQUESTS_IN_FLIGHT, forget_version, has_objects, list_level, list_objects
from avfeed._storage.stores import Unlistable

_SCHEMA = pa.schema({"name": pa.large_string(), "size": pa.int64(), "stamp": pa.large_string()})
_HIDDEN = r"(^|/)(\.|__MACOSX/)"


def list_files(address: Address) -> pa.Table:
    """The `name`, `size` and `stamp` of every file below an address that is not hidden, sorted by name."""
    text = os.fspath(address)
    if found := _in_archive(text, fresh=True):
        return _with_inner_files(text, _archive_files(text, *found))
    if is_remote(text):
        return _without_folder_markers(_visible(_sorted_table(list_objects(text))))
    return _sorted_table(walk(text))


def list_names(address: Address) -> list[str]:
    """The files directly inside an address that are not hidden, sorted."""
    text = os.fspath(address)
    if found := _in_archive(text, fresh=False):
        names = found[0].inside(found[1])
    else:
        names = list_level(text) if is_remote(text) else folder_names(text)
    return sorted(name for name in names if not name.startswith("."))


def is_folder(address: Address) -> bool:
    """Whether an address is a folder, an archive, a folder in one, or a prefix of objects."""
    text = os.fspath(address)
    if not is_remote(text) and (status := status_of(text)):
        return stat.S_ISDIR(status.st_mode) or _names_archive(text)
    # An object is looked for before a prefix, since reading it needs no right to list. An empty one may mark a folder.
    if (is_remote(text) or _names_archive(text)) and _size(text.rstrip("/")):
        return _names_archive(text)
    return _has_files(text)


def exists(address: Address) -> bool:
    """Whether an address names a file or a folder. An object store is always asked."""
    text = os.fspath(address)
    return (not is_remote(text) and status_of(text) is not None) or _size(text) is not None or _has_files(text)


def locate(address: str, indexes: Sequence[str]) -> str | None:
    """The address if it exists. For a remote folder that cannot be listed, the first of the `indexes` that it holds."""
    inside = [join(address, name) for name in indexes] if is_remote(address) else []
    expect(inside)
    return address if exists(address) else next((index for index in inside if _size(index) is not None), None)


def refuse_unlistable(address: str) -> None:
    """Of an address that was not found: raise if it may be a folder that there is no right to list."""
    try:
        if is_remote(address):
            has_objects(address)
    except Unlistable:
        raise Unlistable(
            f"{address}: no such object, and no right to list it as a folder; name its files in a manifest"
        ) from None


def versions_in(folder: str, names: Sequence[str]) -> dict[str, tuple[int, str]]:
    """The size and the stamp of each named file that a folder holds. It need not be one that can be listed."""
    if not (is_remote(folder) and folder.lower().startswith("http")):
        with contextlib.suppress(Unlistable):
            listing = list_files(folder)
            rows = zip(*(listing[column].to_pylist() for column in ("name", "size", "stamp")), strict=True)
            return {name: (size, stamp) for name, size, stamp in rows}
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        versions = pool.map(_stored_version, [join(folder, name) for name in names])
        return {name: version for name, version in zip(names, versions, strict=True) if version is not None}


def _stored_version(address: str) -> tuple[int, str] | None:
    """The size and the stamp of a remote file, which unlike its bytes are known even if it is archived."""
    forget_version(address)
    try:
        with open_blob(address) if split_archives(parent(address)) else open_file(address, address) as blob:
            return blob.size, blob.stamp
    except Missing:
        return None


def _archive_files(address: str, members: Members, folder: str, stamp: str) -> pa.Table:
    """List a folder of an archive, and warn of the members that the listing may lack."""
    rows = members.below(folder)
    table = members.table.slice(rows.start, len(rows))
    table = table.select([name for name in ("name", "size", REPEATED) if name in table.column_names])
    if folder:
        table = table.set_column(0, "name", pc.utf8_slice_codeunits(table["name"], len(folder) + 1))
    table = _visible(table)
    if REPEATED in table.column_names and len(repeated := table["name"].filter(table[REPEATED].cast(pa.bool_()))):
        warn(
            f"{address}: several members share a name, and only the last of them is read, as when unpacking "
            f"({counted(len(repeated), 'such name')}: {_some(repeated[:4].to_pylist())})"
        )
    if UNFINISHED in (members.table.schema.metadata or {}) and not folder:
        warn(f"{address}: the tar has no end marker, so it may be cut short and lack members")
    return table.select(["name", "size"]).append_column("stamp", pa.repeat(from_strings([stamp])[0], len(table)))


def _with_inner_files(address: str, files: pa.Table) -> pa.Table:
    """Replace each archive among an archive's files with the files that it holds, where those can be read in place."""
    names = _archives_among(files)
    if not names:
        return files
    listings, unopened = {}, []
    for name in names:
        inner = join(address, name)
        try:
            found = _in_archive(inner, fresh=False)
        except MediaError as error:
            unopened.append((name, error.cause))
            continue
        if found:
            listing = _archive_files(inner, *found)
            unopened += [(f"{name}/{deeper}", "it is nested too deeply") for deeper in _archives_among(listing)]
            prefixed = pc.utf8_replace_slice(listing["name"], 0, 0, f"{name}/")
            listings[name] = listing.set_column(0, "name", prefixed)
    if unopened:
        warn(
            f"{address}: skipped {counted(len(unopened), 'nested archive')} "
            f"({_some([name for name, _ in unopened])}); {unopened[0][1]}"
        )
    rest = files.filter(pc.invert(pc.is_in(files["name"], from_strings(listings))))
    return pa.concat_tables([rest, *listings.values()]).combine_chunks().sort_by("name")


def _archives_among(files: pa.Table) -> list[str]:
    is_archive = pc.match_substring_regex(files["name"], f"{ARCHIVE_SUFFIX}$", ignore_case=True)
    return list(files["name"].filter(is_archive).to_pylist())


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")


def _has_files(address: str) -> bool:
    try:
        return _in_archive(address, fresh=False) is not None or (is_remote(address) and has_objects(address))
    except (MediaError, Unlistable):
        return False


def _names_archive(address: str) -> bool:
    return any(not name for _, name in split_archives(address))


def _size(address: str) -> int | None:
    """The size of a file, bypassing the cache; 0 if it exists but cannot be opened, None if it is missing."""
    forget_version(address)
    if span := split_range(address):
        forget_version(span[0])
    for path, _ in split_archives(address):
        forget_version(path)
    try:
        with open_blob(address) as blob:
            return blob.size
    except MediaError as error:
        return None if isinstance(error, Missing) else 0


def _in_archive(address: str, *, fresh: bool) -> tuple[Members, str, str] | None:
    """The member table, the folder in it and the archive's stamp, if the address is or lies in an archive."""
    for path, name in split_archives(address):
        if fresh:
            forget_version(path)
        try:
            archive = open_file(path, path, shared=True)
        except Missing:
            continue
        with archive:
            while inner := open_inner(archive, path, name):
                archive, path, name = inner
            members, folder = members_of(archive, path), plain_name(name)
            if folder and not members.below(folder):
                raise Missing(address, "the archive has no such folder")
            return members, folder, archive.stamp
    return None


def _sorted_table(rows: Iterator[tuple[str, int, str]]) -> pa.Table:
    batches = []
    while batch := list(itertools.islice(rows, 1 << 16)):
        names, sizes, stamps = zip(*batch, strict=True)
        columns = [from_strings(names), from_numbers(np.array(sizes, np.int64)), from_strings(stamps)]
        batches.append(pa.RecordBatch.from_arrays(columns, schema=_SCHEMA))
    return pa.Table.from_batches(batches, _SCHEMA).combine_chunks().sort_by("name")


def _visible(table: pa.Table) -> pa.Table:
    hidden = pc.match_substring_regex(table["name"], _HIDDEN)
    return table.filter(pc.invert(hidden)) if pc.any(hidden).as_py() else table


def _without_folder_markers(table: pa.Table) -> pa.Table:
    """Consoles make an empty object for each folder, and the client lists it without its final slash."""
    names, empty = table["name"], pc.equal(table["size"], 0)
    if not pc.any(empty).as_py():
        return table
    folders = pc.unique(pc.replace_substring_regex(names, r"/?[^/]*$", "")).to_pylist()
    split_folders = (folder.split("/") for folder in folders)
    ancestors = {"/".join(parts[:n]) for parts in split_folders for n in range(len(parts) + 1)}
    return table.filter(pc.invert(pc.and_(empty, pc.is_in(names, pa.array(ancestors, pa.large_string())))))

"""Builds the catalog of a folder, an archive or a set of shards from its listing, with sidecars and labels."""

import hashlib
import json
import re
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_strings
from avfeed._base.errors import MediaError, muted, warn
from avfeed._catalog.arrays import digest, flat, prefixed, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.kinds import SUFFIXES, VIDEO_OR_FRAMES, ending_in, guess_kind, holds_videos, videos_among
from avfeed._media.arrays import ARRAY_SUFFIXES
from avfeed._scan import layouts, sidecars, skipped_files
from avfeed._scan.caching import cached_catalog
from avfeed._scan.column_names import renamed
from avfeed._scan.deferring import deferral
from avfeed._scan.manifests import dataset_json
from avfeed._scan.manifests.rows import from_records
from avfeed._scan.metadata import with_facts, with_probed_facts
from avfeed._scan.options import ScanOptions
from avfeed._scan.probing import map_files
from avfeed._storage import list_files, parent


def list_archives(root: str, folders: pa.Array) -> pa.Table:
    """List the files of these folders or archives, in their order. A damaged one is left out with a warning."""
    listings = (listing for part in map_files(_listing, root, folders, "Listing archives") for listing in part)
    tables, failures = [], []
    for name, files in zip(folders.to_pylist(), listings, strict=True):
        if isinstance(files, MediaError):
            failures.append(files)
        else:
            tables.append(with_column(files, "name", prefixed(f"{name}/", flat(files["name"]))))
    if failures and not tables:
        raise failures[0]
    if deferred := deferral.get():
        deferred.unlisted.extend(failures)
    elif failures:
        warn(f"{len(failures)} of {len(folders)} archives or folders cannot be listed, and are skipped; {failures[0]}")
    return pa.concat_tables(tables)


def choose_kind(names: pa.Array, kind: str | None) -> str | None:
    """The kind of catalog that these files give; None if none can be read as `kind`."""
    if kind is None:
        kind = guess_kind(names) or ("video" if holds_videos(names) else None)
        return "frames" if kind == "image" and _look_like_frames(names) else kind
    if kind == VIDEO_OR_FRAMES:
        kind = "video" if holds_videos(names) else "frames"
    elif kind == "frames" and not _frames_among(names).true_count:
        kind = "video"
    return kind if _chosen(names, kind).true_count else None


def scan_listing(root: str, files: pa.Table, kind: str, options: ScanOptions) -> ItemTable:
    """The catalog of the files of one kind in a listing whose names start in `root`."""
    names = flat(files["name"])
    chosen = _chosen(names, kind)
    media, rest = files.filter(chosen), files.filter(pc.invert(chosen))
    found = layouts.find(root, flat(rest["name"]), flat(media["name"]), kind, options.format)
    transcripts = layouts.files_among(flat(rest["name"]), found)
    others = rest.filter(pc.or_(ending_in(flat(rest["name"]), sidecars.SUFFIXES), transcripts))
    state = [digest(table[column]) for table in (media, others) for column in ("name", "stamp")]

    def compute() -> ItemTable:
        base, paths, stamps = root, flat(media["name"]), flat(media["stamp"])
        if kind == "frames":
            base, paths, stamps = _grouped(root, paths, stamps)
        with muted() as warnings:  # They are cached with the rows, and repeated by each later scan.
            table = _with_sidecar_columns(root, base, paths, others, kind, found, options)
        rows = ItemTable(table, kind, root=base, meta={"warnings": warnings})
        return with_facts(rows, {}) if deferral.get() else with_probed_facts(rows, paths, stamps, options.ray)

    key = json.dumps(["listing 3", root, kind, sorted(options.rename.items()), options.format, state])
    catalog = compute() if deferral.get() else cached_catalog(key, compute)
    for message in catalog.meta.pop("warnings"):
        warn(message)
    unread = flat(rest["name"]).filter(pc.invert(transcripts))
    catalog.meta |= skipped_files.report(root, unread, flat(media["name"]), kind, guessed=options.kind is None)
    return catalog


def _with_sidecar_columns(
    root: str, base: str, paths: pa.Array, others: pa.Table, kind: str, found: layouts.Found, options: ScanOptions
) -> pa.Table:
    """The items' paths, with what their sidecars, their corpus's transcripts and a `dataset.json` say of them."""
    from_layouts = layouts.read(root, paths, found, strict=options.format is not None)
    layouts_rename = {old: new for old, new in options.rename.items() if old in from_layouts.column_names}
    sidecars_rename = {old: new for old, new in options.rename.items() if old not in layouts_rename}
    beside = sidecars.read_sidecars(
        base, paths, others.filter(ending_in(others["name"], sidecars.SUFFIXES)), sidecars_rename
    )
    table = layouts.merged([pa.table({"path": paths}), beside, renamed(from_layouts, {}, layouts_rename, root)])
    pictures = kind in ("image", "frames") and base == root
    if pictures and (labels := _labels(root, paths, flat(others["name"]), kind)) is not None:
        table = with_column(table, "label", labels)
    return table


def _listing(address: str) -> pa.Table | MediaError:
    try:
        return list_files(address)
    except MediaError as error:
        return error


def _chosen(names: pa.Array, kind: str) -> pa.Array:
    if kind == "frames":
        return pc.or_(_frames_among(names), ending_in(names, SUFFIXES["video"]))
    if kind == "video":  # An animation counts as a video among other videos, but as an image among still images.
        return videos_among(names) if holds_videos(names) else ending_in(names, SUFFIXES["video"])
    mask = ending_in(names, ARRAY_SUFFIXES if kind == "array" else SUFFIXES[kind])
    return ending_in(names, SUFFIXES["video"]) if kind == "audio" and not mask.true_count else mask


def _frames_among(names: pa.Array) -> pa.Array:
    """Which images are frames: all except those beside videos or beside frame folders."""
    pictures = ending_in(names, SUFFIXES["image"])
    folders = _folders(names)
    beside_videos = pc.is_in(folders, folders.filter(ending_in(names, SUFFIXES["video"])))
    holders = pc.unique(folders.filter(pictures))
    top = min(holders.to_pylist(), key=len, default="")
    if len(holders) > 1 and not pc.starts_with(holders, top).false_count:
        pictures = pc.and_(pictures, pc.not_equal(folders, from_strings([top])[0]))
    return pc.and_not(pictures, beside_videos)


def _folders(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(names, r"[^/]+$", "")


def _look_like_frames(names: pa.Array) -> bool:
    """Folders of frames all begin with the same numbered name; folders of classes do not."""
    pictures = names.filter(ending_in(names, SUFFIXES["image"]))
    firsts = pa.table({"folder": _folders(pictures), "name": pictures}).group_by("folder").aggregate([("name", "min")])
    starts = {name.rpartition("/")[2] for name in firsts["name_min"].to_pylist() if "/" in name}
    return len(pictures) > len(firsts) > 1 and len(starts) == 1 and bool(re.search(r"\d\.\w+$", starts.pop()))


def _grouped(root: str, names: pa.Array, stamps: pa.Array) -> tuple[str, pa.Array, pa.Array]:
    """One item for each video file and each folder of images, ordered as text by its name and a slash."""
    videos = ending_in(names, SUFFIXES["video"])
    items = pc.if_else(videos, names, _folders(names))
    table = pa.table({"item": items, "name": names, "stamp": stamps}).sort_by("item")
    paths, digests = [], []
    rows = (row for batch in table.to_batches(1 << 15) for row in zip(*batch.to_pydict().values(), strict=True))
    for item, members in groupby(rows, key=lambda row: row[0]):
        paths.append(item.rstrip("/"))
        digests.append(hashlib.sha256("\0".join(f"{name}\0{stamp}" for _, name, stamp in members).encode()).hexdigest())
    if paths == [""]:  # The source is itself one folder of frames.
        root, paths = parent(root).rstrip("/") + "/", [root.rstrip("/").rpartition("/")[2]]
    return root, pa.array(paths, pa.large_string()), pa.array(digests, pa.large_string())


def _labels(root: str, paths: pa.Array, others: pa.Array, kind: str) -> pa.Array | None:
    """The labels of a `dataset.json` at the top, or in the one folder that a zip has there."""
    first = paths[0].as_py().partition("/")[0] + "/"
    for top in ("", *([first] if not pc.starts_with(paths, first).false_count else [])):
        if pc.index(others, file := top + dataset_json.NAME).as_py() >= 0:
            names = [path[len(top) :] for path in paths.to_pylist()]
            labels = dataset_json.read_labels(root + file, names, folders=kind == "frames")
            return labels and flat(from_records(root + file, ({"label": label} for label in labels))["label"])
    return None

"""Finds the manifests inside a folder that list its items, so that the scan reads those."""

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import warn
from avfeed._catalog.kinds import MEDIA_SUFFIXES, SUFFIXES, ending_in
from avfeed._scan import corpora
from avfeed._scan.corpora import hugging_face
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.options import ScanOptions


def corpus_manifests(root: str, names: pa.Array, options: ScanOptions) -> list[str]:
    """The manifests of a corpus, at any depth, if all of the folder's recordings lie in or below their folders."""
    if options.kind not in (None, "audio"):
        return []
    others = names.filter(ending_in(names, (".json", ".jsonl", ".gz")))
    for corpus in corpora.MANIFESTS:
        if corpus.stands_for_folder and options.format in (None, corpus.name):
            named = others.filter(pc.match_substring_regex(others, f"(^|/)({corpus.stands_for_folder})$")).to_pylist()
            found = named if options.format else _recognised(root, named, corpus, options)
            holders = {name.rpartition("/")[0] for name in found}
            if found and not len(_outside(names, (*SUFFIXES["audio"], *SUFFIXES["video"]), holders)):
                return [root + name for name in found]
    return []


def split_manifests(root: str, names: pa.Array, rename: Mapping[str, str]) -> dict[str, str]:
    """Hugging Face's metadata files in subfolders, by the folder's name."""
    found = names.filter(ending_in(names, tuple(f"/{name}" for name in hugging_face.NAMES))).to_pylist()
    listing_files = (name for name in found[::-1] if hugging_face.lists_files(root + name, rename))
    splits = {name.rpartition("/")[0]: root + name for name in listing_files}
    if splits and len(others := _outside(names, MEDIA_SUFFIXES, set(splits))):
        warn(f"{root}: {len(others):,} media files, such as {others[0]}, have no metadata file and are skipped")
    return dict(sorted(splits.items()))


def _recognised(root: str, names: list[str], corpus: Format, options: ScanOptions) -> list[str]:
    """The names that are this corpus's manifests. Of those that differ only in their numbers, one is opened."""
    series = [re.sub(r"\d+", "0", name) for name in names]
    firsts = dict(zip(series[::-1], names[::-1], strict=True))
    known = {key for key, name in firsts.items() if corpus.recognises(Manifest(root + name, options))}
    return [name for name, key in zip(names, series, strict=True) if key in known]


def _outside(names: pa.Array, suffixes: tuple[str, ...], folders: set[str]) -> pa.Array:
    """The names with these suffixes that lie below none of these folders. "" is the top folder."""
    if "" in folders:
        return names[:0]
    names, listed = names.filter(ending_in(names, suffixes)), pa.array(folders, names.type)
    for depth in {folder.count("/") for folder in folders}:
        tops = pc.replace_substring_regex(names, rf"^((?:[^/]+/){{{depth}}}[^/]+)/.*", r"\1")
        names = names.filter(pc.invert(pc.is_in(tops, listed)))
    return names

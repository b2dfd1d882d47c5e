"""Maps the column names that manifests use to the catalog's own."""

import re
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog import json_column
from avfeed._catalog.arrays import flat, is_text, with_column
from avfeed._catalog.kinds import VIDEO_OR_FRAMES
from avfeed._scan.manifests.rows import Rows

_PATHS = {
    "audio": ("audio_filepath", "audio_path", "audio_file", "audio", "wav", "wav_path", "wav_file", "wav_filename"),
    "video": ("video_filepath", "video_path", "video_file", "video"),
    "image": ("image_filepath", "image_path", "image_file", "image", "img"),
}
_ANY_PATH = ("file_name", "filename", "filepath", "file_path", "file")
_LISTS_OF_PATHS = ("videos", "images", "audios", "file_names")
_HUGGING_FACE_ENDS = ("_file_name", "_file_names")
_USUAL = {
    "text": ("transcript", "transcription", "sentence", "caption", "txt", "wrd", "tgt_text", "normalized_text"),
    "label": ("class", "cls"),
    "offset": ("start", "start_time", "start_seconds", "begin"),
    "end": ("end_time", "end_seconds", "stop"),
    "duration": ("duration_seconds", "duration_s", "dur"),
    "num_samples": ("n_samples", "nsamples"),
    "sample_rate": ("sampling_rate", "samplerate", "sr"),
    "task": (),
    "Q": (),
    "expand_wav": (),
}
SPAN_COLUMNS = ("offset", "end", "duration")
PATH_NAMES = ("path", *_ANY_PATH, *(name for names in _PATHS.values() for name in names), "url")
_ID = re.compile(r"(.*_)?(u?id|key|name|speaker|spk|utt|utterance|session|chapter|section|verse|version|code)")


def plain(name: str) -> str:
    """A column's name without regard to letter case or spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def names_ids(name: str) -> bool:
    """Whether a column of this name holds ids rather than quantities."""
    return _ID.fullmatch(plain(name)) is not None


def conversation_column(names: Iterable[str]) -> str | None:
    """The column of chat messages. Where there is one, a row need have no media."""
    return next((name for name in names if plain(name) in ("messages", "conversations")), None)


def path_columns(names: Iterable[str], kind: str | None) -> list[str]:
    """The columns that are named as holding paths, the best for this kind of item first."""
    names = list(names)
    kinds = ("video", "image") if kind == VIDEO_OR_FRAMES else (kind or "",)
    # A column named for the wanted kind comes first, then `file` and the like, then those named for other kinds.
    order = ["path", *_PATHS.get(kinds[0], ()), *_ANY_PATH]
    order += [name for other in (*kinds, *_PATHS) for name in _PATHS.get(other, ())]
    order += ["url", f"{kinds[0]}_file_name", f"{kinds[0]}s", *_LISTS_OF_PATHS]
    order += [name for name in map(plain, names) if name.endswith(_HUGGING_FACE_ENDS)]
    return _in_order(names, order)


def recognise(names: Iterable[str], rename: Mapping[str, str], kind: str | None) -> dict[str, str]:
    """Map a manifest's known column names, such as `audio` or `sentence`, to the catalog's."""
    names = list(names)
    spelt = {plain(name): name for name in sorted(names)}
    found = {spelt[plain(old)]: new for old, new in rename.items() if plain(old) in spelt}
    for target in ("path", *_USUAL):
        free = [name for name in _synonyms(names, target, kind) if name not in found]
        if free and target not in found.values():
            found[free[0]] = target
    return found


def renamed(table: pa.Table, rename: Mapping[str, str], found: Mapping[str, str], source: str) -> pa.Table:
    """Validate `rename`, and apply the mapping `found`. A column whose name is taken becomes `stated_NAME`."""
    if missing := [old for old in rename if plain(old) not in map(plain, table.column_names)]:
        raise ManifestError(
            f"{source}: rename= maps the source's column names to avfeed's, "
            f"but there is no column {missing[0]!r} among {table.column_names}"
        )
    taken = set(found.values())
    return table.rename_columns([found.get(n, f"stated_{n}" if n in taken else n) for n in table.column_names])


def with_synonyms_merged(rows: Rows, found: Mapping[str, str], rename: Mapping[str, str], kind: str | None) -> pa.Table:
    """Fill the gaps of each known column from its other names, as where some rows say `text` and some `transcript`.

    Two keys in the same row are not merged, unless they name the path, which every row must have.
    """
    table = rows.table
    for name, target in found.items():
        if plain(name) in map(plain, rename) or (rows.separator is not None and target != "path"):
            continue
        if target == "path" and rows.paths_checked:  # Its gaps are rows with no media.
            continue
        for other in _synonyms(table.column_names, target, kind):
            if other in found:
                continue
            has_own, has_other = (_filled(flat(table[each]), target) for each in (name, other))
            gaps = pc.and_not(has_other, has_own)
            if not gaps.true_count:
                continue
            if target == "path" or gaps.true_count == has_other.true_count:
                cells = zip(gaps.to_pylist(), table[name].to_pylist(), table[other].to_pylist(), strict=True)
                merged = json_column.from_python([theirs if gap else own for gap, own, theirs in cells])
                table = with_column(table, name, merged)
            elif target in SPAN_COLUMNS:
                raise ManifestError(
                    f"{rows.place(pc.index(gaps, True).as_py())}: it has {other!r} but no {name!r}, while other rows "
                    f"have both; say which is the item's {target} with rename={{{name!r}: {target!r}}}"
                )
    return table


def _synonyms(names: list[str], target: str, kind: str | None) -> list[str]:
    if target == "path":
        return path_columns(names, kind)
    return _in_order(names, [target.lower(), *_USUAL.get(target, ())])


def _in_order(names: list[str], order: list[str]) -> list[str]:
    """The names whose plain form is in `order`, in that order. Of "Path" and "path", the second comes first."""
    places = {name: order.index(plain(name)) for name in sorted(names, reverse=True) if plain(name) in order}
    return sorted(places, key=places.__getitem__)


def _filled(column: pa.Array, target: str) -> pa.Array:
    if target == "path" and is_text(column):
        return pc.binary_length(column).cast(pa.bool_()).fill_null(False)
    return column.is_valid()

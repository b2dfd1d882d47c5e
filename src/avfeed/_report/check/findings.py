"""The kinds of problem that a check reports, and the rows found to have each. Rows are stored in arrays."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, from_strings, is_valid, to_numbers
from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import ItemTable


class Wording(NamedTuple):
    title: str
    advice: str


_FETCH = "fetch these files again, or remove them from the dataset"
_KEEP_AWAY = "remove or re-encode these files; a loader survives them only in worker processes (processes=)"
_CHECK_SYNC = "check the sync with `avfeed preview`"

# These fail a check. A row is listed under the first that is found.
BAD = {
    "pack": Wording("shard is missing or corrupt", "copy these shards again, or pack the source again"),
    "incomplete": Wording(
        "source files were missing during packing", "restore those files, and run the same `avfeed pack` again"
    ),
    "archive": Wording("archive cannot be listed", "fetch these archives again; a loader sees none of their items"),
    "missing": Wording("no such file", "restore these files, or correct their paths"),
    "cut-off": Wording("truncated file", _FETCH),
    "unreadable": Wording("cannot be read", f"{_FETCH}; for another kind of media, change --kind or --recipe"),
    "empty": Wording("no samples", "remove these items from the dataset"),
    "wrong-rate": Wording("not at the listed sample rate", "resample these files, or list each row's sample_rate"),
    "wrong-length": Wording("not of the listed length", "check that the paths are right, then correct the manifest"),
    "span": Wording("span is not within its file", "correct these spans; offset and duration are in seconds"),
    "damaged": Wording("cannot be decoded to the end", _FETCH),
    "nan": Wording("NaN or infinite values", "remove these items: one of them makes a batch's loss NaN"),
    "crash": Wording("crashes the decoder", _KEEP_AWAY),
    "hang": Wording("hangs the decoder", f"{_KEEP_AWAY}; or, if storage is slow, raise --timeout"),
}
ODD = {
    "no-sound": Wording("no audio", "recipes that need audio skip these; audio=False or optional=True keeps them"),
    "sound-start": Wording("audio and video start at different times", f"avfeed follows the timestamps; {_CHECK_SYNC}"),
    "sound-length": Wording("audio and video end at different times", f"missing audio loads as silence; {_CHECK_SYNC}"),
    "variable-rate": Wording("variable frame rate", "this matters only where frames are taken by number, as in Frames"),
    "frame-rate": Wording("unusual frame rate", "recipes with an fps repeat or skip frames to reach it"),
    "sample-rate": Wording("unusual sample rate", "recipes resample on loading"),
    "listing": Wording("differs from its listed metadata, but loads", "check that the manifest names the right files"),
    "flaw": Wording("malformed, but loads", "the intact part of each file loads; --drop flaw excludes them"),
    "no-caption": Wording("missing or empty caption", "add the captions; --drop no-caption excludes these items"),
    "hdr": Wording("high dynamic range", "avfeed does not tone-map, so these look washed out; convert them to SDR"),
    "interlaced": Wording("interlaced", "avfeed does not deinterlace, so motion shows combing; deinterlace them first"),
    "non-square": Wording(
        "non-square pixels", "avfeed stretches the width; if your boxes are in stored pixels, pass square_pixels=False"
    ),
    "duplicate": Wording("same as an earlier item", "--drop duplicate keeps only the first of each"),
    "silence": Wording("silence", "listen to a few; --drop silence excludes them"),
    "clipping": Wording("clipping", "listen to a few; --drop clipping excludes them"),
    "frozen": Wording("frozen video", "watch a few; --drop frozen excludes them"),
}
LEFT_OUT, NOT_PACKED = "left-out", "not-packed"
OMITTED = {
    NOT_PACKED: Wording("left out when the pack was made", "once they can be read, the same `avfeed pack` adds them"),
    LEFT_OUT: Wording("left out by the recipe", "to train on these items, change the recipe's options"),
}
_DEEP_ONLY = ("silence", "clipping", "frozen")

Text: TypeAlias = str | pa.Array | NDArray[Any]


class Findings:
    """What has been found so far."""

    def __init__(self, count: int) -> None:
        self.unusable = np.zeros(count, bool)  # rows that are bad, or that a pack does not hold
        self.files: dict[str, list[tuple[str, str]]] = defaultdict(list)  # faults of no row: address and cause
        self._parts: dict[str, list[pa.Table]] = defaultdict(list)
        self._second_paths: pa.Array | None = None

    def about(self, second: ItemTable) -> "Findings":
        """A view of these findings, through which each added detail starts with the row's file in a second medium."""
        view = copy.copy(self)
        view._second_paths = second.column("path")
        return view

    def add(self, name: str, rows: NDArray[Any], *texts: Text) -> None:
        """Record a problem for some rows, given as a mask or as row numbers.

        `texts` are concatenated into each row's detail. An array among them has one value per element of `rows`.
        """
        chosen = np.flatnonzero(rows & ~self.unusable if rows.dtype == bool else ~self.unusable[rows])
        if len(chosen):
            rows = chosen if rows.dtype == bool else rows[chosen].astype(np.int64)
            cells = [_cells(text, chosen) for text in (*texts, "")]
            if self._second_paths is not None:
                cells = [_cells(self._second_paths, rows), _cells(": ", rows), *cells]
            details = pc.binary_join_element_wise(*cells)
            self._parts[name].append(pa.table({"row": from_numbers(rows), "detail": details}))
            self.unusable[rows] = name in BAD or name == NOT_PACKED

    def add_file(self, name: str, address: str, cause: str) -> None:
        self.files[name].append((address, cause))

    def add_errors(self, causes: pa.Array, rows: NDArray[Any] | None = None) -> None:
        """Classify error messages into problems. `causes` has one entry per catalog row, or per element of `rows`."""
        patterns = {
            "crash": "^the decoder crashed",
            "hang": "^the decoder made no progress",
            "missing": "(?i)no such (file|member|object|key)|not found",
            "cut-off": "cut (off|short)|truncated",
            "span": "its span reaches|the row's span starts",
            "wrong-length": "but is listed with",
            "wrong-rate": "but it is listed at",
            "unreadable": "",
        }
        rows = np.flatnonzero(is_valid(causes)) if rows is None else rows[is_valid(causes)]
        causes = causes.drop_null()
        for name, pattern in patterns.items() if len(rows) else ():
            matching = np.flatnonzero(to_numbers(pc.match_substring_regex(causes, pattern)))
            self.add(name, rows[matching], causes.take(from_numbers(matching)))

    def tables(self) -> Iterator[tuple[str, pa.Table]]:
        """Yield each problem's name and its table of `row` and `detail`, worst first. Bad rows have no oddities."""
        for name in (*BAD, *ODD, *OMITTED):
            if not (self._parts.get(name) or self.files.get(name)):
                continue
            empty = pa.table({"row": from_numbers(np.zeros(0, np.int64)), "detail": from_strings([])})
            table = pa.concat_tables([empty, *self._parts[name]])
            rows, firsts = np.unique(to_numbers(flat(table["row"])), return_index=True)
            firsts = firsts[~self.unusable[rows]] if name in ODD else firsts
            if len(firsts) or self.files.get(name):
                yield name, table.take(from_numbers(firsts))

    def marked(self, catalog: ItemTable) -> ItemTable:
        """The catalog with an `error` in each unusable row, as recipes and summaries expect."""
        parts = [table for name, table in self.tables() if name in BAD or name == NOT_PACKED]
        if not parts:
            return catalog
        table = pa.concat_tables(parts)
        errors = table["detail"].take(pc.index_in(from_numbers(np.arange(len(catalog))), table["row"]))
        return catalog.with_stored(with_column(catalog.stored, "error", flat(errors)))


def oddity_names(names: Iterable[str], deep: bool) -> frozenset[str]:
    """Check the names that a user wants dropped."""
    chosen = frozenset([names] if isinstance(names, str) else names)
    if unknown := sorted(chosen - {*ODD, *BAD, *OMITTED}):
        raise ValueError(f"there is no oddity {unknown[0]!r} to drop; choose from: {', '.join(ODD)}")
    if not deep and (unseen := sorted(chosen.intersection(_DEEP_ONLY))):
        raise ValueError(f"only a deep check finds {unseen[0]!r}; add --deep, or deep=True")
    return chosen


def _cells(text: Text, chosen: NDArray[np.int64]) -> pa.Array:
    if isinstance(text, str):
        return pa.repeat(from_strings([text])[0], len(chosen))
    if isinstance(text, np.ndarray):
        return from_numbers(text[chosen].round(2)).cast(pa.large_string())
    return text.take(from_numbers(chosen)).cast(pa.large_string())

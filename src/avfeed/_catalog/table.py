"""`Table`, fast internal access to a catalog's columns, and `Store`, the interface to where its media is stored.

There are two views of the columns. `array`, `reader` and `numbers` return stored values: `duration` is what the row
lists, and `num_frames` counts the whole file. `has`, `column` and `column_names` return what users see, where both
describe the item. `shown` maps a public name to its stored one.
"""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from typing_extensions import Self

from avfeed._base.arrow import from_numbers, is_valid, to_numbers
from avfeed._base.memo import Memoising
from avfeed._catalog import catalog_file
from avfeed._catalog.arrays import cell_reader, digest, one_chunk, prefixed, with_column
from avfeed._catalog.frame_rows import SOURCE_FRAMES, file_seconds, frame_spans, has_frame_spans, is_picture
from avfeed._catalog.paths import any_remote, expect_sample
from avfeed._media.video.reader import FrameSource
from avfeed._ops.resample import resampled_length
from avfeed._storage import expect, is_remote, known_addresses

ABSENT = "_absent"  # marks the rows that have no file
ASSUMED_RATE = "_assumed_rate"  # in a joined catalog, marks the rows whose `sample_rate` is that of a few other files
SPEED = "_speed"  # how many times as fast a row's audio file is played; null is 1
SPAN_FRAMES = "_span_frames"  # the frames that a span of a video file was found to have
WINDOW_START = "_window_start"  # of a row that `windows` made: the seconds of its recording's item that lie before it

_TIMED_KINDS = ("audio", "video", "frames", "tokens")
_ITEM_SECONDS, _ITEM_FRAMES = "_item_seconds", "_item_frames"  # computed when they are first asked for


class Store(Protocol):
    """Where a table's media is: in files (local, in archives or in object stores) or in a pack.

    In both, a row's `path` is an address that opens. A store opens media that takes more than one address.
    """

    @property
    def packed(self) -> bool: ...

    @property
    def settings(self) -> Mapping[str, Any]:
        """The options that packing fixed, such as the size and the sample rate. Files have none."""

    def open_frames(self, table: Table, row: int) -> FrameSource:
        """Open a row's video, frame folder or image."""

    def medium(self, table: Table, source: str) -> Table | None:
        """The table of a second medium that the store holds along with the rows. Only a pack holds any."""

    def refuse_changed(self, table: Table, rows: Sequence[int]) -> None:
        """After reading rows: raise `StorageError` if a shard or an archive of theirs is not the one that was scanned.

        Call it when reading failed too, since that failure says nothing about the item.
        """


class Table(Memoising):
    """An Arrow table of items, with fast access to its cells and columns. It does not change once it is in use."""

    def __init__(self, stored: pa.Table, kind: str, store: Store, root: str, meta: Mapping[str, Any]) -> None:
        super().__init__()
        if "path" not in stored.column_names:
            raise ValueError(f"a catalog needs a 'path' column, got {stored.column_names}")
        if "row_id" not in stored.column_names:
            stored = stored.add_column(0, "row_id", from_numbers(np.arange(stored.num_rows)))
        self.stored = one_chunk(stored)  # with relative paths and internal columns, and without constants
        self.store = store
        self.root = root if not root or root.endswith("/") else root + "/"  # what comes before each path
        self.meta = dict(meta)
        self.constants: dict[str, Any] = {}  # columns with one value throughout, which take no memory
        self.file: catalog_file.Reference | None = None  # where `stored` was read from
        self.digest: str | None = None  # `names_digest`, once it is known
        self._kind = kind
        expect_sample(self.root, self.stored["path"])

    @property
    def kind(self) -> str:
        return self._kind

    def __len__(self) -> int:
        return int(self.stored.num_rows)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.file is not None and self.file.intact():
            state["stored"] = None
        else:
            state["file"] = None
        if not self.root or is_remote(self.root):  # The receiver may be given only missing objects.
            return state | {"known_addresses": known_addresses()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        expect(state.pop("known_addresses", ()))
        self.__dict__.update(state)
        if self.stored is None and self.file is not None:
            self.stored = self.file.open()

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _derived={})
        return other

    def with_stored(self, table: pa.Table) -> Self:
        """This catalog with another stored table, such as its own with a column added."""
        other = copy.copy(self)
        other.stored, other.file, other.digest = one_chunk(table), None, None
        return other

    def with_expansions(self, addresses: pa.Array) -> Self:
        """This catalog with other addresses in the lists of `expand_wav`."""
        old = self.array("expand_wav")
        new = pa.ListArray.from_arrays(old.offsets, addresses.cast(pa.string()), mask=old.is_null())
        return self.with_stored(with_column(self.stored, "expand_wav", new))

    def header(self) -> catalog_file.Header:
        """Everything but the table, as a catalog file's header holds it."""
        header = {"kind": self._kind, "root": self.root, "constants": self.constants, "meta": self.meta}
        return {**header, "digest": self.names_digest()}

    def with_kind(self, kind: str) -> Self:
        """The same rows as items of another kind."""
        other = copy.copy(self)
        other._kind = kind
        return other

    def take(self, rows: NDArray[np.integer]) -> Self:
        return self.with_stored(self.stored.take(from_numbers(rows)))

    @property
    def remote(self) -> bool:
        """Whether any row's file is in an object store."""
        return self.memo("remote", lambda: any_remote(self.root, self.array("path")))

    def listed_names(self) -> list[str]:
        """The names of the public columns that are not derived. `error` is always among them."""
        names = [*self.stored.column_names, *self.constants, "error"]
        return [name for name in dict.fromkeys(names) if not name.startswith("_")]

    def column_names(self) -> list[str]:
        """The names of the public columns."""
        names = [*self.listed_names(), *self._aliases()]
        return [name for name in dict.fromkeys(names) if not name.startswith("_")]

    def has(self, name: str) -> bool:
        return name in self.memo("names", lambda: {*self.stored.column_names, *self.column_names(), *self._computed()})

    def shown(self, name: str) -> str:
        """The name under which `array`, `reader` and `numbers` give the column that users see as `name`."""
        return self._aliases().get(name, name)

    def array(self, name: str) -> pa.Array:
        """A column as it is stored; None if it is not."""
        if name == _ITEM_SECONDS:
            return self.memo(name, self._item_seconds)
        if name == _ITEM_FRAMES:
            return self.memo(name, self._count_frames)
        stored_names = self.memo("stored names", lambda: set(self.stored.column_names))
        return self.stored[name].chunk(0) if name in stored_names else None

    def column(self, name: str) -> pa.Array:
        """A whole column as users see it."""
        return self.listed_column(self.shown(name))

    def listed_column(self, name: str) -> pa.Array:
        """A whole column that is stored or constant, with `path` as addresses."""
        array = self.array(name)
        if array is None:
            return pa.repeat(self.constants[name], len(self)) if name != "error" else pa.nulls(len(self), pa.string())
        return prefixed(self.root, array) if name == "path" else array

    def _aliases(self) -> dict[str, str]:
        aliases: dict[str, str] | None = self._derived.get("aliases")
        if aliases is None:
            aliases = {"duration": _ITEM_SECONDS} if self._kind in _TIMED_KINDS else {}
            if has_frame_spans(self) and self.array("num_frames") is not None:
                aliases |= {"num_frames": _ITEM_FRAMES, "file_num_frames": "num_frames"}
                aliases[SOURCE_FRAMES] = "num_frames"  # so that a packer finds it in a source as in a pack
            self._derived["aliases"] = aliases
        return aliases

    def _computed(self) -> list[str]:
        return [name for name in (_ITEM_SECONDS, _ITEM_FRAMES) if name in self._aliases().values()]

    def _item_seconds(self) -> pa.Array:
        """`seconds`, but a span that ends with its file keeps its stated duration, free of floating-point noise."""
        seconds = self.seconds()
        if self.array("duration") is not None:
            stated = self.numbers("duration", np.nan)
            seconds = np.where(stated - seconds < 1e-9, stated, seconds)
        return nullable(seconds)

    def _count_frames(self) -> pa.Array:
        """Where a video's frames were not counted, as in a catalog that an earlier version saved, its rate decides."""
        counted = self.numbers(SPAN_FRAMES, np.nan)
        counts = np.where(np.isnan(counted), np.where(is_picture(self), 1, frame_spans(self)[1]), counted)
        return nullable(np.where(self.errors(), np.nan, counts)).cast(pa.int64())

    def reader(self, name: str) -> Callable[[int], Any]:
        """A fast function from a row to its Python value in a column; None for a null or an absent column."""
        reader: Callable[[int], Any] | None = self._derived.get(("reader", name))
        if reader is None:
            array, constant = self.array(name), self.constants.get(name)
            prefix = self.root if name == "path" else ""
            reader = (lambda _: constant) if array is None else cell_reader(array, prefix)
            self._derived["reader", name] = reader
        return reader

    def numbers(self, name: str, default: float = 0) -> NDArray[Any]:
        """A whole column, read-only, with `default` for nulls. An absent or constant one has a stride of 0."""
        key = (name, isinstance(default, float), default if default == default else None)
        values: NDArray[Any] | None = self._derived.get(key)
        if values is None:
            array = self.array(name)
            if array is None or array.null_count == len(array):
                values = np.broadcast_to(self.constants.get(name, default), len(self))
            else:
                values = (
                    np.where(is_valid(array), to_numbers(array), default) if array.null_count else to_numbers(array)
                )
                values.flags.writeable = False
            self._derived[key] = values
        return values

    def errors(self) -> NDArray[np.bool_]:
        """Which rows could not be probed."""
        array = self.array("error")
        return np.zeros(len(self), bool) if array is None else is_valid(array)

    def absent(self) -> NDArray[np.bool_]:
        """Which rows have no file: an empty cell, or no sidecar. In a second medium they are among `errors`."""
        return self.memo("absent", lambda: self.numbers(ABSENT, 0).astype(bool))

    def seconds(self) -> NDArray[np.float64]:
        """Each row's length: its span's, or else its file's. NaN where that is not known."""

        def compute() -> NDArray[np.float64]:
            whole = file_seconds(self)
            if self.has("num_samples"):
                whole = np.where(
                    np.isnan(whole), self.numbers("num_samples", np.nan) / self.numbers("sample_rate", np.nan), whole
                )
            rest = np.maximum(whole - self.numbers("offset", 0.0), 0.0)
            return np.asarray(np.fmin(rest, self.numbers("duration", np.nan)), np.float64)

        return self.memo("seconds", compute)

    def spans(self, sample_rate: int | None = None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each row's first sample and number of samples, at `sample_rate` or else at its file's own rate.

        Where a manifest gave the length, the file may end a little sooner; `TableItem.span_in` is exact.
        """
        return self.memo(("spans", sample_rate), lambda: self._compute_spans(sample_rate))

    def _compute_spans(self, sample_rate: int | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        own = self.numbers("sample_rate", sample_rate or 0)
        count = self.numbers("num_samples", 0).astype(np.int64, copy=False)
        if sample_rate is not None:
            for rate in np.unique(own if own.strides[0] else own[:1]).tolist():
                if rate not in (sample_rate, 0):
                    count = np.where(own == rate, resampled_length(count, rate, sample_rate), count)
        if self.array("offset") is None and self.array("duration") is None:
            return np.broadcast_to(np.int64(0), len(self)), count
        rate = own if sample_rate is None else sample_rate
        start = np.rint(self.numbers("offset", 0.0) * rate)
        rest = np.where(np.isnan(self.numbers("num_samples", np.nan)), np.nan, np.maximum(count - start, 0))
        length = np.fmin(rest, np.rint(self.numbers("duration", np.nan) * rate))
        return start.astype(np.int64), np.nan_to_num(length).astype(np.int64)

    def names_digest(self) -> str:
        """A digest of the relative names, row ids and spans, which moving the corpus leaves as it is."""
        if self.digest is None:
            # A part of a pack has the digest of the same part of its source.
            prefix = "source_" if self.store.packed else ""
            names = ("path", "row_id", "offset", "duration")
            arrays = {name: self.array(name if name == "row_id" else prefix + name) for name in names}
            parts = [f"{name}:{digest(array)}" for name, array in arrays.items() if array is not None]
            self.digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32]
        return self.digest


def nullable(values: NDArray[np.floating[Any]]) -> pa.Array:
    """Floats as an Arrow array, with nulls for NaN."""
    known = pa.py_buffer(np.packbits(~np.isnan(values), bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(values, np.float64))
    return pa.Array.from_buffers(pa.float64(), len(values), [known, data])

"""Codec tokens with their phones, for VALL-E and its kin."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_flag
from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog.item import Items, TableItem
from avfeed._fill.protocol import Batch, Layout, WholeBatchRecipe
from avfeed._media.npy import read_codes
from avfeed._ops.tokens import CodeSource, fill_codes, fill_phones
from avfeed._pack.store import pack_of
from avfeed._plan.widths import check_pad_to, round_up
from avfeed._storage import local_range, prefetch

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable


@dataclass(frozen=True, kw_only=True)
class CodecTTS(WholeBatchRecipe):
    """Batches of `tokens` [B, T, Q], `token_lengths`, `phones` [B, P] and `phone_lengths`: int64, padded with 0.

    The source is a folder in Amphion's layout, one of its JSON lists, or a pack. `max_tokens` counts codec frames.
    """

    kind: ClassVar[str] = "tokens"

    add_blank: bool = True  # put a 0 before, between and after the phone ids
    min_duration: float | None = 0.5  # seconds; an utterance must be longer than this
    max_duration: float | None = 14.0  # and shorter than this
    pad_to: int | tuple[int, ...] | None = None  # round T up to a multiple, or to one of these widths
    pad_phones_to: int | tuple[int, ...] | None = None  # the same for P

    def __post_init__(self) -> None:
        check_flag("add_blank", self.add_blank)
        for name in ("min_duration", "max_duration"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int | float) and value >= 0):
                raise ValueError(f"{name} must be a number of seconds or None, got {value!r}")
        if self.max_duration is not None and self.max_duration <= (self.min_duration or 0):
            raise ValueError(f"max_duration must be above min_duration, got {self.max_duration}")
        for name in ("pad_to", "pad_phones_to"):
            object.__setattr__(self, name, check_pad_to(getattr(self, name)))

    @staticmethod
    def symbols(catalog: ItemTable) -> list[str]:
        """The symbol of each phone id of a catalog. Its length is the size of the model's phone vocabulary."""
        return list(_corpus(catalog).symbols)

    def select(self, catalog: ItemTable) -> Mapping[str, NDArray[np.bool_]]:
        """Leave out utterances that are too short, too long, or from another codec setting than most."""
        corpus, seconds = _corpus(catalog), catalog.numbers("file_duration", np.nan)
        reasons = {f"not of {corpus.books} codebooks": catalog.numbers("num_codebooks", 0) != corpus.books}
        if self.min_duration is not None:
            reasons[f"{self.min_duration:g} s or shorter"] = seconds <= self.min_duration
        if self.max_duration is not None:
            reasons[f"{self.max_duration:g} s or longer"] = seconds >= self.max_duration
        good = ~catalog.errors()
        return {reason: mask & good for reason, mask in reasons.items()}

    def sizes(self, catalog: ItemTable) -> NDArray[np.integer]:
        """Each row's padded number of frames."""
        return round_up(_corpus(catalog).frames, self.pad_to)

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """The widths are those of the longest row."""
        if isinstance(items, Items):
            corpus, rows = _corpus(items.catalog), items.rows
            frames, phones = max(corpus.frames[rows].tolist()), max(corpus.phones[rows].tolist())
        else:
            corpus, *others = dict.fromkeys(_corpus(item.catalog) for item in items)
            if any((other.books, other.symbols) != (corpus.books, corpus.symbols) for other in others):
                raise ValueError("the sources of one batch need the same number of codebooks and table of phones")
            frames, phones = (max(item[name] for item in items) for name in ("num_frames", "num_phones"))
        phones += 2  # the start and the end
        frames = round_up(frames, self.pad_to)
        phones = round_up(2 * phones + 1 if self.add_blank else phones, self.pad_phones_to)
        return {
            "tokens": ((frames, corpus.books), np.int64),
            "token_lengths": ((), np.int64),
            "phones": ((phones,), np.int64),
            "phone_lengths": ((), np.int64),
        }

    def _fill_batch(self, items: Items, keys: NDArray[np.uint64], batch: Batch) -> Mapping[int, MediaError]:
        corpus, rows, tokens = _corpus(items.catalog), items.rows, batch["tokens"]
        fill_phones(corpus.ids, corpus.offsets, rows, self.add_blank, batch["phones"], batch["phone_lengths"])
        batch["token_lengths"][:] = frames = corpus.frames[rows]
        errors = {}
        for position in fill_codes(corpus.sources(rows), frames, tokens):
            count = int(frames[position])
            try:
                tokens[position, :count] = read_codes(items[position].path, (count, corpus.books))
            except MediaError as error:
                errors[position] = error
        return errors

    def _fetch(self, item: TableItem, key: int) -> None:
        prefetch(item.path)


class _Corpus:
    """A catalog's columns in the form in which each batch needs them."""

    def __init__(self, catalog: ItemTable) -> None:
        if (phones := catalog.array("_phones")) is None:
            raise ManifestError(f"CodecTTS needs tokens and phones, not {catalog.kind}; `avfeed tokenize` makes them")
        self.symbols = catalog.meta["symbols"]
        self.ids, self.offsets = phones.values.to_numpy(), phones.offsets.to_numpy()
        self.frames = catalog.numbers("num_frames", 0).astype(np.int64, copy=False)
        self.phones = catalog.numbers("num_phones", 0)
        books, counts = np.unique(catalog.numbers("num_codebooks", 0)[~catalog.errors()], return_counts=True)
        self.books = int(books[counts.argmax()]) if len(books) else 0
        self._path = catalog.reader("path")
        self._pack = pack_of(catalog) if catalog.store.packed and not catalog.remote else None
        self._in_folder = not catalog.store.packed and os.path.isdir(catalog.root)
        self._places = [catalog.numbers(name, 0).data for name in ("_shard", "_tokens_start", "_tokens_size")]

    def sources(self, rows: NDArray[np.int64]) -> list[CodeSource]:
        """Where C finds each row's file. Empty bytes leave a row to storage."""
        if self._in_folder:
            return [(self._path(row), 0, -1) for row in rows.tolist()]
        if self._pack is None:
            return [local_range(self._path(row)) or b"" for row in rows.tolist()]
        views, (shard, start, size) = self._pack.views, self._places
        return [views[shard[row]][(first := start[row]) : first + size[row]] for row in rows.tolist()]


def _corpus(catalog: ItemTable) -> _Corpus:
    return catalog.memo("codec_tts", lambda: _Corpus(catalog))

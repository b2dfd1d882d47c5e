"""Fills a batch with codec tokens and their phones. A batch's token files are read in one native call."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog.table import Table
from avfeed._fill.media import Media
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import ALL_ROWS, Part
from avfeed._fill.protocol import Allocate, Batch
from avfeed._media.npy import read_codes
from avfeed._ops.tokens import CodeSource, PackedCodes, fill_codes, fill_phones
from avfeed._pack.store import pack_of
from avfeed._plan.widths import PadTo, round_up
from avfeed._storage import local_range, prefetch
from avfeed._storage.gathering import gathered


class TokenCorpus:
    """A catalog's columns in the form in which each batch needs them."""

    def __init__(self, table: Table) -> None:
        self.symbols = phone_symbols(table)
        phones = table.array("_phones")
        self.ids, self.offsets = phones.values.to_numpy(), phones.offsets.to_numpy()
        self.frames = table.numbers("num_frames", 0).astype(np.int64, copy=False)
        codebooks, counts = np.unique(table.numbers("num_codebooks", 0)[~table.errors()], return_counts=True)
        self.codebooks = int(codebooks[counts.argmax()]) if len(codebooks) else 0
        self._path = table.reader("path")
        self._pack = pack_of(table) if table.store.packed and not table.remote else None
        self._in_folder = not table.store.packed and os.path.isdir(table.root)
        places = ("_shard", "_tokens_start", "_tokens_size") if self._pack else ()
        self._places = [np.ascontiguousarray(table.numbers(name, 0), np.int64) for name in places]
        # A memoryview gives a few Python numbers several times faster than an array does.
        self._frames, self._phones = self.frames.data, table.numbers("num_phones", 0).data

    def longest(self, rows: list[int]) -> tuple[int, int]:
        """The most frames and the most phones among these rows."""
        return max(map(self._frames.__getitem__, rows)), max(map(self._phones.__getitem__, rows))

    def sources(self, rows: NDArray[np.int64]) -> list[CodeSource] | PackedCodes:
        """Where the kernel finds each row's file. Empty bytes leave a row to the Python reader."""
        if self._in_folder:
            return [(self._path(row), 0, -1) for row in rows.tolist()]
        if held := gathered():
            return [held.get(self._path(row), (b"",))[0] for row in rows.tolist()]
        if self._pack is None:
            return [local_range(self._path(row)) or b"" for row in rows.tolist()]
        shards, starts, sizes = self._places
        return self._pack.maps, shards, starts, sizes, rows


def token_corpus(media: Media) -> TokenCorpus:
    return media.memo("tokens", lambda: TokenCorpus(media.table))


def phone_symbols(table: Table) -> list[str]:
    """The symbol of each phone id."""
    if table.array("_phones") is None:
        raise ManifestError(f"CodecTTS needs tokens and phones, not {table.kind}; `avfeed tokenize` makes them")
    return list(table.meta["symbols"])


@dataclass(frozen=True, eq=False, kw_only=True)
class TokenOutput(Output):
    """int64 [T, Q], and `token_lengths`, `phones` [P] and `phone_lengths`. It takes whole items, and no read."""

    add_blank: bool
    pad_to: PadTo
    pad_phones_to: PadTo
    ragged: bool = False

    def layout(self, groups: Groups, compact: bool) -> Slots:
        first = token_corpus(groups[0][0])
        frames, phones = first.longest(groups[0][1].tolist())
        for media, rows in groups[1:]:
            corpus = token_corpus(media)
            if (corpus.codebooks, corpus.symbols) != (first.codebooks, first.symbols):
                raise ValueError("the sources of one batch need the same number of codebooks and table of phones")
            frames, phones = map(max, (frames, phones), corpus.longest(rows.tolist()))
        phones += 2  # the start and the end
        return {
            self.name: ((round_up(frames, self.pad_to), first.codebooks), np.int64),
            "token_lengths": ((), np.int64),
            "phones": ((round_up(2 * phones + 1 if self.add_blank else phones, self.pad_phones_to),), np.int64),
            "phone_lengths": ((), np.int64),
        }

    def fill(self, part: Part, read: None) -> None:
        corpus, rows, batch = token_corpus(part.media), part.rows, part.batch
        if part.at is not ALL_ROWS:
            batch = {key: batch[key][part.at] for key in (self.name, "token_lengths", "phones", "phone_lengths")}
        fill_phones(corpus.ids, corpus.offsets, rows, self.add_blank, batch["phones"], batch["phone_lengths"])
        tokens, frames = batch[self.name], corpus.frames[rows]
        batch["token_lengths"][:] = frames
        for position in fill_codes(corpus.sources(rows), frames, tokens):
            count = int(frames[position])
            try:
                tokens[position, :count] = read_codes(part.item(position).path, (count, corpus.codebooks))
            except MediaError as error:
                part.errors[position] = error

    def prefetch(self, part: Part, read: None) -> None:
        prefetch(part.item().path)

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:
        if self.ragged:
            for name, lengths in (self.name, "token_lengths"), ("phones", "phone_lengths"):
                batch[name] = [row[:length] for row, length in zip(batch[name], batch[lengths].tolist(), strict=True)]

    def padding(self, batch: Batch) -> tuple[int, int]:
        lengths = batch["token_lengths"].tolist()
        return sum(lengths), len(lengths) * batch[self.name].shape[1]

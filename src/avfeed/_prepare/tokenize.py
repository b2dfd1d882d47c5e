"""`avfeed.tokenize`: speech and its text become codec tokens and phones, in Amphion's layout.

Beside that layout lies `tokenize.json`, which says how the folder was made. A split's list is written last.
"""

import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from avfeed._base.errors import ManifestError, MediaError, require, warn
from avfeed._base.parallel import map_chunks
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._catalog.kinds import FACTS
from avfeed._media.npy import array_bytes
from avfeed._prepare import destination
from avfeed._prepare.chunks import Chunk, commonest, cut, left_out_lines
from avfeed._prepare.codec import DEFAULT_MODEL, Encodec
from avfeed._prepare.destination import (
    Journal,
    destination_folder,
    files_in,
    read_json,
    refuse_inside,
    refuse_other_job,
    source_digest,
    writing_to,
)
from avfeed._prepare.espeak import Espeak
from avfeed._scan.manifests.amphion import PHONE_FOLDER, SYMBOLS, TOKEN_FOLDER
from avfeed._scan.options import Labels
from avfeed._scan.phones import read_symbols, symbols_bytes
from avfeed._scan.scan import scan_table
from avfeed._storage import Address, absolute, exists, is_folder, join, write_bytes

_MARKER = "tokenize.json"
_LONGEST_SECONDS = 600  # A clip is encoded in one piece, so memory grows with its length.
_WRITERS = 16  # Each small file waits for a disk or a server, and a cluster makes many a second.
_RECORD = pa.schema({"seconds": pa.float64(), "symbols": pa.string(), "error": pa.string()})

Phonemize = Callable[[str], Sequence[str]]


@dataclass(frozen=True)
class TokenizeReport:
    """What `avfeed.tokenize` made."""

    path: str  # the split's list, which is a source for `CodecTTS`
    items: int
    hours: float
    symbols: int  # distinct phones in the folder's table
    seconds: float
    resumed: int  # items that an earlier run had already dealt with
    left_out: tuple[tuple[str, str], ...] = field(repr=False)  # each item's path, and the reason

    def __str__(self) -> str:
        earlier = f" ({self.resumed:,} done by an earlier run)" if self.resumed else ""
        first = f"{self.path}: {self.items:,} utterances, {self.hours:.2f} h, {self.symbols} distinct phones"
        return "\n".join([f"{first}, {self.seconds:.1f} s{earlier}", *left_out_lines(self.left_out)])


def tokenize(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    phonemize: Phonemize | None = None,
    language: str = "en-us",
    bandwidth: float = 6.0,
    device: str = "cpu",
    split: str = "train",
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> TokenizeReport:
    """Write the codec tokens and phones of each item of `source`, which needs a `text` column, into `dest`.

    `model` is an EnCodec's name on the Hugging Face Hub, or its folder. `phonemize(text)` gives a list of phones, in
    place of espeak-ng's for `language`. Splits of one corpus go into one folder, so that they share a table of phones.
    After an interruption, the same call goes on where it stopped. From `root` on, the arguments are as for `scan`.
    """
    started, dest = time.monotonic(), destination_folder(dest)
    if not re.fullmatch(r"\w[\w-]*", split) or split == "tokenize":
        raise ValueError(f"split must be a plain name, such as 'train' or 'test'; got {split!r}")
    refuse_inside(dest, source)
    reading: dict[str, Any] = {"root": root, "format": format, "names": names, "labels": labels, "spans": spans}
    catalog = scan_table(source, kind="audio", rename=rename, ray=ray, **reading)
    refuse_inside(dest, None, catalog)
    if not catalog.has("text"):
        raise ManifestError(
            f"tokenising needs each item's text, and the source has only {catalog.column_names()}; "
            "give a manifest with a 'text' column, or name one with rename={'column': 'text'} or --rename column=text"
        )
    codec = Encodec(absolute(model) if os.path.isdir(model) else os.fspath(model), float(bandwidth), device)
    phones = f"espeak {language}" if phonemize is None else getattr(phonemize, "__name__", type(phonemize).__name__)
    phonemize = phonemize or Espeak(language)
    if isinstance(phonemize, Espeak):
        phonemize("")  # A missing espeak or an unknown language is said before anything is written.
    how = {"format": "avfeed-tokens", "version": 1, "weights": codec.digest(), "bandwidth": bandwidth, "phones": phones}
    job = {"source_digest": source_digest(catalog)}
    journal, listing = Journal(join(dest, f"unfinished-{split}")), join(dest, f"{split}.json")
    with writing_to(dest, "tokenize"):
        marker, resumed = _claim(dest, how), len(catalog)
        if split not in marker["splits"]:
            if exists(listing) and not journal.started():
                raise ValueError(f"{listing} was not written by `avfeed tokenize`; choose another split")
            tables = [table for table, _ in journal.open(dest, {"format": how["format"], **job})]
            resumed = sum(map(len, tables))
            tables += _run(dest, split, journal, catalog, resumed, partial(_tokenize_piece, codec, phonemize), ray)
            marker["splits"][split] = {**job, **_finish(dest, split, journal, catalog, pa.concat_tables(tables))}
            write_bytes(join(dest, _MARKER), json.dumps(marker, indent=1).encode())
        refuse_other_job(listing, made := marker["splits"][split], job)
        journal.remove()
    left_out = tuple((catalog[row].path, reason) for row, reason in made["left_out"])
    symbols, items = len(read_symbols(join(dest, SYMBOLS))) - 1, len(catalog) - len(left_out)
    return TokenizeReport(listing, items, made["hours"], symbols, time.monotonic() - started, resumed, left_out)


def _claim(dest: str, how: dict[str, Any]) -> dict[str, Any]:
    marker = read_json(join(dest, _MARKER))
    ours = marker.get("format") == how["format"]
    if not ours and (present := files_in(dest)):
        raise ValueError(f"{dest} holds other files, such as {next(iter(present))!r}; choose a new folder")
    if not ours or not (marker["splits"] or is_folder(join(dest, TOKEN_FOLDER))):
        marker = {**how, "splits": {}}
        write_bytes(join(dest, _MARKER), json.dumps(marker, indent=1).encode())
    refuse_other_job(dest, marker, how)
    return marker


@dataclass(frozen=True)
class _Utterance:
    row_id: int
    codes: bytes = b""
    phones: Sequence[str] = ()
    seconds: float = 0.0
    error: str | None = None


def _run(
    dest: str,
    split: str,
    journal: Journal,
    catalog: ItemTable,
    done: int,
    work: Callable[[Chunk], list[_Utterance]],
    ray: bool | str,
) -> list[pa.Table]:
    """Write the files of the rows from `done` on, and return what the journal now says of them."""
    tables, pending, recorded = [], [], time.monotonic()
    chunks, total = cut(catalog, np.arange(done, len(catalog)), 4), len(catalog) - done
    # The model has threads of its own. A second worker reads and phonemizes meanwhile.
    found = map_chunks(work, chunks, ray=ray, workers=None if ray else 2, description="Tokenising", total=total)
    writes: list[Future[None]] = []
    with ThreadPoolExecutor(_WRITERS) as pool:
        for count, utterances in enumerate(found, 1):
            for each in utterances:
                if each.error is None:
                    writes.append(pool.submit(_write, dest, _uid(split, each.row_id), each))
                pending.append({"seconds": each.seconds, "symbols": " ".join(set(each.phones)), "error": each.error})
            due = count == len(chunks) or time.monotonic() - recorded > destination.CHECKPOINT_SECONDS
            while len(writes) > (0 if due else _WRITERS):
                writes.pop(0).result()
            if due:
                tables.append(pa.Table.from_pylist(pending, _RECORD))
                journal.append(tables[-1], {})
                pending, recorded = [], time.monotonic()
    return tables


def _write(dest: str, uid: str, utterance: _Utterance) -> None:
    write_bytes(join(dest, f"{TOKEN_FOLDER}/{uid}.npy"), utterance.codes)
    write_bytes(join(dest, f"{PHONE_FOLDER}/{uid}.phone"), " ".join(utterance.phones).encode())


def _tokenize_piece(codec: Encodec, phonemize: Phonemize, chunk: Chunk) -> list[_Utterance]:
    utterances = []
    for item in chunk.catalog.batch(np.arange(len(chunk))):
        try:
            utterances.append(_tokenize(codec, phonemize, item))
        except MediaError as error:
            utterances.append(_Utterance(item["row_id"], error=error.cause))
    return utterances


def _tokenize(codec: Encodec, phonemize: Phonemize, item: TableItem) -> _Utterance:
    if (error := item.get("error")) is not None:
        raise MediaError(item.path, error)
    if not (text := str(item.get("text", ""))).strip():
        raise MediaError(item.path, "it has no text")
    given = phonemize(text)
    phones = list(given)
    if isinstance(given, str) or not all(isinstance(phone, str) and phone.split() == [phone] for phone in phones):
        raise ValueError(
            f"phonemize must return a list of phones, none empty or with a space in it; got {given!r:.200}"
        )
    if not phones:
        raise MediaError(item.path, f"its text gives no phones: {text!r:.80}")
    rate = codec.sample_rate
    wave = item.read_audio(stop=_LONGEST_SECONDS + 1, sample_rate=rate).samples.mean(axis=0)
    if not len(wave) or not np.isfinite(wave).all():
        raise MediaError(item.path, "its sound is empty, or holds NaN or infinity")
    if len(wave) > _LONGEST_SECONDS * rate:
        raise MediaError(item.path, f"it is over {_LONGEST_SECONDS} s long; list its utterances by offset and duration")
    [(codes, _)] = codec.encode(require("torch", "tts").from_numpy(wave)[None, None])
    return _Utterance(item["row_id"], array_bytes(codes[0].numpy().T), phones, len(wave) / rate)


def _finish(dest: str, split: str, journal: Journal, catalog: ItemTable, done: pa.Table) -> dict[str, Any]:
    """Write the table of phones and then the split's list, and return what the marker keeps of the split."""
    errors, seconds = done["error"].to_pylist(), done["seconds"].to_pylist()
    if all(error is not None for error in errors):
        journal.remove()
        raise ManifestError(f"nothing to tokenise among {len(errors)} items: {commonest(errors)}")
    table = join(dest, SYMBOLS)
    before = read_symbols(table) if exists(table) else set()
    symbols = {symbol for line in done["symbols"].to_pylist() for symbol in line.split()}
    if before and (new := sorted(symbols - before)):
        warn(f"{table} gains the phones {new}, which changes the ids of others: a model trained on it no longer fits")
    write_bytes(table, symbols_bytes(before | symbols))
    dataset, own = dest.rpartition("/")[2], _own_columns(catalog)
    entries = (
        {
            **{name: item[name] for name in own},
            "Dataset": dataset,
            "Uid": _uid(split, item["row_id"]),
            "Path": item.path,
            "Text": str(item["text"]),
            "Duration": seconds[item.index],
        }
        for item in catalog.batch(np.flatnonzero([error is None for error in errors]))
    )
    lines = ",\n".join(json.dumps(entry, ensure_ascii=False, default=str) for entry in entries)
    write_bytes(join(dest, f"{split}.json"), f"[\n{lines}\n]\n".encode())
    left_out = [(row, error) for row, error in enumerate(errors) if error is not None]
    return {"hours": sum(seconds) / 3600, "left_out": left_out}


def _own_columns(catalog: ItemTable) -> list[str]:
    """The manifest's further columns, such as the speaker."""
    return [
        name for name in catalog.column_names() if name not in ("row_id", "path", "text", "offset", "duration", *FACTS)
    ]


def _uid(split: str, row_id: int) -> str:
    return f"{split}_{row_id:09d}"

"""`avfeed.tokenize`: converts speech and its text to codec tokens and phones, in Amphion's folder layout.

The folder also holds `tokenize.json`, which records how it was made. A split's manifest is written last.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from avfeed._base.errors import ManifestError, MediaError, printable, require, warn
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
from avfeed._prepare.losses import LossLimit, Mask, check_failure_share, counts_if_known, free_rows, loss_record, only
from avfeed._scan.manifests.amphion import PHONE_FOLDER, SYMBOLS, TOKEN_FOLDER
from avfeed._scan.options import Labels
from avfeed._scan.phones import read_symbols, symbols_bytes
from avfeed._scan.scan import scan_table
from avfeed._storage import Address, absolute, exists, is_folder, join, read_bytes, write_bytes
from avfeed._storage.failures import refuse_shortage

_MARKER = "tokenize.json"
_LONGEST_SECONDS = 600  # A clip is encoded in one piece, so memory grows with its length.
_WRITERS = 16  # Each small file waits for a disk or a server, and a cluster makes many a second.
_FORMAT = "avfeed-tokens"
_RECORD = pa.schema({"row": pa.int64(), "seconds": pa.float64(), "symbols": pa.string(), "error": pa.string()})

Phonemize = Callable[[str], Sequence[str]]


@dataclass(frozen=True)
class TokenizeReport:
    """The result of [`tokenize`][avfeed.tokenize]. Print it for a summary.

    Attributes:
        path: The split's manifest, which is a source for `CodecTTS`.
        items: The number of utterances in the split.
        hours: Their total duration.
        symbols: The number of distinct phones in the folder's phone table.
        seconds: How long this call took.
        resumed: The number of items that an earlier run had already processed.
        left_out: A `(path, reason)` pair for each skipped item.
    """

    path: str
    items: int
    hours: float
    symbols: int
    seconds: float
    resumed: int
    left_out: tuple[tuple[str, str], ...] = field(repr=False)

    def __str__(self) -> str:
        earlier = f" ({self.resumed:,} done by an earlier run)" if self.resumed else ""
        first = f"{printable(self.path)}: {self.items:,} utterances, {self.hours:.2f} h, {self.symbols} distinct phones"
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
    max_failure_share: float | None = None,
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> TokenizeReport:
    """Convert speech and its text to the codec tokens and phones that the `CodecTTS` recipe loads.

    This needs the `tts` extra and, unless you pass `phonemize`, the `espeak-ng` program. Calling `tokenize` again
    with the same arguments resumes an interrupted run, and retries the items that were skipped.

    Args:
        source: Anything that [`scan`][avfeed.scan] accepts. It must have a `text` column.
        dest: The output folder or URL. Write all splits of a corpus to one folder, so that they share a phone table.
        model: A mono EnCodec model, loaded with transformers: a name on the Hugging Face Hub, or a folder.
        phonemize: A function that replaces espeak-ng. It takes the text as written and returns a list of phones. Two
            threads may call it at once.
        language: The espeak-ng language. Its phones have no stress marks, keep punctuation, and have `_` between
            words. Curly double quotes become `"`, as in Amphion.
        bandwidth: The codec's bit rate in kbit/s. 6 gives 8 codebooks.
        device: The torch device that runs the codec. On CUDA, TF32 is turned off during encoding, but other rounding
            may still make a rare token differ from the CPU's. This has not been run on a GPU.
        split: The name of the split. Its manifest is written to `<split>.json`.
        max_failure_share: Stop if more than this fraction of the items cannot be read, as in [`pack`][avfeed.pack].
            Items with no text or no phones, and items longer than ten minutes, are skipped and do not count.
        root: The folder or URL that relative paths start from, as in [`scan`][avfeed.scan].
        format: The manifest format or corpus layout, as in `scan`.
        names: The column names of a manifest that has no header, as in `scan`.
        labels: How to derive class labels from folder names, as in `scan`.
        spans: Whether to cut items to their start and end columns, as in `scan`.
        rename: New names for manifest columns, as in `scan`.
        ray: Encode on a Ray cluster: `True`, or the cluster's address. With `device="cuda"`, each Ray task requests
            one GPU, and the calling process needs none.

    Returns:
        A report with the path of the split's manifest and the skipped items.

    Raises:
        ManifestError: The source has no `text` column, or too many items cannot be read.
        ValueError: `dest` holds other files, or was made from another source or with other options.
    """
    started, dest = time.monotonic(), destination_folder(dest)
    if not re.fullmatch(r"\w[\w-]*", split) or split == "tokenize":
        raise ValueError(f"split must be a plain name, such as 'train' or 'test'; got {split!r}")
    check_failure_share(max_failure_share)
    refuse_inside(dest, source)
    reading: dict[str, Any] = {"root": root, "format": format, "names": names, "labels": labels, "spans": spans}
    catalog = scan_table(source, kind="audio", rename=rename, ray=ray, **reading)
    refuse_inside(dest, None, catalog)
    if not catalog.has("text"):
        raise ManifestError(
            f"tokenising needs each item's text, and the source has only {catalog.column_names()}; "
            "give a manifest with a 'text' column, or name one with rename={'column': 'text'} or --rename column=text"
        )
    if ray and device.startswith("cuda"):
        device = "cuda"  # Ray shows each worker only the GPU that it was given.
    codec = Encodec(absolute(model) if os.path.isdir(model) else os.fspath(model), float(bandwidth), device)
    phones = f"espeak {language}" if phonemize is None else getattr(phonemize, "__name__", type(phonemize).__name__)
    phonemize = phonemize or Espeak(language)
    if isinstance(phonemize, Espeak):
        phonemize("")  # A missing espeak or an unknown language is said before anything is written.
    weights = (replace(codec, device="cpu") if ray else codec).digest()  # A cluster's driver need not have a GPU.
    how = {"format": _FORMAT, "version": 1, "weights": weights, "bandwidth": bandwidth, "phones": phones}
    journal, listing = Journal(join(dest, f"unfinished-{split}")), join(dest, f"{split}.json")
    limit = LossLimit("tokenize", catalog, len(catalog), max_failure_share)
    if not catalog.errors().all() and not catalog.store.packed:
        error = catalog.reader("error")
        known = {row: error(row) for row in np.flatnonzero(catalog.errors()).tolist()}
        limit.enforce({row: cause for row, cause in known.items() if counts_if_known(cause, max_failure_share)})
    with writing_to(dest, "tokenize"):
        marker = _claim(dest, how)
        made = marker["splits"].get(split)
        digest = source_digest(catalog)
        progress = _earlier_work(dest, split, made, journal, catalog, digest)
        tried_before, done_before = progress.tried.copy(), progress.done.copy()
        _run(dest, split, journal, progress, limit, _tokenized(catalog, ~done_before, codec, phonemize, ray))
        newly_done = progress.done & ~done_before
        resumed = int((tried_before & ~newly_done).sum())
        if made is None or progress.errors != dict(made["left_out"]):
            made = marker["splits"][split] = _finish(dest, split, journal, catalog, digest, progress)
            write_bytes(join(dest, _MARKER), json.dumps(marker, indent=1).encode())
        journal.remove()
    left_out = tuple((catalog[row].path, reason) for row, reason in made["left_out"])
    symbols = len(read_symbols(join(dest, SYMBOLS))) - 1
    items = len(catalog) - len(left_out)
    return TokenizeReport(listing, items, made["hours"], symbols, time.monotonic() - started, resumed, left_out)


def _claim(dest: str, how: dict[str, Any]) -> dict[str, Any]:
    """Return the folder's `tokenize.json`, creating it if needed. Raise if the folder belongs to a different job."""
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
    row: int
    row_id: int
    codes: bytes = b""
    phones: Sequence[str] = ()
    seconds: float = 0.0
    error: str | None = None
    is_lost: bool = False  # Its audio could not be read.


class _Unsuitable(MediaError):
    """An item that is skipped because of its text or its length. It does not count as a failure."""


class _Progress:
    """What is known of each row of a split."""

    def __init__(self, count: int) -> None:
        self.tried, self.done = np.zeros(count, bool), np.zeros(count, bool)
        self.seconds = [0.0] * count
        self.errors: dict[int, str] = {}
        self.symbols: set[str] = set()

    def note(self, row: int, seconds: float, symbols: str, error: str | None) -> None:
        self.tried[row], self.done[row], self.seconds[row] = True, error is None, seconds
        self.symbols.update(symbols.split())
        if error is None:
            self.errors.pop(row, None)
        else:
            self.errors[row] = error


def _earlier_work(
    dest: str, split: str, made: dict[str, Any] | None, journal: Journal, catalog: ItemTable, digest: str
) -> _Progress:
    """Collect the progress of earlier runs from the finished split and the journal."""
    progress, listing = _Progress(len(catalog)), join(dest, f"{split}.json")
    if made is not None:
        _refuse_other_source(listing, made, digest, catalog)
        errors, row_id = dict(made["left_out"]), catalog.reader("row_id")
        seconds = {entry["Uid"]: entry["Duration"] for entry in json.loads(read_bytes(listing))} if errors else {}
        for row in range(len(catalog)):
            progress.note(row, seconds.get(_uid(split, row_id(row)), 0.0), "", errors.get(row))
    elif exists(listing) and not journal.started():
        raise ValueError(f"{listing} was not written by `avfeed tokenize`; choose another split")
    records = journal.records()
    if records:
        _refuse_other_source(dest, journal.job(), digest, catalog)
    journal.keep(len(records))
    rows = (row for table, _ in records for row in table.to_pylist())
    for number, noted in enumerate(rows):
        progress.note(**{"row": number, **noted})  # Older journals have the rows in order, without their numbers.
    journal.defer({"format": _FORMAT, **_identity(catalog, digest, catalog.errors())})
    if made is None:
        journal.start()
    return progress


def _refuse_other_source(place: str, stated: dict[str, Any], digest: str, catalog: ItemTable) -> None:
    """Raise unless the source is the one in `stated`. It may differ in the rows that could not be read then."""
    if stated.get("source_digest") != digest and free_rows(stated, len(catalog), partial(_digest_of, catalog)) is None:
        refuse_other_job(place, stated, {"source_digest": digest})


def _identity(catalog: ItemTable, digest: str, lost: Mask) -> dict[str, Any]:
    return {"source_digest": digest, **loss_record(lost, partial(_digest_of, catalog))}


def _digest_of(catalog: ItemTable, rows: Mask) -> str:
    return source_digest(only(catalog, rows))


def _tokenized(
    catalog: ItemTable, rows: Mask, codec: Encodec, phonemize: Phonemize, ray: bool | str
) -> Iterator[list[_Utterance]]:
    return map_chunks(
        partial(_tokenize_piece, codec, phonemize),
        cut(catalog, np.flatnonzero(rows), 4),
        ray=ray,
        workers=None if ray else 2,  # The model has threads of its own. A second worker reads and phonemizes meanwhile.
        gpus=int(codec.device.startswith("cuda")),
        description="Tokenising",
        total=int(rows.sum()),
    )


def _run(
    dest: str, split: str, journal: Journal, progress: _Progress, limit: LossLimit, found: Iterable[list[_Utterance]]
) -> None:
    """Write each utterance's files, and record the new results in `progress` and the journal."""
    pending: list[dict[str, Any]] = []
    writes: list[Future[None]] = []
    lost: dict[int, str] = {}
    is_known = limit.catalog.errors()

    def record() -> float:
        while writes:
            writes.pop().result()
        if pending:
            journal.append(pa.Table.from_pylist(pending, _RECORD), {})
            pending.clear()
        return time.monotonic()

    recorded = time.monotonic()
    with ThreadPoolExecutor(_WRITERS) as pool:
        for utterances in found:
            for each in utterances:
                if each.error is None:
                    writes.append(pool.submit(_write, dest, _uid(split, each.row_id), each))
                elif each.is_lost and (not is_known[each.row] or counts_if_known(each.error, limit.share)):
                    lost[each.row] = each.error
                if each.error is None or each.error != progress.errors.get(each.row):
                    symbols = " ".join(set(each.phones))
                    pending.append({"row": each.row, "seconds": each.seconds, "symbols": symbols, "error": each.error})
                    progress.note(**pending[-1])
            while len(writes) > _WRITERS:
                writes.pop(0).result()
            if limit.is_passed(lost):
                break
            if time.monotonic() - recorded > destination.CHECKPOINT_SECONDS:
                recorded = record()
        record()
    if progress.done.any() or not progress.tried.all():  # Nothing to tokenise has an error of its own.
        limit.enforce(lost)


def _write(dest: str, uid: str, utterance: _Utterance) -> None:
    write_bytes(join(dest, f"{TOKEN_FOLDER}/{uid}.npy"), utterance.codes)
    write_bytes(join(dest, f"{PHONE_FOLDER}/{uid}.phone"), " ".join(utterance.phones).encode())


def _tokenize_piece(codec: Encodec, phonemize: Phonemize, chunk: Chunk) -> list[_Utterance]:
    utterances = []
    for row, item in zip(chunk.rows.tolist(), chunk.catalog.batch(np.arange(len(chunk))), strict=True):
        try:
            utterances.append(_tokenize(codec, phonemize, row, item))
        except MediaError as error:
            refuse_shortage(error)
            is_lost = not isinstance(error, _Unsuitable)
            utterances.append(_Utterance(row, item["row_id"], error=error.cause, is_lost=is_lost))
    return utterances


def _tokenize(codec: Encodec, phonemize: Phonemize, row: int, item: TableItem) -> _Utterance:
    if (error := item.get("error")) is not None:
        raise (_Unsuitable if item.catalog.store.packed else MediaError)(item.path, error)
    if not (text := str(item.get("text", ""))).strip():
        raise _Unsuitable(item.path, "it has no text")
    given = phonemize(text)
    phones = list(given)
    if isinstance(given, str) or not all(isinstance(phone, str) and phone.split() == [phone] for phone in phones):
        raise ValueError(
            f"phonemize must return a list of phones, none empty or with a space in it; got {given!r:.200}"
        )
    if not phones:
        raise _Unsuitable(item.path, f"its text gives no phones: {text!r:.80}")
    rate = codec.sample_rate
    wave = item.read_audio(stop=_LONGEST_SECONDS + 1, sample_rate=rate).samples.mean(axis=0)
    if not len(wave) or not np.isfinite(wave).all():
        raise MediaError(item.path, "its audio is empty, or holds NaN or infinity")
    if len(wave) > _LONGEST_SECONDS * rate:
        raise _Unsuitable(
            item.path, f"it is over {_LONGEST_SECONDS} s long; list its utterances by offset and duration"
        )
    [(codes, _)] = codec.encode(require("torch", "tts").from_numpy(wave)[None, None])
    return _Utterance(row, item["row_id"], array_bytes(codes[0].numpy().T), phones, len(wave) / rate)


def _finish(
    dest: str, split: str, journal: Journal, catalog: ItemTable, digest: str, progress: _Progress
) -> dict[str, Any]:
    """Write the phone table and then the split's manifest. Return the split's entry for `tokenize.json`."""
    errors, seconds, symbols = progress.errors, progress.seconds, progress.symbols
    if not progress.done.any():
        journal.remove()
        raise ManifestError(f"nothing to tokenise among {len(errors)} items: {commonest(errors.values())}")
    table = join(dest, SYMBOLS)
    before = read_symbols(table) if exists(table) else set()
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
        for item in catalog.batch(np.flatnonzero(progress.done))
    )
    lines = ",\n".join(json.dumps(entry, ensure_ascii=False, default=str) for entry in entries)
    write_bytes(join(dest, f"{split}.json"), f"[\n{lines}\n]\n".encode())
    identity = _identity(catalog, digest, ~progress.done)
    return {**identity, "hours": sum(seconds) / 3600, "left_out": sorted(errors.items())}


def _own_columns(catalog: ItemTable) -> list[str]:
    """The manifest's further columns, such as the speaker."""
    return [
        name for name in catalog.column_names() if name not in ("row_id", "path", "text", "offset", "duration", *FACTS)
    ]


def _uid(split: str, row_id: int) -> str:
    return f"{split}_{row_id:09d}"

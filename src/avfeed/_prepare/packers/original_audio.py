"""Packs audio files as their own bytes, so a pack serves any rate and any choice of channels."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_sizes import timed_bytes
from avfeed._catalog.item import TableItem
from avfeed._catalog.kinds import MEDIA_SUFFIXES
from avfeed._catalog.listing import TOLERANCE
from avfeed._catalog.row_audio import file_of
from avfeed._catalog.table import ASSUMED_RATE, SPEED
from avfeed._media.audio.reader import AudioReader
from avfeed._pack.audio import DECODED, MAX_BYTES, PART
from avfeed._prepare.packers.audio import AudioPacker, SourceAudioPacker, decoding_work
from avfeed._prepare.packers.clip_encoders import FlacEncoder
from avfeed._prepare.packers.packer import Packed, Packer, too_long
from avfeed._storage import open_blob
from avfeed._waves.decoding import finite
from avfeed._waves.reader import WaveReader

# What a row says of its file. It stays as it is, so that the same samples are read and the same faults are tolerated.
_LISTING = (
    *("file_duration", "num_samples", "sample_rate", "audio_codec", "bits", "offset", "duration"),
    *(SPEED, ASSUMED_RATE, "_source_channels"),
)
_COMMON_RATES = (16000, 24000, 48000, 44100, 22050, 8000, 32000)
_MAX_BYTES_PER_SAMPLE, _MAX_TAG_BYTES = 8, 1 << 20  # No audio file is larger, so the rest of such a file is video.
_CHUNK = 1 << 21  # samples


class OriginalAudioPacker(Packer):
    """Copies each file. A row that is a span of its file, or joins several files, is decoded and stored losslessly."""

    def __init__(self, catalog: ItemTable, readers: Sequence[WaveReader]) -> None:
        exact = FlacEncoder(rounds=False)
        self._spans = SourceAudioPacker([reader.sample_rate for reader in readers], exact, _COMMON_RATES)
        self._joins = next((AudioPacker(catalog, reader, exact) for reader in readers if reader.joined), None)
        channel = catalog.store.settings.get("channel", "all")  # A pack that is packed again has made its choice.
        self.settings = {**self._spans.settings, "channel": channel, "joined": self._joins is not None}

    def estimate(self, catalog: ItemTable) -> int:
        is_span = _are_spans(catalog)
        decoded = self._spans.estimate(catalog.filter(is_span)) if is_span.any() else 0
        return decoded + (0 if is_span.all() else timed_bytes(catalog.filter(~is_span)))

    def work(self, catalog: ItemTable) -> float:
        return decoding_work(catalog)

    def pack(self, item: TableItem) -> Packed:
        decoder: Packer | None = self._joins if item.get("expand_wav") else None
        joined: dict[str, Any] = {"expand_wav": []} if self._joins and "expand_wav" in item else {}
        if decoder is None:
            with item.open_audio() as reader:
                if (data := _own_bytes(item, reader)) is not None:
                    return {PART: (_suffix(item.path, reader), data)}, _listing(item, file_of(reader)) | joined
        parts, columns = (decoder or self._spans).pack(item)
        duration = {} if item.stated("duration") is None else {"duration": item.stated("duration")}
        return parts, {**duration, **columns, **joined, DECODED: 1}


def _are_spans(catalog: ItemTable) -> NDArray[np.bool_]:
    """Which rows are known or likely to be spans of a longer recording."""
    if catalog.store.packed or catalog.array("offset") is None:
        return np.zeros(len(catalog), bool)
    is_whole = catalog.numbers("file_duration", np.nan) - catalog.seconds() <= TOLERANCE
    return np.asarray(~np.isnan(catalog.numbers("offset", np.nan)) & ~is_whole)


def _own_bytes(item: TableItem, reader: AudioReader) -> bytes | None:
    """The row's file, or None if most of its bytes are not the row's audio."""
    unused = reader.num_samples - item.span_in(reader)[1]
    is_span = unused > min(TOLERANCE * reader.sample_rate, reader.num_samples / 2)
    if is_span and item.stated("offset") is not None and not item.catalog.store.packed:
        return None
    file = file_of(reader)
    with open_blob(item.path) as blob:
        if blob.size > _MAX_BYTES_PER_SAMPLE * file.num_samples * file.channels + _MAX_TAG_BYTES:
            return None
        if blob.size > MAX_BYTES:
            raise too_long(item)
        data = blob.read()
    # Decoding it once leaves a damaged file out now, so that it is not met in training.
    for start in range(0, file.num_samples, _CHUNK):
        finite(file.read(start, min(start + _CHUNK, file.num_samples)), file)
    return data


def _listing(item: TableItem, file: AudioReader) -> dict[str, Any]:
    """Return the metadata columns of a copied row, as the source stated them."""
    columns = {name: value for name in _LISTING if (value := item.stated(name)) is not None}
    if "sample_rate" in item.catalog.constants:
        columns[ASSUMED_RATE] = 1
    return {**columns, "channels": file.channels}


def _suffix(address: str, reader: AudioReader) -> str:
    """Choose a file suffix for people who list a shard. Readers detect the format from the first bytes."""
    suffix = os.path.splitext(address)[1].lower()
    if suffix in MEDIA_SUFFIXES:
        return suffix
    guess = ".wav" if reader.codec.startswith("pcm_") else f".{reader.codec}"
    return guess if guess in MEDIA_SUFFIXES else ".bin"

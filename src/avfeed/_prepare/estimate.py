"""Estimates a pack's size and packing time before anything is written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.cores import usable_cores
from avfeed._base.errors import AvfeedError, muted
from avfeed._base.wording import byte_size, counted, duration
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_sizes import timed_bytes
from avfeed._catalog.frame_rows import holds_video_files
from avfeed._catalog.second_media import holds_decoded_pictures
from avfeed._fill.binding import DeclaredRecipe
from avfeed._pack.audio import AudioForm
from avfeed._prepare.contents import Contents, Forms, Medium, contents_of, plain_contents
from avfeed._prepare.packers.images import ImagePacker
from avfeed._prepare.packers.packer import FramePacker

_COMPRESSED = 1.4  # A source is taken to be compressed if its PCM is this many times as large.
_TAR_OVERHEAD = 768  # a header, and on average half a block of padding
_ROW_SECONDS = 3e-4  # of Python, for each file

Tables = Mapping[str, ItemTable]  # of the second media, by source


@dataclass(frozen=True)
class Estimate:
    """What a pack costs on this machine. Sizes are in bytes, and 0 where they are not known."""

    size: int
    source_size: int
    work: float  # seconds of one core
    flac_size: int = 0  # with audio="flac"; 0 unless the source is compressed audio

    def __str__(self) -> str:
        cores = usable_cores()
        source = f" (the source has {byte_size(self.source_size)})" if self.source_size else ""
        time = f"roughly {duration(max(self.work / cores, 0.1))} on {counted(cores, 'core')}"
        text = f"about {byte_size(self.size)}{source} and {time}"
        if not self.flac_size:
            return text
        return f"{text}; about {byte_size(self.flac_size)} with `--audio flac`, which may round samples to 16 bits"


def expected_size(contents: Contents, catalog: ItemTable, media: Tables, rows: NDArray[np.int64]) -> int:
    """The bytes of a pack of these rows."""
    parts = _present(contents, catalog, media, rows)
    return sum(medium.packer.estimate(table) + _TAR_OVERHEAD * len(table) for medium, table in parts)


def source_size(contents: Contents, catalog: ItemTable, media: Tables, rows: NDArray[np.int64]) -> int:
    """Estimate the bytes of the source files behind these rows. Return 0 if that is unknown."""
    total = 0
    for medium, table in _present(contents, catalog, media, rows):
        is_converted = medium.packer.settings.get("held", True) and (table.kind == "audio" or holds_video_files(table))
        # Image files are counted whole, however they will be stored.
        are_files = isinstance(medium.packer, FramePacker) and not holds_decoded_pictures(table)
        size = timed_bytes(table) if is_converted else (ImagePacker() if are_files else medium.packer).estimate(table)
        if is_converted and not size:
            return 0
        total += size
    return total


def estimate(recipe: Any, catalog: ItemTable) -> Estimate | None:
    """Estimate the default pack from metadata and the sizes of a few files. None if it cannot be made."""
    try:
        with muted():  # Binding the recipe has given its warnings already.
            contents, media = _contents(recipe, catalog, "pcm")
            is_bad = np.logical_or.reduce([table.errors() & ~table.absent() for table in (catalog, *media.values())])
            packed = catalog, media, np.flatnonzero(~is_bad)
            size, replaced = expected_size(contents, *packed), source_size(contents, *packed)
            parts = _present(contents, *packed)
            work = sum(medium.packer.work(table) + _ROW_SECONDS * len(table) for medium, table in parts)
            if not (contents.holds_audio_files and size > _COMPRESSED * replaced):
                return Estimate(size, replaced, work)
            return Estimate(size, replaced, work, expected_size(_contents(recipe, catalog, "flac")[0], *packed))
    except (AvfeedError, ValueError, TypeError):
        return None


def _contents(recipe: Any, catalog: ItemTable, audio: AudioForm) -> tuple[Contents, Tables]:
    if isinstance(recipe, DeclaredRecipe):
        return contents_of(recipe, catalog, Forms(audio=audio))
    return plain_contents(catalog, audio), {}


def _present(
    contents: Contents, catalog: ItemTable, media: Tables, rows: NDArray[np.int64]
) -> Iterator[tuple[Medium, ItemTable]]:
    """Yield each medium, with the subset of `rows` that have a file for it."""
    for medium, table in zip((contents.own, *contents.media), (catalog, *media.values()), strict=True):
        present = rows[~table.absent()[rows]]
        if len(present):
            yield medium, table if len(present) == len(table) else table.take(present)

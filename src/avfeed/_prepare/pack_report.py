"""The report that `avfeed.pack` returns."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import printable
from avfeed._base.wording import byte_size, counted
from avfeed._catalog.catalog import ItemTable
from avfeed._pack.audio import CLIPPED, DECODED, ROUNDED
from avfeed._pack.format import medium_column
from avfeed._pack.store import pack_of
from avfeed._prepare.chunks import left_out_lines
from avfeed._prepare.pack_table import LEFT_OUT

_GROWTH = 3  # A pack that is more than this many times its source's size is worth a remark.
_FLAC = 'audio="flac" (--audio flac) stores FLAC, and rounds lossy, resampled or mixed audio to 16 bits'
_ORIGINAL = 'audio="original" (--audio original) keeps the files\' own bytes, and rounds nothing'
_WAYS_TO_SHRINK = {"pcm": f"{_FLAC}; {_ORIGINAL}", "original": _FLAC}


@dataclass(frozen=True)
class PackReport:
    """The result of [`pack`][avfeed.pack]. Print it for a summary.

    Attributes:
        path: The pack's folder or URL.
        items: The number of items in the pack.
        shards: The number of shards.
        size: The size of the shards and the catalog, in bytes.
        expected_size: The size that was estimated before packing, in bytes.
        seconds: How long this call took.
        resumed: The number of items that an earlier run had already processed.
        left_out: A `(name, reason)` pair for each skipped item, with the item's name in the source.
        source_size: The source's size in bytes, estimated from 16 files, or 0 if it is unknown.
        audio: How audio files are stored (`"pcm"`, `"flac"` or `"original"`), or `None` if the pack has none.
        rounded: The number of clips that `audio="flac"` rounded to 16 bits.
        clipped: The number of rounded clips that had samples beyond full scale, which were clipped.
        clipped_samples: The total number of clipped samples.
        decoded: The number of clips that `audio="original"` had to store decoded, such as spans of longer files.
    """

    path: str
    items: int
    shards: int
    size: int
    expected_size: int
    seconds: float
    resumed: int
    left_out: tuple[tuple[str, str], ...] = field(repr=False)
    source_size: int = 0
    audio: str | None = None
    rounded: int = 0
    clipped: int = 0
    clipped_samples: int = 0
    decoded: int = 0

    def __str__(self) -> str:
        shards = counted(self.shards, "shard")
        earlier = f" ({self.resumed:,} done by an earlier run)" if self.resumed else ""
        first = f"{self.path}: {self.items:,} items in {shards}, {byte_size(self.size)}, {self.seconds:.1f} s{earlier}"
        lines = [printable(first), *self._audio_lines()]
        if growth := growth_remark(self.size, self.source_size, self.audio):
            lines.append(f"The pack takes {growth}")
        return "\n".join([*lines, *left_out_lines(self.left_out)])

    def _audio_lines(self) -> list[str]:
        if self.audio == "flac" and not self.rounded:
            return ["No clip was rounded: every sample is exact"]
        if self.audio == "flac":
            clipping = clipping_remark(self) if self.clipped else "none was clipped"
            return [f"Rounded {counted(self.rounded, 'clip')} to 16 bits; {clipping}"]
        if self.decoded:
            clips = counted(self.decoded, "clip")
            return [f"Stored {clips} decoded, without loss: spans, joined files, or the audio of large videos"]
        return []


def clipping_remark(report: PackReport) -> str:
    return f"clipped {counted(report.clipped_samples, 'sample')} beyond full scale in {counted(report.clipped, 'clip')}"


def growth_remark(size: int, source_size: int, audio: str | None) -> str | None:
    """Suggest smaller forms if a pack of audio is several times larger than its source."""
    if audio not in _WAYS_TO_SHRINK or not 0 < _GROWTH * source_size < size:
        return None
    return f"about {size / source_size:.1f} times the source's {byte_size(source_size)}: {_WAYS_TO_SHRINK[audio]}"


def make_report(
    catalog: ItemTable, *, expected_size: int, source_size: int, audio: str | None, resumed: int, seconds: float
) -> PackReport:
    """Build the report from the pack's catalog, so that its counts include earlier runs."""
    made, name, error = pack_of(catalog), catalog.reader("source_path"), catalog.reader("error")
    left_out = tuple(
        (name(row), error(row).removeprefix(LEFT_OUT)) for row in np.flatnonzero(catalog.errors()).tolist()
    )

    def of_all_media(column: str) -> NDArray[np.int64]:
        names = [column, *(medium_column(number + 1, column) for number in range(len(made.media)))]
        return np.concatenate([catalog.numbers(name, 0) for name in names])

    return PackReport(
        path=made.folder,
        items=len(catalog) - len(left_out),
        shards=len(made.shards),
        size=sum(file.size for file in (made.catalog_file, *made.shard_files)),
        expected_size=expected_size,
        seconds=seconds,
        resumed=resumed,
        left_out=left_out,
        source_size=source_size,
        audio=audio,
        rounded=int(of_all_media(ROUNDED).sum()),
        clipped=int(np.count_nonzero(of_all_media(CLIPPED))),
        clipped_samples=int(of_all_media(CLIPPED).sum()),
        decoded=int(of_all_media(DECODED).sum()),
    )

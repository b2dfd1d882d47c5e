"""The byte offset and sample position of each audio packet, so that a window is read without demuxing."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from avfeed._media.audio.edited_blob import Piece

# The table's columns. OFFSET is of the packet's bytes in the file; if negative, ~OFFSET is their place in the spill.
# A packet decodes to COUNT samples from POSITION on. REACH is the running maximum of POSITION + COUNT.
OFFSET, SIZE, POSITION, COUNT, REACH = COLUMNS = range(5)


class AudioFormat(NamedTuple):
    """A decoder's parameters and its output format."""

    codec: str
    sample_rate: int
    channels: int
    layout: str
    bits: int | None = None
    extradata: str = ""  # in hexadecimal

    def catalog_columns(self, start: float, duration: float) -> dict[str, Any]:
        """Return the catalog columns of a video with this audio. `start` is in seconds after its first frame."""
        return {
            "sample_rate": self.sample_rate,
            "channels": self.channels,
            "audio_codec": self.codec,
            "audio_start": start,
            "audio_duration": duration,
        }


class Notes(NamedTuple):
    """The flaws of a file, and the repairs that reading it needs."""

    flaw: str | None = None
    broken: Sequence[int] = ()  # the packets that are known to be damaged, in order
    is_out_of_sync: bool = False  # whether its samples drift away from the video's clock
    pieces: Sequence[Piece] = ()  # if any, the offsets are into the `EditedBlob` of these


@dataclasses.dataclass(frozen=True)
class AudioIndex:
    format: AudioFormat
    start: float  # the container's time at sample 0, in seconds
    num_samples: int
    preroll: int  # packets to decode before the first that is wanted
    table: NDArray[np.int64]  # [column, packet]
    spill: NDArray[np.uint8]  # copies of the packets that are not contiguous in the file, as in MPEG-TS and Ogg
    notes: Notes
    has_video: bool = False  # Only used to decide whether to cache the index, so it is not serialised.

    @classmethod
    def build(
        cls,
        format: AudioFormat,
        *,
        offsets: Any,
        sizes: Any,
        positions: NDArray[np.int64],
        counts: NDArray[np.int64],
        padding: int = 0,
        start: float = 0.0,
        preroll: int = 0,
        spill: bytes | bytearray = b"",
        notes: Notes,
        has_video: bool = False,
    ) -> Self:
        """Build an index. `positions` are negative for the encoder's priming; `padding` samples are cut off the end."""
        reach = np.maximum.accumulate(positions + counts)
        table = np.array([offsets, sizes, positions, counts, reach], np.int64)
        num_samples = max(int(reach[-1]) - padding, 0)
        return cls(format, start, num_samples, preroll, table, np.frombuffer(spill, np.uint8), notes, has_video)

    def packets_for(self, start: int, stop: int) -> tuple[int, int]:
        """The range of packets that hold these samples."""
        reach = self.table[REACH]
        return int(reach.searchsorted(start, "right")), int(reach.searchsorted(stop, "left")) + 1

    def to_array(self) -> NDArray[np.uint8]:
        """Serialise the index: the size of a JSON header, that header, the table and the spill."""
        pieces = [each.hex() if isinstance(each, bytes) else [each.start, each.stop] for each in self.notes.pieces]
        notes = [*self.notes[:-1], pieces]
        fields = [self.format, self.start, self.num_samples, self.preroll, self.table.shape[1], notes]
        header = json.dumps(fields).encode()
        header += b" " * (-len(header) % 8)
        parts = (len(header).to_bytes(8, "little"), header, self.table.tobytes(), self.spill.data)
        return np.frombuffer(b"".join(parts), np.uint8)

    @classmethod
    def from_array(cls, data: NDArray[np.uint8]) -> Self:
        begin = 8 + int.from_bytes(data[:8].tobytes(), "little")
        fields, start, num_samples, preroll, packets, notes = json.loads(data[8:begin].tobytes())
        end = begin + 8 * len(COLUMNS) * packets
        table = data[begin:end].view(np.int64).reshape(len(COLUMNS), packets)
        flaw, broken, is_out_of_sync, stored = notes
        pieces = [bytes.fromhex(each) if isinstance(each, str) else range(*each) for each in stored]
        notes = Notes(flaw, broken, is_out_of_sync, pieces)
        return cls(AudioFormat(*fields), start, num_samples, preroll, table, data[end:], notes)

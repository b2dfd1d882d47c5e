"""The output for a video's own audio, aligned with its frames."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.listing import lacks_channel
from avfeed._catalog.table import Table
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part
from avfeed._fill.protocol import Allocate, Batch, Reasons
from avfeed._fill.spans import Spans
from avfeed._fill.stacker import Stacker
from avfeed._media.audio.reader import Channels


@dataclass(frozen=True, eq=False)
class SoundtrackOutput(Output):
    """float32 [N] or [C, N], silent where the video has no audio. The read is `Spans`, one for each row of the item."""

    _: KW_ONLY
    sample_rate: int
    stacker: Stacker
    channels: Channels = "mean"
    num_channels: int = 1  # that each video must have, if `channels` is "all"

    by_item: ClassVar[bool] = True

    def layout(self, groups: Groups, compact: bool) -> Slots:
        return self.stacker.layout()

    def fill(self, part: Part, read: Spans) -> None:
        for position, (start, stop) in enumerate(self._seconds(read)):
            if not read.counts[position]:
                self.stacker.put(part, position, None)
                continue
            video = part.video(self.source)
            samples = video.soundtrack(start, stop, self.sample_rate, self.channels)
            if samples.ndim == 2 and len(samples) != self.num_channels:
                raise MediaError(video.address, f"its audio has {len(samples)} channels, not {self.num_channels}")
            self.stacker.put(part, position, read.looped(position, self.sample_rate, samples, -1))

    def prefetch(self, part: Part, read: Spans) -> None:
        for start, stop in self._seconds(read):
            if stop > start:
                part.wanted_audio.setdefault(self.source, []).append((start, stop, self.sample_rate))

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:
        self.stacker.finish(batch, allocate)

    def padding(self, batch: Batch) -> tuple[int, int] | None:
        return self.stacker.padding(batch)

    def _seconds(self, read: Spans) -> Iterator[tuple[float, float]]:
        """Where each row's read starts and stops."""
        for position, (start, count) in enumerate(zip(read.starts.tolist(), read.counts.tolist(), strict=True)):
            period = 0 if read.periods is None else read.periods.item(position)
            yield (0.0, period) if period else (start, start + count / self.sample_rate)


def channel_reasons(table: Table) -> Reasons:
    """The videos whose audio lacks the channel that their row picks. A recipe that reads no audio can use them."""
    lacking = lacks_channel(table)
    reason = "no such audio channel (if the column 'channel' means something else, give it another name with rename=)"
    return {reason: lacking} if lacking.any() else {}


def lacks_audio(table: Table) -> NDArray[np.bool_]:
    """Which videos are known to have no audio stream. Unprobed videos are found out when they are loaded."""
    return np.asarray((table.numbers("keyframes", 0) > 0) & (table.numbers("sample_rate", 0) == 0))

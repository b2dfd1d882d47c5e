"""Sends waveforms to a device as int16 where that is exact, and converts them there.

Whether it is exact is known only after the files are read, so a batch is allocated in both forms. A row that fits int16
is stored unscaled in `pcm`, with its (shift, scale) in `scaling`. Any other row is stored as float32 in `audio`, with a
scale of 0. Only one of the two arrays is sent.
"""

from typing import NamedTuple

import numpy as np

from avfeed._base.errors import require
from avfeed._fill.output import Slots
from avfeed._fill.part import ALL_ROWS
from avfeed._fill.protocol import Batch
from avfeed._ops.waveform import write_scaled
from avfeed._waves.rows import WaveArrays


class WaveKeys(NamedTuple):
    """The keys of those arrays in a batch. The batch need not have all of them."""

    audio: str
    lengths: str
    padding_mask: str
    time_mask: str
    pcm: str
    scaling: str

    @classmethod
    def of(cls, audio: str, lengths: str, padding_mask: str = "", time_mask: str = "") -> "WaveKeys":
        return cls(audio, lengths, padding_mask, time_mask, f"{audio}/pcm", f"{audio}/scaling")

    def arrays(self, batch: Batch, at: slice) -> WaveArrays:
        if at is ALL_ROWS:
            return WaveArrays._make(map(batch.get, self))
        return WaveArrays(*[batch[key][at] if key in batch else None for key in self])  # type: ignore[arg-type]

    def compact_slots(self, width: int) -> Slots:
        return {self.pcm: ((width,), np.int16), self.scaling: ((2,), np.float32)}

    def width(self, batch: Batch) -> int:
        return int(batch[self.audio if self.audio in batch else self.pcm].shape[-1])


def keep_one_form(batch: Batch, keys: WaveKeys) -> None:
    """Drop `audio` if all rows are int16, and otherwise finish those that are, and drop `pcm`."""
    arrays, scaling = keys.arrays(batch, ALL_ROWS), batch[keys.scaling]
    rows = np.flatnonzero(scaling[:, 1]).tolist()
    if len(rows) == len(scaling):
        del batch[keys.audio]
        return
    for row in rows:
        shift, scale = scaling[row].tolist()
        write_scaled(arrays.samples(row), shift, scale, arrays.audio[row])
    del batch[keys.pcm], batch[keys.scaling]


def finish_on_device(batch: Batch, keys: WaveKeys) -> None:
    """Make `audio` and `padding_mask` out of tensors, on their device."""
    lengths = batch[keys.lengths]
    padding = require("torch", "torch").arange(keys.width(batch), device=lengths.device) >= lengths[:, None]
    if keys.padding_mask:
        batch[keys.padding_mask] = padding
    if keys.pcm in batch:
        pcm, scaling = batch.pop(keys.pcm), batch.pop(keys.scaling)
        batch[keys.audio] = pcm.float().sub_(scaling[:, :1]).mul_(scaling[:, 1:]).masked_fill_(padding, 0.0)

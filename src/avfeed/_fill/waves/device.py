"""Sends waveforms to a device as int16, where that is exact, and finishes them there.

Whether it is exact shows only once the files are read, so a batch is laid out both ways. A row that fits int16 lies
unscaled in `pcm`, with its (shift, scale) in `scaling`; any other lies finished in `audio`, with a scale of 0. Only one
of the two arrays is sent.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import require
from avfeed._fill.protocol import Batch, Layout
from avfeed._ops.waveform import write_scaled


def compact_layout(layout: Layout) -> Layout:
    """Add the arrays for int16, and leave the padding mask to the device."""
    kept = {name: form for name, form in layout.items() if name != "padding_mask"}
    return {**kept, "pcm": (layout["audio"][0], np.int16), "scaling": ((2,), np.float32)}


def row_samples(batch: Batch, row: int) -> NDArray[Any]:
    """Give a row's samples without its padding, from whichever array holds them."""
    name = "pcm" if "pcm" in batch and batch["scaling"][row, 1] else "audio"
    samples: NDArray[Any] = batch[name][row, : batch["lengths"][row]]
    return samples


def keep_one_form(batch: Batch) -> Batch:
    """Drop `audio` if all rows are int16, and otherwise finish those that are, and drop `pcm`."""
    rows = np.flatnonzero(batch["scaling"][:, 1]).tolist()
    if len(rows) == len(batch["scaling"]):
        return {name: value for name, value in batch.items() if name != "audio"}
    for row in rows:
        shift, scale = batch["scaling"][row].tolist()
        write_scaled(row_samples(batch, row), shift, scale, batch["audio"][row])
    return {name: value for name, value in batch.items() if name not in ("pcm", "scaling")}


def finish_on_device(batch: Batch) -> Batch:
    """Make `audio` and `padding_mask` out of tensors, on their device."""
    torch = require("torch", "torch")
    batch = dict(batch)
    pcm, scaling, lengths = batch.pop("pcm", None), batch.pop("scaling", None), batch["lengths"]
    width = (batch["audio"] if pcm is None else pcm).shape[1]
    padding = batch["padding_mask"] = torch.arange(width, device=lengths.device) >= lengths[:, None]
    if pcm is not None:
        batch["audio"] = pcm.float().sub_(scaling[:, :1]).mul_(scaling[:, 1:]).masked_fill_(padding, 0.0)
    return batch

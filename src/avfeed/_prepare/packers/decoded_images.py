"""Packs images and frame folders as raw pixels, at the size that their outputs need."""

import math
from collections.abc import Sequence

import numpy as np

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.frame_rows import frame_spans
from avfeed._catalog.item import TableItem
from avfeed._fill.frames import FrameOutput
from avfeed._fill.output import Output
from avfeed._fill.part import Wanted
from avfeed._pack.decoded_frames import new_array
from avfeed._pack.frames import held_part
from avfeed._prepare.packers.packer import (
    MAX_ROW_BYTES,
    WRITTEN_BYTES_PER_SECOND,
    FramePacker,
    Packed,
    common_framing,
    stored_pixels,
    too_long,
)

_DECODED_PIXELS_PER_SECOND = 100e6


class DecodedImagePacker(FramePacker):
    version = 4

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._framing = common_framing(outputs)
        self._channels = next((output.shape[-3] for output in outputs if isinstance(output, FrameOutput)), 3)
        self.settings = {**self._framing.settings, "video": "decoded", "channels": self._channels}

    def estimate(self, catalog: ItemTable) -> int:
        return int(self._channels * (self._counts(catalog) * stored_pixels(self._framing, catalog)).sum())

    def work(self, catalog: ItemTable) -> float:
        pixels = self._counts(catalog) * catalog.numbers("height", 1) * catalog.numbers("width", 1)
        return float(pixels.sum()) / _DECODED_PIXELS_PER_SECOND + self.estimate(catalog) / WRITTEN_BYTES_PER_SECOND

    def pack_wanted(self, item: TableItem, wanted: Wanted | None) -> Packed:
        with item.catalog.store.open_frames(item.catalog, item.index) as video:
            numbers = self.frame_numbers(len(video), wanted)
            size = video.height, video.width
            if not all(size):  # The manifest gave none.
                size = next(frame.size for _, frame in video.decode(numbers[:1]))
            height, width = self._framing.stored_size(*size)
            shape = len(numbers), self._channels, height, width
            if math.prod(shape) > MAX_ROW_BYTES:
                raise too_long(item)
            data, frames = new_array(shape)
            for (_, frame), out in zip(video.decode(numbers, self._channels), frames, strict=True):
                self._framing.write_stored(frame, out)
        columns = {"channels": self._channels, "height": height, "width": width}
        if item.catalog.kind == "image":
            return {"image": (".npy", data)}, columns
        return {"frames": (".npy", data), **held_part(numbers, len(video))}, {**columns, "num_frames": len(video)}

    def _counts(self, catalog: ItemTable) -> np.ndarray:
        return np.ones(len(catalog)) if catalog.kind == "image" else frame_spans(catalog)[1] * self.shares.frames

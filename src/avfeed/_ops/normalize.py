"""Normalises uint8 pixel values ("levels") to `(level / 255 - mean) / std`, with a mean and a std for each channel.

The C kernel, its NumPy twin and torch all compute `(level - offset) * gain` in float32, and round that to 16 bits if
asked. So their results are bit-identical.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.wording import counted
from avfeed._ops import native

if TYPE_CHECKING:
    import torch

BFLOAT16_BITS = np.dtype(np.int16)  # NumPy has no bfloat16, but torch can view these as that


def per_channel(name: str, values: Sequence[float], channels: int) -> NDArray[np.float64]:
    """Broadcast one value, or one for each channel, to `[channels]`."""
    if len(values) not in (1, channels):
        raise ValueError(
            f"{name} has {counted(len(values), 'value')}, but the image has {counted(channels, 'channel')}"
        )
    return np.broadcast_to(np.asarray(values, np.float64), channels)


class Scaler:
    """Normalises the frames or images of one output. Threads may share it."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], channels: int, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float16, BFLOAT16_BITS):
            raise ValueError(f"dtype must be int16 for the bits of bfloat16, float32 or float16, got {self.dtype}")
        offsets = 255 * per_channel("mean", mean, channels)
        gains = 1 / (255 * per_channel("std", std, channels))
        self._factors = np.stack([offsets, gains], axis=1).astype(np.float32)
        centred = np.arange(256, dtype=np.float32) - self._factors[:, :1]
        values = centred * self._factors[:, 1:]
        self._table = _bfloat16_bits(values) if self.dtype == BFLOAT16_BITS else values.astype(self.dtype)
        self._factors_by_device: dict[torch.device, torch.Tensor] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker process must not load torch, or touch a GPU, to unpickle the cached constants."""
        return {**vars(self), "_factors_by_device": {}}

    def write(self, levels: NDArray[np.uint8], out: NDArray[Any]) -> None:
        """Write uint8 [C, H, W] or [T, C, H, W] into `out` of that shape. Both may have any strides."""
        fits = levels.ndim in (3, 4) and levels.shape == out.shape and levels.shape[-3] == len(self._table)
        if not fits or levels.dtype != np.uint8 or out.dtype != self.dtype:
            raise ValueError(f"cannot normalise {levels.dtype} {levels.shape} into {out.dtype} {out.shape}")
        if native.lib is not None:
            native.lib.normalize(levels if levels.strides[-1] == 1 else levels.copy(), out, self._factors, self._table)
            return
        for channel, table in enumerate(self._table):
            out[..., channel, :, :] = table.take(levels[..., channel, :, :])

    def on_tensor(
        self, levels: "torch.Tensor", channel_axis: int, dtype: "torch.dtype | None" = None
    ) -> "torch.Tensor":
        """Normalise a uint8 batch on its own device, and cast it to `dtype`; by default, to the scaler's."""
        import torch

        factors = self._factors_by_device.get(levels.device)
        if factors is None:
            factors = torch.tensor(self._factors.T.copy(), device=levels.device)
            self._factors_by_device[levels.device] = factors
        shape = [1] * levels.ndim
        shape[channel_axis] = len(self._table)
        offsets, gains = factors.view(2, *shape)
        scaled = levels.to(torch.float32, copy=True).sub_(offsets).mul_(gains)
        return scaled.to(dtype or (torch.float32 if self.dtype == np.float32 else torch.float16))


def _bfloat16_bits(values: NDArray[np.float32]) -> NDArray[np.int16]:
    """The upper half of each float, rounded to the nearest and ties to even."""
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(np.int16)

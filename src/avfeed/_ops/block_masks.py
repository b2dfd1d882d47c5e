"""Draws block masks over encoder frames, as in data2vec 2.0.

A mask is a function of its key alone, and the C kernel and the NumPy twin give the same bits. Each step reads its own
stream of positions: the 32-bit halves of `derive(step_key, 0)`, `derive(step_key, 1)`, ..., scaled to the row. A
uniform subset of k candidate frames is drawn by taking the first k that the stream visits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native
from avfeed._ops.encoder_frames import WAV2VEC_ENCODER, parse_encoder, receptive_field
from avfeed._plan.keys import derive_each

_PLACE, _FIX_COUNT, _GROW = range(3)
_UNVISITED = np.iinfo(np.int32).max


@dataclass(frozen=True, kw_only=True)
class Masking:
    """Options for the block masks of masked pre-training, as in data2vec 2.0. Pass it to `Waveform(masking=...)`.

    A mask covers the frames of the model's convolutional encoder, and each mask of a clip is drawn independently.
    The masks follow the same distribution as fairseq's, but the random draws differ.

    Args:
        prob: The fraction of frames to mask, from 0 to 1. fairseq calls it `mask_prob`.
        length: The number of frames in a block. fairseq calls it `mask_length`.
        adjust: A correction that is added to `prob` when blocks are placed, to compensate for their overlap. fairseq
            calls it `mask_prob_adjust`.
        clones: The number of masks per clip. fairseq calls it `clone_batch`.
        inverse: Whether to place blocks of visible frames and mask the rest. fairseq calls it `inverse_mask`.
        exact_count: Whether to mask or unmask single frames until the masked fraction is exactly `prob`. fairseq
            calls it `require_same_masks`.
        expand_adjacent: Whether to reach the exact count by growing the blocks.
        dropout: The fraction of extra blocks to place, so that reaching the exact count leaves holes in the blocks.
            fairseq calls it `mask_dropout`.
        non_overlapping: Whether to place the blocks on a grid, so that they never overlap.
        encoder: The `(channels, kernel, stride)` of each convolution of the model, as a list or as a string in the
            format of fairseq's `feature_encoder_spec`. The default is wav2vec 2.0's encoder.

    Examples:
        >>> masking = avfeed.recipes.Masking(encoder="[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2")
        >>> masking.frames(16000)
        49
    """

    prob: float = 0.5
    length: int = 5
    adjust: float = 0.0
    clones: int = 1
    inverse: bool = False
    exact_count: bool = True
    expand_adjacent: bool = False
    dropout: float = 0.0
    non_overlapping: bool = False
    encoder: str | Sequence[Sequence[int]] = WAV2VEC_ENCODER

    def __post_init__(self) -> None:
        for name in ("length", "clones"):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not 1 <= int(value) <= 1 << 20:
                raise ValueError(f"the mask's {name} must be a positive integer, got {value!r}")
            object.__setattr__(self, name, int(value))
        for name, low, high in (("prob", 0, 1), ("adjust", -1, 1), ("dropout", 0, 100)):
            value = getattr(self, name)
            if not isinstance(value, Real) or not low <= float(value) <= high:
                raise ValueError(f"the mask's {name} must be between {low} and {high}, got {value!r}")
            object.__setattr__(self, name, float(value))
        for name in ("inverse", "exact_count", "expand_adjacent", "non_overlapping"):
            if getattr(self, name) not in (False, True):
                raise ValueError(f"the mask's {name} must be True or False, got {getattr(self, name)!r}")
        layers = parse_encoder(self.encoder)
        if not layers:
            raise ValueError(f"masks need the encoder's layers to count its frames, got {self.encoder!r}")
        object.__setattr__(self, "encoder", layers)

    def frames(self, num_samples: int) -> int:
        """Return the number of encoder frames for a clip, or 0 if the clip is too short for one frame.

        Args:
            num_samples: The length of the clip, in samples.
        """
        field, hop = self._field
        return max((num_samples - field) // hop + 1, 0)

    @cached_property
    def _field(self) -> tuple[int, int]:
        return receptive_field(parse_encoder(self.encoder))

    def _counts(self, frames: int) -> tuple[int, int, int, int]:
        """Return (frames, blocks to place, count to grow to, final count or -1). Reordering changes the rounding."""
        share = 1 - self.prob if self.inverse else self.prob
        if self.non_overlapping:
            cells = -(-frames // self.length)
            blocks = min(int(cells * (share + self.adjust) * (1 + self.dropout)), cells)
        else:
            blocks = int(frames * ((share + self.adjust) / self.length) * (1 + self.dropout))
        if not self.exact_count:
            return frames, max(blocks, 0), 0, -1
        final = int(frames * share)
        grown = min(int(final * (1 + self.dropout)), frames) if self.expand_adjacent else 0
        return frames, max(blocks, 0), grown, final


def field_and_hop(masking: Masking) -> tuple[int, int]:
    """The receptive field and the hop of the masks' encoder, in samples."""
    return masking._field


def block_masks(masking: Masking, frames: int, key: int) -> NDArray[np.bool_]:
    """Draw one clip's masks, `[clones, frames]`, True where masked."""
    out = np.empty((1, masking.clones, frames), np.bool_)
    field, hop = masking._field
    write_block_masks(masking, [field + hop * (frames - 1)], [key], out)
    return out.reshape(out.shape[1:])


def write_block_masks(masking: Masking, lengths: Sequence[int], keys: Sequence[int], out: NDArray[np.bool_]) -> None:
    """Draw masks into `out`, `[B, clones, F]`. Row i covers `lengths[i]` samples, and is False from there on."""
    if native.lib is not None:
        native.lib.block_masks(*mask_job(masking, lengths, keys, out))
        return
    out[...] = False
    frames = [masking.frames(length) for length in lengths]
    for count in set(frames) - {0}:
        rows = [i for i, own in enumerate(frames) if own == count]
        clip_keys = np.array([keys[i] for i in rows], np.uint64)
        drawn = _draw(masking, count, derive_each(clip_keys[:, None], np.arange(masking.clones)).ravel())
        out[rows, :, :count] = drawn.reshape(len(rows), masking.clones, count)


def mask_job(masking: Masking, lengths: Sequence[int], keys: Sequence[int], out: NDArray[np.bool_]) -> tuple[Any, ...]:
    """Return the C kernel's arguments for `write_block_masks`."""
    counts = {length: masking._counts(masking.frames(length)) for length in set(lengths)}
    rows = [(key, *counts[length]) for key, length in zip(keys, lengths, strict=True)]
    return rows, masking.length, masking.non_overlapping, masking.inverse, out


def _draw(masking: Masking, frames: int, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    _, blocks, grown, final = masking._counts(frames)
    length, place_keys = masking.length, derive_each(keys, _PLACE)
    if masking.non_overlapping:
        cells = np.ones((len(keys), -(-frames // length)), np.bool_)
        masks = np.repeat(_choose(cells, np.full(len(keys), blocks), place_keys), length, axis=1)[:, :frames]
    else:
        masks = np.zeros((len(keys), frames), np.bool_)
        offsets = np.arange(max(-(length // 2), -frames), min(length - length // 2, frames))
        covered = _positions(place_keys, blocks, frames)[:, :, None] + offsets
        masks[np.arange(len(keys))[:, None, None], covered.clip(0, frames - 1)] = True
    while grown:
        edges = np.zeros_like(masks)
        edges[:, 1:] = masks[:, :-1]
        edges[:, :-1] |= masks[:, 1:]
        edges &= ~masks
        wanted = np.minimum(grown - masks.sum(axis=1), edges.sum(axis=1)).clip(0)
        if not wanted.any():
            break
        masks |= _choose(edges, wanted, derive_each(keys, _GROW))
    if final >= 0:
        excess = masks.sum(axis=1) - final
        masks ^= _choose(masks == (excess > 0)[:, None], np.abs(excess), derive_each(keys, _FIX_COUNT))
    return ~masks if masking.inverse else masks


def _positions(keys: NDArray[np.uint64], count: int, size: int) -> NDArray[np.int64]:
    """The first `count` positions in 0..size-1 of each key's stream."""
    halves = derive_each(keys[:, None], np.arange((count + 1) // 2)).astype("<u8", copy=False).view("<u4")
    return halves[:, :count].astype(np.int64) * size >> 32


def _choose(pool: NDArray[np.bool_], wanted: NDArray[np.int64], keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Mark a uniform subset of `wanted[r]` of the True positions in each row of `pool`."""
    chosen = pool & (wanted > 0)[:, None]
    rows = np.flatnonzero((wanted > 0) & (wanted < pool.sum(axis=1)))
    size, draws = pool.shape[1], 3 * int(wanted.max()) + 16
    while len(rows):
        visits = _positions(keys[rows], draws, size) + size * np.arange(len(rows))[:, None]
        first = np.full((len(rows), size), _UNVISITED, np.int32)
        np.minimum.at(first.ravel(), visits.ravel(), np.tile(np.arange(draws, dtype=np.int32), len(rows)))
        first[~pool[rows]] = _UNVISITED
        last = np.sort(first, axis=1)[np.arange(len(rows)), wanted[rows] - 1]
        chosen[rows] = first <= last[:, None]
        rows, draws = rows[last == _UNVISITED], 4 * draws
    return chosen

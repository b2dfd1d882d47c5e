"""What fairseq's waveform datasets share: sizes, order, batches, masks and the collater."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import require
from avfeed._ops.block_masks import Masking, block_masks
from avfeed._ops.encoder_frames import parse_encoder
from avfeed._ops.waveform import crop_start, layer_norm
from avfeed._plan.keys import derive
from avfeed.compat._fairseq_batching import batch_bounds, bucket_widths
from avfeed.compat._memory import empty_batch, padded_rows, padding_mask
from avfeed.compat._random import fresh_key

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

_masking = lru_cache(maxsize=64)(Masking)


class RawAudioDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """The base class of the waveform datasets. A subclass fills `sizes` and defines `__getitem__`.

    Args:
        sample_rate: The sample rate in Hz that every file must have.
        max_sample_size: The collater crops clips to at most this many samples. `None` means no limit.
        min_sample_size: The fewest samples that a clip may have. Subclasses apply it.
        shuffle: Whether `ordered_indices` sorts by length with random ties. Otherwise it keeps the items' order.
        pad: Pad each batch to its longest clip. Otherwise it is cropped to its shortest.
        normalize: Scale each clip to zero mean and unit variance.
        compute_mask: Add block masks to each item, as `precomputed_mask`: float32 `[clone_batch, frames]`, where 1
            means masked.
        feature_encoder_spec: The `(channels, kernel, stride)` of each of the model's convolutions, as text such as
            `"[(512, 10, 5)] + [(512, 3, 2)] * 4"`. Masks need it to count frames.
        mask_prob: The fraction of frames to mask.
        mask_prob_adjust: Added to that fraction when blocks are placed, to make up for their overlap.
        mask_length: The number of frames in a block.
        inverse_mask: Place blocks of visible frames, and mask the rest.
        require_same_masks: Set or clear single frames until exactly `mask_prob` of the frames are masked.
        clone_batch: The number of independent masks per clip.
        expand_adjacent: Reach the number of masked frames by growing the blocks.
        mask_dropout: Place this fraction of extra frames, so that trimming to the exact count leaves holes in blocks.
        non_overlapping: Place blocks on a grid, so that they do not overlap.
        corpus_key: If it is not `None`, each batch has it once per row, as `net_input["corpus_key"]`.
    """

    def __init__(
        self,
        sample_rate: int,
        max_sample_size: int | None = None,
        min_sample_size: int | None = 0,
        shuffle: bool = True,
        pad: bool = False,
        normalize: bool = False,
        compute_mask: bool = False,
        feature_encoder_spec: str = "None",
        mask_prob: float = 0.75,
        mask_prob_adjust: float = 0,
        mask_length: int = 1,
        inverse_mask: bool = False,
        require_same_masks: bool = True,
        clone_batch: int = 1,
        expand_adjacent: bool = False,
        mask_dropout: float = 0,
        non_overlapping: bool = False,
        corpus_key: Any = None,
    ) -> None:
        super().__init__()
        if max_sample_size is not None and max_sample_size < 1:
            raise ValueError(f"max_sample_size must be positive or None, got {max_sample_size!r}")
        self.sizes: Any = []
        self.sample_rate, self.min_sample_size = sample_rate, min_sample_size
        self.max_sample_size = sys.maxsize if max_sample_size is None else int(max_sample_size)
        self.shuffle, self.pad, self.normalize, self.corpus_key = shuffle, pad, normalize, corpus_key
        self.num_buckets = 0
        self.is_compute_mask = compute_mask
        self.feature_encoder_spec = list(parse_encoder(feature_encoder_spec)) or None
        self.mask_prob, self.mask_prob_adjust, self.mask_length = mask_prob, mask_prob_adjust, mask_length
        self.inverse_mask, self.require_same_masks, self.clone_batch = inverse_mask, require_same_masks, clone_batch
        self.expand_adjacent, self.mask_dropout, self.non_overlapping = expand_adjacent, mask_dropout, non_overlapping
        if compute_mask and not self._masking().frames(self.max_sample_size):
            raise ValueError(f"max_sample_size={max_sample_size} is too short for one frame of the masks' encoder")

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def postprocess(self, feats: torch.Tensor, curr_sample_rate: int) -> torch.Tensor:
        """Downmix a decoded clip to mono `[n]`, and normalize it if `normalize` is set.

        Args:
            feats: The samples, `[n]` or `[n, channels]`.
            curr_sample_rate: Their sample rate, which must equal the dataset's.
        """
        if curr_sample_rate != self.sample_rate:
            raise ValueError(f"its sample rate is {curr_sample_rate} Hz, not {self.sample_rate} Hz; resample it")
        if feats.dim() not in (1, 2):
            raise ValueError(f"expected audio as [n] or [n, channels], got {list(feats.shape)}")
        feats = feats.mean(-1) if feats.dim() == 2 else feats
        return torch.from_numpy(layer_norm(feats.detach().float().numpy())) if self.normalize else feats

    def crop_to_max_size(self, t: torch.Tensor, target_size: int, dim: int = 0) -> torch.Tensor:
        """Return a random crop of a tensor, or the tensor itself if it is short enough.

        Args:
            t: The tensor.
            target_size: The length of the crop.
            dim: The axis to crop.
        """
        if t.shape[dim] <= target_size:
            return t
        return t.narrow(dim, crop_start(fresh_key(), t.shape[dim], int(target_size)), target_size)

    def collater(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Crop or pad items to one width, and return `{"id": ..., "net_input": ...}`.

        Args:
            samples: Items of this dataset. Those whose `source` is `None` are skipped, and if none is left the result
                is `{}`.
        """
        samples = [sample for sample in samples if sample["source"] is not None]
        if not samples:
            return {}
        ids = [int(sample["id"]) for sample in samples]
        if self.num_buckets > 0:
            width = int(self._bucket_of(max(self.sizes[index] for index in ids)))
        else:
            counts = [sample["source"].shape[0] for sample in samples]
            width = min(max(counts) if self.pad else min(counts), self.max_sample_size)
        waves = [self.crop_to_max_size(sample["source"], width).numpy(force=True) for sample in samples]
        net_input: dict[str, Any] = {"source": padded_rows(waves, width, np.float32)}
        if self.corpus_key is not None:
            net_input["corpus_key"] = [self.corpus_key] * len(samples)
        if self.pad:
            net_input["padding_mask"] = padding_mask([len(wave) for wave in waves], width)
        if "precomputed_mask" in samples[0]:
            net_input["precomputed_mask"] = self._join_masks([sample["precomputed_mask"] for sample in samples], width)
        return {"id": torch.from_numpy(np.array(ids, np.int64)), "net_input": net_input}

    def _masking(self) -> Masking:
        """The mask options as they stand now, since a task may change them during a run."""
        if not self.feature_encoder_spec:
            raise ValueError("masks need feature_encoder_spec, the model's convolutions, to count their frames")
        return _masking(
            prob=self.mask_prob,
            length=self.mask_length,
            adjust=self.mask_prob_adjust,
            clones=self.clone_batch,
            inverse=self.inverse_mask,
            exact_count=self.require_same_masks,
            expand_adjacent=self.expand_adjacent,
            dropout=self.mask_dropout,
            non_overlapping=self.non_overlapping,
            encoder=tuple(map(tuple, self.feature_encoder_spec)),
        )

    def _join_masks(self, masks: list[torch.Tensor], width: int) -> torch.Tensor:
        masking, key = self._masking(), fresh_key()
        frames = masking.frames(width)
        joined = empty_batch((sum(mask.shape[0] for mask in masks), frames), np.float32)
        out = joined.numpy()
        for number, mask in enumerate(masks):
            rows: NDArray[Any]
            if mask.shape[1] > frames and self.is_compute_mask:  # Cutting would spoil the rows' equal counts.
                rows = block_masks(masking, frames, derive(key, number))
            else:
                rows = self.crop_to_max_size(mask, frames, dim=1).numpy(force=True)
            own, out = out[: len(rows)], out[len(rows) :]
            own[:, : rows.shape[1]], own[:, rows.shape[1] :] = rows, 0
        return joined

    def size(self, index: int) -> int:
        """Return an item's listed number of samples. Without `pad`, it is capped at `max_sample_size`.

        Args:
            index: The item's index.
        """
        size = int(self.sizes[index])
        return size if self.pad else min(size, self.max_sample_size)

    def num_tokens(self, index: int) -> int:
        """Return the size that an item counts towards `max_tokens`.

        Args:
            index: The item's index.
        """
        return self.size(index)

    def num_tokens_vec(self, indices: NDArray[np.integer]) -> NDArray[np.int64]:
        """Return `num_tokens` for many items at once.

        Args:
            indices: The items' indices.
        """
        if self._overrides("size") or self._overrides("num_tokens"):
            return np.array([self.num_tokens(index) for index in indices], np.int64)
        sizes: NDArray[np.int64] = np.asarray(self.sizes, np.int64) if self.pad else self._capped_sizes()
        return sizes.take(indices)

    def ordered_indices(self) -> NDArray[np.int64]:
        """Return the indices in the order in which to batch them.

        With `shuffle` the longest come first, and NumPy's global generator breaks ties. Otherwise they are in order.
        """
        if not self.shuffle:
            return np.arange(len(self), dtype=np.int64)
        ties = np.random.permutation(len(self))
        by_tie = np.empty(len(self), np.int64)
        by_tie[ties] = np.arange(len(self))
        return by_tie[np.argsort(self._capped_sizes()[by_tie], kind="stable")[::-1]]

    def filter_indices_by_size(self, indices: Any, max_sizes: Any) -> tuple[Any, list[int]]:
        """Return `(indices, [])`. No item is too long, because the collater crops.

        Args:
            indices: The items' indices.
            max_sizes: Ignored.
        """
        return indices, []

    def batch_by_size(
        self,
        indices: Iterable[int],
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[NDArray[np.int64]]:
        """Split indices, in order, into batches that fit a budget.

        Args:
            indices: The items to batch, usually from `ordered_indices`.
            max_tokens: The limit on a batch's number of items times its largest size, in samples.
            max_sentences: The limit on a batch's number of items.
            required_batch_size_multiple: Batch sizes are rounded down to a multiple of this where possible.
        """
        order = np.asarray(indices if isinstance(indices, np.ndarray) else list(indices), np.int64)
        budget, max_items = (limit if limit and limit > 0 else math.inf for limit in (max_tokens, max_sentences))
        costs = self.num_tokens_vec(order)
        if self.num_buckets > 0:
            costs = self._bucket_of(np.asarray(self.sizes, np.int64)[order])
        over = costs > budget
        if over.any():
            if self.max_sample_size > budget:
                raise ValueError(
                    f"item {order[over][0]} takes {costs[over][0]} samples, which is more than "
                    f"max_tokens={max_tokens}; raise that, or crop with max_sample_size"
                )
            costs = np.minimum(costs, int(budget))  # Its crop fits, so it fills a batch of its own.
        bounds = batch_bounds(costs.tolist(), budget, max_items, max(required_batch_size_multiple, 1))
        return [order[start:stop] for start, stop in pairwise(bounds)]

    def set_bucket_info(self, num_buckets: int) -> None:
        """Pad every batch to one of a few fixed widths.

        Args:
            num_buckets: The maximum number of widths. 0 turns bucketing off.
        """
        if num_buckets > 0:
            if not self.pad:
                raise ValueError(f"num_buckets={num_buckets} needs pad=True")
            self.buckets = bucket_widths(self._capped_sizes(), num_buckets)
        self.num_buckets = num_buckets

    def _bucket_of(self, sizes: Any) -> Any:
        return self.buckets[np.searchsorted(self.buckets, np.minimum(sizes, self.max_sample_size))]

    def _capped_sizes(self) -> NDArray[np.int64]:
        return np.minimum(np.asarray(self.sizes, np.int64), self.max_sample_size)

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(RawAudioDataset, method)

    # The rest of what fairseq's trainer asks of a dataset.

    @property
    def supports_prefetch(self) -> bool:
        """Always false, since each item is read on access."""
        return False

    @property
    def supports_fetch_outside_dataloader(self) -> bool:
        """Always true, since items can be read in any process."""
        return True

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        """Always true, since the items' sizes do not change between epochs."""
        return True

    def set_epoch(self, epoch: int) -> None:
        """Do nothing. Each read draws new crops and masks, even in persistent workers, which never learn the epoch.

        Args:
            epoch: Ignored.
        """

    def get_batch_shapes(self) -> None:
        """Return `None`, since batches need no fixed shapes."""

    def attr(self, name: str, index: int) -> Any:
        """Return an attribute of the dataset, or `None` if it has no such attribute.

        Args:
            name: The attribute's name.
            index: Ignored.
        """
        return getattr(self, name, None)

    def prefetch(self, indices: Any) -> None:
        """Raise `NotImplementedError`, since prefetching is not supported.

        Args:
            indices: Ignored.
        """
        raise NotImplementedError("these datasets read each item when it is asked for")

"""Drop-in replacements for fairseq's raw audio datasets, which wav2vec 2.0 and data2vec use."""

import enum
import importlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from avfeed._base.arrow import from_numbers
from avfeed._base.errors import ManifestError, MediaError, require, warn
from avfeed._ops.block_masks import block_masks
from avfeed._scan.manifests.fairseq_binarized import read_binarized
from avfeed._scan.manifests.fairseq_tsv import Tsv, read_tsv_strictly
from avfeed._storage import join
from avfeed.compat._fairseq_base import RawAudioDataset
from avfeed.compat._fairseq_reading import read_any, read_as_listed
from avfeed.compat._random import fresh_key

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["BinarizedAudioDataset", "FileAudioDataset", "RawAudioDataset", "TextCompressionLevel"]


class TextCompressionLevel(enum.Enum):
    """Accepted for compatibility. It has no effect, since file names are always stored in one compact buffer."""

    none = 0
    low = 1
    high = 2


class _FileNames(Sequence[str]):
    """Strings that stay in one Arrow buffer, so that forked workers share them."""

    def __init__(self, names: pa.Array) -> None:
        self._names = names

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._names[index].to_pylist()
        if not -len(self) <= index < len(self):
            raise IndexError(f"item {index} of {len(self)} clips")
        return self._names[int(index)].as_py()

    def __repr__(self) -> str:
        return f"<{len(self):,} file names>"


class _ListedFiles(RawAudioDataset):
    fnames: Sequence[str]  # each item's file as the manifest names it, relative to `root_dir`

    def _set_rows(self, rows: Tsv, num_buckets: int) -> None:
        self.root_dir, self.fnames, self.sizes = rows.root, _FileNames(rows.names), rows.lengths
        self.set_bucket_info(num_buckets)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, listed = join(self.root_dir or "", self.fnames[index]), int(self.sizes[index])
        source = self._read(path, listed)
        item = {"id": index, "source": source}
        if self.is_compute_mask:
            masking, count = self._masking(), source.shape[0]
            frames = masking.frames(count)
            if not frames:
                cause = f"its {count} samples are too few for one frame of the masks' encoder; raise min_sample_size"
                raise MediaError(path, cause)
            item["precomputed_mask"] = torch.from_numpy(block_masks(masking, frames, fresh_key()).astype(np.float32))
        return item

    def _read(self, path: str, listed: int) -> torch.Tensor:
        if not self._overrides("postprocess"):
            finished = read_as_listed(path, listed, self.sample_rate, self.normalize)
            if finished is not None:
                return torch.from_numpy(finished)
        samples, rate = read_any(path)
        try:
            source = self.postprocess(torch.from_numpy(samples), rate)
        except ValueError as error:
            if rate == self.sample_rate:
                raise
            raise MediaError(path, str(error)) from error
        if len(samples) != listed:
            warn(f"{path}: it has {len(samples)} samples, but the manifest lists {listed}")
        return source


class FileAudioDataset(_ListedFiles):
    """The audio clips listed in a `<split>.tsv` manifest.

    Args:
        manifest_path: The manifest: a root folder on the first line, then `path<TAB>samples` on each line.
        sample_rate: The sample rate in Hz that every file must have.
        max_sample_size: The collater crops clips to at most this many samples. `None` means no limit.
        min_sample_size: Clips with fewer samples are skipped.
        shuffle: Whether `ordered_indices` sorts by length with random ties. Otherwise it keeps the manifest's order.
        pad: Pad each batch to its longest clip. Otherwise it is cropped to its shortest.
        normalize: Scale each clip to zero mean and unit variance.
        num_buckets: If above 0, pad every batch to one of at most this many widths. This needs `pad=True`.
        compute_mask: Add block masks to each item, as `precomputed_mask`.
        text_compression_level: Accepted for compatibility. It has no effect.
        **more: The other arguments of `RawAudioDataset`: the mask options and `corpus_key`.
    """

    def __init__(
        self,
        manifest_path: str | os.PathLike[str],
        sample_rate: int,
        max_sample_size: int | None = None,
        min_sample_size: int | None = 0,
        shuffle: bool = True,
        pad: bool = False,
        normalize: bool = False,
        num_buckets: int = 0,
        compute_mask: bool = False,
        text_compression_level: enum.Enum = TextCompressionLevel.none,
        **more: Any,
    ) -> None:
        super().__init__(sample_rate, max_sample_size, min_sample_size, shuffle, pad, normalize, compute_mask, **more)
        rows = read_tsv_strictly(os.fspath(manifest_path))
        short = rows.lengths < (min_sample_size or 0)
        self.skipped_indices: set[int] = set(np.flatnonzero(short).tolist())
        if self.skipped_indices:
            kept = np.flatnonzero(~short)
            rows = Tsv(rows.root, rows.names.take(from_numbers(kept)), rows.lengths[kept])
        self._set_rows(rows, num_buckets)


class BinarizedAudioDataset(_ListedFiles):
    """The audio clips of one split in a folder of binarized manifests.

    Args:
        data_dir: The folder of binarized manifests.
        split: The name of the split, such as `"train"`.
        sample_rate: The sample rate in Hz that every file must have.
        max_sample_size: The collater crops clips to at most this many samples. `None` means no limit.
        min_sample_size: A clip with fewer samples is a `ManifestError`, since a binarized manifest cannot skip rows.
        shuffle: Whether `ordered_indices` sorts by length with random ties. Otherwise it keeps the manifest's order.
        pad: Pad each batch to its longest clip. Otherwise it is cropped to its shortest.
        normalize: Scale each clip to zero mean and unit variance.
        num_buckets: If above 0, pad every batch to one of at most this many widths. This needs `pad=True`.
        compute_mask: Add block masks to each item, as `precomputed_mask`.
        **more: The other arguments of `RawAudioDataset`: the mask options and `corpus_key`.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str],
        split: str,
        sample_rate: int,
        max_sample_size: int | None = None,
        min_sample_size: int | None = 0,
        shuffle: bool = True,
        pad: bool = False,
        normalize: bool = False,
        num_buckets: int = 0,
        compute_mask: bool = False,
        **more: Any,
    ) -> None:
        super().__init__(sample_rate, max_sample_size, min_sample_size, shuffle, pad, normalize, compute_mask, **more)
        rows = read_binarized(os.fspath(data_dir), split)
        short = np.flatnonzero(rows.lengths < (min_sample_size or 0))
        if len(short):
            raise ManifestError(
                f"{join(data_dir, split)}.lengths, line {short[0] + 1}: {rows.lengths[short[0]]} is below "
                f"min_sample_size={min_sample_size}, and a binarized manifest cannot skip rows; lower it"
            )
        self._set_rows(rows._replace(lengths=rows.lengths.copy()), num_buckets)  # Arrow's memory is read-only.


def _derive_from_fairseq() -> None:
    """Put `FairseqDataset` among the bases, since fairseq's tasks test for it and it takes no virtual subclasses.

    Importing fairseq may import the classes above, and the reverse, so they must exist before it is looked for.
    """
    try:
        data = importlib.import_module("fairseq.data")
        if not hasattr(data, "FairseqDataset"):  # The package is still starting up.
            data = importlib.import_module("fairseq.data.fairseq_dataset")
        RawAudioDataset.__bases__ = (data.FairseqDataset,)
    except Exception as error:  # noqa: BLE001 (fairseq's start-up fails in many ways on a Python newer than itself)
        if not (isinstance(error, ModuleNotFoundError) and error.name in ("fairseq", "fairseq.data")):
            warn(f"fairseq is installed but cannot be imported ({error!r}), so these are plain torch datasets")


_derive_from_fairseq()

"""Drop-in replacements for StyleGAN-V's datasets, frame sampling and sampler."""

import operator
import os
from collections.abc import Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError, require
from avfeed._fill.labels import write_one_hot
from avfeed._media.image.files import Pixels, decode_as_stored, to_planes
from avfeed._ops.frame_sampling import FrameSampling, draw_window, subset
from avfeed._ops.pixels import interleaved_to_planes
from avfeed.compat._random import fresh_rng
from avfeed.compat._stylegan_config import Record, option, plain, sampling_rule
from avfeed.compat._stylegan_images import ImageTree

if TYPE_CHECKING:
    from torch.utils import data as _data
else:
    _data = require("torch.utils.data", "torch")

__all__ = [
    "Dataset",
    "ImageFolderDataset",
    "InfiniteSampler",
    "VideoFramesFolderDataset",
    "load_image_from_buffer",
    "remove_root",
    "sample_frames",
    "video_to_image_dataset_kwargs",
]


class Dataset(_data.Dataset[dict[str, Any]]):
    """The base class, which handles subsets, horizontal flips and labels.

    A subclass defines `_load_raw_image` and `_load_raw_labels`.

    Args:
        name: The dataset's name.
        raw_shape: `[N, C, H, W]`, where `N` is the number of items before `max_size` and `xflip` apply.
        max_size: Use a random subset of at most this many items. It is chosen before `xflip` applies.
        use_labels: Load the labels. Otherwise each label is an empty array.
        xflip: Double the dataset with a horizontally flipped copy of each item.
        random_seed: The seed that chooses the subset for `max_size`.
    """

    def __init__(
        self,
        name: str,
        raw_shape: Sequence[int],
        max_size: int | None = None,
        use_labels: bool = False,
        xflip: bool = False,
        random_seed: int | None = 0,
    ) -> None:
        self._name, self._raw_shape, self._use_labels = name, list(raw_shape), use_labels
        self._raw_labels: NDArray[Any] | None = None
        self._label_shape: list[int] | None = None
        chosen = subset(self._raw_shape[0], max_size, random_seed)
        self._raw_idx = np.tile(chosen, 2 if xflip else 1)
        self._xflip = np.arange(len(self._raw_idx)) >= len(chosen)

    def __len__(self) -> int:
        return len(self._raw_idx)

    def __getitem__(self, idx: int) -> dict[str, Any]:
        raw_idx = self._raw_idx[idx]
        image = self._load_raw_image(raw_idx)
        if list(image.shape) != self.image_shape or image.dtype != np.uint8:
            raise ValueError(f"image {raw_idx} is {image.dtype} {list(image.shape)}, not uint8 {self.image_shape}")
        return {"image": (image[..., ::-1] if self._xflip[idx] else image).copy(), "label": self.get_label(idx)}

    def close(self) -> None:
        """Do nothing, since these datasets keep no files open. A subclass may override it."""

    def get_label(self, idx: int) -> Any:
        """Return a float32 copy of an item's label. Integer labels are returned one-hot.

        Args:
            idx: The item's index.
        """
        label = self._labels()[self._raw_idx[idx]]
        if not self.has_onehot_labels:
            return label.copy()
        one_hot = np.empty(self.label_shape, np.float32)
        write_one_hot(label, one_hot)
        return one_hot

    def get_details(self, idx: int) -> Any:
        """Return an item's `raw_idx`, `xflip` and `raw_label`, as a dict whose keys are also attributes.

        Args:
            idx: The item's index.
        """
        raw_idx = int(self._raw_idx[idx])
        return Record(raw_idx=raw_idx, xflip=bool(self._xflip[idx]), raw_label=self._labels()[raw_idx].copy())

    @property
    def name(self) -> str:
        """The dataset's name."""
        return self._name

    @property
    def image_shape(self) -> list[int]:
        """The shape of an image, `[C, H, W]`."""
        return self._raw_shape[1:]

    @property
    def num_channels(self) -> int:
        """The number of channels of an image."""
        return self._raw_shape[1]

    @property
    def resolution(self) -> int:
        """The side of an image in pixels. It raises `AssertionError` if the images are not square."""
        _, height, width = self.image_shape
        if height != width:
            raise AssertionError(f"{self.name}: its images are {width}x{height}, so they have no one resolution")
        return height

    @property
    def label_shape(self) -> list[int]:
        """The shape of a label. For integer labels it is `[number of classes]`."""
        if self._label_shape is None:
            labels = self._labels()
            self._label_shape = [int(labels.max()) + 1] if self.has_onehot_labels else list(labels.shape[1:])
        return list(self._label_shape)

    @property
    def label_dim(self) -> int:
        """The length of a label. It raises `AssertionError` if labels are not one-dimensional."""
        if len(self.label_shape) != 1:
            raise AssertionError(f"{self.name}: its labels have the shape {self.label_shape}, so no one dimension")
        return self.label_shape[0]

    @property
    def has_labels(self) -> bool:
        """Whether the items have labels."""
        return any(self.label_shape)

    @property
    def has_onehot_labels(self) -> bool:
        """Whether the labels are class numbers, which `get_label` returns one-hot."""
        return bool(self._labels().dtype == np.int64)

    def _load_raw_image(self, raw_idx: int) -> Pixels:
        raise NotImplementedError

    def _load_raw_labels(self) -> NDArray[Any] | None:
        raise NotImplementedError

    def _labels(self) -> NDArray[Any]:
        if self._raw_labels is None:
            count = self._raw_shape[0]
            labels = self._load_raw_labels() if self._use_labels else None
            labels = np.zeros((count, 0), np.float32) if labels is None else labels
            if len(labels) != count or labels.dtype not in (np.int64, np.float32):
                raise ValueError(f"{self.name}: need {count} int64 or float32 labels, got {len(labels)} {labels.dtype}")
            if labels.dtype == np.int64 and labels.min() < 0:
                raise ValueError(f"{self.name}: the label {labels.min()} is negative")
            self._raw_labels = labels
        return self._raw_labels


class _TreeDataset(Dataset):
    def __init__(self, tree: ImageTree, **base: Any) -> None:
        self._tree = tree
        height, width, channels = tree.read(0).shape
        super().__init__(tree.name, [len(tree.starts), channels, height, width], **base)

    def _load_raw_labels(self) -> NDArray[Any] | None:
        return self._tree.labels()

    def _read(self, raw_idx: int, frames: Sequence[int], flip: bool) -> Pixels:
        out = np.empty((len(frames), *self.image_shape), np.uint8)
        for planes, frame in zip(out, frames, strict=True):
            pixels = self._tree.read(raw_idx, frame)
            shape = (pixels.shape[2], *pixels.shape[:2])
            if shape != planes.shape:
                cause = f"its shape is {list(shape)}, but the dataset's is {self.image_shape}"
                raise MediaError(self._tree.address(raw_idx, frame), cause)
            interleaved_to_planes(pixels, planes, flip=flip)
        return out


class ImageFolderDataset(_TreeDataset):
    """Every image in a folder or zip file, at any depth. An item has `image`, uint8 `[C, H, W]`, and `label`.

    Args:
        path: The folder or zip file.
        resolution: If given, the side in pixels that the images must have. They are not resized.
        **base: `max_size`, `use_labels`, `xflip` and `random_seed`, as in `Dataset`.
    """

    def __init__(self, path: str | os.PathLike[str], resolution: int | None = None, **base: Any) -> None:
        super().__init__(ImageTree(path, videos=False), **base)
        _, height, width = self.image_shape
        if resolution is not None and (height, width) != (resolution, resolution):
            raise OSError(f"{os.fspath(path)}: its images are {width}x{height}, but resolution is {resolution}")

    def _load_raw_image(self, raw_idx: int) -> Pixels:
        image: Pixels = self._read(raw_idx, [0], False)[0]
        return image


class VideoFramesFolderDataset(_TreeDataset):
    """Videos stored as folders of frames, in a folder or zip file.

    An item has `image`, uint8 `[T, C, H, W]`, and `label`, `times` and `video_len`. Each read draws new frames.

    Args:
        path: The folder or zip file, with one folder of images per video.
        cfg: A dict, OmegaConf node or object. Frames are drawn from a random window of at most `cfg.max_num_frames`
            frames, by the rule in `cfg.sampling` (see `sample_frames`).
        resolution: Accepted for compatibility. It has no effect.
        load_n_consecutive: Load this many consecutive frames, and ignore `cfg.sampling`.
        load_n_consecutive_random_offset: Start those frames at a random position instead of the first frame.
        subsample_factor: The stride between those frames. A value above 1 needs `load_n_consecutive`.
        discard_short_videos: Skip videos that are too short for `load_n_consecutive`, which must be set.
        **base: `max_size`, `use_labels`, `xflip` and `random_seed`, as in `Dataset`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        cfg: Any,
        resolution: int | None = None,
        load_n_consecutive: int | None = None,
        load_n_consecutive_random_offset: bool = True,
        subsample_factor: int = 1,
        discard_short_videos: bool = False,
        **base: Any,
    ) -> None:
        if load_n_consecutive is None and subsample_factor > 1:
            raise NotImplementedError("subsample_factor above 1 needs load_n_consecutive")
        if load_n_consecutive is None and discard_short_videos:
            raise ValueError("discard_short_videos needs load_n_consecutive, which says what is short")
        if subsample_factor < 1 or (load_n_consecutive is not None and load_n_consecutive < 1):
            raise ValueError(
                f"load_n_consecutive and subsample_factor must be at least 1, got {load_n_consecutive} and "
                f"{subsample_factor}"
            )
        self.max_num_frames: int = option(cfg, "max_num_frames")
        if self.max_num_frames is None:
            raise ValueError("cfg.max_num_frames is required")
        self.sampling_dict: dict[str, Any] | None = plain(option(cfg, "sampling"))
        self.load_n_consecutive = load_n_consecutive
        self.load_n_consecutive_random_offset = load_n_consecutive_random_offset
        self.subsample_factor = subsample_factor
        self.discard_short_videos = discard_short_videos
        tree = ImageTree(path, videos=True)
        if discard_short_videos:
            shortest = self._rule().shortest()
            tree.keep(tree.counts >= (shortest or 0))
            if not len(tree.counts):
                raise OSError(f"{os.fspath(path)}: no video has {shortest} frames")
        super().__init__(tree, **base)

    def __getitem__(self, idx: int) -> dict[str, Any]:
        raw_idx, rule, rng = self._raw_idx[idx], self._rule(), fresh_rng()
        consecutive = rule.mode == "consecutive"
        first, length = draw_window(int(self._tree.counts[raw_idx]), None if consecutive else self.max_num_frames, rng)
        try:
            times = rule.draw(length, rng)
        except ValueError as error:
            video = os.path.dirname(self._tree.address(raw_idx))
            if consecutive:
                raise AssertionError(f"{video}: {error}; pass discard_short_videos=True") from None
            raise ValueError(f"{video}: {error}") from None
        image = self._read(raw_idx, (first + times).tolist(), bool(self._xflip[idx]))
        return {"image": image, "label": self.get_label(idx), "times": times, "video_len": self.get_video_len(idx)}

    def get_video_len(self, idx: int) -> int:
        """Return the number of frames in an item's video, capped at `max_num_frames`.

        Args:
            idx: The item's index.
        """
        return min(self.max_num_frames, int(self._tree.counts[self._raw_idx[idx]]))

    def compute_max_num_frames(self) -> int:
        """Return the number of frames in the longest video, regardless of `max_num_frames` and `max_size`."""
        return int(self._tree.counts.max())

    def _rule(self) -> FrameSampling:
        if self.load_n_consecutive is not None:
            return FrameSampling(
                "consecutive", self.load_n_consecutive, self.subsample_factor, self.load_n_consecutive_random_offset
            )
        if self.sampling_dict is None:
            raise ValueError(f"{self.name}: reading an item needs cfg.sampling or load_n_consecutive")
        return sampling_rule(self.sampling_dict)


class InfiniteSampler(_data.Sampler[int]):
    """A sampler that yields indices endlessly, and keeps reshuffling them within a sliding window.

    Args:
        dataset: The dataset. Only its length is used.
        rank: This process's rank.
        num_replicas: The world size.
        shuffle: Whether to shuffle. Otherwise the indices repeat in order.
        seed: The seed of the order. Use the same value on every rank.
        window_size: The size of the sliding window, as a fraction of the dataset from 0 to 1.
    """

    def __init__(
        self,
        dataset: Sized,
        rank: int = 0,
        num_replicas: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        window_size: float = 0.5,
    ) -> None:
        if not len(dataset):
            raise ValueError("the dataset is empty")
        if not 0 <= rank < num_replicas:
            raise ValueError(f"rank must be from 0 to num_replicas - 1, got {rank} of {num_replicas}")
        if not 0 <= window_size <= 1:
            raise ValueError(f"window_size must be from 0 to 1, got {window_size}")
        self.dataset, self.rank, self.num_replicas = dataset, rank, num_replicas
        self.shuffle, self.seed, self.window_size = shuffle, seed, window_size

    def __iter__(self) -> Iterator[int]:
        count = len(self.dataset)
        state = np.random.RandomState(self.seed)
        order = (state.permutation(count) if self.shuffle else np.arange(count)).tolist()
        window = round(count * self.window_size) if self.shuffle else 0
        step = 0
        while True:
            # Drawn a pass at a time, which gives the same numbers as one by one.
            swap_distances = state.randint(window, size=count).tolist() if window >= 2 else [0] * count
            for position, distance in enumerate(swap_distances):
                if step % self.num_replicas == self.rank:
                    yield order[position]
                order[position], order[position - distance] = order[position - distance], order[position]
                step += 1


def sample_frames(cfg: Any, total_video_len: int, use_fractional_t: bool = False) -> NDArray[Any]:
    """Draw frame numbers from a video, in ascending order.

    Args:
        cfg: A `sampling` config with `num_frames_per_video` and a `type`. The type `"random"` draws frames at random
            within a span, which `total_dists` and `max_dist` can restrict. The type `"uniform"` draws evenly spaced
            frames, whose distance `dists_between_frames` and `max_dist_between_frames` can restrict.
        total_video_len: The number of frames in the video.
        use_fractional_t: Return fractional float64 positions instead of int64 frame numbers.
    """
    return sampling_rule(cfg).draw(operator.index(total_video_len), fresh_rng(), fractional=use_fractional_t)


def video_to_image_dataset_kwargs(video_dataset_kwargs: Any) -> Any:
    """Convert a video dataset's arguments into those of an `ImageFolderDataset` of all its frames.

    Args:
        video_dataset_kwargs: A dict or config. Its `path`, `use_labels`, `xflip`, `resolution` and `random_seed` are
            copied.
    """
    names = ("path", "use_labels", "xflip", "resolution", "random_seed")
    copied = {name: option(video_dataset_kwargs, name) for name in names}
    return Record(class_name=f"{__name__}.ImageFolderDataset", **copied)


def remove_root(fname: str, root_name: str) -> str:
    """Remove a leading folder from a path.

    Args:
        fname: The path. It is returned unchanged if it does not start with that folder.
        root_name: The folder's name.
    """
    for root in (root_name, f"/{root_name}"):
        if fname == root or fname.startswith(f"{root}/"):
            return fname[len(root) + 1 :]
    return fname


def load_image_from_buffer(f: BinaryIO, use_pyspng: bool = False) -> Pixels:
    """Decode an image to uint8 `[C, H, W]`, keeping its number of channels.

    Args:
        f: A file that is open for binary reading.
        use_pyspng: Accepted for compatibility. It has no effect.
    """
    return to_planes(decode_as_stored(f.read(), str(getattr(f, "name", "the image"))))

"""Drop-in replacements for LatentSync's `UNetDataset` and `SyncNetDataset`, built on the `LipSync` recipe."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError, require, warn
from avfeed._fill.binding import bind
from avfeed._fill.lipsync_mel import open_mel
from avfeed._fill.part import Part
from avfeed._media.video.files import VideoFile
from avfeed._ops.lipsync_mel import MEL_FRAMES_PER_SECOND, SAMPLE_RATE, num_mel_frames
from avfeed._plan.keys import derive
from avfeed._scan.manifests.text import each_line
from avfeed.compat._random import fresh_rng
from avfeed.recipes._lipsync import LipSync, LipSyncDeclaration
from avfeed.recipes._lipsync_windows import ConstantRateView

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["SyncNetDataset", "UNetDataset"]

_MAX_ATTEMPTS = 1000
_RATE_TOLERANCE = 0.002  # 29.97 fps passes for 30


class _Clips(torch.utils.data.Dataset[dict[str, Any]]):
    def __init__(self, paths: list[str], data: Any, **options: Any) -> None:
        self.video_paths = paths
        self.resolution, self.num_frames, self.video_fps = data.resolution, data.num_frames, data.video_fps
        self.audio_sample_rate, self.audio_mel_cache_dir = data.audio_sample_rate, data.audio_mel_cache_dir
        self._recipe = LipSync(self.resolution, num_frames=self.num_frames, fps=self.video_fps, **options)
        self._bound = bind(self._recipe, [])
        self.mel_window_length = num_mel_frames(self.num_frames)
        if self._recipe.audio:
            self._check_sample_rate()
        if self.audio_mel_cache_dir:
            os.makedirs(self.audio_mel_cache_dir, exist_ok=True)
        self._cache_folder = os.path.abspath(self.audio_mel_cache_dir) if self.audio_mel_cache_dir else None
        self._reported: set[str] = set()

    def __len__(self) -> int:
        return len(self.video_paths)

    def worker_init_fn(self, worker_id: int) -> None:
        """Do nothing, since workers need no setup.

        Args:
            worker_id: Ignored.
        """

    def read_audio(self, video_path: str) -> torch.Tensor:
        """Return the mel spectrogram of a whole video, `[80, T]`.

        Args:
            video_path: The video file.
        """
        self._check_sample_rate()
        with VideoFile(video_path) as video:
            mel = open_mel(video, self._cache_folder)
        return torch.from_numpy(mel.read(0, mel.length).T.copy())

    def crop_audio_window(self, original_mel: torch.Tensor, start_index: int) -> torch.Tensor:
        """Return the mel frames of one clip, `[1, 80, W]`. There are fewer than `W` if the mel ends earlier.

        Args:
            original_mel: The mel of a whole video, from `read_audio`.
            start_index: The number of the clip's first video frame.
        """
        first = int(MEL_FRAMES_PER_SECOND * start_index / self.video_fps + 1e-6)
        return original_mel[None, :, first : first + self.mel_window_length]

    def _check_sample_rate(self) -> None:
        if self.audio_sample_rate != SAMPLE_RATE:
            raise ValueError(f"the mel needs data.audio_sample_rate = {SAMPLE_RATE}, got {self.audio_sample_rate!r}")

    def _read(self, index: int) -> tuple[str, dict[str, torch.Tensor]]:
        """Load a sample from entry `index` or, if that is unusable, from its first usable replacement."""
        if not -len(self) <= index < len(self):
            raise IndexError(f"item {index} of {len(self)} videos")
        rng, errors = fresh_rng(), []
        row = {name: np.empty((1, *shape), dtype) for name, (shape, dtype) in self._recipe.layout(()).items()}
        for path in self._candidates(int(index) % len(self)):
            try:
                self._fill(path, rng, row)
            except MediaError as error:
                errors.append(error)
                continue
            for unusable in errors:
                if unusable.path not in self._reported:
                    self._reported.add(unusable.path)
                    warn(f"{unusable}; loading {path} in its place")
            return path, {name: torch.from_numpy(array)[0] for name, array in row.items()}
        listed = "".join(f"\n  {error}" for error in errors[:10])
        raise MediaError(self.video_paths[index], f"none of {len(errors)} videos tried is usable:{listed}")

    def _candidates(self, index: int) -> Iterator[str]:
        """Yield the entry, then its replacements. They are spread out, since bad files tend to be adjacent."""
        count, own = len(self), self.video_paths[index]
        yield own
        first = derive(0, index)
        stride = max(1, count // _MAX_ATTEMPTS)
        others = (self.video_paths[(first + step * stride) % count] for step in range(min(count, _MAX_ATTEMPTS)))
        yield from (path for path in dict.fromkeys(others) if path != own)

    def _fill(self, path: str, rng: np.random.Generator, row: dict[str, NDArray[Any]]) -> None:
        declaration = self._bound.declaration
        assert isinstance(declaration, LipSyncDeclaration)
        with VideoFile(path) as video:
            self._check_frame_rate(video, path)
            mel = open_mel(video, self._cache_folder) if self._recipe.audio else None
            reads = declaration.draw_from(ConstantRateView(video, self.video_fps, as_stored=True), mel, rng)
            self._bound.read(Part.of_video(video, row), reads)

    def _check_frame_rate(self, video: VideoFile, path: str) -> None:
        numbers = np.arange(len(video))
        if (np.abs(video.times * self.video_fps - numbers) > 0.5 + _RATE_TOLERANCE * numbers).any():
            rate = f"a varying {video.fps:.4g} fps" if video.variable_rate else f"{video.fps:.4g} fps"
            raise MediaError(path, f"it runs at {rate}, but data.video_fps is {self.video_fps:g}")


class UNetDataset(_Clips):
    """Samples for training LatentSync's U-Net.

    Each item has a random clip (`gt_pixel_values`), the same clip masked (`masked_pixel_values`, `masks`), a
    reference clip from elsewhere in the video (`ref_pixel_values`), the clip's `mel`, `video_path` and `start_idx`.

    Args:
        train_data_dir: A folder of `.mp4` files. It is used if `config.data.train_fileslist` is empty.
        config: LatentSync's configuration. `config.data` must have `train_fileslist`, `resolution`, `num_frames`,
            `video_fps`, `audio_sample_rate`, `audio_mel_cache_dir` and `mask_image_path`. The mel is loaded only if
            `config.model.add_audio_layer` and `config.run.use_syncnet` are both true.
    """

    def __init__(self, train_data_dir: str, config: Any) -> None:
        data = config.data
        self.load_audio_data = bool(config.model.add_audio_layer and config.run.use_syncnet)
        paths = _find_videos(data.train_fileslist, train_data_dir, _videos_inside)
        super().__init__(paths, data, mask=os.fspath(data.mask_image_path), audio=self.load_audio_data)

    def __getitem__(self, idx: int) -> dict[str, Any]:
        path, sample = self._read(idx)
        return {
            "gt_pixel_values": sample["video"],
            "masked_pixel_values": sample["masked_video"],
            "ref_pixel_values": sample["reference"],
            "mel": sample.get("mel", []),
            "masks": sample["visible"].repeat(self.num_frames, 1, 1, 1),
            "video_path": path,
            "start_idx": int(sample["start_frame"]),
        }


class SyncNetDataset(_Clips):
    """Samples for training LatentSync's SyncNet.

    Each item has a clip (`frames`), a mel (`audio_samples`) and a label `y`. In half of the reads the mel belongs to
    the clip and `y` is 1. In the others the clip comes from elsewhere in the same video and `y` is 0.

    Args:
        data_dir: A folder that is searched recursively for `.mp4` files. It is used if `fileslist` is empty.
        fileslist: A text file with one video path per line.
        config: LatentSync's configuration. `config.data` must have `resolution`, `num_frames`, `video_fps`,
            `audio_sample_rate` and `audio_mel_cache_dir`.
    """

    def __init__(self, data_dir: str, fileslist: str, config: Any) -> None:
        paths = _find_videos(fileslist, data_dir, _videos_below)
        super().__init__(paths, config.data, mask=None, reference=False, mismatched=0.5)

    def __getitem__(self, idx: int) -> dict[str, Any]:
        _, sample = self._read(idx)
        return {"frames": sample["video"], "audio_samples": sample["mel"], "y": sample["matched"].float()[None]}


def _find_videos(list_file: str, folder: str, search: Callable[[str], Iterator[str]]) -> list[str]:
    if not (list_file or folder):
        raise ValueError("give a list file or a folder of videos: both are empty")
    source = os.fspath(list_file or folder)
    paths = list(filter(None, map(str.rstrip, each_line(source))) if list_file else search(source))
    if not paths:
        raise ValueError(
            f"{source}: the list is empty" if list_file else f"{source}: the folder is empty of .mp4 files"
        )
    return paths


def _videos_inside(folder: str) -> Iterator[str]:
    return (os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(".mp4"))


def _videos_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            yield from _videos_below(path, above | {real})
        elif name.endswith(".mp4"):
            yield path

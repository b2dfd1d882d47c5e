"""SpecAugment (Park et al., 2019), with the defaults of icefall's recipes and lhotse's names for the options."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_count, check_number
from avfeed._ops.augment import spec_augment
from avfeed._plan.keys import uniforms
from avfeed.transforms._audio import AudioStep, Floats, planes

Ints = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class SpecAugment(AudioStep):
    """Apply SpecAugment to features: time warping, frequency masking and time masking.

    Put it after a feature transform such as `Fbank`. It sees each row without its padding, and fills the masks with
    the mean of that row. The options have lhotse's names, and the defaults are those of icefall's recipes.

    Args:
        time_warp_factor: The largest number of frames by which time warping moves a random frame. 0 or `None` turns
            warping off. A row of at most `2 * time_warp_factor + 1` frames is not warped.
        num_feature_masks: The number of frequency masks.
        features_mask_size: Each frequency mask covers fewer bins than this.
        num_frame_masks: The largest number of time masks. A short row gets fewer.
        frames_mask_size: Each time mask covers fewer frames than this.
        max_frames_mask_fraction: The largest fraction of the frames that all time masks together may cover.
        p: The probability of applying the transform to a sample.

    Examples:
        >>> from avfeed import transforms as T
        >>> recipe = avfeed.Sample(avfeed.Window(0.5), fbank=avfeed.outputs.Audio(16000, T.Fbank(80), T.SpecAugment()))
        >>> next(iter(avfeed.Loader("speech/", recipe, batch_size=4)))["fbank"].shape
        (4, 50, 80)
    """

    time_warp_factor: int | None = 80
    num_feature_masks: int = 2
    features_mask_size: int = 27
    num_frame_masks: int = 10
    frames_mask_size: int = 100
    max_frames_mask_fraction: float = 0.15
    p: float = 0.9

    _takes_features: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.time_warp_factor is not None:
            check_count("time_warp_factor", self.time_warp_factor, 0)
        check_count("num_feature_masks", self.num_feature_masks, 0)
        check_count("features_mask_size", self.features_mask_size)
        check_count("num_frame_masks", self.num_frame_masks, 0)
        check_count("frames_mask_size", self.frames_mask_size)
        check_number("max_frames_mask_fraction", self.max_frames_mask_fraction, 0, 1)
        check_number("p", self.p, 0, 1)

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        draws = uniforms(keys, 3 + 2 * (self.num_feature_masks + self.num_frame_masks))
        frames, bins = np.array([array.shape[-2:] for array in arrays], np.int64).T
        warps = self._warps(frames, draws[:, 1], draws[:, 2])
        boxes = self._boxes(frames[:, None], bins[:, None], draws[:, 3::2], draws[:, 4::2])
        chosen = np.flatnonzero((draws[:, 0] < self.p) & (frames * bins > 0)).tolist()
        positions = [at for at in chosen for _ in range(math.prod(arrays[at].shape[:-2]))]  # once for each channel
        spec_augment(planes([arrays[at] for at in chosen], 2), warps[positions], list(boxes[positions]))
        return arrays

    def _warps(self, frames: Ints, centre_draws: NDArray[np.float64], shift_draws: NDArray[np.float64]) -> Ints:
        """Return `[rows, 2]`: a frame, and the position that it moves to. Equal values mean no warp."""
        reach = self.time_warp_factor or 0
        room = frames - 2 * reach - 1
        centres = reach + 1 + (centre_draws * room).astype(np.int64)
        shifts = (shift_draws * (2 * reach + 1)).astype(np.int64) - reach
        return np.stack([centres, centres + shifts * (room > 0)], axis=1)

    def _boxes(
        self, frames: Ints, bins: Ints, size_draws: NDArray[np.float64], place_draws: NDArray[np.float64]
    ) -> NDArray[np.int32]:
        """Return `[rows, masks, 4]`: each mask's first frame, stop frame, first bin and stop bin.

        The frequency masks come first. An unused mask is empty.
        """
        allowed = self.max_frames_mask_fraction * frames
        in_use = np.minimum(np.ceil(allowed / self.frames_mask_size), self.num_frame_masks)
        frame_limits = np.minimum(allowed // np.maximum(in_use, 1), self.frames_mask_size)
        numbers = np.arange(-self.num_feature_masks, self.num_frame_masks)
        of_bins = numbers < 0
        limits = np.where(of_bins, self.features_mask_size, frame_limits * (numbers < in_use))
        sides = np.where(of_bins, bins, frames)
        sizes = np.minimum(np.floor(size_draws * limits), sides)
        firsts = np.floor(place_draws * (sides - sizes))
        stops = firsts + sizes
        ends = [firsts * ~of_bins, np.where(of_bins, frames, stops), firsts * of_bins, np.where(of_bins, stops, bins)]
        return np.stack(ends, axis=2).astype(np.int32)

"""The transforms of one output, split into those that are fused ("folded") into decoding and the rest.

A transform draws from `generator(derive(key, -5, stream, kind, ordinal))`. The parts are the sample's key, the output's
stream, the CRC-32 of the transform's name, and its position among the transforms of that name. The same seed must keep
drawing the same samples, so none of this may change.
"""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from numbers import Integral
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._ops.pixels import Levels
from avfeed._ops.resize import Box
from avfeed._plan.keys import derive, generator
from avfeed.transforms._audio import AudioStep
from avfeed.transforms._callables import name_of, takes_arguments, takes_tensors
from avfeed.transforms._color import Color, ColorJitter
from avfeed.transforms._crops import BoxCrop, ThreeCrop
from avfeed.transforms._geometry import (
    Crop,
    Geometry,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    Scaling,
    Size,
    TooSmall,
)
from avfeed.transforms._pixels import Normalize
from avfeed.transforms._seeded import Seeded

__all__ = ["Chain", "Form", "Step", "Stepped", "TooSmall", "View", "step_name"]

Step = Callable[[NDArray[Any], Generator], Any]

_STEP_DRAWS = -5  # sets the steps' keys apart from all others that derive from a sample's


class View(NamedTuple):
    """The combined crop, resize and flip of the fused transforms."""

    box: Box  # top, left, height and width, in fractions of the unmirrored image
    size: Size  # the box is resized to this height and width,
    flip: bool  # and then mirrored


class Form(NamedTuple):
    """The shape and type of a row."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    time_axis: int | None


class Stepped(NamedTuple):
    """Some rows after the transforms."""

    arrays: list[NDArray[Any]]
    lengths: list[int] | None  # without padding, if a step padded the rows itself
    is_copy: bool  # whether no step will use the arrays' memory again


class Chain:
    """Validated transforms: leading geometry and color, a `Normalize`, and the rest. `pixels` is False for audio."""

    padding_value = 0.0  # for the shorter rows of a batch
    has_own_lengths = False  # whether `apply` gives them
    has_own_steps = True  # whether a user's code may be among the rest

    def __init__(self, steps: Sequence[object], stream: int | str | None = None, *, pixels: bool) -> None:
        checked = [_check_step(step, pixels) for step in steps]
        key_parts = _key_parts(checked, stream)
        self._geometry: list[tuple[Geometry, tuple[int, ...]]] = []
        self._colors: list[tuple[Color, tuple[int, ...]]] = []
        self.channels = 3  # of an image after the folded steps
        self.normalize: Normalize | None = None
        folded = 0
        for step, parts in zip(checked, key_parts, strict=True):
            if self.normalize is None and type(step) is Normalize:
                self.normalize = step
            elif self.normalize is None and isinstance(step, Color) and type(step).__call__ is Color.__call__:
                self._colors.append((step, parts))
                self.channels = step._channels_for(self.channels)
            elif _can_fold(step, [earlier for earlier, _ in self._geometry], [color for color, _ in self._colors]):
                self._geometry.append((step, parts))
            else:
                break
            folded += 1
        self.rest: tuple[Step, ...] = tuple(checked[folded:])
        self._rest_key_parts = key_parts[folded:]
        if self.normalize is not None and self.channels == 1:
            self.normalize(np.zeros((1, 1, 1), np.float32))  # Raises if it has values for three channels.
        geometry = [step for step, _ in self._geometry]
        _check_crops(geometry, self.rest)
        self.fixed_size: Size | None = _fixed_size(geometry)
        self.gives_buckets = any(step._gives_buckets for step in geometry)
        self.crops = 3 if any(isinstance(step, ThreeCrop) for step in geometry) else 1  # views of each window
        self.box_crop = next((step for step in geometry if isinstance(step, BoxCrop)), None)
        first = next(iter(geometry), None)
        # A later resize folds into one resampling of the source, which an image that was shrunk first cannot give.
        only_cut = all(isinstance(step, Crop | RandomHorizontalFlip) for step in geometry[1:])
        self.leading_resize: Scaling | None = first if isinstance(first, Scaling) and only_cut else None

    def size_for(self, height: int, width: int) -> Size:
        """Return the size of a frame after the fused geometry. Raises `TooSmall`."""
        size = int(height), int(width)
        for step, _ in self._geometry:
            size = step._size_for(*size)
        return size

    def stored_size(self, height: int, width: int) -> Size:
        """Return the size that a pack stores: that of a leading resize, if it shrinks and is safe to apply twice."""
        source, step = (int(height), int(width)), self.leading_resize
        if step is None:
            return source
        scaled = step._scaled_size(*source)
        is_stable = step._size_for(*scaled) == step._size_for(*source)
        return scaled if is_stable and scaled[0] <= height and scaled[1] <= width else source

    def view(self, height: int, width: int, key: int, crop: int = 0) -> View:
        """Draw the folded geometry for the sample with this key, and one crop of a `ThreeCrop`. Raises `TooSmall`."""
        height, width = int(height), int(width)
        top, left, box_height, box_width, flip = 0.0, 0.0, 1.0, 1.0, False
        for step, parts in self._geometry:
            size = step._size_for(height, width)
            draws = step._draw(generator(derive(key, *parts))) if step._num_draws else []
            region = step._region(height, width, [crop] if isinstance(step, ThreeCrop) else draws)
            unmirrored_left = width - region.left - region.width if flip else region.left
            top += box_height * region.top / height
            left += box_width * unmirrored_left / width
            box_height *= region.height / height
            box_width *= region.width / width
            flip ^= region.flip
            height, width = size
        return View((top, left, box_height, box_width), (height, width), flip)

    def recoloring(self, key: int) -> Callable[[Levels], Levels] | None:
        """Draw the folded colour steps for the sample with this key. The function gives a new uint8 [C, H, W]."""
        if not self._colors:
            return None
        drawn = [(step, step._draw(generator(derive(key, *parts)))) for step, parts in self._colors]

        def recolor(levels: Levels) -> Levels:
            for step, draws in drawn:
                source, levels = levels, np.empty((step._channels_for(len(levels)), *levels.shape[1:]), np.uint8)
                step._write(source, levels, draws)
            return levels

        return recolor

    def apply_rest(self, array: NDArray[Any], key: int) -> NDArray[Any]:
        """Run the steps that were not folded, for the sample with this key."""
        for number in range(len(self.rest)):
            array = self._run_step(number, array, key)
        return array

    def apply(
        self,
        arrays: list[NDArray[Any]],
        keys: list[int],
        *,
        is_shared: bool = False,
        speeds: Sequence[Fraction] | None = None,
        window: int | None = None,
    ) -> Stepped:
        """`apply_rest` for the rows of a part, of which images have one.

        The rest is for audio. `is_shared` rows may not be written to. A `Speed` that was not folded plays them at
        `speeds`, and cuts them to the `window`'s number of samples.
        """
        return Stepped(list(map(self.apply_rest, arrays, keys)), None, is_copy=False)

    def _run_step(self, number: int, array: NDArray[Any], key: int) -> NDArray[Any]:
        step, rng = self.rest[number], generator(derive(key, *self._rest_key_parts[number]))
        with timing.step(step_name(step)):
            return _as_array(step, step(array, rng))

    def _try_out(self, array: NDArray[Any]) -> NDArray[Any]:
        return self.apply_rest(array, 0)

    def probe(self, form: Form) -> Form:
        """Find the shape, dtype and time axis that `rest` returns for a row, by running it on noise."""
        if not self.rest:
            return form
        result = self._try_out(_noise(form.shape, form.dtype))
        if form.time_axis is None:
            return Form(result.shape, result.dtype, None)
        # A multiple suits steps that need the length to divide, and 16 or more shows through those that subsample.
        shape = list(form.shape)
        length = max(shape[form.time_axis], 1)
        shape[form.time_axis] = length * max(2, math.ceil(16 / length))
        longer = self._try_out(_noise(tuple(shape), form.dtype))
        moved = [axis for axis, (a, b) in enumerate(zip(result.shape, longer.shape, strict=False)) if a != b]
        if longer.ndim != result.ndim or longer.dtype != result.dtype or len(moved) > 1:
            raise ValueError(
                f"only one axis of a step's result may vary with time, but {', '.join(map(step_name, self.rest))} made "
                f"{result.dtype} {result.shape} of {form.shape}, and {longer.dtype} {longer.shape} of {tuple(shape)}"
            )
        return Form(result.shape, result.dtype, moved[0] if moved else None)


def _check_step(step: object, pixels: bool) -> Step:
    if isinstance(step, type):
        raise ValueError(f"a step must be an instance, got the class itself; write {step.__name__}(...)")
    if not callable(step):
        raise ValueError(f"a step must be a callable (array, rng) -> array, got {step!r}")
    name = step_name(step)
    if takes_tensors(step):
        raise ValueError(f"{name} takes a tensor and may draw from torch's global generator; wrap it in Seeded(...)")
    if not takes_arguments(step, 2):
        raise ValueError(
            f"a step is called with (array, rng), which {name} does not accept; add an rng argument, or wrap a "
            "function of the array alone in Seeded(...)"
        )
    if not pixels and isinstance(step, Geometry | Color | Normalize):
        raise ValueError(f"{name} is a step for video and images, and this output is neither")
    if pixels and isinstance(step, AudioStep):
        raise ValueError(f"{name} is a step for audio, but this output is a video or an image")
    return step


def step_name(step: object) -> str:
    return step_name(step.fn) if isinstance(step, Seeded) else name_of(step)


def _key_parts(steps: Sequence[Step], stream: int | str | None) -> list[tuple[int, ...]]:
    """Return, for each transform, the numbers that derive its key from the sample's key."""
    if isinstance(stream, bool) or not (stream is None or isinstance(stream, Integral | str)):
        raise ValueError(f"stream must be an integer or a string, got {stream!r}")
    stream_number = 0 if stream is None else 1 + zlib.crc32(str(stream).encode())
    seen: Counter[int] = Counter()
    parts: list[tuple[int, ...]] = []
    for step in steps:
        kind = zlib.crc32(step_name(step).encode())
        parts.append((_STEP_DRAWS, stream_number, kind, seen[kind]))
        seen[kind] += 1
    return parts


def _can_fold(step: Step, earlier: Sequence[Geometry], colors: Sequence[Color]) -> TypeGuard[Geometry]:
    if not isinstance(step, Geometry) or type(step).__call__ is not Geometry.__call__:
        return False
    # Contrast is about the mean of the whole image, which a crop that came first would change.
    if any(isinstance(color, ColorJitter) for color in colors) and not isinstance(step, RandomHorizontalFlip):
        return False
    # Shrinking and then enlarging loses detail on purpose, as for super-resolution. One resize would keep it.
    if isinstance(step, Resize) and any(isinstance(other, BoxCrop | Scaling | RandomResizedCrop) for other in earlier):
        size = _fixed_size(earlier)
        if size is None:
            return int(np.max(step.size)) <= _max_shorter_side(earlier)
        height, width = step._size_for(*size)
        return height <= size[0] and width <= size[1]
    return True


def _check_crops(geometry: Sequence[Geometry], rest: Sequence[Step]) -> None:
    """Validate the positions of `BoxCrop` and `ThreeCrop`, which can only be applied while decoding."""
    if any(isinstance(step, BoxCrop) for step in (*geometry[1:], *rest)):
        raise ValueError("BoxCrop's boxes are in the source's pixels, so it must be an output's first step")
    if sum(isinstance(step, ThreeCrop) for step in geometry) > 1:
        raise ValueError("an output takes one ThreeCrop")
    if any(isinstance(step, ThreeCrop) for step in rest):
        raise ValueError("ThreeCrop is applied while decoding, so put it before ColorJitter and steps of your own")


def _max_shorter_side(steps: Sequence[Geometry]) -> float:
    """A bound on the shorter side after steps that give no fixed size."""
    last = next((step for step in reversed(steps) if isinstance(step, Scaling)), None)
    return last.size if isinstance(last, Resize) and isinstance(last.size, int) else math.inf


def _fixed_size(steps: Sequence[Geometry]) -> Size | None:
    """Return the output size if it is the same for every input. Raises for a crop that no input could fill."""
    size: Size | None = None
    for number, step in enumerate(steps):
        if isinstance(step, Crop):
            height, width = step.size
            if size is None:
                fits = min(height, width) <= _max_shorter_side(steps[:number])
            else:
                fits = height <= size[0] and width <= size[1]
            if not fits:
                raise ValueError(f"{step} is larger than any frame that {', '.join(map(repr, steps[:number]))} gives")
        if size is not None:
            size = step._size_for(*size)
        elif isinstance(step, BoxCrop | Crop | RandomResizedCrop | Resize) and isinstance(step.size, tuple):
            size = step.size
    return size


def _as_array(step: Step, result: Any) -> NDArray[Any]:
    try:
        array = np.asarray(result)
    except (TypeError, ValueError, RuntimeError) as error:  # a ragged list, or a tensor that NumPy cannot view
        raise TypeError(f"the step {step_name(step)} must return a numeric array: {error}") from error
    if array.dtype.kind not in "biufc":
        found = f"an array of {result.dtype}" if isinstance(result, np.ndarray) else type(result).__name__
        raise TypeError(f"the step {step_name(step)} must return a numeric array, got {found}")
    return array


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return 0 to 255 for integer types, or 0 to 1 for floats, which is valid for both images and audio."""
    rng = generator(0)
    if np.issubdtype(dtype, np.floating):
        return rng.random(shape, np.float32).astype(dtype, copy=False)
    return rng.integers(0, 256, shape, np.uint8).astype(dtype, copy=False)

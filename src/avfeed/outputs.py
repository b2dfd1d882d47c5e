"""The outputs of a `Sample`. Each one describes what a key of the batch holds."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from avfeed._base.arguments import check_count, check_flag, check_positive
from avfeed._media.audio.reader import checked_rate
from avfeed.transforms._audio_chain import AudioChain
from avfeed.transforms._chain import Chain
from avfeed.transforms._waveform import level_step

__all__ = ["Array", "Audio", "Column", "Image", "Text", "Video"]

_Step = Callable[..., Any]
_DTYPES = "uint8", "float32", "float16", "bfloat16"


@dataclass(frozen=True, init=False)
class Video:
    """The RGB frames of a video, `[T, 3, H, W]` by default.

    The batch also has `NAME_lengths`, the number of frames before padding, and `NAME_times`, the timestamp of each
    frame in seconds. A folder of frames counts as a video, and an image counts as a video of one frame.

    Args:
        *steps: Transforms from `avfeed.transforms`, or functions `(array, rng) -> array`, applied in order. A function
            receives `[T, C, H, W]`, whatever the `layout`.
        source: The column that has the path of the file, or a suffix such as `".mp4"` for the file with the same stem
            as `path`.
        layout: The order of the axes in a row. It can be any order of `"TCHW"`, such as `"CTHW"`.
        dtype: `"uint8"`, `"float32"`, `"float16"` or `"bfloat16"`, or the NumPy or torch type. The default is uint8, or
            float32 after `Normalize`. bfloat16 needs the loader's `output="torch"` or a `device`, and the loader's
            `transform` then sees float32.
        optional: Whether to keep items that have no such file. Their rows hold zeros, and their `NAME_lengths` is 0. If
            False, they are skipped.
        stream: A name or number that gives this output its own random draws. By default, outputs with the same
            transforms draw the same crops and flips.
        square_pixels: Whether to stretch anamorphic video, which has non-square pixels, to the shape that a player
            shows. If False, frames keep their stored size.

    Examples:
        >>> from avfeed import transforms as T
        >>> video = avfeed.outputs.Video(T.RandomResizedCrop(64), T.Normalize(0.45, 0.225), layout="CTHW")
        >>> recipe = avfeed.Sample(avfeed.Window(frames=8), video=video)
        >>> next(iter(avfeed.Loader("clips/", recipe, batch_size=2)))["video"].shape
        (2, 3, 8, 64, 64)
    """

    steps: tuple[_Step, ...]
    source: str
    layout: str
    dtype: str | None
    optional: bool
    stream: int | str | None
    square_pixels: bool

    def __init__(
        self,
        *steps: _Step,
        source: str = "path",
        layout: str = "TCHW",
        dtype: Any = None,
        optional: bool = False,
        stream: int | str | None = None,
        square_pixels: bool = True,
    ) -> None:
        check_flag("square_pixels", square_pixels)
        if not isinstance(layout, str) or sorted(layout) != sorted("TCHW"):
            raise ValueError(f'layout must be an order of the axes "TCHW", such as "CTHW"; got {layout!r}')
        dtype = _pixel_type(dtype, Chain(steps, stream, pixels=True))
        options = {"layout": layout, "dtype": dtype, "stream": stream, "square_pixels": bool(square_pixels)}
        _set(self, steps=steps, source=source, optional=optional, **options)


@dataclass(frozen=True, init=False)
class Image:
    """One RGB image, `[3, H, W]`, rotated upright.

    Args:
        *steps: Transforms from `avfeed.transforms`, or functions `(array, rng) -> array`, applied in order.
        source: The column that has the path of the file, or a suffix such as `".png"` for the file with the same stem
            as `path`.
        dtype: `"uint8"`, `"float32"`, `"float16"` or `"bfloat16"`, or the NumPy or torch type. The default is uint8, or
            float32 after `Normalize`. bfloat16 needs the loader's `output="torch"` or a `device`, and the loader's
            `transform` then sees float32.
        optional: Whether to keep items that have no such file. Their rows hold zeros, and their `NAME_lengths` is 0. If
            False, they are skipped.
        stream: A name or number that gives this output its own random draws. By default, outputs with the same
            transforms draw the same crops and flips.
    """

    steps: tuple[_Step, ...]
    source: str
    dtype: str | None
    optional: bool
    stream: int | str | None

    def __init__(
        self,
        *steps: _Step,
        source: str = "path",
        dtype: Any = None,
        optional: bool = False,
        stream: int | str | None = None,
    ) -> None:
        dtype = _pixel_type(dtype, Chain(steps, stream, pixels=True))
        _set(self, steps=steps, source=source, dtype=dtype, optional=optional, stream=stream)


@dataclass(frozen=True, init=False)
class Audio:
    """A float32 waveform `[N]`, or features `[frames, bins]` after a transform such as `Fbank`.

    The batch also has `NAME_lengths`, the length of each row before padding.

    If a `Video` output has the same `source`, this is that video's audio, aligned with its frames. Without a `Video`,
    the audio of a video file is timed from its own first sample.

    Args:
        sample_rate: The sample rate in Hz. Audio at other rates is resampled.
        *steps: Transforms from `avfeed.transforms`, or functions `(array, rng) -> array`, applied in order.
        source: The column that has the path of the file, or a suffix such as `".wav"` for the file with the same stem
            as `path`.
        channels: `"mean"` mixes down to mono, `"all"` returns `[C, N]`, and a number selects one channel, counting from
            0. An item with a `channel` column has only that channel.
        optional: Whether to keep items that have no such file or audio stream. Their rows hold zeros, and their
            `NAME_lengths` is 0. If False, they are skipped.
        stream: A name or number that gives this output its own random draws. By default, outputs with the same
            transforms draw the same augmentations.
        normalize: Scale each row before its transforms, by its `"peak"` or its `"loudness"`. None leaves the level as
            it is.
        level: The target for `normalize`, from -100 to 0. For `"peak"` it is in dBFS, and the default is 0. For
            `"loudness"` it is in LUFS, and the default is -23.

    Examples:
        >>> recipe = avfeed.Sample(fbank=avfeed.outputs.Audio(16000, avfeed.transforms.Fbank(80)))
        >>> batch = next(iter(avfeed.Loader("speech/", recipe, batch_size=4)))
        >>> batch["fbank"].shape[2], batch["fbank_lengths"].shape
        (80, (4,))
    """

    sample_rate: int
    steps: tuple[_Step, ...]
    source: str
    channels: Literal["mean", "all"] | int
    optional: bool
    stream: int | str | None
    normalize: Literal["peak", "loudness"] | None
    level: float | None

    def __init__(
        self,
        sample_rate: int,
        *steps: _Step,
        source: str = "path",
        channels: Literal["mean", "all"] | int = "mean",
        optional: bool = False,
        stream: int | str | None = None,
        normalize: Literal["peak", "loudness"] | None = None,
        level: float | None = None,
    ) -> None:
        check_positive("sample_rate, the first argument,", sample_rate)
        if isinstance(channels, str) and channels not in ("mean", "all"):
            raise ValueError(f"channels must be 'mean', 'all' or a channel's number, got {channels!r}")
        channels = channels if isinstance(channels, str) else check_count("channels", channels, 0)
        options = {"channels": channels, "stream": stream, "normalize": normalize, "level": level}
        _set(self, sample_rate=checked_rate(sample_rate), steps=steps, source=source, optional=optional, **options)
        _ = self._chain  # Building it validates the steps.

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the options. The chain can hold a megabyte of mel filters, and is rebuilt on first use."""
        return {name: value for name, value in vars(self).items() if name != "_chain"}

    @cached_property
    def _chain(self) -> AudioChain:
        level = level_step(self.normalize, self.level, self.sample_rate)
        return AudioChain(self.steps, self.stream, self.sample_rate, level)


@dataclass(frozen=True)
class Text:
    """An item's text, as a string or as token ids.

    A window never cuts the text. The loader therefore warns once if a `Sample` has both a `Text` and a window of an
    audio file.

    Args:
        tokenize: A function from a string to a sequence of integers, such as a tokenizer's `encode`. The batch then has
            the padded ids as int64 `[B, L]`, and their `NAME_lengths`. With None, it has a list of strings.
        source: The column that has the text, or a suffix such as `".txt"` for the text file with the same stem as
            `path`.
        optional: Whether to keep items that have no text. Their text is empty, and their `NAME_lengths` is 0. If False,
            they are skipped.
    """

    tokenize: Callable[[str], Any] | None = None
    _: KW_ONLY
    source: str = "text"
    optional: bool = False

    def __post_init__(self) -> None:
        if self.tokenize is not None and not callable(self.tokenize):
            raise ValueError(f"tokenize must be a function, got {self.tokenize!r}; to name a column, pass source=")
        _set(self, source=self.source, optional=self.optional)


@dataclass(frozen=True, kw_only=True)
class Array:
    """An array from a `.npy` or `.safetensors` file, or from a list of numbers in the item's row.

    Use it for codec tokens, frame labels or cached embeddings. The array keeps its dtype and is padded on its first
    axis. The batch also has `NAME_lengths`, the length of that axis before padding.

    Args:
        source: The column that has the path of the file or the list, or a suffix such as `".npy"` for the file with the
            same stem as `path`.
        rate: The number of entries per second along the first axis, which is then cut to the window. With None, the
            array has no time axis and is loaded whole.
        optional: Whether to keep items that have no such array. Their rows hold zeros, and their `NAME_lengths` is 0.
            If False, they are skipped.
    """

    source: str = "path"
    rate: float | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        if self.rate is not None:
            check_positive("rate", self.rate)
        _set(self, source=self.source, optional=self.optional)


@dataclass(frozen=True)
class Column:
    """The value of one column of the dataset, unchanged.

    A numeric column becomes an array. If it has empty cells, the array is float with NaN in their place. Any other
    column becomes a list.

    Args:
        name: The column's name, either as the manifest spells it or as the catalog does. `"duration"` is the item's
            length in seconds.
    """

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"a Column takes a column's name, got {self.name!r}")


def _set(output: object, *, source: str, optional: bool, **others: Any) -> None:
    """Validate the options that outputs share, and set the fields of a frozen one."""
    if not isinstance(source, str) or source in ("", "."):
        raise ValueError(f"source must be a column's name or a suffix such as '.npy', got {source!r}")
    check_flag("optional", optional)
    for name, value in {"source": source, "optional": bool(optional), **others}.items():
        object.__setattr__(output, name, value)


def _pixel_type(dtype: Any, chain: Chain) -> str | None:
    """The name of a type that was given as text, or as NumPy's or torch's."""
    if dtype is None:
        return None
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}, got {dtype!r}")
    if not chain.rest and (name == "uint8") != (chain.normalize is None):
        way_out = "leave Normalize out" if name == "uint8" else "add Normalize(mean, std); Normalize(0, 1) gives 0 to 1"
        raise ValueError(f"dtype={name} does not fit these steps; {way_out}")
    return name

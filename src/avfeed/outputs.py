"""What a key of a `Sample`'s batch holds.

`source` is a column of the catalog, or a suffix such as ".npy" for the file of the same stem as `path`. With
`optional=True` a row may lack the medium, and its `NAME_lengths` is then 0. Outputs with the same steps make the same
random draws, unless `stream` gives them different names.
"""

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
    """RGB frames: uint8, or float32 after `Normalize`. Brings `NAME_lengths` and the frames' true `NAME_times`.

    A frame folder is a video, and a picture is a video of one frame. `layout` is any order of "TCHW". `dtype` may be
    float16, or bfloat16 for torch. Non-square pixels are stretched as a player shows them, unless `square_pixels` is
    False.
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
    """One upright RGB picture [3, H, W]: uint8, or float32 after `Normalize`. `dtype` is as for `Video`."""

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
    """float32 [N] at `sample_rate`, or [C, N] with `channels="all"`; a number picks one channel. Brings `NAME_lengths`.

    After a feature step it is [frames, bins]. With the `source` of a `Video`, it is that video's audio, on the clock of
    its frames.

    `normalize` scales each row before its steps: "peak" to `level` dBFS, by default 0, and "loudness" to `level` LUFS,
    by default -23.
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

    @cached_property
    def _chain(self) -> AudioChain:
        level = level_step(self.normalize, self.level, self.sample_rate)
        return AudioChain(self.steps, self.stream, self.sample_rate, level)


@dataclass(frozen=True)
class Text:
    """The row's text, never cut: a string, or the int64 ids that `tokenize(text)` gives, with `NAME_lengths`."""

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
    """A `.npy` or `.safetensors` file, or a list in the row, padded on its first axis. Brings `NAME_lengths`.

    With `rate`, that axis is time, at so many entries a second, and is cut to the window.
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
    """The row's value, as written. A numeric column becomes an array, and any other a list."""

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

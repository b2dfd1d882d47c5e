"""The stretch of an item that all outputs of a `Sample` share."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from avfeed._base.arguments import check_choice, check_count, check_positive


@dataclass(frozen=True)
class Window:
    """A stretch of each item, given in `seconds` or in `frames`. With neither, it is the whole item."""

    seconds: float | None = None
    _: KW_ONLY
    frames: int | None = None
    """The number of frames. Audio then covers `frames / fps` seconds, or `frames * stride` of the source's frames."""
    fps: float | None = None
    """Choose frames by time: frame k is the one on display `k / fps` seconds after the start."""
    stride: int = 1
    """Choose frames by number: every `stride`th one."""
    start: Literal["random", "center", "first"] = "random"
    short: Literal["skip", "pad", "loop"] = "skip"
    """A shorter item is left out; or ends in its last frame and silence, past `NAME_lengths`; or repeats."""

    def __post_init__(self) -> None:
        for name in "seconds", "fps":
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
                object.__setattr__(self, name, float(getattr(self, name)))
        if self.frames is not None:
            object.__setattr__(self, "frames", check_count("frames", self.frames))
        object.__setattr__(self, "stride", check_count("stride", self.stride))
        check_choice("start", self.start, ("random", "center", "first"))
        check_choice("short", self.short, ("skip", "pad", "loop"))
        if self.seconds is not None and self.frames is not None:
            raise ValueError(f"give a window seconds or frames, not both; got {self.seconds:g} and {self.frames}")
        if self.fps is not None and self.stride != 1:
            raise ValueError(f"fps chooses frames by time and stride by number; got {self.fps:g} and {self.stride}")
        if self.seconds is not None and self.fps is not None and not round(self.seconds * self.fps):
            raise ValueError(f"{self.seconds:g} s at {self.fps:g} fps holds no frame")

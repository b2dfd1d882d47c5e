"""How a frame is cropped and resized for an output, which also decides what a pack stores of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from avfeed._base.errors import MediaError, warn
from avfeed._catalog.frame_rows import holds_video_files
from avfeed._catalog.second_media import NON_SQUARE, holds_decoded_pictures
from avfeed._catalog.table import Table
from avfeed._media.audio.reader import Channels
from avfeed._media.video.reader import WHOLE, Frame, FrameSource, centre_part
from avfeed._ops.pixels import Mask
from avfeed._ops.resize import Box
from avfeed._pack.audio import channel_setting

if TYPE_CHECKING:
    from avfeed.transforms._chain import Chain

Size = tuple[int, int]  # height, width


class Framing(ABC):
    """By default the recipe draws a crop box, and a pack keeps the whole frame so that any box can still be drawn."""

    allows_half_size: ClassVar[bool] = False  # whether a JPEG that is shrunk enough may be decoded at half its size

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What `pack.json` records, as JSON values. A `size` of None means that frames keep theirs."""

    @abstractmethod
    def stored_size(self, height: int, width: int) -> Size:
        """The size at which a pack keeps a frame."""

    def stored_part(self, height: int, width: int) -> Box:
        """The part of a frame that a pack keeps, in fractions."""
        return WHOLE

    def picture_size(self, video: FrameSource) -> Size:
        """The height and width that a video's frames have before they are fitted."""
        return video.height, video.width

    def write(
        self, frame: Frame, out: NDArray[Any], box: Box, flip: bool, masked: NDArray[Any] | None, mask: Mask | None
    ) -> None:
        """Write a frame into `out` [C, H, W]."""
        frame.write_part(out, box, flip=flip)

    def write_stored(self, frame: Frame, out: NDArray[Any]) -> None:
        """Write a frame as a pack keeps it."""
        self.write(frame, out, WHOLE, False, None, None)

    def expected_settings(self) -> dict[str, Any]:
        """The settings that a pack must have to return the same pixels as its source."""
        return self.settings


@dataclass(frozen=True)
class Stretch(Framing):
    """Resizes the whole frame, ignoring its aspect ratio. Color conversion comes first, and a mask may apply."""

    size: Size

    @property
    def settings(self) -> dict[str, Any]:
        return {"recipe": "lipsync", "size": list(self.size)}

    def stored_size(self, height: int, width: int) -> Size:
        return self.size

    def write(
        self, frame: Frame, out: NDArray[Any], box: Box, flip: bool, masked: NDArray[Any] | None, mask: Mask | None
    ) -> None:
        frame.write(out, masked=masked, mask=mask)


@dataclass(frozen=True)
class Center(Framing):
    """The largest center crop with the aspect ratio of `size`. Without a size, frames must have the output's."""

    size: Size | None

    @property
    def settings(self) -> dict[str, Any]:
        return {"recipe": "frames", "size": self.size and list(self.size)}

    def stored_size(self, height: int, width: int) -> Size:
        return self.size or (height, width)

    def stored_part(self, height: int, width: int) -> Box:
        return centre_part((height, width), self.stored_size(height, width))

    def write(
        self, frame: Frame, out: NDArray[Any], box: Box, flip: bool, masked: NDArray[Any] | None, mask: Mask | None
    ) -> None:
        if self.size is None and frame.size != out.shape[1:]:
            (height, width), (_, rows, columns) = frame.size, out.shape
            raise MediaError(frame.address, f"its size is {width}x{height}, not {columns}x{rows}; pass size= to resize")
        frame.write_centre(out, flip=flip)

    def expected_settings(self) -> dict[str, Any]:
        return self.settings if self.size else {"recipe": "frames"}


@dataclass(frozen=True)
class Cover(Framing):
    """Resized to cover `size`, with a shorter side of at least `resize`, and then cropped."""

    size: Size
    resize: int | None

    @property
    def settings(self) -> dict[str, Any]:
        return {"recipe": "clips", "size": list(self.size), "resize": self.resize}

    def stored_size(self, height: int, width: int) -> Size:
        scale = max(self.size[0] / height, self.size[1] / width, (self.resize or 0) / min(height, width))
        return round(height * scale), round(width * scale)

    def box(self, height: int, width: int, down: float, across: float) -> Box:
        """Map two numbers in [0, 1) to a crop at whole pixels of the resized frame."""
        rows, columns = self.stored_size(height, width)
        top, left = int(down * (rows - self.size[0] + 1)), int(across * (columns - self.size[1] + 1))
        return top / rows, left / columns, self.size[0] / rows, self.size[1] / columns


@dataclass(frozen=True)
class Steps(Framing):
    """The geometric transforms at the start of an output. A pack applies the first resize if it is a lone downscale."""

    chain: "Chain"
    square_pixels: bool = True

    allows_half_size: ClassVar[bool] = True

    @property
    def settings(self) -> dict[str, Any]:
        resize = self.chain.leading_resize
        settings = {"recipe": "sample", **({"size": None} if resize is None else resize._pack_settings)}
        return settings if self.square_pixels else {**settings, "square_pixels": False}

    def picture_size(self, video: FrameSource) -> Size:
        return super().picture_size(video) if self.square_pixels else video.unstretched_size

    def stored_size(self, height: int, width: int) -> Size:
        return self.chain.stored_size(height, width)


def warn_of_other_pack(
    table: Table,
    framing: Framing | None,
    sample_rate: int | None,
    channels: Channels = "mean",
    *,
    picture_channels: int = 3,
) -> None:
    """Warn if this is a pack whose frames or audio were converted for other options."""
    if not table.store.packed or not (holds_video_files(table) or holds_decoded_pictures(table)):
        return
    stored = {"channel": "mean", "square_pixels": True, **table.store.settings}
    wanted = dict(framing.expected_settings()) if framing and stored.get("size") else {}
    if framing and table.has(NON_SQUARE):
        wanted["square_pixels"] = framing.settings.get("square_pixels", True)
    if framing and "channels" in stored:
        wanted["channels"] = picture_channels
    audio = {"sample_rate": sample_rate, "channel": channel_setting(channels)}
    if sample_rate and "sample_rate" in stored and audio not in table.store.settings.get("more_audio", ()):
        wanted |= audio
    differing = [name for name in wanted if stored.get(name) != wanted[name]]
    differing.sort(key=lambda name: name == "recipe")  # The options say more than the recipe's name does.
    other = [f"{name}={stored.get(name)!r} (not {wanted[name]!r})" for name in differing]
    if other:
        warn(
            f"this pack was made for other options: {', '.join(other)}. It is converted again on loading, and the "
            "detail that packing dropped stays lost; pack the source for this recipe"
        )

"""The boxes of a `BoxCrop`: in a file beside each video, or in the catalog's rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.frame_rows import first_frame_in_file
from avfeed._catalog.item import TableItem
from avfeed._fill.arrays import arrays_of
from avfeed._fill.media import Media
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._media.video.reader import FrameSource
from avfeed.recipes._sample.number_lists import holds_numbers, number_lists
from avfeed.recipes._sample.track import Input
from avfeed.recipes._sample.video_rows import file_frames, frame_counts, is_span

Boxes = NDArray[np.float64]  # [n, 4]


class BoxSource(Input):
    """The boxes in `source`, for the frames of the medium `pictures`. It fills no key of the batch.

    A row has one box for all frames, or one for each frame: of its item, or of the whole file that it is a span of.
    """

    def __init__(self, source: str, pictures: str, sources: Sequence[Media]) -> None:
        super().__init__(source, optional=False)
        self._pictures = pictures
        self._in_rows = {media for media in sources if holds_numbers(media.table, source)}
        self.scan([media for media in sources if media not in self._in_rows], "array")

    @property
    def lacking(self) -> str:
        return f"no boxes in {self.source!r}"

    def absent(self, media: Media) -> NDArray[np.bool_]:
        return number_lists(media.table, self.source).counts == 0 if media in self._in_rows else super().absent(media)

    def unusable(self, media: Media) -> Reasons:
        counts, table, is_readable = self._counts(media), media.tables[self._pictures], self.readable(media)
        # A span's frames are counted exactly only once it is open.
        fits = (counts == 1) | (counts == file_frames(table)) | (abs(counts - frame_counts(table)) <= is_span(table))
        fits |= is_span(table) & table.numbers("variable_rate", False)
        return {
            **super().unusable(media),
            f"{self.source!r} not of shape [4] or [frames, 4]": is_readable & (counts < 1),
            f"{self.source!r} has neither one box nor one for each frame": is_readable & ~fits,
        }

    def fractions(self, part: Part, video: FrameSource, size: tuple[int, int], indices: Sequence[int]) -> Boxes:
        """Top, left, height and width in fractions of a frame of this size: for each frame, or once for all."""
        item, count = part.item(0, self._pictures), self._counts(part.media).item(part.rows.item(0))
        numbers = np.zeros(1, np.int64) if count == 1 else np.array(indices)
        if count not in (1, len(video)):
            numbers += self._first_frame(item, video, count)
        low, high = int(numbers.min()), int(numbers.max())
        boxes = self._read(part, low, high + 1 - low)[numbers - low]
        corners = boxes[:, [1, 0]]  # top, left
        sides = boxes[:, [3, 2]] - corners  # height, width
        picture = np.array(size)
        is_valid = ((sides >= 1) & (corners < picture) & (corners + sides > 0) & np.isfinite(sides)).all(axis=1)
        if not is_valid.all():
            bad = int(is_valid.argmin())
            raise MediaError(
                video.address,
                f"box {numbers[bad]} of {self.source!r} is {boxes[bad].tolist()}; it must be "
                f"(left, top, right, bottom) in pixels, and overlap the {size[1]}x{size[0]} frame",
            )
        sides = np.minimum(sides, picture)
        return np.concatenate([corners.clip(0, picture - sides) / picture, sides / picture], axis=1)

    def _first_frame(self, item: TableItem, video: FrameSource, count: int) -> int:
        """The number in its file of a span's first frame, given that there are `count` boxes."""
        table, row = item.catalog, item.index
        first = first_frame_in_file(table, row, video)
        if first is None or count != file_frames(table).item(row) or first + len(video) > count:
            raise MediaError(video.address, f"it has {len(video)} frames, but {self.source!r} has {count} boxes")
        return first

    def _counts(self, media: Media) -> NDArray[np.int64]:
        """Each row's number of boxes; 0 if it holds something else."""

        def count() -> NDArray[np.int64]:
            if media in self._in_rows:
                numbers = number_lists(media.table, self.source).counts
                return np.where(numbers % 4, 0, numbers // 4)
            arrays = arrays_of(media, self.source, None)
            shapes = [shape for _, shape in arrays.types]
            # The appended False is for rows with no array, whose type is -1.
            is_table = np.array([shape == (4,) for shape in shapes] + [False])[arrays.type_of_row]
            is_flat = np.array([shape == () for shape in shapes] + [False])[arrays.type_of_row]
            return np.where(is_table, arrays.counts, is_flat & (arrays.counts == 4))

        return media.memo(("boxes", self.source), count)

    def _read(self, part: Part, first: int, count: int) -> Boxes:
        row = part.rows.item(0)
        if part.media in self._in_rows:
            return number_lists(part.media.table, self.source).of_row(row).reshape(-1, 4)[first : first + count]
        arrays = arrays_of(part.media, self.source, None)
        is_flat = not arrays.types[arrays.type_of_row[row]][1]
        return arrays.read(row, first, 4 if is_flat else count).astype(np.float64).reshape(-1, 4)

"""Packs images and frame folders as their original bytes, so the pack works with any recipe options."""

from collections.abc import Iterator

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_store import frame_files
from avfeed._catalog.frame_rows import frame_spans
from avfeed._catalog.item import TableItem
from avfeed._fill.part import Wanted
from avfeed._media.image.files import decode_image, image_suffix
from avfeed._media.video.image_sequence import FrameFiles
from avfeed._pack.frames import frame_parts, held_part
from avfeed._prepare.packers.packer import FramePacker, Packed
from avfeed._storage import open_blob, read_bytes

_SAMPLED = 32  # rows whose size the estimate looks at
_DECODED_BYTES_PER_SECOND = 25e6


class ImagePacker(FramePacker):
    """Each image is decoded once while packing, so that a corrupt one is skipped now and cannot fail in training."""

    def __init__(self) -> None:
        self.settings = {"lossless": True}

    def estimate(self, catalog: ItemTable) -> int:
        """Guess the bytes of all rows from a few files."""
        good = np.flatnonzero(~catalog.errors())
        sizes = []
        for row in good[:: len(good) // _SAMPLED + 1].tolist():
            try:
                if catalog.kind == "image":
                    with open_blob(catalog[row].path) as blob:
                        sizes.append(blob.size)
                elif len(numbers := catalog.store.open_frames(catalog, row).stored_frames):
                    sizes += [len(data) for data, _ in frame_files(catalog, row).read([numbers[len(numbers) // 2]])]
            except MediaError:
                continue  # packing will list it
        count = len(good) if catalog.kind == "image" else frame_spans(catalog)[1][good].sum() * self.shares.frames
        return int(count * np.mean(sizes)) if sizes else 0

    def work(self, catalog: ItemTable) -> float:
        return self.estimate(catalog) / _DECODED_BYTES_PER_SECOND

    def pack_wanted(self, item: TableItem, wanted: Wanted | None) -> Packed:
        if item.catalog.kind == "image":
            data = read_bytes(item.path)
            decode_image(data, item.path)
            return {"image": (image_suffix(data), data)}, {}
        files = frame_files(item.catalog, item.index)
        numbers = self.frame_numbers(len(files), wanted)
        parts = frame_parts(_validated(files, numbers.tolist())) | held_part(numbers, len(files))
        return parts, {"num_frames": len(files)}


def _validated(files: FrameFiles, numbers: list[int]) -> Iterator[bytes]:
    for data, address in files.read(numbers):
        decode_image(data, address)
        yield data

"""Packs images and folders of frames as their original bytes, so a pack serves any options of either recipe."""

import io
import zipfile
from typing import Any

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_store import frame_files
from avfeed._catalog.frame_rows import frame_spans, is_video_file
from avfeed._catalog.item import TableItem
from avfeed._media.image.files import decode_image, image_suffix
from avfeed._media.npy import array_bytes
from avfeed._storage import open_blob, read_bytes

Parts = dict[str, tuple[str, bytes]]

_SAMPLED = 32  # rows whose size the estimate looks at


class PicturePacker:
    """Each picture is decoded once on the way, so that a damaged one is left out now and not met in training."""

    def __init__(self, recipe: object, *, lossless: bool) -> None:
        self.settings: dict[str, Any] = {"lossless": True}

    def estimate(self, catalog: ItemTable) -> int:
        """Guess the bytes of all rows from a few files."""
        good = np.flatnonzero(~catalog.errors())
        sizes = []
        for row in good[:: len(good) // _SAMPLED + 1].tolist():
            try:
                if catalog.kind == "image":
                    with open_blob(catalog[row].path) as blob:
                        sizes.append(blob.size)
                elif len(files := frame_files(catalog, row)):
                    sizes += [len(data) for data, _ in files.read([len(files) // 2])]
            except MediaError:
                continue  # packing will list it
        count = len(good) if catalog.kind == "image" else frame_spans(catalog)[1][good].sum()
        return int(count * np.mean(sizes)) if sizes else 0

    def pack(self, item: TableItem) -> tuple[Parts, dict[str, Any]]:
        """Give one item's parts. `_pack/frames.py` describes those of a folder of frames."""
        if item.catalog.kind == "image":
            data = read_bytes(item.path)
            decode_image(data, item.path)
            return {"image": (image_suffix(data), data)}, {}
        if is_video_file(item.catalog, item.index):
            raise MediaError(item.path, "it is a video file among folders of frames; pack the two kinds apart")
        files, buffer, index = frame_files(item.catalog, item.index), io.BytesIO(), []
        with zipfile.ZipFile(buffer, "w") as archive:
            for number, (data, address) in enumerate(files.read(range(len(files)))):
                decode_image(data, address)
                archive.writestr(zipfile.ZipInfo(f"{number:08}{image_suffix(data)}"), data)
                index.append((buffer.tell() - len(data), len(data)))
        table = np.array(index, np.int64).reshape(-1, 2)
        parts = {"frames": (".zip", buffer.getvalue()), "index": (".npy", array_bytes(table))}
        return parts, {"num_frames": len(index)}

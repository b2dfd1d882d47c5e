"""Verifying every byte of a pack against its checksums."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from avfeed._base.errors import ManifestError, MediaError
from avfeed._base.parallel import map_chunks
from avfeed._pack.format import CATALOG, Pack
from avfeed._pack.store import pack_catalog
from avfeed._storage import join, open_blob

_CHUNK = 16 << 20


@dataclass(frozen=True)
class PackFault:
    """A file of a pack that is not as it was written."""

    address: str
    cause: str
    rows: tuple[int, ...] = ()  # the rows of the pack's catalog whose bytes are lost

    def __str__(self) -> str:
        return f"{self.address}: {self.cause}" + (f" ({len(self.rows)} of its items are lost)" if self.rows else "")


def verify_pack(address: str, *, ray: bool | str = False) -> list[PackFault]:
    """Read all of a pack, and return its faults. One that is unfinished or has no manifest is a `ManifestError`."""
    pack = Pack(address)
    wrong, faults = pack.size_faults(), []
    try:
        catalog = pack_catalog(pack)
    except ManifestError:
        catalog = None
    if CATALOG in wrong or catalog is None or _sha256(pack.folder, CATALOG) != pack.catalog_file.sha256:
        catalog = None
        faults.append(PackFault(join(pack.folder, CATALOG), wrong.get(CATALOG, "damaged: its checksum is wrong")))
    present = {file.name: file.size for file in pack.shard_files if file.name not in wrong}
    total = sum(present.values())
    found = map_chunks(
        partial(_sha256, pack.folder),
        [*present],
        ray=ray,
        description="Verifying",
        total=total,
        weigh=present.__getitem__,
    )
    sums = dict(zip(present, found, strict=True))
    wrong |= {name: error.cause for name, error in sums.items() if isinstance(error, MediaError)}
    for number, file in enumerate(pack.shard_files):
        if sums.get(file.name) != file.sha256:
            rows = [] if catalog is None else np.flatnonzero(catalog.numbers("_shard", -1) == number).tolist()
            if catalog is not None and file.name not in wrong:
                rows = [row for row in rows if not pack.is_intact(catalog, row)]
            cause = wrong.get(file.name, "damaged: its checksum is wrong")
            faults.append(PackFault(pack.shards[number], cause, tuple(rows)))
    return faults


def _sha256(folder: str, name: str) -> str | MediaError:
    """A file's checksum, or why it cannot be read."""
    checksum = hashlib.sha256()
    try:
        with open_blob(join(folder, name)) as blob:
            for offset in range(0, blob.size, _CHUNK):
                checksum.update(blob.read(offset, min(_CHUNK, blob.size - offset)))
    except MediaError as error:
        return error
    return checksum.hexdigest()

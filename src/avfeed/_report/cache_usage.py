"""What the cache folder holds, and clearing it."""

import os
from dataclasses import dataclass

from avfeed._base.errors import StorageError, printable
from avfeed._base.wording import byte_size, counted
from avfeed._storage.cache_files import CELLS, RANGES, USAGE, cache_files, cache_root, remove
from avfeed._storage.cache_limit import cells_limit, remote_limit, size_limit


@dataclass
class Amount:
    files: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.files += 1
        self.bytes += size


@dataclass(frozen=True)
class CacheUsage:
    folder: str
    limit_bytes: int
    remote_limit_bytes: int  # the part of the limit that fetched ranges may take
    parquet_limit_bytes: int  # the part that Parquet cells have to themselves, if there are any
    total: Amount
    kinds: dict[str, Amount]
    cleared: Amount | None

    def __str__(self) -> str:
        lines = [f"folder: {printable(self.folder)}"]
        if self.cleared is not None:
            lines.append(f"cleared: {byte_size(self.cleared.bytes)} in {counted(self.cleared.files, 'file')}")
        lines.append(f"used: {byte_size(self.total.bytes)} of {byte_size(self.limit_bytes)} (AVFEED_CACHE_SIZE)")
        for label, amount in self.kinds.items():
            line = f"  {label:<17}{byte_size(amount.bytes):>8} in {counted(amount.files, 'file')}"
            if label == RANGES and self.remote_limit_bytes:
                line += f", of {byte_size(self.remote_limit_bytes)} (AVFEED_REMOTE_CACHE_SIZE)"
            if label == CELLS and self.parquet_limit_bytes:
                line += f", of {byte_size(self.parquet_limit_bytes)} reserved for them"
            lines.append(line)
        return "\n".join(lines)


def cache_usage(*, clear: bool = False) -> CacheUsage:
    """Count the cache's files, the largest kind first. With `clear`, remove them first."""
    root, limit, ranges_limit = cache_root(), size_limit(), remote_limit()
    if os.path.lexists(root):
        try:
            os.scandir(root).close()
        except OSError as error:
            raise StorageError(f"{root}: {error.strerror}; set AVFEED_CACHE to a folder that you can use") from None
    cleared = _clear(root) if clear else None
    total, kinds = Amount(), dict[str, Amount]()
    for file in cache_files(root):
        total.add(file.size)
        kinds.setdefault(file.label, Amount()).add(file.size)
    kinds = dict(sorted(kinds.items(), key=lambda pair: -pair[1].bytes))
    for_cells = cells_limit() if CELLS in kinds else 0
    return CacheUsage(root, limit + for_cells, min(ranges_limit, limit), for_cells, total, kinds, cleared)


def _clear(root: str) -> Amount:
    cleared, failures, cause = Amount(), 0, ""
    for file in cache_files(root):
        try:
            remove(root, file.path)
            cleared.add(file.size)
        except OSError as error:
            failures, cause = failures + 1, f"{file.path}: {error.strerror}"
    if failures:
        raise StorageError(f"cannot remove {counted(failures, 'file')} of the cache, such as {cause}")
    remove(root, f"{root}/{USAGE}")
    return cleared

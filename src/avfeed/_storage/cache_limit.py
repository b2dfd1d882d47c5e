"""Keeps the cache folder within its size limit, together with every process and machine that shares it.

Writers add what they write to a small ledger file. The ledger only decides when to survey the folder: when it shows too
much, or is missing, damaged or old. A survey lists the files, evicts some if need be, and corrects the ledger.
"""

import contextlib
import functools
import json
import os
import random
import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from avfeed._base.errors import warn
from avfeed._base.wording import byte_size
from avfeed._storage.cache_files import (
    CELLS,
    INDEX,
    RANGES,
    USAGE,
    CacheFile,
    cache_files,
    cache_root,
    create,
    label_of,
    remove,
)
from avfeed._storage.cache_lock import exclusively

_MAX_DEFAULT, _MAX_CELLS = 100 * 10**9, 10**12
_EVICT_TO = 0.9  # of the limit
_SMALL_SHARE = 0.1  # A kind that takes less of the limit is evicted last, so that mels do not push out a scan.
_MAX_CREDIT = 16 << 20
_SAMPLE = 20_000  # files of a kind that one survey looks at; earlier versions may have left millions
_HOUR, _DAY = 3600, 24 * 3600
_ABANDONED_SECONDS = 600  # An unfinished file that has not changed for so long was left by a process that was killed.
# A shuffled epoch over a corpus larger than the cache would evict nearly every entry before its next use. A full cache
# that admits only a few new entries keeps nearly all its hits, and still adapts when the corpus changes.
_ADMITTED_WHEN_OUTGROWN = 1 / 8
_LOSSES_TO_WARN = 3
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}

_random = random.SystemRandom()
_warned: set[tuple[str, str]] = set()  # by folder and variable


@dataclass
class _Ledger:
    """Amounts are in bytes, by label."""

    used: Counter[str] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)  # since the ledger was made
    unsurveyed: int = 0
    surveyed_at: float = 0


@dataclass
class _Account:
    """This process's dealings with the ledger, for one label. Threads may race, which only blurs the estimates."""

    credit: int = 0  # bytes that the ledger counts already, and that are not written yet
    unreported: int = 0
    first_written: int | None = None  # the ledger's figure when this process began to write
    outgrown: bool = False  # Since then, more than the limit has been written.
    losses: int = 0


_accounts: dict[tuple[str, str, int], _Account] = {}


def size_limit() -> int:
    """The most bytes that the cache folder may hold, besides `cells_limit`."""
    limit = _size_in("AVFEED_CACHE_SIZE")
    if limit is not None:
        return limit
    return (min(_disk_size(cache_root()) // 10, _MAX_DEFAULT) or _MAX_DEFAULT) + remote_limit()


def cells_limit() -> int:
    """The bytes that Parquet cells have to themselves where no limit is stated; 0 if they share the limit.

    Their copy is as large as the corpus, and one that is evicted costs a whole row group for each item.
    """
    return min(_disk_size(cache_root()) // 2, _MAX_CELLS) if _size_in("AVFEED_CACHE_SIZE") is None else 0


def remote_limit() -> int:
    """The most bytes of that for fetched ranges; 0 if they are not kept."""
    return _size_in("AVFEED_REMOTE_CACHE_SIZE") or 0


def limit_for(kind: str) -> int:
    """The most bytes that one kind may take."""
    label = label_of(kind)
    if label == RANGES:
        return min(size_limit(), remote_limit())
    if label == CELLS:
        return cells_limit() or size_limit()
    return size_limit()


def fits(kind: str, size: int) -> bool:
    """Whether an entry of this size may be stored at all. If not, say so once."""
    limit = limit_for(kind)
    if limit and size > limit:
        _warn_once(kind, f"is too small for one of its {_label(kind)}, which takes {byte_size(size)}")
    return 0 < limit >= size


def admits(kind: str) -> bool:
    """Whether to store another entry of a kind that has one for each item."""
    return not _account(kind).outgrown or _random.random() < _ADMITTED_WHEN_OUTGROWN


def note_loss(kind: str) -> None:
    """Record that an entry which had been stored is wanted, and gone. Warn once if the limit is why."""
    account = _account(kind)
    account.losses += account.outgrown
    if account.losses >= _LOSSES_TO_WARN:
        _warn_once(kind, f"is too small for this job, whose {_label(kind)} are evicted and made again and again")


def charge(kind: str, size: int, path: str) -> None:
    """Count `size` bytes that were just written to the file `path`, and evict other files if that is too much."""
    account = _account(kind)
    account.credit -= size
    account.unreported += size
    if account.credit >= 0:
        return
    root, label, limit = cache_root(), _label(kind), size_limit()
    # Counting ahead spares most writes the ledger, and a process that is killed leaves the count too high, not too low.
    credit = min(limit_for(kind) // 1024, _MAX_CREDIT)
    added, unreported = credit - account.credit, account.unreported
    account.credit, account.unreported = credit, 0
    with exclusively(f"{root}/{USAGE}.lock"):
        ledger = _read_ledger(root)
        before = _written(ledger, label)
        if account.first_written is None or before < account.first_written:
            account.first_written = before
        ledger.written[label] += unreported
        account.outgrown = _written(ledger, label) - account.first_written > limit_for(kind)
        ledger.used[label] += added
        ledger.unsurveyed += added
        is_full = any(_total(ledger.used, labels) > max_bytes for labels, max_bytes in _pools(ledger.used))
        is_old = ledger.unsurveyed > limit / 8 or abs(time.time() - ledger.surveyed_at) > _HOUR
        if is_full or is_old:
            ledger.used = _survey(root, path)
            ledger.used[label] += credit
            ledger.unsurveyed, ledger.surveyed_at = 0, time.time()
        _write_ledger(root, ledger)


def _survey(root: str, newest: str) -> Counter[str]:
    """Evict what is too much, sparing the file `newest`, and give the bytes that remain."""
    files = list(cache_files(root, _SAMPLE))
    used: Counter[str] = Counter()
    for file in files:
        used[file.label] += int(file.size * file.weight)
    # Ages are measured against a file that was just written, since the file server's clock need not be ours.
    now = _modified(newest)
    limit = size_limit()

    def turn(file: CacheFile) -> tuple[bool, bool, float, str]:
        is_spared = used[file.label] < _SMALL_SHARE * limit and now - file.last_used < 30 * _DAY
        return is_spared, file.path.endswith(INDEX), file.last_used, file.path

    unfinished = [file for file in files if file.path.endswith((".lock", ".partial"))]
    abandoned = [file for file in unfinished if now - file.last_used > _ABANDONED_SECONDS]
    queue = sorted(set(files).difference(unfinished), key=turn)
    queue = [file for file in queue if file.path != newest]
    _evict(root, abandoned, used, float("inf"))
    for labels, max_bytes in _pools(used):
        candidates = [file for file in queue if file.label in labels]
        evicted = _evict(root, candidates, used, _excess(_total(used, labels), max_bytes))
        queue = [file for file in queue if file not in evicted]
    return used


def _pools(labels: Iterable[str]) -> list[tuple[set[str], int]]:
    """Each set of labels that has a limit, with that limit. The last is the folder's own."""
    pools = [
        ({label}, max_bytes) for label, max_bytes in ((RANGES, remote_limit()), (CELLS, cells_limit())) if max_bytes
    ]
    return [*pools, (set(labels) - ({CELLS} if cells_limit() else set()), size_limit())]


def _total(amounts: Counter[str], labels: set[str]) -> int:
    return sum(amounts[label] for label in labels)


def _excess(used: int, limit: int) -> float:
    """How much to evict. The margin is for what other processes have counted ahead, which a survey forgets."""
    return used - _EVICT_TO * limit if used > 0.98 * limit else 0


def _evict(root: str, queue: list[CacheFile], used: Counter[str], excess: float) -> set[CacheFile]:
    """Remove files from the front of the queue. Those that a sampled file stands for are left to later surveys."""
    evicted = set()
    for file in queue:
        if excess <= 0:
            break
        with contextlib.suppress(OSError):  # It may be another user's.
            remove(root, file.path)
            evicted.add(file)
            used[file.label] -= file.size
            excess -= file.size * file.weight
    return evicted


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def _written(ledger: _Ledger, label: str) -> int:
    """The bytes written that compete with this label's for room."""
    apart = {RANGES, CELLS} if cells_limit() else {RANGES}
    return _total(ledger.written, {label} if label in apart else set(ledger.written) - apart)


def _read_ledger(root: str) -> _Ledger:
    try:
        with open(create(f"{root}/{USAGE}", 0), "rb") as file:
            stored = json.loads(file.read(1 << 12))
        used, written = (Counter({k: int(v) for k, v in stored[name].items()}) for name in ("used", "written"))
        return _Ledger(used, written, int(stored["unsurveyed"]), float(stored["surveyed_at"]))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return _Ledger()


def _write_ledger(root: str, ledger: _Ledger) -> None:
    with contextlib.suppress(OSError), open(create(f"{root}/{USAGE}", 0), "wb") as file:
        file.write(json.dumps(vars(ledger)).encode())  # in place, which works on a full disk too
        file.truncate()


def _label(kind: str) -> str:
    return label_of(kind) or kind


def _account(kind: str) -> _Account:
    return _accounts.setdefault((cache_root(), _label(kind), limit_for(kind)), _Account())


def _warn_once(kind: str, problem: str) -> None:
    root, limit = cache_root(), limit_for(kind)
    variable = "AVFEED_REMOTE_CACHE_SIZE" if _label(kind) == RANGES and limit < size_limit() else "AVFEED_CACHE_SIZE"
    if (root, variable) not in _warned:
        _warned.add((root, variable))
        warn(f"the limit of {byte_size(limit)} on the cache folder {root} {problem}: raise {variable}")


@functools.lru_cache(16)
def _disk_size(root: str) -> int:
    """0 if the file system does not say."""
    for folder in Path(root), *Path(root).parents:
        with contextlib.suppress(OSError):
            disk = os.statvfs(folder)
            return disk.f_blocks * disk.f_frsize
    return 0


def _size_in(variable: str) -> int | None:
    text = os.environ.get(variable)
    if not text:
        return None
    match = re.fullmatch(r"([0-9]{1,30}(?:\.[0-9]+)?) *([kmgt]i?|)b?", text.strip().lower())
    if match is None:
        raise ValueError(f"{variable} must be a size such as 50GB, got {text!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def _after_fork() -> None:
    for account in _accounts.values():
        account.credit = account.unreported = 0


os.register_at_fork(after_in_child=_after_fork)

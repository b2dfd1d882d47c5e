"""Prefetching for `shuffle="blocks"`: the items that a process needs from one block are fetched together.

Each process learns of its batches well in advance. It groups their items by block, and fetches the groups in order of
first use, as far ahead as the memory limit allows. Each item is stored separately and freed with its batch. So a
process that needs only a few items of a block, or has no room for a whole window, just makes more and smaller requests.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import itemgetter

from avfeed._base import timing
from avfeed._base.errors import warn
from avfeed._catalog.table import Table
from avfeed._loader.builder import BatchBuilder
from avfeed._loader.schedule import BatchPlan, Notice, Schedule
from avfeed._loader.sources import Source
from avfeed._loader.thread_pool import ThreadPool
from avfeed._storage import is_remote
from avfeed._storage.gathering import Extent, Gathered, Locator, is_current, lies_in_object, request_runs, supplying

_MIN_HORIZON, _MAX_HORIZON = 256, 1 << 16  # items
_ALONE_AHEAD = 64  # the look-ahead for items that are fetched one by one, into the range cache
_LARGE = 1 << 20  # A few requests of more bytes fill the network, while smaller ones mostly wait.
_LARGE_AT_ONCE, _SMALL_AT_ONCE = 16, 64

_streams = count()

Supply = Callable[[], AbstractContextManager[None]]  # within which a thread's readers find a batch's items
_Items = dict[str, tuple[bytes, str]]  # a batch's `Gathered`


def can_gather(source: Source, tables: Sequence[Table]) -> bool:
    """Whether a source's remote items are read whole, and lie in shards or archives. Its first item decides."""
    row = 0 if source.selection.rows is None else source.selection.rows.item(0)
    remote = [table for table in tables if table.remote]
    return bool(remote) and all(
        table.kind not in ("video", "frames")
        and (table.store.packed or (not table.has("expand_wav") and lies_in_object(table.reader("path")(row) or "")))
        for table in remote
    )


def horizon_of(builder: BatchBuilder, schedule: Schedule, processes: int) -> int:
    """How many items a rank loads between the first and the last use of a block; 0 if no blocks are fetched."""
    shares, spans = schedule.shares or [1], []
    total = sum(shares)
    for number, blocks in enumerate(schedule.blocks):
        source = builder.sources[number]
        if can_gather(source, builder.filler.tables(number)):
            # Lanes take turns by batches, so one with small batches falls behind the others in items.
            items = min(blocks.window * blocks.lanes * 3 // 2, len(source))
            spans.append(items * total // (shares[number] * schedule.world_size))
    if not spans:
        return 0
    lanes, readers = schedule.batching.num_lanes, schedule.world_size * max(processes, 1)
    if lanes % readers:
        who = f"{schedule.world_size} rank(s)" + (f" with {processes} processes each" if processes > 1 else "")
        warn(
            f"{who} cannot divide lanes={lanes} among them, so they share blocks and make more requests; pass "
            f"lanes={readers} or a multiple of it (a run that resumes must keep its lanes)"
        )
    return min(max(*spans, _MIN_HORIZON), _MAX_HORIZON)


def with_notices(stream: Iterator[BatchPlan], schedule: Schedule, horizon: int, limit: int) -> Iterator[BatchPlan]:
    """Attach a `Notice` to each batch, for the `BlockStream` of a process that may hold `limit` bytes."""
    number, offset, sizes = next(_streams), 0, [blocks.size for blocks in schedule.blocks]
    for plan in stream:
        yield plan._replace(notice=Notice(number, offset, horizon, limit, sizes[plan.groups[0][0]]))
        offset += len(plan.rows)


class _Request:
    """One range request for neighbouring items, with the batches that they belong to."""

    def __init__(self, locator: Locator, pieces: Sequence[tuple[Extent, "_Batch"]]) -> None:
        self._locator, self._lock = locator, threading.Lock()
        self._pieces = [(extent, batch.items) for extent, batch in pieces]
        self.version: tuple[str, str] | None = None  # the object that answered, and its stamp

    def complete(self) -> None:
        """Fetch them, unless that is done. After an outage, the next call tries again."""
        with self._lock:
            if self._pieces:
                found = self._locator.read([extent for extent, _ in self._pieces])
                for extent, items in self._pieces:
                    if extent.address in found:
                        items[extent.address] = held = found[extent.address]
                        self.version = extent.url, held[1]
                self._pieces = []

    def send(self, dropped: threading.Event) -> None:
        with suppress(Exception):  # The error recurs when a batch waits for this request.
            if not dropped.is_set():
                self.complete()


@dataclass(eq=False)
class _Batch:
    plan: BatchPlan
    notice: Notice
    items: _Items = field(default_factory=dict)
    requests: list[_Request] = field(default_factory=list)
    size: int = 0  # of its items, in bytes
    is_requested: bool = False
    error: Exception | None = None

    def wait(self) -> Gathered:
        if self.error is not None:
            raise self.error
        if requests := self.requests:
            with timing.stage("read"):
                for request in requests:
                    request.complete()
                # A catalog checks an object's latest version, which says nothing of bytes from another.
                if not all(is_current(*version) for version in {request.version for request in requests} if version):
                    self.items = {}
            self.requests = []
        return self.items


@dataclass(eq=False)
class _Group:
    """The items that are wanted from one block."""

    block: tuple[int, int]  # the source's number, and its own
    offset: int  # of its first use, in the stream's items
    byte_offset: int  # and in its bytes
    rows: set[int] = field(default_factory=set)
    pieces: list[tuple[Extent, _Batch]] = field(default_factory=list)
    size: int = 0


class BlockPrefetcher:
    """Fetches blocks for one process. Call its methods from one thread; any thread may use what `claim` returns."""

    def __init__(self, builder: BatchBuilder) -> None:
        self.builder, self.locator = builder, Locator()
        self.small, self.large = ThreadPool(_SMALL_AT_ONCE, "avfeed-fetch"), ThreadPool(_LARGE_AT_ONCE, "avfeed-block")
        self._gathers: dict[int, bool] = {}
        self._stream: BlockStream | None = None
        self._unclaimed: dict[Notice, _Batch] = {}

    def fetch(self, plan: BatchPlan, notice: Notice) -> None:
        """Announce a batch. The first of a new stream drops the old one's."""
        if self._stream is None or self._stream.number != notice.stream:
            self._drop()
            self._stream = BlockStream(self, notice.stream)
        self._unclaimed[notice] = batch = _Batch(plan, notice)
        self._stream.announced.append(batch)

    def claim(self, plan: BatchPlan, notice: Notice) -> Supply:
        """Hand over a batch's items. They are freed with what this returns."""
        stream, batch = self._stream, self._unclaimed.pop(notice, None)
        if stream is None or batch is None:  # It was announced to a process that this one replaces.
            stream, batch = BlockStream(self, notice.stream), _Batch(plan, notice)
            stream.announced.append(batch)
        return partial(stream.supply, batch)

    def gathers(self, source: int) -> bool:
        if source not in self._gathers:
            self._gathers[source] = can_gather(self.builder.sources[source], self.builder.filler.tables(source))
        return self._gathers[source]

    def _drop(self) -> None:
        if self._stream is not None:
            self._stream.dropped.set()
        self._stream, self._unclaimed = None, {}

    def stop(self) -> None:
        self._drop()
        self.small.stop()
        self.large.stop()


class BlockStream:
    """The fetching of all batches from one position on. Workers advance it as they start each batch."""

    def __init__(self, owner: BlockPrefetcher, number: int) -> None:
        self.number, self.dropped = number, threading.Event()
        self.announced: deque[_Batch] = deque()
        self._owner, self._lock = owner, threading.Lock()
        self._located: deque[_Batch] = deque()
        self._waiting: deque[_Group] = deque()  # not yet requested, by their first use
        self._open: dict[tuple[int, int], _Group] = {}  # those that may still grow
        self._alone: deque[tuple[_Batch, int]] = deque()  # positions of items that cannot be gathered
        self._bytes = self._held = 0  # of all items located; and of those requested, whose batches have not begun
        self._has_warned = False

    def supply(self, batch: _Batch) -> AbstractContextManager[None]:
        self._begin(batch)
        return supplying(batch.wait)

    def _begin(self, batch: _Batch) -> None:
        """Request what this batch lacks, and what there is room for after it. Errors are left for `batch.wait`."""
        is_waiting = not batch.is_requested
        if not self._lock.acquire(blocking=is_waiting):
            return
        try:
            if not (is_waiting and batch.is_requested):
                self._locate([self.announced.popleft() for _ in range(len(self.announced))])
                self._request_from(batch.notice)
        except Exception as error:  # noqa: BLE001 - it is raised where the batch is filled
            batch.error = error
        finally:
            self._lock.release()

    def _locate(self, batches: list[_Batch]) -> None:
        """Add the batches' items to their blocks' groups."""
        self._located.extend(batches)
        addresses = [self._addresses(batch.plan) for batch in batches]
        extents = iter(self._owner.locator.extents([address for own in addresses for row in own for address in row]))
        for batch, own in zip(batches, addresses, strict=True):
            rows, source = batch.plan.rows, batch.plan.groups[0][0]
            if not own:
                self._alone.extend((batch, at) for at in range(len(rows)))
                continue
            blocks = self._owner.builder.sources[source].stored_at(rows) // batch.notice.block_size
            for at, (row, block, wanted) in enumerate(zip(rows.tolist(), blocks.tolist(), own, strict=True)):
                found = [extent for _ in wanted if (extent := next(extents))]
                if len(found) < len(wanted):
                    self._alone.append((batch, at))
                else:
                    self._add(batch, (source, block), row, found)

    def _addresses(self, plan: BatchPlan) -> list[list[str]]:
        """The remote files of each row; nothing for a source that cannot be gathered. A batch has one source."""
        source = plan.groups[0][0]
        if not self._owner.gathers(source):
            return []
        paths = [table.reader("path") for table in self._owner.builder.filler.tables(source)]
        return [[found for path in paths if is_remote(found := path(row) or "")] for row in plan.rows.tolist()]

    def _add(self, batch: _Batch, block: tuple[int, int], row: int, extents: list[Extent]) -> None:
        notice, group = batch.notice, self._open.get(block)
        if group is None or row in group.rows or notice.offset > group.offset + notice.horizon:
            group = None
        elif self._bytes > group.byte_offset + notice.limit:
            # Everything held when a group is due then lies within the limit of the stream after it, and so fits.
            group = None
            self._warn_of_limit(notice)
        if group is None:
            group = self._open[block] = _Group(block, notice.offset, self._bytes)
            self._waiting.append(group)
        group.rows.add(row)
        for extent in extents:
            group.pieces.append((extent, batch))
            group.size += extent.size
            batch.size += extent.size
            self._bytes += extent.size

    def _warn_of_limit(self, notice: Notice) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"the blocks that this process reads at one time do not fit in its {notice.limit / 1e6:,.0f} MB, so "
                "they are fetched in pieces; raise prefetch_bytes, or lower lanes or block_size"
            )

    def _request_from(self, due: Notice) -> None:
        while self._waiting and self._waiting[0].offset <= due.offset:
            self._request(self._waiting.popleft())
        while self._located and self._located[0].notice.offset <= due.offset:
            begun = self._located.popleft()
            begun.is_requested = True
            self._held -= begun.size
        while self._waiting and self._waiting[0].offset <= due.offset + due.horizon:
            if self._held + self._waiting[0].size > due.limit:
                break
            self._request(self._waiting.popleft())
        while self._alone and self._alone[0][0].notice.offset <= due.offset + _ALONE_AHEAD:
            batch, at = self._alone.popleft()
            plan, fetch = batch.plan, self._owner.builder.fetch
            self._owner.small.put(partial(fetch, plan.groups[0][0], plan.rows.item(at), plan.keys.item(at), plan.key))

    def _request(self, group: _Group) -> None:
        if self._open.get(group.block) is group:
            del self._open[group.block]
        self._held += group.size
        pieces = sorted(group.pieces, key=itemgetter(0))
        for run in request_runs([extent for extent, _ in pieces]):
            own = pieces[run]
            request = _Request(self._owner.locator, own)
            for batch in {batch for _, batch in own}:
                batch.requests.append(request)
            is_large = own[-1][0].stop - own[0][0].start > _LARGE
            (self._owner.large if is_large else self._owner.small).put(partial(request.send, self.dropped))

"""Keeps the batches that are being built or waiting within `prefetch_bytes`.

Each batch is submitted with a memory allowance, and the allowances add up to no more than the limit. A batch that turns
out to need more pauses and releases its threads. It resumes when there is room, or when the trainer asks for it. So no
worker ever blocks on memory.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from avfeed._loader.account import Paused
from avfeed._loader.builder import BatchResult
from avfeed._loader.patience import Patience
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.sources import Source

HELD = 2  # batches that a `for` loop holds: the current one and the previous one
_REMEMBERED = 32  # batches whose sizes make the forecast
_LENGTH_COLUMNS = "duration", "num_samples", "file_duration"


class Workers(Protocol):
    """Makes batches in the background."""

    lasting: bool  # whether the workers survive a `break`, because they are slow to start
    started: bool  # whether any worker has started
    starved: float
    patience: Patience

    def batches_to_fill(self, rows: int) -> int: ...
    def fetch(self, plan: BatchPlan) -> None: ...
    def submit(self, plan: BatchPlan, allowance: float) -> Any: ...
    def resume(self, request: Any, allowance: float, /) -> None: ...
    def ready(self, request: Any, /) -> bool: ...
    def result(self, request: Any, /) -> BatchResult | Paused: ...
    def cancel(self, request: Any, /) -> None: ...
    def trim(self, spare: int) -> None: ...
    def close(self) -> None: ...


class Forecast:
    """Estimates a batch's bytes as those of the largest recent batch. Without a layout, it scales them by length."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._sizes: deque[int] = deque([0], _REMEMBERED)
        self._lengths: deque[float] = deque(maxlen=_REMEMBERED)
        self.peak = 0

    def learn(self, plan: BatchPlan, result: BatchResult) -> None:
        self._sizes.append(result.nbytes)
        self.peak = max(self._sizes)
        if result.sized_late or self._lengths:
            self._lengths.append(self._length(plan))

    def of(self, plan: BatchPlan) -> int:
        longest = max(self._lengths) if self._lengths else 0
        growth = self._length(plan) / longest if longest > 0 else 1
        return math.ceil(self.peak * growth) if 1 < growth < math.inf else self.peak

    def _length(self, plan: BatchPlan) -> float:
        """The padded length of all rows, by the plan's sizes or else by the catalog; 1 a row if neither says."""
        longest = 0.0
        for number, start, stop in plan.groups:
            source = self._sources[number]
            lengths, catalog = source.selection.sizes, source.catalog
            if lengths is None and catalog is not None and not source.selector.has_layout:
                lengths = next((catalog.numbers(name) for name in _LENGTH_COLUMNS if catalog.has(name)), None)
            if lengths is not None and lengths.dtype.kind in "iuf":
                longest = max(longest, *lengths[plan.rows[start:stop]].tolist())
        return (longest or 1) * len(plan.rows)


@dataclass(slots=True)
class _Ticket:
    plan: BatchPlan
    request: Any
    reserved: int
    outcome: BatchResult | Paused | Exception | None = None  # if it was collected before its turn


class Backlog:
    """Submits the batches of a stream of plans, and gives their results in order.

    `pools` is the number of separate pools that the workers allocate from.
    """

    def __init__(self, sources: Sequence[Source], limit: int, pools: int) -> None:
        self.limit, self.depth = limit, 1
        self._forecast, self._pools = Forecast(sources), pools
        self._tickets: deque[_Ticket] = deque()
        self._reserved = self._paused = 0
        self._upcoming: BatchPlan | None = None  # taken from the stream, but there was no room for it

    @property
    def next_plan(self) -> BatchPlan:
        return self._tickets[0].plan

    def ready(self, workers: Workers) -> bool:
        """Whether the next batch can be taken without waiting."""
        self._collect(workers, self._tickets[0])
        return isinstance(self._tickets[0].outcome, BatchResult | Exception)

    def take(self, workers: Workers) -> BatchResult:
        """Wait for the next batch. The trainer is about to own it, so it no longer has a size limit."""
        ticket = self._tickets[0]
        outcome = ticket.outcome or workers.result(ticket.request)
        if isinstance(outcome, Paused):
            self._paused += ticket.outcome is None
            self._resume(workers, ticket, math.inf)
            self._share_out(workers, 0)
            outcome = ticket.outcome or workers.result(ticket.request)
        if isinstance(outcome, Exception):
            raise outcome
        assert isinstance(outcome, BatchResult)
        self._reserved -= self._tickets.popleft().reserved
        self._forecast.learn(ticket.plan, outcome)
        return outcome

    def top_up(self, workers: Workers, stream: Iterator[BatchPlan], elsewhere: int = 0) -> None:
        """Start as many batches as fit, given that `elsewhere` bytes are in use. One batch is always allowed."""
        tickets, forecast = self._tickets, self._forecast
        is_tight = -(-(self.depth + HELD) // self._pools) * self._pools * forecast.peak > self.limit
        if is_tight or self._paused:
            self._share_out(workers, elsewhere)
        while len(tickets) < self.depth and not self._paused:
            plan = self._upcoming = self._upcoming or next(stream)
            needs, free = forecast.of(plan), self.limit - elsewhere - self._reserved
            if tickets and (needs > free or free <= 0):
                break
            allowance = max(needs, min(self.limit // self.depth, free))
            tickets.append(_Ticket(plan, workers.submit(plan, allowance), allowance))
            self._reserved, self._upcoming = self._reserved + allowance, None
        if is_tight:
            workers.trim(HELD * forecast.peak)

    def _share_out(self, workers: Workers, elsewhere: int) -> None:
        """Update the reservations to the real sizes, and resume paused batches in order while they fit."""
        for ticket in self._tickets:
            self._collect(workers, ticket)
        for ticket in self._tickets:
            if isinstance(paused := ticket.outcome, Paused):
                others = self._reserved - ticket.reserved
                is_alone = ticket is self._tickets[0] and not others
                if others + elsewhere + paused.needs > self.limit and not is_alone:
                    break
                self._resume(workers, ticket, paused.needs)

    def _collect(self, workers: Workers, ticket: _Ticket) -> None:
        if ticket.outcome is not None or not workers.ready(ticket.request):
            return
        try:
            ticket.outcome = outcome = workers.result(ticket.request)
        except Exception as error:  # noqa: BLE001 - it is raised at that batch's own step
            ticket.outcome = error
            return
        self._paused += isinstance(outcome, Paused)
        self._reserve(ticket, outcome.holds)

    def _resume(self, workers: Workers, ticket: _Ticket, allowance: float) -> None:
        ticket.outcome = None
        self._paused -= 1
        self._reserve(ticket, int(allowance) if allowance < math.inf else 0)
        workers.resume(ticket.request, allowance)

    def _reserve(self, ticket: _Ticket, size: int) -> None:
        self._reserved += size - ticket.reserved
        ticket.reserved = size

    def cancel(self, workers: Workers | None) -> None:
        while self._tickets and workers:
            workers.cancel(self._tickets.pop().request)
        self._reserved = self._paused = 0
        self._upcoming = None

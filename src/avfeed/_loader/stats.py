"""Where a loader's time goes, and what to do about it."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from avfeed._base.errors import printable
from avfeed._loader.builder import BatchResult
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.sources import Source

_SLOWEST = 5
WAITING = 0.05  # data is not the bottleneck if the trainer waits for less than this share of its time
STARVED = 0.5
STARVED_ADVICE = (
    "the loader's threads are starved: other Python code, in the training step or the recipe, keeps the GIL; "
    "pass processes=1 (or more) to load in a worker process"
)


@dataclass(frozen=True)
class Stats:
    """What a loader has done since it was built. `print` it for a report."""

    batches: int
    items: int
    failed: int  # attempts to load a bad item
    left_out: dict[str, int]  # rows that the recipe cannot use, by reason
    sources: dict[str, int]  # items from each source of a mix
    first_batch_seconds: float  # the wait for the first batch, which the next two leave out
    elapsed_seconds: float  # from the first batch to the latest
    wait_seconds: float  # of that, the time for which the trainer waited
    read_seconds: float  # this and the next two are summed over the workers
    decode_seconds: float
    convert_seconds: float
    padding: float  # the share of padded positions in audio and token batches
    slowest: tuple[tuple[str, float], ...]  # files, with seconds
    advice: tuple[str, ...]

    @property
    def wait_share(self) -> float:
        """The share of its time that the trainer spent waiting for data."""
        return self.wait_seconds / self.elapsed_seconds if self.elapsed_seconds else 0.0

    def __str__(self) -> str:
        if not self.batches:
            return "no batches yet"
        return "\n".join(map(printable, stats_lines(self) + [f"advice: {text}" for text in self.advice]))


def stats_lines(stats: Stats) -> list[str]:
    """The text of some statistics, without their advice."""
    stages = {"reading": stats.read_seconds, "decoding": stats.decode_seconds, "converting": stats.convert_seconds}
    busy = sum(stages.values()) or 1.0
    lines = [
        f"{stats.items:,} items in {stats.batches:,} batches, {stats.failed:,} failed",
        f"waited for data: {stats.wait_share:.0%} of {stats.elapsed_seconds:.1f} s, "
        f"after {stats.first_batch_seconds:.2f} s for the first batch",
        f"work per item: {busy / stats.items * 1e3:.3g} ms ("
        + ", ".join(f"{seconds / busy:.0%} {name}" for name, seconds in stages.items())
        + ")",
    ]
    lines += [f"padding: {stats.padding:.1%}"] if stats.padding else []
    lines += [f"from {name}: {count:,} items" for name, count in stats.sources.items()]
    lines += [f"left out: {count:,} {reason}" for reason, count in stats.left_out.items()]
    return lines + [f"slowest: {seconds * 1e3:,.1f} ms for {name}" for name, seconds in stats.slowest]


class Meter:
    """Accumulates each batch's timings. `add` runs at every step, so all analysis is left to `report`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.batches = self.items = self._used = self._width = 0
        self._first = self._began = self.elapsed = self.waited = self._busy = self._read = self._convert = 0.0
        self._counts = [0] * len(sources)
        self._slowest: dict[tuple[int, int, int], float] = {}  # by source, row and the number of rows timed with it
        self._slow_threshold = 0.0

    def add(self, plan: BatchPlan, result: BatchResult, asked: float, given: float) -> None:
        if self.batches:
            self.waited += given - asked
            self.elapsed = given - self._began
        else:
            self._first, self._began = given - asked, given
        self.batches += 1
        self.items += len(plan.rows)
        self._busy += result.busy
        self._read += result.read
        self._convert += result.convert
        self._used += result.used
        self._width += result.width
        for source, start, stop in plan.groups:
            self._counts[source] += stop - start
        if result.slowest[0] > self._slow_threshold:
            self._record_slow(plan, *result.slowest)

    def _record_slow(self, plan: BatchPlan, seconds: float, position: int) -> None:
        """Keep the slowest items so far. A negative `position` means that the batch was timed as a whole."""
        source = next(source for source, _, stop in plan.groups if position < stop)
        row = plan.rows.item(max(position, 0))
        other_rows = len(plan.rows) - 1 if position < 0 else 0
        key = source, row, other_rows
        self._slowest[key] = max(seconds, self._slowest.get(key, 0.0))
        self._slowest = dict(heapq.nlargest(_SLOWEST, self._slowest.items(), key=lambda pair: pair[1]))
        if len(self._slowest) == _SLOWEST:
            self._slow_threshold = min(self._slowest.values())

    def report(self, *, failed: int, workers: int, cores: int, starved: float, budgeted: bool) -> Stats:
        left_out: dict[str, int] = {}
        for source in self._sources:
            for reason, count in source.selection.left_out.items():
                left_out[reason] = left_out.get(reason, 0) + count
        padding = max(1 - self._used / self._width, 0.0) if self._width else 0.0
        advice = self._advice_on_waiting(workers, cores, starved) if self.batches > 1 else []
        if padding > 0.15 and not budgeted:
            advice.append(f"{padding:.0%} of each batch is padding; max_tokens= batches items of like length")
        return Stats(
            batches=self.batches,
            items=self.items,
            failed=failed,
            left_out=left_out,
            sources={source.name: n for source, n in zip(self._sources, self._counts, strict=True) if source.name},
            first_batch_seconds=self._first,
            elapsed_seconds=self.elapsed,
            wait_seconds=self.waited,
            read_seconds=self._read,
            decode_seconds=max(self._busy - self._read - self._convert, 0.0),
            convert_seconds=self._convert,
            padding=padding,
            slowest=tuple(
                (self._sources[source].path(row) + (f" and {others} more in its batch" if others else ""), seconds)
                for (source, row, others), seconds in self._slowest.items()
            ),
            advice=tuple(advice),
        )

    def _advice_on_waiting(self, workers: int, cores: int, starved: float) -> list[str]:
        if self.waited < WAITING * self.elapsed:
            return ["data is not the bottleneck"]
        if starved > STARVED:
            return [STARVED_ADVICE]
        advice = []
        packable = any(source.catalog is not None and not source.catalog.store.packed for source in self._sources)
        if workers < cores:
            advice.append(f"this rank has {cores} cores and workers={workers}; raise it")
        elif self._read > 0.5 * self._busy:
            advice.append("most of the work is reading; if storage is slow, more workers than cores will hide that")
        if packable and self._convert < 0.7 * self._busy:
            advice.append("most of the work is reading and decoding, which `avfeed pack` cuts")
        return advice or [f"all {cores} cores are at work; loading faster takes more cores or less work per item"]

"""`Stats`: where a loader's time goes, and advice on what to change."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from avfeed._base import timing
from avfeed._base.errors import printable
from avfeed._base.wording import counted
from avfeed._loader.builder import BatchResult
from avfeed._loader.pack_advice import PackAdvice, block_advice
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.sources import Source
from avfeed._plan.batching import Batching

_SLOWEST = 5
_MAX_LINES = 64  # of sources, and of buckets
WAITING = 0.05  # data is not the bottleneck if the trainer waits for less than this share of its time
STARVED = 0.5
STARVED_ADVICE = (
    "the loader's threads are starved: other Python code, in the training step or the recipe, keeps the GIL; "
    "pass processes=1 (or more) to load in a worker process"
)


@dataclass(frozen=True)
class Stats:
    """Timings and counts of one rank's loader since it was built, as returned by `Loader.stats`.

    Print it for a readable report.

    Attributes:
        batches: The number of batches yielded.
        items: The number of items in those batches, including filler.
        failed: The number of failed attempts to load an item. An item that fails in two epochs counts twice.
        left_out: The number of rows that were skipped at the start as unusable, by reason.
        sources: The number of items from each source of a mix.
        first_batch_seconds: The wait for the first batch. `elapsed_seconds` and `wait_seconds` exclude it.
        elapsed_seconds: The time from the first batch to the latest one.
        wait_seconds: The part of `elapsed_seconds` that the trainer spent waiting for a batch.
        read_seconds: The time spent reading from storage, summed over the workers.
        decode_seconds: The time spent decoding, summed over the workers. It includes any work that is neither reading
            nor converting, such as your own recipe function.
        convert_seconds: The time spent converting, transforming and collating, summed over the workers.
        padding: The fraction of positions that are padding, from 0 to 1, in the output that `max_tokens` counts.
        slowest: The five slowest files, as `(path, seconds)`. Audio and token recipes load a batch in one call, so
            their times are per batch.
        advice: Suggestions for making loading faster, as sentences.
        buckets: The number of items from each bucket, by the bucket's label as a string.
        step_seconds: The part of `convert_seconds` that each transform took, by its name.
        slow_path: The audio files that were read one at a time in Python, and not by the batch's single native call. It
            maps each reason to the number of reads and the first such file.
    """

    batches: int
    items: int
    failed: int
    left_out: dict[str, int]
    sources: dict[str, int]
    first_batch_seconds: float
    elapsed_seconds: float
    wait_seconds: float
    read_seconds: float
    decode_seconds: float
    convert_seconds: float
    padding: float
    slowest: tuple[tuple[str, float], ...]
    advice: tuple[str, ...]
    buckets: dict[str, int] = field(default_factory=dict)
    step_seconds: dict[str, float] = field(default_factory=dict)
    slow_path: dict[str, tuple[int, str]] = field(default_factory=dict)

    @property
    def wait_share(self) -> float:
        """The fraction of `elapsed_seconds` that the trainer spent waiting for data, from 0 to 1."""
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
    if stats.step_seconds:
        times = (f"{name} {seconds / stats.items * 1e3:.3g} ms" for name, seconds in stats.step_seconds.items())
        lines.append(f"steps per item: {', '.join(times)}")
    for reason, (count, path) in stats.slow_path.items():
        lines.append(f"left the fast path: {counted(count, 'read')}, such as {path}: {reason}")
    lines += [padding_line(stats.padding)]
    lines += bucket_lines(stats.buckets)
    lines += _count_lines("from {}", stats.sources, "source")
    lines += [f"left out: {count:,} {reason}" for reason, count in stats.left_out.items()]
    return lines + [f"slowest: {seconds * 1e3:,.1f} ms for {name}" for name, seconds in stats.slowest]


def padding_line(share: float) -> str:
    """Format the share of padding. Padding by a user's collate function is visible only if there are sizes."""
    return f"padding: {share:.1%}" if share else "padding: none seen"


def bucket_lines(counts: Mapping[str, int]) -> list[str]:
    return _count_lines("bucket {}", counts, "bucket")


def _count_lines(title: str, counts: Mapping[str, int], noun: str) -> list[str]:
    """A line for each count, or for the largest if there are many."""
    shown = set(heapq.nlargest(_MAX_LINES, counts, key=counts.__getitem__))
    lines = [f"{title.format(name)}: {count:,} items" for name, count in counts.items() if name in shown]
    if others := [count for name, count in counts.items() if name not in shown]:
        lines.append(f"and {sum(others):,} items from {counted(len(others), f'other {noun}')}")
    return lines


def by_label(sources: Sequence[Source], counts: Sequence[Sequence[int]]) -> dict[str, int]:
    """Add up each source's counts by bucket under the buckets' labels, which several may share."""
    totals: dict[str, int] = {}
    for source, own in zip(sources, counts, strict=True):
        for label, count in zip(source.bucket_labels, own, strict=True):
            totals[str(label)] = totals.get(str(label), 0) + count
    return totals


def padding_share(used: int, width: int) -> float:
    return max(1 - used / width, 0.0) if width else 0.0


class Meter:
    """Accumulates each batch's timings. `add` runs at every step, so all analysis is left to `report`."""

    def __init__(self, sources: Sequence[Source], batching: Batching, recipe: object) -> None:
        self._sources, self._batching = sources, batching
        self._pack_advice = PackAdvice(sources, recipe)
        self._bucket_counts = [[0] * len(source.bucket_labels) for source in sources]
        self.batches = self.items = self._used = self._width = 0
        self._first = self._began = self.elapsed = self.waited = self._busy = self._read = self._convert = 0.0
        self._counts = [0] * len(sources)
        self._slowest: dict[tuple[int, int, int], float] = {}  # by source, row and the number of rows timed with it
        self._slow_threshold = 0.0
        self._details = timing.Details()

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
        if result.details is not None:
            self._details.add(result.details)
        self._used += result.used
        self._width += result.width
        for source, start, stop in plan.groups:
            self._counts[source] += stop - start
            if self._bucket_counts[source]:
                self._bucket_counts[source][self._sources[source].bucket_of(plan.rows.item(start)) or 0] += stop - start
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

    def report(self, *, failed: int, workers: int, cores: int, starved: float) -> Stats:
        left_out: dict[str, int] = {}
        for source in self._sources:
            for reason, count in source.selection.left_out.items():
                left_out[reason] = left_out.get(reason, 0) + count
        padding = padding_share(self._used, self._width)
        advice = self._advice_on_waiting(workers, cores, starved) if self.batches > 1 else []
        if padding > 0.15 and not self._batching.budgeted:
            advice.append(f"{padding:.0%} of each batch is padding; max_tokens= batches items of similar length")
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
            buckets=by_label(self._sources, self._bucket_counts),
            step_seconds=dict(self._details.steps),
            slow_path={reason: (count, self._details.examples[reason]) for reason, count in self._details.slow.items()},
        )

    def _advice_on_waiting(self, workers: int, cores: int, starved: float) -> list[str]:
        if self.waited < WAITING * self.elapsed:
            return ["data is not the bottleneck"]
        if starved > STARVED:
            return [STARVED_ADVICE]
        advice = block_advice(self._sources, self._batching)
        if workers < cores:
            advice.append(f"this rank has {cores} cores and workers={workers}; raise it")
        elif self._read > 0.5 * self._busy:
            advice.append("most of the work is reading; if storage is slow, more workers than cores will hide that")
        if self._convert < 0.7 * self._busy:
            advice += self._pack_advice.lines(self._read / self.items)
        return advice or [f"all {cores} cores are busy; loading faster takes more cores or less work per item"]

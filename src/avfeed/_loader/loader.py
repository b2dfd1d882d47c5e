"""The loader: puts its parts together, keeps the position, and hands out batches."""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, Literal, TypeVar

from typing_extensions import Self

from avfeed._base.arguments import check_count
from avfeed._base.errors import MediaError, StateError, require, warn
from avfeed._base.failure_limit import DEFAULT_FAILURE_SHARE
from avfeed._catalog.catalog import Catalog
from avfeed._fill.binding import samples_per_item, scan_kind
from avfeed._fill.protocol import Batch, Recipe
from avfeed._loader import state, stats
from avfeed._loader.agreement import Agreement
from avfeed._loader.arguments import as_recipe, check_item_values, check_options, in_items, which_are_datasets
from avfeed._loader.builder import BatchBuilder, Transform
from avfeed._loader.collate import budget_warning
from avfeed._loader.device import check_device
from avfeed._loader.failures import Failure, Failures
from avfeed._loader.fillers import filler_for
from avfeed._loader.item_values import TICKS_PER_SECOND
from avfeed._loader.mix import options_of
from avfeed._loader.parallelism import Parallelism
from avfeed._loader.pipeline import Pipeline, Resources
from avfeed._loader.ranks import find_rank
from avfeed._loader.schedule import Position, Schedule
from avfeed._loader.sources import Source
from avfeed._plan.batching import Batching, BatchSize, Shuffle
from avfeed._plan.plan import Remainder
from avfeed._plan.widths import PadToByKey, check_pad_to_by_key
from avfeed._scan.options import Labels
from avfeed._scan.scan import scan_table
from avfeed._storage import Address

T = TypeVar("T")


class Loader:
    """Batches of a corpus, in a repeatable order, from any point of training. Each `for` is one epoch.

    Args:
        source: anything that `scan` takes, a catalog, a `mix`, or a map-style dataset.
        recipe: a `Sample`, another `Recipe`, or a function `(item, rng) -> dict`. For a dataset, its collate
            function, if it has one.
        batch_size, max_tokens, batch_multiple, shuffle, seed, remainder, step_multiple: as for `Plan`.
        block_size, lanes: as for `Plan`. With `shuffle="blocks"`, remote items are fetched a block at a time.
        max_seconds: `max_tokens` in seconds, padding included, for any recipe whose rows have a duration.
        weights: a column's or attribute's name, an array with a number for each row, or a function that gives one
            for the catalog or dataset. An epoch keeps its number of items, and holds each in proportion to its weight.
        buckets: a label for each row, given in the same ways. A batch holds one bucket, and `batch_size` may be a
            dict by label. True lets a `Sample` bucket its pictures by size.
        ragged: no padding. Outputs of varying shape are lists of arrays, and a budget bounds the sum of their sizes.
        shape_group: each so many consecutive batches, counted over all ranks, share a size class or a bucket.
        rank, world_size: the data-parallel ones; by default torch.distributed's or the launcher's.
        workers: threads in all; by default this rank's share of the cores. 0 loads inside `next`.
        processes: run the threads in this many worker processes, away from the trainer's GIL. By default, one for each
            4 threads if the rank has 8 cores or more and the recipe holds none of your code; otherwise 0.
        prefetch: batches to load ahead; more if the workers need more to stay busy.
        prefetch_bytes: a bound on the size of those batches together. One is always allowed.
        output: "numpy" or "torch".
        device: give tensors on this torch device.
        on_error: "replace" puts a stand-in in a bad item's row; "raise" raises its `MediaError`.
        max_failure_share: once more than 10 items are bad, raise if failures pass this share of the items tried
            (the last 100,000 at most).
        timeout: the seconds that a batch may keep the trainer waiting, or None. It needs workers.
        columns: catalog columns to add to each batch.
        transform: `(batch, rng) -> batch`, run on a worker on NumPy arrays.
        sizes: for a function or dataset under a budget: each row's size, given as `weights` are. Under `max_seconds`
            it is in seconds.
        pad_to: round padded widths up to a multiple of this, or to the next of several widths. A dict gives that by
            key: for the time axis of a `Sample`'s output, or the last axis of a function's array.
        root, format, names, labels, spans, rename: as for `scan`; in a mix, for each source.
    """

    def __init__(
        self,
        source: Any,
        recipe: Recipe | Callable[..., Any] | None = None,
        *,
        batch_size: BatchSize = None,
        max_tokens: int | None = None,
        max_seconds: float | None = None,
        weights: Any = None,
        buckets: Any = None,
        ragged: bool = False,
        shape_group: int | None = None,
        batch_multiple: int = 1,
        shuffle: Shuffle = True,
        block_size: int | None = None,
        lanes: int | None = None,
        seed: int = 0,
        remainder: Remainder = "pad",
        step_multiple: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        processes: int | None = None,
        prefetch: int = 2,
        prefetch_bytes: int = 2 << 30,
        output: Literal["numpy", "torch"] = "numpy",
        device: Any = None,
        on_error: Literal["replace", "raise"] = "replace",
        max_failure_share: float = DEFAULT_FAILURE_SHARE,
        timeout: float | None = 300.0,
        columns: Sequence[str] = (),
        transform: Transform | None = None,
        sizes: Any = None,
        pad_to: PadToByKey = None,
        root: Address | None = None,
        format: str | None = None,
        names: Sequence[str] | None = None,
        labels: Labels = None,
        spans: bool = True,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        check_options(output, on_error, max_failure_share, timeout, transform)
        if device is not None:
            check_device(device)
        elif output == "torch":
            require("torch", "torch")
        mix = options_of(source)
        named = mix.sources if mix else {"": source}
        self._recipe = recipe
        pad_to = check_pad_to_by_key(pad_to)
        scan_options: dict[str, Any] = {"root": root, "format": format, "names": names, "labels": labels}
        scan_options |= {"spans": spans, "rename": rename}
        datasets = which_are_datasets(named, recipe, scan_options)
        check_item_values(mix is not None, weights=weights, buckets=buckets)
        batching = Batching(
            *(batch_size, max_tokens, batch_multiple, shuffle, seed, remainder, step_multiple),
            ragged=ragged,
            shape_group=1 if shape_group is None else shape_group,
            max_seconds=max_seconds,
            block_size=block_size,
            lanes=lanes,
        )
        chosen = as_recipe(recipe, datasets, sizes, batching, pad_to)
        batching = in_items(batching, samples_per_item(chosen))
        self._rank = find_rank(rank, world_size)
        self._parallelism = Parallelism(
            None if workers is None else check_count("workers", workers, 0),
            None if processes is None else check_count("processes", processes, 0),
            None if transform is not None or any(datasets) else chosen,
        )
        self._resources = Resources(
            prefetch=max(check_count("prefetch", prefetch, 0), 1),
            prefetch_bytes=check_count("prefetch_bytes", prefetch_bytes, 0),
            timeout=timeout,
            torch=output == "torch",
            device=device,
        )

        kind = scan_kind(chosen)
        scanned = [data if any(datasets) else scan_table(data, kind=kind, **scan_options) for data in named.values()]
        filler = filler_for(
            chosen,
            scanned,
            batching,
            pad_to=pad_to,
            may_bucket=buckets is not None,
            on_device=device is not None,
            has_transform=transform is not None,
        )
        if filler.needs_torch and output != "torch" and device is None:
            raise ValueError('NumPy has no bfloat16, so this recipe needs output="torch" or a device=')
        batching = dataclasses.replace(batching, size_rate=filler.size_rate or TICKS_PER_SECOND)
        sources = [Source(*source, filler, batching, weights, buckets) for source in zip(named, scanned, strict=True)]
        batching = dataclasses.replace(batching, bucketed=any(source.buckets for source in sources))
        self._sources = sources
        self._schedule = Schedule(sources, mix, batching, self._rank.rank, self._rank.world_size)
        self._builder = BatchBuilder(
            filler,
            sources,
            mixed=mix is not None,
            batching=batching,
            replace=on_error == "replace",
            columns=[columns] if isinstance(columns, str) else columns,
            transform=transform,
        )
        self._facts = state.describe(sources, mix, self._schedule)
        dealing = {"steps": len(self), "world_size": self._rank.world_size, "batch_size": batching.stride}
        self._agreement: Agreement | None = Agreement(dealing | self._facts, self._rank)
        self._failures = Failures(sources, max_failure_share, bucketed=batching.bucketed)
        self._meter = stats.Meter(sources, batching, chosen)
        self._budget_warning = budget_warning(chosen, sources, batching.max_tokens)
        self._position = self._loaded = Position(0, 0, 0, 0)
        self._resuming = self._told_of_starving = False
        self._passes = 0
        self._pipeline: Pipeline | None = None
        self._taking = threading.Lock()  # held while a batch is awaited, when `close` must leave the pipeline alone

    def __len__(self) -> int:
        """This rank's batches in a whole epoch: the same on every rank, in every epoch and after a resume."""
        return self._schedule.steps()

    def __iter__(self) -> Iterator[Batch]:
        """One epoch: from its start, or from where `load_state_dict` has just put the loader."""
        return self._iterate(endless=False)

    def forever(self) -> Iterator[Batch]:
        """Batches without end, from the current position on."""
        return self._iterate(endless=True)

    def _iterate(self, *, endless: bool) -> Iterator[Batch]:
        if self._agreement:
            self._rank.validate()
            self._agreement.check()
            self._agreement = None
        if not (endless or self._resuming) and self._position.step:
            self._position = self._loaded = self._position._replace(cursor=0, step=0)
        self._passes = mine = self._passes + 1
        over = False
        try:
            while not over:
                if mine != self._passes:
                    raise RuntimeError("a newer loop is iterating over this loader; two loops at once need two loaders")
                # Popped as it is yielded, so that this frame does not keep the batch from the pool.
                held = [self._next()]
                over = not (endless or self._position.step)
                yield held.pop()
        except BaseException as error:
            if self._pipeline and mine == self._passes and not over:
                self._pipeline.rest(failed=not isinstance(error, GeneratorExit))
            raise

    def _resolved(self) -> Resources:
        """The resources of the latest run, or else those that a run would have now."""
        return self._resources if self._resources.cores else self._resolve()

    def _resolve(self) -> Resources:
        """The defaults are chosen late, when the other ranks on this machine have made themselves known."""
        lanes = self._schedule.own_lanes if self._builder.remote else 0
        cores, workers, processes = self._parallelism.resolve(len(self), lanes)
        return dataclasses.replace(self._resources, cores=cores, workers=workers, processes=processes)

    def _running(self) -> Pipeline:
        pipeline = self._pipeline
        if pipeline is None or pipeline.pid != os.getpid():
            self._resources = self._resolve()
            pipeline = Pipeline(self._builder, self._schedule, self._resources)
            self._closer, self._taking = weakref.finalize(self, pipeline.close), threading.Lock()
            self._pipeline = pipeline
        return pipeline

    def _await(self, pipeline: Pipeline, make: Callable[[Pipeline, Position], T], position: Position) -> T:
        """Wait for a batch, one thread at a time."""
        try:
            with self._taking:
                return make(pipeline, position)
        except Exception as error:
            is_optional = self._parallelism.processes is None and self._pipeline is pipeline
            if not (is_optional and pipeline.failed_to_start):
                raise
            warn(f"worker processes cannot start ({error}), so the loader runs on threads, as with processes=0")
        finally:
            if self._pipeline is not pipeline:  # closed meanwhile, by another thread or a signal handler
                pipeline.close()
        self._parallelism = dataclasses.replace(self._parallelism, processes=0)
        self.close()
        return self._await(self._running(), make, position)

    def _next(self) -> Batch:
        asked, pipeline, meter = perf_counter(), self._running(), self._meter
        try:
            plan, result = self._await(pipeline, Pipeline.take, self._position)
            if result.failures:
                self._failures.add(result.failures, result.bad_replacements, meter.items + len(plan.rows))
        except MediaError as error:
            # A manifest that states its lengths is not probed, so this is the first sign that its files are elsewhere.
            if missing := next(filter(None, (source.missing_files() for source in self._sources)), None):
                raise MediaError(error.path, f"{error.cause}. {missing}") from error
            raise
        meter.add(plan, result, asked, perf_counter())
        if self._budget_warning:
            self._budget_warning.check(plan, result.batch)
        if pipeline.starved > stats.STARVED and meter.waited > stats.WAITING * meter.elapsed:
            if not self._told_of_starving:
                warn(stats.STARVED_ADVICE)
            self._told_of_starving = True
        self._position, self._resuming = plan.after, False
        batch, result.batch = result.batch, {}
        return batch

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._position.epoch

    @property
    def step(self) -> int:
        """Batches handed out in this epoch, those before a resume included."""
        return self._position.step

    @property
    def steps_left(self) -> int:
        """Batches between the current position and the end of this epoch."""
        return self._schedule.steps(self._position.cursor, self._position.step)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. For the current epoch, keep the position."""
        epoch = check_count("epoch", epoch, 0)
        if epoch == self._position.epoch:
            self._position = self._position._replace(draw=epoch)
        else:
            self._position = self._loaded = Position(epoch, 0, 0, epoch)

    @property
    def sampler(self) -> Self:
        """The loader itself: training frameworks call `loader.sampler.set_epoch`."""
        return self

    batch_sampler = None  # Lightning reads it from any evaluation loader that has a `sampler`

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far. It is small, plain and the same on every rank."""
        return state.write(self._position, self._schedule.order.length, self._facts)

    def load_state_dict(self, state_dict: Mapping[str, Any], *, strict: bool = True) -> None:
        """Go to a saved position, on any number of ranks or workers.

        If the data, seed or batching have changed, raise `StateError`; or, without `strict`, begin the next epoch.
        """
        position, length, facts = state.read(state_dict)
        schedule = self._schedule
        if changed := state.differences(facts, self._facts) or schedule.misfit(length):
            following = schedule.next_epoch(position) if position.step else position
            if strict:
                raise StateError(
                    f"the saved state (there) does not fit this loader (here). What differs: {changed}. To go on "
                    f"anyway, from the start of epoch {following.epoch}, call load_state_dict(state, strict=False)"
                    + state.note_on_versions(facts, self._facts)
                )
            position = following
        else:
            if self._pipeline and length != schedule.order.length:
                self._pipeline.rest(failed=False)
            schedule.order.length = length  # a mix's epoch keeps its items when batch_size changes
            if not schedule.steps(position.cursor, position.step):
                position = schedule.next_epoch(position)
        self._position = self._loaded = position
        self._resuming = True

    def batch_at(self, epoch: int, step: int) -> Batch:
        """This rank's batch at a step of an epoch, both counted from 0. The position does not move."""
        epoch, step = check_count("epoch", epoch, 0), check_count("step", step, 0)
        schedule, start = self._schedule, self._loaded
        if epoch != start.epoch or step < start.step:
            start = Position(epoch, 0, 0, epoch if schedule.batching.shuffle else self._position.draw)
        if step >= (steps := start.step + schedule.steps(start.cursor, start.step)):
            raise IndexError(f"step {step} of an epoch of {steps} steps")
        cursor = start.cursor + (step - start.step) * schedule.per_step
        return self._await(self._running(), Pipeline.make_aside, start._replace(cursor=cursor, step=step))

    @property
    def catalog(self) -> Catalog:
        """The catalog whose rows `batch["index"]` numbers. For a mix, scan the sources yourself and keep those."""
        catalog = self._sources[0].catalog
        if catalog is None or self._sources[0].name:
            raise AttributeError("only a loader over one scanned source has a catalog")
        return catalog

    @property
    def stats(self) -> stats.Stats:
        """Is data the bottleneck, and why?"""
        resources = self._resolved()
        return self._meter.report(
            failed=self._failures.count,
            workers=max(resources.workers, resources.processes),
            cores=resources.cores,
            starved=1.0 if self._told_of_starving else 0.0,
        )

    @property
    def failures(self) -> list[Failure]:
        """The bad items that this rank has met, each once, with `path`, `cause`, `index` and `source`."""
        return list(self._failures.listed.values())

    def close(self) -> None:
        """Stop the workers and free the memory. Batches already handed out stay good, and so does the position.

        If another thread is waiting for a batch, it gets an `AvfeedError`, and does the stopping.
        """
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is None:
            return
        closer, taking = self._closer, self._taking
        if taking.acquire(blocking=False):
            try:
                closer()
            finally:
                taking.release()
        else:
            pipeline.interrupt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pipeline": None, "_closer": None, "_taking": None}

    def __repr__(self) -> str:
        schedule = self._schedule
        return (
            f"Loader({getattr(self._recipe, '__name__', self._recipe)}, {self._facts['items']:,} items, {len(self):,} "
            f"steps an epoch, rank {schedule.rank} of {schedule.world_size}, at epoch {self.epoch} step {self.step})"
        )

"""`Loader`, which assembles the other parts of this package, tracks the position, and yields batches."""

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
    """Loads batches of audio or video for training, in a reproducible and resumable order.

    Iterating over the loader runs one epoch. Each batch is a dict with the recipe's keys and three more: `index` (the
    rows of the catalog), `valid` (whether a row should count in the loss) and `failed` (whether a row holds a
    replacement for a corrupt item).

    `max_tokens` and `max_seconds` are called the *budget*. They turn on dynamic batching, in which the number of rows
    depends on their length.

    Args:
        source: The data: anything that [`scan`][avfeed.scan] accepts, a [`Catalog`][avfeed.Catalog], a
            [`mix`][avfeed.mix], or a map-style dataset.
        recipe: What to load from each item: a [`Sample`][avfeed.Sample], another recipe, or a function `(item, rng) ->
            dict`. With a map-style dataset, pass its collate function, or None to stack and pad its samples.
        batch_size: The number of rows in a batch on one rank. With a budget, it is an upper limit. With `buckets`, it
            may be a dict from each bucket's label to its batch size. With neither `batch_size` nor a budget, a batch
            holds one item.
        max_tokens: A hard limit on the number of rows times the padded length. The unit is the recipe's: audio samples,
            codec frames, or T x H x W for video. Items that exceed it on their own are skipped.
        max_seconds: The same limit as `max_tokens`, in seconds and including padding. It works with any recipe whose
            rows have a duration. Pass only one of the two.
        weights: Sampling weights: the name of a catalog column (or of a dataset's attribute), an array with one number
            per row, or a function that takes the catalog or dataset and returns that array. An epoch keeps its length,
            and samples each item in proportion to its weight. In a mix, use a name or a function.
        buckets: A label for each row, given in the same three ways as `weights`. A label is a number, a string or a
            tuple. Each batch holds items of one bucket. Pass True to bucket a `Sample`'s images or videos by
            resolution.
        ragged: If True, nothing is padded. Outputs whose shape varies become lists of arrays, and the budget limits the
            sum of their lengths.
        shape_group: Make each run of this many consecutive batches, counted over all ranks, share a length class or a
            bucket. Set it to the world size, or a multiple, so that all ranks get similar shapes at each step. It
            requires a budget or buckets.
        batch_multiple: Make the number of rows a multiple of this. The exceptions are the last batch of a bucket or an
            epoch, and batches for which the budget allows fewer rows.
        shuffle: True shuffles anew in every epoch. False keeps the catalog's order (longest first with a budget, and
            buckets in the order of their labels), and every pass is identical until you call `set_epoch`. `"blocks"`
            shuffles blocks of neighboring items, so that one request to an object store fetches a whole block.
        block_size: With `shuffle="blocks"`, the number of items in a block. The default is 32. With a budget or
            buckets, it is one and a half batches if that is more. Larger blocks mean fewer requests and less padding,
            but more memory.
        lanes: With `shuffle="blocks"`, the number of independent streams of blocks that the epoch interleaves, batch by
            batch. The default is 8. Use a multiple of the world size times `processes`, so that no two readers share a
            block.
        seed: The seed for the order, and for every random crop and augmentation. Use the same one on all ranks.
        remainder: What to do when the data does not divide evenly at the end of an epoch. `"pad"` gives filler batches
            (repeated items with `valid` False) to the ranks that run out, and the last batch may be short. `"fill"`
            also tops that batch up with filler, and cannot be used with a budget. `"drop"` drops the remainder, which
            is a different one in each shuffled epoch.
        step_multiple: Make the number of steps in an epoch a multiple of this, by padding or dropping as `remainder`
            says. Set it to your number of gradient accumulation steps.
        rank: This process's data-parallel rank. By default it comes from `torch.distributed`, or else from the
            environment variables of torchrun, Open MPI or Slurm.
        world_size: The number of data-parallel ranks, found in the same way. Pass 1 to read all the data in this
            process.
        workers: The total number of worker threads. The default is this rank's share of the CPU cores. With 0, batches
            are loaded in the calling thread.
        processes: The number of worker processes to divide the threads among, which keeps them away from the trainer's
            GIL. With 0, the threads run in the trainer's process. The default is one process per 4 threads, up to 16,
            if the rank has at least 8 cores on Linux and the workers run none of your own code. Otherwise it is 0.
        prefetch: The number of batches to load ahead. The loader goes further ahead if that is needed to keep all
            workers busy.
        prefetch_bytes: The memory limit for prefetched batches, in bytes, over all threads and worker processes. The
            default is 2 GiB. One batch is always allowed.
        output: `"numpy"` for NumPy arrays, or `"torch"` for CPU tensors.
        device: A torch device, such as `"cuda"`. If it is given, batches arrive as tensors on that device.
        on_error: What to do with an item that cannot be loaded. `"replace"` loads another item in its place and marks
            the row `failed`. `"raise"` raises its `MediaError`.
        max_failure_share: Raise `MediaError` when more than this fraction of the items tried have failed (5% by
            default). It is measured on each rank, over the last 100,000 items at most, and only once more than 10 items
            have failed.
        timeout: How long to wait for one batch, in seconds, or None to wait forever. It has no effect if batches are
            loaded in the calling thread.
        columns: Catalog columns to add to each batch. Numeric columns become arrays (float, with NaN, if values are
            missing), and other columns become lists.
        transform: A function `(batch, rng) -> batch` that runs on a worker, on NumPy arrays. It may add and remove
            keys.
        sizes: The length of each row, for dynamic batching with a function or a dataset. Give it in the same three ways
            as `weights`, in the unit of `max_tokens`, or in seconds with `max_seconds`.
        pad_to: Round padded lengths up to a multiple of this number, or to the next length in a list. The budget
            includes this padding. A dict sets it per key, for the time axis of a `Sample`'s output or the last axis of
            a function's array.
        root: The folder or URL that relative paths start from. This option and the next five are passed to
            [`scan`][avfeed.scan], for every source of a mix.
        format: The name of the manifest format or corpus layout, to turn off auto-detection.
        names: The column names of a manifest that has no header.
        labels: `"folders"` to take class labels from folder names, or a list of those names in class order.
        spans: If False, `start`, `end`, `offset` and `duration` are ordinary columns, and each item is a whole file.
        rename: A mapping from the manifest's column names to avfeed's, such as `{"clip": "path"}`.

    Raises:
        ManifestError: The source cannot be read, or has no usable items.
        ValueError: An option is invalid, or two options cannot be combined.

    Examples:
        >>> recipe = avfeed.Sample(avfeed.Window(0.5, short="pad"), audio=avfeed.outputs.Audio(16000))
        >>> with avfeed.Loader("speech/", recipe, batch_size=4) as loader:
        ...     batch = next(iter(loader))
        >>> batch["audio"].shape
        (4, 8000)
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
        """Return the number of steps in a whole epoch. It is the same for all ranks and epochs, and after a resume."""
        return self._schedule.steps()

    def __iter__(self) -> Iterator[Batch]:
        """Iterate over the current epoch from its start, or from the position that `load_state_dict` just restored."""
        return self._iterate(endless=False)

    def forever(self) -> Iterator[Batch]:
        """Iterate from the current position without end, epoch after epoch."""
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
        """Choose the default workers and processes. This happens late, once the other local ranks have registered."""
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
        """The epoch of the next batch, counted from 0. It advances when the last batch of an epoch is yielded."""
        return self._position.epoch

    @property
    def step(self) -> int:
        """The number of batches yielded in this epoch, including those before a resume."""
        return self._position.step

    @property
    def steps_left(self) -> int:
        """The number of batches left in this epoch."""
        return self._schedule.steps(self._position.cursor, self._position.step)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch.

        You do not need to call this to reshuffle, because the loader advances its own epoch.

        Args:
            epoch: The epoch, counted from 0. If it is the current epoch, the loader keeps its position.
        """
        epoch = check_count("epoch", epoch, 0)
        if epoch == self._position.epoch:
            self._position = self._position._replace(draw=epoch)
        else:
            self._position = self._loaded = Position(epoch, 0, 0, epoch)

    @property
    def sampler(self) -> Self:
        """The loader itself, because training frameworks call `loader.sampler.set_epoch`."""
        return self

    batch_sampler = None
    """Always None. Lightning reads this attribute from any evaluation loader that has a `sampler`."""

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, to save in a checkpoint.

        The position counts the batches that were yielded, not those that were prefetched.

        Returns:
            A small dict of integers and strings. It is the same on every rank, so only one rank needs to save it.
        """
        return state.write(self._position, self._schedule.order.length, self._facts)

    def load_state_dict(self, state_dict: Mapping[str, Any], *, strict: bool = True) -> None:
        """Resume from a saved position. The number of ranks and workers may differ from the saved run's.

        Args:
            state_dict: A state from `state_dict()`.
            strict: What to do if the data, seed or batching options have changed. True raises an error. False starts at
                the next epoch boundary instead.

        Raises:
            StateError: The state is invalid, or `strict` is True and the state does not match this loader.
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
        """Load this rank's batch at any step, such as the one that caused a loss spike. The position does not change.

        Args:
            epoch: The epoch, counted from 0.
            step: The step within that epoch, counted from 0.

        Raises:
            IndexError: The epoch has no such step.
        """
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
        """The catalog that `batch["index"]` indexes.

        A loader over a mix or a map-style dataset has none, and raises `AttributeError`. For a mix, scan the sources
        yourself and keep their catalogs.
        """
        catalog = self._sources[0].catalog
        if catalog is None or self._sources[0].name:
            raise AttributeError("only a loader over one scanned source has a catalog")
        return catalog

    @property
    def stats(self) -> stats.Stats:
        """Timings and counts since the loader was built. Print them to see whether data loading is the bottleneck."""
        resources = self._resolved()
        return self._meter.report(
            failed=self._failures.count,
            workers=max(resources.workers, resources.processes),
            cores=resources.cores,
            starved=1.0 if self._told_of_starving else 0.0,
        )

    @property
    def failures(self) -> list[Failure]:
        """The items that this rank has failed to load so far, each listed once."""
        return list(self._failures.listed.values())

    def close(self) -> None:
        """Stop the workers and free their memory.

        Batches that you hold stay valid, and the loader keeps its position, so you can iterate again. The end of a
        `with` block, garbage collection and interpreter exit also close the loader. If another thread is waiting for a
        batch, that thread stops the workers and gets an `AvfeedError`.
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

"""`avfeed.bench`: runs a loader with a simulated training step, and tries settings that might make it faster."""

import tempfile
import time
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.cores import usable_cores
from avfeed._base.errors import AvfeedError, muted, printable
from avfeed._catalog.catalog import ItemTable, table_of
from avfeed._fill.ragged import is_ragged
from avfeed._loader.core_share import default_workers
from avfeed._loader.inspection import LoaderParts, parts_of
from avfeed._loader.loader import Loader
from avfeed._loader.stats import WAITING, Stats, stats_lines
from avfeed._pack.audio import AudioForm
from avfeed._prepare.estimate import Estimate, estimate
from avfeed._prepare.pack import pack
from avfeed._report.outputs import default_options, ragged_text
from avfeed._scan.options import READING

_MIN_GAIN = 1.15  # smaller gains are within the noise of a short trial
_PACKS: dict[str, AudioForm] = {"a pack": "pcm", "a FLAC pack": "flac"}  # The second is tried on compressed audio.
_SAMPLE_ITEMS = {"video": 8, "frames": 16}  # for the trial of a pack; 256 of other kinds
_SAMPLE_SECONDS = {"video": 60.0, "audio": 3600.0}


@dataclass(frozen=True)
class Trial:
    """One alternative setup that [`bench`][avfeed.bench] measured.

    Attributes:
        change: What was changed, such as `"workers=4"` or `"a pack"`.
        gain: The speed with the change divided by the speed without it.
        note: For a pack, how the trial was measured. Otherwise empty.
        cost: For a pack, the estimated size and packing time for the whole source. Otherwise empty.
    """

    change: str
    gain: float
    note: str = ""
    cost: str = ""


@dataclass(frozen=True)
class BenchReport:
    """The result of [`bench`][avfeed.bench]. Print it for a summary.

    Attributes:
        items_per_second: The throughput, including the simulated training step.
        batch_ms: The mean time from one batch to the next in milliseconds, including the simulated step.
        step_ms: The length of the simulated step, in milliseconds.
        workers: The number of loading threads.
        epochs: How much of the dataset was read. Above 1, files were read again from a warm page cache.
        wait_share: The fraction of the time that the training loop waited for data.
        stats: The loader's [`Stats`][avfeed.Stats] for the run.
        shapes: The dtype and shape of each key of the first batch, as text.
        trials: The alternatives that were measured. It is empty if data was not the bottleneck.
        advice: Recommendations, with the largest gain first.
    """

    items_per_second: float
    batch_ms: float
    step_ms: float
    workers: int
    epochs: float
    wait_share: float
    stats: Stats
    shapes: dict[str, str]
    trials: tuple[Trial, ...]
    advice: tuple[str, ...]

    def __str__(self) -> str:
        step = f"a step of {self.step_ms:g} ms" if self.step_ms else "no model (see --step-ms)"
        lines = [
            f"{self.items_per_second:,.1f} items per second: a batch every {self.batch_ms:.3g} ms, "
            f"with workers={self.workers} and {step}, over {self.epochs:.2f} epochs",
            *(f"  {name}: {shape}" for name, shape in self.shapes.items()),
            *stats_lines(self.stats),
            *(
                f"tried {trial.change}: {trial.gain:.2f}x the speed{trial.note}{_cost_text(trial)}"
                for trial in self.trials
            ),
            *(f"advice: {text}" for text in self.advice),
        ]
        return "\n".join(map(printable, lines))


def shapes_of(batch: dict[str, Any]) -> dict[str, str]:
    """Each key's type and shape, as text."""
    return {name: _shape_text(value) for name, value in batch.items()}


def _shape_text(value: Any) -> str:
    if is_ragged(value):
        return ragged_text(value, value[0].dtype)
    return f"{value.dtype} {list(value.shape)}" if hasattr(value, "shape") else type(value).__name__


def bench(source: Any, recipe: Any, *, seconds: float = 5.0, step_ms: float = 0.0, **options: Any) -> BenchReport:
    """Measure how fast a source loads, and report where the time goes.

    The loader runs with a sleep in place of the training step. If that step has to wait for data, `bench` also
    measures other worker settings and a pack of a few items, and recommends those that are more than 15% faster.

    Args:
        source: Anything that [`Loader`][avfeed.Loader] accepts as its source.
        recipe: The recipe or function to load with.
        seconds: How long to run the loader. It runs for at least eight steps, and the trials take extra time.
        step_ms: How long to sleep after each batch, in milliseconds. Use the duration of your training step.
        **options: Any other arguments of `Loader`, such as `batch_size` or `workers`.

    Returns:
        The measurements and the advice.

    Examples:
        >>> report = avfeed.bench("speech/", avfeed.recipes.Waveform(), seconds=0.1, step_ms=20, batch_size=4)
        >>> report.shapes["lengths"]
        'int64 [4]'
    """
    if not 0 < seconds < np.inf or not 0 <= step_ms < np.inf:
        raise ValueError(f"seconds must be above 0 and step_ms at least 0, both finite; got {seconds} and {step_ms}")
    options = default_options(recipe) | options
    with Loader(source, recipe, **options) as loader:
        shapes = _drive(loader, seconds, step_ms)
    stats, parts = loader.stats, parts_of(loader)
    catalog: ItemTable | None = getattr(loader, "catalog", None)
    if catalog is not None:  # It replaces the source from here on, and has been read already.
        options = {name: value for name, value in options.items() if name not in READING}
    trials: list[Trial] = []
    if stats.wait_share >= WAITING:
        with muted():  # Each warning has been given once.
            trials = _try_settings(catalog or source, recipe, options, parts, seconds / 4, step_ms)
            if catalog is not None and not catalog.store.packed and hasattr(recipe, "select"):
                trials += _try_pack(loader, recipe, options, seconds / 4)
    return BenchReport(
        items_per_second=_rate(stats),
        batch_ms=stats.elapsed_seconds / (stats.batches - 1) * 1e3,
        step_ms=step_ms,
        workers=parts.workers,
        epochs=stats.batches / len(loader),
        wait_share=stats.wait_share,
        stats=stats,
        shapes=shapes,
        trials=tuple(trials),
        advice=_advice(stats, trials),
    )


def _drive(loader: Loader, seconds: float, step_ms: float) -> dict[str, str]:
    batches = loader.forever()
    shapes, deadline = shapes_of(next(batches)), time.perf_counter() + seconds
    # Enough steps that the batches loaded ahead, during the wait for the first, do not pass for speed.
    for step in count():
        if step_ms:
            time.sleep(step_ms / 1e3)
        next(batches)
        if step >= 7 and time.perf_counter() > deadline:
            break
    return shapes


def _rate(stats: Stats) -> float:
    return stats.items * (1 - 1 / stats.batches) / stats.elapsed_seconds


def _measure(source: Any, recipe: Any, options: dict[str, Any], seconds: float, step_ms: float, *, warm: bool) -> float:
    if warm:
        for _ in Loader(source, recipe, **options):
            pass
    with Loader(source, recipe, **options) as loader:
        _drive(loader, seconds, step_ms)
    return _rate(loader.stats)


def _try_settings(
    source: Any, recipe: Any, options: dict[str, Any], parts: LoaderParts, seconds: float, step_ms: float
) -> list[Trial]:
    """Compare each setting with a rerun of the user's, so that all runs find the first files in the page cache."""
    cores, workers = default_workers(), parts.workers
    changes = [{"workers": cores if workers < cores else 2 * workers}]
    if workers and not step_ms:
        changes.append({"workers": 0})
    if not parts.processes:
        changes.append({"processes": min(cores, 4), "workers": max(workers, cores)})
    elif options.get("processes") is None:
        changes.append({"processes": 0})
    baseline = _measure(source, recipe, options, seconds, step_ms, warm=False)
    trials = []
    for change in changes:
        rate = _measure(source, recipe, options | change, seconds, step_ms, warm=False)
        name, value = next(iter(change.items()))
        trials.append(Trial(f"{name}={value}", rate / baseline))
    return trials


def _try_pack(loader: Loader, recipe: Any, options: dict[str, Any], seconds: float) -> list[Trial]:
    catalog, source = table_of(loader.catalog), parts_of(loader).sources[0]
    wanted = min(_SAMPLE_ITEMS.get(catalog.kind, 256), len(source))
    rows = source.rows(np.random.default_rng(0).choice(len(source), wanted, replace=False))
    rows = rows[np.nan_to_num(catalog.seconds()[rows]).cumsum() <= _SAMPLE_SECONDS.get(catalog.kind, np.inf)]
    if not len(rows):
        return []
    sample, options = catalog.take(np.sort(rows)), options | {"remainder": "pad", "weights": None}
    if source.buckets is not None and options.get("buckets") is not None:
        # The user's array of buckets would fit neither the sample nor its pack, so look them up by row id.
        labels = {int(source.row_ids(row)): source.label_of(int(row)) for row in rows}
        options["buckets"] = lambda data: [labels[row_id] for row_id in table_of(data).numbers("row_id").tolist()]
    estimated = estimate(recipe, catalog)
    if estimated is None:
        return []
    trials, before = [], 0.0
    scale = _extent(catalog, source.rows(np.arange(len(source)))) / _extent(catalog, rows)
    for change, form in _PACKS.items():
        if form == "flac" and not estimated.flac_size:
            continue
        with tempfile.TemporaryDirectory(prefix="avfeed-") as folder:
            try:
                packed = pack(sample, folder, recipe, audio=form)
            except (AvfeedError, ValueError, TypeError):  # not every corpus and recipe can be packed
                return []
            before = before or _measure(sample, recipe, options, seconds, 0, warm=True)
            after = _measure(folder, recipe, options, seconds, 0, warm=True)
        work = packed.seconds * min(usable_cores(), packed.items) * scale
        cost = str(Estimate(round(packed.size * scale), estimated.source_size, work))
        if packed.rounded:
            cost += ", and rounds samples to 16 bits"
        trials.append(Trial(change, after / before, f" in loading alone, on {packed.items} items on local disk", cost))
    return trials


def _extent(catalog: ItemTable, rows: NDArray[np.int64]) -> float:
    """Return the quantity that a pack's size grows with: the rows' duration if all have one, else their count."""
    seconds = catalog.seconds()
    return float(seconds[rows].sum()) if (seconds[~catalog.errors()] > 0).all() else len(rows)


def _cost_text(trial: Trial) -> str:
    return f"; the whole pack takes {trial.cost}" if trial.cost else ""


def _action(trial: Trial) -> str:
    form = _PACKS.get(trial.change)
    if form is None:
        return f"pass {trial.change}"
    return "run `avfeed pack`" if form == "pcm" else f"run `avfeed pack --audio {form}`"


def _advice(stats: Stats, trials: list[Trial]) -> tuple[str, ...]:
    if not trials:
        return stats.advice
    advice = [
        f"{_action(trial)}, for {trial.gain:.1f}x the speed{_cost_text(trial)}"
        for trial in sorted(trials, key=lambda trial: -trial.gain)
        if trial.gain > _MIN_GAIN
    ] or ["none of the trials was clearly faster; add CPU cores, or do less work per item"]
    return (*advice, *(text for text in stats.advice if "padding" in text))

"""The two usual ways to run a contender's code on several cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.harness.workload import Run


def torch_loader(dataset: Any, run: Run, **options: Any) -> Iterable[Any]:
    """A `DataLoader` with `run.workers` lasting, forked workers."""
    from torch.utils.data import DataLoader

    if run.workers:
        options.update(num_workers=run.workers, persistent_workers=True, multiprocessing_context="fork")
    return DataLoader(dataset, **options)


def on_threads(make_batch: Callable[[Any], Any], jobs: Iterable[Any], run: Run) -> Iterator[Any]:
    """`map(make_batch, jobs)` on `run.workers` threads. At most `run.workers + 2` batches are alive at a time."""
    if not run.workers:
        yield from map(make_batch, jobs)
        return
    with ThreadPoolExecutor(run.workers) as pool:
        pending: deque[Any] = deque()
        for job in jobs:
            pending.append(pool.submit(make_batch, job))
            if len(pending) > run.workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

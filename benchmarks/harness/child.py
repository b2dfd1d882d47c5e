"""The inside of a contender's process: it answers the calls of `process.py`."""

import importlib
import os
import random
import sys
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import gil
from benchmarks.harness.workload import Run


class Session:
    """One contender, from its imports to its check."""

    def load(self, module: str, workload: str, contender: str, run: Run, with_torch: bool) -> str | None:
        """Import all that the contender needs. Return why that cannot be done, for a peer."""
        self._workload = next(each for each in importlib.import_module(module).WORKLOADS if each.name == workload)
        self._contender = next(each for each in self._workload.contenders if each.name == contender)
        self._run = run
        try:
            for name in (*(["torch"] if with_torch else []), *self._contender.imports):
                importlib.import_module(name)
        except (ImportError, OSError, RuntimeError) as error:  # the last two from a library that does not link
            if self._contender.role != "peer":
                raise
            return f"{error.name} is not installed" if isinstance(error, ModuleNotFoundError) else "it does not load"
        if self._contender.role in ("avfeed", "pack"):
            import avfeed

            _ = avfeed.Loader, [getattr(avfeed.recipes, name) for name in avfeed.recipes.__all__]
        random.seed(0)
        np.random.seed(0)
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)
            sys.modules["torch"].manual_seed(0)
        return None

    def prepare(self) -> float:
        """Return the wall time."""
        start = time.perf_counter()
        self._contender.prepare(self._run)
        return time.perf_counter() - start

    def start(self) -> float:
        """Build the loader, and return the wall time up to its first batch."""
        self._pin()
        start = time.perf_counter()
        self._batches = self._forever()
        self._batch = next(self._batches)
        return time.perf_counter() - start

    def epoch(self, whole: bool) -> dict[str, float]:
        """Build the loader and run one epoch, or only its first batch."""
        self._pin()
        result, items = {}, 0
        wall, cpu = time.perf_counter(), time.process_time()
        for batch in self._contender.open(self._run):
            result.setdefault("start", time.perf_counter() - wall)
            if not whole:
                return result
            items += self._contender.count(batch)
        return {**result, "cost": (time.process_time() - cpu) / items}

    def round(self, seconds: float) -> float:
        """Take batches for `seconds`. Return the cost of an item: CPU time without workers, and else wall time."""
        clock = time.perf_counter if self._run.workers else time.process_time
        count, items = self._contender.count, 0
        start, end = clock(), time.perf_counter() + seconds
        while time.perf_counter() < end or not items:
            for _ in range(self._run.workers or 1):  # workers tend to finish together
                self._batch = next(self._batches)  # as in a training loop, a batch lives until the next has come
                items += count(self._batch)
        return (clock() - start) / items

    def gil_share(self, sampler: Path, seconds: float) -> float:
        return gil.share_held(sampler, lambda: self.round(seconds))

    def check(self, count: int) -> None:
        """Check further batches of the very loader that was timed."""
        for _ in range(count):
            (self._contender.check or self._workload.check)(self._run, next(self._batches))

    def _pin(self) -> None:
        if not self._run.workers:
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def _forever(self) -> Iterator[Any]:
        batches = self._contender.open(self._run)
        while True:
            empty = True
            for batch in batches:
                empty = False
                yield batch
            if empty:
                raise RuntimeError("an epoch gave no batch")
            if isinstance(batches, Iterator):
                batches = self._contender.open(self._run)


def serve(session: object) -> None:
    """Call the methods of `session` that the parent asks for."""
    connection = Connection(int(sys.argv[1]))
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((getattr(session, method)(*arguments), None))
        except Exception as error:  # noqa: BLE001 - one contender's fault is reported, and the others go on
            traceback.print_exc()
            cause = f"wrong values ({error})" if isinstance(error, AssertionError) else type(error).__name__
            connection.send((None, cause))


if __name__ == "__main__":
    serve(Session())

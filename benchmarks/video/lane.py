"""The inside of a contender's process: it makes one batch for each call, and says what that cost."""

import importlib
import os
import re
import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch  # A trainer has it loaded whatever its loader, so it counts in everyone's memory.

from benchmarks.harness.child import serve
from benchmarks.video.reads import BatchForm, Row


class Lane:
    def load(self, job: str, form: BatchForm, peer: str | None) -> str | None:
        """Import all that the contender needs. Return why that cannot be done, for a peer."""
        self._form, self._loader = form, None
        torch.set_num_threads(1)
        if peer:
            from benchmarks.peers.video import READERS, Batcher

            try:
                for name in READERS[peer].imports:
                    importlib.import_module(name)
            except (ImportError, OSError, RuntimeError) as error:  # the last two from a library that does not link
                return (
                    f"{error.name} is not installed" if isinstance(error, ModuleNotFoundError) else "it does not load"
                )
            self._new_batcher = partial(Batcher, READERS[peer], form)
        else:
            from benchmarks.video.jobs import JOBS

            self._recipe = next(each.recipe for each in JOBS if each.name == job)
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        return None

    def open(self, source: Path, keyframes: bool, cache: Path) -> float:
        """Scan and make a loader, and return the CPU time."""
        from avfeed import Loader

        if self._loader is not None:
            self._loader.close()
        self._loader = self._batches = self._batch = None
        os.environ["AVFEED_CACHE"] = str(cache)
        options = {"batch_size": self._form.batch_size, "workers": 0, "on_error": "raise"}
        recipe = self._recipe(keyframes)
        seconds, self._loader = _timed(lambda: Loader(source, recipe, **options))
        return seconds

    def start_epoch(self, epoch: int, later: bool) -> None:
        """If `later`, an epoch with other draws is run first."""
        if later:
            self._loader.set_epoch(epoch + 1000)
            for _ in self._loader:
                pass
        self._loader.set_epoch(epoch)
        self._batches = iter(self._loader)

    def ours(self) -> tuple[float, dict[str, np.ndarray], dict[str, np.ndarray]] | None:
        """The next batch's CPU time, what it drew, and its excerpt; or None after the last."""
        seconds, self._batch = _timed(lambda: next(self._batches, None))
        if (batch := self._batch) is None:
            return None
        draws = {key: np.array(batch[key]) for key in batch if key in ("index", "start_frame") or "_times" in key}
        if "reference" in batch:
            draws["reference"] = np.array(batch["reference"][..., ::16, ::16])
        return seconds, draws, _excerpt(self._form, batch)

    def theirs(self, rows: list[Row]) -> tuple[float, dict[str, np.ndarray]]:
        seconds, batch = _timed(lambda: self._batcher.batch(rows))
        return seconds, _excerpt(self._form, batch)

    def restart(self) -> None:
        """Drop a peer's open files and buffers, as a new loader has none."""
        self._batcher = self._new_batcher()

    def peak_memory(self) -> int:
        """The most bytes that were ever resident, mapped files included."""
        return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def _excerpt(form: BatchForm, batch: dict[str, Any]) -> dict[str, np.ndarray]:
    """What is checked of a batch: the last row's first, middle and last frame, and its sound."""
    for key in form.keys:
        assert np.asarray(batch[key]).flags.c_contiguous and batch[key].shape[1] == form.num_frames, key
        assert np.asarray(batch[key]).dtype == (np.float32 if form.size else np.uint8), key
    keys = (*form.keys, "masked_video") if form.sound == "mel" else form.keys
    parts = {key: np.asarray(batch[key][-1])[form.checked_steps] for key in keys}
    if form.sound:
        parts[form.sound] = np.array(batch[form.sound][-1])
    return parts


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    def clock() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start = clock()
    value = work()
    return clock() - start, value


if __name__ == "__main__":
    serve(Lane())

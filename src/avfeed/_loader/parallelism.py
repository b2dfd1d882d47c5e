"""Chooses the default numbers of worker threads and worker processes."""

import io
import multiprocessing
import pickle
import sys
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any

from avfeed._loader.core_share import default_workers

# Decoding video holds the GIL for 7% to 17% of its time, so the threads of one process can use only 6 to 15 cores.
LARGE_SHARE = 8
_THREADS_PER_PROCESS = 4
_MAX_PROCESSES = 16
_NOT_USERS = {
    "avfeed",
    "numpy",
    "pyarrow",
    "PIL",
    "builtins",
    "collections",
    "copyreg",
    "fractions",
    "functools",
    "pathlib",
}


@dataclass(frozen=True)
class Parallelism:
    """The user's `workers` and `processes`, and the recipe that they run."""

    workers: int | None
    processes: int | None
    recipe: Any  # None if a dataset or a transform brings code of its own

    def resolve(self, steps: int, lanes: int) -> tuple[int, int, int]:
        """Return the rank's cores, threads and processes, given its steps per epoch and lanes of remote blocks."""
        cores = default_workers()
        workers = cores if self.workers is None else self.workers
        if self.processes is not None:
            return cores, workers, self.processes
        return cores, workers, self._default_processes(min(workers, cores), steps, lanes)

    def _default_processes(self, busy_cores: int, steps: int, lanes: int) -> int:
        if busy_cores < LARGE_SHARE or self.recipe is None or not _can_start_processes():
            return 0
        if has_user_code((self.recipe, _picture_openers())):
            return 0
        most = min(-(-busy_cores // _THREADS_PER_PROCESS), _MAX_PROCESSES, max(steps, 1))
        return next(count for count in range(most, 0, -1) if lanes % count == 0)  # so that no two share a block


def has_user_code(value: object) -> bool:
    """Whether a value holds a user's function or class, which may rely on the state of the trainer's process."""
    try:
        _OwnCodeOnly(io.BytesIO()).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return True
    return False


class _OwnCodeOnly(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        is_code = isinstance(obj, (type, FunctionType, BuiltinFunctionType))
        module = (obj if is_code else type(obj)).__module__ or "builtins"  # None for a built-in method
        if module.partition(".")[0] not in _NOT_USERS:
            raise pickle.PicklingError(module)
        return NotImplemented


def _picture_openers() -> list[Any]:
    """A format that the user has added to Pillow, such as HEIF, would be unknown to a worker process."""
    return list(getattr(sys.modules.get("PIL.Image"), "OPEN", {}).values())


def _can_start_processes() -> bool:
    if multiprocessing.current_process().daemon:  # one of many workers already, as a DataLoader's is
        return False
    return sys.platform == "linux" and bool(sys.executable) and not getattr(sys, "frozen", False)

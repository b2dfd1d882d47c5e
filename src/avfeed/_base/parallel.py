"""Run one function over the slices of a corpus, on threads or on Ray."""

import contextlib
import logging
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

from avfeed._base.cores import usable_cores
from avfeed._base.errors import AvfeedError, AvfeedWarning, StorageError, require, warn

S = TypeVar("S")
R = TypeVar("R")

_RAY_RETRIES = 5


def map_chunks(
    function: Callable[[S], R],
    slices: Sequence[S],
    *,
    ray: bool | str = False,
    workers: int | None = None,
    gpus: int = 0,
    description: str = "",
    total: int | None = None,
    weigh: Callable[[Any], int] = len,
) -> Iterator[R]:
    """Yield `function(slice)` for each slice, in order, with at most two slices a worker under way or waiting.

    `ray` is True for the default Ray (joined or started if need be) or a cluster's address. On Ray a slice whose worker
    dies is run again, so `function` must be safe to repeat. `workers=0` runs in the calling thread. Progress is the
    sum of `weigh(slice)` out of `total`, or the number of slices if there is no total. On Ray, each slice asks for
    `gpus` GPUs.
    """
    if not len(slices):
        return
    if ray:
        results = _on_ray(function, slices, None if ray is True else ray, workers, gpus)
    elif workers == 0 or len(slices) == 1:
        results = ((piece, function(piece)) for piece in slices)
    else:
        results = _on_threads(function, slices, workers or usable_cores())
    with contextlib.closing(results), _progress(description, total or len(slices)) as advance:
        for piece, result in results:
            advance(lambda: weigh(piece) if total else 1)  # noqa: B023
            yield result


@contextlib.contextmanager
def _progress(description: str, total: int) -> Iterator[Callable[[Callable[[], int]], object]]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount: None
        return
    with tqdm(desc=description, total=total, unit="", delay=0.5, leave=False, dynamic_ncols=True) as bar:
        yield lambda amount: bar.update(amount())


def _on_threads(function: Callable[[S], R], slices: Sequence[S], workers: int) -> Generator[tuple[S, R]]:
    pool = ThreadPoolExecutor(workers, thread_name_prefix="avfeed-slices")
    try:
        for piece, future in _submit_ahead(
            slices, lambda piece: pool.submit(function, piece), lambda: 2 * workers, deque()
        ):
            yield piece, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submit_ahead(
    slices: Sequence[S], start: Callable[[S], R], window: Callable[[], int], pending: deque[tuple[S, R]]
) -> Iterator[tuple[S, R]]:
    """Keep up to `window()` slices submitted. Those submitted but not yet yielded stay in `pending`."""
    for index in range(len(slices)):
        piece = slices[index]
        pending.append((piece, start(piece)))
        while len(pending) >= window():
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def _on_ray(
    function: Callable[[S], R], slices: Sequence[S], address: str | None, workers: int | None, gpus: int
) -> Generator[tuple[S, R]]:
    ray = require("ray", "ray")
    if not ray.is_initialized():
        _connect_ray(ray, address)
    if gpus and not ray.cluster_resources().get("GPU"):
        warn("the Ray cluster has no GPU, so this waits until it gets one; to use its CPUs, give the device 'cpu'")
    # Ray would end a worker with a GPU after each task, and the next would load its model again.
    task = ray.remote(max_retries=_RAY_RETRIES, num_gpus=gpus, max_calls=0)(_run_slice)
    shared = ray.put(function)
    pending: deque[tuple[S, Any]] = deque()

    def window() -> int:  # Recomputed each time, since a cluster may autoscale.
        return 2 * (workers or max(1, int(ray.cluster_resources().get("GPU" if gpus else "CPU", 1))))

    try:
        for number, (piece, handle) in enumerate(
            _submit_ahead(slices, lambda s: task.remote(shared, s), window, pending)
        ):
            try:
                result, notices = ray.get(handle)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except ray.exceptions.RayError as error:
                raise AvfeedError(
                    f"Ray could not finish slice {number + 1} of {len(slices)} ({type(error).__name__}): "
                    "a file may crash the decoder, which `avfeed check --deep` would name, or memory ran out"
                ) from error
            for notice in notices:
                warn(notice)
            yield piece, result
    finally:
        if ray.is_initialized():
            for _, handle in pending:
                ray.cancel(handle)


def _connect_ray(ray: Any, address: str | None) -> None:
    # Keep Ray's output off stdout, where reports are printed.
    try:
        with contextlib.redirect_stdout(sys.stderr):
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise StorageError(f"cannot join Ray at {address or 'its default address'}: {error}") from error


def _run_slice(function: Callable[[S], R], piece: S) -> tuple[R, list[str]]:
    """Run on a Ray worker. Returns the result, and the warnings for the driver to issue."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AvfeedWarning)
        result = function(piece)
    return result, [str(notice.message) for notice in caught if notice.category is AvfeedWarning]

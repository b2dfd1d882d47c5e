"""The program that a worker process runs: the same threads as in the trainer, filling shared memory.

It reads messages from the trainer's side, each a tuple that starts with its kind:
`make` a batch, `release` arrays, `fetch` ahead, `cancel` a batch, and `ban` rows that crashed or hung a worker.
It answers each `make` with a request number and the pickled outcome.
"""

import os
import pickle
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from avfeed._base.buffers import Pool
from avfeed._base.errors import AvfeedError, MediaError, add_note
from avfeed._base.spawning import end_with_parent
from avfeed._loader.arena import Arena
from avfeed._loader.builder import BatchBuilder, BatchResult
from avfeed._loader.processes import STARTED
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.thread_pool import ThreadPool
from avfeed._loader.threads import BatchTask, Threads
from avfeed._storage.waits import waited_within

_HEARTBEAT_SECONDS = 0.25


class _Worker:
    def __init__(self, connection: Connection, arena: Arena) -> None:
        self._connection, self._arena, self._pool = connection, arena, Pool(arena)
        self._sender = ThreadPool(1, "avfeed-send")
        self._lent: dict[int, NDArray[Any]] = {}
        self._numbers = count()
        self._tasks: dict[int, BatchTask] = {}
        self._banned: dict[tuple[int, int], MediaError] = {}

    def serve(self) -> None:
        pickled, workers = self._connection.recv()
        try:
            self._builder: BatchBuilder = pickle.loads(pickled)
        except Exception as error:  # noqa: BLE001 - unpickling runs users' code; the trainer's side raises it
            self._answer(STARTED, error)
            while True:  # until the trainer has read the error, and hangs up
                self._connection.recv_bytes()
        threads = Threads(self._builder, self._pool, workers, None)
        threading.Thread(target=self._report_outages, name="avfeed-heartbeat", daemon=True).start()
        self._send(STARTED, pickle.dumps(None))  # sent directly, before any work that could crash or hang
        while True:
            match self._connection.recv():
                case "make", request, plan, False:
                    self._tasks = {n: work for n, work in self._tasks.items() if not threads.ready(work)}
                    self._tasks[request] = threads.submit(plan, partial(self._done, request))
                case "make", request, plan, True:
                    self._make_isolated(request, plan)
                case "release", numbers:
                    for number in numbers:
                        del self._lent[number]
                case "fetch", plan:
                    threads.fetch(plan)
                case "cancel", request:
                    if request in self._tasks:
                        threads.cancel(self._tasks.pop(request))
                case "ban", banned:
                    self._banned = banned
                    threads.screen = self._screen if self._banned else None

    def _report_outages(self) -> None:
        """Count waiting for storage as progress, so that the trainer's side does not take it for a hang."""
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            if waited_within(_HEARTBEAT_SECONDS):
                self._arena.marker["progress"] += 1

    def _screen(self, source: int, row: int, key: int) -> MediaError | None:
        return self._banned.get((source, row))

    def _make_isolated(self, request: int, plan: BatchPlan) -> None:
        """Load each item alone first, recording it in the arena's marker, so that a crash can be traced to it."""
        marker = self._arena.marker
        marker["request"] = request

        def screen(source: int, row: int, key: int) -> MediaError | None:
            if (source, row) not in self._banned:
                marker[()] = request, source, row, marker["progress"] + 1
                alone = BatchPlan(
                    np.array([row]),
                    np.array([key], np.uint64),
                    np.ones(1, bool),
                    ((source, 0, 1),),
                    plan.after,
                    plan.key,
                )
                self._builder.fill(*self._builder.begin(alone, self._pool, None), [0])
                marker[()] = request, 0, -1, marker["progress"] + 1
            return self._screen(source, row, key)

        outcome: BatchResult | BaseException
        try:
            outcome = self._builder.make(plan, self._pool, screen)
        except BaseException as error:  # noqa: BLE001 - it is raised again in the trainer
            outcome = error
        marker["row"] = -1
        self._answer(request, outcome)
        marker["request"] = -1

    def _done(self, request: int, work: BatchTask) -> None:
        outcome, work.outcome = work.outcome, None
        if not work.cancelled:
            self._answer(request, outcome)

    def _lend(self, array: NDArray[Any]) -> int:
        number = next(self._numbers)
        self._lent[number] = array
        return number

    def _answer(self, request: int, outcome: BatchResult | BaseException | None) -> None:
        if isinstance(outcome, BaseException):
            outcome = _picklable(outcome)
        try:
            data = self._arena.dumps(outcome, self._pool, self._lend)
        except Exception as error:  # noqa: BLE001 - pickling runs users' code; the trainer's side raises it
            add_note(error, "while sending a batch from a worker process")
            data = pickle.dumps(_picklable(error))
        self._sender.put(partial(self._send, request, data))

    def _send(self, request: int, data: bytes) -> None:
        with suppress(OSError):  # the trainer has gone, and the main thread is about to notice
            self._connection.send((request, data))


def _picklable(error: BaseException) -> BaseException:
    """The error with its traceback as a note; or its text, if it does not survive pickling."""
    text = "".join(traceback.format_exception(error))
    if not isinstance(error, AvfeedError):
        add_note(error, f"in a worker process:\n{text}")
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:  # noqa: BLE001 - an exception's own pickling may raise anything
        return RuntimeError(text)
    return error


def main(connection: int, arena: int, lifeline: int) -> None:
    end_with_parent(lifeline)
    with suppress(EOFError, ConnectionError):
        _Worker(Connection(connection), Arena(arena)).serve()
    os._exit(0)

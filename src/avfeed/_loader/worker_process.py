"""The program that a worker process runs: the same threads as in the trainer, filling shared memory.

It reads messages from the trainer's side, each a tuple that starts with its kind:
`make` a batch or go on with it, `isolate` its items, `release` blocks and trim the pool, `fetch` ahead, `cancel` a
batch, and `ban` rows that crashed or hung a worker. `make` releases blocks too, which saves a message for each batch.
It answers with a request number, the pickled outcome, and the blocks that it has freed.
"""

import os
import pickle
import signal
import threading
import time
import traceback
import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from avfeed._base.buffers import Pool
from avfeed._base.errors import AvfeedError, AvfeedWarning, MediaError, add_note
from avfeed._base.spawning import end_with_parent
from avfeed._loader.account import Paused
from avfeed._loader.arena import Arena
from avfeed._loader.builder import BatchBuilder, BatchResult
from avfeed._loader.device import select_gpu_later
from avfeed._loader.lending import Lender
from avfeed._loader.pinning import gather
from avfeed._loader.processes import STARTED, TRIMMED, WARNED
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.thread_pool import ThreadPool
from avfeed._loader.threads import BatchTask, Threads
from avfeed._storage.waits import waited_within

_HEARTBEAT_SECONDS = 0.25


class _Worker:
    def __init__(self, connection: Connection, arena: Arena) -> None:
        self._connection, self._arena, self._pool = connection, arena, Pool(arena)
        self._sender = ThreadPool(1, "avfeed-send")
        self._lender = Lender(arena, self._pool)
        self._tasks: dict[int, BatchTask] = {}
        self._banned: dict[tuple[int, int], MediaError] = {}

    def serve(self) -> None:
        pickled, settings, workers, self._delivery, self._pool.limit = self._connection.recv()
        try:
            for module, name, value in settings:
                setattr(import_module(module), name, value)
            self._builder: BatchBuilder = pickle.loads(pickled)
        except Exception as error:  # noqa: BLE001 - unpickling runs users' code; the trainer's side raises it
            self._answer(STARTED, error)
            while True:  # until the trainer has read the error, and hangs up
                self._connection.recv_bytes()
        if self._delivery.gpu:
            select_gpu_later(self._delivery.gpu)
        threads = Threads(self._builder, self._pool, workers, None, self._delivery)
        threading.Thread(target=self._report_outages, name="avfeed-heartbeat", daemon=True).start()
        self._send(STARTED, pickle.dumps(None))  # sent directly, before any work that could crash or hang
        self._forward_warnings()
        while True:
            match self._connection.recv():
                case "make", loans, request, plan, allowance:
                    self._lender.release(loans)
                    self._make(threads, request, plan, allowance)
                case "isolate", request, plan:
                    self._make_isolated(request, plan)
                case "release", loans, spare:
                    self._lender.release(loans)
                    if spare is not None:
                        self._trim(spare)
                case "fetch", plan:
                    threads.fetch(plan)
                case "cancel", request:
                    if request in self._tasks:
                        threads.cancel(self._tasks.pop(request))
                case "ban", banned:
                    self._banned = banned
                    threads.screen = self._screen if self._banned else None

    def _make(self, threads: Threads, request: int, plan: BatchPlan, allowance: float) -> None:
        if request in self._tasks:
            threads.resume(self._tasks[request], allowance)
        else:
            self._tasks = {n: task for n, task in self._tasks.items() if not threads.ready(task) or task.paused}
            self._tasks[request] = threads.submit(plan, allowance, partial(self._done, request))

    def _trim(self, spare: int) -> None:
        self._pool.trim(spare, 0)
        if self._arena.freed:
            self._answer(TRIMMED, None)

    def _forward_warnings(self) -> None:
        """Issue avfeed's warnings in the trainer, where the user's filters and logging are."""
        show_here = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if category is AvfeedWarning:
                self._sender.put(partial(self._send, WARNED, pickle.dumps(str(message))))
            else:
                show_here(message, category, *where)

        warnings.showwarning = show  # type: ignore[assignment]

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
            if self._delivery.pinned:
                outcome.batch = gather(outcome.batch, self._pool.empty)
        except BaseException as error:  # noqa: BLE001 - it is raised again in the trainer
            outcome = error
        marker["row"] = -1
        self._answer(request, outcome)
        marker["request"] = -1

    def _done(self, request: int, task: BatchTask) -> None:
        outcome, task.outcome = task.outcome, None
        if not task.cancelled:
            self._answer(request, outcome)

    def _answer(self, request: int, outcome: BatchResult | Paused | BaseException | None) -> None:
        if isinstance(outcome, BaseException):
            outcome = _picklable(outcome)
        try:
            data = self._lender.dumps(outcome)
        except Exception as error:  # noqa: BLE001 - pickling runs users' code; the trainer's side raises it
            add_note(error, "while sending a batch from a worker process")
            data = pickle.dumps(_picklable(error))
        self._sender.put(partial(self._send, request, data))

    def _send(self, request: int, data: bytes) -> None:
        with suppress(OSError):  # the trainer has gone, and the main thread is about to notice
            freed = self._arena.freed
            self._connection.send((request, data, [freed.popleft() for _ in range(len(freed))]))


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
    # A scheduler may send these to every process of a job, whose trainer then needs its last batches to save a
    # checkpoint. Unlike SIG_IGN, a handler is not inherited by programs that users' code starts.
    for number in signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    with suppress(EOFError, ConnectionError):
        _Worker(Connection(connection), Arena(arena)).serve()
    os._exit(0)

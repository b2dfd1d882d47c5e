"""The trainer's side of `processes=N`. It runs no thread, so a trainer that holds the GIL cannot starve it.

When a worker process crashes or times out, a new one retries its batches one item at a time. An item is banned only if
it also crashes or hangs the new process. So its neighbours are not blamed, and a stray kill loses no item. Waiting for
storage does not count as a hang. If the process was asleep or was killed, the item may be good, so its ban lasts one
epoch.

A crash can lose the replies for earlier batches, so the arena's marker records what was being loaded.
"""

import os
import pickle
import select
import signal
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from avfeed._base.errors import AvfeedError, MediaError, StorageError, add_note, show_notes, warn
from avfeed._base.memory import OutOfMemoryError
from avfeed._base.spawning import ONE_THREAD, START_SECONDS, Child, describe_exit
from avfeed._catalog.pickling import pickle_for_child
from avfeed._loader.account import Paused
from avfeed._loader.arena import Arena
from avfeed._loader.builder import BatchBuilder, BatchResult
from avfeed._loader.lending import Borrower
from avfeed._loader.patience import Patience, stuck_on
from avfeed._loader.pinning import Pinner
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.threads import Delivery, batches_to_fill

STARTED = -1  # the request number of a worker process's reply to the builder itself
TRIMMED = -2  # of one that only reports freed blocks
WARNED = -3  # and of a warning's text

_SEND_GRACE_SECONDS = 30.0  # on top of the timeout, since a worker reads nothing while it starts
_MAX_ATTEMPTS = 3  # worker processes that one batch may crash or hang before it is an error
_MAX_TEMPORARY_BANS = 3  # with no batch between them, before it counts as an outage
_PILLOW_SETTINGS = {"PIL.Image": "MAX_IMAGE_PIXELS", "PIL.ImageFile": "LOAD_TRUNCATED_IMAGES"}


@dataclass(eq=False)
class Request:
    """A batch requested from a worker process."""

    number: int
    plan: BatchPlan
    slot: int
    outcome: BatchResult | Paused | BaseException | None = None
    failed_attempts: int = 0


class _Process(Child):
    """One worker process, and the arrays borrowed from its arena."""

    def __init__(self, timeout: float | None, pinner: Pinner | None = None, snapshots: Sequence[int] = ()) -> None:
        timeouts = {}
        if timeout is not None:
            timeouts = {socket.SO_SNDTIMEO: timeout + _SEND_GRACE_SECONDS, socket.SO_RCVTIMEO: timeout}
        self.arena = Arena.create()
        self.arena.marker[()] = -1, 0, -1, 0
        self.borrower = Borrower(self.arena, pinner)
        # A new session shields it from the terminal's Ctrl-C: the trainer decides when workers exit.
        options = {"start_new_session": True, "env": os.environ | ONE_THREAD}
        super().__init__("avfeed._loader.worker_process", [self.arena.fd], timeouts, snapshots, **options)
        self._poller = select.poll()  # `Connection.poll` would build one for each call
        self._poller.register(self.connection, select.POLLIN)
        self.started = self.gone = self.stalled = self.has_cancelled = self._send_failed = False

    def send(self, message: object) -> None:
        try:
            if not self._send_failed:
                self.connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        except OSError:  # a worker that is dead, or has stopped reading, is noticed when its batch is due
            self._send_failed = True

    def receive(self, wait: float | None) -> tuple[int, Any] | None:
        """Return the next reply, or None unless it starts within `wait` seconds and arrives complete."""
        if self.gone or self.stalled or not self._poller.poll(wait and wait * 1e3):
            return None
        try:
            number, data, freed = self.connection.recv()
        except BlockingIOError:  # it stopped in the middle of a reply, so nothing after that can be read
            self.stalled = True
        except (EOFError, OSError):
            self.gone = True
        else:
            self.borrower.forget(freed)
            try:
                return number, self.borrower.loads(data)
            except OutOfMemoryError as error:
                return number, error
        return None

    def end(self, grace: float = 0.0) -> int:
        status = super().end(grace)
        self.borrower.close()
        return status


class Processes:
    """Builds batches in worker processes, assigned round-robin."""

    lasting = True
    starved = 0.0
    started = False

    def __init__(
        self,
        builder: BatchBuilder,
        processes: int,
        workers: int,
        timeout: float | None,
        delivery: Delivery,
        limit: int,
        pinner: Pinner | None,
    ) -> None:
        if os.name != "posix":
            raise AvfeedError("processes= needs Linux or macOS")
        self._builder, self._timeout, self._pinner = builder, timeout, pinner
        self._delivery, self._pool_limit = delivery, limit // processes
        self._last_slot = 0
        self._thread_counts = [max(len(range(slot, workers, processes)), 1) for slot in range(processes)]
        try:
            self._pickled = pickle_for_child(builder)
        except Exception as error:
            add_note(
                error,
                "processes= sends the recipe, the dataset and the transform to worker processes, so they must pickle",
            )
            raise
        self._banned: dict[tuple[int, int], MediaError] = {}
        self._banned_in_epoch: dict[tuple[int, int], int] = {}  # the bans that last only until that epoch ends
        self._temporary_bans_in_a_row = 0
        self._killed_at: set[tuple[int, int]] = set()
        self.patience = Patience()
        self._pending: dict[int, Request] = {}
        self._numbers = count()
        self._processes: list[_Process] = []
        try:
            for _ in range(processes):
                self._processes.append(_Process(timeout, pinner, self._pickled.descriptors))
            for slot in range(processes):
                self._send_setup(slot)
        except BaseException:
            self.close()
            raise

    def _send_setup(self, slot: int) -> None:
        settings = [
            (module, name, getattr(sys.modules[module], name))
            for module, name in _PILLOW_SETTINGS.items()
            if hasattr(sys.modules.get(module), name)
        ]
        worker = self._processes[slot]
        worker.send((self._pickled.data, settings, self._thread_counts[slot], self._delivery, self._pool_limit))
        worker.send(("ban", self._banned))

    def _slot(self, plan: BatchPlan) -> int:
        return plan.after.step % len(self._processes)

    def batches_to_fill(self, rows: int) -> int:
        return len(self._processes) * batches_to_fill(self._builder, self._thread_counts[0], rows)

    def fetch(self, plan: BatchPlan) -> None:
        self._processes[self._slot(plan)].send(("fetch", plan))

    def _send_bans(self, *, skip: _Process | None = None) -> None:
        for worker in self._processes:
            if worker is not skip:
                worker.send(("ban", self._banned))

    def _lift_bans(self, epoch: int) -> None:
        """Lift the temporary bans from other epochs."""
        lifted = [item for item, banned_in in self._banned_in_epoch.items() if banned_in != epoch]
        for item in lifted:
            del self._banned[item], self._banned_in_epoch[item]
        if lifted:
            self._send_bans()

    def submit(self, plan: BatchPlan, allowance: float) -> Request:
        if self._banned_in_epoch:
            self._lift_bans(_epoch(plan))
        request = Request(next(self._numbers), plan, self._slot(plan))
        self.resume(request, allowance)
        return request

    def resume(self, request: Request, allowance: float) -> None:
        worker, self._last_slot = self._processes[request.slot], request.slot
        self._pending[request.number] = request
        while worker.has_cancelled and self._receive(worker, 0):  # their unread replies hold memory
            pass
        worker.has_cancelled = False
        worker.send(("make", worker.borrower.ended_loans(), request.number, request.plan, allowance))

    def trim(self, spare: int) -> None:
        """Have the workers free their idle blocks, down to `spare` bytes in all, unless they are about to use them."""
        for slot, worker in enumerate(self._processes):
            while self._receive(worker, 0):
                pass
            if ended := worker.borrower.ended_loans():
                worker.send(("release", ended, None if slot == self._last_slot else spare // len(self._processes)))

    def ready(self, request: Request) -> bool:
        worker = self._processes[request.slot]
        while request.outcome is None and self._receive(worker, 0):
            pass
        return request.outcome is not None

    def result(self, request: Request) -> BatchResult | Paused:
        while request.outcome is None:
            worker = self._processes[request.slot]
            progress = worker.arena.marker["progress"].item()
            if self._receive(worker, 0) or self._await_reply(worker):
                continue
            if worker.gone or worker.stalled or worker.arena.marker["progress"] == progress:
                self._replace(request)
        outcome, request.outcome = request.outcome, None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _await_reply(self, worker: _Process) -> bool:
        for wait in self.patience.waits(self._reply_timeout(worker)):
            if worker.gone or worker.stalled:
                break
            if self._receive(worker, wait):
                return True
        return False

    def _reply_timeout(self, worker: _Process) -> float | None:
        return self._timeout if worker.started else START_SECONDS

    def _receive(self, worker: _Process, wait: float | None) -> bool:
        """Receive one reply and store its outcome. Returns whether there was one."""
        reply = worker.receive(wait)
        if reply is None:
            return False
        number, outcome = reply
        if number == WARNED:
            warn(outcome)
            return True
        if isinstance(outcome, BaseException):
            show_notes(outcome)
        if number == STARTED and outcome is not None:
            raise outcome
        worker.started = self.started = True
        if request := self._pending.pop(number, None):
            request.outcome = outcome
            self._temporary_bans_in_a_row = 0
            self._killed_at.clear()
        return True

    def _replace(self, due: Request) -> None:
        """Restart the worker that owes `due`, record what it failed on, and resubmit its pending batches."""
        old = self._processes[due.slot]
        doing = "unknown" if old.gone else stuck_on(old.process.pid)
        if doing == "disk":
            raise StorageError(
                f"no batch for {self._reply_timeout(old):g} s: the file system does not answer at "
                f"{self._builder.names(due.plan)}; raise timeout= to wait longer"
            )
        self._processes[due.slot] = new = _Process(self._timeout, self._pinner, self._pickled.descriptors)
        status = old.end(grace=1 if old.gone else 0)
        if old.gone:
            failure = f"crashed ({describe_exit(status)})"
        else:
            failure = f"was stuck for over {self._reply_timeout(old):g} s"
        number, source, row, _ = old.arena.marker.item()
        if row >= 0 and old.gone and status == -signal.SIGKILL and (source, row) not in self._killed_at:
            self._killed_at.add((source, row))  # a kill comes from outside, so it takes two at one item to blame it
        elif row >= 0:
            error = MediaError(self._builder.sources[source].path(row), f"the process that was loading it {failure}")
            self._banned[source, row] = error
            if status == -signal.SIGKILL and doing != "work":  # it slept, or the kernel was short of memory
                self._ban_for_epoch(source, row, self._pending.get(number, due).plan)
            self._send_bans(skip=new)
        elif number < 0:
            self._count_failure(due, failure, started=old.started)
        elif number in self._pending:
            self._count_failure(self._pending[number], failure, started=True)
        self._send_setup(due.slot)
        for request in self._pending.values():
            if request.slot == due.slot:
                new.send(("isolate", request.number, request.plan))

    def _ban_for_epoch(self, source: int, row: int, plan: BatchPlan) -> None:
        self._banned_in_epoch[source, row] = _epoch(plan)
        self._temporary_bans_in_a_row += 1
        if self._temporary_bans_in_a_row == _MAX_TEMPORARY_BANS:
            raise StorageError(
                f"{self._banned[source, row]}, as on the {_MAX_TEMPORARY_BANS - 1} items before it. That points to "
                "an outage or a lack of memory, and not to bad files; if loading is only slow, raise timeout="
            )

    def _count_failure(self, request: Request, failure: str, *, started: bool) -> None:
        """Count a lost worker against a batch. After the last attempt, the batch raises an error at its step."""
        request.failed_attempts += 1
        names = self._builder.names(request.plan)
        if request.failed_attempts == 1:
            warn(f"a worker process {failure} at {names}; a new one is trying each item alone")
        elif request.failed_attempts == _MAX_ATTEMPTS:
            when = f"on the batch of {names}, but on no single item" if started else "at its start"
            request.outcome = AvfeedError(f"a worker process {failure} {_MAX_ATTEMPTS} times {when}")
            del self._pending[request.number]

    def cancel(self, request: Request) -> None:
        request.outcome = None
        self._pending.pop(request.number, None)
        self._processes[request.slot].send(("cancel", request.number))
        self._processes[request.slot].has_cancelled = True

    def close(self) -> None:
        while self._processes:
            self._processes.pop().end()


def _epoch(plan: BatchPlan) -> int:
    return plan.after.epoch - (plan.after.step == 0)

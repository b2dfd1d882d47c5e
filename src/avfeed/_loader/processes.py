"""The trainer's side of `processes=N`. It has no thread of its own, so a busy trainer starves nothing.

When a helper dies or passes its deadline, a new one redoes its batches carefully, an item at a time. Only an item
that then does it again is blamed, so neither its neighbours nor the victim of a stray kill count as bad.
A crash or a hang can overtake the answers for earlier batches, so blame follows the arena's marker, not the answers.
"""

import os
import socket
import weakref
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Any

import cloudpickle
from numpy.typing import NDArray

from avfeed._base.errors import AvfeedError, MediaError, add_note, show_notes, warn
from avfeed._loader.arena import Arena
from avfeed._loader.builder import BatchBuilder, BatchResult
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.spawning import START_SECONDS, Child, describe_exit
from avfeed._loader.threads import batches_to_fill

STARTED = -1  # the request number of a worker process's answer to the builder itself

_SEND_GRACE_SECONDS = 30.0  # on top of the timeout, since a helper reads nothing while it starts
_STRIKES = 3


@dataclass(eq=False)
class Request:
    """A batch that a helper has been asked for."""

    number: int
    plan: BatchPlan
    slot: int
    outcome: BatchResult | BaseException | None = None
    strikes: int = 0


class _Process(Child):
    """One helper, and the arrays borrowed from its arena."""

    def __init__(self, timeout: float | None) -> None:
        timeouts = {}
        if timeout is not None:
            timeouts = {socket.SO_SNDTIMEO: timeout + _SEND_GRACE_SECONDS, socket.SO_RCVTIMEO: timeout}
        descriptor = Arena.create()
        try:
            self.arena = Arena(descriptor)
            self.arena.marker[()] = -1, 0, -1, 0
            # A session of its own keeps the terminal's Ctrl-C from it: the trainer decides when helpers end.
            super().__init__("avfeed._loader.worker_process", [descriptor], timeouts, start_new_session=True)
        finally:
            os.close(descriptor)
        self.started = self.gone = self.stalled = self._deaf = False
        self._borrowed: dict[int, tuple[weakref.ref[NDArray[Any]], int]] = {}
        self._dropped: deque[weakref.ref[NDArray[Any]]] = deque()

    def send(self, message: object) -> None:
        try:
            if not self._deaf:
                self.connection.send(message)
        except OSError:  # a helper that is dead, or has stopped reading, is noticed when its batch is due
            self._deaf = True

    def receive(self, wait: float | None) -> tuple[int, Any] | None:
        """The next answer, if it begins within `wait` seconds and arrives whole."""
        if self.gone or self.stalled or not self.connection.poll(wait):
            return None
        try:
            number, data = self.connection.recv()
        except BlockingIOError:  # it stopped in the middle of an answer, so nothing after that can be read
            self.stalled = True
        except (EOFError, OSError):
            self.gone = True
        else:
            return number, self.arena.loads(data, self._borrow)
        return None

    def _borrow(self, array: NDArray[Any], number: int) -> None:
        reference = weakref.ref(array, self._dropped.append)
        self._borrowed[id(reference)] = reference, number

    def release(self) -> None:
        """Give back the arrays that the user no longer holds."""
        if dropped := len(self._dropped):
            self.send(("release", [self._borrowed.pop(id(self._dropped.popleft()))[1] for _ in range(dropped)]))


class Processes:
    """Makes batches in helper processes, which take them in turn."""

    lasting = True
    starved = 0.0

    def __init__(self, builder: BatchBuilder, processes: int, workers: int, timeout: float | None) -> None:
        if os.name != "posix":
            raise AvfeedError("processes= needs Linux or macOS")
        self._builder, self._timeout = builder, timeout
        self._workers = [max(len(range(slot, workers, processes)), 1) for slot in range(processes)]
        try:
            self._pickled = cloudpickle.dumps(builder)
        except Exception as error:
            add_note(
                error, "processes= sends the recipe, the dataset and the transform to helpers, so they must pickle"
            )
            raise
        self._banned: dict[tuple[int, int], MediaError] = {}
        self._open: dict[int, Request] = {}
        self._numbers = count()
        self._helpers = [_Process(timeout) for _ in range(processes)]
        for slot in range(processes):
            self._brief(slot)

    def _brief(self, slot: int) -> None:
        self._helpers[slot].send((self._pickled, self._workers[slot]))
        self._helpers[slot].send(("ban", self._banned))

    def _slot(self, plan: BatchPlan) -> int:
        return plan.after.step % len(self._helpers)

    def batches_to_fill(self, rows: int) -> int:
        return len(self._helpers) * batches_to_fill(self._builder, self._workers[0], rows)

    def fetch(self, plan: BatchPlan) -> None:
        self._helpers[self._slot(plan)].send(("fetch", plan))

    def submit(self, plan: BatchPlan) -> Request:
        request = Request(next(self._numbers), plan, self._slot(plan))
        self._open[request.number] = request
        self._helpers[request.slot].release()
        self._helpers[request.slot].send(("make", request.number, plan, False))
        return request

    def ready(self, request: Request) -> bool:
        helper = self._helpers[request.slot]
        while request.outcome is None and self._receive(helper, 0):
            pass
        return request.outcome is not None

    def result(self, request: Request) -> BatchResult:
        while request.outcome is None:
            helper = self._helpers[request.slot]
            progress = helper.arena.marker["progress"].item()
            if self._receive(helper, self._patience(helper)):
                continue
            if helper.gone or helper.stalled or helper.arena.marker["progress"] == progress:
                self._replace(request)
        outcome, request.outcome = request.outcome, None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _patience(self, helper: _Process) -> float | None:
        return self._timeout if helper.started else START_SECONDS

    def _receive(self, helper: _Process, wait: float | None) -> bool:
        """Take one answer. Returns whether there was one."""
        if (answer := helper.receive(wait)) is None:
            return False
        number, outcome = answer
        if isinstance(outcome, BaseException):
            show_notes(outcome)
        if number == STARTED and outcome is not None:
            raise outcome
        helper.started = True
        if request := self._open.pop(number, None):
            request.outcome = outcome
        return True

    def _replace(self, due: Request) -> None:
        old = self._helpers[due.slot]
        self._helpers[due.slot] = new = _Process(self._timeout)
        status = old.end(grace=1 if old.gone else 0)
        what = f"crashed ({describe_exit(status)})" if old.gone else f"was stuck for over {self._patience(old):g} s"
        number, source, row, _ = old.arena.marker.item()
        if row >= 0:
            error = MediaError(self._builder.sources[source].path(row), f"the process that was loading it {what}")
            self._banned[source, row] = error
            for helper in self._helpers:
                if helper is not new:
                    helper.send(("ban", self._banned))
        elif number < 0:
            self._strike(due, what, started=old.started)
        elif number in self._open:
            self._strike(self._open[number], what, started=True)
        files = [source.catalog.file for source in self._builder.sources if source.catalog is not None]
        if not all(file.intact() for file in files if file):  # such a catalog now travels whole, not as a path
            self._pickled = cloudpickle.dumps(self._builder)
        self._brief(due.slot)
        for request in self._open.values():
            if request.slot == due.slot:
                new.send(("make", request.number, request.plan, True))

    def _strike(self, request: Request, what: str, *, started: bool) -> None:
        """Count the loss of a helper against a batch. The last strike is an error at that batch's step."""
        request.strikes += 1
        names = self._builder.names(request.plan)
        if request.strikes == 1:
            warn(f"a helper process {what} at {names}; a new one is trying each item alone")
        elif request.strikes == _STRIKES:
            when = f"on the batch of {names}, but on no single item" if started else "at its start"
            request.outcome = AvfeedError(f"a helper process {what} {_STRIKES} times {when}")
            del self._open[request.number]

    def cancel(self, request: Request) -> None:
        request.outcome = None
        if self._open.pop(request.number, None):
            self._helpers[request.slot].send(("cancel", request.number))

    def close(self) -> None:
        while self._helpers:
            self._helpers.pop().end()

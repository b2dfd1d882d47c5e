"""The trainer's side of `processes=N`. It has no thread of its own, so a busy trainer starves nothing.

When a helper dies or passes its deadline, a new one redoes its batches carefully, an item at a time. Only an item
that then does it again is blamed, so neither its neighbours nor the victim of a stray kill count as bad.
"""

import os
import signal
import socket
import struct
import subprocess
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
from numpy.typing import NDArray

from avfeed._errors import AvfeedError, MediaError, warn
from avfeed._loader.arena import Arena
from avfeed._loader.job import Job, Made
from avfeed._loader.schedule import Picks
from avfeed._loader.spawning import START_SECONDS, child_command
from avfeed._loader.threads import batches_to_fill

STARTED = -1  # the ticket of a helper's answer to the job itself

_SEND_GRACE_SECONDS = 30.0  # on top of the timeout, since a helper reads nothing while it starts
_STRIKES = 3


@dataclass(eq=False)
class Ticket:
    """A batch that a helper has been asked for."""

    number: int
    picks: Picks
    slot: int
    outcome: Made | BaseException | None = None
    strikes: int = 0


class _Process:
    """One helper, and the arrays borrowed from its arena."""

    def __init__(self, timeout: float | None) -> None:
        ours, theirs = socket.socketpair()
        for end in ours, theirs:
            end.setblocking(True)  # whatever `socket.setdefaulttimeout` was given
        if timeout is not None:
            limit = divmod(round((timeout + _SEND_GRACE_SECONDS) * 1e6), 10**6)
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", *limit))
        lifeline, self._lifeline = os.pipe()
        fds = [theirs.detach(), Arena.create(), lifeline]
        try:
            self.arena = Arena(fds[1])
            self.arena.marker[1] = -1
            # A session of its own keeps the terminal's Ctrl-C from it: the trainer decides when helpers end.
            self.process = subprocess.Popen(
                child_command("avfeed._loader.helper", fds),
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
                start_new_session=True,
            )
        finally:
            for fd in fds:
                os.close(fd)
        self.connection = Connection(ours.detach())
        self.started = self._deaf = False
        self._borrowed: dict[int, tuple[weakref.ref[NDArray[Any]], int]] = {}
        self._dropped: deque[weakref.ref[NDArray[Any]]] = deque()

    def send(self, message: object) -> None:
        try:
            if not self._deaf:
                self.connection.send(message)
        except OSError:  # a helper that is dead, or has stopped reading, is noticed when its batch is due
            self._deaf = True

    def receive(self) -> tuple[int, Any]:
        number, data = self.connection.recv()
        return number, self.arena.loads(data, self._borrow)

    def _borrow(self, array: NDArray[Any], number: int) -> None:
        reference = weakref.ref(array, self._dropped.append)
        self._borrowed[id(reference)] = reference, number

    def release(self) -> None:
        """Give back the arrays that the user no longer holds."""
        if dropped := len(self._dropped):
            self.send(("release", [self._borrowed.pop(id(self._dropped.popleft()))[1] for _ in range(dropped)]))

    def end(self) -> int:
        self.process.kill()
        self.connection.close()
        os.close(self._lifeline)
        return self.process.wait()


class Processes:
    """Makes batches in helper processes, which take them in turn."""

    lasting = True
    starved = 0.0

    def __init__(self, job: Job, processes: int, workers: int, timeout: float | None) -> None:
        if os.name != "posix":
            raise AvfeedError("processes= needs Linux or macOS")
        self._job, self._timeout = job, timeout
        self._workers = [max(len(range(slot, workers, processes)), 1) for slot in range(processes)]
        try:
            self._pickled = cloudpickle.dumps(job)
        except Exception as error:
            error.add_note("processes= sends the recipe, the dataset and the transform to helpers, so they must pickle")
            raise
        self._banned: dict[tuple[int, int], MediaError] = {}
        self._open: dict[int, Ticket] = {}
        self._numbers = count()
        self._helpers = [_Process(timeout) for _ in range(processes)]
        for slot in range(processes):
            self._brief(slot)

    def _brief(self, slot: int) -> None:
        self._helpers[slot].send((self._pickled, self._workers[slot]))
        self._helpers[slot].send(("ban", self._banned))

    def _slot(self, picks: Picks) -> int:
        return picks.after.step % len(self._helpers)

    def batches_to_fill(self, rows: int) -> int:
        return len(self._helpers) * batches_to_fill(self._job, self._workers[0], rows)

    def fetch(self, picks: Picks) -> None:
        self._helpers[self._slot(picks)].send(("fetch", picks))

    def submit(self, picks: Picks) -> Ticket:
        ticket = Ticket(next(self._numbers), picks, self._slot(picks))
        self._open[ticket.number] = ticket
        self._helpers[ticket.slot].release()
        self._helpers[ticket.slot].send(("make", ticket.number, picks, False))
        return ticket

    def ready(self, ticket: Ticket) -> bool:
        helper = self._helpers[ticket.slot]
        while ticket.outcome is None and helper.connection.poll() and self._receive(helper):
            pass
        return ticket.outcome is not None

    def result(self, ticket: Ticket) -> Made:
        while ticket.outcome is None:
            helper = self._helpers[ticket.slot]
            progress = helper.arena.marker[2]
            if helper.connection.poll(self._timeout if helper.started else START_SECONDS):
                if not self._receive(helper):
                    self._replace(ticket, stalled=False)
            elif helper.arena.marker[2] == progress:
                self._replace(ticket, stalled=True)
        outcome, ticket.outcome = ticket.outcome, None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _receive(self, helper: _Process) -> bool:
        """Take one answer. Returns False if the helper has gone."""
        try:
            number, outcome = helper.receive()
        except (EOFError, OSError):
            return False
        if number == STARTED and outcome is not None:
            raise outcome
        helper.started = True
        if ticket := self._open.pop(number, None):
            ticket.outcome = outcome
        return True

    def _replace(self, due: Ticket, *, stalled: bool) -> None:
        old = self._helpers[due.slot]
        if not stalled:
            with suppress(subprocess.TimeoutExpired):
                old.process.wait(1)
        self._helpers[due.slot] = new = _Process(self._timeout)
        code = old.end()
        how = f"exit status {code}" if code >= 0 else signal.strsignal(-code)
        what = f"was stuck for over {self._timeout or START_SECONDS:g} s" if stalled else f"crashed ({how})"
        source, row = old.arena.marker[:2].tolist()
        if row >= 0:
            error = MediaError(self._job.sources[source].path(row), f"the process that was loading it {what}")
            self._banned[source, row] = error
            for helper in self._helpers:
                if helper is not new:
                    helper.send(("ban", self._banned))
        else:
            due.strikes += 1
        files = [source.catalog._file for source in self._job.sources if source.catalog is not None]
        if not all(file.intact() for file in files if file):  # such a catalog now travels whole, not as a path
            self._pickled = cloudpickle.dumps(self._job)
        self._brief(due.slot)
        if due.strikes == _STRIKES:
            when = (
                f"on the batch of {self._job.names(due.picks)}, but on no single item"
                if old.started
                else "at its start"
            )
            raise AvfeedError(f"a helper process {what} {_STRIKES} times {when}")
        if row < 0 and due.strikes == 1:
            warn(f"a helper process {what} at {self._job.names(due.picks)}; a new one is trying each item alone")
        for ticket in self._open.values():
            if ticket.slot == due.slot:
                new.send(("make", ticket.number, ticket.picks, True))

    def cancel(self, ticket: Ticket) -> None:
        ticket.outcome = None
        if self._open.pop(ticket.number, None):
            self._helpers[ticket.slot].send(("cancel", ticket.number))

    def close(self) -> None:
        while self._helpers:
            self._helpers.pop().end()

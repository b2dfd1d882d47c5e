"""A pool of threads."""

import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

_JOIN_SECONDS = 3.0


class ThreadPool:
    """Daemon threads that run tasks in order. Unlike in an executor, a stuck thread cannot block interpreter exit.

    A task goes to the most recently active thread. malloc caches freed memory per thread, so if a few large batches
    rotated over many threads, the process would hold one batch's memory for each thread.
    """

    def __init__(self, count: int, name: str) -> None:
        self._tasks: deque[Callable[[], None]] = deque()
        self._threads: list[tuple[threading.Thread, SimpleQueue[None]]] = []  # each with what wakes it
        self._idle: list[SimpleQueue[None]] = []
        self._name, self._stopped = name, False
        self.grow(count)

    def grow(self, count: int) -> None:
        """Have at least this many threads."""
        for number in range(len(self._threads), count):
            wake: SimpleQueue[None] = SimpleQueue()
            thread = threading.Thread(target=self._run, args=(wake,), name=f"{self._name}-{number}", daemon=True)
            thread.start()
            self._threads.append((thread, wake))

    def put(self, task: Callable[[], None]) -> None:
        """It takes no lock, so a finalizer may call it."""
        self._tasks.append(task)
        self._wake_one()

    def _wake_one(self) -> None:
        try:
            wake = self._idle.pop()
        except IndexError:
            return
        wake.put(None)

    def _run(self, wake: "SimpleQueue[None]") -> None:
        while not self._stopped:
            try:
                task = self._tasks.popleft()
            except IndexError:
                self._idle.append(wake)
                if self._tasks:  # it came before this thread counted as idle
                    self._wake_one()
            else:
                task()
                del task  # it holds a batch, which must be free for reuse while this thread waits
                continue
            wake.get()

    def stop(self) -> None:
        """Drop the tasks that have not begun, and wait a little for the rest."""
        self._stopped = True
        self._tasks.clear()
        for _, wake in self._threads:
            wake.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread, _ in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

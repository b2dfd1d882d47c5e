"""A pool of threads."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

_JOIN_SECONDS = 3.0


class ThreadPool:
    """Daemon threads that run tasks in order. Unlike an executor's, a stuck one cannot hold up the exit."""

    def __init__(self, count: int, name: str) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._name, self._stopped = name, False
        self.put = self._tasks.put
        self.grow(count)

    def grow(self, count: int) -> None:
        """Have at least this many threads."""
        for number in range(len(self._threads), count):
            thread = threading.Thread(target=self._run, name=f"{self._name}-{number}", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _run(self) -> None:
        while (task := self._tasks.get()) is not None and not self._stopped:
            task()
            del task  # it holds a batch, which must be free for reuse while this thread waits

    def stop(self) -> None:
        """Drop the tasks that have not begun, and wait a little for the rest."""
        self._stopped = True
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

"""Starting and ending a child interpreter that has its parent's `sys.path` and never outlives it."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import ceil
from multiprocessing.connection import Connection
from typing import Any

START_SECONDS = 300.0
"""How long a child may take to send its first message."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
"""The environment of a worker process."""
_DYING_SECONDS = 5.0


class Child:
    """A process that runs the module's `main(connection, *descriptors, lifeline)`.

    `timeouts` maps `SO_SNDTIMEO` or `SO_RCVTIMEO` to seconds, for the parent's end. `options` go to `Popen`.
    `inherit` are further descriptors that the child has open.
    """

    def __init__(
        self,
        module: str,
        descriptors: Sequence[int] = (),
        timeouts: Mapping[int, float] | None = None,
        inherit: Sequence[int] = (),
        **options: Any,
    ) -> None:
        ours, theirs = socket.socketpair()
        lifeline, write_end = os.pipe()
        self._lifeline = os.fdopen(write_end, "wb")
        try:
            for end in ours, theirs:
                end.setblocking(True)  # whatever `socket.setdefaulttimeout` was given
            for option, seconds in (timeouts or {}).items():
                ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", *divmod(ceil(seconds * 1e6), 10**6)))
            passed = [theirs.fileno(), *descriptors, lifeline]
            command = child_command(module, passed)
            stdin = None if 0 in (*passed, *inherit) else subprocess.DEVNULL  # 0 is free where stdin was closed
            self.process = subprocess.Popen(command, stdin=stdin, pass_fds=[*passed, *inherit], **options)
        except BaseException:
            ours.close()
            self._lifeline.close()
            raise
        finally:
            theirs.close()
            os.close(lifeline)
        self.connection = Connection(ours.detach())

    def end(self, grace: float = 0.0) -> int:
        """Kill the process unless it exits within `grace` seconds, and return its exit status."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        self.process.kill()
        self.connection.close()
        self._lifeline.close()
        try:
            return self.process.wait(_DYING_SECONDS)
        except subprocess.TimeoutExpired:  # It is in a call to a file system that does not answer.
            return -signal.SIGKILL


def describe_exit(status: int) -> str | None:
    """An exit status in words: the signal's description, if one ended the process."""
    return signal.strsignal(-status) if status < 0 else f"exit status {status}"


def child_command(module: str, descriptors: Sequence[int]) -> list[str]:
    """The command that calls the module's `main(*descriptors)`. It does not run the user's script again."""
    stop = 1 + len(descriptors)
    program = f"""
import sys
sys.path[:] = sys.argv[{stop}:]  # first, since the current folder may have a signal.py
import signal
if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # no traceback for Ctrl-C, during the imports either
    signal.signal(signal.SIGINT, signal.SIG_DFL)
from {module} import main
main(*map(int, sys.argv[1:{stop}]))
"""
    return [sys.executable, "-c", program, *map(str, descriptors), *map(str, sys.path)]


def end_with_parent(lifeline: int) -> None:
    """End this process when the parent's end of the pipe `lifeline` closes, however that happens."""
    # The kernel then sends SIGIO, whose default action works even while a decoder is spinning with the GIL held.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

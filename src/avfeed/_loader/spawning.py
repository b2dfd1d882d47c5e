"""Both ends of starting a child interpreter that imports what its parent does and never outlives it."""

import fcntl
import os
import signal
import socket
import sys
from collections.abc import Sequence

START_SECONDS = 300.0
"""How long a child may take over its first answer."""


def child_command(module: str, descriptors: Sequence[int]) -> list[str]:
    """The command that calls the module's `main(*descriptors)`. It does not run the user's script again."""
    stop = 1 + len(descriptors)
    program = f"""
import signal, sys
if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # no traceback for Ctrl-C, during the imports either
    signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = sys.argv[{stop}:]
from {module} import main
main(*map(int, sys.argv[1:{stop}]))
"""
    return [sys.executable, "-c", program, *map(str, descriptors), *map(str, sys.path)]


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Two connected ends that block, whatever `socket.setdefaulttimeout` was given."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)
    return ends


def end_with_parent(lifeline: int) -> None:
    """End this process when the parent's end of the pipe `lifeline` closes, however that happens."""
    # The kernel then sends SIGIO, whose default action works even while a decoder is spinning with the GIL held.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

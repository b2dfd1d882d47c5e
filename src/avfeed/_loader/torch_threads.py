"""Limits torch code in a worker to one thread. Otherwise each of N workers would start N threads of its own."""

import ctypes
import sys
import threading
from contextlib import suppress
from importlib import import_module


class _State(threading.local):
    limited = False


_state = _State()


def limit_this_thread() -> None:
    """Limit the calling thread, once torch is loaded. `torch.set_num_threads` would limit the trainer as well."""
    if _state.limited or "torch" not in sys.modules:
        return
    _state.limited = True
    with suppress(ImportError, OSError):
        torch = import_module("torch")  # waits, if another thread is still importing it
        torch.get_num_threads()  # torch gives each thread the process's setting on first use, which must come before
        libraries = ctypes.CDLL(torch._C.__file__)
        for name in "omp_set_num_threads", "MKL_Set_Num_Threads_Local":
            if hasattr(libraries, name):
                getattr(libraries, name)(1)

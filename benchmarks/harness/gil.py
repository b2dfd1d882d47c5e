"""The share of a thread's time in which it holds the GIL. One over that share bounds what threads can gain."""

import ctypes
import hashlib
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path


def build_sampler(folder: Path) -> Path | None:
    """Compile the sampler. None where there is no compiler."""
    compiler = shutil.which("cc") or shutil.which("gcc")
    if compiler is None:
        return None
    library = folder / "gil.so"
    subprocess.run([compiler, "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-lrt"], check=True)
    return library


def share_held(sampler: Path, work: Callable[[], object]) -> float:
    """Run `work` on this thread, sampled about 10,000 times a second."""
    library = ctypes.PyDLL(str(sampler))
    library.stop.restype = ctypes.c_double
    if library.start(ctypes.pythonapi.PyGILState_Check):
        raise OSError("the GIL sampler could not start its timer")
    try:
        work()
    finally:
        share = library.stop()
    return float(share)


def controls(sampler: Path) -> dict[str, float]:
    """What the sampler reads for work that is known to be free of the GIL, and to hold it."""
    data = bytes(1 << 24)
    return {
        "free": share_held(sampler, lambda: [hashlib.sha256(data) for _ in range(5)]),
        "held": share_held(sampler, lambda: sum(number * number for number in range(1_000_000))),
    }

"""Chooses between the C kernels and their NumPy twins.

`AVFEED_KERNELS` may be `numpy` (no C at all) or `baseline` (C without AVX2); the default is the fastest there is.
Callers read `native.lib` at each call, so that tests can switch it.
"""

import functools
import importlib
import os
from typing import Any

from avfeed._base.errors import warn


def _load() -> Any:
    choice = os.environ.get("AVFEED_KERNELS", "")
    if choice not in ("", "numpy", "baseline"):
        raise ValueError(f"AVFEED_KERNELS must be 'numpy', 'baseline' or unset, got {choice!r}")
    if choice == "numpy":
        return None
    try:
        module = importlib.import_module("avfeed._ops._native")
    except ImportError:
        return None
    module.use_avx2(choice != "baseline")
    return module


lib: Any = _load()
_missing = lib is None and os.environ.get("AVFEED_KERNELS") != "numpy"


@functools.cache
def warn_if_missing() -> None:
    """Warn once, in the main process only, if the C extension is not built. pip hides a build's output."""
    if _missing and importlib.import_module("multiprocessing").current_process().name == "MainProcess":
        warn(
            "avfeed's C extension is not built, so it uses the slower NumPy kernels. Install a C compiler and Python's "
            "headers, then reinstall avfeed with `--force-reinstall --no-deps --no-cache-dir`; or set "
            "AVFEED_KERNELS=numpy to silence this"
        )


def kernels() -> str:
    """Name the kernels in use."""
    if lib is None:
        return "NumPy"
    return "C, AVX2" if lib.uses_avx2() else "C, baseline"

"""Importing obstore so that it also works in a forked process, such as a worker of torch's DataLoader.

obstore starts its I/O threads once and keeps them in a static variable. A forked child has the variable but not the
threads, and its first request would wait for ever. A private copy of the library has variables of its own.
"""

import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from typing import Any

from avfeed._base.errors import StorageError, require

_LIBRARY = "obstore._obstore"
_lock = threading.Lock()
_inherited: dict[str, Any] = {}
_kept: list[object] = []


def obstore(name: str) -> Any:
    """The module `obstore.<name>`, safe to use in this process even after a fork."""
    with _lock:
        if _inherited:
            _load_copy()
        return require(f"obstore.{name}", "s3")


def _load_copy() -> None:
    for name in _inherited:
        sys.modules.pop(name, None)
    original = _inherited[_LIBRARY].__file__
    try:
        with tempfile.TemporaryDirectory() as folder:
            spec = importlib.util.spec_from_file_location(_LIBRARY, shutil.copy(original, folder))
            assert spec is not None and spec.loader is not None
            sys.modules[_LIBRARY] = library = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(library)
    except (OSError, ImportError) as error:
        raise StorageError(
            f"cannot use object storage in this forked process ({error}): "
            'start workers with multiprocessing_context="spawn"'
        ) from error
    library.__file__ = original  # For a grandchild to copy.
    _kept.append(dict(_inherited))
    _inherited.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _LIBRARY in sys.modules:
        _inherited.update({name: module for name, module in sys.modules.items() if name.partition(".")[0] == "obstore"})


os.register_at_fork(after_in_child=_after_fork)

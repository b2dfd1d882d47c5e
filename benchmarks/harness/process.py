"""A contender's process, seen from outside: calls into it, pausing it, and its memory."""

import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

_PATIENCE = 900  # seconds for one call


class ContenderError(Exception):
    """A contender raised, died, hung or gave wrong values."""


def environment(folder: Path) -> dict[str, str]:
    """Variables that keep libraries to one thread, and that make the peers decode with PyAV's own FFmpeg."""
    variables = dict(os.environ, HF_HUB_OFFLINE="1", TOKENIZERS_PARALLELISM="false")
    variables.update(dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))
    # PyAV's wheel renames `libavcodec.so.62` to `libavcodec-<hash>.so.62.28.103`. Links give the usual names back.
    bundled = Path(find_spec("av").origin).parent.with_name("av.libs")
    links = folder / "ffmpeg"
    links.mkdir()
    for library in bundled.glob("*"):
        if match := re.fullmatch(r"(lib(?:av|sw)\w+)-\w+(\.so\.\d+)[.\d]*", library.name):
            (links / (match[1] + match[2])).symlink_to(library)
    for name, first in (("LD_LIBRARY_PATH", [links, bundled]), ("PYTHONPATH", [Path(__file__).parents[2]])):
        variables[name] = os.pathsep.join(map(str, filter(None, [*first, variables.get(name)])))
    return variables


class Process:
    """Runs a module that calls `child.serve`, in a process group of its own."""

    def __init__(self, variables: Mapping[str, str], module: str = "benchmarks.harness.child") -> None:
        self._connection, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-m", module, str(theirs.fileno())]
        self._child = subprocess.Popen(
            command,
            env=variables,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=2,
            preexec_fn=os.setpgrp,
        )
        theirs.close()
        self.peak_memory = 0

    def send(self, method: str, *arguments: Any) -> None:
        self._signal(signal.SIGCONT)
        with contextlib.suppress(OSError):  # `receive` reports its death
            self._connection.send((method, arguments))

    def receive(self, watch_memory: bool = False) -> Any:
        """Wait for the answer. Then stop the whole tree, so that it cannot work ahead on another's time."""
        step = 0.02 if watch_memory else 1
        for _ in range(int(_PATIENCE / step)):
            done = self._connection.poll(step)
            if watch_memory:
                self.peak_memory = max(self.peak_memory, self.memory())
            if done:
                break
            if self._child.poll() is not None:
                raise ContenderError("its process died")
        else:
            raise ContenderError(f"no answer in {_PATIENCE} s")
        try:
            value, failure = self._connection.recv()
        except (EOFError, OSError):
            raise ContenderError("its process died") from None
        self._signal(signal.SIGSTOP)
        if failure:
            raise ContenderError(failure)
        return value

    def call(self, method: str, *arguments: Any, watch_memory: bool = False) -> Any:
        self.send(method, *arguments)
        return self.receive(watch_memory)

    def memory(self) -> int:
        """The tree's PSS in bytes, as it would be alone on the machine.

        Plain PSS would split libraries' pages with the other contenders, so pages of files count once, in full.
        """
        private = files = 0
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(self._child.pid)
            for process in (root, *root.children(recursive=True)):
                with contextlib.suppress(OSError):  # it has just ended
                    text = "".join(
                        Path(f"/proc/{process.pid}/{name}").read_text() for name in ("smaps_rollup", "status")
                    )
                    sizes = {name: int(size) << 10 for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
                    private += sizes.get("Pss_Anon", 0) + sizes.get("Pss_Shmem", 0)
                    files = max(files, sizes.get("RssFile", 0))
        return private + files

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._child.wait()
        self._connection.close()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

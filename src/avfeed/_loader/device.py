"""From NumPy arrays to torch tensors, and on to a device."""

import sys
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from avfeed._base.errors import require
from avfeed._fill.protocol import Batch
from avfeed._loader.host_arrays import walk


class Tensors:
    """Wraps a batch's arrays as tensors, without copying."""

    def __init__(self) -> None:
        self.torch = require("torch", "torch")

    def _tensor(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        if value.dtype.kind == "u" and value.itemsize < 8 and not hasattr(self.torch, value.dtype.name):
            value = value.astype(np.int64)  # torch before 2.3 has no uint16 or uint32
        if not (value.flags.writeable and (value.flags.c_contiguous or min(value.strides) >= 0)):
            value = value.copy()
        return self.torch.from_numpy(value)

    def __call__(self, batch: Batch) -> Batch:
        tensors: Batch = walk(batch, self._tensor)
        return tensors


class Mover:
    """Copies batches to a device on a side stream. The CPU runs the same code, on torch's no-op streams."""

    def __init__(self, device: Any, finish: Callable[[Batch], Batch]) -> None:
        self._tensors = Tensors()
        self._torch = torch = self._tensors.torch
        self._device, self._finish = torch.device(device), finish
        self.pinned = self._device.type == "cuda"
        streams = {"cuda": torch.cuda, "cpu": torch.cpu}.get(self._device.type)
        self._streams: Any = streams if hasattr(streams, "Event") else None  # old torch has no CPU streams
        if self.pinned and self._device.index is None:
            self._device = torch.device("cuda", torch.cuda.current_device())
        self.gpu: int | None = self._device.index if self.pinned else None
        self._side = None
        if self._streams is not None:
            self._side = torch.cuda.Stream(self._device) if self.pinned else torch.cpu.Stream()
        # Holding each host batch until its copy ends keeps the pool from reusing its memory.
        self._in_flight: deque[tuple[Any, Batch, int]] = deque()
        self._bytes = 0

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, self._torch.Tensor):
            return value
        if self._device.type == "mps":  # it has no double precision
            torch = self._torch
            single = {torch.float64: torch.float32, torch.complex128: torch.complex64}.get(value.dtype)
            value = value if single is None else value.type(single)
        return value.to(self._device, non_blocking=self._streams is not None)

    def settle(self, limit: int) -> int:
        """Release host batches whose copies are done, and wait while the rest exceed `limit`. Returns their bytes."""
        in_flight = self._in_flight
        while in_flight:
            if not in_flight[0][0].query():
                if self._bytes <= limit or len(in_flight) == 1:
                    break
                in_flight[0][0].synchronize()
            self._bytes -= in_flight.popleft()[2]
        return self._bytes

    def start(self, batch: Batch, size: int = 0) -> tuple[Batch, Any]:
        """Start copying a batch of `size` bytes. Returns the device batch and the copy's event, for `complete`."""
        host = self._tensors(batch)
        if self._streams is None:
            return walk(host, self._copy), None
        # Leaving a stream's block selects the device that was current, which would give every rank a context on GPU 0.
        own_device = self._torch.cuda.device(self._device) if self.pinned else nullcontext()
        with own_device, self._streams.stream(self._side):
            moved = walk(host, self._copy)
            event = self._streams.Event()
            event.record(self._side)
        self._in_flight.append((event, host, size))
        self._bytes += size
        return moved, event

    def complete(self, batch: Batch, event: Any) -> Batch:
        """Make the trainer's stream wait for the copy, and finish the batch there."""
        if event is not None:
            stream = self._streams.current_stream(self._device)
            event.wait(stream)
            if self.pinned:  # or the allocator could give this memory to the next copy while the step still reads it
                walk(batch, lambda value: isinstance(value, self._torch.Tensor) and value.record_stream(stream))
        return self._finish(batch)

    def drain(self) -> None:
        while self._in_flight:
            self._in_flight[0][0].synchronize()
            self._bytes -= self._in_flight.popleft()[2]


def current_gpu() -> int | None:
    """This thread's CUDA device, if the process uses CUDA."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda.current_device() if cuda is not None and cuda.is_initialized() else None


def select_gpu(gpu: int) -> None:
    """Make `.cuda()` mean this device on this thread. It does not start CUDA, which takes memory on the GPU."""
    if current_gpu() not in (None, gpu):
        sys.modules["torch"].cuda.set_device(gpu)


def select_gpu_later(gpu: int) -> None:
    """Select the device on the thread that starts CUDA, if any does."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is not None and hasattr(cuda, "_lazy_call"):
        cuda._lazy_call(partial(cuda.set_device, gpu))


def check_device(device: Any) -> None:
    """Validate the device, before any work is done."""
    torch = require("torch", "torch")
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be one that torch knows, such as 'cuda', got {device!r}") from error
    if named.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={device!r}, but torch finds no CUDA device")
    if named.type == "cuda" and (named.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device={device!r}, but torch finds {count} CUDA device(s); use the rank within this node")
    if named.type != "cuda":  # for CUDA, this would make a context on a GPU that the rank may not have selected yet
        try:
            torch.empty(0, device=named)
        except (AssertionError, ImportError, RuntimeError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise ValueError(f"device={device!r}, but torch cannot use it here: {cause}") from error

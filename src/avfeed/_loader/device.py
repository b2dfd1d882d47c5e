"""From NumPy arrays to torch tensors, and on to a device."""

import ctypes
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from avfeed._base.buffers import Block
from avfeed._base.errors import require
from avfeed._fill.protocol import Batch


def walk(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to everything inside dicts, tuples and lists. A list of strings or numbers stays as it is."""
    if isinstance(value, dict):
        return {name: walk(inner, change) for name, inner in value.items()}
    if type(value) is tuple or (type(value) is list and value and not isinstance(value[0], str | int | float)):
        return type(value)(walk(inner, change) for inner in value)
    # A named tuple with a `to` has its own rules: a PackedSequence keeps one of its tensors on the host.
    if isinstance(value, tuple) and hasattr(value, "_make") and not hasattr(value, "to"):
        return value._make(walk(inner, change) for inner in value)
    return change(value)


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


class PinnedMemory:
    """Page-locked memory, which a GPU can copy from while it computes."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def allocate(self, size: int) -> Block:
        tensor = self._torch.empty(size, dtype=self._torch.uint8, device="cpu", pin_memory=True)
        buffer: Any = (ctypes.c_uint8 * size).from_address(tensor.data_ptr())
        buffer.owner = tensor
        return Block(buffer, 0, size)

    def free(self, block: Block) -> None:
        """Do nothing: the block owns the tensor, which is freed with it."""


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
        self._side = None
        if self._streams is not None:
            self._side = torch.cuda.Stream(self._device) if self.pinned else torch.cpu.Stream()
        # Holding each host batch until its copy ends keeps the pool from reusing its memory.
        self._in_flight: deque[tuple[Any, Batch]] = deque()

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, self._torch.Tensor):
            return value
        if self.pinned and value.is_cpu and not value.is_pinned():
            value = value.pin_memory()
        return value.to(self._device, non_blocking=self._streams is not None)

    def start(self, batch: Batch) -> tuple[Batch, Any]:
        """Start the copy. Returns the device batch and the copy's event, for `complete`."""
        host = self._tensors(batch)
        if self._streams is None:
            return walk(host, self._copy), None
        while self._in_flight and self._in_flight[0][0].query():
            self._in_flight.popleft()
        # Leaving a stream's block selects the device that was current, which would give every rank a context on GPU 0.
        own_device = self._torch.cuda.device(self._device) if self.pinned else nullcontext()
        with own_device, self._streams.stream(self._side):
            moved = walk(host, self._copy)
            event = self._streams.Event()
            event.record(self._side)
        self._in_flight.append((event, host))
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
            self._in_flight.popleft()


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

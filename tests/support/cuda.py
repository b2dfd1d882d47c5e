"""A stand-in for CUDA on the CPU, strict where CUDA is. Tensors that are "on the GPU" are CPU tensors."""

import threading
from contextlib import contextmanager, nullcontext

import torch

ALREADY_REGISTERED, NOT_REGISTERED = 712, 713


class _Current(threading.local):
    device = 0


class StandIn:
    """Takes the place of `torch.cuda`. A copy reads its source as late as a real one may: when its event is awaited."""

    def __init__(self, monkeypatch):
        self.pinned = {}  # sizes by address
        self.peak_pinned = self.register_status = 0
        self.pinning_threads = set()
        self.copies = []  # whether each source was dense and pinned
        self.faults = []
        self._current, self._unfinished = _Current(), []
        plain_to = torch.Tensor.to

        def to(tensor, *where, **how):
            if not where or not str(where[0]).startswith("cuda"):
                return plain_to(tensor, *where, **how)
            return self._copy(tensor) if how.get("non_blocking") else tensor.clone()

        monkeypatch.setattr(torch.Tensor, "to", to)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
        stated = {
            "is_available": lambda: True,
            "is_initialized": lambda: True,
            "device_count": lambda: 4,
            "current_device": lambda: self._current.device,
            "set_device": lambda index: setattr(self._current, "device", index),
            "device": self._device,
            "Stream": lambda device: None,
            "stream": nullcontext,
            "current_stream": lambda device: None,
            "Event": lambda: _Event(self),
            "cudart": lambda: self,
        }
        for name, function in stated.items():
            monkeypatch.setattr(torch.cuda, name, function)

    @contextmanager
    def _device(self, device):
        before, self._current.device = self._current.device, getattr(device, "index", device)
        try:
            yield
        finally:
            self._current.device = before

    def is_pinned(self, address, size):
        return any(start <= address <= start + length - size for start, length in list(self.pinned.items()))

    def _copy(self, tensor):
        result = torch.empty_like(tensor)
        if size := tensor.numel() * tensor.element_size():
            is_pinned = self.is_pinned(tensor.data_ptr(), size)
            self.copies.append(is_pinned and result.stride() == tensor.stride())
            self._unfinished.append((result, tensor, is_pinned, size))
        return result

    def cudaHostRegister(self, address, size, flags):
        self.pinning_threads.add(threading.current_thread())
        if any(start < address + size and address < start + length for start, length in list(self.pinned.items())):
            self.faults.append("an address was pinned twice")
            return ALREADY_REGISTERED
        if not self.register_status:
            self.pinned[address] = size
            self.peak_pinned = max(self.peak_pinned, sum(self.pinned.values()))
        return self.register_status

    def cudaHostUnregister(self, address):
        if self.pinned.pop(address, None) is None:
            self.faults.append("an address that was not pinned was unpinned")
            return NOT_REGISTERED
        return 0


class _Event:
    def __init__(self, cuda):
        self._cuda, self._copies = cuda, []

    def record(self, stream):
        self._copies, self._cuda._unfinished = self._cuda._unfinished, []

    def query(self):
        return not self._copies

    def wait(self, stream=None):
        while self._copies:
            result, source, was_pinned, size = self._copies.pop()
            if was_pinned and not self._cuda.is_pinned(source.data_ptr(), size):
                self._cuda.faults.append("memory was unpinned during its copy")
            result.copy_(source)

    synchronize = wait

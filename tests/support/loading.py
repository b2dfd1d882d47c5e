"""Small recipes, and ways to compare batches."""

import hashlib
from dataclasses import dataclass

import numpy as np

from avfeed._loader.threads import Threads


@dataclass(frozen=True)
class Noise:
    """A recipe on the public protocol, with rows large enough for the pool. It reads each item's real sound."""

    width: int = 40_000
    kind = "audio"

    def select(self, catalog):
        return {}

    def sizes(self, catalog):
        return None

    def layout(self, items):
        return {"noise": ((self.width,), np.float32), "samples": ((), np.int64)}

    def fill(self, item, rng, row):
        row["samples"] = item.read_audio().samples.shape[1]
        row["noise"][:] = rng.random()
        row["name"] = item.path.rpartition("/")[2]


def draw(item, rng):
    return {"row": item.index, "draw": rng.random()}


def digest(batch):
    """A short text that differs when anything in the batch does."""
    hashed = hashlib.sha256()
    for name, value in sorted(batch.items()):
        array = np.asarray(value)
        hashed.update(f"{name} {array.shape} {array.dtype}".encode() + array.tobytes())
    return hashed.hexdigest()[:16]


def digests(batches):
    return [digest(batch) for batch in batches]


def counted(batches):
    """The rows that training would count."""
    return [row for batch in batches for row in batch["index"][batch["valid"]].tolist()]


def settle(loader):
    """Wait until each batch that is on its way has finished or paused."""
    pipeline = loader._pipeline
    for ticket in pipeline._backlog._tickets:
        if ticket.outcome is not None:
            continue
        if isinstance(pipeline._workers, Threads):
            with ticket.request.finished:
                pass
        else:
            worker = pipeline._workers._processes[ticket.request.slot]
            while ticket.request.outcome is None and not worker.gone:
                pipeline._workers._receive(worker, None)

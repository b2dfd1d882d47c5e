"""Scanning without probing, so that the caller can probe in child processes and survive a decoder's crash."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from avfeed._base.errors import MediaError
from avfeed._scan.probing import probe

Probe = Callable[[str, str], dict[str, Any]]


@dataclass(frozen=True)
class Deferral:
    """How to probe the few files that decide a source's kind or sample rate, and the files that got no row."""

    probe: Probe
    unlisted: list[MediaError] = field(default_factory=list)  # archives that cannot be opened


deferral: ContextVar[Deferral | None] = ContextVar("deferral", default=None)


@contextlib.contextmanager
def deferring(probe: Probe) -> Iterator[Deferral]:
    """Within this context, `scan` probes only samples and returns the columns that the source lists."""
    token = deferral.set(current := Deferral(probe))
    try:
        yield current
    finally:
        deferral.reset(token)


def sample_probe() -> Probe:
    """The function that probes a few files as samples of all."""
    current = deferral.get()
    return probe if current is None else current.probe

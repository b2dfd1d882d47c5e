"""Caches derived values for the lifetime of an object."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memoising:
    """Keeps values that are derived from an object that does not change. They are not pickled."""

    def __init__(self) -> None:
        self._derived: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_derived": {}}

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The value under `key`. If threads compute it at once, all get the first result."""
        try:
            value: T = self._derived[key]
        except KeyError:
            value = self._derived.setdefault(key, compute())
        return value

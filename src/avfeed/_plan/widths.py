"""Rounding padded widths up to a few fixed shapes, for compilers that recompile on each new one."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

PadTo = int | Sequence[int] | None
PadToByKey = PadTo | Mapping[str, int | Sequence[int]]


def check_pad_to(pad_to: Any) -> int | tuple[int, ...] | None:
    """Validate a `pad_to` option and return it in a hashable form."""
    return None if pad_to is None else _check_widths("pad_to", pad_to)


def check_pad_to_by_key(pad_to: Any) -> int | tuple[int, ...] | dict[str, int | tuple[int, ...]] | None:
    """Validate a `pad_to` option that may also be a dict from a batch's keys to widths. A dict keeps its order."""
    if not isinstance(pad_to, Mapping):
        return check_pad_to(pad_to)
    if not pad_to or not all(isinstance(key, str) for key in pad_to):
        raise ValueError(f'a pad_to dict maps keys of the batch to widths, such as {{"audio": 512}}, got {pad_to!r}')
    return {key: _check_widths(f"pad_to[{key!r}]", widths) for key, widths in pad_to.items()}


def _check_widths(name: str, value: Any) -> int | tuple[int, ...]:
    several = isinstance(value, list | tuple)
    widths = value if several else [value]
    if not widths or not all(isinstance(width, Integral) and int(width) > 0 for width in widths):
        raise ValueError(f"{name} must be a positive integer or a sequence of them, got {value!r}")
    return tuple(sorted(map(int, widths))) if several else int(value)


@overload
def round_up(sizes: int, pad_to: PadTo) -> int: ...
@overload
def round_up(sizes: NDArray[Any], pad_to: PadTo) -> NDArray[Any]: ...
def round_up(sizes: Any, pad_to: PadTo) -> Any:
    """Round up to a multiple of `pad_to`, or to the next of its widths; past the largest, to a multiple of that."""
    if pad_to is None:
        return sizes
    if not isinstance(pad_to, Sequence):
        return -(-sizes // pad_to) * pad_to
    widths = np.sort(pad_to)
    steps = widths[np.minimum(np.searchsorted(widths, sizes), len(widths) - 1)]
    rounded = np.maximum(-(-sizes // steps), 1) * steps
    return rounded if isinstance(sizes, np.ndarray) else int(rounded)

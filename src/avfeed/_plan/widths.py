"""Rounding padded widths up to a few fixed shapes, for compilers that recompile on each new one."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

PadTo = int | Sequence[int] | None


def check_pad_to(pad_to: Any) -> int | tuple[int, ...] | None:
    """Validate a `pad_to` option and return it in a hashable form."""
    if pad_to is None:
        return None
    several = isinstance(pad_to, list | tuple)
    widths = pad_to if several else [pad_to]
    if not widths or not all(isinstance(width, Integral) and int(width) > 0 for width in widths):
        raise ValueError(f"pad_to must be a positive integer or a sequence of them, got {pad_to!r}")
    return tuple(sorted(map(int, widths))) if several else int(pad_to)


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

"""Argument validation, so that a bad value fails where it is passed."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

PIXEL_TYPES = "float32", "uint8"


class _NotAnInteger(TypeError, ValueError):
    """Callers may catch a value of the wrong type as either error."""


def check_count(name: str, value: object, least: int | None = 1) -> int:
    """Validate an integer of at least `least`, and return it as a plain `int`."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise _NotAnInteger(f"{name} must be an integer, got {value!r}")
    if least is not None and int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    """Check an image size that was given as one number or as two."""
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(np.issubdtype(type(side), np.integer) and side > 0 for side in sides):
        raise ValueError(f"size must be a positive integer or (height, width), got {size!r}")
    return int(sides[0]), int(sides[1])


def check_number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    """Validate a finite number within bounds."""
    if not isinstance(value, Real) or isinstance(value, bool) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    if not least <= float(value) <= most:
        bounds = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{name} must be {bounds}, got {value!r}")
    return float(value)


def check_positive(name: str, value: object) -> None:
    """Validate a finite number above 0."""
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}")


def check_flag(name: str, value: object) -> None:
    """Validate a boolean: the text "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Validate that the value is one of `choices`, of which there must be at least two."""
    if value not in choices:
        raise ValueError(f"{name} must be {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}, got {value!r}")

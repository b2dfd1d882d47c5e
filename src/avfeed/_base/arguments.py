"""Checks of a recipe's options, so that a bad one fails when the recipe is made."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

PIXEL_TYPES = "float32", "uint8"


def check_count(name: str, value: object, least: int = 1) -> int:
    """Refuse what is not a whole number of at least `least`, and give it as a plain `int`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def check_positive(name: str, value: object) -> None:
    """Refuse what is not a finite number above 0."""
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}")


def check_flag(name: str, value: object) -> None:
    """Refuse what is not a boolean: the text "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse what is none of two or more `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}, got {value!r}")

"""Inspects a user's callable without calling it or importing torch."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np


def name_of(function: object) -> str:
    """Return the qualified name of a function or of an object's class. It seeds draws, so it omits the module."""
    function = _without_partial(function)
    return getattr(function, "__qualname__", None) or type(function).__qualname__


def takes_tensors(function: object) -> bool:
    """Whether this is a `torch.nn.Module`, or a transform or function of torchvision's."""
    function = _without_partial(function)
    origins = [function] if inspect.isfunction(function) else type(function).__mro__
    modules = [origin.__module__ or "" for origin in origins]
    return any(module == "torch.nn.modules.module" or module.split(".")[0] == "torchvision" for module in modules)


def takes_arguments(function: Callable[..., Any], count: int) -> bool:
    """Whether a call with `count` positional arguments fits the signature. True if there is no signature to read."""
    if isinstance(function, np.ufunc):  # it would take a further argument for `out`
        return function.nin == count
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def _without_partial(function: object) -> object:
    while isinstance(function, functools.partial):
        function = function.func
    return function

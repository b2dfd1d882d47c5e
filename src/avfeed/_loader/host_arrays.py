"""Finding the arrays in a batch, and treating torch's CPU tensors as arrays."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray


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


def as_array(value: Any) -> tuple[NDArray[Any] | None, str | None]:
    """Return a numeric array, or a NumPy view of a plain CPU tensor with its dtype's name. Otherwise `(None, None)`."""
    if type(value) is np.ndarray:
        return value if value.dtype.kind in "biufc" else None, None
    torch: Any = sys.modules.get("torch")
    if type(value) is not getattr(torch, "Tensor", None) or value.requires_grad:
        return None, None
    try:
        array = (value.view(torch.int16) if value.dtype is torch.bfloat16 else value).numpy()
    except (TypeError, RuntimeError):  # sparse, quantised or on a device
        return None, None
    return array, str(value.dtype).removeprefix("torch.")


def as_tensor(array: NDArray[Any], tensor_type: str | None) -> Any:
    """Undo `as_array`."""
    if tensor_type is None:
        return array
    torch = import_module("torch")
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor_type == "bfloat16" else tensor

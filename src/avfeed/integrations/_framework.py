"""Importing a training framework that the user brings."""

from importlib import import_module
from typing import Any

from avfeed._base.errors import MissingExtraError


def framework(module: str, *packages: str) -> Any:
    """Import `module`. If it is missing, or one of the `packages` that it needs is, say how to add them."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in packages:
            raise
        raise MissingExtraError(f"this integration needs {missing}: run `pip install {' '.join(packages)}`") from error

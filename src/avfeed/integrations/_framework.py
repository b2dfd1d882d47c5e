"""Imports an optional training framework, and checks its version."""

import re
from collections.abc import Mapping, Sequence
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


def require_version(
    package: str, found: str, lowest: tuple[int, int], *, internals: Mapping[Any, Sequence[str]], tested: str
) -> None:
    """Reject a version before `lowest`, a later major version, or one that lacks the internals that we rely on.

    Otherwise training would start, and fail only at the first resume.
    """
    version = tuple(int(number) for number in re.findall(r"\d+", found)[:2])
    missing = [name for owner, names in internals.items() for name in names if not hasattr(owner, name)]
    if not lowest <= version < (lowest[0] + 1, 0):
        problem = f"needs {package} {lowest[0]}.{lowest[1]} or a later {lowest[0]}.x, and {found} is installed"
    elif missing:
        problem = f"relies on {', '.join(missing)}, which {package} {found} lacks"
    else:
        return
    raise MissingExtraError(f"this integration {problem}: run `pip install '{package}=={tested}.*'`")

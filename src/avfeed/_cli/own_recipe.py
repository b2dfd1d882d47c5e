"""Finds the user's own recipe from `--recipe module:name` or `--recipe path/to/file.py:name`."""

import importlib
import inspect
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import click

from avfeed._base.errors import require

_IMPORTED = "avfeed.own_recipe"  # the key of an `_Imported` in click's `meta`
_METHODS = "select", "sizes", "layout", "fill"


class _Imported(NamedTuple):
    named: ModuleType
    local: list[ModuleType]  # all that came from the working folder, or from the named file's


def find(reference: str) -> Any:
    """Import what `reference` names: a recipe, a recipe's class, or a function `(item, rng) -> dict`."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise _usage_error(f"expected module:name or file.py:name, got {reference!r}")
    found: Any = _import_file(where) if where.endswith(".py") else _import(where, Path.cwd())
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            raise _usage_error(f"{where} has no {name!r}: there is no attribute {attribute!r}")
        found = getattr(found, attribute)
    missing = [method for method in _METHODS if not hasattr(found, method)]
    if missing and (inspect.isclass(found) or not callable(found)):
        raise _usage_error(
            f"{reference} is neither a function (item, rng) -> dict nor a recipe: it lacks {', '.join(missing)}"
        )
    if missing:
        try:
            inspect.signature(found).bind("item", "rng")
        except (TypeError, ValueError) as error:
            raise _usage_error(f"{reference} cannot be called as a function (item, rng) -> dict: {error}") from None
    return found


def is_function(found: object) -> bool:
    """Tell a function from the other things that `find` gives."""
    return not all(hasattr(found, method) for method in _METHODS)


def raised(error: BaseException) -> bool:
    """Whether the error came through the user's code, here or in a worker process, whose traceback is in a note."""
    imported = _imported()
    if imported is None:
        return False
    text = "".join(traceback.format_exception(error))
    modules = [module for module in (imported.named, *imported.local) if not _is_ours(module.__name__)]
    return any(f'File "{vars(module).get("__file__")}"' in text for module in modules)


def send_to_ray() -> None:
    """Have Ray pickle the user's modules by value, since its workers cannot import from this working folder."""
    imported = _imported()
    for module in imported.local if imported else ():
        require("ray.cloudpickle", "ray").register_pickle_by_value(module)


def _imported() -> _Imported | None:
    return click.get_current_context().meta.get(_IMPORTED)


def _is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "avfeed"


def _usage_error(message: str) -> click.BadParameter:
    return click.BadParameter(message, param_hint="'--recipe'")


def _import_file(where: str) -> ModuleType:
    path = Path(where).expanduser().absolute()
    if not path.is_file():
        raise _usage_error(f"there is no file {where!r}")
    if "." in path.stem:
        raise _usage_error(f"{where} cannot be imported, since its name has a dot before .py; rename it")
    module = _import(path.stem, path.parent)
    if not path.samefile(getattr(module, "__file__", None) or os.devnull):
        raise _usage_error(f"{where} cannot be imported, since {module!r} has the same name; rename it")
    return module


def _import(name: str, folder: Path) -> ModuleType:
    if not all(name.split(".")) or os.sep in name:
        raise _usage_error(f"{name!r} is neither a module's name nor a path that ends in .py")
    sys.path.insert(0, str(folder))  # It stays, since worker processes import from this process's `sys.path`.
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - importing runs the user's code
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise _usage_error(f"there is no module {error.name!r} in {folder} or among those installed") from None
        traceback.print_exc()
        raise _usage_error(f"importing {name} raised {type(error).__name__}; see the traceback above") from None
    beside = [other for key, other in list(sys.modules.items()) if _lies_in(folder, key, other)]
    click.get_current_context().meta[_IMPORTED] = _Imported(module, beside)
    return module


def _lies_in(folder: Path, name: str, module: ModuleType) -> bool:
    """Whether this source module was imported from `folder` itself, and not from an environment inside it."""
    file = getattr(module, "__dict__", {}).get("__file__")  # not `getattr`, which would wake lazy modules
    place = folder.joinpath(*name.split("."))
    return not _is_ours(name) and file in (f"{place}.py", str(place / "__init__.py"))

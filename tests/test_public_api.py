"""Programs keep working: `public_api.txt` lists every public name with its signature, and every command and flag.

A line may be added, or gain an argument with a default. To write the file again: `python -m tests.test_public_api`.
"""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import avfeed
from avfeed._cli.main import cli

LISTING = Path(__file__).with_name("public_api.txt")
# Classes that users are handed but do not import.
HANDED = [
    "_loader.stats.Stats",
    "_loader.failures.Failure",
    "_prepare.pack.PackReport",
    "_prepare.tokenize.TokenizeReport",
    "_report.bench.BenchReport",
    "_report.bench.Trial",
    "_report.check.report.CheckReport",
    "_report.check.report.Problem",
    "_report.preview.Preview",
]
# Users get these from `scan` and from a catalog, so their constructors are no promise.
NOT_CALLED = {"Catalog", "Item"}
SPECIAL = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__"}


def signature(function):
    found = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(inspect.Signature([parameter for parameter in parameters if parameter.name != "self"]))


def members(name, kind):
    own = {
        key: value
        for base in kind.__mro__[::-1]
        if base.__module__.startswith("avfeed")
        for key, value in vars(base).items()
    }
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for key in sorted({*own, *fields}):
        if not key.startswith("_") or key in SPECIAL:
            yield f"{name}.{key}" + (signature(own[key]) if inspect.isfunction(own.get(key)) else "")


def public_modules():
    yield from (avfeed, avfeed.recipes)
    for package in avfeed.compat, avfeed.integrations:
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                yield importlib.import_module(f"{package.__name__}.{module.name}")


def surface():
    for module in public_modules():
        for key in sorted(module.__all__):
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            function = value.__init__ if inspect.isclass(value) else value
            ours = inspect.isfunction(function) and function.__module__.startswith("avfeed")
            yield name + (signature(function) if ours and key not in NOT_CALLED else "")
            if inspect.isclass(value):
                yield from members(name, value)
    for path in HANDED:
        module, _, name = path.rpartition(".")
        yield from members(name, getattr(importlib.import_module(f"avfeed.{module}"), name))
    for name, command in {"": cli, **cli.commands}.items():
        for parameter in command.params:
            yield " ".join(["avfeed", *name.split(), *parameter.opts])


def test_the_public_surface_is_the_listed_one():
    assert list(surface()) == LISTING.read_text().splitlines()


if __name__ == "__main__":
    LISTING.write_text("\n".join(surface()) + "\n")

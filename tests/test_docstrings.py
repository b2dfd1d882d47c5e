"""Every public name is in the API reference, and its docstring describes each parameter once, under `Args:`."""

import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path

import griffe

from tests.test_public_api import called, exported, members

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
# Their methods implement another project's interface, which documents the parameters.
FOREIGN_INTERFACES = "avfeed.compat.", "avfeed.integrations."


def listed(docstring, section):
    """The names under a Google-style section: "parameters" for `Args:`, or "attributes"."""
    sections = griffe.Docstring(docstring).parse("google", warnings=False)
    return [entry.name.lstrip("*") for each in sections if each.kind.value == section for entry in each.value]


def parameter_problems(name, docstring, function):
    parameters = [key for key in inspect.signature(function).parameters if key not in ("self", "cls")]
    documented = listed(docstring, "parameters")
    if sorted(documented) != sorted(parameters):
        yield f"{name}: Args lists {documented}, but the parameters are {parameters}"


def problems(name, value):
    if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}("):  # the latter is a dataclass's default
        yield f"{name}: no docstring"
        return
    if function := called(name, value):
        yield from parameter_problems(name, value.__doc__, function)
    described = {*listed(value.__doc__, "parameters"), *listed(value.__doc__, "attributes")}
    for key, member in members(value).items() if inspect.isclass(value) else ():
        if isinstance(member, dataclasses.Field) and key not in described:
            yield f"{name}.{key}: under neither Args nor Attributes"
        is_method = inspect.isroutine(member) and not isinstance(member, cached_property)
        if key.startswith("_") or not (is_method or isinstance(member, property | cached_property)):
            continue
        docstring = inspect.getdoc(getattr(value, key))
        if not docstring and key not in described:
            yield f"{name}.{key}: no docstring"
        elif is_method and not name.startswith(FOREIGN_INTERFACES):
            yield from parameter_problems(f"{name}.{key}", docstring or "", getattr(value, key))


def test_every_public_name_documents_its_parameters_and_members():
    assert [problem for name, value in exported().items() for problem in problems(name, value)] == []


def test_an_undocumented_or_outdated_parameter_is_caught():
    docstring = "Summary.\n\nArgs:\n    size: In pixels.\n    *steps: Transforms.\n"
    assert not list(parameter_problems("f", docstring, lambda size, *steps: None))
    assert list(parameter_problems("f", docstring, lambda size, *steps, seed: None))
    assert list(parameter_problems("f", docstring, lambda size: None))


def test_every_public_name_is_in_the_reference_once():
    text = "".join(page.read_text() for page in REFERENCE.glob("*.md"))
    shown = re.findall(r"^::: (\S+)", text, re.MULTILINE)
    assert [name for name in exported() if shown.count(name) + shown.count(name.rpartition(".")[0]) != 1] == []

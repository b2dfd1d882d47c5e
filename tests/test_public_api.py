"""Programs keep working: `public_api.txt` lists every public name with its signature, and every command and flag.

To write that file again: `python -m tests.test_public_api`. Each release's copy is frozen in `data/frozen/api-N`, and
all that it lists must still hold: a line may be added, or gain an argument with a default.
"""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
import sys
import typing
from functools import cache, cached_property
from inspect import Parameter
from pathlib import Path

import pytest

import avfeed
from avfeed._cli.main import cli

LISTING = Path(__file__).with_name("public_api.txt")
RELEASES = sorted(Path(__file__).parent.glob("data/frozen/api-*/public_api.txt"))
# The first release returned these types without exporting them.
EXPORTED_AS = {"Video": "VideoReader", "Audio": "DecodedAudio"}
# It also listed static methods without their parameters.
STATIC_METHODS = {"avfeed.recipes.CodecTTS.symbols"}
# Users are given these, so their constructors are no promise.
NOT_CALLED = {
    *("Catalog", "Item", "DecodedAudio", "Mix", "Stats", "Failure", "Summary", "Preview"),
    *("PackReport", "TokenizeReport", "BenchReport", "Trial", "CheckReport", "Problem"),
}
SPECIAL = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__"}
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "avfeed"


def public_modules():
    yield from (avfeed, avfeed.recipes, avfeed.outputs, avfeed.transforms)
    for package in avfeed.compat, avfeed.integrations:
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                yield importlib.import_module(f"{package.__name__}.{module.name}")


def exported():
    return {f"{m.__name__}.{key}": getattr(m, key) for m in public_modules() for key in sorted(m.__all__)}


def members(kind):
    """A class's promised members by name, inherited ones included. That of a dataclass's field is its `Field`."""
    own = {key: value for base in kind.__mro__[::-1] if is_ours(base) for key, value in vars(base).items()}
    own |= {field.name: field for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    return {key: own[key] for key in sorted(own) if not key.startswith("_") or key in SPECIAL}


def called(name, value):
    """The function that calling an exported name runs, if that call is promised."""
    function = value.__init__ if inspect.isclass(value) else value
    promised = inspect.isfunction(function) and is_ours(function) and name.rpartition(".")[2] not in NOT_CALLED
    return function if promised else None


def signature(function):
    if isinstance(function, staticmethod | classmethod):
        function = function.__func__
    if not inspect.isfunction(function):
        return ""
    found = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(inspect.Signature([parameter for parameter in parameters if parameter.name not in ("self", "cls")]))


def surface():
    for name, value in exported().items():
        yield name + signature(called(name, value))
        if inspect.isclass(value):
            yield from (f"{name}.{key}{signature(member)}" for key, member in members(value).items())
    for name, command in {"": cli, **cli.commands}.items():
        for parameter in command.params:
            yield " ".join(["avfeed", *name.split(), *parameter.opts])


def parse_parameters(text):
    """The parameters of a listed signature, with each default as its text."""
    quoted = re.sub(r"=(<[^>]*>)", lambda match: f"={match[1]!r}", text)  # an enum's repr is no expression
    found = ast.parse(f"def f{quoted}: pass").body[0].args
    positional = [(arg, Parameter.POSITIONAL_ONLY) for arg in found.posonlyargs]
    positional += [(arg, Parameter.POSITIONAL_OR_KEYWORD) for arg in found.args]
    defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults
    rows = [(arg, kind, default) for (arg, kind), default in zip(positional, defaults, strict=True)]
    rows.append((found.vararg, Parameter.VAR_POSITIONAL, None))
    rows += [(a, Parameter.KEYWORD_ONLY, d) for a, d in zip(found.kwonlyargs, found.kw_defaults, strict=True)]
    rows.append((found.kwarg, Parameter.VAR_KEYWORD, None))
    return [
        Parameter(arg.arg, kind, default=Parameter.empty if default is None else ast.unparse(default))
        for arg, kind, default in rows
        if arg
    ]


def parse_listing(lines):
    """Each name's parameters, or None if it is not called. Each spelling of a flag is a name."""
    names = {}
    for line in lines:
        if line.startswith("avfeed "):
            words = line.split()
            command = [word for word in words if not word.startswith("-")]
            names |= dict.fromkeys([" ".join([*command, flag]) for flag in words[len(command) :]] or [line])
            continue
        name, bracket, rest = line.partition("(")
        if not name.startswith("avfeed."):
            kind, _, member = name.partition(".")
            name = f"avfeed.{EXPORTED_AS.get(kind, kind)}.{member}"
        names[name] = parse_parameters(bracket + rest) if bracket else None
    return names


def broken_call(released, current):
    """The ways in which a call that bound to `released` could fail, or mean something else, with `current`."""
    now = {parameter.name: parameter for parameter in current}
    for place, old in enumerate(released):
        new = now.get(old.name)
        if new is None:
            yield f"parameter {old.name} is gone"
        elif new.kind != old.kind:
            yield f"{old.name} was {old.kind.description} and is {new.kind.description}"
        elif old.kind <= Parameter.VAR_POSITIONAL and current.index(new) != place:
            yield f"{old.name} has moved"
        elif old.default not in (Parameter.empty, new.default):
            yield f"the default of {old.name} was {old.default}"
    before = [parameter.name for parameter in released]
    if [name for name in now if name in before] != [name for name in before if name in now]:
        yield "the order has changed"
    for new in current:
        if new.name not in before and new.default is Parameter.empty and new.kind not in VARIADIC:
            yield f"the new parameter {new.name} has no default"


def broken_promises(released_lines, current_lines):
    current, broken = parse_listing(current_lines), []
    for name, parameters in parse_listing(released_lines).items():
        is_class = name.rpartition(".")[2][0].isupper()
        if name not in current:
            broken.append(f"{name}: it is gone")
        elif parameters is not None and current[name] is None:
            broken.append(f"{name}: it can no longer be called")
        elif parameters is not None:
            broken += [f"{name}: {how}" for how in broken_call(parameters, current[name])]
        elif current[name] is not None and not is_class and name not in STATIC_METHODS:
            broken.append(f"{name}: it has become a method")
    return broken


@cache
def namespace(module_name):
    """A module's names, with those of avfeed's that it imports only for type checkers."""
    module = sys.modules[module_name]
    names = dict(vars(module))
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "avfeed":
            for alias in node.names:
                if (alias.asname or alias.name) not in names:
                    source = __import__(node.module, fromlist=[alias.name])
                    names[alias.asname or alias.name] = getattr(source, alias.name, None)
    return names


def types_in(annotation, names):
    """avfeed's classes in an annotation, through aliases, generics and strings."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        for dotted in re.findall(r"[A-Za-z_][\w.]*", annotation):
            first, *rest = dotted.split(".")
            value = names.get(first)
            for attribute in rest:
                value = getattr(value, attribute, None)
            if not isinstance(value, str):
                yield from types_in(value, names)
    elif isinstance(annotation, list):  # the arguments of a Callable
        for inner in annotation:
            yield from types_in(inner, names)
    elif (origin := typing.get_origin(annotation)) and origin is not typing.Literal:
        yield from types_in([origin, *typing.get_args(annotation)], names)
    elif inspect.isclass(annotation) and is_ours(annotation):
        yield annotation


def types_named_by(member):
    """avfeed's classes in the annotations of a function, method or property."""
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    member = inspect.unwrap(member)
    if inspect.isfunction(member) and is_ours(member):
        yield from types_in(list(member.__annotations__.values()), namespace(member.__module__))


def unexported_types(public):
    """For each of avfeed's classes that these names mention but that is not among them, the places that do."""
    places = {}
    for name, value in public.items():
        places[name] = list(types_named_by(called(name, value)))
        for key, member in members(value).items() if inspect.isclass(value) else ():
            if isinstance(member, dataclasses.Field):
                owner = next(base for base in value.__mro__ if key in inspect.get_annotations(base))
                places[f"{name}.{key}"] = list(types_in(member.type, namespace(owner.__module__)))
            else:
                places[f"{name}.{key}"] = list(types_named_by(member))
    missing = {}
    for place, kinds in places.items():
        for kind in set(kinds) - {value for value in public.values() if inspect.isclass(value)}:
            missing.setdefault(kind.__name__, []).append(place)
    return missing


def test_the_public_surface_is_the_listed_one():
    assert list(surface()) == LISTING.read_text().splitlines()


def test_every_released_name_call_and_flag_still_works():
    assert RELEASES
    for release in RELEASES:
        assert broken_promises(release.read_text().splitlines(), surface()) == [], release


@pytest.mark.parametrize(
    ("released", "current", "complaint"),
    [
        ("avfeed.f(a)", "avfeed.g(a)", "avfeed.f: it is gone"),
        ("Video.fps", "avfeed.VideoReader.rate", "avfeed.VideoReader.fps: it is gone"),
        ("avfeed.f(a, b=1)", "avfeed.f(a, c=1)", "avfeed.f: parameter b is gone"),
        ("avfeed.f(a, *, b=1)", "avfeed.f(a, *, b=2)", "avfeed.f: the default of b was 1"),
        ("avfeed.f(a, b=1)", "avfeed.f(a, b)", "avfeed.f: the default of b was 1"),
        (
            "avfeed.f(a=<Level.none: 0>)",
            "avfeed.f(a=<Level.low: 1>)",
            "avfeed.f: the default of a was '<Level.none: 0>'",
        ),
        ("avfeed.f(a)", "avfeed.f(a, *, b)", "avfeed.f: the new parameter b has no default"),
        ("avfeed.f(a, b=1)", "avfeed.f(a, c=0, b=1)", "avfeed.f: b has moved"),
        ("avfeed.f(*shares)", "avfeed.f(a=0, *shares)", "avfeed.f: shares has moved"),
        ("avfeed.f(*, a=1, b=1)", "avfeed.f(*, b=1, a=1)", "avfeed.f: the order has changed"),
        ("avfeed.f(a=1)", "avfeed.f(*, a=1)", "avfeed.f: a was positional or keyword and is keyword-only"),
        ("avfeed.A.size()", "avfeed.A.size", "avfeed.A.size: it can no longer be called"),
        ("avfeed.A.size", "avfeed.A.size()", "avfeed.A.size: it has become a method"),
        ("avfeed scan -o --output", "avfeed scan --output", "avfeed scan -o: it is gone"),
        ("avfeed scan --ray", "avfeed pack --ray", "avfeed scan --ray: it is gone"),
        ("avfeed pack dest", "avfeed pack source", "avfeed pack dest: it is gone"),
    ],
)
def test_a_change_that_breaks_programs_is_caught(released, current, complaint):
    assert broken_promises([released], [current]) == [complaint]


def test_new_names_flags_and_optional_parameters_break_nothing():
    released = ["avfeed.f(a, b, *, d=1)", "avfeed scan --kind"]
    current = [
        "avfeed.f(a, b=0, c=0, *, e=2, d=1, **more)",
        "avfeed.g(x)",
        "avfeed scan -k --kind",
        "avfeed scan --new",
    ]
    assert broken_promises(released, current) == []


def test_every_type_in_a_public_signature_or_field_can_be_imported():
    assert unexported_types(exported()) == {}


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("PackReport", "avfeed.pack"),
        ("Stats", "avfeed.Loader.stats"),
        ("Trial", "avfeed.BenchReport.trials"),
        ("Catalog", "avfeed.CheckReport.catalog"),
    ],
)
def test_a_type_that_is_not_exported_is_caught(name, place):
    public = {f"avfeed.{key}": getattr(avfeed, key) for key in avfeed.__all__ if key != name}
    assert place in unexported_types(public)[name]


if __name__ == "__main__":
    LISTING.write_text("\n".join(surface()) + "\n")

"""The options that commands share, and how they print their reports."""

import dataclasses
import difflib
import inspect
import json
import os
from collections.abc import Callable, Collection, Reversible, Sequence
from typing import Any, TypeVar

import click

import avfeed
from avfeed._cli import own_recipe

F = TypeVar("F", bound=Callable[..., Any])

RECIPES = {
    "lipsync": "LipSync",
    "frames": "Frames",
    "images": "Images",
    "waveform": "Waveform",
    "codec-tts": "CodecTTS",
    "audio-text": "AudioText",
    "clips": "Clips",
}
_OWN = "For a Sample or a recipe of your own, give module:name or file.py:name."
_WORDS = {"true": True, "false": False, "none": None}


def _unknown(what: str, name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name.lower(), known, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"there is no {what} {name!r}.{hint} Choose from: {', '.join(known)}."


def _pairs(ctx: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    if bad := [text for text in texts if "=" not in text.lstrip("=")]:
        raise click.BadParameter(f"expected {option.metavar}, got {bad[0]!r}")
    return dict(text.split("=", 1) for text in texts)


def _recipe_name(ctx: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name is not None and name not in RECIPES and ":" not in name:
        raise click.BadParameter(f"{_unknown('recipe', name, RECIPES)} {_OWN}")
    return name


def _with_options(command: F, options: Reversible[Callable[[Any], Any]]) -> F:
    for option in reversed(options):
        command = option(command)
    return command


as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
kind = click.option(
    "--kind",
    type=click.Choice(["video", "audio", "image", "frames", "array"]),
    help="The type of the items; frames means one folder of images per video. Default: detected from the files.",
)
ray = click.option(
    "--ray",
    is_flag=False,
    flag_value="",
    default=None,
    metavar="[ADDRESS]",
    callback=lambda ctx, option, address: False if address is None else address or True,
    help="Run the work on a Ray cluster. Without ADDRESS, Ray chooses the cluster, or starts a local one.",
)
max_failure_share = click.option(
    "--max-failure-share",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Stop if more than this fraction of the items cannot be read. "
    "Default: 0.05, but up to 10 failures are always tolerated.",
)


_BATCHING = [
    click.option(
        "--batch-size",
        type=click.IntRange(1),
        metavar="N",
        help="Rows per batch. With --max-tokens or --max-seconds, the maximum number of rows.",
    ),
    click.option(
        "--max-tokens",
        type=click.IntRange(1),
        metavar="N",
        help="Dynamic batching: the limit on rows x padded length, in the recipe's unit "
        "(audio samples, codec frames, or T x H x W of video).",
    ),
    click.option(
        "--max-seconds",
        type=click.FloatRange(0, min_open=True),
        metavar="S",
        help="Dynamic batching: the limit on rows x padded duration, in seconds.",
    ),
    click.option(
        "--ragged",
        is_flag=True,
        help="Return lists of arrays without padding. --max-tokens or --max-seconds then limits their total length.",
    ),
    click.option("--weights", metavar="COLUMN", help="Weighted sampling: draw items in proportion to this column."),
    click.option(
        "--buckets", metavar="COLUMN", help="Bucketing: all rows of a batch have the same value in this column."
    ),
    click.option(
        "--shape-group",
        type=click.IntRange(1),
        metavar="N",
        help="Give each N consecutive batches similar shapes. Needs --max-tokens, --max-seconds or buckets.",
    ),
    click.option(
        "--shuffle",
        type=click.Choice(["items", "blocks"]),
        default="items",
        callback=lambda ctx, option, unit: unit == "items" or unit,
        help="Shuffle single items, or blocks of consecutive items, which takes fewer requests to object storage. "
        "Default: items.",
    ),
    click.option(
        "--block-size",
        type=click.IntRange(1),
        metavar="N",
        help="With --shuffle blocks, the items per block. Default: 32, or more for large dynamic or bucketed batches.",
    ),
    click.option(
        "--lanes",
        type=click.IntRange(1),
        metavar="N",
        help="With --shuffle blocks, the number of block sequences that supply batches in turn. "
        "Use a multiple of the world size times the worker processes. Default: 8.",
    ),
]


def batching(command: F) -> F:
    """Adds the options that shape batches, under the names of `Loader`'s arguments."""
    return _with_options(command, _BATCHING)


_READING = {
    "root": click.option(
        "--root", metavar="FOLDER", help="The folder or URL that a manifest's relative paths start from."
    ),
    "format": click.option(
        "--format",
        metavar="NAME",
        help="The manifest's format or the corpus's layout, such as csv or ljspeech. Default: detected.",
    ),
    "names": click.option(
        "--names",
        metavar="A,B,...",
        callback=lambda ctx, option, text: text and text.split(","),
        help="The column names of a manifest that has no header, separated by commas.",
    ),
    "labels": click.option(
        "--labels",
        type=click.Choice(["folders"]),
        help="Add a label column that numbers the classes by their sorted folder names.",
    ),
    "spans": click.option(
        "--spans/--no-spans",
        default=True,
        help="Cut each item to its start and end (or offset and duration) columns. "
        "With --no-spans, each item is a whole file. Default: --spans.",
    ),
    "rename": click.option(
        "--rename",
        multiple=True,
        metavar="OLD=NEW",
        callback=_pairs,
        help="Rename a manifest's column, as in clip=path. Can be repeated.",
    ),
}


def reading(command: F) -> F:
    """Adds the options that say how SOURCE is read, under the names of `scan`'s arguments."""
    return _with_options(command, _READING.values())


def recipe(*, required: bool = True) -> Callable[[F], F]:
    """Adds `--recipe` and `--set`, which `build_recipe` takes."""
    choose = click.option(
        "--recipe",
        required=required,
        metavar="RECIPE",
        callback=_recipe_name,
        help=f"The recipe, which defines a sample: {', '.join(RECIPES)}. {_OWN}",
    )
    settings = click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_pairs,
        help="Set an option of the recipe, as in size=512 or masking.prob=0.5. "
        "VALUE is a number, true, false, none, a comma-separated list, JSON or text. Can be repeated.",
    )
    return lambda command: choose(settings(command))


def _value(text: str, annotation: object) -> Any:
    """Read a value as JSON, `true`, `none` or a list with commas; what is none of these is text."""
    if annotation in (str, "str") and not text.startswith('"'):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for form in text, f"[{text}]":
        try:
            value = json.loads(form)
        except ValueError:
            continue
        return tuple(value) if isinstance(value, list) else value
    return text


def _options(name: str, kind: type, settings: dict[str, str]) -> dict[str, Any]:
    """The arguments of `kind` that `--set` gives. `outer.inner=value` goes into a dict under `outer`."""
    parameters = inspect.signature(kind).parameters.values()
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    annotations = {parameter.name: parameter.annotation for parameter in named}
    options: dict[str, Any] = {}
    for key, text in settings.items():
        outer, _, inner = key.replace("-", "_").partition(".")
        if outer not in annotations and not takes_any:
            message = _unknown(f"{name} option", outer, annotations) if annotations else f"{name} has no options"
            raise click.BadParameter(message, param_hint="'--set'")
        if not inner:
            options[outer] = _value(text, annotations.get(outer))
        elif isinstance(options.setdefault(outer, {}), dict):
            options[outer][inner] = _value(text, None)
        else:
            raise click.BadParameter(f"{key} cannot go with {outer}={options[outer]!r}", param_hint="'--set'")
    return options


def _replace(instance: Any, options: dict[str, Any]) -> Any:
    """`dataclasses.replace`, where an option of an option leaves that option's others as they are."""
    changes = dict(options)
    for name, value in options.items():
        current = getattr(instance, name, None)
        if isinstance(value, dict) and dataclasses.is_dataclass(current):
            changes[name] = _replace(current, value)
        elif isinstance(value, dict) and isinstance(current, dict):
            changes[name] = current | value
    return dataclasses.replace(instance, **changes)


def build_recipe(name: str | None, settings: dict[str, str]) -> Any:
    """The recipe or function that `--recipe` and `--set` describe."""
    if name is None:
        if settings:
            raise click.UsageError("--set needs --recipe")
        return None
    found = getattr(avfeed.recipes, RECIPES[name]) if name in RECIPES else own_recipe.find(name)
    is_class = inspect.isclass(found)
    if not is_class and not settings:
        return found
    if not is_class and not dataclasses.is_dataclass(found):
        raise click.UsageError(
            f"--set needs a recipe's class or a dataclass, and {name} is neither; set it in its code"
        )
    options = _options(name, found if is_class else type(found), settings)
    try:
        return found(**options) if is_class else _replace(found, options)
    except (TypeError, ValueError) as error:
        if not settings and own_recipe.raised(error):
            raise
        raise click.BadParameter(str(error), param_hint="'--set'") from error


def scan_for(built: Any, source: str, arguments: dict[str, Any]) -> "avfeed.Catalog":
    """Scan a source for the kind of item that the recipe takes. The options of `reading` leave `arguments`."""
    from avfeed._fill.binding import scan_kind
    from avfeed._scan.scan import scan_table

    kind = None if own_recipe.is_function(built) else scan_kind(built)
    return scan_table(source, kind=kind, **{name: arguments.pop(name) for name in _READING})


def check_catalog_output(output: str, source: str) -> None:
    """A scan or a check may take hours, so a bad name for its result is refused before it starts."""
    from avfeed._catalog.catalog_file import free_address
    from avfeed._storage import absolute, refuse_unwritable

    if output in ("", "-"):
        raise click.BadParameter(f"expected a file's name, such as good.arrow, got {output!r}", param_hint="'-o'")
    address = free_address(output)
    if os.path.realpath(address) == os.path.realpath(absolute(os.path.expanduser(source))):
        raise click.BadParameter(f"{output!r} is the source itself; choose another name", param_hint="'-o'")
    refuse_unwritable(address)


def show(report: Any, as_json: bool) -> None:
    """Print a report, a dataclass, as its text or as JSON."""
    click.echo(json.dumps(dataclasses.asdict(report), indent=2, allow_nan=False) if as_json else str(report))

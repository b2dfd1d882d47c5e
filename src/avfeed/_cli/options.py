"""The options that commands share, and how they print their reports."""

import dataclasses
import difflib
import json
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import click

import avfeed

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
    if name is not None and name not in RECIPES:
        raise click.BadParameter(_unknown("recipe", name, RECIPES))
    return name


as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
kind = click.option(
    "--kind", type=click.Choice(["video", "audio", "image", "frames"]), help="What an item is; else guessed."
)
rename = click.option("--rename", multiple=True, metavar="OLD=NEW", callback=_pairs, help="Rename a manifest's column.")
batch_size = click.option("--batch-size", type=click.IntRange(1), metavar="N", help="Rows per batch.")
max_tokens = click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="A bound on a batch's padded size.")
ray = click.option(
    "--ray",
    is_flag=False,
    flag_value="",
    default=None,
    metavar="[ADDRESS]",
    callback=lambda ctx, option, address: False if address is None else address or True,
    help="Spread the work over a Ray cluster.",
)


def recipe(*, required: bool = True) -> Callable[[F], F]:
    """Adds `--recipe` and `--set`, which `build_recipe` takes."""
    choose = click.option(
        "--recipe", required=required, metavar="R", callback=_recipe_name, help=f"One of {', '.join(RECIPES)}."
    )
    settings = click.option(
        "--set", "settings", multiple=True, metavar="NAME=VALUE", callback=_pairs, help="Set a recipe option."
    )
    return lambda command: choose(settings(command))


def _value(text: str, annotation: object) -> Any:
    """Read a value as JSON, `true`, `none` or a list with commas; what is none of these is text."""
    if text.lower() in _WORDS and annotation not in (str, "str"):
        return _WORDS[text.lower()]
    for form in text, f"[{text}]":
        try:
            value = json.loads(form)
        except ValueError:
            continue
        return tuple(value) if isinstance(value, list) else value
    return text


def build_recipe(name: str | None, settings: dict[str, str]) -> Any:
    """The recipe that `--recipe` and `--set` describe. `outer.inner=value` sets an option of an option."""
    if name is None:
        if settings:
            raise click.UsageError("--set needs --recipe")
        return None
    kind = getattr(avfeed.recipes, RECIPES[name])
    fields = {field.name: field.type for field in dataclasses.fields(kind) if field.init}
    options: dict[str, Any] = {}
    for key, text in settings.items():
        outer, _, inner = key.replace("-", "_").partition(".")
        if outer not in fields:
            raise click.BadParameter(_unknown(f"{name} option", outer, fields), param_hint="'--set'")
        if not inner:
            options[outer] = _value(text, fields[outer])
        elif isinstance(options.setdefault(outer, {}), dict):
            options[outer][inner] = _value(text, None)
        else:
            raise click.BadParameter(f"{key} cannot go with {outer}={options[outer]!r}", param_hint="'--set'")
    try:
        return kind(**options)
    except (TypeError, ValueError) as error:
        raise click.BadParameter(str(error), param_hint="'--set'") from error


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

"""Formatting counts, durations and options, the same way in every report."""

import dataclasses
import inspect

_MAX_VALUE_CHARACTERS = 120


def counted(number: int, noun: str, plural: str = "s") -> str:
    """Such as "1 item" or "1,200 items"; `plural` is the ending."""
    ending = "" if number == 1 else plural
    return f"{number:,} {noun}{ending}"


def duration(seconds: float) -> str:
    """Such as "2.5 h", "3.0 min" or "0.4 s"."""
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.1f} s"


def byte_size(size: float) -> str:
    """Such as "310 kB" or "2.50 GB"."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.{0 if unit == 'B' or size >= 99.95 else 1 if size >= 9.995 else 2}f} {unit}"


def as_written(value: object) -> str:
    """A value as a user would write it: a dataclass without its default arguments, and a function by its name."""
    if inspect.isroutine(value):
        return value.__name__
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        text = repr(value)
        if text == object.__repr__(value):
            return f"{type(value).__name__}(…)"
        return text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:_MAX_VALUE_CHARACTERS]}…"
    shown = {field.name for field in dataclasses.fields(value) if field.repr}
    arguments: list[str] = []
    for name, parameter in inspect.signature(type(value)).parameters.items():
        argument = getattr(value, name, parameter.default)
        if name not in shown or repr(argument) == repr(parameter.default):
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments += map(as_written, argument)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            arguments.append(as_written(argument))
        else:
            arguments.append(f"{name}={as_written(argument)}")
    return f"{type(value).__name__}({', '.join(arguments)})"

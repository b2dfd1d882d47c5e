"""Formatting counts and durations, the same way in every report."""


def counted(number: int, noun: str, plural: str = "s") -> str:
    """Such as "1 item" or "1,200 items"; `plural` is the ending."""
    ending = "" if number == 1 else plural
    return f"{number:,} {noun}{ending}"


def duration(seconds: float) -> str:
    """Such as "2.5 h", "3.0 min" or "0.4 s"."""
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.1f} s"

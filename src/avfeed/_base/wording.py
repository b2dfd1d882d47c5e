"""Amounts in words, the same in every report."""


def counted(number: int, noun: str, plural: str = "s") -> str:
    """Such as "1 item" or "1,200 items"; `plural` is the ending."""
    return f"{number:,} {noun}{plural * (number != 1)}"


def duration(seconds: float) -> str:
    """In the largest of hours, minutes and seconds of which there is a whole one."""
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.1f} s"

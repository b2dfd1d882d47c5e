"""The random choices of one lip-sync sample."""

from typing import NamedTuple

import numpy as np


class Windows(NamedTuple):
    """The first frames of a sample's windows."""

    heard: int  # the window whose sound is given
    shown: int  # the same, unless the pair is mismatched
    reference: int | None


def frames_needed(num_frames: int, *, reference: bool, mismatched: float) -> int:
    """The shortest video that leaves a choice wherever the first window falls."""
    return num_frames * (3 if reference else 2 if mismatched else 1)


def draw_windows(
    rng: np.random.Generator, starts: int, heard_starts: int, num_frames: int, *, reference: bool, mismatched: float
) -> Windows:
    """Draw among `starts` windows, of which the first `heard_starts` have sound to their end.

    With chance `mismatched` any other window is shown. A reference shares no frame with the window shown.
    """
    heard = shown = int(rng.integers(heard_starts))
    if mismatched and rng.random() < mismatched:
        shown = int(rng.integers(starts - 1))
        shown += shown >= heard
    if not reference:
        return Windows(heard, shown, None)
    before, after = max(shown - num_frames + 1, 0), max(starts - shown - num_frames, 0)
    choice = int(rng.integers(before + after))
    return Windows(heard, shown, choice if choice < before else choice - before + shown + num_frames)

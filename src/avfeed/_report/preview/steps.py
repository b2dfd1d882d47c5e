"""Works out how to display the result of an output's transforms: its pixel range, and whether audio is a waveform."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.wording import counted
from avfeed._fill.stacker import Stacker
from avfeed._report.preview.guessing import recognise
from avfeed._report.preview.views import View, as_text
from avfeed.transforms._pixels import Normalize

_MAX_CHANNELS = 8  # of a waveform


def black_and_white(stacker: Stacker, pictures: NDArray[Any]) -> tuple[Any, Any] | None:
    """Return the values of black and white after each `Normalize`, or None if other transforms changed the scale."""
    chain = stacker.steps and stacker.steps.chain
    steps = [] if chain is None else [chain.normalize, *chain.rest]
    normalizers = [step for step in steps if isinstance(step, Normalize)]
    if not normalizers:
        return None if chain is not None and chain.rest else (0, 255)
    if any(len(values) not in (1, pictures.shape[-3]) for step in normalizers for values in (step.mean, step.std)):
        return None
    ends = np.zeros((2, pictures.shape[-3], 1, 1), np.float32)
    ends[1] = 1
    for step in normalizers:
        ends = step(ends)
    black, white = ends
    margin = white - black  # for noise that a step adds
    is_outside = (pictures < black - margin) | (pictures > white + margin)
    return None if is_outside.mean() > 0.05 and chain is not None and chain.rest else (black, white)


def is_still_a_wave(value: NDArray[Any], stacker: Stacker, length: int | None, samples_read: int) -> bool:
    """Whether steps left audio a waveform. They may change its speed, but features have far fewer positions."""
    has_wave_axes = value.ndim == 1 or (value.ndim == 2 and len(value) <= _MAX_CHANNELS)
    is_time_last = stacker.time_axis in (None, value.ndim - 1)
    has_sample_type = value.dtype.kind == "f" or value.dtype == np.int16
    return has_wave_axes and is_time_last and has_sample_type and 4 * (length or 0) > samples_read


def features_view(name: str, value: NDArray[Any], time_axis: int | None, used: int | None) -> View:
    """Any array, with time running across and its other axes as lanes."""
    if time_axis is None or value.dtype.kind == "c":
        return recognise(name, value)
    lanes = np.moveaxis(value, time_axis, -1).reshape(-1, value.shape[time_axis])
    if not lanes.size:
        return View("fact", value)
    if lanes.dtype == bool:
        return View("mask", lanes, used=used)
    if lanes.dtype.kind == "f":
        note = f"{used:,} by {len(lanes):,}" if len(lanes) > 1 else None
        return View("spectrum" if len(lanes) > 1 else "curve", lanes, used=used, note=note)
    note = f"{used:,} by {len(lanes):,}" if len(lanes) > 1 else counted(used or 0, "value")
    return View("grid", lanes, used=used, note=note, caption=as_text(lanes[0, :used].tolist()))

"""Guesses the views of values that no output declares: those of functions, datasets, plain recipes and transforms."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._report.outputs import stated_rate
from avfeed._report.preview.batches import Row, is_same
from avfeed._report.preview.views import BROWSING_FPS, FEW, RowViews, View, audio_of

_LONG = 5000  # so many values are taken for audio whatever their name; embeddings are shorter
_SPEECH_RATE = 16000
_SPECTRUM = re.compile(r"(?<![a-z])(log)?(mel|spec|fbank|mfcc|stft|feat)", re.IGNORECASE)
_AUDIO = re.compile(r"audio|wav|sound|speech|pcm|input_values", re.IGNORECASE)
_IN_HEADER = "index", "valid", "failed", "source"


def add_guesses(result: RowViews, row: Row, recipe: object, lost: Sequence[View]) -> None:
    """Add a view of each value that has none, and put all in the batch's order. `lost` is from `declared_views`."""
    declared = [*lost, *result.views.values()]
    names = [name for name in row.values if name not in _IN_HEADER]
    guessed = {name: recognise(name, row.values[name]) for name in names if name not in result.views}
    for name, view in guessed.items():
        if view.form == "wave":
            view.used = _used_samples(row, name, view.value.shape[1])
        elif view.form == "clip" and (indices := _frame_indices(row, len(view.value))):
            view.numbers = indices
        if view.form in ("clip", "picture") and name in ("video", "image") and view.value.dtype == np.uint8:
            view.levels = 0, 255
        _copy_rate(view, declared)
    playing = [view for view in result.views.values() if view.plays]
    wave = None if any(view.audio for view in playing) else _main(guessed, "wave", "audio")
    clip = None if any(view.form == "clip" for view in playing) else _main(guessed, "clip", "video")
    _add_players(result, row, recipe, clip, wave, declared)
    if wave is not None and is_same(row.values.get("padding_mask"), np.arange(wave.value.shape[1]) >= (wave.used or 0)):
        guessed["padding_mask"] = View("hidden", None)  # The hatching on the waveform shows it.
    if wave is not None and "time_mask" in guessed and guessed["time_mask"].form == "mask":
        wave.mask = guessed["time_mask"].value[0]
    views = result.views | guessed
    result.views = {name: views[name] for name in [*names, *result.views]}


def _copy_rate(view: View, declared: Sequence[View]) -> None:
    """A clip or a wave that is as long as a declared one is taken to have its rate and its audio."""
    if view.form not in ("clip", "wave"):
        return
    axis = 0 if view.form == "clip" else 1
    for other in declared:
        if other.form == view.form and other.value.shape[axis] == view.value.shape[axis]:
            view.rate, view.used, view.ticks, view.audio = other.rate, other.used, other.ticks, other.audio
            return


def _main(views: dict[str, View], form: str, usual_name: str) -> View | None:
    names = [name for name, view in views.items() if view.form == form]
    return views[usual_name if usual_name in names else names[0]] if names else None


def _add_players(
    result: RowViews, row: Row, recipe: object, clip: View | None, wave: View | None, declared: Sequence[View]
) -> None:
    """The first clip plays, with the first wave. A declared view's rate is the best guess where none is stated."""
    likely = {view.form: view.rate for view in reversed(declared) if view.rate}
    audio, is_rate_known = None, False
    if wave is not None:
        rate = _stated(row, recipe, "sample_rate", 1000) or wave.rate or _file_sample_rate(row, wave)
        is_rate_known = rate is not None
        wave.rate = rate or likely.get("wave", _SPEECH_RATE)
        if not is_rate_known:
            result.notes.append(f"Played at {wave.rate:,.0f} Hz, a guess: add a sample_rate key to set the rate.")
        audio = wave.audio = audio_of(wave)
        wave.plays = audio is not None and clip is None
    if clip is None:
        return
    declared_audio = next((view.audio for view in result.views.values() if view.plays), None)
    clip.plays, clip.audio = True, audio or clip.audio or declared_audio
    if (stated := _stated(row, recipe, "fps", 0)) is not None:
        clip.rate, clip.ticks = stated, None
    elif clip.rate is None and clip.audio is not None and (is_rate_known or audio is None):
        clip.rate = len(clip.value) * clip.audio.rate / len(clip.audio.samples)
        result.notes.append("The frames are spread over the audio: add an fps key to set the rate.")
    elif clip.rate is None:
        item = row.loaded.item
        fps = likely.get("clip", None if item is None else item.get("fps"))
        clip.rate = float(fps) if isinstance(fps, Real) and float(fps) > 0 else BROWSING_FPS
        result.notes.append(f"Played at {clip.rate:.4g} fps.")


def _number(row: Row, *names: str) -> float | None:
    """The first of these values that the row has as one finite number."""
    for name in names:
        if isinstance(value := row.values.get(name), Real) and np.isfinite(float(value)):
            return float(value)
    return None


def _stated(row: Row, recipe: object, name: str, lowest: float) -> float | None:
    """A rate that the batch has as a key, or a plain recipe as an attribute."""
    rate = _number(row, name) or stated_rate(recipe, name)
    return rate if rate and lowest <= rate < 1e6 else None


def _used_samples(row: Row, name: str, width: int) -> int:
    """How much of a waveform is not padding."""
    mask = row.values.get("padding_mask")
    if isinstance(mask, np.ndarray) and mask.shape == (width,) and mask.dtype == bool:
        return width - int(mask[::-1].argmin()) if not mask.all() else 0
    length = _number(row, f"{name}_lengths", "lengths", "length", "num_samples")
    return int(length) if length is not None and 0 <= length <= width else width


def _frame_indices(row: Row, count: int) -> list[int]:
    indices = row.values.get("frame_indices")
    return list(indices.tolist()) if isinstance(indices, np.ndarray) and indices.shape == (count,) else []


def _file_sample_rate(row: Row, wave: View) -> int | None:
    """The file's rate, if the wave has as many samples as the file."""
    item, samples = row.loaded.item, wave.value[0, : wave.used]
    if item is None or not item.get("sample_rate"):
        return None
    count = int(item.catalog.spans()[1][item.index])
    is_whole = 0 < count <= len(samples) and not samples[count:].any() and samples[int(count * 0.9) : count].any()
    return int(item["sample_rate"]) if is_whole else None


def recognise(name: str, value: Any) -> View:
    """Guess what a value is from its name, shape and type."""
    if isinstance(value, str):
        return View("text" if name == "text" or len(value) > FEW else "fact", value)
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or value.size < 2:
        return View("fact", value)
    if name == "time_mask" and value.ndim == 2 and value.dtype == bool:
        return View("mask", value)
    array = value.squeeze()
    spectrum = array.ndim <= 2 <= value.ndim and _SPECTRUM.search(name)
    if value.ndim >= 3 and not spectrum and (view := _pixels(value)):
        return view
    if array.ndim > 2 or (array.size <= FEW and not name.endswith("mask")):
        return View("fact", value)
    if array.ndim == 2 and array.dtype == np.uint8 and min(array.shape) >= 16 and not spectrum:
        return View("picture", array[None])
    lanes = np.atleast_2d(array)
    if array.dtype == bool:
        square = min(lanes.shape) >= 16 and name != "time_mask"
        return View("picture", lanes[None]) if square else View("mask", lanes)
    if spectrum:
        bands_last = lanes.shape[1] in (40, 64, 80, 128) and lanes.shape[0] not in (40, 64, 80, 128)
        return View("spectrum", lanes.T if bands_last and value.ndim == 2 else lanes)
    lanes = lanes.T if len(lanes) > lanes.shape[1] else lanes
    if len(lanes) <= 8 and (_AUDIO.search(name) or lanes.shape[1] >= _LONG) and _is_sample_type(lanes):
        return View("wave", lanes)
    if len(lanes) == 1:
        return View("curve", lanes) if lanes.dtype.kind == "f" and name != "label" else View("fact", array)
    return View("grid", lanes)


def _is_sample_type(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" or array.dtype == np.int16


def _pixels(array: NDArray[Any]) -> View | None:
    """Channels may come first or last, and before or after time. A clip of one frame is an image."""
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim > 4:
        return None
    if array.shape[-3] > 4 >= array.shape[-1]:
        array = np.moveaxis(array, -1, -3)
    elif array.shape[-3] > 4 and array.ndim == 3:
        array = array[:, None]  # grey frames
    elif array.shape[-3] > 4:
        array = array.swapaxes(0, 1)
    if array.shape[-3] > 4 or min(array.shape[-2:]) < 2:
        return None
    return View("clip" if array.ndim == 4 else "picture", array)


def pixel_range(dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    """The likeliest values of black and white, for pixels between `low` and `high`."""
    if dtype == np.uint8 and high > 1:
        return 0, 255
    usual = [(0, 1), (-1, 1), *[(0, 255)] * (high > 16)]
    return next(((black, white) for black, white in usual if black <= low and high <= white), (low, max(high, low + 1)))

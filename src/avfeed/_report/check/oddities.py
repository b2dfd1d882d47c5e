"""What is odd about items that load, as far as probing shows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid, to_numbers
from avfeed._catalog.catalog import ItemTable
from avfeed._report.check.findings import Findings

# Seconds. Encoders put a block of sound before the first frame, and fill up their last one.
_START_APART, _END_APART = 0.15, 0.25
_SANE_FPS = 5, 121
_SPEECH_RATE = 16000


def uses_sound(recipe: Any) -> bool:
    """Whether a video's sound matters."""
    return bool(getattr(recipe, "audio", getattr(recipe, "kind", None) != "frames"))


def find_oddities(catalog: ItemTable, found: Findings, recipe: Any) -> None:
    rates = catalog.numbers("sample_rate", np.nan)
    wanted = getattr(getattr(recipe, "_reader", recipe), "sample_rate", None)
    if catalog.kind == "audio":
        usual, whose = (wanted, "the recipe takes") if wanted else (_commonest(rates, found), "the commonest is")
        found.add("sample-rate", abs(rates - usual) > 0, rates, f" Hz, where {whose} {usual:g}")
    if not (videos := catalog.numbers("fps", 0.0) > 0).any():
        return
    _frame_rates(catalog, found, getattr(recipe, "fps", None))
    if uses_sound(recipe) and (not catalog.store.packed or catalog.has("audio_codec")):
        found.add("no-sound", videos & ~(rates > 0), "it has no sound stream")
        least = wanted or _SPEECH_RATE
        found.add("sample-rate", (rates > 0) & (rates < least), rates, f" Hz, which is below {least}")
        _sync(catalog, found)


def _frame_rates(catalog: ItemTable, found: Findings, wanted: float | None) -> None:
    fps, variable = catalog.numbers("fps", np.nan), np.zeros(len(catalog), bool)
    if (flags := catalog.array("variable_rate")) is not None:
        variable = is_valid(flags) & to_numbers(flags)
    found.add("variable-rate", variable, fps, " fps on average")
    fps = np.where(variable, np.nan, fps.round(2))
    usual = _commonest(fps, found)
    found.add("frame-rate", abs(fps - usual) > 0.005 * usual, fps, f" fps, where the commonest is {usual:g}")
    found.add("frame-rate", (fps < _SANE_FPS[0]) | (fps > _SANE_FPS[1]), fps, " fps")
    if wanted:
        found.add("frame-rate", fps < 0.995 * wanted, fps, f" fps, where the recipe takes {float(wanted):g}")


def _sync(catalog: ItemTable, found: Findings) -> None:
    """A span is odd only where it lacks sound; a whole file also where it has too much."""
    offset = catalog.numbers("offset", np.nan)
    whole = np.isnan(offset) & (catalog.seconds() >= catalog.numbers("file_duration", np.nan))
    late = catalog.numbers("audio_start", np.nan) - np.nan_to_num(offset)
    short = catalog.seconds() - late - catalog.numbers("audio_duration", np.nan)
    found.add("sound-start", late > _START_APART, "its sound starts ", late, " s after its picture")
    found.add("sound-start", whole & (late < -_START_APART), "its sound starts ", -late, " s before its picture")
    found.add("sound-length", short > _END_APART, "its sound ends ", short, " s before its picture")
    found.add("sound-length", whole & (short < -_END_APART), "its sound ends ", -short, " s after its picture")


def _commonest(values: NDArray[Any], found: Findings) -> float:
    distinct, counts = np.unique(values[(values > 0) & ~found.unusable], return_counts=True)
    return float(distinct[counts.argmax()]) if len(distinct) else np.nan

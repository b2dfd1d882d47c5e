"""Finds the oddities that probed metadata reveals, such as unusual rates and audio that is out of sync."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, from_values, is_valid, to_numbers
from avfeed._base.errors import MediaError
from avfeed._catalog.arrays import is_text
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.second_media import written_column
from avfeed._fill.columns import TextOutput
from avfeed._fill.frames import PictureOutput
from avfeed._fill.output import Output
from avfeed._media.audio.files import open_audio
from avfeed._report.check.findings import Findings
from avfeed._report.outputs import is_optional, sample_rate_of, stated_rate
from avfeed._scan.probing import map_files

# Seconds. Encoders put a block of audio before the first frame, and fill up their last one.
_START_APART, _END_APART = 0.15, 0.25
_SANE_FPS = 5, 121
_SPEECH_RATE = 16000


class Needs(NamedTuple):
    """What a recipe takes from one medium."""

    sample_rates: Sequence[int] = ()
    fps: float | None = None
    reads_audio: bool = True  # of a video
    requires_audio: bool = True
    texts: Sequence[TextOutput] = ()


def needs_of_outputs(readers: Sequence[Output]) -> Needs:
    """The needs of the declared outputs that read one medium."""
    audio = [output for output in readers if sample_rate_of(output)]
    rates = sorted({sample_rate_of(output) or 0 for output in audio})
    fps = next((output.fps for output in readers if isinstance(output, PictureOutput)), None)
    texts = [output for output in readers if isinstance(output, TextOutput)]
    return Needs(rates, fps, bool(audio), not all(map(is_optional, audio)), texts)


def needs_of_other(recipe: object, kind: str | None) -> Needs:
    """The needs of a plain `Recipe` of this `kind`, of a function, or of no recipe."""
    rate, reads_audio = stated_rate(recipe, "sample_rate"), kind != "frames"
    return Needs([round(rate)] if rate else [], stated_rate(recipe, "fps"), reads_audio, reads_audio)


def find_oddities(catalog: ItemTable, found: Findings, needs: Needs) -> None:
    _probed_oddities(catalog, found)
    _captions(catalog, found, needs.texts)
    rates = catalog.numbers("sample_rate", np.nan)
    if catalog.kind == "audio":
        usual: Sequence[float] = needs.sample_rates or [_most_common(rates, found)]
        whose = "the recipe takes" if needs.sample_rates else "the most common is"
        listed = " and ".join(f"{rate:g}" for rate in usual)
        found.add("sample-rate", (rates > 0) & ~np.isin(rates, usual), rates, f" Hz, where {whose} {listed}")
    if not (videos := catalog.numbers("fps", 0.0) > 0).any():
        return
    _frame_rates(catalog, found, needs.fps)
    if needs.reads_audio and (not catalog.store.packed or catalog.has("audio_codec")):
        if needs.requires_audio:
            found.add("no-sound", videos & ~(rates > 0), "it has no audio stream")
        lowest = max(needs.sample_rates, default=_SPEECH_RATE)
        found.add("sample-rate", (rates > 0) & (rates < lowest), rates, f" Hz, which is below {lowest}")
        _sync(catalog, found)


def find_soundtrack_flaws(catalog: ItemTable, found: Findings, ray: bool | str) -> None:
    """Index the audio of videos. A probe does not, since that would double the cost of a scan."""
    has_audio = (catalog.numbers("keyframes", 0) > 0) & (catalog.numbers("sample_rate", 0) > 0) & ~found.unusable
    if (known := catalog.array("_flaw")) is not None:
        has_audio &= ~is_valid(known)
    if catalog.store.packed or not len(rows := np.flatnonzero(has_audio)):
        return
    paths = catalog.array("path").take(from_numbers(rows))
    names = pc.unique(paths)
    parts = map_files(_soundtrack_flaw, catalog.root, names, "Indexing audio", ray)
    flaws = from_values([flaw for part in parts for flaw in part]).cast(pa.string()).take(pc.index_in(paths, names))
    found.add("flaw", rows[is_valid(flaws)], flaws.drop_null())


def _soundtrack_flaw(address: str) -> str | None:
    try:
        with open_audio(address) as reader:
            return reader.flaw
    except MediaError as error:  # The frames can still be read.
        return f"its audio cannot be read ({error.cause})"


def _probed_oddities(catalog: ItemTable, found: Findings) -> None:
    """Probes leave these in hidden columns, which are there only if some row has the oddity."""
    for name, column in ("flaw", "_flaw"), ("hdr", "_hdr"):
        if (details := catalog.array(column)) is not None:
            found.add(name, is_valid(details), details)
    if (flags := catalog.array("_interlaced")) is not None:
        found.add("interlaced", is_valid(flags), "each frame holds two fields")
    aspects = catalog.numbers("_pixel_aspect", np.nan)
    found.add("non-square", aspects > 0, "its pixels are ", aspects, " times as wide as they are high")


def _captions(catalog: ItemTable, found: Findings, outputs: Sequence[TextOutput]) -> None:
    """Check the columns that the recipe reads as text, or else `text`. An optional one may have null cells."""
    optional_by_name = {written_column(catalog, output.column): output.optional for output in outputs}
    for name, is_optional_text in (optional_by_name or {"text": False}).items():
        if not catalog.has(name):
            continue
        texts = catalog.column(name)
        texts = texts.dictionary_decode() if pa.types.is_dictionary(texts.type) else texts
        if not is_optional_text:
            found.add("no-caption", ~is_valid(texts), f"it has no {name!r}")
        if is_text(texts):
            is_blank = pc.match_substring_regex(texts, r"^[\s\pZ\x{FEFF}\x{200B}]*$")
            found.add("no-caption", is_valid(texts) & to_numbers(is_blank), f"its {name!r} is empty")


def _frame_rates(catalog: ItemTable, found: Findings, wanted: float | None) -> None:
    fps, variable = catalog.numbers("fps", np.nan), np.zeros(len(catalog), bool)
    if (flags := catalog.array("variable_rate")) is not None:
        variable = is_valid(flags) & to_numbers(flags)
    found.add("variable-rate", variable, fps, " fps on average")
    fps = np.where(variable, np.nan, fps.round(2))
    usual = _most_common(fps, found)
    found.add("frame-rate", abs(fps - usual) > 0.005 * usual, fps, f" fps, where the most common is {usual:g}")
    found.add("frame-rate", (fps < _SANE_FPS[0]) | (fps > _SANE_FPS[1]), fps, " fps")
    if wanted:
        found.add("frame-rate", fps < 0.995 * wanted, fps, f" fps, where the recipe takes {float(wanted):g}")


def _sync(catalog: ItemTable, found: Findings) -> None:
    """Compare audio and video timing. A span is odd only if it lacks audio; a whole file also if it has extra."""
    offset = catalog.numbers("offset", np.nan)
    whole = np.isnan(offset) & (catalog.seconds() >= catalog.numbers("file_duration", np.nan))
    late = catalog.numbers("audio_start", np.nan) - np.nan_to_num(offset)
    short = catalog.seconds() - late - catalog.numbers("audio_duration", np.nan)
    found.add("sound-start", late > _START_APART, "its audio starts ", late, " s after its video")
    found.add("sound-start", whole & (late < -_START_APART), "its audio starts ", -late, " s before its video")
    found.add("sound-length", short > _END_APART, "its audio ends ", short, " s before its video")
    found.add("sound-length", whole & (short < -_END_APART), "its audio ends ", -short, " s after its video")


def _most_common(values: NDArray[Any], found: Findings) -> float:
    distinct, counts = np.unique(values[(values > 0) & ~found.unusable], return_counts=True)
    return float(distinct[counts.argmax()]) if len(distinct) else np.nan

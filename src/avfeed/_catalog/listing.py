"""Validates what a row lists (length, sample rate, span, channel and speed) against its file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, from_values, is_valid, to_floats, to_numbers
from avfeed._catalog.arrays import cell_reader, flat, with_column
from avfeed._catalog.table import ASSUMED_RATE, SPEED, Table, nullable
from avfeed._ops.resample import resampled_length

if TYPE_CHECKING:
    from avfeed._media.audio.reader import AudioReader

# Seconds by which a listed length may be off, and a span may overshoot. lhotse and Kaldi allow as much.
TOLERANCE = 0.5
# A listed length above this is verified before it sizes a batch, since it may be in milliseconds or samples.
LONG_SECONDS = 60
# Opus always decodes to 48 kHz here. Other tools count its samples at the rate that was encoded, or at their own.
_OPUS_RATES = (48000, 16000, 24000, 12000, 8000, 44100, 32000, 22050)


class Listing(NamedTuple):
    """The values that a row lists. Lengths and times are those of the file when played at `speed`."""

    sample_rate: int | None = None
    num_samples: int | None = None
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None
    speed: float | None = None
    is_exact: bool = False  # `num_samples` was probed from a lossless file, so another count means another file


class AudioFacts(NamedTuple):
    """What an audio file holds."""

    num_samples: int
    sample_rate: int
    channels: int = 1
    codec: str | None = None

    @classmethod
    def of(cls, reader: AudioReader) -> AudioFacts:
        return cls(reader.num_samples, reader.sample_rate, reader.channels, reader.codec)


def is_probed(table: Table) -> bool:
    """Whether the lengths of a table of audio all come from its files, and none from a manifest."""
    codecs = table.array("audio_codec")
    return codecs is not None and table.memo("probed", lambda: bool((is_valid(codecs) | table.errors()).all()))


def listings(table: Table) -> Callable[[int], Listing]:
    """A function from a row of audio to its `Listing`."""

    def make() -> Callable[[int], Listing]:
        rate, count, offset, duration = map(table.reader, ("sample_rate", "num_samples", "offset", "duration"))
        channel, speed = channel_reader(table), table.reader(SPEED)
        is_assumed = table.numbers(ASSUMED_RATE, int("sample_rate" in table.constants))
        bits = table.numbers("bits", 0) if is_probed(table) else None

        def read(row: int) -> Listing:
            num_samples = count(row)
            # A duration is valid at any rate, so a rate that was assumed from other files binds only a count.
            sample_rate = None if is_assumed.item(row) and num_samples is None else rate(row)
            is_exact = bits is not None and bits.item(row) > 0
            return Listing(sample_rate, num_samples, offset(row), duration(row), channel(row), speed(row), is_exact)

        return read

    return table.memo("listings", make)


def disagreement(listing: Listing, file: AudioFacts) -> str | None:
    """Describe how a row disagrees with its audio file, beyond what is tolerated."""
    if cause := channel_fault(listing.channel, file.channels):
        return cause
    rate, count = file.sample_rate, file.num_samples
    if listing.sample_rate not in (None, rate) and file.codec != "opus":
        return (
            f"its sample rate is {rate} Hz, but it is listed at {listing.sample_rate} Hz; "
            "give a sample_rate for each row"
        )
    if listing.speed is not None:
        if not 0.01 <= listing.speed <= 100:
            return f"it cannot be played at a speed of {listing.speed:g}"
        count = played_length(count, rate, listing.speed)
    seconds, slack = count / rate, TOLERANCE if count else 0.0
    if listing.num_samples is not None:
        listed_rate = listing.sample_rate or counted_rate(listing.num_samples, file._replace(num_samples=count))
        if abs(listing.num_samples / listed_rate - seconds) > (0.0 if listing.is_exact else slack):
            has = f"{count} samples" + (f" at {rate} Hz" if listed_rate != rate else "")
            listed = f"{listing.num_samples}" + (f" at {listed_rate} Hz" if listed_rate != rate else "")
            return f"it has {has}, but is listed with {listed}; correct the manifest, or scan again"
    if listing.offset is not None:
        return overshoot(listing.offset, listing.duration, seconds)
    if listing.duration is not None and abs(listing.duration - seconds) > slack:
        return (
            f"it lasts {seconds:.3f} s, but is listed with {listing.duration:g} s; "
            "a duration is in seconds, and a part of a file needs an offset"
        )
    return None


def overshoot(offset: float, duration: float | None, seconds: float) -> str | None:
    """The error message for a span outside a file of `seconds`, or None if it is within the tolerance."""
    stop = offset + (duration or 0)
    if (offset and offset >= seconds) or stop > seconds + TOLERANCE:
        return f"it lasts {seconds:.3f} s, but its span reaches {stop:g} s"
    return None


def overshoots(
    offset: NDArray[Any], duration: NDArray[Any], seconds: NDArray[Any], among: NDArray[np.bool_]
) -> dict[int, str | None]:
    """The `overshoot` of each row that is marked in `among`, and whose span lies outside its file."""
    is_outside = (offset >= seconds) | (offset + duration > seconds + TOLERANCE)
    rows = np.flatnonzero(is_outside & among).tolist()
    return {row: overshoot(offset.item(row), duration.item(row), seconds.item(row)) for row in rows}


def channel_fault(channel: int | None, channels: int) -> str | None:
    """The error message if a file lacks a row's channel. A mono file passes: it may be that channel, extracted."""
    if channel is None or channels <= 1 or 0 <= channel < channels:
        return None
    return (
        f"it has {channels} channels, counted from 0, but its row's channel is {channel}; "
        "if that column means something else, give it another name with rename={'channel': 'channel_id'}"
    )


def counted_rate(num_samples: int, file: AudioFacts) -> int:
    """The sample rate at which a manifest counted a file's samples, when it lists no rate."""
    if file.codec != "opus":
        return file.sample_rate
    return min(_OPUS_RATES, key=lambda rate: abs(num_samples / rate - file.num_samples / file.sample_rate))


def played_length(num_samples: int, sample_rate: int, speed: float) -> int:
    """How many samples a file has when it is played `speed` times as fast."""
    return resampled_length(num_samples, played_rate(sample_rate, speed), sample_rate)


def played_rate(sample_rate: int, speed: float) -> int:
    """The rate to resample from in order to play a file `speed` times as fast."""
    return max(round(sample_rate * speed), 1)


def channel_column(table: Table) -> pa.Array | None:
    """The column that picks each row's channel. One of another type than integers is only a label."""
    column = table.array("channel")
    return column if column is not None and pa.types.is_integer(column.type) else None


def as_channels(column: pa.Array) -> pa.Array:
    """Whole floats as integers: pandas holds, and writes, a column of integers with gaps that way."""
    if not pa.types.is_floating(column.type):
        return column
    values = to_floats(column.cast(pa.float64()))
    known = values[~np.isnan(values)]
    is_whole = ((known == np.floor(known)) & (abs(known) < 2**53)).all()
    return nullable(values).cast(pa.int64()) if is_whole else column


def channel_reader(table: Table) -> Callable[[int], int | None]:
    """A function from a row to the channel that it picks, or None."""
    return table.reader("channel") if channel_column(table) is not None else lambda _: None


def channel_counts(table: Table, default: int) -> NDArray[Any]:
    """The number of channels that each row has once it has picked its own; `default` where that is not known."""
    counts, column = table.numbers("channels", default), channel_column(table)
    return counts if column is None else np.where(is_valid(column), np.minimum(counts, 1), counts)


def lacks_channel(table: Table) -> NDArray[np.bool_]:
    """Which rows are known to pick a channel that their file does not have."""
    if channel_column(table) is None:
        return np.zeros(len(table), bool)
    channel, channels = table.numbers("channel", 0), table.numbers("channels", 0)
    return np.asarray((channels > 1) & ((channel < 0) | (channel >= channels)))


def audio_faults(listed: Table, facts: Mapping[str, pa.Array]) -> dict[int, str]:
    """The `disagreement` of each row that has one. `facts` are the probed columns, with a value for each row."""
    if "num_samples" not in facts:
        return {}
    count, rate = (to_floats(facts[name]) for name in ("num_samples", "sample_rate"))
    offset, duration = listed.numbers("offset", np.nan), listed.numbers("duration", np.nan)
    seconds = count / rate
    # Arrays pick the suspects, and loading's own rule judges them.
    suspect = abs(listed.numbers("num_samples", np.nan) - count) > 0
    suspect |= abs(listed.numbers("sample_rate", np.nan) - rate) > 0
    suspect |= np.where(np.isnan(offset), abs(duration - seconds), offset + duration - seconds) > TOLERANCE / 2
    suspect |= (offset >= seconds) | (count == 0) | (listed.numbers(SPEED, 1.0) != 1)
    if channel_column(listed) is not None:
        suspect |= listed.numbers("channel", 0) != 0
    listing = listings(listed)
    readers = [cell_reader(facts[name]) for name in ("num_samples", "sample_rate", "channels", "audio_codec")]
    rows = np.flatnonzero(suspect & ~np.isnan(count)).tolist()
    causes = ((row, disagreement(listing(row), AudioFacts(*(read(row) for read in readers)))) for row in rows)
    return {row: cause for row, cause in causes if cause}


def played_facts(listed: Table, facts: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Probed columns of audio, with the lengths that the files have at their rows' speeds."""
    if listed.array(SPEED) is None or "num_samples" not in facts:
        return dict(facts)
    known = facts["num_samples"].is_valid()
    count, rate = (to_numbers(facts[name].fill_null(1)) for name in ("num_samples", "sample_rate"))
    played_rates = np.nan_to_num(np.rint(rate * listed.numbers(SPEED, 1.0))).clip(1, 1 << 32).astype(np.int64)
    played = resampled_length(count, played_rates, rate)
    lengths = {"num_samples": played, "file_duration": played / rate}
    return {**facts, **{name: pc.if_else(known, from_numbers(values), None) for name, values in lengths.items()}}


def with_errors(stored: pa.Table, causes: Mapping[int, str | None]) -> pa.Table:
    """A table in which these rows have these errors. The other rows keep theirs."""
    if not causes:
        return stored
    rows = from_numbers(np.fromiter(causes, np.int64, len(causes)))
    places = pc.index_in(from_numbers(np.arange(len(stored))), rows)
    errors = from_values(list(causes.values())).cast(pa.string()).take(places)
    if "error" in stored.column_names:
        errors = pc.coalesce(errors, flat(stored["error"]).cast(pa.string()))
    return with_column(stored, "error", errors)

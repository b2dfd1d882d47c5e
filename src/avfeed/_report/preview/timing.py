"""Where in its file a row lies, how fast it plays, and what is heard with it."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._ops.waveform import crop_start
from avfeed._report.preview.batches import Row
from avfeed._report.preview.media import Sound
from avfeed._report.preview.shapes import Seen
from avfeed.recipes._audio_text import AudioText
from avfeed.recipes._clips import Clips
from avfeed.recipes._codec_tts import CodecTTS
from avfeed.recipes._frames import Frames
from avfeed.recipes._lipsync import LipSync
from avfeed.recipes._waveform import Waveform

_SPEECH_RATE = 16000
_BROWSING_FPS = 6.0  # for frames that have no rate


@dataclass(frozen=True)
class Playback:
    fps: float
    sound: Sound | None
    notes: tuple[str, ...]  # what was assumed, or is not from the batch


def number(row: Row, *names: str) -> float | None:
    """The first of these values that the row has as one finite number."""
    for name in names:
        if isinstance(value := row.values.get(name), Real) and np.isfinite(float(value)):
            return float(value)
    return None


def used_samples(row: Row, width: int) -> int:
    """How much of a waveform is not padding."""
    mask = row.values.get("padding_mask")
    if isinstance(mask, np.ndarray) and mask.shape == (width,) and mask.dtype == bool:
        return width - int(mask[::-1].argmin()) if not mask.all() else 0
    length = number(row, "lengths", "length", "num_samples")
    return int(length) if length is not None and 0 <= length <= width else width


def position(recipe: Any, row: Row) -> str:
    """The stretch of its file that the row holds or, where that is not known, the item's own."""
    if (item := row.loaded.item) is None:
        return ""
    offset, whole = item.get("source_offset", item.get("offset", 0.0)), float(item.catalog.seconds()[item.index])
    indices = row.values.get("frame_indices")
    if isinstance(recipe, Frames) and isinstance(indices, np.ndarray) and indices.size:
        count = number(row, "num_frames")
        part = "a stretch of " if count == recipe.max_frames else ""
        text = f"frames {indices.min()} to {indices.max()}" + (f" of {part}{count:,.0f}" if count else "")
        return text + (f", counted from {offset:,.2f} s" if offset else "")
    start, seconds = (stretch := _stretch(recipe, row)) or (0.0, whole)
    if np.isnan(seconds):
        return ""
    text = f"{offset + start:,.2f} to {offset + start + seconds:,.2f} s"
    return text if stretch or isinstance(recipe, CodecTTS) else f"within {text}"


def _stretch(recipe: Any, row: Row) -> tuple[float, float] | None:
    """The start and the length, in seconds of the item."""
    if isinstance(recipe, LipSync) and (frame := number(row, "start_frame")) is not None:
        return frame / float(recipe.fps), recipe.num_frames / float(recipe.fps)
    if isinstance(recipe, Clips) and (start := number(row, "start_seconds")) is not None:
        return start, float(recipe.seconds)
    if isinstance(recipe, Waveform | AudioText) and (length := number(row, "lengths")) and (item := row.loaded.item):
        rate = recipe._reader.sample_rate
        count = int(item.catalog.spans(rate)[1][item.index])
        kept = min(int(length), count)
        return (0 if isinstance(recipe, AudioText) else crop_start(row.key, count, kept)) / rate, kept / rate
    return None


def playback(recipe: Any, row: Row, clip: Seen | None, wave: Seen | None) -> Playback:
    notes: list[str] = []
    sound, rate_known = None, False
    if wave is not None:
        used = used_samples(row, wave.value.shape[1])
        rate = _sample_rate(recipe, row, wave.value[0, :used])
        if not (rate_known := rate is not None):
            notes.append(f"Played at {_SPEECH_RATE:,} Hz, a guess: add a sample_rate key to say otherwise.")
        sound = Sound(wave.value[:, :used].mean(axis=0, dtype=np.float32), rate or _SPEECH_RATE) if used else None
    elif clip is not None and isinstance(recipe, LipSync) and recipe.audio:
        sound = _mel_sound(recipe, row, notes)
    fps = _rate(recipe, row, "fps")
    if clip is not None and fps is None:
        if sound is not None and rate_known:
            fps = len(clip.value) * sound.rate / len(sound.samples)
            notes.append("The frames are spread over the sound: add an fps key to say otherwise.")
        else:
            fps = _own_fps(recipe, row)
            notes.append(f"Played at {fps:.4g} fps.")
    return Playback(min(max(fps or _BROWSING_FPS, 0.05), 1000), sound, tuple(notes))


def _rate(recipe: Any, row: Row, name: str) -> float | None:
    value: Any = number(row, name) or getattr(recipe, name, None)
    return float(value) if isinstance(value, Real) and 0 < float(value) < 1e6 else None


def _sample_rate(recipe: Any, row: Row, samples: Any) -> int | None:
    """The stated rate; or else the file's, if these are as many samples as the file has."""
    if isinstance(recipe, AudioText):
        return recipe._reader.sample_rate
    if (stated := _rate(recipe, row, "sample_rate")) and stated >= 1000:
        return round(stated)
    if (item := row.loaded.item) is not None and item.get("sample_rate"):
        count = int(item.catalog.spans()[1][item.index])
        if 0 < count <= len(samples) and not samples[count:].any() and samples[int(count * 0.9) : count].any():
            return int(item["sample_rate"])
    return None


def _own_fps(recipe: Any, row: Row) -> float:
    item = row.loaded.item
    fps = item.get("fps") if item is not None else None
    if not isinstance(fps, Real) or not float(fps) > 0 or getattr(recipe, "sampling", "consecutive") != "consecutive":
        return _BROWSING_FPS
    return float(fps) / (recipe.stride if isinstance(recipe, Frames) else 1)


def _mel_sound(recipe: LipSync, row: Row, notes: list[str]) -> Sound | None:
    """A lip-sync batch has no waveform, so read the stretch that its mel was made of."""
    frame, item, fps = number(row, "mel_start_frame", "start_frame"), row.loaded.item, float(recipe.fps)
    if frame is None or item is None:
        notes.append("No sound: without start_frame, the mel's place in the file is not known.")
        return None
    try:
        with item.open_video() as video:
            return Sound(video.audio(frame / fps, (frame + recipe.num_frames) / fps, _SPEECH_RATE), _SPEECH_RATE)
    except MediaError as error:
        notes.append(f"No sound: {error.cause}")
        return None

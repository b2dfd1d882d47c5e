"""Detects silence, clipping, NaN and frozen video in decoded media.

Each meter takes its input in chunks, and keeps only a few numbers.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Finding = tuple[str, str]  # a problem's name, and the details

_BLOCKS_A_SECOND = 20
_QUIET = 2e-3  # from trough to crest: -60 dB of full scale
_LONG_SILENCE = 10.0
_CLIPPED_SHARE = 1e-3
THUMBNAIL = 16, 16  # Cells this large average out the noise that each key frame brings.
_STILL = 5  # levels by which a cell's brightness may still move
_LONG_FREEZE = 2.0


class AudioMeter:
    """Detects silence, clipping and NaN. Every chunk but the last must be a multiple of `block` samples long."""

    def __init__(self, sample_rate: int, bits: int | None) -> None:
        self.block = max(sample_rate // _BLOCKS_A_SECOND, 1)
        self._rate, self._full = sample_rate, min(0.999, 1 - 2.0 ** (1 - (bits or 16)))
        self._done = self._values = self._clipped = self._invalid = self._first_invalid = 0
        self._quiet_since = 0
        self._longest = 0, 0  # the length and the start of a silence

    def add(self, samples: NDArray[np.float32]) -> None:
        """Take the next samples, [C, N]."""
        starts, count = np.arange(0, samples.shape[1], self.block), samples.shape[1]
        highs, lows = np.maximum.reduceat(samples, starts, 1), np.minimum.reduceat(samples, starts, 1)
        if not (np.isfinite(highs).all() and np.isfinite(lows).all()):
            invalid = ~np.isfinite(samples)
            self._first_invalid = self._first_invalid if self._invalid else self._done + int(invalid.any(0).argmax())
            self._invalid += int(invalid.sum())
        elif max(highs.max(), -lows.min()) >= self._full:
            # A peak may touch full scale; one that was cut flat stays there.
            for over in samples >= self._full, samples <= -self._full:
                self._clipped += int(np.count_nonzero(over[:, 1:] & over[:, :-1]))
        loud = self._done + starts[(highs > lows + _QUIET).any(0)]
        self._done, self._values = self._done + count, self._values + samples.size
        begins = np.append(self._quiet_since, loud + self.block)
        lengths = np.append(loud, self._done) - begins
        if lengths.max() > self._longest[0]:
            self._longest = int(lengths.max()), int(begins[lengths.argmax()])
        self._quiet_since = int(begins[-1])

    def findings(self) -> Iterator[Finding]:
        (length, start), total = (value / self._rate for value in self._longest), self._done / self._rate
        if self._invalid:
            yield "nan", f"{self._invalid:,} of its samples, the first at {self._first_invalid / self._rate:.2f} s"
        elif length == total > 0:
            yield "silence", "it is silent throughout"
        elif length >= min(max(total / 2, 1), _LONG_SILENCE):
            yield "silence", f"it is silent from {start:.2f} s to {start + length:.2f} s of {total:.2f} s"
        if self._clipped > _CLIPPED_SHARE * self._values:
            yield "clipping", f"{self._clipped / self._values:.1%} of its samples are stuck at full scale"


class FreezeMeter:
    """Detects frozen video. A frame is compared with the first frame of its run, so a slow drift counts as motion."""

    def __init__(self) -> None:
        self._anchor: NDArray[np.float64] | None = None
        self._since, self._frames, self._runs = 0.0, 0, 0
        self._longest = 0.0, 0.0

    def add(self, thumbnail: NDArray[np.uint8], seconds: float) -> None:
        """Take the next frame, as [3, *THUMBNAIL], and the time at which it shows."""
        self._frames, grey = self._frames + 1, thumbnail.mean(0)
        if self._anchor is None or np.abs(grey - self._anchor).max() > _STILL:
            self._end_run(seconds)
            self._anchor, self._since, self._runs = grey, seconds, self._runs + 1

    def findings(self, end: float) -> Iterator[Finding]:
        self._end_run(end)
        length, start = self._longest
        if self._runs == 1 and (self._frames > 1 or length >= _LONG_FREEZE):
            yield "frozen", "all of its frames are the same"
        elif length >= _LONG_FREEZE:
            yield "frozen", f"it is frozen from {start:.2f} s to {start + length:.2f} s of {end:.2f} s"

    def _end_run(self, seconds: float) -> None:
        if seconds - self._since > self._longest[0]:
            self._longest = round(seconds - self._since, 6), self._since

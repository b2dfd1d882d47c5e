"""Makes and recognises the sound of the awkward corpus, in which every excerpt tells its own time.

The sound is 40 sines whose pitch drifts slowly. Sine k has a frequency of 220 + 55 (k + a) Hz at time 0, a phase that
grows by a further (b - 1/2) t^2 turns, and c turns at the start; a, b and c are the first three little-endian 32-bit
words of the SHA-256 of the byte k, over 2^32. Together they have an RMS of 0.15.
"""

import functools
import hashlib
import struct
from typing import NamedTuple

import numpy as np
import soxr

_SEARCH_RATE = 16000
_EARLIEST, _SEARCHED = -1.0, 2**18
_A, _B, _C = np.array([struct.unpack_from("<3I", hashlib.sha256(bytes([k])).digest()) for k in range(40)]).T / 2.0**32


class SoundMark(NamedTuple):
    time: float  # of the excerpt's first sample
    match: float  # from 0.9 up, the excerpt is the marked sound and `time` can be trusted
    gain: float


def marked_sound(start, count, rate):
    """`count` float64 samples from mark time `start`."""
    t = start + np.arange(count) / rate
    pitches = 220 + 55 * (np.arange(40) + _A)
    sines = (np.sin(2 * np.pi * np.polyval([b - 0.5, f, c], t)) for f, b, c in zip(pitches, _B, _C, strict=True))
    return sum(sines) * 0.15 / np.sqrt(20)


@functools.cache
def _searched():
    return marked_sound(_EARLIEST, _SEARCHED, _SEARCH_RATE)


def locate(excerpt, rate, near=None):
    """Find a mono excerpt of 50 ms to 1 s among mark times 0 to 14 s; or, far faster, within 0.1 s of `near`."""
    piece = soxr.resample(np.asarray(excerpt, np.float64), rate, _SEARCH_RATE)
    loudness = np.linalg.norm(piece)
    if loudness < 1e-6:
        return SoundMark(np.nan, 0.0, 0.0)
    skipped = 0 if near is None else round((near - 0.1 - _EARLIEST) * _SEARCH_RATE)
    stretch = _searched() if near is None else _searched()[skipped : skipped + len(piece) + _SEARCH_RATE // 5]
    size, places = 1 << (len(stretch) - 1).bit_length(), len(stretch) - len(piece) + 1
    overlap = np.fft.irfft(np.fft.rfft(stretch, size) * np.conj(np.fft.rfft(piece, size)))[:places]
    squares = np.cumsum(np.append(0.0, stretch * stretch))
    norms = np.sqrt(squares[len(piece) :] - squares[:places])
    best = np.argmax(overlap / norms)
    time = _EARLIEST + (skipped + best) / _SEARCH_RATE
    return SoundMark(float(time), float(overlap[best] / norms[best] / loudness), float(loudness / norms[best]))


def assert_marked(excerpt, rate, time, *, tolerance=0.002, gain=(0.8, 1.25)):
    """Assert that a mono excerpt is the marked sound from mark time `time`, at a level within `gain`."""
    found = locate(excerpt, rate, near=time)
    if found.match < 0.9 or abs(found.time - time) > tolerance or not gain[0] <= found.gain <= gain[1]:
        raise AssertionError(f"expected the sound of {time:.4f} s, found {locate(excerpt, rate)}")


def assert_soundtrack(samples, rate, start, expected):
    """Assert that mono `samples` from video time `start` are right by a video's `audio` entry in expected.json."""
    times = start + np.arange(len(samples)) / rate
    silent = np.ones(len(samples), bool)
    for begin, end in expected["spans"] if expected else ():
        # Codecs smear an edge by up to 70 ms, but for the start of a file.
        silent &= (times < begin - 0.07) | (times > end + 0.07)
        heard = np.flatnonzero((times >= begin + 0.07 * (begin > 0)) & (times < end - 0.07))
        for at in {*heard[:: rate // 2], *heard[-(rate // 10) :][:1]}:
            if (count := min(rate // 10, heard[-1] + 1 - at)) >= rate // 20:
                mark = expected["mark_at_zero"] + times[at]
                assert_marked(
                    samples[at : at + count], rate, mark, tolerance=expected["tolerance"], gain=expected["gain"]
                )
    assert np.abs(samples[silent]).max(initial=0) < 0.01, "expected silence"

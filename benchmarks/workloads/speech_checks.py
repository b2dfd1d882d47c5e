"""Holds a speech batch against the plain steps. A contender's random draws are worked out from what it gives."""

from dataclasses import dataclass

import numpy as np

from benchmarks.harness import Run, same
from benchmarks.harness.speech_corpora import beside, listed
from benchmarks.plain import speech_steps as plain
from benchmarks.plain.speech_steps import Job

FEATURES = {"fbank": (plain.fbank, 5e-3), "mel": (plain.mel, 1e-2)}


@dataclass(frozen=True)
class Likeness:
    """How near lossy or resampled sound must come to that of PyAV and soxr."""

    decibels: float  # signal to error
    hertz: float = np.inf  # compare below this, since resamplers differ near the top of the band
    delays: tuple[float, ...] = (0,)  # in samples; the best counts


def check(job: Job, likeness: Likeness, run: Run, batch: dict, *, masks_padding: bool = False) -> None:
    """`batch` has `index`, `values` and `values_lengths`. If augmented, `waves()` gives the samples of each row."""
    paths, _ = listed(run.data)
    values, lengths = np.asarray(batch["values"]), np.asarray(batch["values_lengths"])
    waves, effects = batch["waves"]() if job.augment else None, []
    for number, (index, padded, length) in enumerate(zip(batch["index"], values, lengths, strict=True)):
        row, padding = np.split(padded, [length], axis=0 if job.features else -1)
        right = np.isclose(padding, plain.PADDING[job.features])
        assert right.all() or (masks_padding and np.isfinite(padding).all()), "the padding is wrong"
        if job.augment:
            wave = waves[number]
            effects.append(_check_effects(wave, paths[index], job, likeness, run))
            effects[-1] += _check_spec_augment(row, plain.fbank(wave))
            continue
        wave = plain.decode(paths[index], job)
        if job.features:
            extract, tolerance = FEATURES[job.features]
            same(job.features, row, extract(wave), tolerance)
        elif job.encoding.codec:
            # An AAC file ends with a whole frame, which some cut to the length in the header.
            same("length", length, len(wave), 400 if job.encoding.name == "aac" else 1)
            _require_alike("samples", row, wave, likeness)
        else:
            same("samples", row, wave)
    if job.augment and len(effects) >= 16:
        for name, done in zip(("reverb", "noise", "masks", "a warp"), np.any(effects, axis=0), strict=True):
            assert done, f"none of {len(effects)} rows has {name}"


def _check_effects(wave: np.ndarray, path: str, job: Job, likeness: Likeness, run: Run) -> tuple[bool, bool]:
    """The clip at one of the speeds, perhaps in one of the rooms, perhaps with a noise. Return which of the two."""
    import soundfile
    from scipy.signal import correlate

    paths, seconds = listed(run.data)
    speed = min(plain.SPEEDS, key=lambda speed: abs(seconds[paths.index(path)] * job.rate / speed - len(wave)))
    dry = plain.decode(path, job, speed)
    same("length", len(wave), len(dry), 2)
    size = len(dry) - job.rate // 10  # lhotse leaves the last 50 ms without noise
    wet = [plain.reverberate(dry, soundfile.read(room)[0]) for room in beside(run.data, "rooms")]
    wholes = np.array([dry, *wet])
    wave, choices = wave[:size], wholes[:, :size]
    room = int(np.linalg.norm(choices - wave, axis=1).argmin())
    clean, rest = choices[room], wave - choices[room]
    if _decibels(wave, clean, likeness) >= likeness.decibels:
        return room > 0, False
    stretches = []
    for file in beside(run.data, "noises"):
        looped = np.tile(soundfile.read(file)[0], 2)
        # Differences whiten the noise, so that the peak is sharp.
        start = correlate(np.diff(looped), np.diff(rest), "valid").argmax()
        stretch = np.resize(np.roll(looped, -start), len(dry))
        stretches.append(stretch / np.linalg.norm(stretch[:size]))
    noise = max(stretches, key=lambda stretch: rest.dot(stretch[:size]))
    noise *= rest.dot(noise[:size])
    _require_alike("augmented samples", wave, clean + noise[:size], likeness)
    snr = 20 * np.log10(np.linalg.norm(wholes[room]) / np.linalg.norm(noise))  # It is defined on the whole clip.
    same("SNR", snr, np.mean(plain.SNR), np.ptp(plain.SNR) / 2 + 0.5)
    return room > 0, True


def _check_spec_augment(got: np.ndarray, clean: np.ndarray) -> tuple[bool, bool]:
    """Outside the masks, a frame must be a blend of neighbouring frames of `clean`. Return if masked, and if warped."""
    assert got.shape == clean.shape and np.isfinite(got).all(), f"fbank of {got.shape}, expected finite {clean.shape}"
    frames, bins = np.ptp(got, axis=1) > 0, np.ptp(got, axis=0) > 0
    assert frames.mean() > 0.75 and bins.sum() >= 80 - 2 * 27, "the masks are too large"
    places, got, clean = np.flatnonzero(frames), got[frames][:, bins], clean[:, bins]
    distances = (clean**2).sum(axis=1) - 2 * got @ clean.T
    distances[np.abs(places[:, None] - np.arange(len(clean))) > plain.WARP + 1] = np.inf
    nearest = distances.argmin(axis=1)
    neighbours = clean.take(nearest[:, None] + np.arange(-2, 3), axis=0, mode="clip").transpose(0, 2, 1)
    weights = np.linalg.pinv(neighbours) @ got[..., None]
    errors = np.abs((neighbours @ weights)[..., 0] - got).max(axis=1) + np.abs(weights.sum(axis=(1, 2)) - 1)
    # In steady sound the nearest frame is now and then not the one that was blended.
    same("fbank outside the masks", np.quantile(errors, 0.9), 0, FEATURES["fbank"][1])
    return not (frames.all() and bins.all()), bool((nearest != places).mean() > 0.5)


def _require_alike(what: str, got: np.ndarray, want: np.ndarray, likeness: Likeness) -> None:
    decibels = _decibels(got, want, likeness)
    assert decibels >= likeness.decibels, f"{what}: {decibels:.0f} dB from the reference, not {likeness.decibels}"


def _decibels(got: np.ndarray, want: np.ndarray, likeness: Likeness) -> float:
    """Signal to error, of two clips at 16 kHz."""
    size = min(len(got), len(want))
    padded = 1 << size.bit_length()
    hertz = np.fft.rfftfreq(padded, 1 / 16000)
    band = hertz <= likeness.hertz
    got, want = (np.fft.rfft(wave[:size], padded)[band] for wave in (got, want))
    turns = -2j * np.pi * hertz[band] / 16000
    error = min(np.linalg.norm(got - want * np.exp(turns * delay)) for delay in likeness.delays)
    return 20 * np.log10(np.linalg.norm(want) / (error + 1e-12))

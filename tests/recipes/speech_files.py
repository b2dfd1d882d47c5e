"""Small corpora of sound, and the plain way to read them, for the tests of the audio recipes."""

import json

import numpy as np
import soundfile

import avfeed

RATE = 16000


def noise(count, seed=0, channels=1):
    """int16 noise around an offset, so that a crop tells where it was cut and the mean matters."""
    samples = np.random.default_rng([seed, count]).integers(-3000, 5000, (count, channels), dtype=np.int16)
    return samples[:, 0] if channels == 1 else samples


def write_clips(folder, counts, suffixes=(".wav", ".flac")):
    """Write clips and a fairseq `train.tsv`, and give each clip's samples as float64."""
    folder.mkdir(exist_ok=True)
    names = [f"{number:03}{suffixes[number % len(suffixes)]}" for number in range(len(counts))]
    for number, (name, count) in enumerate(zip(names, counts, strict=True)):
        soundfile.write(folder / name, noise(count, number), RATE, "PCM_16")
    rows = "".join(f"{name}\t{count}\n" for name, count in zip(names, counts, strict=True))
    (folder / "train.tsv").write_text(f"{folder}\n{rows}")
    return [noise(count, number) / 32768 for number, count in enumerate(counts)]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def normalised(wave):
    return (wave - wave.mean()) / np.sqrt(wave.var() + 1e-5)


def crop_start(crop, wave, tolerance=1e-6):
    """Where `crop` lies in `wave`; it must."""
    windows = np.lib.stride_tricks.sliding_window_view(wave, len(crop))
    start = int(np.abs(windows[:, :16] - crop[:16]).sum(axis=1).argmin())
    assert np.abs(windows[start] - crop).max() <= tolerance
    return start


def epoch(source, recipe, **options):
    with avfeed.Loader(source, recipe, **{"workers": 0, "shuffle": False, **options}) as loader:
        return list(loader)


def assert_same_batches(got, wanted):
    """The same keys, types and bytes."""
    assert len(got) == len(wanted) > 0
    for one, other in zip(got, wanted, strict=True):
        assert one.keys() == other.keys()
        for name in one:
            a, b = np.asarray(one[name]), np.asarray(other[name])
            assert (name, a.dtype, a.shape) == (name, b.dtype, b.shape)
            assert a.tobytes() == b.tobytes(), name

"""Small corpora in which every sample, frame and array entry says where it lies."""

import json

import numpy as np
import soundfile
from PIL import Image

import avfeed
from tests.support.picture_marks import draw_picture

RATE = 8000


def ramp(count, first=1):
    """Sample k is `first + k` in 16-bit steps."""
    return np.arange(first, first + count, dtype=np.int16)


def steps_of(samples):
    return np.rint(np.asarray(samples) * 32768).astype(np.int64)


def write_ramp(path, count, first=1, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, ramp(count, first), rate)
    return path


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_pairs(folder, counts=(8000, 12000, 16000, 9600)):
    """Ramps; in `clean`, the same from 10,001 on; beside each, a `.npy` whose entry k at 50 a second is (k, -k)."""
    rows = []
    for number, count in enumerate(counts):
        write_ramp(folder / f"noisy/{number}.wav", count)
        write_ramp(folder / f"clean/{number}.flac", count, 10_001)
        units = np.arange(count * 50 // RATE)
        np.save(folder / f"noisy/{number}.npy", np.stack([units, -units], 1).astype(np.int16))
        files = {"path": f"noisy/{number}.wav", "clean": f"clean/{number}.flac"}
        rows.append({**files, "text": "ab" * (number + 1), "speaker": number, "km": units.tolist()})
    return write_manifest(folder / "train.jsonl", rows)


def write_frame_folder(folder, count, first_mark=0):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(draw_picture(first_mark + number, 96, 64)).save(folder / f"{number:03d}.png")
    return folder


def load(source, recipe, **options):
    """One batch of all usable items, in order."""
    options = {"workers": 0, "shuffle": False, **options}
    if "max_tokens" not in options and "batch_size" not in options:
        options["batch_size"] = len(avfeed.Loader(source, recipe, **options))
    with avfeed.Loader(source, recipe, **options) as loader:
        return next(iter(loader))


def epochs(source, recipe, count=20, **options):
    """A batch for each of `count` epochs, so that rows get many draws."""
    with avfeed.Loader(source, recipe, **{"workers": 0, **options}) as loader:
        return [batch for _ in range(count) for batch in loader]


def left_out(source, recipe):
    return avfeed.Loader(source, recipe, workers=0).stats.left_out

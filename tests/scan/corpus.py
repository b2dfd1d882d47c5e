"""Small recordings whose every sample says where it stands, and ways to look at a catalog."""

import json

import numpy as np
import soundfile
from PIL import Image

from tests.support.picture_marks import draw_picture

RATE = 16000
LENGTHS = {"a.wav": 8000, "b.wav": 20000, "sub/c.flac": 32000}


def ramp(length):
    return (np.arange(length) % 30000).astype(np.int16)


def write_ramp(path, length, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, ramp(length), rate)
    return path


def write_recordings(folder):
    for name, length in LENGTHS.items():
        write_ramp(folder / name, length)
    return folder


def write_frames(folder, count, first_mark=0):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(draw_picture(first_mark + number, 96, 64)).save(folder / f"{number:03}.png")
    return folder


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def json_lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def names(catalog, folder):
    return [path.removeprefix(f"{folder}/") for path in column(catalog, "path")]


def column(catalog, name):
    return catalog.table[name].to_pylist()


def samples(item, **options):
    return np.rint(item.read_audio(**options).samples[0] * 32768).astype(np.int16)

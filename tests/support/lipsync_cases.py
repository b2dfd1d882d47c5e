"""LatentSync's reference outputs, and ways to hold samples against them."""

import json
import platform

import numpy as np

import avfeed
from tests.support import REFERENCE

FOLDER = REFERENCE / "lipsync"
INPUTS = FOLDER / "inputs"
INDEX = json.loads((FOLDER / "cases.json").read_text())
CASES = {case["id"]: case for case in INDEX["cases"]}


def expected_of(case):
    with np.load(FOLDER / case["expected"]) as arrays:
        return dict(arrays)


def assert_pixels(case, got, expected):
    """Both run from -1 to 1."""
    tolerance = case["tolerance"] if platform.machine() == "x86_64" else INDEX["tolerance_other_cpu"]
    assert got.shape == expected.shape
    levels = np.abs(np.asarray(got) - expected) * 127.5
    assert levels.max() <= tolerance["pixel_levels_max"] + 1e-3
    assert levels.mean() <= tolerance["pixel_levels_mean"]


def assert_mel(case, got, expected):
    assert got.shape == expected.shape
    errors = np.abs(np.asarray(got) - expected)
    assert errors.max() <= case["tolerance"]["mel_max"]
    assert errors.mean() <= case["tolerance"]["mel_mean"]


def find_window(window, frames):
    """Where in `frames` (levels) a window of floats fits best."""
    count, levels = len(window), (np.asarray(window) + 1) * 127.5
    return int(np.argmin([np.abs(frames[i : i + count] - levels).sum() for i in range(len(frames) - count + 1)]))


def load(source, recipe, *, epochs=1, **options):
    """All batches of some epochs, joined."""
    with avfeed.Loader(source, recipe, **{"batch_size": recipe.samples_per_item, "workers": 0, **options}) as loader:
        batches = [batch for _ in range(epochs) for batch in loader]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

"""The reference cases of frame folders, and small trees of pictures."""

import json
import zipfile

import numpy as np
from PIL import Image

import avfeed
from tests.support import REFERENCE

ROOT = REFERENCE / "frames"
REFERENCES = json.loads((ROOT / "cases.json").read_text())
CASES = {case["id"]: case for case in REFERENCES["cases"]}


def load_case(name):
    """A case, its dataset's path, its expected values, and all the frames of that dataset."""
    case = CASES[name]
    dataset = REFERENCES["datasets"][case["dataset"]]
    return (
        case,
        ROOT / dataset["path"],
        dict(np.load(ROOT / case["expected"])),
        np.load(ROOT / dataset["pixels"])["frames"],
    )


def assert_same_distribution(values, counts):
    """Hold whole numbers against the reference's histogram: within 5.5 standard deviations in each bin."""
    ours = np.bincount(values, minlength=len(counts))
    assert len(ours) == len(counts) and not ours[counts == 0].any()
    n, p = len(values), counts / counts.sum()
    assert (np.abs(ours - n * p) <= 5.5 * np.sqrt(n * p * (1 - p) * (1 + n / counts.sum())) + 3).all()


def assert_same_times(times, expected, prefix):
    times = np.floor(np.asarray(times) + 1e-9).astype(int)
    assert (np.diff(times) > 0).all()
    assert_same_distribution(times[:, 0], expected[f"{prefix}_first"])
    assert_same_distribution(times[:, -1] - times[:, 0], expected[f"{prefix}_span"])
    assert_same_distribution(times[:, min(1, times.shape[1] - 1)] - times[:, 0], expected[f"{prefix}_second_gap"])


def write_tree(root, lengths, labels=None, size=(6, 4)):
    """A folder for each name in `lengths`. A frame's red is its video's number, green its own, blue its column."""
    for number, (name, length) in enumerate(lengths.items()):
        (root / name).mkdir(parents=True)
        for frame in range(length):
            pixels = np.zeros((size[1], size[0], 3), np.uint8)
            pixels[..., 0], pixels[..., 1], pixels[..., 2] = number, frame, np.arange(size[0])
            Image.fromarray(pixels).save(root / name / f"{frame:03}.png")
    if labels is not None:
        (root / "dataset.json").write_text(json.dumps({"labels": labels}))
    return root


def zip_tree(root, path, top="", compression=zipfile.ZIP_STORED):
    """Zip a tree's files under the prefix `top`, with no entries for folders."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for file in sorted(root.rglob("*"), reverse=True):
            if file.is_file():
                archive.write(file, f"{top}{file.relative_to(root)}")
    return path


def epoch(source, recipe, **options):
    """A whole epoch, unshuffled, as one batch."""
    options = {"batch_size": 1000, "shuffle": False, "workers": 0, "on_error": "raise", **options}
    with avfeed.Loader(source, recipe, **options) as loader:
        (batch,) = loader
    return batch

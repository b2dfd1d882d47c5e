"""Steps on pictures: shrinking large JPEG frames, and `ColorJitter`."""

import random
from functools import partial
from itertools import islice, permutations
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Video
from benchmarks.harness import Contender, Corpora, Run, Workload, same
from benchmarks.video import footage
from benchmarks.workloads.frames import name_of

SIZE, CLIP, BATCH = 224, 16, 4
# Fixed factors let the check know the result up to the order of the four adjustments.
BRIGHTNESS, CONTRAST, SATURATION, HUE = 0.9, 0.8, 0.7, 0.05


def write_frames(size: tuple[int, int], corpora: Corpora) -> Path:
    def build(root: Path) -> None:
        sources = footage.scenes(corpora, "720p")
        clips = [[frame.to_image().resize(size) for frame in islice(footage.decode(path), CLIP)] for path in sources]
        for number in range(8 if corpora.quick else 48):
            (root / f"{number:04}").mkdir()
            for step, picture in enumerate(clips[number % len(clips)]):
                picture.save(root / name_of(number, step), quality=85)

    return corpora.once(f"scene-frames-{size[1]}", build)


def shrunk(path: Path, *, half: bool) -> Image.Image:
    picture = Image.open(path)
    if half:
        picture.draft("RGB", (640, 360))
    margin = (picture.width - picture.height) / 2
    return picture.resize((SIZE, SIZE), Image.Resampling.BICUBIC, (margin, 0, picture.width - margin, picture.height))


def turn_hue(picture: Image.Image) -> Image.Image:
    hue, saturation, value = picture.convert("HSV").split()
    turned = Image.fromarray(np.asarray(hue) + np.uint8(round(HUE * 255)))
    return Image.merge("HSV", (turned, saturation, value)).convert("RGB")


ADJUSTMENTS = (
    lambda picture: ImageEnhance.Brightness(picture).enhance(BRIGHTNESS),
    lambda picture: ImageEnhance.Contrast(picture).enhance(CONTRAST),
    lambda picture: ImageEnhance.Color(picture).enhance(SATURATION),
    turn_hue,
)


def jittered(path: Path, order=ADJUSTMENTS) -> Image.Image:
    picture = Image.open(path)
    for adjust in order:
        picture = adjust(picture)
    return picture


def with_pillow(load, run: Run):
    count, out = len(list(run.data.iterdir())), np.empty((BATCH, CLIP, 3, SIZE, SIZE), np.uint8)
    while True:
        index = random.sample(range(count), BATCH)
        for video, clip in zip(index, out, strict=True):
            for step in range(CLIP):
                clip[step] = np.asarray(load(run.data / name_of(video, step))).transpose(2, 0, 1)
        yield {"video": out, "index": index}


def ours(steps, run: Run):
    recipe = avfeed.Sample(avfeed.Window(frames=CLIP), video=Video(*steps))
    return avfeed.Loader(run.data, recipe, batch_size=BATCH, workers=run.workers)


def at_full_size(run: Run):
    return avfeed.Loader(run.data, avfeed.recipes.Frames(CLIP, size=SIZE), batch_size=BATCH, workers=run.workers)


def check(load, levels: float, run: Run, batch: dict) -> None:
    for video, clip in zip(batch["index"], batch["video"], strict=True):
        want = np.transpose([load(run.data / name_of(video, step)) for step in range(CLIP)], (0, 3, 1, 2))
        same("shape", clip.shape, want.shape)
        same("mean levels", np.abs(clip - want.astype(np.float32)).mean(), 0, levels)


def check_jitter(run: Run, batch: dict) -> None:
    """Pillow truncates after each adjustment, which alone makes it about a level darker."""
    for video, clip in zip(batch["index"], batch["video"], strict=True):
        path, got = run.data / name_of(video, CLIP - 1), clip[-1].transpose(1, 2, 0).astype(np.float32)
        errors = [np.abs(got - np.asarray(jittered(path, order))).mean() for order in permutations(ADJUSTMENTS)]
        same("mean levels", min(errors), 0, 2)


JITTER = T.ColorJitter(*((factor, factor) for factor in (BRIGHTNESS, CONTRAST, SATURATION, HUE)))
WORKLOADS = [
    Workload(
        name="large-jpeg",
        title="16 JPEG frames of 720p, shrunk to 224",
        note="Quality 85; the central square as uint8; batches of 4.",
        corpus=partial(write_frames, (1280, 720)),
        check=partial(check, partial(shrunk, half=False), 2),
        contenders=[
            Contender("Pillow", "plain", partial(with_pillow, partial(shrunk, half=False))),
            Contender("Pillow, decoding at half size", "peer", partial(with_pillow, partial(shrunk, half=True))),
            Contender("avfeed", "avfeed", partial(ours, [T.Resize(SIZE), T.CenterCrop(SIZE)])),
            Contender("avfeed's Frames, at full size", "avfeed", at_full_size),
        ],
        all_cores=False,
    ),
    Workload(
        name="color-jitter",
        title="16 JPEG frames of 224 with ColorJitter",
        note="Brightness, contrast, saturation and hue; decoding is included; batches of 4.",
        corpus=partial(write_frames, (SIZE, SIZE)),
        check=check_jitter,
        contenders=[
            Contender("Pillow", "plain", partial(with_pillow, jittered)),
            Contender("avfeed", "avfeed", partial(ours, [JITTER])),
            Contender("avfeed without the step", "limit", partial(ours, []), check=partial(check, Image.open, 1)),
        ],
        all_cores=False,
    ),
]

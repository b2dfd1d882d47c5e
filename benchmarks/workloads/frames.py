"""Sixteen consecutive 256x256 JPEG frames at quality 75, from folders and from a zip."""

import io
import random
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

import avfeed
from benchmarks.harness import Contender, Corpora, Run, Target, Workload, same, torch_loader

SIZE, CLIP, LENGTH, BATCH = 256, 16, 48, 4


def write_folders(corpora: Corpora) -> Path:
    def build(root: Path) -> None:
        sources = []
        for path in corpora.face_sources(SIZE):
            with avfeed.open_video(path) as video:
                pictures = video.frames(range(len(video))).transpose(0, 2, 3, 1)
            sources.append([encode(picture) for picture in pictures])
        rng = random.Random(0)
        for number in range(corpora.num_videos):
            source = sources[number % len(sources)]
            first = rng.randrange(len(source) - LENGTH + 1)
            (root / f"{number:04}").mkdir()
            for frame in range(LENGTH):
                (root / name_of(number, frame)).write_bytes(source[first + frame])

    return corpora.once("frames", build)


def write_zip(corpora: Corpora) -> Path:
    root = write_folders(corpora)

    def build(folder: Path) -> None:
        with zipfile.ZipFile(folder / "frames.zip", "w") as archive:
            for path in sorted(root.glob("*/*.jpg")):
                archive.write(path, path.relative_to(root.parent))

    return corpora.once("frames-zip", build) / "frames.zip"


def encode(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=75)
    return buffer.getvalue()


def name_of(video: int, frame: int) -> str:
    return f"{video:04}/{frame:06}.jpg"


def folders_of(run: Run) -> Path:
    return run.data if run.data.is_dir() else run.data.parent.with_name("frames")


def plain(run: Run):
    from benchmarks.plain.frames import PlainFrames

    return torch_loader(PlainFrames(run.data, CLIP), run, batch_size=BATCH, shuffle=True)


def drop_in(run: Run):
    from avfeed.compat.stylegan_v import VideoFramesFolderDataset

    dataset = VideoFramesFolderDataset(run.data, {"max_num_frames": 1024}, load_n_consecutive=CLIP)
    order = np.random.permutation(len(dataset)).reshape(-1, BATCH)
    for index, batch in zip(order, torch_loader(dataset, run, batch_sampler=order), strict=True):
        yield {"video": batch["image"], "frame_indices": batch["times"], "index": index}


def ours(run: Run, source: Path | None = None):
    return avfeed.Loader(source or run.data, avfeed.recipes.Frames(CLIP), batch_size=BATCH, workers=run.workers)


def decoding_alone(decode: Callable[[bytes, np.ndarray], object], run: Run) -> Iterator[dict]:
    """Decode files that are already in memory into one reused batch, leaving the channels last."""
    root = folders_of(run)
    files = [
        [(root / name_of(video, frame)).read_bytes() for frame in range(LENGTH)]
        for video in range(len(list(root.iterdir())))
    ]
    out = np.empty((BATCH, CLIP, SIZE, SIZE, 3), np.uint8)
    while True:
        index = np.random.randint(len(files), size=BATCH)
        frames = np.random.randint(LENGTH - CLIP + 1, size=(BATCH, 1)) + np.arange(CLIP)
        for video, numbers, clip in zip(index.tolist(), frames.tolist(), out, strict=True):
            for number, picture in zip(numbers, clip, strict=True):
                decode(files[video][number], picture)
        yield {"video": out.transpose(0, 1, 4, 2, 3), "frame_indices": frames, "index": index}


def write_array(run: Run) -> None:
    """All frames in one array, decoded and with channels first, as one would store them by hand."""
    run.folder.mkdir()
    shape = len(list(run.data.iterdir())), LENGTH, 3, SIZE, SIZE
    array = np.lib.format.open_memmap(run.folder / "frames.npy", "w+", np.uint8, shape)
    for video, frame in np.ndindex(shape[:2]):
        array[video, frame] = np.transpose(Image.open(run.data / name_of(video, frame)), (2, 0, 1))


class ArrayBatches:
    def __init__(self, run: Run) -> None:
        self.array = np.asarray(np.load(run.folder / "frames.npy", mmap_mode="r"))
        self.buffers = cycle(np.empty((2, BATCH, CLIP, 3, SIZE, SIZE), np.uint8))

    def __iter__(self) -> Iterator[dict]:
        for index in np.random.permutation(len(self.array)).reshape(-1, BATCH):
            starts, out = np.random.randint(LENGTH - CLIP + 1, size=BATCH), next(self.buffers)
            for video, start, clip in zip(index, starts, out, strict=True):
                clip[...] = self.array[video, start : start + CLIP]
            yield {"video": out, "frame_indices": starts[:, None] + np.arange(CLIP), "index": index}


def check(run: Run, batch: dict) -> None:
    for video, frames, clip in zip(batch["index"].tolist(), batch["frame_indices"], batch["video"], strict=True):
        same("frame steps", np.diff(frames), np.ones(CLIP - 1))
        pictures = [Image.open(folders_of(run) / name_of(video, frame)) for frame in frames.tolist()]
        same("video", clip, np.transpose(pictures, (0, 3, 1, 2)))


def workload(name: str, where: str, corpus: Callable[[Corpora], Path], *more: Contender, headline: bool) -> Workload:
    limit = partial(decoding_alone, lambda data, out: simplejpeg.decode_jpeg(data, buffer=out))
    return Workload(
        name=name,
        title=f"16 JPEG frames from {where}",
        note="An item is 16 consecutive frames of 256x256; batches of 4. Collation is included.",
        corpus=corpus,
        check=check,
        contenders=[
            Contender("Plain loader", "plain", plain, imports=("benchmarks.plain.frames",)),
            Contender("Drop-in", "drop-in", drop_in, imports=("avfeed.compat.stylegan_v",)),
            Contender("avfeed", "avfeed", ours),
            Contender("simplejpeg's decoding alone", "limit", limit),
            *more,
        ],
        targets=[
            Target("avfeed", "plain", 2.3),
            Target("avfeed", "limit", 1 / 1.15),
            *([Target("avfeed", "one thread", 1.7, "wall"), Target(DECODED.name, "plain", 10)] if headline else []),
        ],
        all_cores=headline,
    )


PACKED = Contender(
    "avfeed, packed",
    "pack",
    lambda run: ours(run, run.folder),
    prepare=lambda run: avfeed.pack(run.data, run.folder, avfeed.recipes.Frames(CLIP)),
)
DECODED = Contender(
    "avfeed, decoded pack",
    "pack",
    lambda run: ours(run, run.folder),
    prepare=lambda run: avfeed.pack(run.data, run.folder, avfeed.recipes.Frames(CLIP), video="decoded"),
    warm=True,
)
MAPPED = Contender("A memory-mapped .npy file", "pack", ArrayBatches, prepare=write_array, warm=True)
WORKLOADS = [
    workload("frames", "folders", write_folders, PACKED, DECODED, MAPPED, headline=True),
    workload("frames-zip", "a zip", write_zip, headline=False),
]

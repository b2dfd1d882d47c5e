"""Lip-sync samples of 16 frames, in batches of 4: from the files as they are, and from packs."""

from functools import partial
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image

import avfeed
from benchmarks.harness import Contender, Run, Target, Workload, same, torch_loader
from benchmarks.plain.lipsync_steps import FRAMES, MEL_COLUMNS, decode_mel

BATCH = 4
PLAIN = "Plain loader"
PEERS = {"torchcodec": "torchcodec.decoders", "SPDL": "spdl.io", "decord": "decord"}


def plain(size: int, run: Run, **options):
    from benchmarks.plain.lipsync import Clips

    return torch_loader(Clips(run.data, run.folder, size), run, batch_size=BATCH, shuffle=True, **options)


def prepare_plain(run: Run) -> None:
    from benchmarks.plain.lipsync import cache_mels

    cache_mels(run.data, run.folder)


def peer(name: str, size: int, run: Run):
    from benchmarks.peers import lipsync

    return lipsync.Batches(getattr(lipsync, f"read_{name.lower()}"), run, size, BATCH)


def prepare_peer(run: Run) -> None:
    from benchmarks.peers.lipsync import cache_mels

    cache_mels(run.data, run.folder)


def ours(size: int, run: Run, *, packed: bool = False, **options):
    recipe = avfeed.recipes.LipSync(size, **options)
    return avfeed.Loader(run.folder if packed else run.data, recipe, batch_size=BATCH, workers=run.workers)


def unet_dataset(run: Run):
    from avfeed.compat.latentsync import UNetDataset

    data = SimpleNamespace(
        train_fileslist="",
        resolution=256,
        num_frames=FRAMES,
        audio_sample_rate=16000,
        video_fps=25,
        mask_image_path=str(run.folder / "mask.png"),
        audio_mel_cache_dir=str(run.folder),
    )
    model, training = SimpleNamespace(add_audio_layer=True), SimpleNamespace(use_syncnet=True)
    return UNetDataset(str(run.data), SimpleNamespace(data=data, model=model, run=training))


def prepare_drop_in(run: Run) -> None:
    run.folder.mkdir()
    Image.fromarray(np.repeat(np.uint8([255, 0]), 128 * 256).reshape(256, 256)).save(run.folder / "mask.png")
    dataset = unet_dataset(run)
    for path in dataset.video_paths:
        dataset.read_audio(path)


def check_drop_in(run: Run, batch) -> None:
    names = {"video": "gt_pixel_values", "masked_video": "masked_pixel_values", "reference": "ref_pixel_values"}
    names.update(visible="masks", mel="mel", start_frame="start_idx")
    indices = [int(path[-8:-4]) for path in batch["video_path"]]
    check(run, {**{ours: batch[theirs] for ours, theirs in names.items()}, "index": indices})


def check(run: Run, batch, least_psnr: float | None = None) -> None:
    """Hold the batch's last row against a sequential decode."""
    row = batch[-1] if isinstance(batch, list) else {name: values[-1] for name, values in batch.items()}
    row = {name: np.asarray(value) for name, value in row.items()}
    path, start = run.data / f"{row['index']:04}.mp4", int(row["start_frame"])
    with av.open(path) as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    frames = frames.transpose(0, 3, 1, 2)
    thumbnails, wanted = frames[..., ::8, ::8] / 127.5 - 1, row["reference"][..., ::8, ::8]
    others = [other for other in range(len(frames) - FRAMES + 1) if abs(other - start) >= FRAMES]
    other = min(others, key=lambda other: np.square(thumbnails[other : other + FRAMES] - wanted).sum())
    for name, first in ("video", start), ("reference", other):
        expected = frames[first : first + FRAMES] / np.float32(127.5) - 1
        if least_psnr is None:
            same(name, row[name], expected, 2 / 127.5)
        elif not (psnr := 10 * np.log10(4 / np.square(row[name] - expected).mean())) > least_psnr:
            raise AssertionError(f"{name}: only {psnr:.1f} dB")
    size = frames.shape[-1]
    visible = np.repeat(np.float32([1, 0]), size * size // 2).reshape(1, size, size)
    same("visible", row["visible"][-1], visible)
    same("masked_video", row["masked_video"], row["video"] * visible, 1e-6)
    same("mel", row["mel"][0].T, decode_mel(path)[80 * start // 25 :][:MEL_COLUMNS], 0.01)


def contenders(size: int) -> list[Contender]:
    plains = {PLAIN: partial(plain, size), f"{PLAIN}, not collated": partial(plain, size, collate_fn=list)}
    return [
        *(
            Contender(name, "plain", opener, imports=("benchmarks.plain.lipsync",), prepare=prepare_plain)
            for name, opener in plains.items()
        ),
        *(
            Contender(
                name,
                "peer",
                partial(peer, name, size),
                imports=("benchmarks.peers.lipsync", module),
                prepare=prepare_peer,
                all_cores=name == "torchcodec",
            )
            for name, module in PEERS.items()
        ),
        Contender("avfeed", "avfeed", partial(ours, size)),
    ]


def pack(name: str, *, lossless: bool) -> Contender:
    return Contender(
        name,
        "pack",
        partial(ours, 256, packed=True),
        prepare=lambda run: avfeed.pack(run.data, run.folder, avfeed.recipes.LipSync(256), lossless=lossless),
        check=check if lossless else partial(check, least_psnr=40),
        warm=lossless,
    )


NOTE = (
    "An item is 16 frames, 16 masked, 16 for reference, and their mel, in float32; batches of 4. Collating costs the "
    "plain loader mostly page faults, which are slow in a virtual machine, so CPU ratios leave its collation out."
)

WORKLOADS = [
    Workload(
        name="lipsync-256",
        title="Lip-sync at 256",
        note=NOTE,
        corpus=lambda corpora: corpora.faces(256),
        check=check,
        seconds=1.0,
        contenders=[
            *contenders(256),
            Contender("avfeed, 4 samples per item", "avfeed", partial(ours, 256, samples_per_item=4)),
            Contender(
                "UNetDataset",
                "drop-in",
                lambda run: torch_loader(unet_dataset(run), run, batch_size=BATCH, shuffle=True),
                imports=("avfeed.compat.latentsync",),
                prepare=prepare_drop_in,
                check=check_drop_in,
            ),
            pack("avfeed, pack", lossless=False),
            pack("avfeed, lossless pack", lossless=True),
        ],
        targets=[
            Target("avfeed", "plain", 3),
            Target("avfeed", "peer", 1.5),
            Target("avfeed, 4 samples per item", "plain", 7),
            Target("avfeed, pack", "plain", 8),
            Target("avfeed, lossless pack", "plain", 30),
            Target("avfeed", PLAIN, 6, "wall"),
            Target("avfeed", PLAIN, 2, "memory"),
            Target("avfeed", "one thread", 1.7, "wall"),
        ],
    ),
    Workload(
        name="lipsync-512",
        title="Lip-sync at 512",
        note=NOTE,
        corpus=lambda corpora: corpora.faces(512),
        check=check,
        seconds=2.0,
        all_cores=False,
        first_epoch=False,
        contenders=contenders(512),
        targets=[Target("avfeed", "plain", 3), Target("avfeed", "peer", 1.5)],
    ),
]

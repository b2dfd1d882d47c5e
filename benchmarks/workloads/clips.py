"""Two seconds of picture at 224 with their sound, from 720p H.264 with long and with short groups of pictures."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Contender, Corpora, Run, Target, Workload, same

SOURCE_RATE, SOURCES, SOURCE_FRAMES = 48000, 2, 150


def write_720p(source: Path, path: Path, gop: int) -> None:
    """Six seconds at 25 fps with stereo AAC. The source is tiled, not enlarged, which keeps its detail per pixel."""
    import av

    import avfeed

    with avfeed.open_video(source) as video, av.open(str(path), "w") as container:
        options = {"crf": "23", "preset": "faster", "g": str(gop), "sc_threshold": "0"}
        stream = container.add_stream("libx264", rate=25, options=options)
        stream.width, stream.height = 1280, 720
        track = container.add_stream("aac", rate=SOURCE_RATE, layout="stereo")
        frames = video.frames(range(min(len(video), SOURCE_FRAMES))).transpose(0, 2, 3, 1)
        for number in range(SOURCE_FRAMES):
            tiled = np.pad(frames[number % len(frames)], [(0, 720), (0, 1280), (0, 0)], "symmetric")[:720, :1280]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(tiled), "rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        sound = np.resize(video.audio(sample_rate=SOURCE_RATE), SOURCE_FRAMES * SOURCE_RATE // 25)
        samples = av.AudioFrame.from_ndarray(np.stack([sound, sound]), "fltp", "stereo")
        samples.sample_rate, samples.pts = SOURCE_RATE, 0
        container.mux(track.encode(samples) + track.encode())


def corpus(gop: int, corpora: Corpora) -> Path:
    def build(folder: Path) -> None:
        for number, source in enumerate(corpora.face_sources(512)[-SOURCES:]):
            write_720p(source, folder / f"{number}.mp4", gop)

    return corpora.copies(f"720p-gop-{gop}", sorted(corpora.once(f"720p-gop-{gop}-sources", build).iterdir()))


def ours(run: Run) -> Any:
    import avfeed
    from avfeed.recipes import Clips

    return avfeed.Loader(run.data, Clips(crop="center"), batch_size=2, workers=run.workers)


def save_order(run: Run) -> None:
    """Give a peer the files and starts that avfeed will draw: a clip's cost depends much on where it starts."""
    import avfeed

    with avfeed.Loader(run.data, lambda item, rng: {"draw": rng.random(1)}, batch_size=2, workers=0) as loader:
        batches = list(islice(loader.forever(), 200))
    run.folder.mkdir(parents=True)
    np.savez(run.folder / "order.npz", index=[b["index"] for b in batches], draw=[b["draw"][:, 0] for b in batches])


def peer(reader: str, run: Run) -> Any:
    from benchmarks.peers import clips

    return clips.batches(getattr(clips, reader), run)


def check(run: Run, batch: Any) -> None:
    """Hold the first clip against a sequential decode with Pillow's resizing. Filters differ; the frames may not."""
    import av
    import soxr
    from PIL import Image

    path, start = str(sorted(run.data.glob("*.mp4"))[int(batch["index"][0])]), float(batch["start_seconds"][0])
    first, video = round(start * 25), (np.asarray(batch["video"][0]) + 1) * 127.5
    same("shape", video.shape, (50, 3, 224, 224))
    with av.open(path) as container:
        frames = {
            number - first: np.asarray(frame.to_image().resize((398, 224), Image.Resampling.BICUBIC))[:, 87:311]
            for number, frame in zip(range(first + 51), container.decode(video=0), strict=False)
            if abs(number - first) <= 1 or number - first >= 48
        }
    for step in 0, 49:
        errors = {near: np.abs(video[step] - frame.transpose(2, 0, 1)).mean() for near, frame in frames.items()}
        same(f"frame {step}, mean levels", errors[step], 0, 3)
        same(f"the source frame most like frame {step}", errors[step], min(errors.values()), 0.02)
    with av.open(path) as container:
        whole = np.concatenate([frame.to_ndarray().mean(0) for frame in container.decode(audio=0)])
    sound, got = soxr.resample(whole, SOURCE_RATE, 16000)[round(start * 16000) :], np.asarray(batch["audio"][0])
    same("samples", len(got), 32000)
    # Peers garble the start of a window and shift it by up to 2 ms, so loudness is compared, in steps of 40 ms.
    loudness = [samples[3200:28800].reshape(-1, 640).std(1) for samples in (got, sound)]
    same("loudness", *loudness, 0.15 * loudness[1].max())


def workload(name: str, gop: int) -> Workload:
    def contender(title: str, reader: str, *modules: str) -> Contender:
        imports = ("benchmarks.peers.clips", *modules)
        return Contender(title, "peer", partial(peer, reader), imports=imports, prepare=save_order)

    return Workload(
        name=f"clips-{name}",
        title=f"Clips: 2 s at 224 from 720p H.264, {name.replace('-gop', ' GOP')}",
        note=f"A keyframe every {gop} frames; centre crop, float32, 48 kHz stereo AAC to 16 kHz mono; batches of 2.",
        corpus=partial(corpus, gop),
        check=check,
        contenders=[
            contender("torchcodec", "with_torchcodec", "torchcodec.decoders"),
            contender("SPDL", "with_spdl", "spdl.io"),
            contender("decord", "with_decord", "torchcodec.decoders", "decord"),
            Contender("avfeed", "avfeed", ours),
        ],
        targets=[Target("avfeed", "peer", 1.2)],
        all_cores=False,
        first_epoch=False,
    )


WORKLOADS = [workload("long-gop", 250), workload("short-gop", 25)]

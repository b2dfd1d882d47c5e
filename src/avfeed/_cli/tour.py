"""What `avfeed demo` does."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import av
import numpy as np
import soundfile
from click import echo, secho

from avfeed._base.errors import AvfeedError, StorageError, printable
from avfeed._fill.protocol import Batch
from avfeed._loader.loader import Loader
from avfeed._ops.native import kernels
from avfeed._prepare import synthetic
from avfeed._report.bench import shapes_of
from avfeed._report.preview import Preview, preview
from avfeed.recipes import LipSync, Waveform

_SIZE, _FRAMES = 256, 16
_LEVEL = 2 / 255
_PAGE = "avfeed-demo.html"


def run() -> None:
    cache = os.environ.get("AVFEED_CACHE")
    with tempfile.TemporaryDirectory(prefix="avfeed-demo-") as name:
        os.environ["AVFEED_CACHE"] = str(Path(name, "cache"))  # these files will not be seen again
        try:
            _tour(Path(name))
        finally:
            if cache is None:
                del os.environ["AVFEED_CACHE"]
            else:
                os.environ["AVFEED_CACHE"] = cache


def _tour(folder: Path) -> None:
    secho(f"Synthesising 8 talking faces and 64 speech clips (kernels: {kernels()})", bold=True)
    clips = synthetic.write_faces(folder / "clips", 8, seconds=4.0, size=_SIZE)
    speech = synthetic.write_speech(folder / "speech", 64, shortest=3.0, longest=12.0)

    secho("\nLoader('clips/', LipSync(), batch_size=4)", bold=True)
    _compare(Loader(clips, LipSync(), batch_size=4, workers=0, world_size=1), _plain_lipsync, "video", 2.01 * _LEVEL)
    secho("\nLoader('speech/', Waveform(normalize=True), max_tokens=1_000_000)", bold=True)
    waves = Loader(speech, Waveform(normalize=True), max_tokens=1_000_000, workers=0, world_size=1)
    _compare(waves, _plain_waveform, "audio", 1e-4)

    secho("\nStopping mid-epoch and resuming in a new loader", bold=True)
    _resume("lip-sync", lambda workers: Loader(clips, LipSync(), batch_size=2, workers=workers, world_size=1))
    masked = Waveform(max_samples=80_000, masking={})
    _resume("speech", lambda workers: Loader(speech, masked, max_tokens=1_000_000, workers=workers, world_size=1))

    secho("\npreview('clips/', LipSync())", bold=True)
    path = _save(preview(clips, LipSync(), batches=1))
    echo(f"  to see and hear a batch, open this page in a browser: {printable(path)}")


def _save(page: Preview) -> str:
    """Write the page into the working folder or, if that is read-only or the name is taken, a new temporary one."""
    try:
        path = os.path.abspath(_PAGE)
        page.save(path)
    except (StorageError, ValueError):
        path = os.path.join(tempfile.mkdtemp(prefix="avfeed-page-"), _PAGE)
        page.save(path)
    return path


def _compare(loader: Loader, plain: Callable[[list[str], Batch], Batch], key: str, tolerance: float) -> None:
    """Time an epoch of the loader and of a plain one that is to give the same batches."""
    work = []
    for batch in loader:  # a first epoch, which also fills avfeed's caches
        paths = [loader.catalog[row].path for row in batch["index"]]
        if np.abs(plain(paths, batch)[key] - batch[key]).max() > tolerance:
            raise AvfeedError(f"the plain loader's {key} differs from avfeed's; please report this")
        work.append((paths, {name: value for name, value in batch.items() if value.ndim == 1}))
    for name, shape in shapes_of(batch).items():
        echo(f"  {name:<16} {shape}")
    del batch
    items = sum(len(paths) for paths, _ in work)
    ours = items / min(_cpu_seconds(loader) for _ in range(3))
    theirs = items / min(_cpu_seconds(plain(*pair) for pair in work) for _ in range(2))
    echo(f"  items per second on one core: avfeed {ours:,.0f}, a plain loader {theirs:,.0f} ({ours / theirs:.1f}x)")


def _cpu_seconds(batches: Iterable[Batch]) -> float:
    start = time.process_time()
    for _ in batches:
        pass
    return max(time.process_time() - start, 1e-6)


def _plain_lipsync(paths: list[str], drawn: Batch) -> Batch:
    """Decode up to the last wanted frame with PyAV, and convert with NumPy. It is spared the mel."""
    windows = []
    for path, start in zip(paths, drawn["start_frame"], strict=True):
        with av.open(path) as container:
            free = np.arange(container.streams.video[0].frames - _FRAMES + 1)
            starts = start, np.random.default_rng(start).choice(free[abs(free - start) >= _FRAMES])
            container.streams.video[0].codec_context.thread_count = 1
            frames = list(islice(container.decode(video=0), max(starts) + _FRAMES))
        pixels = [[f.to_ndarray(format="rgb24", threads=1) for f in frames[s : s + _FRAMES]] for s in starts]
        windows.append(np.array(pixels).transpose(0, 1, 4, 2, 3).astype(np.float32, order="C") / 127.5 - 1)
    video, reference = (np.stack(window) for window in zip(*windows, strict=True))
    return {"video": video, "reference": reference, "masked_video": video * (np.arange(_SIZE) < _SIZE // 2)[:, None]}


def _plain_waveform(paths: list[str], drawn: Batch) -> Batch:
    """Read each file with soundfile; normalise and pad with NumPy."""
    waves = [soundfile.read(path, dtype="float32")[0] for path in paths]
    audio = np.zeros((len(waves), max(map(len, waves))), np.float32)
    for row, wave in zip(audio, waves, strict=True):
        row[: len(wave)] = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-5)
    return {"audio": audio, "padding_mask": np.arange(audio.shape[1]) >= drawn["lengths"][:, None]}


def _resume(title: str, build: Callable[[int], Loader]) -> None:
    with build(2) as first, build(1) as second:
        unbroken = first.forever()
        stop = len(list(islice(unbroken, len(first) // 2)))
        second.load_state_dict(first.state_dict())
        for ours, theirs in islice(zip(unbroken, second.forever(), strict=True), len(first)):
            if not all(np.array_equal(value, theirs[name]) for name, value in ours.items()):
                raise AvfeedError("the resumed batches differ; please report this")
    echo(f"  {title}: stopped after {stop} of {len(first)} steps; the next {len(first)} batches are identical")

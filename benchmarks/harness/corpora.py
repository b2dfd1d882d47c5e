"""Corpora for the workloads: synthetic, or cut and copied from the user's media. Each is built once and kept."""

import fcntl
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16000
WORK = Path(tempfile.gettempdir(), "avfeed-bench")


def build_once(folder: Path, build: Callable[[], object]) -> None:
    """Call `build`, which creates `folder`, unless an earlier call got to its end."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_name(f".{folder.name}.built"), "a+") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        marker.seek(0)
        if marker.read() and folder.exists():
            return
        marker.truncate(0)
        shutil.rmtree(folder, ignore_errors=True)
        build()
        marker.write("whole\n")


@dataclass(frozen=True)
class Corpora:
    """Builds corpora under `root`. `media` is None, or a folder with videos in `faces/` and sound in `speech/`."""

    root: Path
    media: Path | None
    quick: bool

    @property
    def num_videos(self) -> int:
        return 8 if self.quick else 200

    @property
    def num_clips(self) -> int:
        """How many files an audio corpus has."""
        return 64 if self.quick else 2000

    def once(self, name: str, build: Callable[[Path], object]) -> Path:
        """The folder `name`, which `build` is given empty and fills, the first time only."""
        folder = self.root / name
        build_once(folder, lambda: (folder.mkdir(), build(folder)))
        return folder

    def face_sources(self, size: int) -> list[Path]:
        """A few different face clips of `size` x `size`, at 25 fps with sound, to copy or to make others from."""
        if self.media is None:
            return sorted(self.once(f"face-sources-{size}", lambda folder: self._draw_faces(folder, size)).iterdir())
        import avfeed

        paths = []
        for path in sorted((self.media / "faces").glob("*.mp4")):
            with avfeed.open_video(path) as video:
                if (video.width, video.height) == (size, size):
                    paths.append(path)
        if not paths:
            raise FileNotFoundError(f"{self.media / 'faces'} holds no .mp4 file of {size}x{size}")
        return paths

    def faces(self, size: int) -> Path:
        """A folder of `num_videos` face clips, `0000.mp4` and on."""
        return self.copies(f"faces-{size}", self.face_sources(size))

    def copies(self, name: str, sources: list[Path], count: int | None = None) -> Path:
        """A folder of `count` distinct files, by default `num_videos`, copied from `sources` in turn."""

        def build(folder: Path) -> None:
            for number in range(count or self.num_videos):
                source = sources[number % len(sources)]
                shutil.copyfile(source, folder / f"{number:04}{source.suffix}")

        return self.once(name, build)

    def speech(self, suffix: str, shortest: float, longest: float, mean: float | None = None) -> Path:
        """A folder of `num_clips` 16 kHz, 16-bit clips, `0000.flac` (or `.wav`) and on, the same in both formats.

        Lengths in seconds are uniform, or skewed to have that `mean`. Beside the clips lie `train.tsv`, in fairseq's
        form, and `train.jsonl`, with `path` and `text`.
        """
        import soundfile

        def build(folder: Path) -> None:
            rng = np.random.default_rng(0)
            share = 0.5 if mean is None else (mean - shortest) / (longest - shortest)
            fractions = rng.beta(2 * share, 2 * (1 - share), self.num_clips)
            lengths = ((shortest + (longest - shortest) * fractions) * SAMPLE_RATE).astype(int)
            sound = self.speech_source()
            loop = np.resize(sound, len(sound) + lengths.max())
            names = [f"{number:04}{suffix}" for number in range(len(lengths))]
            for name, start, length in zip(names, rng.integers(len(sound), size=len(names)), lengths, strict=True):
                soundfile.write(folder / name, loop[start : start + length], SAMPLE_RATE, "PCM_16")
            lines = [f"{name}\t{length}\n" for name, length in zip(names, lengths, strict=True)]
            (folder / "train.tsv").write_text(f"{folder}\n" + "".join(lines))
            rows = [json.dumps({"path": str(folder / name), "text": f"clip {name}"}) + "\n" for name in names]
            (folder / "train.jsonl").write_text("".join(rows))

        return self.once(f"speech-{shortest}-{longest}-{mean or 'uniform'}-{suffix.lstrip('.')}", build)

    def speech_source(self) -> NDArray[np.int16]:
        """Up to ten minutes of 16 kHz speech, to cut clips from."""
        import avfeed
        from avfeed._prepare import synthetic

        if self.media is None:
            parts = [synthetic.speech(10, SAMPLE_RATE, seed) for seed in range(6)]
        else:
            paths = sorted(path for path in (self.media / "speech").iterdir() if path.suffix in (".flac", ".wav"))
            if not paths:
                raise FileNotFoundError(f"{self.media / 'speech'} holds no .flac or .wav file")
            parts = [avfeed.read_audio(path, sample_rate=SAMPLE_RATE).samples[0] for path in paths[:100]]
        sound = np.concatenate(parts)[: 600 * SAMPLE_RATE]
        return np.clip(np.rint(sound * 32768), -32768, 32767).astype(np.int16)

    def _draw_faces(self, folder: Path, size: int) -> None:
        from avfeed._prepare import synthetic

        for seed, seconds in enumerate((5,) if self.quick else (5, 7, 10)):
            synthetic.write_face_clip(folder / f"{seed}.mp4", seconds=seconds, size=size, fps=25, seed=seed)


def corpora_for(work: Path, media: Path | None, quick: bool = False) -> Corpora:
    """The corpora of this media, in a folder of their own under `work`."""
    media = media and media.resolve()
    flavour = f"media-{hashlib.sha256(bytes(media)).hexdigest()[:8]}" if media else "synthetic"
    return Corpora(work.resolve() / (f"{flavour}-quick" if quick else flavour), media, quick)

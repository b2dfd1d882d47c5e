"""The jobs, with their corpora, recipes and targets."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Audio, Video
from benchmarks.harness import Corpora
from benchmarks.video import footage
from benchmarks.video.reads import CLIP_SECONDS, SAMPLE_RATE, BatchForm, facts_of

MANIFEST = "steps.jsonl"
_STEPS_PER_EPISODE = 40


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str  # for `--only`
    title: str
    sources: Callable[[Corpora], list[Path]]  # copied in turn to make a round's corpus
    files: int  # in each round
    form: BatchForm
    recipe: Callable[[bool], Any]  # given whether to use keyframes
    frame_steps: tuple[int, ...] = ()  # the distances that a row's frames may have; by default they spread over it
    targets: dict[str, float]  # the columns to measure, of "cold", "keyframes" and "pack"
    largest_pack: float | None = None  # the target, as a multiple of the source's size
    warm_up: Callable[[Corpora], list[Path]] | None = None  # in place of sources that take long to read

    def corpus(self, corpora: Corpora, number: int | None) -> Path:
        """Round `number`'s own files, or with None the few that every contender reads before any clock starts."""
        sources = (self.warm_up if number is None and self.warm_up else self.sources)(corpora)
        count = self.files
        if number is None or corpora.quick:
            count = 2 if self.form.episodes else self.form.batch_size

        folder = corpora.copies(f"video-{self.name}-{count}-{'warm-up' if number is None else number}", sources, count)
        if self.form.episodes and not (folder / MANIFEST).exists():
            _write_steps(folder)
        return folder

    def source(self, corpus: Path) -> Path:
        """What avfeed is given."""
        return corpus / MANIFEST if self.form.episodes else corpus

    def files_of(self, corpus: Path) -> list[dict[str, Path]]:
        """The file of each key, for each row."""
        if not self.form.episodes:
            return [dict.fromkeys(self.form.keys, path) for path in sorted(corpus.iterdir())]
        rows = map(json.loads, (corpus / MANIFEST).read_text().splitlines())
        return [{"video": corpus / row["path"], "wrist": corpus / row["wrist"]} for row in rows]


def _write_steps(folder: Path) -> None:
    """Two files are an episode's cameras. A row asks for the frame of one step, and for that of three steps before."""
    paths, rng, lines = sorted(folder.iterdir()), np.random.default_rng(0), []
    for front, wrist in zip(paths[::2], paths[1::2], strict=True):
        times = facts_of(front).times
        for step in rng.choice(np.arange(3, len(times)), _STEPS_PER_EPISODE, replace=False):
            lines.append(json.dumps({"path": front.name, "wrist": wrist.name, "at": [times[step - 3], times[step]]}))
    (folder / MANIFEST).write_text("\n".join(lines) + "\n")


def _video() -> Video:
    return Video(T.Resize(224), T.CenterCrop(224), T.Normalize(0.5, 0.5))


def _clips(keyframes: bool) -> avfeed.Sample:
    window = avfeed.Window(CLIP_SECONDS, fps=25, start="keyframe" if keyframes else "random")
    return avfeed.Sample(window, video=_video(), audio=Audio(SAMPLE_RATE))


def _kinetics(keyframes: bool) -> avfeed.Sample:
    window = avfeed.Window(frames=16, stride=4, start="keyframe" if keyframes else "random")
    return avfeed.Sample(window, video=_video())


JOBS = [
    Job(
        name="clips",
        title="2 s clips from 720p, with audio",
        sources=partial(footage.scenes, kind="720p"),
        files=12,
        form=BatchForm(batch_size=2, num_frames=50, sound="audio"),
        recipe=_clips,
        frame_steps=(1, 2),
        targets={"cold": 1.55, "keyframes": 3, "pack": 18},
        largest_pack=1.5,
    ),
    Job(
        name="kinetics",
        title="Kinetics, 16 frames at stride 4",
        sources=partial(footage.scenes, kind="small"),
        files=36,
        form=BatchForm(batch_size=4, num_frames=16),
        recipe=_kinetics,
        frame_steps=(4,),
        targets={"cold": 1.5, "keyframes": 3.5, "pack": 4.5},
    ),
    Job(
        name="long",
        title="32 frames over 10 minutes of 720p",
        sources=footage.ten_minutes,
        files=1,
        form=BatchForm(batch_size=1, num_frames=32),
        recipe=lambda keyframes: avfeed.Sample(avfeed.Spread(32, keyframes=keyframes), video=_video()),
        targets={"cold": 1.6, "keyframes": 18, "pack": 150},
        warm_up=partial(footage.scenes, kind="small"),
    ),
    Job(
        name="lipsync",
        title="`LipSync(256)`, with its mel",
        sources=lambda corpora: corpora.face_sources(256),
        files=48,
        form=BatchForm(batch_size=4, num_frames=16, size=256, keys=("video", "reference"), sound="mel"),
        recipe=lambda _: avfeed.recipes.LipSync(256),
        frame_steps=(1,),
        targets={"cold": 1.05},
    ),
    Job(
        name="xvid",
        title="XviD AVI, 16 frames at stride 4",
        sources=footage.xvid,
        files=96,
        form=BatchForm(batch_size=4, num_frames=16),
        recipe=_kinetics,
        frame_steps=(4,),
        targets={"cold": 1.1},
    ),
    Job(
        name="vp9",
        title="VP9 WebM, a random frame from each of 8 segments",
        sources=footage.vp9,
        files=96,
        form=BatchForm(batch_size=4, num_frames=8),
        recipe=lambda _: avfeed.Sample(avfeed.Spread(8, jitter=True), video=_video()),
        targets={"cold": 1},
    ),
    Job(
        name="av1",
        title="Two AV1 cameras, 2 frames each",
        sources=footage.av1,
        files=8,
        form=BatchForm(batch_size=8, num_frames=2, size=None, keys=("video", "wrist"), episodes=True),
        recipe=lambda _: avfeed.Sample(avfeed.At("at"), video=Video(), wrist=Video(source="wrist")),
        frame_steps=(3,),
        targets={"cold": 1},
    ),
]

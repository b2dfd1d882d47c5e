"""Holds a contender's batch against a sequential decode with PyAV and Pillow. Filters may differ; frames may not."""

from functools import lru_cache
from pathlib import Path

import av
import numpy as np
import soxr
from PIL import Image

from benchmarks.harness import same
from benchmarks.plain.lipsync_steps import MEL_COLUMNS, decode_mel
from benchmarks.video.jobs import Job
from benchmarks.video.reads import CLIP_SECONDS, SAMPLE_RATE, Read, Row, facts_of

_MEAN_LEVELS = 6  # what another resampler, a pack's codec or decord's fixed colour matrix may add to the mean error
_TIE = 1.03  # In a still scene, a neighbouring frame may be as close as the right one.


def check_draw(job: Job, read: Read, keyframes: bool) -> None:
    """The frames must be such as the job asks for, since the peers follow avfeed's choice."""
    video, frames = read.video, np.array(read.frames)
    same("the number of frames", len(frames), job.form.num_frames)
    if job.frame_steps:
        assert set(np.diff(frames)) <= set(job.frame_steps), f"frames {read.frames}"
        assert not keyframes or frames[0] in video.keyframes, f"frame {frames[0]} is no keyframe"
    else:
        segment = len(video.times) / job.form.num_frames
        same("the frames' segments", frames, (np.arange(job.form.num_frames) + 0.5) * segment, segment / 2 + 1)


def check_row(job: Job, row: Row, got: dict[str, np.ndarray]) -> None:
    for key, read in row.items():
        for step, frame in zip(job.form.checked_steps, got[key], strict=True):
            levels = (frame + 1) * 127.5 if job.form.size else frame.astype(np.float32)
            number = read.frames[step]
            near = _pictures_near(Path(read.video.path), number, job.form.size)
            same(f"{key}'s shape", levels.shape, near[number][0].shape)
            errors = {each: min(np.abs(levels - form).mean() for form in forms) for each, forms in near.items()}
            same(f"{key}, frame {number}, mean levels", errors[number], 0, _MEAN_LEVELS)
            assert errors[number] <= _TIE * min(errors.values()) + 0.02, f"{key} is not frame {number}: {errors}"
    if job.form.sound == "audio":
        _check_audio(row["video"], got["audio"])
    if job.form.sound == "mel":
        visible = np.arange(job.form.size)[:, None] < job.form.size // 2
        same("masked_video", got["masked_video"], got["video"] * visible, 1e-6)
        mel = decode_mel(row["video"].video.path)[80 * row["video"].frames[0] // 25 :][:MEL_COLUMNS]
        same("mel, mean error", np.abs(got["mel"][0].T - mel).mean(), 0, 0.05)


@lru_cache(32)
def _pictures_near(path: Path, number: int, size: int | None) -> dict[int, list[np.ndarray]]:
    """A frame and its neighbours, each resized and then cropped, and cropped and then resized."""
    video, near = facts_of(path), {}
    with av.open(str(path)) as container:
        stream, first = container.streams.video[0], video.keyframe_before(max(number - 1, 0))
        container.seek(round(video.times[first] / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            (place,) = video.numbers(np.array([frame.time - video.times[0]]))
            if place > number + 1:
                break
            if place < number - 1:
                continue
            forms = [picture := frame.to_image()]
            if size:
                wide, (height, width) = video.covering_width(size), video.square
                margin, left = round((wide - size) / 2), (video.width - width) // 4 * 2
                forms = [
                    picture.resize((wide, size), Image.Resampling.BICUBIC).crop((margin, 0, margin + size, size)),
                    picture.crop((left, 0, left + width, height)).resize((size, size), Image.Resampling.BICUBIC),
                ]
            near[place] = [np.asarray(form, np.float32).transpose(2, 0, 1) for form in forms]
    return near


def _check_audio(read: Read, got: np.ndarray) -> None:
    with av.open(read.video.path) as container:
        rate, to_float = container.streams.audio[0].rate, av.AudioResampler("fltp")
        frames = [part for frame in container.decode(audio=0) for part in to_float.resample(frame)]
    whole = np.concatenate([frame.to_ndarray().mean(0) for frame in frames])
    want = soxr.resample(whole, rate, SAMPLE_RATE)[round(read.start * SAMPLE_RATE) :]
    same("samples", len(got), CLIP_SECONDS * SAMPLE_RATE)
    # Peers garble the start of a window and shift it by up to 2 ms, so loudness is compared, in steps of 40 ms.
    loudness = [samples[3200:28800].reshape(-1, 640).std(1) for samples in (got, want)]
    same("loudness", *loudness, 0.15 * loudness[1].max())

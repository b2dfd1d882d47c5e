"""The peers read the frames that avfeed drew, so the checks must be shown to refuse other ones."""

import pytest

import avfeed
from benchmarks.harness import Corpora
from benchmarks.video import checks, footage
from benchmarks.video.jobs import JOBS
from benchmarks.video.reads import Read, facts_of

KINETICS = next(job for job in JOBS if job.name == "kinetics")


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """The frames that avfeed drew, and the checked ones' pixels."""
    (path,) = footage.scenes(Corpora(tmp_path_factory.mktemp("scenes"), None, quick=True), "small")
    with avfeed.Loader([path], KINETICS.recipe(False), batch_size=1, workers=0) as loader:
        (batch,) = loader
    video = facts_of(path)
    return Read(video, video.numbers(batch["video_times"][0])), batch["video"][0, KINETICS.form.checked_steps]


def test_the_frames_that_were_drawn_pass(drawn):
    read, pixels = drawn
    checks.check_draw(KINETICS, read, keyframes=False)
    checks.check_row(KINETICS, {"video": read}, {"video": pixels})


def test_the_neighbouring_frames_fail(drawn):
    read, pixels = drawn
    shifted = Read(read.video, [number + (-1 if read.frames[0] else 1) for number in read.frames])
    with pytest.raises(AssertionError, match="video"):
        checks.check_row(KINETICS, {"video": shifted}, {"video": pixels})


@pytest.mark.parametrize(("frames", "message"), [(range(16), "frames"), (range(1, 65, 4), "no keyframe")])
def test_a_draw_that_is_not_the_jobs_fails(drawn, frames, message):
    with pytest.raises(AssertionError, match=message):
        checks.check_draw(KINETICS, Read(drawn[0].video, list(frames)), keyframes=True)

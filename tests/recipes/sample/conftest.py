import pytest

from tests.support.marked_videos import write_marked

FIXED_GOP = {"sc_threshold": "0"}


@pytest.fixture(scope="package")
def videos(tmp_path_factory):
    """40 frames at 25 fps, 10 at 25 fps, and 60 at 30 fps. Every twelfth is a keyframe."""
    folder = tmp_path_factory.mktemp("videos")
    for name, frames, rate in ("a", 40, 25), ("b", 10, 25), ("c", 60, 30):
        write_marked(folder / f"{name}.mp4", frames=frames, rate=rate, options=FIXED_GOP)
    return folder

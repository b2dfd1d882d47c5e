import contextlib
import errno
import itertools
import shutil

import pytest

from avfeed._base.errors import StorageError
from avfeed._media.audio import index_cache as audio
from avfeed._media.video import index_cache as video
from avfeed._storage import open_blob
from tests.support import AWKWARD
from tests.support.cache import count_records

INDEXES = {
    "video": lambda blob: video.load_index(blob).to_bytes().tobytes(),
    "audio": lambda blob: audio.load_index(blob, blob.address, None, None).to_array().tobytes(),
}


@pytest.mark.parametrize("failure", [StorageError("an outage"), MemoryError(), OSError(errno.EIO, "I/O error")])
@pytest.mark.parametrize("medium", INDEXES)
def test_a_read_that_fails_at_any_point_of_indexing_leaves_no_verdict(tmp_path, empty_cache, medium, failure):
    def failing(*span):
        if next(reads) == point:
            raise failure
        return read(*span)

    with open_blob(shutil.copy(AWKWARD / "fragmented.mp4", tmp_path)) as blob:
        read = blob._read
        blob._read, blob._read_into = failing, lambda at, view: view.__setitem__(slice(None), failing(at, len(view)))
        for point in (3**power - 1 for power in itertools.count()):  # noqa: B007
            reads = itertools.count()
            with contextlib.suppress(type(failure)):
                index = INDEXES[medium](blob)
                break
            assert count_records(empty_cache) == 0
    with open_blob(AWKWARD / "fragmented.mp4") as blob:
        assert point > 2 and index == INDEXES[medium](blob)

"""Damaged MP3, Opus and AAC files in C. Set FUZZ_ROUNDS and FUZZ_SEED for a longer or another run."""

import numpy as np
import pytest

from tests.fuzz import test_audio_files, test_c_parsers
from tests.support.lossy_files import native_index, outcome, with_right_crcs, without_c, write_ordinary_files
from tests.support.needs import needs_c

SOURCES = "lossy.c", "packet_window.c", "audio_index.c", "index_frames.c", "index_ogg.c", "index_m4a.c"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_ordinary_files(tmp_path_factory.mktemp("lossy"), 0.4)


@pytest.mark.slow
def test_damaged_files_never_make_the_c_code_misbehave(files, tmp_path):
    counts = test_c_parsers.fuzz(tmp_path, "fuzz_lossy.c", SOURCES, files.values())
    for accepted, suffixes in zip(counts, ((".mp3",), (".opus",), (".m4a", ".mp4", ".aac")), strict=True):
        copies = test_c_parsers.ROUNDS * sum(name.endswith(suffixes) for name in files)
        assert copies / 5 < accepted < copies, "some copies must pass and some must not"


@needs_c
def test_a_damaged_file_reads_the_same_with_and_without_c(files, tmp_path):
    rng = np.random.default_rng(test_audio_files.SEED)
    is_accepted = []
    for name, original in files.items():
        for number in range(test_audio_files.ROUNDS // 3):
            data = test_audio_files.damaged(original.read_bytes(), rng)
            (path := tmp_path / f"{number}-{name}").write_bytes(with_right_crcs(data) if number % 3 else data)
            is_accepted.append(native_index(path) is not None)
            found = outcome(path)
            with without_c():
                assert outcome(path) == found, path
            path.unlink()
    assert 0.2 < np.mean(is_accepted) < 0.9

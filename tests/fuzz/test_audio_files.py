"""Damaged files through the whole reader. Set FUZZ_ROUNDS and FUZZ_SEED for a longer or another run."""

import os

import numpy as np
import pytest

from avfeed._base.errors import MediaError
from avfeed._media.audio.files import open_audio
from tests.support import AWKWARD

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", 15)), int(os.environ.get("FUZZ_SEED", 0))
NAMES = "rf64.wav id3.flac no_count.flac vbr.mp3 voice.opus aac_low.m4a pcm.mov vp9.webm offset.ts mpeg4.avi"


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        reach = min(rng.choice([100, 2000, len(data)]), len(data))  # Headers and indexes lie at the ends.
        data[rng.integers(reach) * rng.choice([1, 1, -1])] = rng.choice([0, 127, 255, rng.integers(256)])
    return data[: rng.integers(len(data))] if rng.random() < 0.1 else data


@pytest.mark.parametrize("name", NAMES.split())
def test_a_damaged_file_gives_what_it_promised_or_a_media_error(name, tmp_path):
    rng = np.random.default_rng(SEED)
    for number in range(ROUNDS):
        (path := tmp_path / f"{number}-{name}").write_bytes(damaged((AWKWARD / name).read_bytes(), rng))
        try:
            with open_audio(path) as reader:
                start = rng.integers(reader.num_samples + 1)
                count = min(reader.num_samples - start, 20000)
                assert reader.read(start, start + count).shape == (reader.channels, count)
                reader.check_end()
        except MediaError as error:
            assert error.path == str(path)
        path.unlink()

"""What holds for packs of every kind. `tests/data/frozen/pack-1` was written once, and must load for ever."""

import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image

import avfeed
from avfeed._pack.verify import verify_pack
from avfeed._prepare import synthetic
from avfeed.recipes import Clips, CodecTTS, Frames, Images, LipSync, Waveform
from tests.prepare.test_pack import contents, interrupt
from tests.support import DATA
from tests.support.arrays import assert_close
from tests.support.token_corpus import write_tokens

FROZEN = DATA / "frozen" / "pack-1"
# Each recipe, the folder of its source, and whether it is packed losslessly.
PACKS = {
    "tokens": (CodecTTS(), "tokens", False),
    "audio": (Waveform(normalize=True), "audio", False),
    "images": (Images(), "frames/0", False),
    "frames": (Frames(num_frames=2), "frames", False),
    "lipsync": (LipSync(size=16, num_frames=2, dtype="uint8"), "video", False),
    "lipsync-lossless": (LipSync(size=16, num_frames=2, dtype="uint8"), "video", True),
    "clips": (Clips(seconds=0.12, size=16, sample_rate=8000, dtype="uint8"), "video", False),
}


def write_sources(folder):
    write_tokens(folder / "tokens", 2)
    for name in ("audio", "video", "frames/0", "frames/1"):
        (folder / name).mkdir(parents=True)
    (folder / "audio/junk.wav").write_bytes(b"junk")
    for n, rate in enumerate((16000, 8000)):
        soundfile.write(folder / f"audio/{n}.flac", synthetic.speech(1, rate, n)[rate // 2 :][: rate // 10], rate)
        synthetic.write_face_clip(folder / f"video/{n}.mp4", seconds=0.48, size=32, seed=n)
        for frame, suffix in enumerate(("jpg", "jpg", "png")):
            Image.fromarray(np.asarray(synthetic.face(16, frame, 0.5, n))).save(folder / f"frames/{n}/{frame}.{suffix}")
    return folder


def first_batch(source, recipe):
    return next(iter(avfeed.Loader(source, recipe, batch_size=2, seed=3, workers=0)))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("sources"))


pytestmark = [pytest.mark.parametrize("name", PACKS), pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]


def test_a_frozen_pack_gives_its_frozen_batch(name, tmp_path):
    folder = str(shutil.copytree(FROZEN / name, tmp_path / name))
    assert verify_pack(folder) == []
    batch, expected = first_batch(folder, PACKS[name][0]), np.load(FROZEN / f"{name}.npz")
    assert set(expected) <= set(batch)
    for key, values in expected.items():
        # Decoders of JPEG may round a level differently, and sums of floats may be taken in another order.
        tolerance = 1 if name in ("images", "frames") and values.ndim > 3 else 1e-5 if values.dtype.kind == "f" else 0
        assert_close(batch[key], values, tolerance, key)


def test_a_resumed_pack_has_the_bytes_of_an_unbroken_one(name, sources, tmp_path):
    recipe, source, lossless = PACKS[name]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, 1)
        avfeed.pack(sources / source, tmp_path / "resumed", recipe, lossless=lossless)
    reports = [avfeed.pack(sources / source, tmp_path / to, recipe, lossless=lossless) for to in ("resumed", "whole")]
    assert [report.resumed for report in reports] == [1, 0]
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")

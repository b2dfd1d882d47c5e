import io
import shutil
import zipfile

import numpy as np
import pytest

import avfeed
from avfeed._prepare.packers.images import ImagePacker
from avfeed.recipes import Frames, Images
from tests.support.frame_cases import ROOT, epoch, write_tree

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


@pytest.mark.parametrize("name", ["clips", "jpeg420.zip"])
@pytest.mark.parametrize(
    "recipes",
    [
        (Frames(4), Frames(3, "random", xflip=True, samples_per_item=2, size=8)),
        (Images(), Images(xflip=True, max_size=6)),
    ],
    ids=["frames", "images"],
)
def test_a_pack_gives_the_batches_of_its_source_with_any_options(tmp_path, name, recipes):
    avfeed.pack(ROOT / "inputs" / name, tmp_path / "pack", recipes[0])
    for recipe in recipes:
        np.testing.assert_equal(epoch(tmp_path / "pack", recipe), epoch(ROOT / "inputs" / name, recipe))


def test_a_pack_holds_the_original_bytes_and_leaves_out_damage(tmp_path):
    root = write_tree(tmp_path / "t", {"a": 3, "b": 3})
    originals = [path.read_bytes() for path in sorted((root / "a").iterdir())]
    (root / "b/002.png").write_bytes(originals[0][:-20])
    estimate = ImagePacker().estimate(avfeed.scan(root, kind="frames"))
    assert estimate == pytest.approx(2 * sum(map(len, originals)), rel=0.1)
    avfeed.pack(root, tmp_path / "frames", Frames(2))
    avfeed.pack(root / "a", tmp_path / "images", Images())
    shutil.rmtree(root)
    frames, images = avfeed.scan(tmp_path / "frames"), avfeed.scan(tmp_path / "images")
    archive = zipfile.ZipFile(io.BytesIO(frames[0].read_bytes()))
    assert [archive.read(name) for name in archive.namelist()] == originals
    assert "cut off" in frames[1]["error"]
    assert [images[row].read_bytes() for row in range(3)] == originals
    assert epoch(frames, Frames(3))["video"][0, :, 1, 0, 0].tolist() == [0, 1, 2]

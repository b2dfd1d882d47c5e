import json

import numpy as np
import pytest
from PIL import Image

import avfeed
from avfeed.recipes import Images
from tests.media.test_image import IMAGES
from tests.support import AWKWARD
from tests.support.frame_cases import CASES, epoch, load_case, write_tree
from tests.support.picture_marks import read_marks

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "cfg" not in case])
def test_the_recipe_gives_the_reference_items(name):
    case, path, expected, _ = load_case(name)
    kwargs = case["kwargs"]
    recipe = Images(
        xflip=kwargs.get("xflip", False),
        max_size=kwargs.get("max_size"),
        subset_seed=kwargs.get("random_seed", 0),
        labels=kwargs.get("use_labels", False),
        one_hot=True,
    )
    batch = epoch(path, recipe)
    count = np.count_nonzero(~expected["xflip"])
    rows = np.arange(count) + count * batch.get("flipped", 0)
    assert (rows >= count).any() == recipe.xflip
    for key, name in (("index", "raw_idx"), ("image", "image"), ("label", "label")):
        np.testing.assert_array_equal(batch[key], expected[name][rows], strict=True)


def test_awkward_images_of_mixed_kinds_become_upright_rgb():
    paths = [str(AWKWARD / name) for name in (*IMAGES, "bad_cut_short.jpg")]
    batch = epoch(paths, Images(size=(96, 128)))
    assert read_marks(batch["image"]) == [entry["mark"] for entry in IMAGES.values()]
    same_size = epoch(paths, Images())
    assert len(same_size["index"]) == len(IMAGES) - 1
    assert np.array_equal(same_size["image"], [avfeed.read_image(paths[index]) for index in same_size["index"]])


@pytest.mark.parametrize(("channels", "expected"), [(None, [9]), (3, [9, 9, 9]), (4, [9, 9, 9, 255])])
def test_a_grey_corpus_stays_grey_unless_asked(tmp_path, channels, expected):
    Image.new("L", (8, 8), 9).save(tmp_path / "a.jpg", quality=100)
    assert epoch(tmp_path, Images(channels=channels))["image"][0, :, 0, 0].tolist() == expected


def labelled(tmp_path, labels):
    write_tree(tmp_path, {"a": len(labels)})
    lines = [json.dumps({"path": f"a/{number:03}.png", "label": label}) for number, label in enumerate(labels)]
    (tmp_path / "list.jsonl").write_text("\n".join(lines))
    return tmp_path / "list.jsonl"


@pytest.mark.parametrize(
    ("labels", "one_hot", "expected"),
    [
        ([2, None, -1], False, np.array([2, -1])),
        ([2, 0, -1], True, np.array([[0, 0, 1], [1, 0, 0]], np.float32)),
        ([1, 2], 2, np.array([[0, 1]], np.float32)),
        ([[0, 2], [1], []], True, np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0]], np.float32)),
        ([[0, 2], [1]], False, [[0, 2], [1]]),
        ([[0.5, 2], [1, None]], True, np.array([[0.5, 2]], np.float32)),
        ([0.5, 2.0], False, np.array([0.5, 2], np.float32)),
        (["cat", "dog"], False, ["cat", "dog"]),
        ([None, None], False, np.zeros((2, 0), np.float32)),
    ],
)
def test_labels_of_every_kind(tmp_path, labels, one_hot, expected):
    found = epoch(labelled(tmp_path, labels), Images(one_hot=one_hot))["label"]
    if isinstance(expected, list):
        assert found == expected
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def test_text_labels_cannot_be_one_hot(tmp_path):
    with pytest.raises(ValueError, match="class numbers"):
        epoch(labelled(tmp_path, ["cat"]), Images(one_hot=True))

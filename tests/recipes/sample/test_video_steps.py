"""Steps that an output applies as frames leave the decoder: boxes, buckets, colours and non-square pixels."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import avfeed
from avfeed import Sample, Spread, Window
from avfeed import transforms as T
from avfeed.outputs import Image, Video
from avfeed.recipes import Clips
from tests.recipes.sample.corpus import epochs, left_out, load, write_frame_folder, write_manifest
from tests.support import AWKWARD
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

WIDE = AWKWARD / "wide_pixels.mp4"


def moving_boxes(count):
    """32 by 24 pixels, one further right in each frame."""
    return np.array([[number, 8, number + 32, 32] for number in range(count)])


def cut(frames, boxes):
    return np.stack(
        [frame[:, top:bottom, left:right] for frame, (left, top, right, bottom) in zip(frames, boxes, strict=True)]
    )


@pytest.fixture
def boxed(tmp_path):
    """A video of 40 frames with its boxes beside it, and its frames."""
    (tmp_path / "corpus").mkdir()
    path = write_marked(tmp_path / "corpus/a.mp4")
    np.save(path.with_suffix(".npy"), moving_boxes(40))
    with avfeed.open_video(path) as video:
        return str(path), video.frames(range(40))


def test_each_frame_is_cut_to_its_own_box_and_later_steps_act_within_it(boxed):
    path, frames = boxed
    box_crop, later = T.BoxCrop(".npy", (24, 32)), (T.CenterCrop(16), T.RandomHorizontalFlip(1))
    batch = load([path], Sample(Spread(4), mouth=Video(box_crop), inner=Video(box_crop, *later)))
    expected = cut(frames, moving_boxes(40))[5::10]
    np.testing.assert_array_equal(batch["mouth"][0], expected)
    np.testing.assert_array_equal(batch["inner"][0], expected[..., 4:20, 8:24][..., ::-1])


def test_a_box_is_resized_as_a_crop_of_the_video_is(boxed):
    box = [10.5, 4, 80, 60.25]
    batch = load([{"path": boxed[0], "box": box}], Sample(Spread(2), video=Video(T.BoxCrop("box", 20))))
    with avfeed.open_video(boxed[0]) as video:
        np.testing.assert_array_equal(batch["video"][0], video.frames([10, 30], 20, crop=box))


def test_boxes_come_from_lists_from_text_and_from_files_that_a_column_names(boxed, tmp_path):
    (path, frames), recipe = boxed, Sample(video=Video(T.BoxCrop("box", (24, 32))))
    one, each = cut(frames, [(3, 8, 35, 32)] * 40), cut(frames, moving_boxes(40))
    np.save(tmp_path / "one.npy", np.float32([3, 8, 35, 32]))
    (tmp_path / "m.csv").write_text(f'path,box\n{path},"(3, 8, 35, 32)"\n{path},"{moving_boxes(40).tolist()}"\n')
    lists = [{"path": path, "box": [3, 8, 35, 32]}, {"path": path, "box": moving_boxes(40).tolist()}]
    nested = [{"path": path, "box": [[3, 8, 35, 32]]}, lists[1]]
    named = [{"path": path, "box": str(tmp_path / name)} for name in ("one.npy", "corpus/a.npy")]
    for source in lists, nested, named, tmp_path / "m.csv":
        np.testing.assert_array_equal(load(source, recipe)["video"], [one, each])


@pytest.mark.parametrize("packed", [False, True])
def test_a_span_takes_its_frames_boxes_from_those_of_its_file_or_has_its_own(boxed, tmp_path, packed):
    path, frames = boxed
    span = {"path": path, "offset": 0.39, "duration": 0.2}
    for name, row in (".npy", span), ("box", {**span, "box": moving_boxes(40)[10:15].tolist()}):
        source, recipe = (
            write_manifest(tmp_path / "corpus/m.jsonl", [row]),
            Sample(video=Video(T.BoxCrop(name, (24, 32)))),
        )
        if packed:
            avfeed.pack(source, tmp_path / f"pack{name}", recipe, lossless=True)
            source = tmp_path / f"pack{name}"
        np.testing.assert_array_equal(load(source, recipe)["video"][0], cut(frames, moving_boxes(40))[10:15])


def test_a_packed_span_of_variable_frame_rate_takes_its_boxes_from_those_of_its_file(tmp_path):
    source = [
        {"path": str(AWKWARD / "variable_rate.mp4"), "offset": 1.0, "duration": 0.4, "box": moving_boxes(90).tolist()}
    ]
    recipe = Sample(video=Video(T.BoxCrop("box", (24, 32))))
    expected = load(source, recipe)["video"]
    for name in "pack", "again":
        source = avfeed.pack(source, tmp_path / name, recipe, lossless=True).path
        np.testing.assert_array_equal(load(source, recipe)["video"], expected)


@pytest.mark.parametrize("gap", ["null", "None", "nan", "NaN"])
def test_boxes_as_text_may_have_gaps_in_frames_that_are_not_read(boxed, gap):
    text = f"[[{gap}, {gap}, {gap}, {gap}], {str(moving_boxes(40)[1:].tolist())[1:]}"
    batch = load([{"path": boxed[0], "box": text}], Sample(Spread(1), video=Video(T.BoxCrop("box", (24, 32)))))
    np.testing.assert_array_equal(batch["video"][0, 0], cut(boxed[1], moving_boxes(40))[20])


def test_pictures_and_spans_of_frame_folders_take_boxes(tmp_path):
    folder = write_frame_folder(tmp_path / "f", 6)
    frames = load([folder], Sample(video=Video()))["video"][0]
    row = {"path": str(folder), "fps": 10, "offset": 0.2, "duration": 0.3, "box": moving_boxes(6).tolist()}
    batch = load([row], Sample(video=Video(T.BoxCrop("box", (24, 32)))))
    np.testing.assert_array_equal(batch["video"][0], cut(frames, moving_boxes(6))[2:5])
    batch = load(
        [{"path": str(folder / "000.png"), "box": [0, 8, 32, 32]}], Sample(image=Image(T.BoxCrop("box", (24, 32))))
    )
    np.testing.assert_array_equal(batch["image"], cut(frames[:1], moving_boxes(1)))


def test_a_box_across_the_edge_is_moved_inside(boxed):
    batch = load([{"path": boxed[0], "box": [-5, 50, 27, 74]}], Sample(video=Video(T.BoxCrop("box", (24, 32)))))
    np.testing.assert_array_equal(batch["video"][0], boxed[1][..., 40:, :32])


def test_rows_whose_boxes_do_not_match_their_frames_are_left_out(boxed):
    cells = [0, 0, 9, 9], None, [0, 0, 9], moving_boxes(39).tolist(), moving_boxes(41).tolist()
    assert left_out([{"path": boxed[0], "box": cell} for cell in cells], Sample(video=Video(T.BoxCrop("box", 8)))) == {
        "no boxes in 'box'": 1,
        "'box' not of shape [4] or [frames, 4]": 1,
        "'box' has neither one box nor one for each frame": 2,
    }


@pytest.mark.parametrize("box", [[0.1, 0.1, 0.6, 0.6], [30, 30, 10, 10], [100, 0, 120, 20], [0, 0, np.nan, 9], [0] * 4])
def test_a_box_that_holds_no_pixels_makes_a_bad_item_only_if_its_frame_is_read(boxed, tmp_path, box):
    boxes = moving_boxes(40).astype(np.float32)
    boxes[30] = box
    np.save(tmp_path / "corpus/a.npy", boxes)
    video = Video(T.BoxCrop(".npy", 8))
    assert not load([boxed[0]], Sample(Spread(1), video=video))["failed"].any()
    with pytest.raises(avfeed.MediaError, match=r"a\.mp4: box 30 of '\.npy' is .* overlap the 96x64 frame"):
        load([boxed[0]], Sample(Spread(2), video=video), on_error="raise")


def test_a_pack_of_resized_pictures_refuses_boxes_and_so_does_a_pack_of_it(boxed, tmp_path):
    avfeed.pack([{"path": boxed[0], "box": [0, 0, 9, 9]}], tmp_path / "pack", Sample(video=Video(T.Resize(32))))
    avfeed.pack(tmp_path / "pack", tmp_path / "again", Sample(video=Video()))
    for name in "pack", "again":
        with pytest.raises(ValueError, match="were resized, so BoxCrop's boxes no longer match"):
            avfeed.Loader(tmp_path / name, Sample(video=Video(T.BoxCrop("box", 8))))


@pytest.mark.slow
def test_memory_follows_the_crops_and_not_the_source_frames(tmp_path):
    path = write_marked(tmp_path / "a.mp4", frames=50, size=(640, 480), options={"preset": "ultrafast"})
    np.save(tmp_path / "a.npy", moving_boxes(50))
    recipe = Sample(video=Video(T.BoxCrop(".npy", 32), T.Grayscale(), T.Normalize(0.4, 0.2)))
    load([path], recipe)
    tracemalloc.start()
    try:
        assert load([path], recipe)["video"].shape == (1, 50, 1, 32, 32)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * 3 * 640 * 480


def test_non_square_pixels_can_stay_as_they_are_stored():
    with avfeed.open_video(WIDE) as shown, avfeed.open_video(WIDE, square_pixels=False) as stored:
        assert (shown.width, stored.width, stored.height) == (128, 96, 96)
        frames = stored.frames([25, 75])
    with avfeed.scan([WIDE])[0].open_video(square_pixels=False) as video:
        np.testing.assert_array_equal(video.frames([25, 75]), frames)
    mouth = Video(T.BoxCrop("box", 16), square_pixels=False)
    recipe = Sample(Spread(2), shown=Video(), stored=Video(square_pixels=False), mouth=mouth)
    batch = load([{"path": str(WIDE), "box": [70, 10, 86, 26]}], recipe)
    assert batch["shown"].shape[-2:] == (96, 128) and read_marks(frames) == [25, 75]
    np.testing.assert_array_equal(batch["stored"][0], frames)
    np.testing.assert_array_equal(batch["mouth"][0], frames[..., 10:26, 70:86])


def test_non_square_pixels_of_a_rotated_video_stay_too(tmp_path):
    def setup(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    path = write_marked(tmp_path / "a.mp4", frames=2, setup=setup)
    batch = load([path], Sample(shown=Video(), stored=Video(square_pixels=False)))
    assert (batch["shown"].shape[-2:], batch["stored"].shape[-2:]) == ((144, 64), (96, 64))


def test_a_pack_keeps_non_square_pixels_and_refuses_the_other_choice(tmp_path):
    recipe = Sample(Window(frames=2), video=Video(square_pixels=False))
    avfeed.pack([WIDE], tmp_path / "pack", recipe, lossless=True)
    np.testing.assert_array_equal(load(tmp_path / "pack", recipe)["video"], load([WIDE], recipe)["video"])
    with pytest.raises(ValueError, match="made with square_pixels=False"):
        avfeed.Loader(tmp_path / "pack", Sample(video=Video()))
    with pytest.warns(avfeed.AvfeedWarning, match=r"square_pixels=False \(not True\)"):
        avfeed.Loader(tmp_path / "pack", Clips(0.2, size=32, audio=False))


def test_a_pack_of_stretched_pixels_does_not_open_as_stored(tmp_path):
    avfeed.pack([WIDE], tmp_path / "pack", Sample(Spread(1), video=Video()))
    with pytest.raises(ValueError, match="made with square_pixels=True"):
        avfeed.scan(tmp_path / "pack")[0].open_video(square_pixels=False)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for number, size in enumerate([(96, 64), (128, 72), (64, 96), (96, 64)]):
        write_marked(folder / f"{number}.mp4", frames=6, size=size)
    return folder


@pytest.mark.parametrize(
    ("step", "sizes"),
    [
        (T.Buckets([(32, 56), (48, 32)]), [(32, 56), (32, 56), (48, 32), (32, 56)]),
        (T.FitPixels(2500, multiple=8), [(40, 56), (32, 64), (56, 40), (40, 56)]),
    ],
)
def test_fitting_steps_give_their_own_buckets_and_the_pixels_of_a_call(shapes, step, sizes, tmp_path):
    recipe = Sample(Spread(2), video=Video(step))
    whole = load(shapes, Sample(Spread(2), video=Video()), ragged=True)["video"]
    avfeed.pack(shapes, tmp_path / "pack", recipe, lossless=True)
    assert all(item["height"] < 64 for item in avfeed.scan(tmp_path / "pack"))
    for source in shapes, tmp_path / "pack":
        batches = epochs(source, recipe, 1, batch_size=dict.fromkeys(sizes, 2))
        rows = {index: row for batch in batches for index, row in zip(batch["index"], batch["video"], strict=True)}
        assert [rows[index].shape[-2:] for index in range(4)] == sizes
        for index, row in rows.items():
            assert np.abs(row.astype(int) - step(whole[index])).mean() < 4  # Chroma is resized before it is converted.
    assert [row.shape[-2:] for row in load(shapes, recipe, batch_size=4, ragged=True)["video"]] == sizes


def unchanged(array, rng):
    return array


@pytest.mark.parametrize(
    "steps",
    [
        (T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandomHorizontalFlip(), T.Normalize(0.4, 0.2)),
        (T.ColorJitter(contrast=0.9), T.RandomCrop(16)),
        (T.Grayscale(), T.RandomCrop(32), T.ColorJitter(0.5, 0.5)),
        (T.Grayscale(3), T.Normalize((0.1, 0.2, 0.3), 0.2)),
    ],
)
def test_folded_colours_equal_the_steps_one_by_one(videos, steps):
    batch = load(videos, Sample(Spread(3), folded=Video(*steps), plain=Video(), by_step=Video(unchanged, *steps)))
    np.testing.assert_array_equal(batch["folded"], batch["by_step"])
    assert read_marks(batch["plain"][0]) == [6, 20, 33]


def test_impossible_steps_are_refused():
    for make, message in [
        (lambda: Video(T.Resize(8), T.BoxCrop("box", 8)), "must be an output's first step"),
        (lambda: Video(unchanged, T.BoxCrop("box", 8)), "must be an output's first step"),
        (lambda: Video(T.BoxCrop("box", 8), T.RandomCrop(9)), "larger than any frame"),
        (lambda: Video(T.Grayscale(), T.Normalize((0, 0, 0), 1)), "the image has 1 channel"),
        (lambda: T.BoxCrop([0, 0, 8, 8], 8), "a column of boxes"),
        (lambda: T.BoxCrop("box", 8)(np.zeros((3, 9, 9), np.uint8)), "only in an output"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()

import functools
import pickle
import zlib
from collections import Counter

import numpy as np
import pytest

from avfeed import transforms as T
from avfeed._ops.resize import resize_bicubic
from avfeed._plan.keys import derive, generator
from avfeed.transforms._chain import Chain, Form, TooSmall
from tests.transforms.reference import noise

FLIP, NORMALIZE = T.RandomHorizontalFlip(), T.Normalize(0.5, 0.5)
FLOAT = np.dtype(np.float32)


def chain(*steps, stream=None):
    return Chain(steps, stream, pixels=True)


def append_draw(array, rng):
    return np.append(array, rng.random())


def unchanged(array, rng):
    rng.random()
    return array


def append_global_draw(array):
    return np.append(array, np.random.random())


def one_by_one(steps, array, key):
    seen = Counter()
    for step in steps:
        kind = zlib.crc32(type(step).__name__.encode())
        array = step(array, generator(derive(key, -5, 0, kind, seen[kind])))
        seen[kind] += 1
    return array


def folded(steps, picture, key):
    """What a reader does."""
    steps, (height, width) = chain(*steps), picture.shape[-2:]
    view = steps.view(height, width, key)
    assert view.size == steps.size_for(height, width)
    box = tuple(np.multiply(view.box, (height, width, height, width)))
    result = resize_bicubic(picture, view.size, box=box, flip=view.flip)
    return steps.apply_rest(steps.normalize(result) if steps.normalize else result, key)


def smooth(height, width):
    """Steep enough that a shift of one pixel shows, and smooth enough that two resizes give what one does."""
    y, x = np.indices((height, width))
    return np.rint(128 + 100 * np.sin([y / 13, x / 13, (x - y) / 17])).astype(np.uint8)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [T.RandomCrop((30, 41)), FLIP],
        [FLIP, T.RandomCrop(40), FLIP, T.CenterCrop((21, 33)), T.RandomCrop(9), FLIP],
        [T.Resize(32), T.CenterCrop(27)],
        [T.Resize((35, 50)), T.RandomCrop(20), FLIP, NORMALIZE],
        [T.Resize(90), FLIP, T.RandomCrop(64)],
        [T.RandomCrop(40), NORMALIZE, FLIP, T.RandomCrop(20)],
        [T.Resize(16), T.Resize(48), T.RandomCrop(40), FLIP],
    ],
    ids=repr,
)
def test_folding_crops_and_flips_after_one_resize_changes_no_byte(steps):
    picture = noise(3, 61, 83)
    for key in range(20):
        np.testing.assert_array_equal(folded(steps, picture, key), one_by_one(steps, picture, key))


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomResizedCrop(32), FLIP],
        [FLIP, T.RandomCrop(50), T.Resize((24, 40))],
        [T.Resize(48), FLIP, T.RandomResizedCrop(24, scale=(0.4, 1)), FLIP, T.RandomCrop(20)],
        [T.Resize(50), T.Resize(40)],
    ],
    ids=repr,
)
def test_other_folds_differ_by_rounding_and_at_the_edges_of_a_crop(steps):
    picture = smooth(61, 83)
    for key in range(20):
        gaps = np.abs(folded(steps, picture, key).astype(int) - one_by_one(steps, picture, key))
        assert gaps[:, 3:-3, 3:-3].max() <= 1
        assert gaps.max() <= 3


@pytest.mark.parametrize(
    ("steps", "num_folded", "fixed_size"),
    [
        ([], 0, None),
        ([T.Resize(8), FLIP], 2, None),
        ([T.Resize(8), T.CenterCrop((8, 12)), NORMALIZE, FLIP], 4, (8, 12)),
        ([T.CenterCrop((20, 40)), T.Resize(10)], 2, (10, 20)),
        ([T.RandomResizedCrop(8), unchanged, T.CenterCrop(4), NORMALIZE], 1, (8, 8)),
        ([NORMALIZE, NORMALIZE], 1, None),
        ([T.Resize((8, 8)), T.Resize(32), FLIP], 1, (8, 8)),
        ([T.Resize(8), T.Resize((32, 32))], 1, None),
    ],
)
def test_folding_stops_at_a_function_or_where_a_resized_picture_is_enlarged(steps, num_folded, fixed_size):
    assert chain(*steps).rest == tuple(steps[num_folded:])
    assert chain(*steps).fixed_size == fixed_size


def test_a_subclass_with_a_call_of_its_own_is_called():
    class Inverted(T.CenterCrop):
        def __call__(self, array, rng=None):
            return 255 - super().__call__(array)

    picture = noise(3, 8, 8)
    np.testing.assert_array_equal(folded([Inverted(4)], picture, 0), 255 - picture[:, 2:6, 2:6])


def test_a_small_picture_raises_too_small():
    steps = chain(T.Resize(20), T.CenterCrop((20, 30)))
    assert steps.size_for(40, 60) == (20, 30)
    with pytest.raises(TooSmall, match="20x20 picture is smaller than the crop of 30x20"):
        steps.size_for(40, 40)
    with pytest.raises(TooSmall):
        steps.view(40, 40, 0)


def test_a_pack_keeps_the_size_of_a_leading_resize_that_shrinks_and_draws_the_same_on_it():
    steps = chain(T.Resize(50, max_size=70), T.RandomCrop(16), T.RandomHorizontalFlip())
    assert steps.stored_size(360, 640) == (39, 70)
    assert steps.view(39, 70, 3) == steps.view(360, 640, 3)
    assert steps.stored_size(30, 40) == (30, 40)
    assert chain(T.CenterCrop(100), T.Resize(50)).stored_size(360, 640) == (360, 640)
    assert chain(T.Resize(50), T.RandomResizedCrop(16)).stored_size(360, 640) == (360, 640)


def test_draws_stay_as_they_are():
    def pixels(steps, key):
        view = steps.view(240, 320, key)
        return *np.rint(np.multiply(view.box, (240, 320, 240, 320))).astype(int).tolist(), view.flip

    assert [pixels(chain(T.RandomResizedCrop(224), FLIP), key) for key in (0, 1, 2**64 - 1)] == [
        (66, 128, 128, 154, True),
        (46, 123, 104, 92, True),
        (5, 27, 210, 196, False),
    ]
    assert [pixels(chain(T.RandomCrop(100), stream=stream), 7) for stream in (None, 0, "teacher")] == [
        (0, 88, 100, 100, False),
        (54, 61, 100, 100, False),
        (89, 21, 100, 100, False),
    ]
    drawn = chain(append_draw, append_draw, T.Seeded(append_global_draw)).apply_rest(np.zeros(0), 7)
    assert drawn.tolist() == [0.8277714127108704, 0.6450180357766048, 0.8105707765677077]


def test_a_step_of_another_kind_changes_no_draw():
    plain = chain(T.RandomCrop(20), append_draw)
    longer = chain(T.RandomHorizontalFlip(0), T.RandomCrop(20), NORMALIZE, unchanged, functools.partial(append_draw))
    for key in range(20):
        assert longer.view(60, 80, key) == plain.view(60, 80, key)
        assert longer.apply_rest(np.zeros(0), key) == plain.apply_rest(np.zeros(0), key)


def test_a_step_draws_the_same_whether_or_not_it_folds():
    picture, steps = noise(3, 40, 50), [T.RandomCrop(30), FLIP, T.RandomCrop(20), FLIP]
    for key in range(20):
        for place in 0, 2:
            split = [*steps[:place], unchanged, *steps[place:]]
            np.testing.assert_array_equal(folded(split, picture, key), folded(steps, picture, key))


def test_keys_streams_and_repeats_of_a_step_draw_apart():
    chains = [chain(append_draw, append_draw, stream=stream) for stream in (None, 0, 1, "", "teacher")]
    draws = [draw for steps in chains for key in range(10) for draw in steps.apply_rest(np.zeros(0), key)]
    assert len(set(draws)) == 100


def test_paired_outputs_of_different_sizes_get_the_same_box():
    low, high = chain(T.RandomResizedCrop(16), FLIP), chain(T.RandomResizedCrop(64), FLIP, NORMALIZE)
    for key in range(20):
        assert low.view(240, 320, key)._replace(size=(64, 64)) == high.view(240, 320, key)


def test_a_chain_pickles():
    steps = chain(T.RandomResizedCrop(8), FLIP, NORMALIZE, append_draw, T.Seeded(append_global_draw), stream="a")
    copy = pickle.loads(pickle.dumps(steps))
    assert copy.view(40, 50, 3) == steps.view(40, 50, 3)
    np.testing.assert_array_equal(copy.apply_rest(np.zeros(0), 3), steps.apply_rest(np.zeros(0), 3))


@pytest.mark.parametrize(
    ("steps", "time_axis", "expected"),
    [
        ([], 0, Form((4, 6), FLOAT, 0)),
        ([lambda x, rng: x.T], 0, Form((6, 4), FLOAT, 1)),
        ([lambda x, rng: x.T], None, Form((6, 4), FLOAT, None)),
        ([lambda x, rng: x[::8]], 0, Form((1, 6), FLOAT, 0)),
        ([lambda x, rng: x.reshape(-1, 4, 6)], 0, Form((1, 4, 6), FLOAT, 0)),
        ([lambda x, rng: x.mean(0), lambda x, rng: x > 0], 0, Form((6,), np.dtype(bool), None)),
    ],
)
def test_probing_learns_the_shape_type_and_time_axis(steps, time_axis, expected):
    assert Chain(steps, pixels=False).probe(Form((4, 6), FLOAT, time_axis)) == expected


def test_only_one_axis_may_vary_with_time():
    with pytest.raises(ValueError, match="only one axis of a step's result may vary with time"):
        chain(lambda x, rng: x @ x.T).probe(Form((4, 6), FLOAT, 0))


@pytest.mark.parametrize("result", [None, "text", {"video": 1}, [[1], [1, 2]]], ids=repr)
def test_a_step_must_return_numbers(result):
    with pytest.raises(TypeError, match="must return a numeric array"):
        chain(lambda array, rng: result).apply_rest(np.zeros(1), 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: chain(T.RandomHorizontalFlip), r"write RandomHorizontalFlip\(...\)"),
        (lambda: chain([FLIP]), "a step must be a callable"),
        (lambda: chain(append_global_draw), "append_global_draw does not accept"),
        (lambda: chain(np.abs), "does not accept"),
        (lambda: chain(stream=1.5), "stream must be an integer or a string"),
        (lambda: chain(stream=True), "stream must be an integer or a string"),
        (lambda: chain(T.Resize(100), T.CenterCrop(101)), "larger than any frame"),
        (lambda: chain(T.RandomResizedCrop(8), T.RandomCrop((4, 9))), "larger than any frame"),
        (lambda: Chain([FLIP], pixels=False), "RandomHorizontalFlip is a step for video and images"),
        (lambda: Chain([NORMALIZE], pixels=False), "Normalize is a step for video and images"),
    ],
)
def test_a_bad_step_is_refused_when_the_chain_is_made(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_torch_module_must_be_seeded():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match=r"Dropout takes a tensor .* wrap it in Seeded"):
        chain(torch.nn.Dropout())

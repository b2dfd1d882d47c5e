import pickle
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.random import default_rng

from avfeed import transforms as T

ONES = np.ones(64, np.float32)


def global_draws(array=None):
    """Let other threads run between the draws."""
    draws = []
    for _ in range(3):
        draws += [random.random(), np.random.random(), random.gauss(0, 1), np.random.randn()]
        time.sleep(0.0002)
    return np.array(draws)


def failing(array):
    global_draws()
    raise KeyError("from the function")


def test_the_draws_follow_the_generator_alone():
    step = T.Seeded(global_draws)
    first = step(ONES, default_rng(0))
    global_draws()
    np.testing.assert_array_equal(step(ONES, default_rng(0)), first)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(step))(ONES, default_rng(0)), first)
    assert len({*first, *step(ONES, default_rng(1))}) == 2 * len(first)


def test_the_global_generators_go_on_as_if_nothing_had_run_even_after_an_error():
    def start():
        random.seed(5)
        np.random.seed(5)
        global_draws()  # an odd number of normal draws leaves one cached

    start()
    expected = global_draws()
    start()
    T.Seeded(global_draws)(ONES, default_rng(0))
    with pytest.raises(KeyError, match="from the function"):
        T.Seeded(failing)(ONES, default_rng(0))
    np.testing.assert_array_equal(global_draws(), expected)


def test_threads_draw_what_one_thread_draws():
    def run(seed):
        return T.Seeded(global_draws)(ONES, default_rng(seed))

    expected = [run(seed) for seed in range(40)]
    before = random.getstate()
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(run, range(40))), expected)
    assert random.getstate() == before


def test_a_seeded_function_may_call_another():
    def outer(array):
        T.Seeded(global_draws)(array, default_rng(9))
        return global_draws()

    np.testing.assert_array_equal(T.Seeded(outer)(ONES, default_rng(0)), T.Seeded(global_draws)(ONES, default_rng(0)))


def test_a_torch_module_gets_a_tensor_of_its_own_and_repeats():
    torch = pytest.importorskip("torch")
    step, before = T.Seeded(torch.nn.Dropout(inplace=True)), torch.get_rng_state()
    first, again, other = (step(ONES[::-1], default_rng(seed)) for seed in (0, 0, 1))
    assert type(first) is np.ndarray
    assert set(first) == {0, 2}
    assert first.tolist() == again.tolist() != other.tolist()
    assert (ONES == 1).all()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_steps_do_not_load_torch():
    program = """
import sys, numpy as np
from avfeed import transforms as T
from avfeed.transforms._chain import Chain
chain = Chain([T.Seeded(np.flip), T.Resize(4), T.Normalize(0.5, 0.5)], pixels=True)
print(chain.apply_rest(np.zeros((3, 8, 8), np.uint8), 0).shape, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(3, 4, 4) False\n"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Seeded(3), "takes a callable, got 3"),
        (lambda: T.Seeded(T.Resize), "got the class itself"),
        (lambda: T.Seeded(lambda array, rng: array), r"calls fn\(array\)"),
        (lambda: T.Seeded(global_draws)(ONES, None), r"call it as step\(array, rng\)"),
    ],
)
def test_a_bad_argument_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()

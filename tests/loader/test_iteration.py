import gc
import pickle
import random
import signal
import subprocess
import sys
import threading
from itertools import islice

import numpy as np
import psutil
import pytest

import avfeed
from avfeed import Loader
from avfeed.recipes import LipSync, Waveform
from tests.support.loading import Noise, counted, digest, digests, draw, settle

MASKED = Waveform(max_samples=20_000, normalize=True, masking={})


def workers_alive():
    return [thread for thread in threading.enumerate() if thread.name.startswith("avfeed")]


@pytest.mark.parametrize(
    "recipe", [Noise(), draw, MASKED, LipSync(size=64)], ids=["rows", "function", "batch", "video"]
)
def test_the_same_seed_gives_the_same_bytes_with_any_workers(speech_folder, face_folder, recipe):
    folder = face_folder if isinstance(recipe, LipSync) else speech_folder
    runs = []
    for workers, seed in (0, 3), (1, 3), (5, 3), (1, 4):
        with Loader(folder, recipe, batch_size=4, seed=seed, workers=workers) as loader:
            runs.append(digests(loader) + digests(loader))
    assert runs[0] == runs[1] == runs[2] != runs[3]
    assert len(set(runs[0])) == len(runs[0])


def test_batches_follow_the_public_plan(catalog):
    sizes = catalog.table["num_samples"].to_numpy()
    loader = Loader(catalog, Waveform(), max_tokens=100_000, seed=2, rank=1, world_size=2, workers=2)
    loader.set_epoch(4)
    planned = avfeed.Plan(sizes, max_tokens=100_000, seed=2).batches(4, 1, 2)
    assert [batch["index"].tolist() for batch in loader] == [batch.tolist() for batch in planned]


def test_a_samples_draws_survive_filtering_and_batching(catalog):
    def draws(source, size):
        batches = list(Loader(source, draw, batch_size=size, columns=["row_id"], workers=0))
        return {row: value for batch in batches for row, value in zip(batch["row_id"], batch["draw"], strict=True)}

    assert draws(catalog.filter(np.arange(23) % 2 == 1), 3).items() < draws(catalog, 5).items()


@pytest.mark.parametrize("world_size", [1, 2, 8, 128])
def test_evaluating_101_items_counts_each_once(world_size):
    loaders = [
        Loader(range(101), batch_size=4, shuffle=False, rank=rank, world_size=world_size, workers=0)
        for rank in range(world_size)
    ]
    epochs = [list(loader) for loader in loaders]
    assert {len(epoch) for epoch in epochs} == {len(loader) for loader in loaders} == {len(loaders[0])}
    assert sorted(row for epoch in epochs for row in counted(epoch)) == list(range(101))


def test_fill_gives_one_shape_and_step_multiple_whole_groups(catalog):
    batches = list(Loader(catalog, draw, batch_size=5, remainder="fill", step_multiple=4))
    assert [len(batch["draw"]) for batch in batches] == [5] * 8
    assert sorted(counted(batches)) == list(range(23))


def test_the_epoch_turns_with_the_last_batch_and_restarts_after_a_break(catalog):
    loader = Loader(catalog, draw, batch_size=5)
    first = digests(islice(loader, 2))
    iter(loader)
    assert (loader.epoch, loader.step, loader.steps_left) == (0, 2, 3)
    assert digests(islice(loader, len(loader)))[:2] == first
    assert (loader.epoch, loader.step) == (1, 0)
    batches = iter(loader)
    loader.sampler.set_epoch(0)
    assert digest(next(batches)) == first[0]
    loader.set_epoch(0)
    assert digest(next(batches)) == first[1]


def test_forever_goes_on_across_epochs(catalog):
    loader, other = (Loader(catalog, draw, batch_size=5) for _ in range(2))
    assert digests(islice(loader.forever(), 7)) + digests(islice(loader.forever(), 3)) == digests([*other, *other])


def test_without_shuffle_passes_are_equal_until_set_epoch(catalog):
    loader = Loader(catalog, draw, batch_size=5, shuffle=False)
    first = list(loader)
    assert counted(first) == list(range(23))
    assert digests(loader) == digests(first)
    loader.set_epoch(2)
    assert digests(loader) != digests(first)


def test_two_loops_at_once_are_refused(catalog):
    loader = Loader(catalog, draw, batch_size=5)
    with pytest.raises(RuntimeError, match="newer loop"):
        list(zip(loader, loader, strict=True))


def test_batch_at_repeats_a_batch_and_moves_nothing(catalog):
    loader = Loader(catalog, MASKED, batch_size=4, rank=1, world_size=2)
    seen = [digests(loader), digests(loader)]
    state = loader.state_dict()
    assert [[digest(loader.batch_at(epoch, step)) for step in range(3)] for epoch in range(2)] == seen
    assert loader.state_dict() == state
    with pytest.raises(IndexError, match="step 3 of an epoch of 3"):
        loader.batch_at(0, 3)


def test_global_generators_are_left_alone(catalog):
    before = random.getstate(), pickle.dumps(np.random.get_state())
    list(Loader(catalog, MASKED, batch_size=4))
    assert (random.getstate(), pickle.dumps(np.random.get_state())) == before


@pytest.mark.parametrize(("options", "most"), [({"prefetch": 3}, 4), ({"prefetch": 9, "prefetch_bytes": 700_000}, 3)])
def test_prefetch_is_bounded_and_crosses_the_epoch(options, most):
    loaded = []

    class Counting:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            loaded.append(index)
            return np.zeros(150_000, np.uint8)

    with Loader(Counting(), batch_size=2, workers=1, **options) as loader:
        list(loader)
        settle(loader)
        assert len(loaded) == 2 * most


def test_workers_end_on_break_close_and_collection(catalog):
    gc.collect()
    before = set(workers_alive())
    loader = Loader(catalog, Noise(), batch_size=2, workers=3)
    for _ in loader:
        assert len(set(workers_alive()) - before) == 3
        break
    assert set(workers_alive()) <= before
    list(loader)
    loader.close()
    assert set(workers_alive()) <= before
    list(loader)
    del loader
    assert set(workers_alive()) <= before


@pytest.mark.slow
@pytest.mark.parametrize("interrupt", [False, True])
def test_a_program_ends_with_work_in_flight(face_folder, interrupt):
    program = f"""
import signal, avfeed
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
batches = avfeed.Loader({str(face_folder)!r}, avfeed.recipes.LipSync(size=64), batch_size=2, workers=3).forever()
next(batches)
print(flush=True)
while {interrupt}:
    next(batches)
"""
    child = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        child.stdout.readline()
        if interrupt:
            child.send_signal(signal.SIGINT)
        _, errors = child.communicate(timeout=60)
    finally:
        child.kill()
    assert (child.returncode, errors[-18:]) == ((-signal.SIGINT, "KeyboardInterrupt\n") if interrupt else (0, ""))


@pytest.mark.parametrize("recipe", [MASKED, LipSync(size=64)], ids=["audio", "video"])
def test_memory_and_open_files_stay_flat_over_20_epochs(speech_folder, face_folder, recipe):
    process, marks = psutil.Process(), []
    with Loader(
        face_folder if isinstance(recipe, LipSync) else speech_folder, recipe, batch_size=2, workers=0
    ) as loader:
        for _ in range(25):
            counted(loader)
            marks.append((process.memory_info().rss, process.num_fds()))
    assert marks[-1][0] - marks[4][0] < 8 << 20
    assert marks[-1][1] <= marks[4][1]


def test_a_loader_pickles_with_its_position(catalog):
    loader = Loader(catalog, MASKED, batch_size=4)
    next(batches := loader.forever())
    assert digests(islice(pickle.loads(pickle.dumps(loader)).forever(), 8)) == digests(islice(batches, 8))


def test_rank_comes_from_the_launcher_unless_given(catalog, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert "rank 2 of 4" in repr(Loader(catalog, draw))
    assert "rank 0 of 1" in repr(Loader(catalog, draw, world_size=1))
    with pytest.raises(ValueError, match="needs rank="):
        Loader(catalog, draw, world_size=2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"recipe": Waveform}, TypeError, r"Waveform\(\)"),
        ({"recipe": "waveform"}, TypeError, "avfeed.recipes"),
        ({"recipe": Noise(), "max_tokens": 10}, ValueError, "use batch_size"),
        ({"batch_size": 30, "remainder": "drop"}, ValueError, "leaves nothing"),
        ({"max_tokens": 10}, avfeed.ManifestError, "23 larger than max_tokens=10"),
        ({"columns": ["speaker"]}, ValueError, "no column 'speaker'"),
        ({"output": "jax"}, ValueError, "'jax'"),
        ({"rank": 2, "world_size": 2}, ValueError, "below world_size"),
    ],
)
def test_bad_arguments_are_named(catalog, options, error, message):
    with pytest.raises(error, match=message):
        Loader(catalog, **{"recipe": draw, **options})


@pytest.mark.slow
def test_numpy_output_imports_no_torch(speech_folder):
    program = f"""
import sys, avfeed
assert len(list(avfeed.Loader({str(speech_folder)!r}, avfeed.recipes.Waveform(), batch_size=8))) == 3
assert not {{"torch", "ray", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)

"""A `Sample` gets what the loader gives any recipe."""

import shutil
import tarfile

import numpy as np
import pytest

import avfeed
from avfeed import Sample, Spread, Window
from avfeed import transforms as T
from avfeed._plan.keys import generator
from avfeed._storage import forget_remote, traffic
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from tests.recipes.sample.corpus import RATE, epochs, load, write_frame_folder, write_manifest, write_pairs
from tests.support import AWKWARD
from tests.support.engine import prefetch
from tests.support.loading import digests
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

PIXELS = T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.Normalize(0.4, 0.2)


class Backwards(Sample):
    def draw(self, item, rng):
        return {"frames": np.arange(rng.integers(2, 5))[::-1] + rng.integers(20)}


def halved(wave, rng):
    return wave[::2] * np.float32(rng.random())


RECIPES = {
    "speech": Sample(
        Window(1.1, short="pad"),
        audio=Audio(RATE),
        clean=Audio(RATE, halved, source="clean"),
        codes=Array(source=".npy", rate=50),
        ids=Text(str.encode),
        who=Column("speaker"),
    ),
    "whole speech": Sample(audio=Audio(RATE), wide=Audio(12000, source="clean", channels="all")),
    "clips": Sample(
        Window(frames=4, fps=8),
        video=Video(*PIXELS, layout="CTHW", dtype="float16"),
        audio=Audio(16000, optional=True),
        pose=Video(*PIXELS, source="pose", optional=True),
        cover=Image(*PIXELS, source="cover", optional=True),
    ),
    "own draw": Backwards(video=Video(*PIXELS), audio=Audio(16000, optional=True)),
    "views": Sample(
        Window(frames=[2, 4], fps=8, views=2),
        video=Video(T.Buckets([(16, 24)]), T.ThreeCrop(16), T.ColorJitter(0.3), T.Normalize(0.4, 0.2)),
        audio=Audio(16000, optional=True),
    ),
    "boxes": Sample(Spread(fps=1, jitter=True), video=Video(T.BoxCrop(".npy", 16), T.Grayscale(), *PIXELS)),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write_pairs(folder)
    write_frame_folder(folder / "pose", 100)
    names = "plain.mp4", "no_audio.mp4", "fps_30.mp4", "open_gop.mp4"
    rows = [{"path": shutil.copy(AWKWARD / name, folder).rpartition("/")[2]} for name in names]
    rows[0] |= {"pose": "pose", "cover": "pose/003.png"}
    for item in avfeed.scan(write_manifest(folder / "videos.jsonl", rows)):
        np.save(item.path.replace(".mp4", ".npy"), np.linspace([0, 0, 40, 40], [50, 9, 99, 60], item["num_frames"]))
    return folder


def manifest(name):
    return "train.jsonl" if "speech" in name else "videos.jsonl"


def reference(corpus, name):
    return epochs(corpus / manifest(name), RECIPES[name], 2, batch_size=2)


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("options", [{"workers": 3}, pytest.param({"processes": 1}, marks=pytest.mark.slow)], ids=str)
def test_workers_and_processes_give_the_same_batches(corpus, name, options):
    assert digests(epochs(corpus / manifest(name), RECIPES[name], 2, batch_size=2, **options)) == digests(
        reference(corpus, name)
    )


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_device_ends_with_the_same_bytes(corpus, name, device):
    pytest.importorskip("torch")
    moved = epochs(corpus / manifest(name), RECIPES[name], 2, batch_size=2, device=device)
    for got, host in zip(moved, reference(corpus, name), strict=True):
        assert got.keys() == host.keys()
        for key, array in host.items():
            np.testing.assert_array_equal(got[key].cpu().numpy(), array, key, strict=True)


@pytest.mark.parametrize("name", RECIPES)
def test_a_subclass_that_fills_its_own_rows_gets_the_same_batches(corpus, name):
    recipe = RECIPES[name]

    class Own(type(recipe)):
        def fill(self, item, rng, row):
            super().fill(item, rng, row)

    own = epochs(corpus / manifest(name), Own(recipe.window, **recipe.outputs), 2, batch_size=2)
    np.testing.assert_equal(own, reference(corpus, name))


def test_a_run_resumes_on_another_batch_size(corpus):
    loader = avfeed.Loader(corpus / "train.jsonl", RECIPES["speech"], batch_size=2, workers=0)
    batches = iter(loader)
    next(batches)
    resumed = avfeed.Loader(corpus / "train.jsonl", RECIPES["speech"], batch_size=1, workers=0)
    resumed.load_state_dict(loader.state_dict())
    np.testing.assert_array_equal(np.concatenate([batch["clean"] for batch in resumed]), next(batches)["clean"])


def test_sidecars_are_found_in_an_archive(corpus, tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        archive.add(corpus / "noisy", "noisy")
    recipe = Sample(Window(0.5), audio=Audio(RATE), codes=Array(source=".npy", rate=50))
    np.testing.assert_equal(load(tmp_path / "shard.tar", recipe), load(corpus / "noisy", recipe))


def test_stats_count_the_padding_of_the_medium_in_path(corpus):
    with avfeed.Loader(corpus / "train.jsonl", Sample(ids=Text(str.encode), audio=Audio(RATE)), batch_size=4) as loader:
        list(loader)
        assert loader.stats.padding == pytest.approx(1 - 45600 / 64000)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_prefetching_brings_every_byte_that_a_remote_sample_needs(corpus, s3, name):  # noqa: F811
    recipe, catalog = RECIPES[name], avfeed.scan(f"{s3.put_folder(corpus)}/{manifest(name)}")
    assert digests(epochs(catalog, recipe, 2, batch_size=2, workers=2)) == digests(reference(corpus, name))
    row = {key: np.empty(shape, dtype) for key, (shape, dtype) in recipe.layout([catalog[0]]).items()}
    forget_remote()
    before = traffic().requests
    prefetch(recipe, catalog[0], 7)
    prefetched = traffic().requests
    recipe.fill(catalog[0], generator(7), row)
    assert before < prefetched == traffic().requests

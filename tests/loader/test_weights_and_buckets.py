"""How `weights` and `buckets` meet catalogs, recipes, bad files and reports. `test_orders` has the plan's promises."""

import threading
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

import avfeed
from avfeed import AvfeedWarning, Loader, Sample, Window, mix
from avfeed import transforms as T
from avfeed.outputs import Audio, Image, Video
from avfeed.recipes import Clips, Waveform
from tests.loader.test_orders import Corpus
from tests.recipes.sample.corpus import write_manifest
from tests.support import AWKWARD
from tests.support.loading import Noise, counted, digests, draw
from tests.support.pages import parse

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
WEIGHTS = np.r_[0, 0, 0, 4, np.ones(19)]
LABELS = ["<b>rare</b>"] * 3 + ["usual"] * 20


@pytest.fixture(scope="module")
def labelled(catalog):
    return catalog.with_columns(weight=WEIGHTS, kind=LABELS)


def loaded(item, rng):
    item.read_audio()
    return {"loaded": item.index}


def test_a_column_an_array_and_a_function_give_the_same_batches(labelled):
    torch = pytest.importorskip("torch")
    forms = [("weight", "kind"), (WEIGHTS, LABELS), (lambda data: WEIGHTS.tolist(), lambda data: data.table["kind"])]
    forms += [(torch.tensor(WEIGHTS).float(), list(torch.arange(23) > 2)), (pa.array(WEIGHTS), pa.array(LABELS))]
    runs = [digests(Loader(labelled, draw, batch_size=4, weights=w, buckets=b)) for w, b in forms]
    assert runs == runs[:1] * len(forms)


def test_each_repeat_is_valid_and_has_its_own_crop(labelled):
    batches = list(Loader(labelled, Waveform(max_samples=1000), batch_size=5, weights="weight"))
    assert Counter(counted(batches)) == {3: 4} | dict.fromkeys(range(4, 23), 1)
    assert len({audio.tobytes() for batch in batches for audio in batch["audio"][batch["index"] == 3]}) == 4


def test_arrays_go_by_the_catalogs_rows_when_some_are_left_out(catalog):
    short = np.array([item["num_samples"] < 24_000 for item in catalog])
    favourite = int(np.flatnonzero(~short)[-1])
    weights = np.where(short, np.nan, np.arange(23) == favourite)
    buckets = [None if is_short else row for row, is_short in enumerate(short)]
    loader = Loader(catalog, Waveform(min_samples=24_000), batch_size=4, weights=weights, buckets=buckets)
    assert counted(loader) == [favourite] * np.count_nonzero(~short)


@pytest.mark.parametrize("options", [{"workers": 2}, pytest.param({"processes": 1}, marks=pytest.mark.slow)], ids=str)
def test_a_stand_in_is_from_the_same_bucket_and_has_a_weight(damage, options):
    weights = np.r_[1, 0, 0, np.ones(20)]
    with Loader(damage(0), loaded, batch_size=2, weights=weights, buckets=np.arange(23) < 4, **options) as loader:
        assert {row for _ in range(4) for batch in loader for row in batch["loaded"][batch["failed"]]} == {3}


def test_a_bucket_without_a_good_item_gives_a_batch_of_another_within_its_size(damage):
    loader = Loader(damage(0, 1, 2), loaded, batch_size={"<b>rare</b>": 3, "usual": 2}, buckets=LABELS, shuffle=False)
    first, *others = loader
    assert first["failed"].tolist() == [True, True] and min(first["loaded"]) > 2
    assert counted(others) == list(range(3, 23)) and len(loader.failures) == 3


def test_an_item_that_fails_on_some_draws_stands_in_for_itself_in_a_bucket_of_one(catalog):
    def flaky(item, rng):
        if item.index == 0 and rng.random() < 0.5:
            raise avfeed.MediaError(item.path, "this window is damaged")
        return {"loaded": item.index}

    loader = Loader(catalog, flaky, batch_size=12, weights=np.r_[24, np.ones(22)], buckets=np.arange(23) > 0)
    [batch] = [batch for batch in loader if batch["index"][0] == 0]
    assert not batch["loaded"].any() and 0 < batch["failed"].sum() < 12


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 32}, {"max_tokens": 400}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_a_large_bucket_of_bad_files_does_not_end_the_run(options, seed):
    corpus = Corpus(6000, 1, range(101))
    corpus.buckets[1:101] = "x"
    batches = list(Loader(corpus, buckets="buckets", sizes="sizes", seed=seed, workers=0, **options))
    assert sorted(counted(batches)) == [0, *range(101, 6000)]
    assert all(len(set(corpus.buckets[batch["loaded"]])) == 1 for batch in batches)


def test_many_failures_still_end_a_run_with_buckets():
    with pytest.raises(avfeed.MediaError, match="over max_failure_share"):
        list(Loader(Corpus(600, 1, range(0, 600, 5)), buckets="buckets", batch_size=8))


def test_stand_ins_that_are_left_out_leave_a_multiple_of_rows():
    corpus = Corpus(8, 0, range(4, 8))
    corpus.sizes = np.array([40] * 4 + [5] * 4)
    assert [len(batch["index"]) for batch in Loader(corpus, sizes="sizes", max_tokens=130, batch_multiple=2)] == [2] * 3


@pytest.mark.slow
def test_worker_processes_get_the_values_and_not_the_function():
    corpus, lock, drawn = Corpus(200, 0, range(0, 200, 9)), threading.Lock(), []

    def labels(data):
        with lock:
            drawn.append(np.random.default_rng(len(drawn)).integers(4, size=len(data)))
        return drawn[-1]

    with Loader(corpus, batch_size=8, buckets=labels, processes=1, max_failure_share=1) as loader:
        assert all(len(set(drawn[0][batch["loaded"]])) == 1 for batch in loader)


def test_buckets_that_are_never_drawn_and_much_filler_are_warned_of():
    with pytest.warns(AvfeedWarning, match="no epoch draws 4 items"):
        Loader(range(15), batch_size=2, weights=[1] * 10 + [1e-3] * 5, buckets=[0] * 10 + [1, 2, 3, 4, 5])
    with pytest.warns(AvfeedWarning, match="10 of 16 batches are filler"):
        Loader(range(10), batch_size=2, buckets=np.arange(10) % 2, shape_group=8)


def test_drop_warns_of_buckets_that_never_fill_a_batch(labelled):
    with pytest.warns(AvfeedWarning, match="leaves out 3 items in every epoch"):
        Loader(labelled, draw, batch_size=4, buckets="kind", remainder="drop")
    with pytest.raises(ValueError, match="leaves nothing"):
        Loader(labelled, draw, batch_size=21, buckets="kind", remainder="drop")


def test_a_recipe_gives_its_own_buckets_which_split_the_users(labelled):
    @dataclass(frozen=True)
    class Parity(Noise):
        def shape_buckets(self, catalog):
            return np.arange(len(catalog)) % 2

    own = Loader(labelled, Parity(2), batch_size={0: 12, 1: 6}, shuffle=False)
    assert [batch["index"].tolist() for batch in own] == [[*range(0, 23, 2)], [*range(1, 12, 2)], [*range(13, 23, 2)]]
    both = Loader(labelled, Parity(2), batch_size={"<b>rare</b>": 2, "usual": 10}, buckets="kind", shuffle=False)
    assert [batch["index"].tolist() for batch in both] == [[0, 2], [1], [*range(4, 23, 2)], [*range(3, 23, 2)]]
    assert both.stats.buckets == {"<b>rare</b>": 3, "usual": 20}


def test_a_sample_with_buckets_keeps_pictures_of_one_size_together(tmp_path):
    rows = [{"path": str(AWKWARD / name), "all": 0, "shape": [1, 2]} for name in ("plain.mp4", "rotate_90.mp4") * 2]
    source, recipe = (
        write_manifest(tmp_path / "videos.jsonl", rows),
        Sample(Window(frames=2), video=Video(T.Resize(16))),
    )
    with pytest.raises(ValueError, match="use buckets=True"):
        Loader(source, recipe, batch_size=4)
    for buckets, batch_size in (True, 4), ("all", 4), ("shape", {(1, 2): 4}):
        wide, tall = Loader(source, recipe, shuffle=False, buckets=buckets, batch_size=batch_size)
        assert (wide["index"].tolist(), tall["index"].tolist()) == ([0, 2], [1, 3])
        assert wide["video"].shape == (2, 2, 3, 16, tall["video"].shape[3]) != tall["video"].shape


def test_a_picture_size_is_a_bucket_even_if_it_is_the_only_one_and_rows_without_a_picture_join_it(tmp_path):
    rows = [{"path": str(AWKWARD / "s24.wav"), "cover": cover} for cover in (str(AWKWARD / "grey.jpg"), None)]
    recipe = Sample(audio=Audio(8000), cover=Image(source="cover", optional=True))
    loader = Loader(write_manifest(tmp_path / "songs.jsonl", rows), recipe, batch_size=2, buckets=True)
    [batch] = loader
    assert loader.stats.buckets == {str(batch["cover"].shape[2:]): 2}


def test_a_buckets_batch_size_counts_rows_and_not_items(face_folder):
    recipe = Clips(0.2, size=8, samples_per_item=2)
    loader = Loader(face_folder, recipe, batch_size={0: 4, 1: 6}, buckets=[0, 0, 1, 1, 1], shuffle=False)
    assert [batch["index"].tolist() for batch in loader] == [[0, 0, 1, 1], [2, 2, 3, 3, 4, 4]]


def test_stats_and_the_preview_show_counts_by_bucket_and_the_padding(labelled):
    loader = Loader(labelled, Waveform(), batch_size=4, buckets="kind")
    page = avfeed.preview(loader, batches=len(loader))
    batches = list(loader)
    padding = sum(batch["padding_mask"].sum() for batch in batches) / sum(batch["audio"].size for batch in batches)
    for report in loader.stats, page:
        assert (report.buckets, report.padding) == ({"<b>rare</b>": 3, "usual": 20}, pytest.approx(padding))
        assert "bucket usual: 20 items" in str(report) and f"padding: {padding:.1%}" in str(report)
    headings = [heading.text for heading in parse(page.html).all("h2")]
    assert sum("bucket <b>rare</b>, " in text and "% padding" in text for text in headings) == 1
    assert "<b>rare" not in page.html and "<h3>Buckets</h3>" in page.html


def test_stats_count_a_functions_padding_without_sizes(catalog):
    loader = Loader(catalog, lambda item, rng: {"x": np.zeros(1 + 2 * (item.index == 0))}, batch_size=23)
    list(loader)
    assert loader.stats.padding == pytest.approx(1 - 25 / 69)


def test_stats_sum_up_the_smallest_of_very_many_buckets():
    loader = Loader(range(101), batch_size=2, buckets=np.arange(101).clip(max=99))
    list(loader)
    assert "bucket 99: 2 items\nand 36 items from 36 other buckets" in str(loader.stats)


@pytest.mark.slow
def test_bench_tries_a_pack_with_arrays(catalog):
    options = {"weights": WEIGHTS, "buckets": LABELS, "batch_size": {"<b>rare</b>": 1, "usual": 4}, "workers": 0}
    report = avfeed.bench(catalog, Waveform(min_samples=16_000), seconds=0.05, **options)
    assert "a pack" in [trial.change for trial in report.trials] and "bucket usual" in str(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "wieght"}, "no column 'wieght' to take weights from; there are .*'weight'"),
        ({"weights": "kind"}, "the column 'kind' holds .*string"),
        ({"weights": "gap"}, r"005\.wav: its weight is NaN or missing"),
        ({"buckets": "gap"}, r"005\.wav: its bucket is None"),
        ({"weights": -WEIGHTS}, r"003\.wav: its weight is -4"),
        ({"weights": WEIGHTS[:22]}, "22 weights for 23 items"),
        ({"buckets": LABELS * 2}, "46 buckets for 23 items"),
        ({"buckets": True}, "this one has none"),
        ({"weights": {"usual": 1}}, "got a dict"),
        ({"batch_size": {"usual": 2}, "buckets": "kind"}, "no entry for the bucket '<b>rare</b>'"),
    ],
)
def test_bad_values_are_refused_at_the_start_with_their_item(labelled, options, message):
    source = labelled.with_columns(gap=[None if row == 5 else 1 for row in range(23)])
    with pytest.raises(ValueError, match=message):
        Loader(source, Waveform(), **options)


def test_in_a_mix_each_source_needs_the_column(labelled, catalog):
    with pytest.raises(ValueError, match="fits only one source"):
        Loader(mix({"a": labelled, "b": labelled}), draw, weights=WEIGHTS)
    with pytest.raises(ValueError, match=r"(?s)no column 'weight'.*the source 'b'"):
        Loader(mix({"a": labelled, "b": catalog}), draw, weights="weight")

"""A ragged batch holds the padded batch's rows, without their padding."""

import json
import shutil

import numpy as np
import pytest

import avfeed
from avfeed import AvfeedWarning, Loader, Sample, Window, mix
from avfeed import transforms as T
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from avfeed.recipes import AudioText, Clips, CodecTTS, Masking, Waveform
from tests.recipes.sample.corpus import RATE, load, write_frame_folder, write_manifest, write_pairs
from tests.support import AWKWARD
from tests.support.loading import Noise
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
PIXELS = T.RandomResizedCrop(16), T.Normalize(0.4, 0.2)


def features(wave, rng):
    return wave[: len(wave) // 40 * 40].reshape(-1, 40) * np.float32(rng.random())


def waves(item, rng):
    return {"wave": item.read_audio().samples[0], "fixed": rng.random(3), "row": item.index, "name": "x"}


# A source, a recipe, and the keys that are lists of arrays.
CASES = {
    "whole speech": (
        "train.jsonl",
        Sample(
            audio=Audio(RATE),
            wide=Audio(12000, source="clean", channels="all"),
            bands=Audio(RATE, features),
            codes=Array(source=".npy", rate=50),
            units=Array(source="km"),
            ids=Text(str.encode),
            who=Column("speaker"),
        ),
        "audio wide bands codes units ids",
    ),
    "short speech": (
        "train.jsonl",
        Sample(Window(1.3, short="pad"), audio=Audio(RATE), codes=Array(source=".npy", rate=50)),
        "audio codes",
    ),
    "looped speech": ("train.jsonl", Sample(Window(1.3, short="loop"), audio=Audio(RATE)), ""),
    "whole videos": (
        "videos.jsonl",
        Sample(
            Window(fps=5),
            video=Video(*PIXELS, layout="CTHW", dtype="float16"),
            audio=Audio(16000, optional=True),
            pose=Video(*PIXELS, source="pose", optional=True),
            cover=Image(*PIXELS, source="cover", optional=True),
        ),
        "video video_times audio pose pose_times",
    ),
    "short videos": (
        "videos.jsonl",
        Sample(Window(frames=25, stride=2, short="pad"), video=Video(*PIXELS, layout="THWC")),
        "video video_times",
    ),
    "fixed videos": ("videos.jsonl", Sample(Window(frames=4, fps=8), video=Video(*PIXELS), audio=Audio(8000)), ""),
    "clips": ("videos.jsonl", Clips(0.2, size=16), ""),
    "waveform": (
        "train.jsonl",
        Waveform(sample_rate=RATE, max_samples=13000, normalize=True, masking=Masking(clones=2, length=2)),
        "audio time_mask",
    ),
    "resampled": ("train.jsonl", Waveform(), "audio"),
    "audio-text": ("joined.jsonl", AudioText(), "audio"),
    "codec-tts": ("tokens", CodecTTS(), "tokens phones"),
    "function": ("train.jsonl", waves, "wave fixed"),
}
each_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    rows = [json.loads(line) for line in write_pairs(folder).read_text().splitlines()]
    write_manifest(folder / "joined.jsonl", [rows[0] | {"expand_wav": [str(folder / rows[1]["path"])]}, *rows[1:]])
    write_tokens(folder / "tokens", 5)
    write_frame_folder(folder / "pose", 4)
    names = "plain.mp4", "no_audio.mp4", "fps_30.mp4", "open_gop.mp4"
    rows = [{"path": shutil.copy(AWKWARD / name, folder).rpartition("/")[2]} for name in names]
    rows[0] |= {"pose": "plain.mp4", "cover": "pose/003.png"}
    rows[2] |= {"offset": 0.5, "duration": 1.0}
    write_manifest(folder / "videos.jsonl", rows)
    return folder


def on_host(value):
    if isinstance(value, list):
        return list(map(on_host, value))
    return value.cpu().numpy() if hasattr(value, "cpu") else value


@each_case
def test_rows_are_those_of_a_batch_of_one(corpus, name, kernels):
    source, recipe, lists = CASES[name]
    batch = load(corpus / source, recipe, batch_size=5, ragged=True)
    assert {key for key, value in batch.items() if isinstance(value, list) and hasattr(value[0], "shape")} == {
        *lists.split()
    }
    singles = list(Loader(corpus / source, recipe, shuffle=False, workers=0))
    assert batch.keys() == singles[0].keys() - {"padding_mask"} and len(singles) == len(batch["index"]) > 1
    for at, single in enumerate(singles):
        for key, rows in batch.items():
            row, expected = rows[at], single[key][0]
            if key in lists.split():
                assert row.flags.c_contiguous and row.flags.writeable and row.dtype == expected.dtype
                lengths = single.get(f"{key.removesuffix('_times')}_lengths", single.get("lengths"))
                assert key == "time_mask" or lengths is None or lengths[0] in row.shape
                assert lengths is not None or row.shape == expected.shape
                expected = expected[tuple(map(slice, row.shape))]
            np.testing.assert_array_equal(row, expected, key)


@each_case
@pytest.mark.parametrize(
    "options",
    [
        {"workers": 3},
        {"device": "cpu"},
        pytest.param({"device": "cuda"}, marks=pytest.mark.gpu),
        pytest.param({"processes": 1}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_workers_and_devices_change_nothing(corpus, name, options):
    if "device" in options:
        pytest.importorskip("torch")
    source, recipe, _ = CASES[name]
    both = mix({"a": corpus / source, "b": corpus / source})
    expected = list(Loader(both, recipe, batch_size=3, ragged=True, workers=0))
    with Loader(both, recipe, batch_size=3, ragged=True, **options) as loader:
        np.testing.assert_equal([{key: on_host(value) for key, value in batch.items()} for batch in loader], expected)


@pytest.mark.parametrize("name", [name for name in CASES if name != "function"])
def test_a_subclass_that_fills_its_own_rows_gets_the_same_batch(corpus, name):
    source, recipe, _ = CASES[name]

    class Own(type(recipe)):
        def fill(self, item, rng, row):
            super().fill(item, rng, row)

    own = object.__new__(Own)
    vars(own).update(vars(recipe))
    np.testing.assert_equal(*(load(corpus / source, one, batch_size=5, ragged=True) for one in (own, recipe)))


@pytest.mark.parametrize("name", [name for name in CASES if name != "function"])
def test_a_pack_gives_the_same_shapes(corpus, name, tmp_path):
    source, recipe, lists = CASES[name]
    pack = avfeed.pack(corpus / source, tmp_path / "pack", recipe).path
    packed, plain = (load(data, recipe, batch_size=5, ragged=True) for data in (pack, corpus / source))
    for key in lists.split():
        assert [row.shape for row in packed[key]] == [row.shape for row in plain[key]]


@each_case
def test_the_preview_shows_every_row(corpus, name):
    source, recipe, lists = CASES[name]
    page = avfeed.preview(corpus / source, recipe, batch_size=3, ragged=True, batches=1)
    assert (len(page.rows), page.html.count("list of 3 "), page.padding) == (3, len(lists.split()), 0)


def test_pictures_of_any_size_share_a_batch():
    paths = [AWKWARD / name for name in ("plain.mp4", "rotate_90.mp4")]
    torch = pytest.importorskip("torch")
    recipe = Sample(Window(frames=2), video=Video(T.Resize(16), T.Normalize(0, 1), dtype="bfloat16"))
    wide, tall = load(paths, recipe, batch_size=2, ragged=True, device="cpu")["video"]
    assert wide.shape == (2, 3, 16, tall.shape[2]) and tall.shape[2] > tall.shape[3] == 16
    assert wide.dtype == torch.bfloat16


@pytest.mark.parametrize("recipe", [Waveform(), Sample(Window(2.0, short="pad"), audio=Audio(16000))], ids=repr)
def test_a_budget_bounds_the_sum_and_nothing_is_padding(catalog, recipe):
    loader = Loader(catalog, recipe, max_seconds=12, ragged=True)
    seconds = [sum(map(len, batch["audio"])) / 16000 for batch in loader]
    assert max(seconds) <= 12 and len(seconds) <= sum(seconds) / 12 + 1.3
    assert loader.stats.padding == 0


def test_a_stand_in_that_would_pass_the_budget_is_left_out():
    sizes = np.array([1, 1, 48, 48, 49, 49])

    class Corpus:
        def __len__(self):
            return len(sizes)

        def __getitem__(self, row):
            if row < 2:
                raise avfeed.MediaError(f"{row}.wav", "it is bad")
            return {"values": np.full(sizes[row], row)}

    loader = Loader(Corpus(), sizes=sizes, max_tokens=100, ragged=True, workers=2)
    batches = list(loader)
    assert sorted(row for batch in batches for row in batch["index"].tolist()) == [2, 3, 4, 5]
    for batch in batches:
        assert [values[0] for values in batch["values"]] == batch["index"].tolist() and batch["valid"].all()
    assert sorted(failure.index for failure in loader.failures) == [0, 1]
    assert sorted(row["index"] for row in avfeed.preview(loader).rows) == [2, 3, 4, 5]


def test_a_function_that_outgrows_its_sizes_is_warned_of(catalog):
    def doubled(item, rng):
        return {"wave": np.zeros(2 * item["num_samples"])}

    with pytest.warns(AvfeedWarning, match="the rows of 'wave' hold .* over max_tokens=200,000"):
        list(Loader(catalog, doubled, max_tokens=200_000, ragged=True))


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        (Waveform(), {"pad_to": 8}, "cannot go with pad_to"),
        (Waveform(pad_to=8), {}, "cannot go with pad_to"),
        (AudioText(pad_to=8), {}, "cannot go with pad_to"),
        (Waveform(pad=False), {}, "cannot go with pad=False"),
        (Noise(), {}, "Noise lays out arrays of one shape"),
    ],
)
def test_what_pads_is_refused(catalog, recipe, options, message):
    with pytest.raises(ValueError, match=message):
        Loader(catalog, recipe, ragged=True, batch_size=2, **options)

import numpy as np
import pytest

import avfeed
from avfeed import Sample, Window
from avfeed.outputs import Array, Audio, Column, Text, Video
from tests.recipes.sample.corpus import RATE, epochs, left_out, load, steps_of, write_manifest, write_pairs, write_ramp
from tests.support import AWKWARD

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path)


def test_a_window_starts_on_an_arrays_grid(pairs):
    recipe = Sample(Window(0.4), audio=Audio(RATE), codes=Array(source=".npy", rate=50), km=Array(source="km", rate=50))
    for batch in epochs(pairs, recipe, 5, batch_size=4):
        assert (batch["codes"].shape, batch["codes"].dtype, batch["km"].dtype) == ((4, 20, 2), np.int16, np.int64)
        for audio, codes, km in zip(batch["audio"], batch["codes"], batch["km"], strict=True):
            first, rest = divmod(steps_of(audio[0]) - 1, 160)
            assert not rest and km.tolist() == codes[:, 0].tolist() == list(range(first, first + 20))


def test_a_column_of_arrays_keeps_their_dtype_in_the_batch_and_in_a_pack(pairs, tmp_path):
    units = [np.arange(count, dtype=np.int16) for count in (50, 75, 100, 60)]
    catalog = avfeed.scan(pairs).with_columns(units=units)
    recipe = Sample(Window(0.4, start="first"), audio=Audio(RATE), units=Array(source="units", rate=50))
    assert [item["units"] for item in catalog] == [row.tolist() for row in units]
    for source in catalog, avfeed.pack(catalog, tmp_path / "pack", recipe).path:
        batch = load(source, recipe)
        assert (batch["units"].dtype, batch["units"].tolist()) == (np.int16, [list(range(20))] * 4)


def test_arrays_are_padded_or_looped_with_their_audio(pairs):
    outputs = {"audio": Audio(RATE), "km": Array(source="km", rate=50)}
    padded, looped = (
        load(pairs, Sample(Window(1.4, short=short), **outputs), batch_size=1) for short in ("pad", "loop")
    )
    assert (padded["km"][0].tolist(), padded["km_lengths"][0]) == ([*range(50), *[0] * 20], 50)
    assert (looped["km"][0].tolist(), looped["km_lengths"][0]) == ([*range(50), *range(20)], 70)


def test_an_array_with_no_rate_is_never_cut(pairs):
    batch = load(pairs, Sample(Window(0.4), audio=Audio(RATE), codes=Array(source=".npy")))
    assert (batch["codes"].shape, batch["codes_lengths"].tolist()) == ((4, 100, 2), [50, 75, 100, 60])
    assert batch["codes"][0, :, 1].tolist() == [*range(0, -50, -1), *[0] * 50]


def test_arrays_can_be_the_items_and_the_clock(pairs):
    folder = pairs.parent / "noisy"
    recipe = Sample(Window(1.2), codes=Array(rate=50))
    assert (recipe.kind, sum(left_out(folder, recipe).values())) == ("array", 1)
    for batch in epochs(folder, recipe, 4):
        first = round(batch["start_seconds"][0] * 50)
        assert batch["codes"][0, :, 0].tolist() == list(range(first, first + 60))
    assert all(batch["x"].size <= 2 * 150 for batch in epochs(folder, Sample(x=Array()), 1, max_tokens=150))


def test_a_span_cuts_an_array_file_but_a_list_starts_with_the_item(pairs):
    row = {"path": "noisy/2.wav", "offset": 1.0, "duration": 0.1, "km": [7, 8, 9, 10, 11]}
    recipe = Sample(audio=Audio(RATE), codes=Array(source=".npy", rate=50), km=Array(source="km", rate=50))
    batch = load(write_manifest(pairs.with_name("span.jsonl"), [row]), recipe)
    assert (batch["codes"][0, :, 0].tolist(), batch["km"][0].tolist()) == ([50, 51, 52, 53, 54], row["km"])


def test_arrays_of_another_shape_are_left_out_and_types_are_widened(pairs):
    np.save(pairs.parent / "noisy/0.npy", np.zeros((50, 3), np.int16))
    np.save(pairs.parent / "noisy/1.npy", np.full((75, 2), 1 << 20, np.int32))
    (pairs.parent / "noisy/3.npy").unlink()
    np.save(pairs.parent / "noisy/3.npy", np.ones((60, 2), np.int16))
    recipe = Sample(audio=Audio(RATE), codes=Array(source=".npy"))
    assert left_out(pairs, recipe) == {"'codes' not of shape [n, 2]": 1}
    assert load(pairs, recipe)["codes"][:, 1, 0].tolist() == [1 << 20, 1, 1]


def test_an_array_that_changed_since_the_scan_gets_a_stand_in(pairs):
    with avfeed.Loader(pairs, Sample(audio=Audio(RATE), x=Array(source=".npy")), batch_size=4, shuffle=False) as loader:
        np.save(pairs.parent / "noisy/2.npy", np.zeros((3, 2), np.int16))
        assert next(iter(loader))["failed"].tolist() == [False, False, True, False]
        assert "changed since it was scanned" in loader.failures[0].cause


def test_lists_may_be_nested_or_absent_but_not_ragged(pairs):
    rows = [{"path": "noisy/0.wav", "boxes": [[1.5, 2], [3, 4]]}, {"path": "noisy/1.wav"}]
    recipe = Sample(audio=Audio(RATE), boxes=Array(source="boxes", optional=True))
    batch = load(write_manifest(pairs.with_name("a.jsonl"), rows), recipe)
    assert (batch["boxes"].tolist(), batch["boxes_lengths"].tolist()) == ([rows[0]["boxes"], [[0, 0]] * 2], [2, 0])
    rows[1]["boxes"] = [[1.0]]
    with pytest.raises(avfeed.ManifestError, match="inner lists of the column 'boxes' must have one length"):
        load(write_manifest(pairs.with_name("b.jsonl"), rows), recipe)


def test_text_is_a_string_or_padded_ids(pairs):
    batch = load(pairs, Sample(audio=Audio(RATE), text=Text(), ids=Text(lambda text: [ord(c) - 96 for c in text])))
    assert batch["text"] == ["ab", "abab", "ababab", "abababab"] and "text_lengths" not in batch
    assert (batch["ids"].dtype, batch["ids_lengths"].tolist()) == (np.int64, [2, 4, 6, 8])
    assert batch["ids"][1].tolist() == [1, 2, 1, 2, 0, 0, 0, 0]


def test_text_comes_from_sidecars_and_may_be_optional(pairs):
    (pairs.parent / "noisy/1.caption").write_text("été\n", encoding="utf-8-sig")
    assert sum(left_out(pairs, Sample(audio=Audio(RATE), c=Text(source=".caption"))).values()) == 3
    options = {"source": ".caption", "optional": True}
    batch = load(pairs, Sample(audio=Audio(RATE), c=Text(**options), ids=Text(str.encode, **options)))
    assert (batch["c"], batch["c_lengths"].tolist()) == (["", "été", "", ""], [0, 3, 0, 0])
    assert batch["ids_lengths"].tolist() == [0, 5, 0, 0]


def test_columns_are_arrays_if_numeric_and_otherwise_lists(pairs):
    batch = load(pairs, Sample(who=Column("speaker"), words=Column("text"), km=Column("km")))
    assert (batch["who"].tolist(), batch["who"].dtype.kind) == ([0, 1, 2, 3], "i")
    assert (batch["words"][0], batch["km"][0]) == ("ab", list(range(50)))


def test_a_mix_has_one_layout_where_a_source_lacks_a_column(pairs):
    bare = write_manifest(pairs.with_name("bare.jsonl"), [{"path": "noisy/0.wav"}] * 4)
    recipe = Sample(audio=Audio(RATE), who=Column("speaker"), text=Text(optional=True))
    batches = epochs(avfeed.mix({"full": pairs, "bare": bare}), recipe, 1)
    assert {batch["who"].dtype for batch in batches} == {np.dtype(np.float64)}
    assert {(b["source"][0], bool(np.isnan(b["who"][0])), b["text"] == [""]) for b in batches} == {
        ("full", False, False),
        ("bare", True, True),
    }


@pytest.mark.parametrize(
    ("output", "error", "message"),
    [
        (Text(source="words"), ValueError, "no column 'words'.*'text'"),
        (Text(source="speaker"), ValueError, r"not text; use Column\('speaker'\)"),
        (Text(lambda text: {"input_ids": [1]}), TypeError, "must return a sequence of integers"),
        (Column("age"), ValueError, "no column 'age'"),
        (Column("label"), ValueError, "no column 'label'.*labels=\"folders\""),
        (Array(source="text"), ValueError, "holds no paths"),
        (Audio(RATE, source="reverberant"), ValueError, "no column 'reverberant'"),
    ],
)
def test_a_source_that_cannot_serve_is_named(pairs, output, error, message):
    with pytest.raises(error, match=message):
        load(pairs, Sample(audio=Audio(RATE), other=output))


def test_a_loop_keeps_labels_in_step_and_invents_none(tmp_path):
    write_ramp(tmp_path / "a.wav", 4072)  # 25.45 units, of which an encoder gives 24
    source = write_manifest(tmp_path / "m.jsonl", [{"path": "a.wav", "km": list(range(1, 25))}])
    batch = load(source, Sample(Window(15, short="loop"), audio=Audio(RATE), km=Array(source="km", rate=50)))
    heard = (steps_of(batch["audio"][0, 80::160]) - 1) // 160 + 1
    np.testing.assert_array_equal(batch["km"][0], np.minimum(heard, 24))


def test_a_span_past_the_end_of_its_array_is_left_out(pairs):
    np.save(pairs.parent / "noisy/2.npy", np.zeros((10, 2), np.int16))
    rows = [{"path": "noisy/2.wav", "offset": offset, "duration": 0.1} for offset in (0, 1)]
    recipe = Sample(audio=Audio(RATE), codes=Array(source=".npy", rate=50))
    reasons = left_out(write_manifest(pairs.with_name("spans.jsonl"), rows), recipe)
    assert reasons == {"a span that starts after 'codes' ends": 1}


@pytest.mark.parametrize("packed", [False, True])
def test_a_column_goes_by_the_name_and_has_the_value_that_the_manifest_gives_it(tmp_path, packed):
    source = tmp_path / "corpus/m.csv"
    source.parent.mkdir()
    source.write_text(f"video,caption,cls,start,end,Speaker,fps\n{AWKWARD / 'plain.mp4'},a cat,3,0.2,0.6,ann,10\n")
    columns = {name: Column(name) for name in ("cls", "start", "Speaker", "fps")}
    recipe = Sample(video=Video(source="video"), words=Text(source="caption"), **columns)
    batch = load(avfeed.pack(source, tmp_path / "pack", recipe).path if packed else source, recipe)
    assert [batch[name][0] for name in ("words", *columns)] == ["a cat", 3, 0.2, "ann", 10]

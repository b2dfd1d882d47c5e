import json
import pickle
import shutil

import numpy as np
import pytest

import avfeed
from avfeed.recipes import CodecTTS
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.token_corpus import SYMBOLS, phone_ids, write_tokens


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "processed" / "toy"


@pytest.fixture
def written(folder):
    return write_tokens(folder)


def check_epoch(loader, written, blanks=True):
    """Hold every valid row against what was written, and return the rows seen."""
    seen = []
    for batch in loader:
        assert {batch[name].dtype for name in ("tokens", "token_lengths", "phones", "phone_lengths")} == {
            np.dtype("i8")
        }
        for row in np.flatnonzero(batch["valid"]):
            codes, phones = written[batch["index"][row]]
            for name, values in (("token", codes), ("phone", phone_ids(phones, blanks))):
                assert batch[f"{name}_lengths"][row] == len(values)
                np.testing.assert_array_equal(batch[f"{name}s"][row, : len(values)], values)
                assert not batch[f"{name}s"][row, len(values) :].any()
            seen.append(int(batch["index"][row]))
    return sorted(seen)


@pytest.mark.parametrize("blanks", [True, False])
@pytest.mark.parametrize("packed", [False, True])
def test_batches_hold_the_stored_tokens_and_phone_ids(kernels, folder, written, tmp_path, blanks, packed):
    source = avfeed.pack(folder, tmp_path / "pack", CodecTTS(), shard_size=8000).path if packed else folder
    with avfeed.Loader(source, CodecTTS(add_blank=blanks), max_tokens=400, workers=2) as loader:
        for _ in range(2):  # the second epoch fills used memory
            assert check_epoch(loader, written, blanks) == list(range(24))


def test_the_budget_holds_even_where_durations_understate_the_frames(folder, written):
    entries = json.loads((folder / "train.json").read_text())
    (folder / "train.json").write_text(json.dumps([{**entry, "Duration": 0.6} for entry in entries]))
    for batch in avfeed.Loader(folder, CodecTTS(), max_tokens=300, workers=0):
        count, width, _ = batch["tokens"].shape
        assert count * width <= 300
        assert (width, batch["phones"].shape[1]) == (batch["token_lengths"].max(), batch["phone_lengths"].max())


def test_pad_to_gives_few_shapes_within_the_budget(folder, written):
    loader = avfeed.Loader(folder, CodecTTS(pad_to=(64, 128), pad_phones_to=50), max_tokens=300, workers=0)
    shapes = [(*batch["tokens"].shape[:2], batch["phones"].shape[1]) for batch in loader]
    assert {shape[1:] for shape in shapes} == {(64, 50), (128, 50)}
    assert all(count * width <= 300 for count, width, _ in shapes)
    assert check_epoch(loader, written) == list(range(24))


def test_duration_limits_are_strict(folder, written):
    seconds = avfeed.scan(folder).table["file_duration"].to_numpy()
    low, high = np.sort(seconds)[[3, -4]]
    with pytest.warns(avfeed.AvfeedWarning, match="or shorter"):
        loader = avfeed.Loader(folder, CodecTTS(min_duration=low, max_duration=high), batch_size=4, workers=0)
    assert check_epoch(loader, written) == np.flatnonzero((low < seconds) & (seconds < high)).tolist()


@pytest.mark.parametrize("dtype", ["<i2", "<i4", ">i8", "<u2"])
def test_any_integer_type_is_read(kernels, folder, written, dtype):
    np.save(folder / "acoutic_tokens/u#1.npy", written[1][0].astype(dtype))
    assert 1 in check_epoch(avfeed.Loader(folder, CodecTTS(), batch_size=8, workers=0), written)


def test_another_number_of_codebooks_is_left_out(folder, written):
    np.save(folder / "acoutic_tokens/u#0.npy", written[0][0][:, :4])
    with pytest.warns(avfeed.AvfeedWarning, match="not of 8 codebooks"):
        loader = avfeed.Loader(folder, CodecTTS(), batch_size=8, workers=0)
    assert check_epoch(loader, written) == list(range(1, 24))


def test_files_that_changed_since_the_scan_are_failures(kernels, folder, written):
    loader = avfeed.Loader(folder, CodecTTS(), batch_size=6, workers=0)
    np.save(folder / "acoutic_tokens/u#1.npy", np.ones((500, 8), np.int64))
    (folder / "acoutic_tokens/u#2.npy").unlink()
    (cut := folder / "acoutic_tokens/u#4.npy").write_bytes(cut.read_bytes()[:-8])
    with pytest.warns(avfeed.AvfeedWarning) as notices:
        assert check_epoch(loader, written) == sorted(set(range(24)) - {1, 2, 4})
    said = " ".join(str(notice.message) for notice in notices)
    assert all(text in said for text in ("u#1.npy: changed since", "u#2.npy: no such file", "u#4.npy: cut off"))


def test_a_zipped_corpus_loads_in_place(folder, written, tmp_path):
    archive = shutil.make_archive(tmp_path / "toy", "zip", folder)
    assert check_epoch(avfeed.Loader(archive, CodecTTS(), batch_size=8, workers=0), written) == list(range(24))


@pytest.mark.parametrize("packed", [False, True])
def test_filtered_saved_and_pickled_catalogs_keep_their_phones(folder, written, tmp_path, packed):
    catalog = avfeed.scan(avfeed.pack(folder, tmp_path / "pack", CodecTTS()).path if packed else folder)
    assert check_epoch(avfeed.Loader(pickle.loads(pickle.dumps(catalog)), CodecTTS(), workers=0), written)
    catalog.filter(np.arange(24) % 2 == 1).save(tmp_path / "odd.arrow")
    odd = pickle.loads(pickle.dumps(avfeed.scan(tmp_path / "odd.arrow")))
    assert check_epoch(avfeed.Loader(odd, CodecTTS(), batch_size=5, workers=0), written[1::2]) == list(range(12))
    assert CodecTTS.symbols(odd) == ["<pad>", "<bos>", "<eos>", *sorted(["<eps>", *SYMBOLS])]


def test_a_mix_shares_batches_only_under_one_table_of_phones(folder, written):
    written = {"a": written, "b": write_tokens(other := folder.with_name("other"), seed=1)}
    mix = avfeed.mix({"a": folder, "b": other}, weights={"a": 1, "b": 1})
    batch = next(iter(avfeed.Loader(mix, CodecTTS(), batch_size=16, workers=0)))
    assert set(batch["source"]) == {"a", "b"}
    for source, index, tokens, length in zip(
        *map(batch.get, ("source", "index", "tokens", "token_lengths")), strict=True
    ):
        np.testing.assert_array_equal(tokens[:length], written[source][index][0])
    with open(other / "symbols.dict", "a") as file:
        file.write("! 99\n")
    with pytest.raises(ValueError, match="table of phones"):
        list(avfeed.Loader(mix, CodecTTS(), batch_size=16, workers=0))


@pytest.mark.parametrize(
    "options", [{"min_duration": -1}, {"max_duration": 0.2}, {"pad_to": 0}, {"pad_phones_to": "a"}, {"add_blank": "no"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises((ValueError, TypeError), match=r"duration|pad_to|add_blank"):
        CodecTTS(**options)


@pytest.mark.slow
def test_worker_processes_give_the_same_rows(folder, written, tmp_path):
    source = avfeed.pack(folder, tmp_path / "pack", CodecTTS()).path
    with avfeed.Loader(source, CodecTTS(), max_tokens=400, processes=1) as loader:
        assert check_epoch(loader, written) == list(range(24))


@pytest.mark.slow
def test_a_corpus_in_object_storage_loads_and_shows_a_changed_phone_file(s3, folder, written):  # noqa: F811
    url = s3.put_folder(folder, "toy")
    assert check_epoch(avfeed.Loader(url, CodecTTS(), max_tokens=400), written) == list(range(24))
    s3.put("toy/phones/u#0.phone", b"a b " * 11)
    assert avfeed.scan(url)[0]["num_phones"] == 22

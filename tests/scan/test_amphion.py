import json

import numpy as np
import pytest

import avfeed
from tests.support import REFERENCE
from tests.support.token_corpus import phone_ids, write_tokens


@pytest.fixture
def folder(tmp_path):
    write_tokens(tmp_path / "toy", 6)
    return tmp_path / "toy"


def test_a_folder_or_a_list_is_recognised_and_keeps_its_columns(kernels, folder):
    for source in (folder, folder / "train.json"):
        catalog = avfeed.scan(source)
        item = catalog[1]
        assert (catalog.kind, len(catalog)) == ("tokens", 6)
        assert (item["Uid"], item["Singer"], item["text"]) == ("u#1", "001", "line 1")
        assert (item["num_frames"], item["num_codebooks"]) == np.load(item.path).shape


def test_renaming_the_folder_changes_nothing(folder):
    before = avfeed.scan(folder)
    after = avfeed.scan(folder.rename(folder.with_name("moved")))
    assert after.names_digest() == before.names_digest()
    assert not after.errors().any()


def test_an_entry_of_another_dataset_uses_that_datasets_files():
    with pytest.warns(avfeed.AvfeedWarning, match="different tables of phones"):
        catalog = avfeed.scan(REFERENCE / "codec_tts/processed/toy/mixed.json")
    expected = np.load(REFERENCE / "codec_tts/expected/items_entry_from_other_dataset.npz")
    assert catalog[1].path.endswith("other/acoutic_tokens/p2#200.npy")
    assert [item["_phones"] for item in catalog] == [expected[f"{row}/phone_seq"][1::2].tolist() for row in (0, 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", ["a oʊ", "\r\n a  oʊ\t\r\n\r\n", "a" + " " * 5000 + "oʊ"], ids=len)
def test_files_as_editors_save_them_give_the_same_ids(kernels, folder, encoding, line):
    (folder / "phones/u#0.phone").write_bytes(line.encode(encoding))
    for path in (folder / "symbols.dict", folder / "train.json"):
        path.write_bytes(path.read_text("utf-8").replace(" ", " \t").replace("\n", "\r\n\r\n").encode(encoding))
    (folder / "train.json").write_text((folder / "train.json").read_text(encoding).replace("\t", ""), encoding)
    assert avfeed.scan(folder)[0]["_phones"] == phone_ids(["a", "oʊ"], blanks=False)


def test_listed_start_and_end_symbols_are_numbered_like_any_other(folder):
    (folder / "symbols.dict").write_text("a 1\n<eos> 2\n<bos> 3\n<pad> 4\n")
    (folder / "phones/u#0.phone").write_text("a")
    assert avfeed.scan(folder)[0]["_phones"] == [3, 7, 4]


def test_bad_files_keep_their_rows_and_say_what_is_wrong(kernels, folder):
    (folder / "phones/u#0.phone").write_text("a zz")
    (folder / "phones/u#1.phone").unlink()
    (folder / "acoutic_tokens/u#2.npy").write_bytes(b"junk")
    np.save(folder / "acoutic_tokens/u#3.npy", np.array([{}], object))
    np.save(folder / "acoutic_tokens/u#4.npy", np.zeros((5, 8)))
    catalog = avfeed.scan(folder)
    causes = ["u#0.phone: the phone 'zz'", "u#1.phone: no such file", "not a .npy", "not a .npy", "expected integer"]
    for item, cause in zip(catalog, causes, strict=False):
        assert cause in item["error"]
    assert catalog[5]["error"] is None
    assert catalog[5]["_phones"] == phone_ids((folder / "phones/u#5.phone").read_text("utf-8").split(), blanks=False)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.json", '[\n{"Uid"', "train.json, line 2: not valid JSON"),
        ("train.json", "{}", "expected a JSON list"),
        ("train.json", "[]", "is empty"),
        ("train.json", json.dumps([{"Dataset": "toy", "Uid": "a", "Duration": "1"}]), "entry 1: expected a number"),
        ("symbols.dict", "a 1\nb\n", "symbols.dict, line 2: expected a symbol and an integer"),
        ("symbols.dict", "a 1\na 2\n", "line 2: 'a' is repeated"),
        ("symbols.dict", "a 1\nb 1\n", "line 2: 1 is repeated"),
        ("symbols.dict", "", "is empty"),
    ],
)
def test_a_bad_table_is_an_error_with_its_place(folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(avfeed.ManifestError, match=message):
        avfeed.scan(folder)


def test_files_of_one_size_but_other_shapes_or_faults_are_told_apart(kernels, folder):
    entries = json.loads((folder / "train.json").read_text())
    for number, (frames, dtype) in enumerate(
        [(75, "i8"), (150, "i4"), (300, "i2"), (80, "i8"), (80, "i8"), (80, "i8")]
    ):
        np.save(folder / f"acoutic_tokens/u#{number}.npy", np.zeros((frames, 8), dtype))
        entries[number]["Duration"] = frames / 75
    (junk := folder / "acoutic_tokens/u#3.npy").write_bytes(bytes(junk.stat().st_size))
    (folder / "train.json").write_text(json.dumps(entries))
    assert avfeed.scan(folder).table["num_frames"].to_pylist() == [75, 150, 300, 0, 80, 80]


def test_a_folder_of_speech_is_pointed_to_tokenize(tmp_path):
    with pytest.raises(avfeed.ManifestError, match="avfeed tokenize"):
        avfeed.scan(tmp_path, kind="tokens")

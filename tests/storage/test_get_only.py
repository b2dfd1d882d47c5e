# ruff: noqa: F811
"""Buckets that may be read but not listed, which answer 403 for a missing object; and archived objects."""

import json

import pytest

import avfeed
from avfeed._base.errors import AvfeedWarning, ManifestError, MediaError, StorageError
from avfeed._storage import exists, forget_remote, read_bytes
from avfeed._storage.stores import ARCHIVED, DENIED
from avfeed.recipes import Waveform
from tests.support.s3_mock import store  # noqa: F401
from tests.support.token_corpus import write_tokens

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]
COUNT = 12


@pytest.fixture
def names(store, speech_folder):
    """The recordings in `s3://b/d`, which may not be listed."""
    files = sorted(speech_folder.rglob("*.wav"))[:COUNT]
    store.objects |= {f"d/{n:02}.wav": file.read_bytes() for n, file in enumerate(files)}
    store.may_list = False
    return [f"{n:02}.wav" for n in range(COUNT)]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def failures(source, **options):
    with avfeed.Loader(source, Waveform(), batch_size=4, shuffle=False, **options) as loader:
        assert len(list(loader)) == COUNT // 4
        return [(failure.path, failure.cause) for failure in loader.failures]


@pytest.fixture
def saved(store, names, tmp_path):
    """A local catalog whose first object has since been deleted. This process knows nothing of the bucket."""
    avfeed.scan([f"s3://b/d/{name}" for name in names]).save(tmp_path / "saved.arrow")
    del store.objects["d/00.wav"]
    forget_remote()
    return tmp_path / "saved.arrow"


def test_manifests_are_read_without_their_optional_files(store, names):
    store.objects |= {
        "d/all.jsonl": jsonl({"audio_filepath": name} for name in names),
        "d/train.tsv": b"s3://b/d\n" + "".join(f"{name}\t16000\n" for name in names).encode(),
        "d/wav.scp": "".join(f"u{name} {name}\n" for name in names).encode(),
        "d/text": "".join(f"u{name} said {name}\n" for name in names).encode(),
    }
    for source in ("d/all.jsonl", "d/train.tsv", "d/wav.scp", "d"):
        forget_remote()
        catalog = avfeed.scan(f"s3://b/{source}")
        assert catalog.table["path"].to_pylist() == [f"s3://b/d/{name}" for name in names]
    assert catalog.table["text"][1].as_py() == "said 01.wav"


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"processes": 1}], ids=str)
def test_a_missing_object_is_a_bad_item_even_if_it_is_asked_for_first(saved, options):
    assert failures(saved, **options) == [("s3://b/d/00.wav", DENIED)]


def test_check_and_pack_go_on_past_a_missing_object(saved, tmp_path):
    assert DENIED in str(avfeed.check(saved))
    forget_remote()
    avfeed.pack(saved, tmp_path / "packed", Waveform())
    assert avfeed.scan(tmp_path / "packed").table["error"].null_count == COUNT - 1


@pytest.mark.parametrize("stated", [{}, {"duration": 0.1}, {"duration": 0.1, "sample_rate": 16000}], ids=str)
@pytest.mark.parametrize("root", [None, "s3://b/d"])
def test_a_local_manifest_may_begin_with_a_missing_object(store, names, tmp_path, stated, root):
    del store.objects["d/00.wav"]
    paths = names if root else [f"s3://b/d/{name}" for name in names]
    (tmp_path / "all.jsonl").write_bytes(jsonl({"audio_filepath": path, "offset": 0.1, **stated} for path in paths))
    catalog = avfeed.scan(tmp_path / "all.jsonl", root=root)
    with avfeed.Loader(catalog, Waveform(), batch_size=1, shuffle=False, workers=0) as loader:
        assert sum(not batch["failed"][0] for batch in loader) == COUNT - 1


def test_a_missing_second_medium_is_absent(store, names):
    store.objects |= {f"d/{n:02}.txt": b"hello" for n in range(1, COUNT)}
    store.objects["d/all.jsonl"] = jsonl({"audio_filepath": name} for name in names)
    recipe = avfeed.Sample(audio=avfeed.outputs.Audio(16000), text=avfeed.outputs.Text(source=".txt", optional=True))
    with avfeed.Loader("s3://b/d/all.jsonl", recipe, batch_size=COUNT, shuffle=False, workers=0) as loader:
        assert [bool(text) for text in next(iter(loader))["text"]] == [False] + [True] * (COUNT - 1)


@pytest.mark.parametrize("web", [False, True])
def test_a_pack_is_loaded_and_checked_by_its_folder(store, names, tmp_path, web):
    avfeed.pack([f"s3://b/d/{name}" for name in names], tmp_path / "packed", Waveform())
    url = store.put_folder(tmp_path / "packed", "p").replace("s3:/", store.url if web else "s3:/")
    forget_remote()
    assert failures(url, workers=0) == []
    shard = next(key for key in store.objects if key.startswith("p/shard"))
    store.archived.add(shard)
    forget_remote()
    assert ARCHIVED in str(avfeed.check(url))
    del store.objects[shard]
    forget_remote()
    assert f"0 good, {COUNT} bad" in str(avfeed.check(url))
    with pytest.raises(ManifestError, match="the pack is incomplete"):
        avfeed.scan(url)


def test_tokens_are_scanned_without_a_listing_and_afresh(store, tmp_path):
    write_tokens(tmp_path / "tokens", count=4)
    url, store.may_list = store.put_folder(tmp_path / "tokens", "t"), False
    key = next(key for key in store.objects if key.endswith(".npy"))
    data = store.objects.pop(key)
    assert avfeed.scan(url, kind="tokens").table["error"].drop_null().to_pylist() == [DENIED]
    store.objects[key] = data
    forget_remote()
    counts = [avfeed.scan(source, kind="tokens").table["num_frames"] for source in (url, tmp_path / "tokens")]
    assert counts[0] == counts[1]


def test_a_folder_that_cannot_be_listed_is_neither_missing_nor_empty(store, names):
    assert exists("s3://b/d/00.wav") and not exists("s3://b/d/none.wav")
    with pytest.raises(StorageError, match="no right to list it"):
        avfeed.scan("s3://b/d/")
    with pytest.raises(StorageError, match="no right to list it"):
        avfeed.pack([f"s3://b/d/{name}" for name in names], "s3://b/packed", Waveform())
    assert {method for method, _ in store.log} <= {"GET", "HEAD"}


@pytest.mark.parametrize("refusal", [(403, "AccessDenied"), (400, "ExpiredToken"), (403, "InvalidAccessKeyId")])
@pytest.mark.parametrize("served", [0, 3])
def test_refused_credentials_are_never_bad_items(store, saved, refusal, served):
    for n in range(served):
        read_bytes(f"s3://b/d/{n + 1:02}.wav")
    store.hook = lambda request: request.error(*refusal)
    with avfeed.Loader(saved, Waveform(), batch_size=4, workers=0) as loader:
        with pytest.raises(StorageError, match="check the credentials"):
            list(loader)
        assert not loader.failures
    for action in (exists, avfeed.scan):
        with pytest.raises(StorageError, match="check the credentials"):
            action("s3://b/d/05.wav")


def test_one_stray_refusal_is_no_missing_object(store, names):
    read_bytes("s3://b/d/00.wav")
    faults = [403]
    store.hook = lambda request: faults and request.error(faults.pop(), "AccessDenied")
    assert read_bytes("s3://b/d/01.wav") == store.objects["d/01.wav"]


def test_an_archived_object_is_a_bad_item_until_it_is_restored(store, names):
    store.may_list = True
    store.archived.add("d/00.wav")
    with pytest.raises(MediaError, match=ARCHIVED):
        read_bytes("s3://b/d/00.wav")
    assert avfeed.scan("s3://b/d").table["error"].to_pylist() == [ARCHIVED] + [None] * (COUNT - 1)
    store.archived.clear()
    catalog = avfeed.scan("s3://b/d")
    assert catalog.table["error"].null_count == COUNT
    forget_remote()
    store.archived.add("d/03.wav")
    with pytest.warns(AvfeedWarning, match="archived"):
        assert failures(catalog, workers=0) == [("s3://b/d/03.wav", ARCHIVED)]

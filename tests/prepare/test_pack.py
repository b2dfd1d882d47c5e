import hashlib
import json
import resource
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._pack.verify import verify_pack
from avfeed._prepare import destination, shards
from avfeed._storage import list_names, read_bytes
from avfeed.recipes import CodecTTS, Images, Waveform
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


@pytest.fixture
def source(tmp_path):
    write_tokens(tmp_path / "toy", 12)
    return tmp_path / "toy"


@pytest.fixture
def speech(tmp_path):
    """A manifest of spans of two recordings, and of a file that is junk."""
    (folder := tmp_path / "speech").mkdir()
    for name in "ab":
        soundfile.write(folder / f"{name}.flac", np.random.default_rng(ord(name)).uniform(-0.5, 0.5, 32000), 16000)
    (folder / "junk.flac").write_bytes(b"junk")
    spans = [{"path": f"{name}.flac", "offset": n / 5, "duration": 0.3 + n / 20} for name in "ab" for n in range(6)]
    rows = [{**span, "speaker": f"{number:03}"} for number, span in enumerate([*spans, {"path": "junk.flac"}])]
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "train.jsonl"


def make(source, dest, **options):
    return avfeed.pack(source, dest, CodecTTS(), shard_size=9000, **options)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def epoch(source, recipe=None, state=None):
    with avfeed.Loader(source, recipe or CodecTTS(), batch_size=3, seed=5, workers=0) as loader:
        if state:
            loader.load_state_dict(state)
        return list(loader)


def interrupt(patch, after):
    """Let packing stop as at Ctrl-C, with a record after each row."""
    add, calls = shards.ShardWriter.add, iter(range(after))

    def limited(*args):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        add(*args)

    patch.setattr(destination, "CHECKPOINT_SECONDS", 0)
    patch.setattr(shards.ShardWriter, "add", limited)


def unfinished(source, dest, after):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, after)
        make(source, dest)
    return dest


def test_a_moved_pack_gives_the_sources_batches_without_the_source(speech, tmp_path):
    recipe = Waveform(max_samples=5000)
    expected, columns = epoch(speech, recipe), avfeed.scan(speech).table
    report = avfeed.pack(speech, tmp_path / "pack", recipe)
    shutil.rmtree(speech.parent)
    moved = (tmp_path / "pack").rename(tmp_path / "moved")
    np.testing.assert_equal(epoch(moved, recipe), expected)
    table = avfeed.scan(moved / "pack.json").table
    assert table.select(["row_id", "speaker"]) == columns.select(["row_id", "speaker"])
    assert table["source_offset"] == columns["offset"]
    assert (report.items, [name for name, _ in report.left_out]) == (12, ["junk.flac"])
    assert "junk.flac" in str(report)
    assert not any(str(tmp_path).encode() in data for data in contents(moved).values())


@pytest.mark.parametrize("split", [False, True])
def test_a_state_saved_on_the_source_resumes_on_the_pack(speech, tmp_path, split):
    avfeed.pack(speech, tmp_path / "pack", recipe := Waveform(max_samples=5000))
    before, after = (avfeed.scan(each) for each in (speech, tmp_path / "pack"))
    if split:
        before, after = before.split(0.8)[0], after.split(0.8)[0]
    loader = avfeed.Loader(before, recipe, batch_size=3, seed=5, workers=0)
    next(iter(loader))
    np.testing.assert_equal(epoch(after, recipe, loader.state_dict()), epoch(before, recipe)[1:])


def test_a_filtered_catalog_keeps_its_row_ids_and_a_pack_can_be_packed(source, tmp_path):
    odd = avfeed.scan(source).filter(np.arange(12) % 2 == 1)
    again = avfeed.scan(avfeed.pack(make(odd, tmp_path / "pack").path, tmp_path / "again", CodecTTS()).path)
    assert again.table["row_id"].to_pylist() == [1, 3, 5, 7, 9, 11]
    assert (again[0]["source_path"], again.names_digest()) == ("acoutic_tokens/u#1.npy", odd.names_digest())
    np.testing.assert_equal(epoch(again), epoch(odd))


def test_shards_are_plain_tar_files_with_the_stated_checksums(source, tmp_path):
    report, members = make(source, dest := tmp_path / "pack"), {}
    stated = json.loads((dest / "pack.json").read_text())
    assert (stated["version"], len(stated["shards"])) == (1, report.shards) and report.shards > 2
    for shard in stated["shards"]:
        assert hashlib.sha256((dest / shard["name"]).read_bytes()).hexdigest() == shard["sha256"]
        with tarfile.open(dest / shard["name"]) as archive:
            archive.extractall(tmp_path / "out", filter="data")
            members |= {name: np.load(tmp_path / "out" / name) for name in archive.getnames()}
    np.testing.assert_equal(
        members, {f"{n:09}.tokens.npy": np.load(source / f"acoutic_tokens/u#{n}.npy") for n in range(12)}
    )
    assert {array.dtype for array in members.values()} == {np.dtype(np.int16)}
    assert 0.8 < report.expected_size / sum(shard["size"] - 1024 for shard in stated["shards"]) < 1.2


def test_tokens_that_pass_sixteen_bits_are_kept(source, tmp_path):
    for number, value in enumerate((32768, -32769, 1 << 40)):
        np.save(source / f"acoutic_tokens/u#{number}.npy", np.full((50, 8), value))
    np.testing.assert_equal(epoch(make(source, tmp_path / "pack").path), epoch(source))


def test_items_that_are_unusable_or_fail_are_listed_and_keep_their_rows(source, tmp_path):
    (source / "phones/u#5.phone").unlink()
    np.save(source / "acoutic_tokens/u#7.npy", np.zeros((50, 2), int))
    catalog = avfeed.scan(source)
    (cut := source / "acoutic_tokens/u#2.npy").write_bytes(cut.read_bytes()[:500])
    reasons = [reason for _, reason in make(catalog, tmp_path / "pack").left_out]
    assert [reason[:8] for reason in reasons] == ["cut off:", "phones/u", "not of 8"]
    assert np.flatnonzero(avfeed.scan(tmp_path / "pack").errors()).tolist() == [2, 5, 7]
    assert sum(batch["valid"].sum() for batch in epoch(tmp_path / "pack")) == 9


def test_a_corpus_of_only_bad_files_leaves_nothing_behind(source, tmp_path):
    with pytest.raises(avfeed.ManifestError, match=r"nothing to pack.*0.1 s or longer.* \(12\)"):
        avfeed.pack(source, tmp_path / "pack", CodecTTS(min_duration=None, max_duration=0.1))
    catalog = avfeed.scan(source)
    for path in (source / "acoutic_tokens").iterdir():
        path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(avfeed.ManifestError, match=r"nothing to pack.*cut off"):
        make(catalog, tmp_path / "pack")
    assert not contents(tmp_path / "pack")


@pytest.mark.parametrize("name", ["notes.txt", "shard-00000.tar", "pack.json", "unfinished/job.json"])
def test_other_peoples_files_are_never_touched(source, tmp_path, name):
    (file := tmp_path / "dest" / name).parent.mkdir(parents=True)
    file.write_text('{"mine": 1}')
    before = contents(tmp_path)
    for dest in (tmp_path / "dest", file):
        with pytest.raises(ValueError, match="folder"):
            make(source, dest)
    assert contents(tmp_path) == before


def test_nothing_is_written_inside_the_source(speech, tmp_path):
    (tmp_path / "link").symlink_to(speech.parent)
    before = contents(speech.parent)
    for source in (speech, speech.parent, avfeed.scan(speech)):
        for dest in (speech.parent, speech.parent / "new/pack", tmp_path / "link/pack"):
            with pytest.raises(ValueError, match="holds the source"):
                avfeed.pack(source, dest, Waveform())
    assert contents(speech.parent) == before


def test_packing_again_changes_nothing_and_another_job_is_refused(speech, tmp_path):
    avfeed.pack(speech, dest := tmp_path / "pack", Waveform())
    before = contents(dest)
    assert avfeed.pack(speech, dest, Waveform()).resumed == 12
    with pytest.raises(ValueError, match=r"made with .*16000.*8000"):
        avfeed.pack(speech, dest, Waveform(sample_rate=8000))
    speech.write_text(speech.read_text().replace("001", "999"))
    with pytest.raises(ValueError, match="has changed since"):
        avfeed.pack(speech, dest, Waveform())
    assert contents(dest) == before


def test_a_pack_for_another_recipe_or_version_is_refused(source, tmp_path):
    make(source, dest := tmp_path / "pack")
    for recipe in (Waveform(), Images()):
        with pytest.raises(avfeed.ManifestError, match="tokens"):
            avfeed.Loader(dest, recipe)
    (dest / "pack.json").write_text((dest / "pack.json").read_text().replace('"version": 1', '"version": 99'))
    with pytest.raises(avfeed.ManifestError, match="format version 99"):
        avfeed.scan(dest)


@pytest.mark.parametrize("after", range(12))
def test_an_interrupted_pack_never_opens_and_resumes_to_the_same_bytes(source, tmp_path, after):
    dest = unfinished(source, tmp_path / "pack", after)
    for opening in (avfeed.scan, verify_pack):
        with pytest.raises(avfeed.ManifestError, match="unfinished"):
            opening(str(dest))
    assert make(source, dest).resumed == after
    assert contents(dest) == contents(make(source, tmp_path / "whole").path)


@pytest.mark.parametrize("harm", ["append", "cut", "change", "lose a shard", "damage a record"])
def test_work_that_did_not_survive_is_done_again(source, tmp_path, harm):
    dest = unfinished(source, tmp_path / "pack", 8)
    first, *_, last = sorted(dest.glob("shard-*"))
    data = last.read_bytes()
    last.write_bytes({"append": data + b"x" * 9999, "cut": data[:-1], "change": b"x" + data[1:]}.get(harm, data))
    if harm == "lose a shard":
        first.unlink()
    if harm == "damage a record":
        (dest / "unfinished/00000001.record").write_bytes(b"")
    assert (make(source, dest).resumed == 8) == (harm == "append")
    assert contents(dest) == contents(make(source, tmp_path / "whole").path)


def test_an_unfinished_pack_of_another_source_is_not_resumed(source, tmp_path):
    dest = unfinished(source, tmp_path / "pack", 5)
    write_tokens(tmp_path / "other", 12, seed=1)
    with pytest.raises(ValueError, match="another source"):
        make(tmp_path / "other", dest)


def test_two_runs_cannot_write_one_pack(source, tmp_path):
    with destination.writing_to(str(tmp_path / "pack"), "pack"), pytest.raises(ValueError, match="another process"):
        make(source, tmp_path / "pack")


# Each child is forked from one interpreter, and is killed at its nth change to the disk, for every n.
KILLED_EVERYWHERE = """
import itertools, os, signal, sys
import avfeed
from avfeed._prepare import destination, pack
from avfeed.recipes import CodecTTS
destination.CHECKPOINT_SECONDS = 0
source, folder = sys.argv[1:]
avfeed.scan(source)
def die_at(count):
    calls = itertools.count()
    def wrapped(function):
        return lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == count else function(*args)
    os.fsync, os.replace, os.unlink = map(wrapped, (os.fsync, os.replace, os.unlink))
for count in itertools.count():
    if not os.fork():
        die_at(count)
        avfeed.pack(source, f"{folder}/{count}", CodecTTS(), shard_size=5000)
        os._exit(0)
    if (status := os.wait()[1]) != signal.SIGKILL:
        sys.exit(status != 0)
"""


@pytest.mark.slow
def test_a_pack_killed_at_any_moment_resumes_to_the_same_bytes(tmp_path):
    write_tokens(source := tmp_path / "toy", 3)
    subprocess.run([sys.executable, "-c", KILLED_EVERYWHERE, source, tmp_path / "killed"], check=True)
    whole = contents(avfeed.pack(source, tmp_path / "whole", CodecTTS(), shard_size=5000).path)
    killed = list((tmp_path / "killed").iterdir())
    assert len(killed) > 20
    for dest in killed:
        if (dest / "pack.json").exists():
            assert verify_pack(str(dest)) == []
        else:
            with pytest.raises(avfeed.ManifestError):
                avfeed.scan(dest)
        avfeed.pack(source, dest, CodecTTS(), shard_size=5000)
        assert contents(dest) == whole


def test_a_full_disk_is_a_storage_error_and_packing_goes_on_afterwards(source, tmp_path, monkeypatch):
    monkeypatch.setattr(destination, "CHECKPOINT_SECONDS", 0)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(avfeed.StorageError, match="resumes where it stopped"):
            avfeed.pack(source, tmp_path / "pack", CodecTTS())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert 0 < avfeed.pack(source, tmp_path / "pack", CodecTTS()).resumed < 12
    assert contents(tmp_path / "pack") == contents(avfeed.pack(source, tmp_path / "whole", CodecTTS()).path)


def test_verifying_names_the_damaged_file_and_row(source, tmp_path):
    catalog = avfeed.scan(dest := make(source, tmp_path / "pack").path)
    assert verify_pack(dest) == []
    shard, start, _ = catalog[4].path.rsplit(":", 2)
    with open(shard, "r+b") as file:
        file.seek(int(start) + 201)
        file.write(b"\x7f")
    assert [(fault.address, fault.rows) for fault in verify_pack(dest)] == [(shard, (4,))]


@pytest.mark.parametrize("name", ["shard-00001.tar", "catalog.arrow"])
@pytest.mark.parametrize("harm", ["missing", "cut"])
def test_an_incomplete_copy_does_not_open(source, tmp_path, name, harm):
    file = Path(make(source, dest := tmp_path / "pack").path, name)
    file.unlink() if harm == "missing" else file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(avfeed.ManifestError, match=f"{name}.*incomplete"):
        avfeed.scan(dest)
    assert [fault.address for fault in verify_pack(str(dest))] == [str(file)]


def test_a_damaged_catalog_or_manifest_does_not_open(source, tmp_path):
    make(source, dest := tmp_path / "pack")
    (dest / "catalog.arrow").write_bytes((dest / "catalog.arrow").read_bytes().replace(b"line 1", b"line 2"))
    with pytest.raises(avfeed.ManifestError, match=r"catalog\.arrow: damaged"):
        avfeed.scan(dest)
    (dest / "pack.json").write_bytes((dest / "pack.json").read_bytes()[:100])
    with pytest.raises(avfeed.ManifestError, match=r"pack\.json: damaged"):
        avfeed.scan(dest)
    (dest / "pack.json").unlink()
    with pytest.raises(avfeed.ManifestError, match=r"no pack\.json"):
        avfeed.scan(dest)


@pytest.mark.slow
def test_a_pack_is_copied_to_or_made_in_object_storage(source, tmp_path, s3):  # noqa: F811
    local = make(source, tmp_path / "local").path
    remote_source, dest = s3.put_folder(source, "toy"), f"{s3.url}/pack"
    unfinished(remote_source, dest, 8)
    with pytest.raises(avfeed.ManifestError, match="unfinished"):
        avfeed.scan(dest)
    assert 0 < make(remote_source, dest).resumed <= 8
    assert {name: read_bytes(f"{dest}/{name}") for name in list_names(dest)} == contents(local)
    assert verify_pack(dest) == []
    for url in (dest, s3.put_folder(local, "copy")):
        np.testing.assert_equal(epoch(url), epoch(source))
    with pytest.raises(ValueError, match="holds the source"):
        make(remote_source, f"{remote_source}/pack")

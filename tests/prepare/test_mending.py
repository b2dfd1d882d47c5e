"""A pack whose source was away: it stops or lists what it lacks, and a second run gives the bytes of a clean one."""

# ruff: noqa: F811
import contextlib
import errno
import fcntl
import itertools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._pack.verify import verify_pack
from avfeed._prepare import destination
from avfeed._storage import list_files, read_bytes
from avfeed.recipes import Waveform
from tests.prepare.sample_corpus import SAMPLES, write_corpus
from tests.prepare.test_every_pack import PACKS, sources  # noqa: F401
from tests.prepare.test_pack import contents, interrupt
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


@contextlib.contextmanager
def away(paths):
    for path in paths:
        os.rename(path, f"{path}.away")
    try:
        yield
    finally:
        for path in paths:
            os.rename(f"{path}.away", path)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "speech").mkdir()
    paths = [tmp_path / f"speech/{n:02}.wav" for n in range(30)]
    for n, path in enumerate(paths):
        soundfile.write(path, np.random.default_rng(n).uniform(-0.5, 0.5, 800 + n), 16000)
    (tmp_path / "speech/train.jsonl").write_text("\n".join(json.dumps({"path": path.name}) for path in paths))
    return paths


@pytest.fixture(params=["away at the scan", "away later"])
def source(request, files):
    manifest = files[0].with_name("train.jsonl")
    return avfeed.scan(manifest) if request.param == "away later" else manifest


@pytest.fixture
def catalog(files):
    return avfeed.scan(files)


def make(source, dest, **options):
    return avfeed.pack(source, dest, Waveform(), shard_size=20_000, **options)


def assert_as_clean(source, dest):
    assert contents(dest) == contents(make(source, dest.with_name("clean")).path)


@pytest.mark.parametrize("lost", [slice(5, None), slice(0, None, 2)], ids=["the rest", "every other"])
def test_a_pack_that_loses_too_much_stops_and_a_second_run_completes_it(source, files, tmp_path, lost):
    with away(files[lost]):
        for _ in range(2):
            with pytest.raises(avfeed.ManifestError, match=r"of 30 items .*=0.05: no such file.*--max-failure-share"):
                make(source, dest := tmp_path / "pack")
    with pytest.raises(avfeed.ManifestError):
        avfeed.scan(dest)
    assert make(source, dest).items == 30
    assert_as_clean(source, dest)


def test_a_stated_share_is_exact_and_may_be_raised_midway(catalog, files, tmp_path):
    with away(files[3:6]):
        with pytest.raises(avfeed.ManifestError, match="3 of 30 items"):
            make(catalog, tmp_path / "pack", max_failure_share=0.09)
        assert make(catalog, tmp_path / "pack", max_failure_share=0.1).items == 27
        with pytest.raises(avfeed.ManifestError, match="3 of 30 items"):
            make(catalog, tmp_path / "pack", max_failure_share=0)
    with pytest.raises(ValueError, match="max_failure_share must be from 0 to 1"):
        make(catalog, tmp_path / "pack", max_failure_share=5)


def test_rows_that_the_recipe_leaves_out_are_no_loss(catalog, tmp_path):
    assert avfeed.pack(catalog, tmp_path / "pack", Waveform(min_samples=825), max_failure_share=0).items == 5


def test_files_that_the_scan_found_damaged_count_only_towards_a_stated_share(files, tmp_path):
    for path in files[:20]:
        path.write_bytes(b"junk")
    with pytest.raises(avfeed.ManifestError, match="20 of 30 items"):
        make(files, tmp_path / "pack", max_failure_share=0.5)
    report = make(files, tmp_path / "pack")
    assert (report.items, len(report.left_out)) == (10, 20)


def test_a_users_own_pack_named_mending_is_not_moved_over_the_files_beside_it(catalog, tmp_path):
    inner = make(catalog, tmp_path / "packs/mending").path
    before = contents(inner)
    (tmp_path / "packs/catalog.arrow").write_text("mine")
    with pytest.raises(ValueError, match="not a pack's"):
        make(catalog, tmp_path / "packs")
    assert (contents(inner), (tmp_path / "packs/catalog.arrow").read_text()) == (before, "mine")


def test_a_small_loss_is_mended_as_its_files_come_back(source, files, tmp_path):
    dest = tmp_path / "pack"
    with away([files[20]]):
        with away(files[:2]):
            assert make(source, dest).items == 27
            before = {path: path.stat().st_mtime_ns for path in dest.iterdir()}
            assert make(source, dest).items == 27
            assert {path: path.stat().st_mtime_ns for path in dest.iterdir()} == before
        report = make(source, dest)
        assert (report.items, report.resumed, report.left_out) == (29, 27, (("20.wav", "no such file"),))
    assert make(source, dest).items == 30
    assert_as_clean(source, dest)


def test_mending_copies_what_the_pack_holds_and_needs_only_the_lost_files(catalog, files, tmp_path):
    with away(files[:1]):
        make(catalog, tmp_path / "pack")
    with away(files[1:]):
        assert make(catalog, tmp_path / "pack").items == 30
    assert_as_clean(catalog, tmp_path / "pack")


def test_a_source_that_changed_in_a_packed_row_is_still_refused(files, tmp_path):
    with away(files[:1]):
        make(manifest := files[0].with_name("train.jsonl"), tmp_path / "pack")
    soundfile.write(files[7], np.zeros(900), 16000)
    with pytest.raises(ValueError, match="has changed since"):
        make(manifest, tmp_path / "pack")


@pytest.mark.parametrize("harm", ["damaged", "made by the first release"])
def test_rows_that_cannot_be_copied_are_packed_again_and_never_dropped(catalog, files, tmp_path, harm):
    with away(files[:1]):
        make(catalog, dest := tmp_path / "pack")
    if harm == "damaged":
        data = (dest / "shard-00000.tar").read_bytes()
        (dest / "shard-00000.tar").write_bytes(data[:1000] + bytes(8) + data[1008:])
    else:
        stated = json.loads((dest / "pack.json").read_text())
        del stated["lost"]
        (dest / "pack.json").write_text(json.dumps(stated))
    with away(files[1:2]), pytest.raises(avfeed.ManifestError, match=r"01\.wav: no such file; mending"):
        make(catalog, dest)
    assert avfeed.scan(dest).errors().sum() == 1
    make(catalog, dest)
    assert_as_clean(catalog, dest)


def test_an_interrupted_pack_regains_what_it_had_lost(source, files, tmp_path):
    for lost, after in ([2, 20], 9), ([20], 25):  # The second run is a mending, which loses an item itself.
        with away([files[n] for n in lost]), pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt(patch, after)
            make(source, tmp_path / "pack")
    assert make(source, tmp_path / "pack").items == 30
    assert_as_clean(source, tmp_path / "pack")


@pytest.mark.slow
def test_mending_that_is_cut_off_anywhere_leaves_a_true_pack_or_none_and_goes_on(catalog, files, tmp_path):
    catalog = catalog.take(np.arange(10))
    with away(files[:1]):
        make(catalog, tmp_path / "short")
    clean = contents(make(catalog, tmp_path / "clean").path)

    def stopping(function, calls, count):
        def call(*args, **options):
            if next(calls) == count:
                raise KeyboardInterrupt
            return function(*args, **options)

        return call

    for count in itertools.count():
        dest, calls = shutil.copytree(tmp_path / "short", tmp_path / str(count)), itertools.count()
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            for name in "replace", "unlink":
                patch.setattr(os, name, stopping(getattr(os, name), calls, count))
            make(catalog, dest)
            break
        try:
            assert verify_pack(str(dest)) == []
        except avfeed.ManifestError as error:
            assert "unfinished" in str(error)
        make(catalog, dest)
        assert contents(dest) == clean
    assert count > 15


def test_mending_that_is_cut_off_twice_leaves_nothing_behind(catalog, files, tmp_path):
    def stop_after_manifest(source, target, replace=os.replace):
        replace(source, target)
        if str(target).endswith("pack.json"):
            raise KeyboardInterrupt

    with away(files[:1]):
        make(catalog, dest := tmp_path / "pack")
    for _ in "once the mended pack is whole", "once it is in place":
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", stop_after_manifest)
            make(catalog, dest)
    make(catalog, dest)
    assert not (dest / "mending").exists()
    assert_as_clean(catalog, dest)


@pytest.mark.parametrize("name", PACKS)
def test_packs_of_every_kind_are_mended(name, sources, tmp_path):
    recipe, folder, lossless = PACKS[name]
    catalog = avfeed.scan(sources / folder, kind=None if name == "tokens" else recipe.kind)
    with away([catalog[0].path]):
        short = avfeed.pack(catalog, tmp_path / "pack", recipe, lossless=lossless)
    mended, _ = (avfeed.pack(catalog, tmp_path / to, recipe, lossless=lossless) for to in ("pack", "clean"))
    assert (mended.items, mended.resumed) == (short.items + 1, short.items)
    assert contents(tmp_path / "pack") == contents(tmp_path / "clean")


def test_a_pack_whose_second_files_were_away_is_mended(tmp_path):
    manifest, recipe = write_corpus(tmp_path / "corpus") / "noisy.jsonl", SAMPLES["pairs"][0]
    with away([manifest.parent / "clean/0.flac", manifest.parent / "units/2.npy"]):
        with pytest.raises(avfeed.ManifestError, match="2 of 3 items"):
            avfeed.pack(manifest, tmp_path / "pack", recipe, max_failure_share=0.25)
        assert avfeed.pack(manifest, tmp_path / "pack", recipe).items == 1
    assert [avfeed.pack(manifest, tmp_path / to, recipe).resumed for to in ("pack", "clean")] == [1, 0]
    assert contents(tmp_path / "pack") == contents(tmp_path / "clean")


@pytest.mark.slow
def test_a_pack_in_object_storage_is_mended(catalog, files, tmp_path, s3):
    with away(files[:1]):
        make(catalog, dest := f"{s3.url}/mended")
    make(catalog, dest)
    stored = {name: read_bytes(f"{dest}/{name}") for name in list_files(dest)["name"].to_pylist()}
    assert stored == contents(make(catalog, tmp_path / "clean").path)


@pytest.mark.parametrize(("lost", "names"), [(2, ["not-packed"]), (20, ["incomplete", "not-packed"])])
def test_check_lists_what_a_pack_lacks_and_fails_if_much_of_its_source_was_away(catalog, files, tmp_path, lost, names):
    with away(files[:lost]):
        report = avfeed.check(make(catalog, tmp_path / "pack", max_failure_share=1).path)
    assert [problem.name for problem in report.problems] == names
    assert (report.ok, len(report.problems[-1].items)) == (lost == 2, lost)
    assert "the same `avfeed pack`" in str(report)


HOLD_LOCK = """
import fcntl, os, sys
descriptor = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
fcntl.lockf(descriptor, fcntl.LOCK_EX)
os.write(descriptor, b"7 on node2")
print(flush=True)
sys.stdin.read()
"""


def test_a_run_on_another_machine_keeps_this_one_out_until_it_dies(catalog, tmp_path):
    (dest := tmp_path / "pack").mkdir()
    command = [sys.executable, "-c", HOLD_LOCK, dest / ".avfeed.lock"]  # Another machine's `flock` does not show here.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(ValueError, match=r"another process \(7 on node2\)"):
            make(catalog, dest)
    make(catalog, dest)
    assert_as_clean(catalog, dest)
    with destination.writing_to(str(dest), "pack"):
        tried = subprocess.run(
            [sys.executable, "-c", HOLD_LOCK.replace("LOCK_EX", "LOCK_EX | fcntl.LOCK_NB"), command[-1]],
            input=b"",
            capture_output=True,
            check=False,
        )
    assert b"BlockingIOError" in tried.stderr or b"PermissionError" in tried.stderr


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_file_system_without_locks_gets_a_warning(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "lockf", failing(errno.ENOLCK))
    with pytest.warns(avfeed.AvfeedWarning, match="cannot be locked"):
        assert make(catalog, tmp_path / "pack").items == 30


def test_a_file_system_without_rename_is_refused_before_any_work(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "replace", failing(errno.ENOSYS))
    with pytest.raises(avfeed.StorageError, match=r"cannot rename.*s3://"):
        make(catalog, tmp_path / "pack")
    assert not any(contents(tmp_path / "pack").values())

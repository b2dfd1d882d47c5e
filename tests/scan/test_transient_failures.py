"""A scan that is cut off keeps its work, and a failure that may pass is never kept as a verdict on a file."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

import avfeed
from avfeed import scan
from avfeed._base import shortage
from avfeed._media.audio import files as audio
from avfeed._scan import caching, medium_catalogs, utterances
from avfeed._storage import Blob, cached_array
from avfeed._storage.cache import do_not_cache
from avfeed._storage.failures import Unavailable
from avfeed._storage.local import Replaced
from avfeed.recipes import Waveform
from tests.prepare.test_mending import away
from tests.scan.corpus import column, write, write_ramp
from tests.support.needs import needs_linux
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

# The command, which signals itself at its sixth file. One thread probes, and saves after each file if asked to.
SIGNALLED = """
import os, sys, threading
from avfeed._cli.main import main
from avfeed._media.audio import files as audio
from avfeed._scan import probe_cache, probing
number, probe_cache.SAVE_SECONDS = int(sys.argv.pop()), float(sys.argv.pop())
probe_cache._SAVING_SHARE = float("inf")
probing.map_slices = lambda work, names, *_, **__: (work([name]) for name in names.to_pylist())
def signalling(address, probe=audio.probe_audio):
    if address.endswith("5.wav"):
        os.kill(os.getpid(), number)
        threading.Event().wait()
    return probe(address)
audio.probe_audio = signalling
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("sign", "seconds", "status"), [(signal.SIGTERM, 1e6, 143), (signal.SIGKILL, 0, -9)])
def test_a_scan_that_is_ended_keeps_its_probes(tmp_path, empty_cache, probes, sign, seconds, status):
    for number in range(8):
        write_ramp(tmp_path / f"c/{number}.wav", 10)
    command = [sys.executable, "-c", SIGNALLED, "scan", tmp_path / "c", str(seconds), str(int(sign))]
    assert subprocess.run(command, check=False).returncode == status
    assert not list(empty_cache.rglob("*.partial"))
    assert column(scan(tmp_path / "c"), "num_samples") == [10] * 8
    assert sorted(probes) == ["5.wav", "6.wav", "7.wav"]


def denying(monkeypatch, name, code=errno.EACCES):
    """As an access list would, which changes neither a file's mode nor its times."""
    real = os.open

    def guarded(path, *args, **options):
        if os.fspath(path).endswith(name):
            raise OSError(code, os.strerror(code))
        return real(path, *args, **options)

    monkeypatch.setattr(os, "open", guarded)


@pytest.mark.parametrize("source", ["", "list.txt"])
@pytest.mark.parametrize("code", [errno.EACCES, errno.ENOENT])
def test_a_file_that_was_out_of_reach_is_probed_again_and_no_other(recordings, probes, source, code):
    write(recordings / "list.txt", "a.wav\nb.wav\nsub/c.flac\n")
    with pytest.MonkeyPatch.context() as patch:
        denying(patch, "b.wav", code)
        assert scan(recordings / source).errors().tolist() == [False, True, False]
    probes.clear()
    assert not scan(recordings / source).errors().any() and probes == ["b.wav"]


def test_a_file_that_leaves_between_its_stamp_and_its_probe_is_probed_again(recordings, monkeypatch):
    manifest, probe = write(recordings / "list.txt", "a.wav\n"), audio.probe_audio

    def while_away(address):
        with away([address]):
            return probe(address)

    with monkeypatch.context() as patch:
        patch.setattr(audio, "probe_audio", while_away)
        assert scan(manifest)[0]["error"] == "no such file"
    assert scan(manifest)[0]["num_samples"] == 8000


def test_a_sidecar_that_was_out_of_reach_is_read_again(recordings):
    write(recordings / "a.txt", "hello")
    with pytest.MonkeyPatch.context() as patch:
        denying(patch, "a.txt")
        assert "text" not in scan(recordings)[0]
    assert scan(recordings)[0]["text"] == "hello"


def test_a_text_medium_that_was_unavailable_is_read_again(recordings, monkeypatch):
    write(recordings / "a.caption", "hello")
    catalog = scan(recordings)

    def replaced(address):
        raise Replaced(address, "the file was cut short while it was being read")

    with monkeypatch.context() as patch:
        patch.setattr(medium_catalogs, "read_text", replaced)
        assert "cut short" in medium_catalogs.scan_medium(catalog, ".caption", "text")[0]["error"]
    assert medium_catalogs.scan_medium(catalog, ".caption", "text")[0]["text"] == "hello"


@pytest.mark.parametrize("reader", ["probe_codes", "read_bytes"])
def test_archived_tokens_that_were_unavailable_are_probed_again_and_then_cached(tmp_path, monkeypatch, reader):
    write_tokens(tmp_path / "toy", 2)
    source = shutil.make_archive(tmp_path / "tokens", "zip", tmp_path, "toy") + "/toy"

    def denied(address):
        raise Unavailable(address, "not today")

    with monkeypatch.context() as patch:
        patch.setattr(utterances, reader, denied)
        assert scan(source).errors().all()
    assert not scan(source).errors().any()
    monkeypatch.setattr(utterances, reader, denied)
    assert not scan(source).errors().any()


def test_damage_is_probed_once(recordings, probes):
    (recordings / "b.wav").write_bytes(b"junk")
    scan(recordings)
    write_ramp(recordings / "new.wav", 10)
    probes.clear()
    assert scan(recordings).errors().sum() == 1 and probes == ["new.wav"]


def limit_room(monkeypatch, size):
    def limited(_, length, real=shortage.mmap.mmap, **options):
        if length > size:
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        return real(-1, length, **options)

    monkeypatch.setattr(shortage, "mmap", type("mmap", (), {"mmap": limited, "MAP_PRIVATE": shortage.mmap.MAP_PRIVATE}))


def failing_with(monkeypatch, error):
    def probe(address):
        raise avfeed.MediaError(address, "the file is damaged") from error

    monkeypatch.setattr(audio, "probe_audio", probe)


NO_MEMORY = av.error.MemoryError(errno.ENOMEM, os.strerror(errno.ENOMEM))
INVALID = av.InvalidDataError(1, "Invalid data found when processing input")


@pytest.mark.parametrize(
    ("error", "room", "raised"),
    [
        (INVALID, 100 << 20, MemoryError),
        (INVALID, 1 << 30, None),
        (NO_MEMORY, 1 << 30, MemoryError),
        (NO_MEMORY, 1 << 40, None),  # A damaged header may ask for too much.
        (av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable"), 1 << 40, None),
        (OSError(errno.EMFILE, "Too many open files"), 1 << 40, avfeed.StorageError),
    ],
)
def test_a_failure_that_the_system_may_have_caused_is_not_cached(recordings, error, room, raised):
    with pytest.MonkeyPatch.context() as patch:
        limit_room(patch, room)
        failing_with(patch, error)
        if raised:
            with pytest.raises(raised, match=r"a\.wav"):
                scan(recordings)
        else:
            assert scan(recordings).errors().all()
    assert not scan(recordings).errors().any()


def test_a_loader_and_a_pack_that_are_short_of_memory_call_no_item_bad(recordings, tmp_path_factory, monkeypatch):
    catalog = scan(recordings)
    (recordings / "b.wav").write_bytes(b"what a decoder makes of a good file, when it has no memory")
    limit_room(monkeypatch, 100 << 20)
    with avfeed.Loader(catalog, Waveform(), workers=0) as loader, pytest.raises(MemoryError, match=r"b\.wav"):
        list(loader)
    assert not loader.failures
    with pytest.raises(MemoryError, match=r"b\.wav"):
        avfeed.pack(catalog, tmp_path_factory.mktemp("pack"), Waveform())


@pytest.mark.parametrize("size", [0, 30])
def test_a_file_that_no_decoder_saw_is_bad_however_short_memory_is(recordings, monkeypatch, size):
    os.truncate(recordings / "b.wav", size)
    limit_room(monkeypatch, 100 << 20)
    assert scan(recordings).errors().tolist() == [False, True, False]


def test_an_index_that_was_made_without_room_is_not_cached(monkeypatch):
    with monkeypatch.context() as patch:
        limit_room(patch, 100 << 20)
        assert cached_array("moments", "key", lambda: np.zeros(2)).tolist() == [0, 0]
    assert cached_array("moments", "key", lambda: np.ones(2)).tolist() == [1, 1]


def test_an_error_in_a_read_for_libsndfile_is_not_taken_for_the_end_of_the_file(tmp_path, monkeypatch):
    path = write_ramp(tmp_path / "a.aiff", 8000)

    def read_into(*_):
        raise MemoryError

    monkeypatch.setattr(Blob, "read_into", read_into)
    with pytest.raises(MemoryError):
        avfeed.read_audio(path)


SHORT_OF_MEMORY = """
import resource, sys
import avfeed
from avfeed._media.video.files import probe_video
from avfeed._scan.probing import probe
kind, small, large = sys.argv[1:]
def work(path):
    print(avfeed.scan([path], kind=kind)[0].get("error"), probe(kind, path, thorough=True).get("error"))
work(small)
for megabytes in 1, 3, 6:
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
    try:
        work(large)
    except MemoryError:
        print("short")
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
work(large)
"""


@pytest.mark.slow
@needs_linux
@pytest.mark.parametrize(("suffix", "codec"), [("flv", "flv"), ("ts", "libx264"), ("webp", None)])
def test_real_decoders_under_a_memory_limit_leave_no_verdict(tmp_path, suffix, codec):
    paths = [tmp_path / f"small.{suffix}", tmp_path / f"large.{suffix}"]
    for path, side in zip(paths, (64, 2048), strict=True):
        if codec is None:
            Image.new("RGB", (side, side)).save(path, method=0)
            path.write_bytes(path.read_bytes() + b"spare")  # so that probing decodes it
            continue
        with av.open(str(path), "w") as container:
            stream = container.add_stream(codec, rate=25, options={"preset": "ultrafast"})
            stream.width = stream.height = side
            frame = av.VideoFrame.from_ndarray(np.zeros((side * 3 // 2, side), np.uint8), "yuv420p")
            container.mux(stream.encode(frame) + stream.encode())
    command = [sys.executable, "-c", SHORT_OF_MEMORY, "video" if codec else "image", *paths]
    environment = {**os.environ, "MALLOC_ARENA_MAX": "1"}
    lines = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.splitlines()
    assert set(lines) == {"None None", "short"} and lines[-1] == "None None"


def test_a_catalog_is_not_cached_if_a_veto_came_before_another_that_it_holds(recordings):
    def compute():
        calls.append(do_not_cache())
        return caching.cached_catalog("inner", lambda: catalog)

    catalog, calls = scan(recordings), []
    for _ in range(2):
        caching.cached_catalog("outer", compute)
    assert len(calls) == 2


def test_a_cache_that_is_cleared_just_after_a_catalog_is_stored_costs_time_only(recordings, monkeypatch):
    monkeypatch.setattr(caching, "load_entry", lambda *_, **__: None)
    assert column(scan(recordings), "num_samples")[0] == 8000

# ruff: noqa: F811
"""Files that change under a run give the old data or a clear error."""

import io
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
import pytest
import soundfile

import avfeed
from avfeed import ManifestError, MediaError, StorageError
from avfeed import transforms as T
from avfeed._catalog.pickling import pickle_for_child
from avfeed._pack import shard_maps
from avfeed._pack.store import pack_of
from avfeed._prepare import synthetic
from avfeed._storage import opening, upload
from avfeed._storage.pins import Pins
from avfeed.outputs import Audio, Video
from avfeed.recipes import CodecTTS, Frames, LipSync, Waveform
from tests.storage.archives import tar_bytes, zip_bytes
from tests.support.loading import digests
from tests.support.nfs import go_stale
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.token_corpus import write_tokens

COUNT = 12
CHANGED = "it was (changed|deleted) after"


def wav(seed):
    file = io.BytesIO()
    soundfile.write(file, np.random.default_rng(seed).integers(-9000, 9000, 2000, np.int16), 16000, format="WAV")
    return file.getvalue()


def write_clips(folder, first_seed=0):
    folder.mkdir()
    for number in range(COUNT):
        (folder / f"{number:02}.wav").write_bytes(wav(first_seed + number))
    return folder


def in_place(new, old):
    """As `rsync --inplace --times` does, and with the old file's time at that."""
    before = old.stat()
    with old.open("r+b") as file:
        file.write(new.read_bytes())
        file.truncate()
    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))


def by_rename(new, old):
    os.replace(shutil.copy(new, old.with_name("partial")), old)


CHANGES = {
    "in place": in_place,
    "renamed": by_rename,
    "truncated": lambda new, old: os.truncate(old, 0),
    "deleted": lambda new, old: old.unlink(),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def change_all(change, new, old):
    for file in sorted(old.iterdir()):
        change(new / file.name, file)


def loader(source, recipe=None, **options):
    return avfeed.Loader(source, recipe or Waveform(), **{"batch_size": 2, "workers": 0, "shuffle": False, **options})


def kill_workers(before):
    for child in set(psutil.Process().children()) - before:
        child.kill()


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    """For each form, a recipe and two packs of different media."""
    root = tmp_path_factory.mktemp("packs")
    for name, seed in ("old", 0), ("new", 100):
        write_clips(root / f"{name} clips", seed)
        write_tokens(root / f"{name} tokens", COUNT, seed)
        frames = synthetic.write_frame_folders(root / f"{name} frames", 2, frames=4, size=16)
        (root / f"{name} faces").mkdir()
        for number in range(2):
            synthetic.write_face_clip(root / f"{name} faces/{number}.mp4", seconds=1.2, size=32, seed=seed + number)
    first, second = sorted(path for path in frames.iterdir() if path.is_dir())
    first.rename(second.with_name(second.name + "z"))
    forms = {
        "pcm": ("clips", Waveform(), {"shard_size": 16_000}),
        "flac": ("clips", Waveform(), {"audio": "flac"}),
        "tokens": ("tokens", CodecTTS(), {}),
        "frames": ("frames", Frames(2), {}),
        "decoded frames": ("frames", Frames(2), {"video": "decoded"}),
        "video": ("faces", LipSync(size=32, num_frames=4), {}),
        "decoded video": ("faces", LipSync(size=32, num_frames=4), {"video": "decoded"}),
    }
    for form, (source, recipe, options) in forms.items():
        for name in "old", "new":
            avfeed.pack(root / f"{name} {source}", root / form / name, recipe, **options)
    return {form: (recipe, root / form / "old", root / form / "new") for form, (_, recipe, _) in forms.items()}


@pytest.fixture
def pack(packs, tmp_path):
    return Path(shutil.copytree(packs["pcm"][1], tmp_path / "pack"))


@each_change
@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("form", ["pcm", "flac", "tokens", "frames", "decoded frames", "video", "decoded video"])
def test_a_pack_that_changes_ends_the_run(packs, tmp_path, form, was_read, change):
    recipe, old, new = packs[form]
    pack = Path(shutil.copytree(old, tmp_path / "pack"))
    batches = loader(pack, recipe)
    if was_read:
        assert digests(batches) == digests(loader(old, recipe))
    change_all(change, new, pack)
    with pytest.raises(StorageError, match=rf"shard-00000\.tar: {CHANGED} the pack was opened"):
        list(batches)
    assert not batches.failures


def test_that_holds_on_threads_and_with_any_kernels(packs, pack, kernels):
    batches = loader(pack, workers=2)
    change_all(in_place, packs["pcm"][2], pack)
    with pytest.raises(StorageError, match=CHANGED):
        list(batches)


@pytest.mark.parametrize("change", [in_place, by_rename])
@pytest.mark.parametrize("form", ["pcm", "tokens", "decoded video"])
def test_a_pack_that_is_only_copied_again_keeps_loading(packs, tmp_path, form, change):
    recipe, old, _ = packs[form]
    pack = Path(shutil.copytree(old, tmp_path / "pack"))
    batches, expected = loader(pack, recipe), loader(old, recipe)
    assert digests(batches) == digests(expected)
    change_all(change, old, pack)
    assert digests(batches) == digests(expected)


def test_items_of_a_changed_pack_raise_too_and_so_do_pickled_ones(packs, pack):
    catalog = avfeed.scan(pack)
    by_reference = pickle.dumps(catalog)
    change_all(by_rename, packs["pcm"][2], pack)
    for stale in catalog, pickle.loads(pickle.dumps(catalog)), catalog.filter([True] * COUNT):
        for read in stale[3].read_audio, stale[3].read_bytes:
            with pytest.raises(StorageError, match=CHANGED):
                read()
    with pytest.raises(StorageError, match="gone or has changed"):
        pickle.loads(by_reference)
    assert digests(loader(pack)) == digests(loader(packs["pcm"][2]))


@each_change
@pytest.mark.parametrize("form", ["frames", "decoded frames", "video", "decoded video"])
def test_an_open_video_or_a_recipes_fill_never_returns_data_from_a_changed_shard(packs, tmp_path, form, change):
    recipe, old, new = packs[form]
    pack = Path(shutil.copytree(old, tmp_path / "pack"))
    item = avfeed.scan(pack)[0]
    row = {name: np.empty(*slot) for name, slot in recipe.layout([item]).items()}
    reads = [lambda: video.frames([0, 1]), lambda: recipe.fill(item, np.random.default_rng(0), row)]
    with item.open_video() as video:
        for read in reads:
            read()
        change_all(change, new, pack)
        for read in [*reads, lambda: video.audio(0, 0.5)]:
            with pytest.raises(StorageError, match=CHANGED):
                read()


@pytest.mark.parametrize("form", ["pcm", "flac", "tokens", "frames", "decoded frames", "video", "decoded video"])
def test_a_shard_is_checked_once_for_each_batch(packs, monkeypatch, form):
    recipe, old, _ = packs[form]
    batches, checks, changed = loader(old, recipe), [], Pins.changed
    list(batches)  # The first epoch also checks the indexes that it caches.
    monkeypatch.setattr(Pins, "changed", lambda *arguments: checks.append(1) or changed(*arguments))
    assert len(list(batches)) == len(checks)


def refuse_changed_copy_and_restore(pack, recipe, old, new):
    """Copy `old` to `pack`, see a load fail while it holds `new`, and put `old` back. Return its catalog."""
    shutil.copytree(old, pack)
    catalog = avfeed.scan(pack)
    change_all(in_place, new, pack)
    with pytest.raises(StorageError, match=CHANGED):
        list(loader(catalog, recipe))
    change_all(in_place, old, pack)
    return catalog


def test_an_index_from_a_changed_shard_is_not_cached(packs, tmp_path):
    recipe, old, new = packs["frames"]
    catalog = refuse_changed_copy_and_restore(tmp_path / "pack", recipe, old, new)
    assert digests(loader(catalog, recipe)) == digests(loader(old, recipe))


def test_the_mean_and_variance_from_a_changed_shard_are_not_cached(tmp_path, monkeypatch):
    monkeypatch.setattr("avfeed._waves.decoding._CHUNK", 100)  # so that these clips count as long
    monkeypatch.setattr("avfeed._ops.native.lib", None)
    recipe, old, new = Waveform(max_samples=500, normalize=True), tmp_path / "old", tmp_path / "new"
    for folder, seed in (old, 0), (new, 100):
        avfeed.pack(write_clips(tmp_path / f"clips {seed}", seed), folder, recipe, audio="original")
    pack = tmp_path / "pack"
    refuse_changed_copy_and_restore(pack, recipe, old, new)
    assert digests(loader(avfeed.scan(pack), recipe)) == digests(loader(old, recipe))


def test_a_saved_part_of_a_pack_is_refused_once_the_pack_is_another(packs, pack, tmp_path):
    part = avfeed.scan(pack).filter([False, True] * (COUNT // 2))
    part.save(tmp_path / "part.arrow")
    assert digests(loader(tmp_path / "part.arrow")) == digests(loader(part))
    change_all(by_rename, packs["pcm"][2], pack)
    with pytest.raises(ManifestError, match="made again after this catalog"):
        avfeed.scan(tmp_path / "part.arrow")


def test_joined_packs_and_a_noise_pack_are_watched_too(packs, pack, tmp_path):
    other = shutil.copytree(pack, tmp_path / "other")
    noisy = avfeed.Sample(audio=Audio(16000, T.Noise(str(pack), snr=(0, 10))))
    loaders = loader([other, pack]), loader(other, noisy)
    for batches in loaders:
        assert len(list(batches)) == len(batches)
    change_all(by_rename, packs["pcm"][2], pack)
    for batches in loaders:
        with pytest.raises(StorageError, match=CHANGED):
            list(batches)


@pytest.mark.parametrize("form", ["pcm", "tokens", "decoded frames"])
@pytest.mark.parametrize("limit", ["ulimit -v", "maps"])
def test_shards_are_read_by_name_where_there_is_no_room_to_map_them(packs, tmp_path, monkeypatch, form, limit):
    recipe, old, _ = packs[form]
    expected = digests(loader(old, recipe))
    if limit == "maps":
        monkeypatch.setattr(shard_maps, "_MAX_MAPS", 0)
    else:
        monkeypatch.setattr(resource, "getrlimit", lambda _: (1 << 46, 1 << 46))
    catalog = avfeed.scan(shutil.copytree(old, tmp_path / "pack"))
    assert digests(loader(catalog, recipe)) == expected
    assert {type(file) for file, _ in pack_of(catalog).maps.values()} == {str}
    assert not any(str(tmp_path) in file.path for file in psutil.Process().open_files())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faulthandler", "is_reported"),
    [
        ("pass", False),
        ("faulthandler.enable(); list(loader)", True),
        ("faulthandler.enable(); list(loader); faulthandler.disable()", False),
    ],
)
def test_a_bus_error_in_other_code_still_ends_the_process(pack, faulthandler, is_reported):
    program = f"""
import avfeed, faulthandler, mmap, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))  # A fault that nobody deals with comes again for ever.
list(loader := avfeed.Loader(sys.argv[1], avfeed.recipes.Waveform(), batch_size=4, workers=0))
{faulthandler}
with open(sys.argv[1] + "/catalog.arrow", "r+b") as file:
    pages = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    pages[0]
"""
    ended = subprocess.run([sys.executable, "-c", program, pack], capture_output=True, text=True)
    assert ended.returncode == -signal.SIGBUS
    assert ("Bus error" in ended.stderr) == is_reported


@pytest.mark.slow
@pytest.mark.parametrize(("was_read", "processes"), [(False, 0), (True, 0), (False, 1)])
def test_a_pack_in_an_object_store_that_is_made_again_ends_the_run(packs, s3, was_read, processes):
    def put(folder):
        for file in folder.iterdir():
            upload(file, f"{s3.url}/pack/{file.name}")

    _, old, new = packs["pcm"]
    put(old)
    batches = loader(f"{s3.url}/pack", processes=processes, workers=processes)
    if was_read:
        assert digests(batches) == digests(loader(old))
    put(new)
    with pytest.raises(StorageError, match=CHANGED):
        list(batches)
    assert not batches.failures


def write_container(path, first_seed):
    """A file of clips with the same names and sizes whatever the seed. Gives the source that lists them."""
    clips = {f"{number:02}.wav": wav(first_seed + number) for number in range(COUNT)}
    if path.suffix == ".parquet":
        cells = [{"bytes": data, "path": name} for name, data in clips.items()]
        pyarrow.parquet.write_table(pa.table({"audio": cells}), path, compression="none", use_dictionary=False)
    else:
        pack = {".tar": tar_bytes, ".zip": zip_bytes, ".ark": lambda clips: b"".join(clips.values())}[path.suffix]
        path.write_bytes(pack(clips))
    os.utime(path, ns=(0, first_seed))
    size = len(wav(0))
    return [f"{path}:{number * size}:{size}" for number in range(COUNT)] if path.suffix == ".ark" else path


@pytest.mark.parametrize("change", [shutil.copyfile, by_rename, CHANGES["truncated"], CHANGES["deleted"]])
@pytest.mark.parametrize("suffix", [".tar", ".zip", ".parquet", ".ark"])
@pytest.mark.parametrize("is_alone", [True, False])
def test_an_archive_that_changes_ends_the_run(tmp_path, suffix, change, is_alone):
    old, new = tmp_path / f"old{suffix}", tmp_path / f"new{suffix}"
    source, other = write_container(old, 0), write_container(new, 100)
    if not is_alone:
        source = source + other if suffix == ".ark" else [source, other]
    batches = loader(source)
    os.chmod(old, 0o640)
    assert len(list(batches)) == len(batches)
    change(new, old)
    with pytest.raises(StorageError, match=rf"old\{suffix}: {CHANGED} it was scanned"):
        list(batches)
    assert not batches.failures


def test_so_does_another_file_with_its_size_and_modification_time(tmp_path):
    batches = loader(write_container(old := tmp_path / "old.tar", 0))
    os.utime(write_container(new := tmp_path / "new.tar", 100), ns=(0, old.stat().st_mtime_ns))
    os.replace(new, old)
    with pytest.raises(StorageError, match=rf"old\.tar: {CHANGED} it was scanned.*`touch`"):
        list(batches)


def test_a_video_that_is_replaced_while_open_does_not_get_the_new_ones_audio(tmp_path):
    for seed, name in enumerate(("old.mp4", "new.mp4")):
        synthetic.write_face_clip(tmp_path / name, seconds=0.4, size=32, seed=seed)
    os.utime(tmp_path / "old.mp4", ns=(0, 1))
    with avfeed.open_video(tmp_path / "old.mp4") as video:
        frames = video.frames([0, 5])
        os.replace(tmp_path / "new.mp4", tmp_path / "old.mp4")
        assert (video.frames([0, 5]) == frames).all()
        with pytest.raises(MediaError, match="changed while it was being read"):
            video.audio(0, 0.2, 16000)


def test_a_video_that_is_replaced_by_one_of_another_size_is_a_bad_item(tmp_path):
    paths = [tmp_path / "a.mp4", tmp_path / "b.mp4"]
    for path in paths:
        synthetic.write_face_clip(path, seconds=0.4, size=32)
    batches = loader(paths, avfeed.Sample(avfeed.Window(0.2), video=Video()), on_error="raise")
    synthetic.write_face_clip(paths[1], seconds=0.4, size=48)
    with pytest.raises(MediaError, match=r"b\.mp4: its size is not the listed one"):
        list(batches)


def test_packing_stops_if_its_source_archive_changes(tmp_path):
    catalog = avfeed.scan(write_container(tmp_path / "clips.tar", 0))
    write_container(tmp_path / "clips.tar", 100)
    with pytest.raises(StorageError, match=CHANGED):
        avfeed.pack(catalog, tmp_path / "pack", Waveform())


def save_labelled(clips, path, label, width):
    avfeed.scan(clips).with_columns(text=[f"{label}{number}".ljust(width) for number in range(COUNT)]).save(path)
    return path


def texts(batches):
    return [text.strip() for batch in batches for text in batch["text"]]


OLD_TEXTS = [f"old{number}" for number in range(COUNT)]
each_size = pytest.mark.parametrize("width", [10, 100_000], ids=["read", "shared"])


@each_change
@each_size
def test_a_saved_catalog_keeps_its_rows(tmp_path, width, change):
    clips = write_clips(tmp_path / "clips")
    old, new = (save_labelled(clips, tmp_path / f"{name}.arrow", name, width) for name in ("old", "new"))
    catalog = avfeed.scan(old)
    by_reference = pickle.dumps(catalog)
    change(new, old)
    assert texts(loader(catalog, columns=["text"])) == OLD_TEXTS
    with pytest.raises(StorageError, match="gone or has changed"):
        pickle.loads(by_reference)
    assert texts(loader(pickle.loads(pickle.dumps(catalog)), columns=["text"])) == OLD_TEXTS


def test_other_ranks_may_save_the_catalog_while_it_is_saved_opened_or_pickled(tmp_path, monkeypatch):
    clips = write_clips(tmp_path / "clips")
    path = save_labelled(clips, tmp_path / "train.arrow", "old", 10)
    by_reference, opened, open_blob = pickle.dumps(avfeed.scan(path)), [], opening.open_blob

    def open_as_it_is_replaced(address):
        blob = open_blob(address)
        opened.append(address)
        if len(opened) % 2:
            by_rename(path, path)
            os.utime(path, ns=(0, len(opened)))
            go_stale(monkeypatch, blob.local[0])
        return blob

    monkeypatch.setattr(opening, "open_blob", open_as_it_is_replaced)
    save_labelled(clips, path, "old", 10)
    assert avfeed.scan(path).table == pickle.loads(by_reference).table
    assert opened.count(str(path)) >= 6


def test_a_large_catalog_goes_to_a_worker_process_by_descriptor(tmp_path):
    catalog = avfeed.scan(save_labelled(write_clips(tmp_path / "clips"), tmp_path / "a.arrow", "old", 100_000))
    pickled = pickle_for_child([catalog, catalog.with_columns(extra=1)])
    assert len(pickled.descriptors) == 1 and len(pickled.data) < 20_000


@pytest.mark.slow
def test_worker_processes_start_and_restart_without_the_cache_or_the_catalogs_file(tmp_path, empty_cache):
    clips = write_clips(tmp_path / "clips")
    saved = save_labelled(clips, tmp_path / "train.arrow", "old", 100_000)
    cached = avfeed.scan(clips)
    sources = avfeed.mix({"saved": avfeed.scan(saved), "cached": cached})
    expected, before = loader(sources), set(psutil.Process().children())
    with loader(sources, processes=1, workers=1) as batches:
        started = iter(batches)
        shutil.rmtree(empty_cache)
        os.truncate(saved, 0)
        assert digests(started) == digests(expected)
        kill_workers(before)
        with pytest.warns(avfeed.AvfeedWarning, match="crashed"):
            assert digests(batches) + digests(batches) == digests(expected) + digests(expected)

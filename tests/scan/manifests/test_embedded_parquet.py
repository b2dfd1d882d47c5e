# ruff: noqa: F811
"""Parquet files that hold their media, as Hugging Face's `datasets` and others write them."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import avfeed
from avfeed import ManifestError, scan
from avfeed._scan.columns import normalise
from avfeed._scan.manifests import parquet
from avfeed._storage import read_bytes
from avfeed.outputs import Audio, Video
from avfeed.recipes import Clips, Images, Waveform
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401

CLIPS = [np.random.default_rng(n).integers(-9000, 9000, 2000 + 100 * n, np.int16) for n in range(6)]
either_compression = pytest.mark.parametrize("compression", ["none", "snappy"])


def audio(number, form="FLAC"):
    soundfile.write(file := io.BytesIO(), CLIPS[number], 16000, format=form)
    return file.getvalue()


def picture(shade):
    Image.new("RGB", (16, 16), (shade, 0, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def cells(values):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return pa.array([{"bytes": value, "path": None} for value in values], kind)


def write(path, columns, features=None, **options):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, **{"row_group_size": 2} | options)
    return path


def write_shards(folder, compression):
    for shard, numbers in enumerate([range(3), range(3, 6)]):
        columns = {
            "path": [f"/gone/{n}.wav" for n in numbers],
            "file": [f"{n}.wav" for n in numbers],
            "audio": [{"bytes": audio(n, "WAV" if n % 2 else "FLAC"), "path": f"{n}.wav"} for n in numbers],
            "sentence": [f"clip {n}" for n in numbers],
            "label": list(numbers),
        }
        features = {"audio": {"_type": "Audio"}, "label": {"_type": "ClassLabel", "names": list("abcdef")}}
        write(folder / f"data/train-{shard}.parquet", columns, features, compression=compression)
    return folder


def loaded(source, recipe, **options):
    with avfeed.Loader(source, recipe, shuffle=False, on_error="raise", **{"workers": 0} | options) as loader:
        return list(loader)


def assert_gives_the_clips(source, **options):
    batches = loaded(source, Waveform(), columns=["text", "label", "audio_path"], **options)
    for n, (clip, batch) in enumerate(zip(CLIPS, batches, strict=True)):
        np.testing.assert_array_equal(batch["audio"][0] * 32768, clip)
        assert (batch["text"], batch["label"][0], batch["audio_path"]) == ([f"clip {n}"], n, [f"{n}.wav"])


@pytest.mark.slow
@either_compression
@pytest.mark.parametrize("name", ["", "data/train-*.parquet"])
def test_shards_of_audio_load_with_their_columns(tmp_path, name, compression):
    source = write_shards(tmp_path, compression) / name
    assert_gives_the_clips(source, workers=2)
    item = scan(source)[4]
    assert (item.path, item["stated_path"]) == (f"{tmp_path}/data/train-1.parquet/audio/1.flac", "/gone/4.wav")
    assert avfeed.check(source, deep=True).ok


@pytest.mark.slow
@either_compression
def test_shards_load_from_s3(s3, tmp_path, compression):
    url = s3.put_folder(write_shards(tmp_path, compression))
    s3.proxy.faults.extend([None, None, 503, None, None, "cut"])
    assert_gives_the_clips(url, workers=1)


@pytest.mark.slow
def test_worker_processes_remake_a_deleted_cache(tmp_path, empty_cache):
    catalog = scan(write_shards(tmp_path, "snappy"))
    shutil.rmtree(empty_cache / "parquet-1")
    assert_gives_the_clips(catalog, workers=2, processes=2)


def test_a_saved_catalog_outlives_the_cache(tmp_path, empty_cache):
    scan(write_shards(tmp_path / "set", "snappy")).save(tmp_path / "saved.arrow")
    shutil.rmtree(empty_cache)
    assert_gives_the_clips(tmp_path / "saved.arrow")


@either_compression
def test_videos_load_and_pack(tmp_path, compression):
    files = []
    for first in (0, 20):
        write_marked(tmp_path / "a.mp4", frames=8, first_mark=first)
        files.append((tmp_path / "a.mp4").read_bytes())
    source = write(tmp_path / "a.parquet", {"clip": cells(files)}, compression=compression)
    assert scan(source).kind == "video" and len(loaded(source, Clips(seconds=0.2, fps=25, size=32, audio=False))) == 2
    recipe = avfeed.Sample(video=Video())
    for each in source, avfeed.pack(source, tmp_path / "pack", recipe).path:
        for item, first in zip(scan(each), (0, 20), strict=True):
            with item.open_video() as video:
                assert read_marks(video.frames([7, 2])) == [first + 7, first + 2]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()], ids=str)
def test_a_plain_binary_column_of_pictures_loads_and_other_bytes_stay_data(tmp_path, kind):
    columns = {"url": ["a.png", "b.png"], "jpg": pa.array(map(picture, (7, 9)), kind), "hash": [b"\1\2", b"\3"]}
    source = write(tmp_path / "a.parquet", columns)
    assert [(item.path[-9:], item["hash"]) for item in scan(source)] == [("jpg/0.png", b"\1\2"), ("jpg/1.png", b"\3")]
    assert [batch["image"][0, 0, 0, 0] for batch in loaded(source, Images())] == [7, 9]


def test_a_manifest_of_files_keeps_its_thumbnails_as_data(tmp_path):
    (tmp_path / "a.flac").write_bytes(audio(0))
    (item,) = scan(write(tmp_path / "a.parquet", {"path": ["a.flac"], "image": [picture(1)]}))
    assert (item["num_samples"], item["image"]) == (len(CLIPS[0]), picture(1))


def test_a_cell_without_bytes_is_the_file_that_it_names_or_else_a_bad_row(tmp_path):
    (tmp_path / "b.flac").write_bytes(audio(1))
    column = [{"bytes": audio(0), "path": "b.flac"}, {"bytes": None, "path": "b.flac"}, None, {"bytes": b"junk"}]
    table = scan(write(tmp_path / "a.parquet", {"audio": column})).table
    assert table["num_samples"].to_pylist() == [len(CLIPS[0]), len(CLIPS[1]), None, None]
    assert "holds no media" in table["error"][2].as_py() and "not a known" in table["error"][3].as_py()


def test_times_in_a_longer_recording_do_not_cut_a_cell(tmp_path):
    times = {"start": [60.0], "start_time": [0.01], "end": [61.0], "duration": [0.05], "sampling_rate": [8000]}
    source = write(tmp_path / "a.parquet", {"audio": cells([audio(0)]), **times})
    (batch,) = loaded(source, Waveform(), columns=["stated_offset"])
    np.testing.assert_array_equal(batch["audio"][0] * 32768, CLIPS[0])
    assert batch["stated_offset"][0] == 60


def test_every_media_column_can_be_read_by_its_name(tmp_path):
    columns = {"noisy/v1.0": cells([audio(2), audio(3)]), "audio": cells([audio(0), audio(1)])}
    recipe = avfeed.Sample(clean=Audio(16000, source="audio"), noisy=Audio(16000, source="noisy/v1.0"))
    for n, batch in enumerate(loaded(write(tmp_path / "a.parquet", columns), recipe)):
        np.testing.assert_array_equal(batch["clean"][0] * 32768, CLIPS[n])
        np.testing.assert_array_equal(batch["noisy"][0] * 32768, CLIPS[n + 2])
    assert n == 1


def test_a_column_is_not_guessed_among_equals(tmp_path):
    source = write(tmp_path / "a.parquet", {"file": ["x.wav"], "clean": cells([audio(0)]), "noisy": cells([audio(1)])})
    with pytest.raises(ManifestError, match="rename="):
        scan(source)
    assert scan(source, rename={"noisy": "path"})[0]["num_samples"] == len(CLIPS[1])


@pytest.mark.parametrize(("kind", "member"), [(None, "speech/0.flac"), ("image", "cover/0.png")])
def test_the_wanted_kind_chooses_among_columns(tmp_path, kind, member):
    source = write(tmp_path / "a.parquet", {"cover": cells([picture(1)]), "speech": cells([audio(0)])})
    assert parquet.read(str(source), kind).table["path"].to_pylist() == [f"{source}/{member}"]


@pytest.mark.parametrize("rename", [{"path": "was", "start": "offset"}, {"audio": "path", "start": "offset"}], ids=str)
def test_columns_that_would_be_set_aside_can_be_renamed(tmp_path, rename):
    source = write(tmp_path / "a.parquet", {"path": ["/gone.wav"], "audio": cells([audio(0)]), "start": [0.1]})
    (row,) = normalise(parquet.read(str(source), None, rename), rename, None).to_pylist()
    assert row["path"].endswith("a.parquet/audio/0.flac")
    assert (row[rename.get("path", "stated_path")], row["offset"]) == ("/gone.wav", 0.1)


def test_features_say_what_the_bytes_cannot(tmp_path):
    write_marked(tmp_path / "a.mp4", frames=2)
    columns = {"clip": cells([(tmp_path / "a.mp4").read_bytes()])}
    assert scan(write(tmp_path / "a.parquet", columns, {"clip": {"_type": "Audio"}})).kind == "audio"


def test_lists_of_media_become_lists_of_addresses(tmp_path):
    shades = [[1, 2], [], None, [3]]
    lists = [row and [{"bytes": picture(shade), "path": "p.png"} for shade in row] for row in shades]
    source = write(tmp_path / "a.parquet", {"images": lists, "audio": cells(map(audio, range(4)))})
    rows = scan(source).table["images"].to_pylist()
    found = [row and [read_bytes(tmp_path / name) for name in row] for row in rows]
    assert found == [row and list(map(picture, row)) for row in shades]


def test_a_file_of_another_name_says_how_to_read_its_media(tmp_path):
    with pytest.raises(ManifestError, match=r"a\.bin: .*ends in \.parquet"):
        scan(write(tmp_path / "a.bin", {"audio": cells([audio(0)])}))

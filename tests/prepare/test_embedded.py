import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import avfeed
from avfeed.outputs import Audio, Text
from avfeed.recipes import AudioText, Waveform
from tests.prepare.test_pack import contents, interrupt

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
CLIPS = [np.random.default_rng(n).integers(-9000, 9000, 2000 + 100 * n, np.int16) for n in range(10)]


def encoded(samples):
    soundfile.write(file := io.BytesIO(), samples, 16000, format="FLAC")
    return file.getvalue()


@pytest.fixture
def repository(tmp_path):
    """Two files of two row groups each, in which row 3 is junk and row 6 is empty."""
    cells = [{"bytes": encoded(clip), "path": f"{n}.flac"} for n, clip in enumerate(CLIPS)]
    cells[3]["bytes"], cells[6] = b"junk", None
    own = {"sentence": [f"clip {n}" for n in range(10)], "id": [f"{n:03}" for n in range(10)], "start": [60.0] * 10}
    table = pa.table({"audio": cells, **own})
    (folder := tmp_path / "repository" / "data").mkdir(parents=True)
    for number in range(2):
        pq.write_table(table.slice(5 * number, 5), folder / f"train-{number}.parquet", row_group_size=3)
    return folder.parent


@pytest.mark.parametrize("form", ["", "data", "data/train-*.parquet", "list"])
def test_embedded_audio_is_packed_exactly_with_its_columns(repository, tmp_path, form):
    source = sorted(repository.rglob("*.parquet")) if form == "list" else repository / form
    report = avfeed.pack(source, tmp_path / "pack", Waveform())
    assert [name for name, _ in report.left_out] == ["train-0.parquet/audio/3", "train-1.parquet/audio/1"]
    loader = avfeed.Loader(report.path, Waveform(), columns=["text", "id", "audio_path"], shuffle=False, workers=0)
    for n, batch in zip((0, 1, 2, 4, 5, 7, 8, 9), loader, strict=True):
        np.testing.assert_array_equal(batch["audio"][0] * 32768, CLIPS[n])
        assert (batch["text"], batch["id"], batch["audio_path"]) == ([f"clip {n}"], [f"{n:03}"], [f"{n}.flac"])


def test_packing_resumes_inside_a_row_group(repository, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, 2)
        avfeed.pack(repository, tmp_path / "pack", AudioText())
    assert avfeed.pack(repository, tmp_path / "pack", AudioText()).resumed == 2
    assert contents(tmp_path / "pack") == contents(avfeed.pack(repository, tmp_path / "whole", AudioText()).path)


def test_one_of_several_audio_columns_must_be_chosen(tmp_path):
    columns = {name: [{"bytes": encoded(CLIPS[n]), "path": None}] for n, name in enumerate(("clean", "noisy"))}
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table(columns), source := tmp_path / "data/pairs.parquet")
    with pytest.raises(avfeed.ManifestError, match="rename="):
        avfeed.pack(source, tmp_path / "pack", Waveform())
    avfeed.pack(source, tmp_path / "pack", Waveform(), rename={"noisy": "path"})
    assert avfeed.scan(tmp_path / "pack")[0]["num_samples"] == len(CLIPS[1])


def test_a_cut_off_parquet_file_is_named(repository, tmp_path):
    (file := repository / "data/train-1.parquet").write_bytes(file.read_bytes()[:-20])
    with pytest.raises(avfeed.ManifestError, match=r"train-1\.parquet: the Parquet file is damaged"):
        avfeed.pack(repository, tmp_path / "pack", Waveform())


@pytest.mark.parametrize("more", [{}, {"low": Audio(8000, channels="all")}], ids=["one-form", "two-forms"])
def test_embedded_audio_is_packed_for_a_sample(repository, tmp_path, more):
    recipe = avfeed.Sample(audio=Audio(16000), text=Text(), **more)
    loader = avfeed.Loader(avfeed.pack(repository, tmp_path / "pack", recipe).path, recipe, shuffle=False, workers=0)
    for n, batch in zip((0, 1, 2, 4, 5, 7, 8, 9), loader, strict=True):
        np.testing.assert_array_equal(batch["audio"][0] * 32768, CLIPS[n])
        assert batch["text"] == [f"clip {n}"]


def test_a_second_column_of_audio_is_packed_with_its_row(tmp_path):
    columns = {name: [{"bytes": encoded(CLIPS[n]), "path": None}] for n, name in enumerate(("audio", "noisy"))}
    pq.write_table(pa.table(columns), source := tmp_path / "pairs.parquet")
    recipe = avfeed.Sample(clean=Audio(16000), noisy=Audio(16000, source="noisy"))
    report = avfeed.pack(source, tmp_path / "pack", recipe)
    source.unlink()
    (batch,) = avfeed.Loader(report.path, recipe, workers=0)
    np.testing.assert_array_equal(batch["clean"][0] * 32768, CLIPS[0])
    np.testing.assert_array_equal(batch["noisy"][0] * 32768, CLIPS[1])


def test_a_repository_is_packed_from_its_shards_and_not_from_a_sample_beside_them(repository, tmp_path):
    (repository / "sample.flac").write_bytes(encoded(CLIPS[0]))
    assert avfeed.pack(repository, tmp_path / "pack", Waveform()).items == 8

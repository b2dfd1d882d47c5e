import shutil
from unittest import mock

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._base.errors import AvfeedWarning
from avfeed._storage import remote, traffic
from avfeed._waves.reader import WaveReader
from avfeed.recipes import AudioText, Masking, Waveform
from tests.recipes.speech_files import RATE, assert_same_batches, epoch, noise, write_clips, write_jsonl
from tests.support import AWKWARD, REFERENCE
from tests.support.needs import needs_c
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = [pytest.mark.filterwarnings(f"ignore:.*{text}") for text in ("resampled", "over 30 s", "pad=False")]

DATA2VEC = Waveform(max_samples=10000, pad=False, normalize=True, masking=Masking(adjust=0.05, clones=2))
SHUFFLED = {"shuffle": True, "seed": 5}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    waves = write_clips(folder / "source", [9000, 401, 20011, 4096, 12345, 8000, 2026, 160000])
    report = avfeed.pack(folder / "source/train.tsv", folder / "pack", Waveform(), shard_size=60000)
    return folder / "source/train.tsv", folder / "pack", waves, report


@pytest.mark.parametrize(
    "recipe", [DATA2VEC, Waveform(), Waveform(max_samples=3000)], ids=["data2vec", "whole", "crop"]
)
def test_a_pack_gives_the_bytes_of_its_source_for_the_same_seed(kernels, packed, recipe):
    source, pack, _, _ = packed
    options = {"max_tokens": 200000, "batch_size": 3, **SHUFFLED}
    assert_same_batches(epoch(pack, recipe, **options), epoch(source, recipe, **options))


def test_16_bit_clips_are_plain_wav_files_of_the_expected_size(packed):
    _, pack, waves, report = packed
    assert report.shards > 1
    assert report.size == pytest.approx(report.expected_size, rel=0.15)
    for item, wave in zip(avfeed.scan(pack), waves, strict=True):
        assert len(item.read_bytes()) == 44 + 2 * len(wave)
        assert np.array_equal(item.read_audio().samples[0], wave)


@needs_c
def test_a_local_pack_never_leaves_the_c_kernel(packed, monkeypatch):
    monkeypatch.delattr(WaveReader, "_fill_row")
    assert len(epoch(packed[1], DATA2VEC, batch_size=2)) == 4


def test_nothing_is_lost_of_sound_that_16_bits_cannot_hold(kernels, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for name in ("s24.wav", "f32.wav", "stereo.flac", "cbr_low.mp3", "rf64.wav"):
        shutil.copy(AWKWARD / name, source)
    soundfile.write(source / "loud.wav", noise(5000) / 1000, RATE, "FLOAT")
    avfeed.pack(source, tmp_path / "pack", Waveform())
    wanted = epoch(source, Waveform(normalize=True), batch_size=3)
    shutil.rmtree(source)
    assert_same_batches(epoch(tmp_path / "pack", Waveform(normalize=True), batch_size=3), wanted)
    assert avfeed.scan(tmp_path / "pack").table["bits"].to_pylist() == [None, None, None, 16, None, None]


def test_only_the_spans_are_packed(tmp_path):
    write_clips(tmp_path / "source", [20 * RATE], [".flac"])
    rows = [{"path": "000.flac", "offset": offset, "duration": 1.25} for offset in (0, 7.5, 18.8)]
    manifest = write_jsonl(tmp_path / "source/spans.jsonl", rows)
    assert avfeed.pack(manifest, tmp_path / "pack", DATA2VEC).size < 4 * RATE * 2 + 20000
    assert_same_batches(epoch(tmp_path / "pack", DATA2VEC, batch_size=3), epoch(manifest, DATA2VEC, batch_size=3))


def test_a_pack_for_audio_text_holds_the_joined_first_channels(tmp_path):
    shutil.copytree(REFERENCE / "audio_text", source := tmp_path / "source")
    avfeed.pack(source / "ann.json", tmp_path / "pack", AudioText())
    wanted = epoch(source / "ann.json", AudioText(), batch_size=3)
    shutil.rmtree(source)
    assert_same_batches(epoch(tmp_path / "pack", AudioText(), batch_size=3), wanted)
    with pytest.warns(AvfeedWarning, match="for 1 clips this pack holds the first channel"):
        epoch(tmp_path / "pack", Waveform())


def test_a_pack_for_waveform_leaves_joining_to_the_load(tmp_path):
    write_clips(tmp_path / "source", [20000, 3000])
    rows = [{"path": "000.wav", "text": "a", "expand_wav": ["001.flac"]}, {"path": "001.flac", "text": "b"}]
    manifest = write_jsonl(tmp_path / "source/a.jsonl", rows)
    avfeed.pack(manifest, tmp_path / "pack", Waveform())
    assert_same_batches(epoch(tmp_path / "pack", AudioText()), epoch(manifest, AudioText()))


def test_a_pack_at_another_rate_is_resampled_like_any_file(packed):
    source, pack, _, _ = packed
    recipe = Waveform(sample_rate=8000, max_samples=2000, normalize=True)
    with pytest.warns(AvfeedWarning, match="resampled to 8000 Hz"):
        assert_same_batches(epoch(pack, recipe, batch_size=4), epoch(source, recipe, batch_size=4))


def test_a_shard_cut_short_after_opening_ends_the_run(kernels, packed, tmp_path):
    catalog = avfeed.scan(shutil.copytree(packed[1], tmp_path / "pack"))
    (tmp_path / "pack/shard-00000.tar").write_bytes(b"\0" * 600)
    with pytest.raises(avfeed.StorageError, match="changed after the pack was opened"):
        epoch(catalog, Waveform(), batch_size=2, on_error="raise")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [DATA2VEC, Waveform(max_samples=10000)], ids=["cropped again", "padded"])
def test_of_a_remote_pack_only_the_crops_are_fetched(s3, packed, recipe):  # noqa: F811
    source, pack, waves, _ = packed
    catalog = avfeed.scan(s3.put_folder(pack))
    with mock.patch.object(remote, "_get", wraps=remote._get) as get:
        batches = epoch(catalog, recipe, batch_size=2, workers=2)
    fetched = [(url, byte) for (url, start, stop), _ in get.call_args_list for byte in range(start, stop)]
    # A worker that overtakes the fetchers asks for its shorter crop while they ask for the longer one around it.
    counted = fetched if recipe.pad else set(fetched)
    assert 0 < len(counted) <= sum(2 * min(len(wave), 10000) for wave in waves)
    assert_same_batches(batches, epoch(source, recipe, batch_size=2))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_remote_files_and_spans_give_the_local_bytes(s3, tmp_path, suffix):  # noqa: F811
    write_clips(tmp_path, [300 * RATE, 9000], [suffix])
    rows = [{"path": f"000{suffix}", "offset": 200.0, "duration": 1.0}, {"path": f"001{suffix}"}]
    manifest = write_jsonl(tmp_path / "a.jsonl", rows)
    catalog = avfeed.scan(f"{s3.put_folder(tmp_path)}/a.jsonl")
    before = traffic().bytes
    assert_same_batches(epoch(catalog, DATA2VEC, batch_size=2, workers=2), epoch(manifest, DATA2VEC, batch_size=2))
    assert traffic().bytes - before < (tmp_path / f"000{suffix}").stat().st_size / 5

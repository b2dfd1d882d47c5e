"""Packs of FLAC and of original bytes. `tests/data/frozen/pack-3` was written once, and must load for ever."""

import io
import json
import re
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from click.testing import CliRunner

import avfeed
from avfeed import Sample, Window
from avfeed._cli.main import cli
from avfeed._loader.inspection import parts_of
from avfeed._loader.pack_advice import PackAdvice
from avfeed._pack.flac import flac_bytes
from avfeed._pack.verify import verify_pack
from avfeed._prepare import pack as packing
from avfeed._prepare import synthetic
from avfeed._scan.metadata import with_metadata
from avfeed._waves.reader import WaveReader
from avfeed.outputs import Audio
from avfeed.recipes import AudioText, Images, Waveform
from tests.catalog.test_listing import unverified
from tests.prepare.test_pack import contents, interrupt
from tests.recipes.speech_files import RATE, assert_same_batches, epoch, noise, write_clips, write_jsonl
from tests.support import AWKWARD, DATA
from tests.support.arrays import assert_close
from tests.support.clocks import mock_stats_clock
from tests.support.needs import needs_c
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.sound_files import Kind, write_kind, write_sound

pytestmark = [pytest.mark.filterwarnings(f"ignore:.*{text}") for text in ("resampled", "over 30 s", "pad=False")]

FORMS = ["flac", "original"]
FROZEN = DATA / "frozen" / "pack-3"
HALF_A_LEVEL = 0.5 / 32768
CROPS = Waveform(max_samples=3000, normalize=True)
LATER_RECIPES = [
    CROPS,
    Waveform(sample_rate=22050),
    Sample(audio=Audio(8000, channels=1)),
    Sample(Window(seconds=0.1), audio=Audio(24000, channels="all")),
]


@pytest.fixture(scope="module")
def mp3s(tmp_path_factory):
    """Speech as Common Voice has it: 48 kHz, at 64 kb/s."""
    folder = tmp_path_factory.mktemp("mp3s")
    for seed in range(3):
        speech = synthetic.speech(4, 48000, seed).astype(np.float32)[None]
        write_sound(folder / f"{seed}.mp3", speech, Kind(".mp3", "libmp3lame", 48000), encoder={"b": "64000"})
    return folder


def members(pack):
    with tarfile.open(f"{pack}/shard-00000.tar") as shard:
        return [(member.name.rpartition(".")[2], shard.extractfile(member).read()) for member in shard]


def assert_loads_alike(pack, source, recipes, tolerance=0.0):
    for recipe in recipes:
        batches = zip(epoch(pack, recipe, batch_size=2), epoch(source, recipe, batch_size=2), strict=True)
        for got, wanted in batches:
            for name, values in wanted.items():
                assert_close(got[name], values, tolerance, name)


@pytest.mark.parametrize("form", FORMS)
def test_a_frozen_pack_gives_its_frozen_batch(form):
    assert verify_pack(str(FROZEN / form)) == []
    (batch,), expected = epoch(FROZEN / form, Waveform(), batch_size=3), np.load(FROZEN / "audio.npz")
    assert batch["lengths"].tolist() == expected["lengths"].tolist()
    assert_close(batch["audio"], expected["audio"], 1e-5 + HALF_A_LEVEL * (form == "flac"))


@pytest.mark.parametrize(("form", "version"), [("pcm", 1), ("flac", 3), ("original", 3)])
def test_only_the_new_forms_have_version_3(mp3s, tmp_path, form, version):
    avfeed.pack(mp3s, tmp_path, Waveform(), audio=form)
    assert json.loads((tmp_path / "pack.json").read_text())["version"] == version


@pytest.mark.parametrize(
    ("channels", "count", "rate"), [(1, 1, 8000), (1, 2048, 11025), (2, 2049, 44100), (8, 17, 96001)]
)
@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_another_decoder_reads_our_flac(channels, count, rate, dtype):
    limits = np.iinfo(dtype)
    samples = np.random.default_rng(0).integers(limits.min, limits.max, (channels, count), dtype)
    samples = samples >> 8 << 8 if dtype == "int32" else samples
    decoded, found_rate = soundfile.read(io.BytesIO(flac_bytes(samples, rate)), dtype=dtype, always_2d=True)
    assert found_rate == rate and np.array_equal(decoded.T, samples)


def test_flac_is_exact_for_16_and_24_bits(kernels, tmp_path):
    write_clips(source := tmp_path / "source", [9000, 401, 20011])
    soundfile.write(source / "deep.wav", np.random.default_rng(0).uniform(-1, 1, 5000), RATE, "PCM_24")
    report = avfeed.pack(source, tmp_path / "pack", Waveform(), audio="flac")
    assert report.rounded == 0 and "No clip was rounded" in str(report)
    assert avfeed.scan(report.path).table["bits"].to_pylist() == [16, 16, 16, 24]
    assert_loads_alike(report.path, source, [CROPS, Waveform(sample_rate=8000), Sample(Window(0.02), a=Audio(RATE))])


def test_flac_of_mp3_is_rounded_and_at_most_2_5_times_its_size(mp3s, tmp_path):
    report = avfeed.pack(mp3s, tmp_path, Waveform(), audio="flac")
    assert (report.rounded, report.clipped) == (3, 0) and "Rounded 3 clips to 16 bits" in str(report)
    assert report.source_size == sum(path.stat().st_size for path in mp3s.iterdir())
    assert report.size <= 2.5 * report.source_size
    assert_loads_alike(tmp_path, mp3s, [Waveform()], HALF_A_LEVEL)


@needs_c
def test_a_flac_pack_never_leaves_the_c_kernel(mp3s, tmp_path, monkeypatch):
    avfeed.pack(mp3s, tmp_path, Waveform(), audio="flac")
    monkeypatch.delattr(WaveReader, "_fill_row")
    for recipe in CROPS, Sample(Window(seconds=1), audio=Audio(RATE)):
        assert len(epoch(tmp_path, recipe, batch_size=2)) == 2


def test_clipping_is_counted_and_a_clip_of_another_scale_is_kept(tmp_path):
    (source := tmp_path / "source").mkdir()
    over, loud = np.tile(np.float32([0.1, 0.3]), 500), noise(1000).astype(np.float32)
    over[:3] = 1.2, -1.1, 1.0
    soundfile.write(source / "a.wav", over, RATE, "FLOAT")
    soundfile.write(source / "b.wav", loud, RATE, "FLOAT")
    with pytest.warns(avfeed.AvfeedWarning, match="clipped 2 samples beyond full scale in 1 clip"):
        report = avfeed.pack(source, tmp_path / "pack", Waveform(), audio="flac")
    assert (report.rounded, report.clipped, report.clipped_samples) == (1, 1, 2) and "clipped 2" in str(report)
    clipped, kept = epoch(report.path, Waveform(), batch_size=2)[0]["audio"]
    assert_close(clipped, over.clip(-1, 32767 / 32768), HALF_A_LEVEL)
    assert np.array_equal(kept, loud)


def test_a_mean_is_rounded_and_more_channels_than_flac_has_stay_pcm(tmp_path):
    (source := tmp_path / "source").mkdir()
    for channels in 2, 9:
        soundfile.write(source / f"{channels}.wav", noise(3000, channels=channels), RATE)
    assert avfeed.pack(source, tmp_path / "mean", Waveform(), audio="flac").rounded == 2
    two_rates = Sample(low=Audio(8000), high=Audio(RATE))
    assert avfeed.pack(source, tmp_path / "all", two_rates, audio="flac").rounded == 0
    assert [suffix for suffix, _ in members(tmp_path / "all")] == ["flac", "wav"]
    assert_loads_alike(tmp_path / "all", source, [two_rates])


@pytest.mark.filterwarnings("ignore:.*leaving out 2 of 5")
def test_original_files_load_as_in_the_source_at_any_rate_and_channel(tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in ("aac.m4a", "cbr_low.mp3", "s24.wav", "stereo.flac"):
        shutil.copy(AWKWARD / name, source)
    write_kind(source, Kind(".opus", "libopus", 48000, "stereo"), 0.5)
    report = avfeed.pack(source, tmp_path / "pack", Waveform(), audio="original")
    assert members(report.path) == [(path.suffix[1:], path.read_bytes()) for path in sorted(source.iterdir())]
    assert (report.rounded, report.decoded) == (0, 0)
    assert_loads_alike(report.path, source, LATER_RECIPES)
    for packed, item in zip(avfeed.scan(report.path), avfeed.scan(source), strict=True):
        assert np.array_equal(packed.read_audio(0.1, 0.2).samples, item.read_audio(0.1, 0.2).samples)


@pytest.mark.parametrize("holder", ["a.parquet", "a.tar"])
def test_cells_and_members_are_stored_as_they_are(mp3s, tmp_path, holder):
    (source := tmp_path / "source").mkdir()
    files = sorted(mp3s.iterdir())
    cells = [{"bytes": path.read_bytes(), "path": path.name} for path in files]
    pq.write_table(pa.table({"audio": cells}), source / "a.parquet")
    with tarfile.open(source / "a.tar", "w") as archive:
        archive.add(mp3s, "clips")
    report = avfeed.pack(source / holder, tmp_path / "pack", Waveform(), audio="original")
    assert members(report.path) == [("mp3", path.read_bytes()) for path in files]
    assert sum(len(cell["bytes"]) for cell in cells) == pytest.approx(report.expected_size, rel=0.05)


def test_a_file_that_is_damaged_midway_is_left_out(tmp_path):
    write_clips(source := tmp_path / "source", [40000, 40000], [".flac"])
    data = bytearray((source / "000.flac").read_bytes())
    data[20000:21000] = bytes(1000)
    (source / "000.flac").write_bytes(data)
    report = avfeed.pack(source / "train.tsv", tmp_path / "pack", Waveform(), audio="original")
    assert [name for name, _ in report.left_out] == ["000.flac"]


def test_a_recording_is_never_stored_for_each_of_its_spans(tmp_path):
    (source := tmp_path / "source").mkdir()
    soundfile.write(source / "long.flac", noise(20 * RATE, channels=2), RATE)
    soundfile.write(source / "short.flac", noise(RATE, channels=2), RATE)
    rows = [{"path": "long.flac", "offset": offset, "duration": 0.5} for offset in (0, 7.513, 19.4)]
    manifest = write_jsonl(source / "a.jsonl", [*rows, {"path": "short.flac", "offset": 0.0, "duration": 1.0}])
    report = avfeed.pack(manifest, tmp_path / "pack", Waveform(), audio="original")
    assert report.decoded == 3 and "Stored 3 clips decoded" in str(report)
    assert report.size < (source / "long.flac").stat().st_size / 5
    assert members(report.path)[3][1] == (source / "short.flac").read_bytes()
    assert_loads_alike(report.path, manifest, [Waveform(), Sample(audio=Audio(RATE, channels=1))])
    assert_loads_alike(report.path, manifest, LATER_RECIPES[1:], 1e-6)


@pytest.mark.parametrize("is_probed", [False, True])
def test_original_rows_keep_their_speed_channel_and_listed_length(tmp_path, is_probed):
    (source := tmp_path / "source").mkdir()
    soundfile.write(source / "a.flac", noise(48000, channels=2), RATE)
    columns = {"_speed": [1.1, 0.9, None], "channel": [None, 0, 1], "offset": [None, 2.0, None]}
    if not is_probed:
        columns |= {"num_samples": [43636, 53333, 47900], "sample_rate": [RATE] * 3}
    catalog = with_metadata(unverified(source, path=["a.flac"] * 3, **columns), None, False)
    report = avfeed.pack(catalog, tmp_path / "pack", Waveform(), audio="original")
    again = avfeed.pack(report.path, tmp_path / "again", Waveform(), audio="original")
    assert (report.decoded, members(again.path)) == (1, members(report.path))
    as_pcm = avfeed.pack(report.path, tmp_path / "pcm", Waveform())
    for pack in report.path, again.path, as_pcm.path:
        assert_loads_alike(pack, catalog, [Waveform()], 1e-6)
    joined = epoch([report.path, again.path], Waveform(), batch_size=3)
    assert_close(joined[1]["audio"], epoch(catalog, Waveform(), batch_size=3)[0]["audio"], 1e-6)


def test_a_rate_that_was_assumed_from_other_files_stays_an_assumption(tmp_path):
    (source := tmp_path / "source").mkdir()
    for rate in RATE, 8000:
        soundfile.write(source / f"{rate}.flac", noise(rate), rate)
    catalog = unverified(source, path=["16000.flac", "8000.flac"], duration=[1.0, 1.0])
    catalog.constants = {"sample_rate": RATE}
    report = avfeed.pack(catalog, tmp_path / "pack", Waveform(), audio="original")
    assert report.items == 2
    assert_loads_alike(report.path, catalog, [Waveform()])


def test_the_audio_of_a_large_video_is_stored_without_its_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr("avfeed._prepare.packers.original_audio._MAX_TAG_BYTES", -(1 << 30))
    source = [AWKWARD / "audio_late.mp4"]
    report = avfeed.pack(source, tmp_path, Waveform(), audio="original")
    assert (report.decoded, members(report.path)[0][0]) == (1, "wav")
    assert_loads_alike(report.path, source, [Waveform()])


@pytest.mark.parametrize("form", FORMS)
def test_joined_files_need_nothing_of_the_source(tmp_path, form):
    write_clips(source := tmp_path / "source", [20000, 3000])
    rows = [{"path": "000.wav", "text": "a", "expand_wav": ["001.flac"]}, {"path": "001.flac", "text": "b"}]
    avfeed.pack(manifest := write_jsonl(source / "a.jsonl", rows), tmp_path / "pack", AudioText(), audio=form)
    wanted = epoch(manifest, AudioText(), batch_size=3)
    shutil.rmtree(source)
    assert_same_batches(epoch(tmp_path / "pack", AudioText(), batch_size=3), wanted)


@pytest.mark.parametrize(("form", "tolerance", "rounded"), [("flac", HALF_A_LEVEL, 4), ("original", 0, 0)])
def test_second_media_take_the_same_form(mp3s, tmp_path, form, tolerance, rounded):
    rows = [{"path": f"{mp3s}/{number}.mp3", "clean": f"{mp3s}/{number + 1}.mp3"} for number in range(2)]
    recipe = Sample(noisy=Audio(RATE), clean=Audio(RATE, source="clean"))
    report = avfeed.pack(rows, tmp_path, recipe, audio=form)
    assert report.rounded == rounded and len({suffix for suffix, _ in members(tmp_path)}) == 1
    assert_loads_alike(tmp_path, rows, [recipe], tolerance)


@pytest.mark.parametrize("form", FORMS)
def test_a_pack_resumes_only_in_its_own_form(mp3s, tmp_path, form):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, 1)
        avfeed.pack(mp3s, tmp_path / "resumed", Waveform(), audio=form)
    with pytest.raises(ValueError, match=f"'audio': '{form}'"):
        avfeed.pack(mp3s, tmp_path / "resumed", Waveform())
    resumed, whole = (avfeed.pack(mp3s, tmp_path / to, Waveform(), audio=form) for to in ("resumed", "whole"))
    assert (resumed.resumed, resumed.rounded) == (1, whole.rounded)
    assert contents(resumed.path) == contents(whole.path)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_check_and_preview_read_a_compact_pack(mp3s, tmp_path, form):
    report = avfeed.pack(mp3s, tmp_path / "pack", Waveform(), audio=form)
    assert avfeed.check(report.path, Waveform(), deep=True).good == 3
    assert avfeed.preview(report.path, Waveform()).html.count("<audio") >= 3
    data = bytearray((tmp_path / "pack/shard-00000.tar").read_bytes())
    data[2000] ^= 1
    (tmp_path / "pack/shard-00000.tar").write_bytes(data)
    assert avfeed.check(report.path).bad == 1


def test_a_pack_that_is_several_times_its_source_names_both_ways_out(mp3s, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_NOTABLE_BYTES", 0)
    ways = r"about 7\.\d times the source's .*--audio flac.*rounds.*--audio original"
    with pytest.warns(avfeed.AvfeedWarning, match=f"the pack will take .*{ways}"):
        report = avfeed.pack(mp3s, tmp_path, Waveform())
    assert "--audio flac" in str(report) and "--audio original" in str(report)


def test_advice_to_pack_states_the_size_and_the_time(mp3s):
    cost = r"about 77\d kB \(the source has 9\d.\d kB\) and roughly [\d.]+ s .*; about 21\d kB with `--audio flac`"
    (problem,) = avfeed.check(mp3s, Waveform()).problems
    assert re.search(cost, problem.advice)
    with avfeed.Loader(mp3s, Waveform(), workers=0) as loader:
        (advice,) = PackAdvice(parts_of(loader).sources, Waveform()).lines(0.0)
    assert re.search(cost, advice)


def test_a_function_is_advised_a_pack_of_the_sources_own_rate(mp3s, monkeypatch):
    mock_stats_clock(monkeypatch)
    with avfeed.Loader(mp3s, lambda item, rng: {"audio": item.read_audio().samples[0]}, workers=0) as loader:
        list(loader)
    assert "the pack takes about 2.31 MB" in "\n".join(loader.stats.advice)


@pytest.mark.slow
def test_bench_tries_flac_on_compressed_audio(mp3s):
    *_, pcm, flac = avfeed.bench(mp3s, Waveform(), batch_size=2, workers=0, seconds=0.1).trials
    assert (pcm.change, flac.change) == ("a pack", "a FLAC pack")
    assert re.match(r"about 77\d kB \(the source has 9.* roughly [\d.]+ s", pcm.cost)
    assert flac.cost.endswith("rounds samples to 16 bits")


def test_the_command_takes_a_form_and_says_what_was_rounded(mp3s, tmp_path):
    result = CliRunner().invoke(cli, ["pack", str(mp3s), str(tmp_path), "--recipe", "waveform", "--audio", "flac"])
    assert "Rounded 3 clips to 16 bits" in result.output


def test_a_form_that_cannot_apply_is_refused(mp3s, tmp_path):
    with pytest.raises(ValueError, match="got 'mp3'"):
        avfeed.pack(mp3s, tmp_path, Waveform(), audio="mp3")
    with pytest.raises(ValueError, match="this recipe reads none"):
        avfeed.pack([AWKWARD / "grey.jpg"], tmp_path, Images(), audio="flac")


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_remote_pack_gives_the_local_batches(s3, mp3s, tmp_path, form):  # noqa: F811
    avfeed.pack(mp3s, tmp_path, Waveform(), audio=form)
    remote = epoch(s3.put_folder(tmp_path), CROPS, batch_size=2, workers=2)
    assert_same_batches(remote, epoch(tmp_path, CROPS, batch_size=2))

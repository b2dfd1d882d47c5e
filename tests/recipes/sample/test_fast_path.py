"""The batch's one native call gives what Python gives for each row, and says why it leaves a row to Python."""

import tarfile
import zipfile

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed import Loader, Sample, Window
from avfeed import transforms as T
from avfeed._waves import fast_path
from avfeed._waves.sources import WaveSource
from avfeed.outputs import Audio
from avfeed.recipes import Waveform
from tests.recipes.sample.corpus import load, write_manifest
from tests.support.engine import sent_to_device
from tests.support.loading import digests
from tests.support.needs import needs_c
from tests.support.sound_files import Kind, write_kind
from tests.support.speech import gap, hiss

pytestmark = [
    pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning"),
    needs_c,
]

KINDS = [
    Kind(".wav", "PCM_16", 16000, "stereo"),
    Kind(".wav", "PCM_24", 44100, "stereo"),
    Kind(".wav", "FLOAT", 16000),
    Kind(".flac", "PCM_16", 16000),
    Kind(".flac", "PCM_16", 22050, "stereo"),
    Kind(".flac", "PCM_24", 16000, "stereo"),
    Kind(".mp3", "libmp3lame", 48000),
    Kind(".mp3", "libmp3lame", 16000, "stereo"),
    Kind(".opus", "libopus", 48000),
    Kind(".opus", "libopus", 48000, "stereo"),
    Kind(".m4a", "aac", 44100, "stereo"),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    return {kind: write_kind(folder, kind)[0] for kind in KINDS}


def run(source, recipe, **options):
    with Loader(source, recipe, **{"workers": 0, "batch_size": 4, **options}) as loader:
        return list(loader), loader.stats.slow_path


def leave_all_to_python(monkeypatch):
    monkeypatch.setattr(WaveSource, "clips", lambda self, reads, *_: ([None] * len(reads.rows), {}))


@pytest.mark.parametrize(
    "recipe",
    [
        Sample(x=Audio(16000)),
        Sample(Window(0.7), x=Audio(16000, T.Speed())),
        Sample(Window(0.7), x=Audio(48000, channels="all")),
        Sample(x=Audio(16000, T.Speed(), channels="all")),
        Sample(Window(3, short="pad"), x=Audio(22050, channels=1)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("more", [{}, {"offset": 0.31, "duration": 1.2}, {"channel": 1}], ids=str)
def test_every_usual_format_stays_in_the_kernel_and_gives_pythons_samples(files, recipe, more, tmp_path, monkeypatch):
    if "channel" in more and recipe.outputs["x"].channels == 1:
        more = {"channel": None}  # A row that picks one has no second.
    source = write_manifest(tmp_path / "rows.jsonl", [{"path": str(path), **more} for path in files.values()])
    fast, slow_path = run(source, recipe)
    assert slow_path == {} and not any(batch["failed"].any() for batch in fast)
    leave_all_to_python(monkeypatch)
    plain, slow_path = run(source, recipe)
    assert slow_path and digests(fast) == digests(plain)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_seven_recipes_keep_their_samples(files, normalize, monkeypatch):
    recipe = Waveform(max_samples=20_000, normalize=normalize)
    fast, slow_path = run(list(files.values()), recipe)
    [(reason, (count, _))] = slow_path.items()
    assert "resamples with soxr" in reason and count == sum(kind.rate != 16000 for kind in KINDS)
    leave_all_to_python(monkeypatch)
    assert digests(fast) == digests(run(list(files.values()), recipe)[0])


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_audio_is_close_to_the_released_reader(files, kind):
    expected = avfeed.read_audio(files[kind], sample_rate=16000).samples.mean(axis=0)
    [row] = load([files[kind]], Sample(x=Audio(16000)))["x"]
    if kind.codec == "libopus":  # It is decoded at the rate, and so is filtered otherwise.
        assert len(row) == len(expected) and np.corrcoef(row, expected)[0, 1] > 0.95
    else:
        assert len(row) == len(expected) and gap(row[16:-16], expected[16:-16]) < 1e-6


def test_rows_of_all_types_reach_a_device_together(files):
    recipe, source = Sample(x=Audio(16000)), list(files.values())
    [sent] = sent_to_device(source, recipe, batch_size=len(source))
    assert np.array_equal(sent["x"], load(source, recipe)["x"])


@pytest.mark.slow
def test_stats_and_bench_say_which_items_left_the_fast_path_and_why(files, tmp_path):
    soundfile.write(tmp_path / "a.ogg", hiss(8000), 16000)
    soundfile.write(tmp_path / "odd.wav", hiss(8000), 16001)
    source = [tmp_path / "a.ogg", tmp_path / "odd.wav", files[KINDS[0]]]
    _, slow_path = run(source, Sample(x=Audio(16000)), shuffle=False, processes=1, workers=1)
    assert list(slow_path.values()) == [(1, str(source[0])), (1, str(source[1]))]
    assert ["not an ordinary WAV" in reason for reason in slow_path] == [True, False]
    report = str(avfeed.bench(source, Sample(x=Audio(16000, T.Fbank())), seconds=0.01, step_ms=100, batch_size=3))
    assert f"such as {source[1]}: the ratio of the rates" in report and "steps per item: " in report


def test_archive_members_after_a_loose_file_return_to_the_fast_path(files, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(files[KINDS[0]], "x.wav")
    source = [files[KINDS[0]], *[tmp_path / "a.tar/x.wav"] * 5]
    batches, slow_path = run(source, Sample(x=Audio(16000)), batch_size=2, shuffle=False)
    assert [count for count, _ in slow_path.values()] == [1] and np.array_equal(batches[0]["x"], batches[2]["x"])


def test_a_zipped_file_that_the_kernel_fails_on_is_not_blamed_on_loose_files(files, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(files[KINDS[0]], "x.wav")
    monkeypatch.setattr(WaveSource, "load", lambda *_: ([fast_path.FAILED], [0], {}))
    _, slow_path = run([tmp_path / "a.zip/x.wav"], Sample(x=Audio(16000)))
    assert list(slow_path) == [fast_path.declined(fast_path.FAILED, by_fft=True)]


def test_a_damaged_or_changed_file_is_still_caught(files, tmp_path):
    good = [files[KINDS[number]] for number in (4, 6, 8, 10)]
    copies = [tmp_path / path.name for path in good]
    for path, copy in zip(good, copies, strict=True):
        copy.write_bytes(path.read_bytes())
    catalog = avfeed.scan([*copies, good[0]])
    for copy in copies:
        copy.write_bytes(copy.read_bytes()[: copy.stat().st_size // 2])
    assert load(catalog, Sample(x=Audio(16000)))["failed"].tolist() == [True] * 4 + [False]

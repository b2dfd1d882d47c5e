"""The commands with a user's `Sample`."""

import json
import sys

import pytest

from tests.report.check_corpora import write_jsonl, write_wavs

MODULE = """
from avfeed import Sample, Window, transforms as T
from avfeed.outputs import Audio, Text, Video

asr = Sample(wave=Audio(16000), ids=Text(str.encode))
denoise = Sample(Window(0.5), noisy=Audio(16000), clean=Audio(16000, source="clean"))
half = Sample(Window(frames=2), clip=Video(T.Resize(16), T.Normalize(0.5, 0.5), dtype="bfloat16"))


class Crops(Sample):
    def __init__(self, seconds=0.25):
        super().__init__(Window(seconds), wave=Audio(8000))
"""
QUICK = "--step-ms", "50", "--seconds", "0.01", "--json"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "own_samples.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_samples", None)


def test_preview_lists_each_rows_position(avfeed_command, speech_folder):
    flags = "--recipe", "own_samples:Crops", "--set", "seconds=0.5", "-o", "a.html", "--json"
    rows = json.loads(avfeed_command("preview", speech_folder, *flags).stdout)["rows"]
    lengths = [float(row["position"].split()[2]) - float(row["position"].split()[0]) for row in rows]
    assert lengths == pytest.approx([0.5] * 8, abs=0.011)


def test_check_names_a_missing_second_file(avfeed_command, tmp_path):
    write_wavs(tmp_path, "a.wav", "b.wav", "c.wav")
    write_jsonl(tmp_path / "a.jsonl", {"path": "a.wav", "clean": "c.wav"}, {"path": "b.wav", "clean": "gone.wav"})
    result = avfeed_command("check", "a.jsonl", "--recipe", "own_samples:denoise", "-o", "good.arrow")
    assert result.exit_code == 1
    assert f"b.wav (row 1): {tmp_path / 'gone.wav'}: " in result.stdout
    assert avfeed_command("check", "good.arrow", "--recipe", "own_samples:denoise").exit_code == 0


def test_a_column_that_the_source_lacks_is_bad_usage(avfeed_command, speech_folder):
    result = avfeed_command("check", speech_folder, "--recipe", "own_samples:denoise")
    assert (result.exit_code, "no column 'clean'" in result.stderr) == (2, True)


@pytest.mark.parametrize("flags", [(), ("--processes", 1)])
def test_bench_gives_the_shapes(avfeed_command, speech_folder, flags):
    result = avfeed_command("bench", speech_folder / "train.jsonl", "--recipe", "own_samples:asr", *flags, *QUICK)
    assert json.loads(result.stdout)["shapes"]["ids_lengths"] == "int64 [8]"


@pytest.mark.slow
def test_bench_tries_settings_and_a_pack(avfeed_command, speech_folder):
    result = avfeed_command("bench", speech_folder, "--recipe", "own_samples:Crops", "--seconds", 0.05, "--json")
    assert "a pack" in [trial["change"] for trial in json.loads(result.stdout)["trials"]]


@pytest.mark.slow
def test_bench_and_preview_choose_torch_for_bfloat16(avfeed_command, face_folder):
    pytest.importorskip("torch")
    result = avfeed_command("bench", face_folder, "--recipe", "own_samples:half", "--batch-size", 2, *QUICK)
    assert json.loads(result.stdout)["shapes"]["clip"] == "torch.bfloat16 [2, 2, 3, 16, 16]"
    assert avfeed_command("preview", face_folder, "--recipe", "own_samples:half", "-o", "a.html").exit_code == 0


def test_a_pack_is_a_source_for_the_sample_that_made_it(avfeed_command, speech_folder):
    recipe = "--recipe", "own_samples:asr"
    assert avfeed_command("pack", speech_folder / "train.jsonl", "pack", *recipe).exit_code == 0
    assert json.loads(avfeed_command("check", "pack", *recipe, "--json").stdout)["good"] == 23
    pages = [
        json.loads(avfeed_command("preview", source, *recipe, "-o", "a.html", "--json").stdout)
        for source in (speech_folder / "train.jsonl", "pack")
    ]
    assert [row["position"] for row in pages[0]["rows"]] == [row["position"] for row in pages[1]["rows"]]

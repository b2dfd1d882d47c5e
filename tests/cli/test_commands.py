import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
import warnings

import pytest

import avfeed
from avfeed._base.spawning import child_command
from avfeed._cli.main import cli
from avfeed._cli.options import build_recipe
from avfeed.recipes import LipSync, Masking, Waveform
from tests.support.clocks import mock_stats_clock


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "avfeed", "--help"], capture_output=True, text=True
    )
    assert "Examples:" in imports.stdout
    assert not {"numpy", "av", "pyarrow"} & set(imports.stderr.split())


@pytest.mark.parametrize("command", cli.commands)
def test_each_commands_help_has_an_example(avfeed_command, command):
    assert f"  avfeed {command}" in avfeed_command(command, "--help").stdout


def test_version_names_the_kernels(avfeed_command, kernels):
    named = {"avx2": "C, AVX2", "baseline": "C, baseline", "numpy": "NumPy"}[kernels]
    assert avfeed_command("--version").stdout == f"avfeed {avfeed.__version__} (kernels: {named})\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("scna", 2, "Did you mean 'scan'"),
        ("scan x --jsn", 2, "--json"),
        ("bench x --recipe lipsink", 2, "Did you mean 'lipsync'"),
        ("bench x --recipe lipsync --set sise=3", 2, "Did you mean 'size'"),
        ("bench x --recipe lipsync --set size=big", 2, "size must be"),
        ("bench x --recipe lipsync --set size", 2, "NAME=VALUE"),
        ("bench x --recipe waveform --set masking=none --set masking.prob=1", 2, "cannot go with masking=None"),
        ("scan a.mp4 b.mp4", 2, "quote a glob"),
        ("scan x -o -", 2, "expected a file's name"),
        ("scan no/such/folder", 1, "no/such/folder"),
    ],
)
def test_a_mistake_gets_a_line_and_a_status(avfeed_command, arguments, status, message):
    result = avfeed_command(*arguments.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    "command", ["scan -o", "check -o", "preview --recipe waveform -o", "pack --recipe waveform", "tokenize"]
)
def test_an_output_that_cannot_be_written_is_refused_before_the_source_is_read(avfeed_command, tmp_path, command):
    (tmp_path / "file").touch()
    name, *flags = command.split()
    result = avfeed_command(name, tmp_path / "missing", *flags, tmp_path / "file/new/out.html")
    assert result.exit_code == 2 and "cannot write in" in result.stderr


def test_an_unset_variable_is_not_taken_for_the_working_folder(avfeed_command, speech_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert avfeed_command("pack", speech_folder, "", "--recipe", "waveform").exit_code == 2
    assert avfeed_command("scan", speech_folder, "-o", "").exit_code == 2


def test_absurd_numbers_get_a_line(avfeed_command, face_folder):
    for flags, message in ("--set size=1000000000", "out of memory"), ("--step-ms inf", "finite"):
        result = avfeed_command("bench", face_folder, "--recipe", "lipsync", *flags.split())
        assert result.exit_code == 2 and message in result.stderr


def test_a_manifest_of_speech_given_as_tokens_points_to_tokenize(avfeed_command, tmp_path):
    (tmp_path / "train.jsonl").write_text('{"path": "a.wav"}\n{"path": "b.wav"}\n')
    result = avfeed_command("check", tmp_path / "train.jsonl", "--recipe", "codec-tts")
    assert result.exit_code == 1 and "`avfeed tokenize`" in result.stderr


def test_ctrl_c_ends_a_child_quietly_while_it_is_still_importing(tmp_path, monkeypatch):
    (tmp_path / "interrupted.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    monkeypatch.syspath_prepend(tmp_path)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    try:
        child = subprocess.run(child_command("interrupted", []), capture_output=True)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (child.returncode, child.stderr) == (-signal.SIGINT, b"")


def test_set_reads_numbers_words_lists_and_inner_options():
    assert build_recipe("lipsync", {"num-frames": "5", "mask": "none", "audio": "False"}) == LipSync(
        num_frames=5, mask=None, audio=False
    )
    built = build_recipe("waveform", {"pad_to": "8,16", "masking.prob": "0.5", "masking.length": "5"})
    assert built == Waveform(pad_to=(8, 16), masking=Masking(prob=0.5, length=5))


def test_scan_reports_and_saves(avfeed_command, speech_folder, tmp_path):
    result = avfeed_command("scan", speech_folder, "--json", "-o", tmp_path / "speech.avfeed")
    assert json.loads(result.stdout)["items"] == len(avfeed.scan(tmp_path / "speech.avfeed")) == 23
    assert (result.exit_code, result.stderr) == (0, "")


def test_only_junk_is_bad_data_and_its_name_stays_text(avfeed_command, tmp_path):
    (tmp_path / "\x1b[2Jjunk.wav").write_text("junk")
    result = avfeed_command("scan", tmp_path)
    assert result.exit_code == 1
    assert "\\x1b[2Jjunk.wav" in result.stdout


def test_pack_makes_a_source(avfeed_command, speech_folder, tmp_path):
    result = avfeed_command("pack", speech_folder, tmp_path / "pack", "--recipe", "waveform", "--json")
    assert json.loads(result.stdout)["items"] == len(avfeed.scan(tmp_path / "pack")) == 23


def test_bench_under_a_slow_step_finds_no_bottleneck(avfeed_command, speech_folder, monkeypatch):
    monkeypatch.setattr("avfeed._report.bench.time", mock_stats_clock(monkeypatch))
    result = avfeed_command(
        "bench", speech_folder, *["--recipe", "waveform", "--step-ms", "150", "--seconds", "0.1", "--json"]
    )
    report = json.loads(result.stdout)
    assert report["items_per_second"] < 8 / 0.15
    assert (report["advice"][0], report["trials"]) == ("data is not the bottleneck", [])


@pytest.mark.slow
def test_bench_without_a_step_tries_other_settings_and_a_pack(face_folder, monkeypatch):
    mock_stats_clock(monkeypatch)
    report = avfeed.bench(face_folder, LipSync(size=64), batch_size=2, workers=0, seconds=0.2)
    assert [trial.change.split("=")[0] for trial in report.trials] == ["workers", "processes", "a pack"]
    assert "waited for data" in str(report)


@pytest.mark.slow
def test_only_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    program = (
        "import itertools, tqdm.std; tqdm.std.time = itertools.count().__next__\n"  # each slice takes seconds
        "from avfeed._base.parallel import map_chunks; list(map_chunks(len, [[0]] * 4, workers=1))"
    )
    subprocess.run([sys.executable, "-c", program], stderr=theirs, check=True)
    os.close(theirs)
    assert "%|" in os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""


@pytest.mark.slow
def test_the_demo_loads_both_recipes_and_resumes(avfeed_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = avfeed_command("demo")
    assert result.exit_code == 0
    assert "float32 [4, 1, 80, 52]" in result.stdout
    assert result.stdout.count("a plain loader") == result.stdout.count("are identical") == 2
    assert result.stdout.endswith(f"{tmp_path / 'avfeed-demo.html'}\n")
    assert (tmp_path / "avfeed-demo.html").read_text("utf-8").count("<video") == 4


@pytest.mark.parametrize(
    "command", ["bench m.jsonl --recipe waveform", "scan NAME", "scan x NAME", "scan x --rename NAME", "scan c"]
)
def test_a_name_cannot_forge_a_line_of_an_error_or_a_warning(avfeed_command, tmp_path, monkeypatch, command):
    name = "no\nok: forged\x1b[0m.wav"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.jsonl").write_text(json.dumps({"path": f"c/{name}"}))
    if command == "scan c":  # another library's warning
        monkeypatch.setattr(
            "avfeed._scan.scan.scan_table", lambda *_, **__: warnings.warn(name, stacklevel=1) or os.stat(name)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        said = avfeed_command(*(name if word == "NAME" else word for word in command.split())).stderr
    assert "forged" in said and "\nok" not in said and "\x1b" not in said

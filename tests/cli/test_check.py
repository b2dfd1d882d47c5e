import json
import os
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.feather
import pytest

import avfeed
from avfeed.recipes import Waveform
from tests.report.check_corpora import set_traps, write_faulty_speech, write_wavs
from tests.support.clocks import wait_until


def test_oddities_exit_with_0_and_bad_files_with_1(avfeed_command, tmp_path):
    write_faulty_speech(tmp_path)
    result = avfeed_command("check", tmp_path)
    assert result.exit_code == 1 and result.stderr == ""
    assert "BAD  cut-off" in result.stdout and "cut.wav (row 3)" in result.stdout and "to do: fetch" in result.stdout
    (tmp_path / "cut.wav").unlink()
    result = avfeed_command("check", tmp_path)
    assert result.exit_code == 0 and "odd  duplicate" in result.stdout


def test_json_is_all_of_stdout_and_the_good_rows_are_saved_with_their_ids(avfeed_command, tmp_path):
    write_faulty_speech(folder := tmp_path / "files")
    options = ["--recipe", "waveform", "--drop", "duplicate", "-o", tmp_path / "good.arrow"]
    result = avfeed_command("check", folder, "--json", *options)
    report = json.loads(result.stdout)
    assert (report["ok"], report["items"], report["good"], report["bad"]) == (False, 6, 4, 1)
    assert [(p["name"], p["count"], p["items"][0]["path"]) for p in report["problems"]] == [
        ("cut-off", 1, str(folder / "cut.wav")),
        ("duplicate", 1, str(folder / "copy.wav")),
    ]
    assert avfeed.scan(tmp_path / "good.arrow").table["row_id"].to_pylist() == [0, 1, 4, 5]
    assert result.exit_code == 1 and "saved 4 of 6 rows" in result.stderr
    assert json.loads(avfeed_command("check", tmp_path / "good.arrow", "--json").stdout)["problems"] == []


def test_set_changes_what_the_recipe_leaves_out(avfeed_command, tmp_path):
    write_wavs(write_wavs(tmp_path, "long.wav"), "short.wav", seconds=0.2)
    result = avfeed_command("check", tmp_path, "--recipe", "waveform", "--set", "min_samples=8000")
    assert result.exit_code == 0 and "shorter than min_samples=8000 (1)\n       short.wav" in result.stdout


def test_the_output_never_replaces_source_data(avfeed_command, tmp_path):
    folder = write_wavs(tmp_path / "files", "a.wav")
    (folder / "empty.wav").touch()
    avfeed.scan(folder).save(source := tmp_path / "saved.arrow")
    avfeed.pack(folder, tmp_path / "pack", Waveform())
    pyarrow.feather.write_feather(pa.table({"label": [1]}), tmp_path / "labels.arrow")
    for name in "files/a.wav", "files/empty.wav", "saved.arrow", "pack/catalog.arrow", "labels.arrow":
        before = (tmp_path / name).read_bytes()
        result = avfeed_command("check", source, "-o", tmp_path / name)
        assert result.exit_code == 2 and "choose another name" in result.stderr and result.stdout == ""
        assert (tmp_path / name).read_bytes() == before


def test_mistakes_get_a_line(avfeed_command, tmp_path, speech_folder):
    for arguments, status, text in [
        ([tmp_path / "nowhere"], 1, "no such file"),
        ([speech_folder, "--drop", "duplicates"], 2, "choose from"),
        ([speech_folder, "--set", "size=1"], 2, "--set needs --recipe"),
    ]:
        result = avfeed_command("check", *arguments)
        assert result.exit_code == status and text in result.stderr


def test_a_file_name_cannot_steer_the_terminal(avfeed_command, tmp_path):
    (tmp_path / "a\x1b[2J\nok.wav").write_text("no sound")
    assert "a\\x1b[2J\\nok.wav" in avfeed_command("check", tmp_path).stdout


@pytest.mark.slow
def test_the_command_survives_a_crash_among_the_files_that_a_manifest_is_sampled_by(tmp_path, monkeypatch):
    set_traps(tmp_path / "traps", monkeypatch)
    write_wavs(tmp_path, "a.wav", "trap-crash-probing.wav")
    (tmp_path / "train.tsv").write_text(".\na.wav\t16000\ntrap-crash-probing.wav\t16000\n")
    command = [sys.executable, "-m", "avfeed", "check", tmp_path / "train.tsv", "--deep"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "trap-crash-probing.wav (row 1): the decoder crashed" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("send", "number", "status"), [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)])
def test_a_hung_child_ends_with_the_command(tmp_path, monkeypatch, send, number, status):
    hung = set_traps(tmp_path / "traps", monkeypatch) / "hung"
    folder = write_wavs(tmp_path / "files", "trap-hang-probing.wav")
    program = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import avfeed._cli.main as m; m.main()"
    command = [sys.executable, "-c", program, "check", folder, "--deep", "--timeout", "500"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        wait_until(lambda: hung.exists() or process.poll() is not None)
        assert hung.exists()
        send(process.pid, number)
        # The children hold this pipe too, so it closes only when they have ended.
        assert process.communicate(timeout=60)[1] == b"" and process.returncode == status

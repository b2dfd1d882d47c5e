import json
import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile

from benchmarks.harness import Corpora, gil, results, same, tables
from benchmarks.harness.command import main
from benchmarks.harness.process import environment
from tests.support.needs import needs_linux

pytestmark = needs_linux


def bench(work, *arguments):
    return main(["--quick", "--work", str(work), *map(str, arguments)], "tests.benchmarks.sample")


def row(text, start):
    return next(line for line in text.splitlines() if line.startswith(start))


@pytest.mark.slow
def test_a_run_reports_targets_packs_missing_peers_and_faults(tmp_path, capsys):
    page = tmp_path / "speed.md"
    page.write_text("Before\n<!-- benchmarks: begin -->\nstale\n<!-- benchmarks: end -->\nAfter\n")
    assert bench(tmp_path, "--only", "sound") == 0
    assert bench(tmp_path, "--only", "faul*", "--publish", page) == 1

    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "stale" not in text
    assert str(tmp_path) not in text
    # The two targets are each other's inverse, so whatever the timings, one is met and the other missed.
    targets = row(text, r"| Sums \<sound> | Quick | the plain loader"), row(text, r"| Sums \<sound> | Slow | Quick")
    assert {target.split("|")[-2].strip() for target in targets} == {"met", "missed"}
    assert row(text, r"| Sums \<sound> | Quick | the best peer").endswith("| not measured |")
    assert row(text, r"| Sums \<faulty> | Wrong").endswith("| not measured |")
    assert "missing: no_such_peer is not installed" in row(text, "| Absent")
    assert "failed: wrong values (digest" in row(text, "| Wrong")
    assert "failed: its process died" in row(text, "| Dying")
    assert text.index("| Quick, first epoch with an empty cache") < text.index("from a pack") < text.index("| Packed")
    assert "0.3 (1.00x)" in row(text, "| Packed")
    bound = json.loads((tmp_path / "synthetic-quick/results/sound.json").read_text())["contenders"]["Bound"]
    assert bound["all cores"]["memory"] > bound["one core"]["memory"] > 10e6  # the first has torch loaded
    labels = [node.text for node in ElementTree.parse(page.with_suffix(".svg")).iter() if node.tag.endswith("text")]
    assert "Sums <sound>" in labels and "1.00x Slow" in labels and not any("Packed" in label for label in labels)


def test_a_second_run_is_shown_beside_the_first_only_on_the_same_machine(tmp_path):
    def run(plain_cost, setting="one machine"):
        contenders = {
            name: {"role": name, "one core": {"cost": cost, "start": 1}}
            for name, cost in {"plain": plain_cost, "avfeed": 1}.items()
        }
        target = {"contender": "avfeed", "against": "plain", "ratio": 4.5, "measure": "cpu"}
        result = {"title": "Job", "note": "", "cores": 1, "contenders": contenders, "targets": [target]}
        results.save(tmp_path / "job.json", {**result, "setting": setting, "gil controls": None})
        return tables.markdown([json.loads((tmp_path / "job.json").read_text())])

    assert row(run(4), "| Job").endswith("| 4.0x | missed |")
    second = run(5)
    assert row(second, "| Job").endswith("| 5.0x, 4.0x | met in one run |") and "by 25% at most" in second
    assert row(run(6), "| Job").endswith("| 6.0x, 5.0x | met |")
    assert row(run(7, "another machine"), "| Job").endswith("| 7.0x | met |")


def test_an_unknown_workload_is_a_usage_error(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        bench(tmp_path, "--only", "sond")
    assert "there are: sound, faulty" in capsys.readouterr().err


@pytest.mark.slow
def test_every_workload_loads_without_torch():
    script = (
        "import sys; from benchmarks.harness.command import main; sys.exit(main(['--list']) or 'torch' in sys.modules)"
    )
    assert "frames" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout


def test_the_gil_sampler_tells_its_controls_apart(tmp_path):
    sampler = gil.build_sampler(tmp_path)
    if sampler is None:
        pytest.skip("no C compiler; run `apt-get install gcc`")
    shares = gil.controls(sampler)
    assert shares["free"] < 0.5 < shares["held"]


@pytest.mark.parametrize("got", [[1, 2, 4], [1, 2], [1, 2, np.nan], np.array([1, 2, 2], np.uint8)])
def test_same_refuses_other_values(got):
    with pytest.raises(AssertionError, match="mel"):
        same("mel", got, np.array([1, 2, 3], np.uint8), 0.5)


def test_speech_is_the_same_in_both_formats_and_an_unfinished_corpus_is_built_again(tmp_path):
    corpora = Corpora(tmp_path, None, quick=True)
    flac, wav = corpora.speech(".flac", 0.1, 0.2), corpora.speech(".wav", 0.1, 0.2)
    assert np.array_equal(soundfile.read(flac / "0063.flac")[0], soundfile.read(wav / "0063.wav")[0])
    with pytest.raises(ZeroDivisionError):
        corpora.once("c", lambda folder: (folder / "half").touch() or 1 / 0)
    corpora.once("c", lambda folder: (folder / "whole").touch())
    assert [path.name for path in corpora.once("c", lambda folder: 1 / 0).iterdir()] == ["whole"]


@pytest.mark.slow
@pytest.mark.skipif(
    not find_spec("torchcodec"),
    reason="the benchmarks' peers are not installed; run `.venv/bin/pip install -e '.[bench]'`",
)
def test_peers_decode_with_the_ffmpeg_of_pyav(tmp_path):
    script = "import torchcodec.decoders; print(*{line.split()[-1] for line in open('/proc/self/maps')}, sep='\\n')"
    mapped = subprocess.check_output([sys.executable, "-c", script], env=environment(tmp_path), text=True).split()
    (library,) = [path for path in mapped if "libavcodec" in path]
    assert "av.libs" in library

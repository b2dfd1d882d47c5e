import ast
import sys
from pathlib import Path

import pytest

import avfeed
from tests.install.environments import ROOT, run


@pytest.mark.parametrize("package", [avfeed, avfeed.recipes], ids=lambda package: package.__name__)
def test_type_checkers_are_shown_the_names_that_exist_at_run_time(package):
    [block] = [node for node in ast.parse(Path(package.__file__).read_text()).body if isinstance(node, ast.If)]
    shown = {alias.name: line.module for line in block.body for alias in line.names if line.module != "avfeed"}
    assert shown == {name: f"{package.__name__}.{home}" for name, home in package._HOMES.items()}
    assert sorted(package.__all__) == sorted(shown)


def test_importing_and_asking_for_help_load_nothing_heavy():
    script = (
        "import sys, avfeed.recipes; from avfeed._cli.main import cli\n"
        "for command in [], *zip(cli.commands): cli([*command, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    loaded = set(run(sys.executable, "-c", script, cwd=ROOT).stderr.split())
    assert "click" in loaded
    assert not loaded & {"numpy", "av", "pyarrow", "PIL", "soundfile", "torch", "ray", "transformers"}


@pytest.mark.slow
def test_batches_of_a_scanned_wav_corpus_do_not_load_ffmpeg(speech_folder):
    script = (
        "import sys, avfeed; from avfeed import outputs, transforms\n"
        "recipe = avfeed.Sample(fbank=outputs.Audio(16000, transforms.Fbank()))\n"
        f"print(len(list(avfeed.Loader({str(speech_folder)!r}, recipe))), 'av' in sys.modules)"
    )
    avfeed.scan(speech_folder, kind="audio")
    assert run(sys.executable, "-c", script, cwd=ROOT).stdout.split() == ["23", "False"]

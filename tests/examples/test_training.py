"""Runs each example as its README says, all in this process so that torch is imported once."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import avfeed

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
COMMANDS = re.findall(r"^python examples/(\w+\.py .*)$", (EXAMPLES / "README.md").read_text(), re.MULTILINE)
each_example = pytest.mark.parametrize("command", COMMANDS[1:], ids=lambda command: command.split(".")[0])


def run(command, folder):
    script, *arguments = shlex.split(command, comments=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")


def losses(output):
    return np.array(re.findall(r"^step \d+ loss (\S+)$", output, re.MULTILINE), float)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run(COMMANDS[0], folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.fixture(autouse=True)
def _frameworks():
    pytest.importorskip("transformers")
    with pytest.importorskip("torch").random.fork_rng():
        yield


def test_the_readme_runs_every_example():
    assert {command.split()[0] for command in COMMANDS} == {path.name for path in EXAMPLES.glob("*.py")}


@each_example
def test_the_loss_is_finite_and_falls(command, folder, capsys):
    run(command, folder)
    loss = losses(output := capsys.readouterr().out)
    assert len(loss) == 40 and np.isfinite(loss).all()
    assert loss[-10:].mean() < 0.9 * loss[:3].mean()
    if command.startswith("train_action"):
        assert re.search(r"^[56] of 6 held-out", output, re.MULTILINE)  # Chance is 2, and two more rows are filler.


@each_example
def test_rows_that_are_not_valid_never_reach_the_model(command, folder, capsys, monkeypatch):
    forever = avfeed.Loader.forever

    def poisoned(loader):
        """The first batch has no valid row, and later ones lose their first. NaN and a code too high lie there."""
        for step, batch in enumerate(forever(loader)):
            rows = slice(None) if step == 0 else slice(1)
            batch["valid"][rows] = False
            for key in batch.keys() & {"video", "audio", "mel", "fbank"}:
                batch[key] = batch[key] if isinstance(batch[key], list) else batch[key].float()
                for row in batch[key][rows]:
                    row[...] = np.nan
            if "tokens" in batch:
                batch["tokens"][rows] = 10**6
            yield batch

    monkeypatch.setattr(avfeed.Loader, "forever", poisoned)
    run(f"{command} --steps 3", folder)
    loss = losses(capsys.readouterr().out)
    assert len(loss) == 2 and np.isfinite(loss).all()

import json
import subprocess
import sys
from pathlib import Path

import pytest

import avfeed

MODULE = """
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from avfeed.recipes import Masking, Waveform
from own_constants import WIDTH


class Head:
    kind = "audio"

    def __init__(self, width=WIDTH, key: str = "head"):
        if width < 1:
            raise ValueError("width must be positive")
        self.width, self.key = width, key

    def select(self, catalog):
        return {"the first": np.arange(len(catalog)) == 0}

    def sizes(self, catalog):
        return None

    def layout(self, items):
        return {self.key: ((self.width,), np.float32)}

    def fill(self, item, rng, row):
        row[self.key] = item.read_audio().samples[0, : self.width]


class Needy(Head):
    def __init__(self, width):
        super().__init__(width)


class Buggy(Head):
    def __init__(self):
        int("in the constructor")


@dataclass(frozen=True)
class Telephone(Waveform):
    def select(self, catalog):
        return {"past the limit": np.arange(len(catalog)) >= WIDTH}


def start(item, rng):
    return {"start": item.read_audio().samples[0, :WIDTH]}


def buggy(item, rng):
    return {"number": int("in the function")}


def factory():
    return Head()


head = Head(7)
presets = SimpleNamespace(masked=Waveform(min_samples=8000, max_samples=8000, masking=Masking(clones=3)))
"""
QUICK = "--step-ms", "50", "--seconds", "0.01", "--json"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The user's working folder. What a command imports from it is forgotten afterwards."""
    (tmp_path / "own_data.py").write_text(MODULE)
    (tmp_path / "own_constants.py").write_text("WIDTH = 5")
    (tmp_path / "own_raising.py").write_text("def setup():\n    raise ValueError('no licence')\nsetup()")
    (tmp_path / "own_lacking.py").write_text("import own_absent")
    (tmp_path / "own_exiting.py").write_text("raise SystemExit(0)")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "clash").mkdir()
    (tmp_path / "clash/json.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("arguments", "key", "shape"),
    [
        ("own_data:Head", "head", "float32 [8, 5]"),
        ("own_data:Head --set width=9 --set key=1", "1", "float32 [8, 9]"),
        ("own_data:head", "head", "float32 [8, 7]"),
        ("own_data:start", "start", "float32 [8, 5]"),
        ("own_data:presets.masked --set max_samples=9000 --set min_samples=9000", "audio", "float32 [8, 9000]"),
    ],
)
def test_bench_takes_a_class_an_instance_or_a_function(avfeed_command, speech_folder, arguments, key, shape):
    result = avfeed_command("bench", speech_folder, "--recipe", *arguments.split(), *QUICK)
    assert json.loads(result.stdout)["shapes"][key] == shape


def test_setting_an_inner_option_of_an_instance_keeps_the_others(avfeed_command, speech_folder):
    flags = "--recipe", "own_data:presets.masked", "--set", "masking.length=2", "-o", "page.html"
    assert avfeed_command("preview", speech_folder, *flags).exit_code == 0
    page = Path("page.html").read_text("utf-8")
    assert "length=2" in page and "clones=3" in page


@pytest.mark.parametrize(("name", "items"), [("Head", 22), ("start", 23)])
def test_a_file_is_found_from_another_folder(avfeed_command, speech_folder, monkeypatch, name, items):
    monkeypatch.chdir("elsewhere")
    result = avfeed_command("preview", speech_folder, "--recipe", f"../own_data.py:{name}", "-o", "a.html", "--json")
    assert json.loads(result.stdout)["items"] == items


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["own_data:Head", "../own_data.py:start"])
def test_worker_processes_can_load_the_recipe(avfeed_command, speech_folder, monkeypatch, recipe):
    monkeypatch.chdir("elsewhere" if ".py" in recipe else ".")
    result = avfeed_command("bench", speech_folder, "--recipe", recipe, "--processes", 1, *QUICK)
    assert "float32 [8, 5]" in json.loads(result.stdout)["shapes"].values()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "good"), [("Head", 22), ("start", 23)])
def test_a_deep_check_takes_the_recipe(avfeed_command, speech_folder, name, good):
    result = avfeed_command("check", speech_folder, "--recipe", f"own_data:{name}", "--deep", "--json")
    assert json.loads(result.stdout)["good"] == good


@pytest.mark.slow
def test_ray_workers_get_a_recipe_that_they_cannot_import(ray_address, speech_folder, project):
    command = [sys.executable, "-m", "avfeed", "pack", speech_folder, "pack", "--ray", ray_address]
    subprocess.run([*command, "--recipe", "../own_data.py:Telephone"], cwd="elsewhere", check=True, timeout=120)
    assert len(avfeed.scan(project / "elsewhere/pack").filter(lambda item: not item.get("error"))) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("own_data", "a recipe of your own, give module:name"),
        ("own_data:", "expected module:name"),
        ("own_absent.inner:x", "there is no module 'own_absent'"),
        (".own_data:x", "neither a module's name nor a path"),
        ("absent.py:x", "there is no file 'absent.py'"),
        ("clash/json.py:x", "has the same name"),
        ("own_data:presets.absent", "own_data has no 'presets.absent'"),
        ("own_data:WIDTH", "nor a recipe: it lacks select, sizes, layout, fill"),
        ("own_data:SimpleNamespace", "nor a recipe"),
        ("own_data:factory", "cannot be called as a function (item, rng)"),
        ("own_data:Needy", "'width'"),
        ("own_data:Head --set widht=3", "Did you mean 'width'"),
        ("own_data:Head --set width=0", "width must be positive"),
        ("own_data:head --set width=3", "--set needs a recipe's class or a dataclass"),
        ("own_data:start --set width=3", "--set needs a recipe's class or a dataclass"),
        ("own_data:start", "own_data:start is a function"),
    ],
)
def test_a_mistake_is_bad_usage_without_a_traceback(avfeed_command, arguments, message):
    result = avfeed_command("pack", "source", "dest", "--recipe", *arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("module", "last_line"),
    [("own_raising", "ValueError: no licence"), ("own_lacking", "named 'own_absent'"), ("own_exiting", "SystemExit")],
)
def test_an_exception_on_import_shows_its_traceback(avfeed_command, module, last_line):
    result = avfeed_command("check", "source", "--recipe", f"{module}:recipe")
    assert result.exit_code == 2
    assert f'{module}.py", line ' in result.stderr and last_line in result.stderr


@pytest.mark.parametrize("arguments", ["own_data:Buggy", "own_data:buggy", "own_data:buggy --processes 1"])
def test_a_bug_in_the_recipe_is_not_cut_down_to_a_line(avfeed_command, speech_folder, arguments):
    with pytest.raises(ValueError, match="invalid literal"):
        avfeed_command("bench", speech_folder, "--recipe", *arguments.split())

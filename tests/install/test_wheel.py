"""What a user gets: one sdist, one wheel built from it, and one environment with that wheel and no extra."""

import fcntl
import os
import re
import shlex
import sys
import tarfile
import zipfile

import pytest

from tests.install.environments import ROOT, Environment, build, run

tomllib = pytest.importorskip("tomllib", reason="the abi3 wheel needs a newer Python; run this with 3.11 or later")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_cache")]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
NOWHERE = "http://127.0.0.1:9"  # never reached: the extra is missed first
# Optimizing takes over half a minute. Every other test runs on the optimized kernels, and so does `make routes`.
UNOPTIMIZED_CC = f'#!/bin/sh\nexec {os.environ.get("CC", "cc")} "$@" -O0 -Dalways_inline=unused\n'


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Made once, however many processes pytest spreads these tests over."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "install"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            (folder / "cc").write_text(UNOPTIMIZED_CC)
            (folder / "cc").chmod(0o755)
            build(folder, CC=str(folder / "cc"))
            Environment(folder / "environment").install(*folder.glob("dist/*.whl"))
            (folder / "done").touch()
    return folder


@pytest.fixture
def installed(built):
    return Environment(built / "environment")


def test_the_wheel_has_the_whole_package_and_one_extension_for_every_python(built):
    [wheel] = built.glob("dist/*-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT / "src").stdout.split()
    assert held == {name for name in sources if "/csrc/" not in name} | {"avfeed/_ops/_native.abi3.so"}
    assert "avfeed/py.typed" in held


def test_the_sdist_is_small_and_holds_no_tests(built):
    [sdist] = built.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "/tests/" in name]
    assert sdist.stat().st_size < 1 << 20


def test_the_demo_runs_on_the_c_kernels_without_torch(installed):
    assert not (installed.packages / "torch").exists()
    demo = installed.run("avfeed", "demo")
    assert "kernels: C" in demo.stdout and "identical" in demo.stdout
    assert "NumPy kernels" not in demo.stderr
    assert (installed.folder / "avfeed-demo.html").stat().st_size


def test_without_a_compiler_it_installs_and_says_so_once(built, installed, speech_folder, tmp_path):
    bare = Environment(tmp_path / "bare")
    (bare.packages / "dependencies.pth").write_text(str(installed.packages))
    bare.install("--no-deps", "--ignore-installed", "--no-cache-dir", *built.glob("dist/*.tar.gz"), CC="/no/compiler")
    assert "kernels: NumPy" in bare.run("avfeed", "--version").stdout
    script = (
        "import avfeed, avfeed.compat; from avfeed.recipes import Masking, Waveform\n"
        f"loader = avfeed.Loader({str(speech_folder)!r}, Waveform(masking=Masking()), batch_size=4, processes=1)\n"
        "print(sum(batch['valid'].sum() for batch in loader))"
    )
    epoch = bare.run("python", "-W", "always", "-c", script)
    assert epoch.stdout == "23\n" and epoch.stderr.count("uses the slower NumPy kernels") == 1
    assert not bare.run("python", "-c", "from avfeed.recipes import Waveform", AVFEED_KERNELS="numpy").stderr


def assert_names(extra, message, installed):
    assert f"avfeed's {extra!r} extra" in message
    command = shlex.split(re.findall("`(.*)`", message)[-1])
    assert str(installed.bin / "python") in command
    assert command[command.index("install") + 1 :] == EXTRAS[extra]


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ("torch", "avfeed.Loader(speech, avfeed.recipes.Waveform(), output='torch')"),
        ("torch", "avfeed.Loader(speech, avfeed.recipes.Waveform(), device='cpu')"),
        ("torch", "import avfeed.compat.latentsync"),
        ("torch", "import avfeed.compat.stylegan_v"),
        ("torch", "import avfeed.compat.amphion"),
        ("torch", "import avfeed.compat.fairseq"),
        ("torch", "import avfeed.compat.salmonn"),
        ("s3", "avfeed.scan('s3://bucket/speech/')"),
        ("ray", "avfeed.scan(speech, ray=True)"),
        ("tts", "avfeed.tokenize(speech + '/train.jsonl', dest)"),
    ],
)
def test_the_library_names_a_missing_extra_and_its_command(
    extra, code, installed, speech_folder, tmp_path, empty_cache
):
    script = f"import sys, avfeed\nspeech, dest = sys.argv[1:]\ntry: {code}\nexcept ImportError as error: print(error)"
    done = installed.run("python", "-c", script, speech_folder, tmp_path / "dest", AWS_ENDPOINT_URL=NOWHERE)
    assert_names(extra, done.stdout, installed)


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("s3", "scan s3://bucket/speech/"),
        ("ray", "scan {speech} --ray"),
        ("tts", "tokenize {speech}/train.jsonl {dest}"),
    ],
)
def test_a_command_names_a_missing_extra_in_one_line(extra, command, installed, speech_folder, tmp_path):
    arguments = [word.format(speech=speech_folder, dest=tmp_path / "dest") for word in command.split()]
    [line] = installed.run("avfeed", *arguments, status=2, AWS_ENDPOINT_URL=NOWHERE).stderr.splitlines()
    assert_names(extra, line, installed)


def test_a_type_checker_sees_the_lazy_names(installed, tmp_path):
    (tmp_path / "user.py").write_text(
        "import avfeed\n"
        "from avfeed.recipes import LipSync\n"
        "steps: int = len(avfeed.Loader('clips/', LipSync(size=128), batch_size=4))\n"
        "rows: avfeed.Catalog = avfeed.scan('speech/')\n"
        "avfeed.Loader(rows, avfeed.recipes.Waveform(), batchsize=4)\n"
        "LipSync(size='large')\n"
        "avfeed.Lodaer\n"
    )
    # Reading the dependencies' own types would take most of the time.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\n[mypy-numpy.*,av.*,pyarrow.*,PIL.*,click.*]\nfollow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    version = installed.packages.parent.name.removeprefix("python")
    options = "--strict", "--python-version", version, "--python-executable", installed.bin / "python"
    found = run(sys.executable, "-m", "mypy", *options, "user.py", cwd=tmp_path, status=1).stdout
    errors = re.findall(r"^user.py:(\d+): error: .*\[(.*)\]$", found, re.MULTILINE)
    assert errors == [("5", "call-arg"), ("6", "arg-type"), ("7", "attr-defined")]


def test_windows_is_refused_with_the_way_out():
    script = "import runpy, sys; sys.platform = 'win32'; runpy.run_path('setup.py')"
    assert "WSL" in run(sys.executable, "-c", script, cwd=ROOT, status=1).stderr

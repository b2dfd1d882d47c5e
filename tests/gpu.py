"""`make gpu`: the tests marked `gpu`, and the benchmark, with the packages that this Python already has.

It installs nothing and uses no network. Packages that the machine lacks can be put on PYTHONPATH.
"""

import os
import re
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 460  # for everything
MODULES = [
    *("av", "click", "cloudpickle", "numpy", "PIL", "pyarrow", "simplejpeg", "soundfile", "soxr", "tqdm"),
    *("typing_extensions", "hypothesis", "pytest", "pytest_timeout", "torch"),
]
# The tests in these files need more, and are left out where that is missing.
OPTIONAL = {"tests/prepare/test_tokenize.py": ["transformers"]}
_PACKAGES = {"PIL": "pillow"}


def missing(modules):
    absent = []
    for name in modules:
        try:
            import_module(name)
        except (ImportError, OSError):
            absent.append(_PACKAGES.get(name, name))
    return absent


def problems():
    """What keeps the tests from running on a GPU."""
    absent = missing(MODULES)
    found = [f"{sys.executable} cannot import {', '.join(absent)}"] if absent else []
    if "torch" not in absent:
        torch = import_module("torch")
        if not torch.cuda.is_available():
            found.append(f"torch {torch.__version__} finds no CUDA device")
        elif not (torch.distributed.is_available() and torch.distributed.is_nccl_available()):
            found.append(f"torch {torch.__version__} has no NCCL")
    return found


def files_with_gpu_tests():
    """Collecting the other files would need the frameworks that they import."""
    for path in sorted(ROOT.glob("tests/**/test_*.py")):
        name = str(path.relative_to(ROOT))
        if re.search(r"pytest\.mark\.gpu\b", path.read_text()):
            if absent := missing(OPTIONAL.get(name, [])):
                print(f"make gpu: leaving out {name}, which needs {', '.join(absent)}", flush=True)
            else:
                yield name


def steps():
    """Each step's name, its arguments to Python, and the most seconds that it may take."""
    built = [path.stat().st_mtime for path in ROOT.glob("src/avfeed/_ops/_native*.so")]
    if not built or min(built) < max(path.stat().st_mtime for path in ROOT.glob("src/avfeed/_ops/csrc/*")):
        yield "the build", ["setup.py", "--quiet", "build_ext", "--inplace", "--force"], 100
    check = "from avfeed._ops import native; assert native.lib, 'it needs a C compiler, Python.h and setuptools 77'"
    yield "the C extension", ["-c", check], 30
    yield "the tests", ["-m", "pytest", "-q", "-m", "gpu", "--timeout=90", *files_with_gpu_tests()], 220
    yield "the benchmark", ["-m", "benchmarks.scale.gpu_feed", "--seconds=0.7"], SECONDS


def main():
    deadline = time.monotonic() + SECONDS
    if found := problems():
        sys.exit(f"make gpu: {'; '.join(found)}. Nothing was run. For another Python: make gpu PYTHON=PATH")
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    failed = []
    for name, arguments, seconds in steps():
        timeout = min(seconds, deadline - time.monotonic())
        try:
            if subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, timeout=timeout).returncode:
                failed.append(name)
        except subprocess.TimeoutExpired:
            failed.append(f"{name} (stopped after {timeout:.0f} s)")
    if failed:
        sys.exit(f"make gpu: failed: {', '.join(failed)}")
    print("make gpu: all passed")


if __name__ == "__main__":
    main()

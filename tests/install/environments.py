"""Builds a copy of the checkout, and installs it into environments that cannot see the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# `.ci/run` puts a newer Python there. It gets newer dependencies than the other tests see, PyAV above all.
PYTHON = shutil.which("python", path=ROOT / ".tools" / "bin") or sys.executable


def run(*command, cwd, status=0, **variables):
    """Run a command without what would lead it to the checkout or choose its kernels."""
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "AVFEED_KERNELS")}
    done = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def copy_checkout(folder):
    """Copy what a commit of everything would hold, and so no earlier build."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def build(folder, *options, **variables):
    """Fill `folder/dist`. With no options: an sdist, and a wheel that is built from it."""
    source = copy_checkout(folder / "source")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", *options, cwd=source, **variables)
    shutil.rmtree(source)


class Environment:
    """A virtual environment with nothing in it, not even pip."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        if not folder.exists():
            run(PYTHON, "-m", "venv", "--without-pip", folder, cwd=ROOT)
        [self.packages] = {path.resolve() for path in folder.glob("lib/python*/site-packages")}

    def install(self, *arguments, **variables):
        pip = sys.executable, "-m", "pip", "--python", self.bin / "python"
        run(*pip, "install", "--no-compile", *arguments, cwd=self.folder, **variables)

    def run(self, program, *arguments, **options):
        return run(self.bin / program, *arguments, cwd=self.folder, **options)

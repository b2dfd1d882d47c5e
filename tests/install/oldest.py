"""What must hold once `make oldest` has installed the checkout. Only that command runs this file."""

import sys
from pathlib import Path

import numpy as np
import torch

import avfeed
from tests.install.environments import run


def test_installing_upgraded_neither_numpy_nor_torch():
    assert (sys.version_info[:2], np.__version__) == ((3, 10), "1.26.4")
    assert torch.__version__.startswith("2.0.0")


def test_the_demo_runs_on_the_installed_c_kernels(tmp_path):
    assert Path(avfeed.__file__).is_relative_to(sys.prefix)
    demo = run(Path(sys.executable).with_name("avfeed"), "demo", cwd=tmp_path)
    assert "kernels: C" in demo.stdout and "identical" in demo.stdout

"""The datasets derive from fairseq's class, whichever is imported first. A package of fairseq's shape stands in."""

import subprocess
import sys

import pytest

BASE = "import torch\nclass FairseqDataset(torch.utils.data.Dataset):\n    pass\n"
EXPORT = "from .fairseq_dataset import FairseqDataset\n"
OURS = "from avfeed.compat.fairseq import FileAudioDataset\n"
# The user's one changed line, at each point of fairseq's start-up; then the files `__init__.py` and `data/__init__.py`.
PACKAGES = {
    "untouched": ("", EXPORT),
    "before-data": (OURS + "import fairseq.data\n", EXPORT),
    "before-export": ("import fairseq.data\n", OURS + EXPORT),
    "after-export": ("import fairseq.data\n", EXPORT + OURS),
    "after-data": ("import fairseq.data\n" + OURS, EXPORT),
    "broken": ("raise ValueError('mutable default')\n", EXPORT),
}
# One interpreter tries them all, since importing torch is slow.
SCRIPT = """
import importlib, pickle, sys, warnings
import torch

for folder in sys.argv[1:]:
    for first in "fairseq", "avfeed.compat.fairseq":
        for name in [name for name in sys.modules if name.startswith(("fairseq", "avfeed.compat"))]:
            del sys.modules[name]
        sys.path[0] = folder
        broken = folder.endswith("broken")
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            if not broken:
                importlib.import_module(first)
            ours = importlib.import_module("avfeed.compat.fairseq")
        data = pickle.loads(pickle.dumps(ours.FileAudioDataset(f"{folder}/train.tsv", 16000)))
        assert isinstance(data, torch.utils.data.Dataset) and len(data) == 1
        assert ["mutable default" in str(notice.message) for notice in said] == [True] * broken, (folder, first)
        assert broken or isinstance(data, importlib.import_module("fairseq.data").FairseqDataset), (folder, first)
"""


@pytest.mark.slow
def test_datasets_are_fairseqs_wherever_the_import_stands_and_a_broken_fairseq_is_reported(tmp_path):
    for name, (top, data) in PACKAGES.items():
        (package := tmp_path / name / "fairseq").joinpath("data").mkdir(parents=True)
        (package / "__init__.py").write_text(top)
        (package / "data" / "__init__.py").write_text(data)
        (package / "data" / "fairseq_dataset.py").write_text(BASE)
        (tmp_path / name / "train.tsv").write_text("\na.wav\t5\n")
    subprocess.run([sys.executable, "-c", SCRIPT, *(tmp_path / name for name in PACKAGES)], check=True)

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.summary import MORE_CASES, OTHER_SUITES, SLOW

ROOT = Path(__file__).parents[1]
SAMPLE = """
import pytest

@pytest.mark.parametrize("case", range(3))
@pytest.mark.skip(reason="no piano; buy one")
def test_skipped(case): pass

def test_skipped_too(): pytest.skip("no piano; buy one")

@pytest.mark.parametrize("case", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 25))])
def test_cases(case): pass
"""


@pytest.mark.slow
@pytest.mark.parametrize("processes", ["0", "2"])
def test_a_run_ends_with_what_it_did_not_run(tmp_path, processes):
    (tmp_path / "test_a.py").write_text(SAMPLE)
    (tmp_path / "test_b.py").write_text("import pytest\npytest.importorskip('no_such_package.part')")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = ["-p", "tests.summary", "-p", "xdist.plugin", "-n", processes, "-o", "markers=slow"]
    command = [sys.executable, "-m", "pytest", *options, "-m", "not slow", "--cases", "2", "--other-suites"]
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True).stdout
    totals, *summary = output[output.rindex("2 passed") :].splitlines()
    assert "4 skipped" in totals
    assert summary[:7] == [
        "Skipped (4):",
        "      3  no piano; buy one",
        "      1  no_such_package is not installed; run `pip install -e '.[dev]'`, or `pip install no_such_package`",
        "Not selected (24):",
        f"     20  {SLOW}",
        f"      4  {MORE_CASES}",
        "Suites that this command never runs:",
    ]
    assert [" ".join(line.split()[:2]) for line in summary[7:]] == list(OTHER_SUITES)


def test_the_summary_names_every_suite_of_the_makefile():
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    assert {f"make {name}" for name in targets if name not in ("demo", "test", "quick", "lint", "docs")} == {
        *OTHER_SUITES
    }

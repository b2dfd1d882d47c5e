import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(("job", "processes"), [("video", 0), ("video", 1), ("remote", 0), ("pack", 1)])
def test_mixed_faults_cost_no_item_and_no_memory(job, processes, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    command = sys.executable, "-m", "tests.loader.soak", job, str(processes), "24", "0"
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "second half" in done.stdout

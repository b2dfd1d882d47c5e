import shutil
import subprocess

import pytest

from tests.fuzz.test_c_parsers import HERE, SOURCES
from tests.support.needs import NO_SANITIZERS


@pytest.mark.slow
def test_damaged_lines_never_make_the_c_code_misbehave(tmp_path):
    command = [shutil.which("cc"), "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{SOURCES}"]
    if not command[0] or subprocess.run([*command, "-xc", "-"], input=b"int main(){}", cwd=tmp_path).returncode:
        pytest.skip(NO_SANITIZERS)
    subprocess.run([*command, HERE / "fuzz_tsv.c"], cwd=tmp_path, check=True)
    assert int(subprocess.check_output([tmp_path / "a.out"], env={"ASAN_OPTIONS": "detect_leaks=0"})) > 10_000

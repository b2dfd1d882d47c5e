"""Skip markers and reasons that several test modules share. A reason says what is missing, and how to get it."""

import shutil
import sys

import pytest

from avfeed._ops import native

INSTALL_DEV = "run `pip install -e '.[dev]'`"
NO_C = "the C extension is not built; install a C compiler, then run `pip install -e .`"
NO_SANITIZERS = "no C compiler with AddressSanitizer and UBSan; run `apt-get install gcc`"

needs_c = pytest.mark.skipif(native.lib is None, reason=NO_C)
needs_espeak = pytest.mark.skipif(
    not shutil.which("espeak-ng"),
    reason="espeak-ng is not installed; run `apt-get install espeak-ng` or `brew install espeak-ng`",
)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="these use /proc or Linux's limits; run them on Linux")

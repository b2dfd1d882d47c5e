"""Builds the C extension. It is optional: without a compiler avfeed installs and uses its NumPy kernels."""

import sys
from glob import glob

if sys.platform == "win32":
    sys.exit("avfeed does not run on Windows: it needs POSIX file locks and reads. Install it in WSL 2.")

from setuptools import Extension, setup

# The kernels take buffers, which joined the stable ABI in Python 3.11. So 3.10 gets a wheel of its own.
STABLE_ABI = sys.version_info >= (3, 11)
# A short loop that straddles two cache lines can run 10% slower. Unaligned, that depends on what is linked before it.
ALIGNMENT = ["-falign-functions=64", "-falign-loops=64"]

native = Extension(
    "avfeed._ops._native",
    sources=sorted(glob("src/avfeed/_ops/csrc/*.c")),
    depends=sorted(glob("src/avfeed/_ops/csrc/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
    extra_compile_args=["-O3", "-g0", "-std=gnu11", "-fvisibility=hidden", *ALIGNMENT],
    libraries=["m"],
    py_limited_api=STABLE_ABI,
    optional=True,
)

setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {})

"""Describes what the figures were measured on."""

import platform
import re
from importlib import metadata
from pathlib import Path

import av
import psutil

from avfeed._ops.native import kernels

_PACKAGES = [
    "numpy",
    "av",
    "soundfile",
    "simplejpeg",
    "pillow",
    "torch",
    "torchcodec",
    "spdl",
    "decord",
    "lhotse",
    "transformers",
]


def describe(cores: int) -> str:
    """One sentence of hardware and versions."""
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    versions = [f"Python {platform.python_version()}", f"FFmpeg {av.ffmpeg_version_info}"]
    for package in _PACKAGES:
        try:
            versions.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            versions.append(f"no {package}")
    return (
        f"{model[1] if model else platform.machine()}, {cores} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.machine()}; avfeed's kernels: {kernels()}; {', '.join(versions)}."
    )

import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from avfeed._ops import native
from avfeed._prepare import synthetic
from tests.scan.corpus import write_recordings
from tests.support.needs import NO_C

pytest_plugins = ["tests.summary", "tests.support.ray_cluster"]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection builds lives to the end. Hiding it from the garbage collector makes each later pass cheap."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no CUDA device; run `make gpu` on a machine with an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def _cache_outside_home(tmp_path_factory):
    os.environ["AVFEED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("AVFEED_CACHE", str(folder))
    return Path(folder)


@pytest.fixture(params=["avx2", "baseline", "numpy"])
def kernels(request, monkeypatch):
    """Run a test once with each set of kernels."""
    lib = native.lib
    if request.param == "numpy":
        monkeypatch.setattr(native, "lib", None)
        yield request.param
        return
    if lib is None:
        pytest.skip(NO_C)
    before = lib.uses_avx2()
    if lib.use_avx2(request.param == "avx2") != (request.param == "avx2"):
        pytest.skip("this processor has no AVX2; run these on an x86-64 processor that has it")
    yield request.param
    lib.use_avx2(before)


@pytest.fixture(scope="session")
def speech_folder(tmp_path_factory):
    """23 WAV files with `train.tsv` and `train.jsonl`. Shared: copy it before changing it."""
    return synthetic.write_speech(tmp_path_factory.mktemp("speech"), 23, shortest=0.5, longest=3.0)


@pytest.fixture(scope="session")
def face_folder(tmp_path_factory):
    """5 face clips of 64 pixels. Shared: copy it before changing it."""
    return synthetic.write_faces(tmp_path_factory.mktemp("faces"), 5, size=64)


@pytest.fixture
def recordings(tmp_path):
    return write_recordings(tmp_path / "corpus")

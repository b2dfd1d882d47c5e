"""A real Ray on loopback. As a pytest plugin, it runs the tests that use the fixture `ray_address` together."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from tests.support.needs import INSTALL_DEV

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on 127.0.0.1.
    "RAY_AUTH_MODE": "disabled",
    "RAY_memory_monitor_refresh_ms": "0",
}
_HEAD = """
import ray, sys
context = ray.init("local", num_cpus={cpus}, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20,
                   _temp_dir=sys.argv[1], _node_ip_address="127.0.0.1", log_to_driver=False)
print("address", context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""
_running, _addresses = contextlib.ExitStack(), []


@contextlib.contextmanager
def local_ray(cpus=2):
    """Start a cluster and yield its address, which `ray=True` and `ray.init()` then also lead to.

    Its workers have the environment of this moment, and can import `tests`.
    """
    # Not pytest's folder: the path of a socket has at most 107 bytes.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Even with usage reports off, Ray asks the clouds' metadata services who it runs on, unless this file says.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        paths = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
        env = os.environ | _SETTINGS | {"HOME": home, "PYTHONPATH": paths}
        command = [sys.executable, "-c", _HEAD.format(cpus=cpus), home]
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as head:
            address = next((line.split()[1] for line in head.stdout if line.startswith("address ")), None)
            if address is None:
                raise RuntimeError("Ray did not start")
            with mock.patch.dict(os.environ, _SETTINGS | {"RAY_ADDRESS": address}):
                import ray

                with mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
                    try:
                        yield address
                    finally:
                        ray.shutdown()
                        head.communicate()


@pytest.fixture
def ray_address():
    """Starting a cluster takes many seconds, so consecutive tests share one."""
    if not importlib.util.find_spec("ray"):
        pytest.skip(f"Ray is not installed; {INSTALL_DEV}")
    if not _addresses:
        _addresses.append(_running.enter_context(local_ray()))
        _running.callback(_addresses.clear)
    return _addresses[0]


def _uses_ray(item):
    """Whether a test names the fixture, or is the "ray" case of a fixture `where`, which then asks for it."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "ray_address" in item.fixturenames or parameters.get("where") == "ray"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not _uses_ray(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    try:
        return (yield)
    finally:
        if nextitem is None or not _uses_ray(nextitem):
            _running.close()

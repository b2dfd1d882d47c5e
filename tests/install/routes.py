"""Each way to install, in full and with nothing shared. Too slow for CI: `make routes` runs this file."""

import pytest

from tests.install.environments import Environment, build, copy_checkout, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def wheel(folder):
    build(folder, "--wheel")
    return next(folder.glob("dist/*.whl"))


def sdist(folder):
    build(folder, "--sdist")
    return next(folder.glob("dist/*.tar.gz"))


def git_url(folder):
    source = copy_checkout(folder / "source")
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("route", [wheel, sdist, git_url])
def test_the_demo_runs_on_the_c_kernels(route, tmp_path):
    environment = Environment(tmp_path / "environment")
    environment.install(route(tmp_path))
    assert not (environment.packages / "torch").exists()
    assert "kernels: C" in environment.run("avfeed", "demo").stdout

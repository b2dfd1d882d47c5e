import os
import signal
from collections.abc import Sequence
from itertools import count

import psutil
import pytest

from avfeed._base.errors import AvfeedError, AvfeedWarning, ManifestError, MediaError, StorageError, warn
from avfeed._base.parallel import map_chunks
from tests.support.clocks import wait_until


@pytest.fixture(params=["inline", "threads", pytest.param("ray", marks=pytest.mark.slow)])
def where(request):
    if request.param == "ray":
        return {"ray": request.getfixturevalue("ray_address")}
    return {"workers": 0 if request.param == "inline" else 2}


class Watched(Sequence):
    taken = 0

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.taken += 1
        return range(40)[index]


def test_results_come_in_order_with_few_slices_ahead(where, capsys, tmp_path):
    def square(number):
        if number == 0 and where != {"workers": 0}:
            wait_until(lambda: any(tmp_path.iterdir()))  # until a later slice has overtaken this one
        (tmp_path / str(number)).touch()
        return number * number

    slices = Watched()
    for number, result in enumerate(map_chunks(square, slices, **where)):
        assert result == number * number and slices.taken <= number + 4
    assert number == 39
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "error", [MediaError("a.wav", "cut short"), StorageError("down"), ManifestError("line 3"), KeyError("bug")]
)
def test_an_error_comes_back_as_itself_and_stops_the_rest(where, error):
    def work(number):
        if number == 2:
            raise error

    slices = Watched()
    with pytest.raises(type(error)) as caught:
        list(map_chunks(work, slices, **where))
    assert (type(caught.value), str(caught.value)) == (type(error), str(error))
    assert slices.taken < 10


def test_warnings_reach_the_caller(where):
    with pytest.warns(AvfeedWarning) as caught:
        list(map_chunks(lambda text: warn(text), ["one", "two"], **where))
    assert sorted(str(notice.message) for notice in caught if notice.category is AvfeedWarning) == ["one", "two"]


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    monkeypatch.setattr("tqdm.std.time", count().__next__)

    def run():
        list(map_chunks(len, ["ab", "cde"], workers=0, description="probing", total=5))
        return capsys.readouterr()

    assert run() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    out, err = run()
    assert out == "" and "probing" in err and "5/5" in err


@pytest.mark.slow
def test_a_killed_worker_loses_nothing(ray_address, tmp_path):
    def work(number):
        if number == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    assert list(map_chunks(work, range(12), ray=True)) == list(range(12))
    assert (tmp_path / "killed").exists()


@pytest.mark.slow
def test_a_slice_that_always_crashes_is_an_error(ray_address, monkeypatch):
    monkeypatch.setattr("avfeed._base.parallel._RAY_RETRIES", 0)
    with pytest.raises(AvfeedError, match="slice 2 of 3"):
        list(map_chunks(lambda n: n != 1 or os.kill(os.getpid(), signal.SIGKILL), range(3), ray=ray_address))


@pytest.mark.slow
def test_the_test_cluster_listens_on_loopback_only(ray_address):
    listening = set()
    for process in psutil.Process().children(recursive=True):
        try:
            listening |= {(process.name(), c.laddr.ip) for c in process.net_connections() if c.status == "LISTEN"}
        except psutil.NoSuchProcess:
            continue
    assert listening and all(ip.endswith(("127.0.0.1", "::1")) for _, ip in listening), listening

"""What happens while the trainer waits for a batch: outages, hangs that pass, and `close` from elsewhere."""

import errno
import os
import signal
import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from avfeed import AvfeedError, AvfeedWarning, Loader, StorageError
from avfeed._base import spawning
from avfeed._loader import patience, processes
from avfeed._storage import failures
from tests.support.clocks import POLL_SECONDS, wait_until
from tests.support.loading import counted, digests, draw

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
ON_THREADS_AND_PROCESSES = pytest.mark.parametrize("processes", [0, pytest.param(1, marks=pytest.mark.slow)])


@ON_THREADS_AND_PROCESSES
def test_an_outage_that_outlasts_the_timeout_is_ridden_out(catalog, tmp_path, monkeypatch, processes):
    began, over, expired = tmp_path / "began", tmp_path / "over", []

    def read():
        if not over.exists():
            raise OSError(errno.EIO, "Input/output error")

    def pause_until_over(seconds):
        began.touch()
        wait_until(over.exists)

    def during_an_outage(item, rng):
        with mock.patch.object(failures, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=pause_until_over)):
            failures.retried(item.path, read)
        return {"pid": os.getpid()}

    def heartbeats():
        return loader._pipeline._workers._processes[0].arena.marker["progress"].item()

    def waits(self, timeout):
        """The timeout expires twice during the outage. Each time, it is as long as a worker process's heartbeat."""
        if len(expired) == 2:
            over.touch()
        before = heartbeats() if processes else None
        while over.exists() or not began.exists() or (processes and heartbeats() == before):
            yield POLL_SECONDS
        expired.append(timeout)

    monkeypatch.setattr(patience.Patience, "waits", waits)
    with Loader(catalog, during_an_outage, batch_size=8, processes=processes, workers=1, timeout=60) as loader:
        batches = list(loader)
    assert len(counted(batches)) == len(catalog) and not loader.failures
    assert len(expired) == 2


@pytest.mark.parametrize("timeout", [0.2, 8, 300.5])
def test_a_timeout_is_spent_in_short_waits(timeout):
    waits = list(patience.Patience().waits(timeout))
    assert sum(waits) == pytest.approx(timeout) and max(waits) <= min(timeout / 8, 1)


def test_a_long_outage_is_said_once(monkeypatch):
    monkeypatch.setattr(failures, "_WARN_AFTER", 0)
    monkeypatch.setattr(failures, "_next_warning", 0)
    with pytest.warns(AvfeedWarning, match="a.wav: refused; trying again for up to") as caught:
        for _ in range(2):
            failures.Backoff("a.wav").wait("refused")
    assert len(caught) == 1


@pytest.mark.slow
def test_a_file_system_that_does_not_answer_is_no_bad_item(catalog, monkeypatch):
    monkeypatch.setattr(processes, "stuck_on", lambda pid: "disk")
    loader = Loader(catalog, lambda item, rng: threading.Event().wait(), shuffle=False, processes=1, timeout=0.2)
    with pytest.raises(StorageError, match=r"the file system does not answer at \S+000.wav"):
        list(loader)
    assert not loader.failures


@pytest.mark.slow
def test_a_process_that_cannot_die_does_not_hold_up_the_trainer(monkeypatch):
    monkeypatch.setattr(spawning, "_DYING_SECONDS", 0.01)
    worker = processes._Process(timeout=None)
    worker.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(worker.process, "kill", lambda: None)
        try:
            assert worker.end() == -signal.SIGKILL
        finally:
            os.kill(worker.process.pid, signal.SIGKILL)
    worker.process.wait()


@pytest.mark.slow
def test_the_loop_goes_on_after_batch_at_was_interrupted_within_a_reply(catalog):
    with Loader(catalog, draw, batch_size=4, processes=1) as loader:
        seen = [next(batches := iter(loader))]
        connection = loader._pipeline._workers._processes[0].connection

        def interrupted():
            del connection.recv
            os.read(connection.fileno(), 4)
            raise KeyboardInterrupt

        connection.recv = interrupted
        with pytest.raises(KeyboardInterrupt):
            loader.batch_at(0, 0)
        assert digests([*seen, *batches]) == digests(Loader(catalog, draw, batch_size=4))


def test_a_process_in_uninterruptible_sleep_is_told_from_one_that_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(patience, "Path", lambda name: tmp_path)
    for number, (state, expected) in enumerate([("S", "unknown"), ("R", "work"), ("D", "disk")]):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "stat").write_text(f"{number} (a) R (name) {state} 1 2")
        assert patience.stuck_on(1) == expected


@pytest.mark.slow
def test_an_item_whose_process_was_killed_is_tried_again_in_the_next_epoch(catalog, tmp_path):
    short = tmp_path / "short of memory"
    short.touch()

    def load(item, rng):
        if item.index == 7 and short.exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return draw(item, rng)

    with Loader(catalog, load, shuffle=False, processes=1, workers=1) as loader:
        assert set(range(23)) - set(counted(loader)) == {7}
        short.unlink()
        assert counted(loader) == list(range(23))


@pytest.mark.slow
def test_a_second_kill_during_the_retry_costs_no_item(catalog, tmp_path):
    def load(item, rng):
        if item.index == 7 and len(kills := list(tmp_path.iterdir())) < 2:
            (tmp_path / str(len(kills))).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return draw(item, rng)

    with Loader(catalog, load, shuffle=False, processes=1, workers=1) as loader:
        assert counted(loader) == list(range(23))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_when_every_item_ends_its_process_none_is_blamed(catalog):
    loader = Loader(catalog, lambda item, rng: os.kill(os.getpid(), signal.SIGKILL), batch_size=4, processes=1)
    with pytest.raises(StorageError, match="as on the 2 items before it"):
        next(iter(loader))
    assert not loader.failures


@ON_THREADS_AND_PROCESSES
def test_close_from_another_thread_ends_the_wait_and_keeps_the_position(catalog, tmp_path, monkeypatch, processes):
    monkeypatch.setattr("avfeed._loader.thread_pool._JOIN_SECONDS", 0)
    waiting, go = tmp_path / "waiting", tmp_path / "go"

    def load(item, rng):
        if item.index == 1:
            waiting.touch()
            wait_until(go.exists)
        return draw(item, rng)

    def close():
        wait_until(lambda: waiting.exists() and loader._taking.locked())
        loader.close()

    with Loader(catalog, load, shuffle=False, workers=1, processes=processes, timeout=None) as loader:
        batches = loader.forever()
        next(batches)
        threading.Thread(target=close).start()
        with pytest.raises(AvfeedError, match="closed while this loop was waiting"):
            next(batches)
        go.touch()
        assert counted([next(loader.forever())]) == [1]

"""A worker's answers leave on a thread of their own, so a crash or a hang can overtake them. Here it always does."""

import os
import threading
from multiprocessing.connection import Connection

import pytest

from avfeed import AvfeedError, Loader
from tests.support.clocks import hang, log_process, logged_processes, run_timeout_only_while, time_out_only_hung_workers
from tests.support.loading import digests, draw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]


def crash(log):
    log_process(log)
    os._exit(9)


class Late:
    """A transform that fails at one row. A worker that will be blamed for it never sends the batch before that row."""

    def __init__(self, fault, row, log):
        self.fault, self.row, self.log = fault, row, log

    def __setstate__(self, state):
        vars(self).update(state)
        real_send = Connection.send

        def send(connection, message):
            if message[0] == self.row - 1:
                threading.Event().wait()
            real_send(connection, message)

        # The first worker's end counts against the batch that was lost, and the next three against the failing one.
        if self.row and len(logged_processes(self.log)) < 4:
            Connection.send = send

    def __call__(self, batch, rng):
        if self.row in batch["index"]:
            self.fault(self.log)
        return batch


class Torn:
    """A transform that changes nothing. The first worker to get it hangs half-way through sending its third batch."""

    def __init__(self, flag):
        self.flag = flag

    def __setstate__(self, state):
        vars(self).update(state)
        write, sent = Connection._send, []

        def torn(connection, data):
            if threading.current_thread().name.startswith("avfeed-send") and not self.flag.exists():
                sent.append(data)
                if len(sent) == 3:
                    write(connection, data[:10])
                    hang(self.flag)
            write(connection, data)

        Connection._send = torn

    def __call__(self, batch, rng):
        return batch


@pytest.mark.parametrize("fault", [crash, hang])
@pytest.mark.parametrize("row", [0, 5])
def test_the_batch_that_ends_a_worker_is_named_at_its_own_step(catalog, tmp_path, monkeypatch, fault, row):
    what = "was stuck for over 8 s" if fault is hang else r"crashed \(exit status 9\)"
    late, seen = Late(fault, row, tmp_path / "faults"), []
    time_out_only_hung_workers(monkeypatch, late.log if fault is hang else tmp_path / "no hangs")
    loader = Loader(catalog, draw, shuffle=False, processes=1, workers=1, timeout=8, transform=late)
    with pytest.raises(AvfeedError, match=rf"{what} 3 times on the batch of \S+00{row}.wav, but on no single item"):
        for batch in loader:
            seen += batch["index"].tolist()
    assert seen == list(range(row))
    assert not loader.failures


@pytest.mark.parametrize("device", [None, "cpu"])
def test_half_an_answer_cannot_hold_up_the_trainer(catalog, tmp_path, monkeypatch, device):
    run_timeout_only_while(monkeypatch, lambda: False)  # only the read of the torn answer may time out
    torn = Torn(tmp_path / "torn")
    with Loader(catalog, draw, batch_size=2, processes=1, timeout=0.05, transform=torn, device=device) as loader:
        assert digests(loader) == digests(Loader(catalog, draw, batch_size=2))
    assert torn.flag.exists()


def test_a_worker_that_cannot_start_is_not_blamed_on_a_batch(catalog):
    class Fatal:
        def __call__(self, batch, rng):
            return batch

        def __reduce__(self):
            return os._exit, (9,)

    with pytest.raises(AvfeedError, match=r"crashed \(exit status 9\) 3 times at its start"):
        next(iter(Loader(catalog, draw, processes=1, transform=Fatal())))

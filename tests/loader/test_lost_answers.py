"""A worker's answers leave on a thread of their own, so a crash or a hang can overtake them. Here it always does."""

import ctypes
import os
import threading
import time
from multiprocessing.connection import Connection

import pytest

from avfeed import AvfeedError, Loader
from tests.support.loading import digests, draw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]


def hang():
    ctypes.PyDLL(None).sleep(600)  # with the GIL held


def crash():
    os._exit(9)


class Late:
    """A transform that fails at one row. In a worker process, it makes every message leave late."""

    def __init__(self, fault, row):
        self.fault, self.row = fault, row

    def __setstate__(self, state):
        vars(self).update(state)
        send = Connection.send
        Connection.send = lambda *arguments: time.sleep(0.2) or send(*arguments)

    def __call__(self, batch, rng):
        if self.row in batch["index"]:
            self.fault()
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
                    self.flag.touch()
                    write(connection, data[:10])
                    hang()
            write(connection, data)

        Connection._send = torn

    def __call__(self, batch, rng):
        return batch


@pytest.mark.parametrize("fault", [crash, hang])
@pytest.mark.parametrize("row", [0, 5])
def test_the_batch_that_ends_a_worker_is_named_at_its_own_step(catalog, fault, row):
    timeout, what = (2, "was stuck for over 2 s") if fault is hang else (60, r"crashed \(exit status 9\)")
    seen = []
    loader = Loader(catalog, draw, shuffle=False, processes=1, workers=1, timeout=timeout, transform=Late(fault, row))
    with pytest.raises(AvfeedError, match=rf"{what} 3 times on the batch of \S+00{row}.wav, but on no single item"):
        for batch in loader:
            seen += batch["index"].tolist()
    assert seen == list(range(row))
    assert not loader.failures


@pytest.mark.timeout(90)
@pytest.mark.parametrize("device", [None, "cpu"])
def test_half_an_answer_cannot_hold_up_the_trainer(catalog, tmp_path, device):
    torn = Torn(tmp_path / "torn")
    with Loader(catalog, draw, batch_size=2, processes=1, timeout=2, transform=torn, device=device) as loader:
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

import threading
from queue import SimpleQueue

from avfeed._loader.thread_pool import ThreadPool
from tests.support.clocks import wait_until


def test_no_task_is_lost_or_left_waiting_beside_an_idle_thread():
    pool, done, together = ThreadPool(3, "test"), SimpleQueue(), threading.Barrier(3)
    for _ in range(300):
        for _ in range(3):
            pool.put(lambda: done.put(together.wait(30)))
        assert sorted(done.get(timeout=30) for _ in range(3)) == [0, 1, 2]
    pool.stop()


def test_tasks_that_come_one_at_a_time_stay_on_one_thread():
    pool, done = ThreadPool(8, "test"), SimpleQueue()
    names = set()
    for _ in range(20):
        wait_until(lambda: len(pool._idle) == 8)
        pool.put(lambda: done.put(threading.current_thread().name))
        names.add(done.get(timeout=30))
    pool.stop()
    assert len(names) == 1

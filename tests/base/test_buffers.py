import numpy as np

from avfeed._base.buffers import Pool, PrivateMemory


class Counting(PrivateMemory):
    held = 0

    def allocate(self, size):
        self.held += 1
        return super().allocate(size)

    def free(self, block):
        self.held -= 1


def test_a_burst_of_kept_batches_is_given_back():
    pool = Pool(memory := Counting())
    burst = [pool.empty((1 << 18,), np.uint8) for _ in range(100)]
    assert memory.held == 100
    burst.clear()
    for _ in range(300):
        pool.empty((1 << 18,), np.uint8)
    assert memory.held == 1


def test_a_block_that_batches_have_outgrown_is_freed():
    pool = Pool(memory := Counting())
    for size in range(1 << 20, 1 << 22, 1 << 18):
        pool.empty((size,), np.uint8)
    assert memory.held == 1

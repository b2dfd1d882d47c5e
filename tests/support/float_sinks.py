"""Calls the C decoders of FLAC and WAV alone, and compares each way they have of writing floats with NumPy's."""

import numpy as np

from avfeed._ops import native

MEAN, ALL = -1, -2


def memory_file(data, reads=None, head_size=100):
    """`data` as the C code takes a file. The lengths of the reads beyond its head are added to `reads`."""

    def read(offset, length):
        (reads if reads is not None else []).append(length)
        return data[offset : offset + length]

    return (len(data), data[:head_size], -1, 0, read)


def decode_floats(file, start, shape, channel=ALL):
    """Samples, or None where the decoder declines. `shape` is `[C, N]` for ALL, and else `[N]`."""
    size = int(np.prod(shape))
    guarded = np.full(size + 18, 7, np.float32)
    out = guarded[9 : 9 + size]
    is_decoded = native.lib.decode_floats(file, start, out, channel)
    assert (guarded[:9] == 7).all() and (guarded[9 + size :] == 7).all(), "it wrote outside its output"
    return out.reshape(shape) if is_decoded else None


def assert_every_sink_equals(file, expected, rng, spans=3):
    """All channels, their mean and one of them have the bits of float32 `expected[C, N]`, whole and in spans."""
    expected = np.ascontiguousarray(expected)
    channels, n = expected.shape
    mean = expected.mean(axis=0) if channels > 1 else expected[0]
    for start, stop in [(0, n), (0, 1), (n - 1, n), *np.sort(rng.integers(n + 1, size=(spans, 2))).tolist()]:
        one = int(rng.integers(channels))
        for channel, whole in ((ALL, expected), (MEAN, mean), (one, expected[one])):
            wanted = whole[..., start:stop]
            samples = decode_floats(file, start, wanted.shape, channel)
            assert samples is not None, f"samples {start} to {stop} were declined"
            np.testing.assert_array_equal(samples.view(np.uint32), wanted.view(np.uint32))

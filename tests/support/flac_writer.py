"""A FLAC encoder (RFC 9639) that makes random legal choices, and so writes what real encoders seldom do."""

import numpy as np

INDEPENDENT, LEFT_SIDE, SIDE_RIGHT, MID_SIDE = 1, 8, 9, 10  # the ways to code two channels
ASSIGNMENTS = (INDEPENDENT, LEFT_SIDE, SIDE_RIGHT, MID_SIDE)

_FIXED = ((), (1,), (2, -1), (3, -3, 1), (4, -6, 4, -1))


def field(value, width):
    return format(int(value) % (1 << width), f"0{width}b") if width else ""


def to_bytes(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def _crc_table(polynomial, width):
    table = np.arange(256) << (width - 8)
    for _ in range(8):
        table = (table << 1 ^ np.where(table >> (width - 1), polynomial, 0)) % (1 << width)
    return table.tolist()


_TABLES = {8: _crc_table(0x07, 8), 16: _crc_table(0x8005, 16)}


def with_crc(data, width):
    crc = 0
    for byte in data:
        crc = (crc << 8) % (1 << width) ^ _TABLES[width][crc >> (width - 8) ^ byte]
    return data + crc.to_bytes(width // 8, "big")


def write_flac(
    samples, rng, *, bits=16, block=192, rate=16000, max_order=32, assignments=ASSIGNMENTS, predictor=None, steady=False
):
    """The bytes of a stream of integer `samples`, `[N]` or `[C, N]`, which should fit `bits`.

    `predictor` is `(weights, shift)` for every subframe, in place of random ones. `steady` has each frame state the
    rate and the depth in the same way, without which FFmpeg's parser takes real frames for false ones.
    """
    samples = np.atleast_2d(samples).astype(np.int64)
    channels, count = samples.shape
    sizes = field(block, 16) * 2 + field(0, 48)
    info = sizes + field(rate, 20) + field(channels - 1, 3) + field(bits - 1, 5) + field(count, 36) + field(0, 128)
    parts = [b"fLaC\x80\0\0\x22", to_bytes(info)]
    for number, at in enumerate(range(0, count, block)):
        x = samples[:, at : at + block]
        assignment = rng.choice(assignments) if channels == 2 else channels - 1
        depth = {8: 1, 12: 2, 16: 4, 20: 5, 24: 6}.get(bits, 0) * (steady or rng.integers(2))
        rate_fields = ((0, b""), (13, rate.to_bytes(2, "big")), (14, (rate // 10).to_bytes(2, "big")))
        rate_code, rate_bytes = rate_fields[1 if steady else rng.integers(3)]
        header = bytes([0xFF, 0xF8, 0x70 | rate_code, assignment << 4 | depth << 1]) + chr(number).encode()
        header += (x.shape[1] - 1).to_bytes(2, "big") + rate_bytes
        body = "".join(_subframe(*coded, rng, max_order, predictor) for coded in _decorrelate(x, bits, assignment))
        parts.append(with_crc(with_crc(header, 8) + to_bytes(body), 16))
    return b"".join(parts)


def _decorrelate(x, bits, assignment):
    """Each subframe's samples and their width."""
    if assignment < LEFT_SIDE:
        return [(channel, bits) for channel in x]
    left, right, mid, side = (x[0], bits), (x[1], bits), (x[0] + x[1] >> 1, bits), (x[0] - x[1], bits + 1)
    return {LEFT_SIDE: [left, side], SIDE_RIGHT: [side, right], MID_SIDE: [mid, side]}[assignment]


def _subframe(x, bits, rng, max_order, predictor):
    wasted = next((n for n in range(bits) if (x >> n & 1).any()), 0)
    x, bits = x >> wasted, bits - wasted
    waste = "1" + "0" * (wasted - 1) + "1" if wasted else "0"
    if (x == x[0]).all():
        return field(0, 7) + waste + field(x[0], bits)
    if predictor is None and rng.random() < 0.05:
        return field(1, 7) + waste + "".join(field(value, bits) for value in x)
    if predictor is None and rng.random() < 0.3:
        weights, shift = _FIXED[rng.integers(min(5, len(x)))], 0
        kind, description = 8 + len(weights), ""
    else:
        order, precision = rng.integers(1, min(max_order, len(x) - 1) + 1), rng.integers(2, 16)
        shift = rng.integers(precision - 1, min(precision + 2, 16))
        weights = rng.integers(-(1 << precision - 1), 1 << precision - 1, order) // order
        if predictor is not None:
            (weights, shift), precision = predictor, 15
        kind = 31 + len(weights)
        description = field(precision - 1, 4) + field(shift, 5) + "".join(field(w, precision) for w in weights)
    order = len(weights)
    prediction = sum((w * x[order - 1 - i : len(x) - 1 - i] for i, w in enumerate(weights)), np.int64(0)) >> shift
    warm_up = "".join(field(value, bits) for value in x[:order])
    return field(kind, 7) + waste + warm_up + description + _residuals(x[order:] - prediction, len(x), rng)


def _residuals(residuals, count, rng):
    order = count - len(residuals)
    halvings = rng.choice([n for n in range(9) if count % (1 << n) == 0 and count >> n > order])
    width = 5 if np.abs(residuals).max() >> 18 else rng.integers(4, 6)  # 4 bits would make the codes huge.
    out = [field(width - 4, 2), field(halvings, 4)]
    for part in np.split(residuals, np.arange(count >> halvings, count, count >> halvings) - order):
        folded = (part << 1 ^ part >> 63).tolist()
        if rng.random() < 0.1:
            size = max(folded).bit_length()
            out += ["1" * width, field(size, 5), *(field(value, size) for value in part)]
            continue
        k = int(np.clip(int(np.mean(folded)).bit_length() + rng.choice([-5, -1, -1, 0, 0, 9]), 0, (1 << width) - 2))
        out += [field(k, width), *("0" * (value >> k) + "1" + field(value, k) for value in folded)]
    return "".join(out)


def varied_samples(rng, count, bits=16):
    """Stretches of tone, noise, clipping and silence, some with unused low bits."""
    pieces, top = [], 1 << bits - 1
    while sum(map(len, pieces)) < count:
        n, level = rng.integers(1, 1500), top * rng.choice([0, 0.0002, 0.01, 0.3, 3])
        x = level * (np.sin(np.arange(n) * rng.random()) + rng.choice([0, 0.05, 1]) * rng.normal(size=n))
        unused = rng.choice([0, 0, 0, 2])
        pieces.append(np.clip(x, -top, top - 1).astype(np.int64) >> unused << unused)
    return np.concatenate(pieces)[:count]


def varied_channels(rng, channels, count, bits=16):
    """`[C, N]` of `varied_samples`. In places the channels are equal, or opposite, which takes the side's extra bit."""
    samples = np.stack([varied_samples(rng, count, bits) for _ in range(channels)])
    for at in range(0, count, 700):
        first = samples[0, at : at + 700]
        samples[1:, at : at + 700] = (first, ~first, samples[1:, at : at + 700])[min(rng.integers(4), 2)]
    return samples

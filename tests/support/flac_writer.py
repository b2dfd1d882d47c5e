"""A FLAC encoder (RFC 9639) that makes random legal choices, and so writes what real encoders seldom do."""

import numpy as np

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


def write_flac(samples, rng, *, bits=16, block=192, rate=16000, max_order=32):
    """The bytes of a mono stream of integer `samples`, which should fit `bits`."""
    sizes = field(block, 16) * 2 + field(0, 48)
    info = sizes + field(rate, 20) + "000" + field(bits - 1, 5) + field(len(samples), 36) + field(0, 128)
    parts = [b"fLaC\x80\0\0\x22", to_bytes(info)]
    for number, at in enumerate(range(0, len(samples), block)):
        x = np.asarray(samples[at : at + block], np.int64)
        depth = {8: 1, 12: 2, 16: 4}.get(bits, 0) * rng.integers(2)
        rate_code, rate_bytes = ((0, b""), (13, rate.to_bytes(2, "big")), (14, (rate // 10).to_bytes(2, "big")))[
            rng.integers(3)
        ]
        header = (
            bytes([0xFF, 0xF8, 0x70 | rate_code, depth << 1]) + chr(number).encode() + (len(x) - 1).to_bytes(2, "big")
        )
        parts.append(with_crc(with_crc(header + rate_bytes, 8) + to_bytes(_subframe(x, bits, rng, max_order)), 16))
    return b"".join(parts)


def _subframe(x, bits, rng, max_order):
    wasted = next((n for n in range(bits) if (x >> n & 1).any()), 0)
    x, bits = x >> wasted, bits - wasted
    waste = "1" + "0" * (wasted - 1) + "1" if wasted else "0"
    if (x == x[0]).all():
        return field(0, 7) + waste + field(x[0], bits)
    if rng.random() < 0.05:
        return field(1, 7) + waste + "".join(field(value, bits) for value in x)
    if rng.random() < 0.3:
        weights, shift = _FIXED[rng.integers(min(5, len(x)))], 0
        kind, description = 8 + len(weights), ""
    else:
        order, precision = rng.integers(1, min(max_order, len(x) - 1) + 1), rng.integers(2, 16)
        shift = rng.integers(precision - 1, min(precision + 2, 16))
        weights = rng.integers(-(1 << precision - 1), 1 << precision - 1, order) // order
        kind = 31 + order
        description = field(precision - 1, 4) + field(shift, 5) + "".join(field(w, precision) for w in weights)
    order = len(weights)
    prediction = sum((w * x[order - 1 - i : len(x) - 1 - i] for i, w in enumerate(weights)), np.int64(0)) >> shift
    warm_up = "".join(field(value, bits) for value in x[:order])
    return field(kind, 7) + waste + warm_up + description + _residuals(x[order:] - prediction, len(x), rng)


def _residuals(residuals, count, rng):
    order = count - len(residuals)
    halvings = rng.choice([n for n in range(9) if count % (1 << n) == 0 and count >> n > order])
    width = rng.integers(4, 6)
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

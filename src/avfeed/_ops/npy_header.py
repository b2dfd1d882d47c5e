"""The header of a `.npy` file."""

import io
import re
from typing import Any

import numpy as np

_PLAIN = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '([<>|][biuf]\d)', 'fortran_order': (False|True), "
    rb"'shape': \(((?:\d+(?!\d),? ?)*)\), \} *\n",  # The lookahead keeps a long number from backtracking.
    re.DOTALL,
)


def parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a complete header into (shape, fortran_order, dtype)."""
    # NumPy's parser goes through `ast`, which is slow, and on Python 3.11 fails at random when threads call it at once.
    if plain := _PLAIN.fullmatch(header):
        return tuple(map(int, re.findall(rb"\d+", plain[3]))), plain[2] == b"True", np.dtype(plain[1].decode())
    file = io.BytesIO(header)
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    return read(file)

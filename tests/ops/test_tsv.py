import re

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from avfeed._ops.tsv import split_lines

ROW = st.tuples(st.text("aé/ ", max_size=4), st.integers(0, 10**18 - 1), st.sampled_from(["\n", "\r\n"]))
CLEAN = st.lists(ROW.map(lambda row: "x{}y\t{}{}".format(*row).encode()), max_size=5).map(b"".join)
DAMAGE = st.sampled_from([b"\t", b"\n", b"\r", b" ", b'"', b"\0", b"\xff", b"-", b"9" * 19, b"x", b""])


def rows_of(lines):
    names = [bytes(name) for name in np.split(lines.text, lines.ends)[:-1]]
    return list(zip(names, lines.numbers.tolist(), strict=True))


def plainly(data):
    fields = (line.split(b"\t") for line in re.split(rb"[\r\n]+", data) if line)
    return [(name.decode().strip(' "').encode(), int(number)) for name, number in fields]


@given(CLEAN, st.booleans())
def test_clean_lines_are_split(kernels, data, last_end):
    data = data if last_end else data.rstrip()
    assert rows_of(split_lines(data)) == plainly(data)


@settings(max_examples=150)
@given(CLEAN, st.integers(0, 60), st.integers(0, 2), DAMAGE)
@example(b"no tab\nb\t1\n", 0, 0, b"")
def test_damaged_lines_are_declined_or_split_rightly(kernels, data, place, cut, damage):
    data = data[:place] + damage + data[place + cut :]
    if (lines := split_lines(data)) is not None:
        assert rows_of(lines) == plainly(data) and b"\0" not in data

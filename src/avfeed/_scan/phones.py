"""Amphion's symbol table and phone files.

`symbols.dict` has a symbol and an integer on each line. The integers are not the ids: the symbols, with `<eps>` if no
line has the integer 0, are sorted by code point and numbered from 3, after padding (0), start (1) and end (2).
A `.phone` file is one line of symbols separated by spaces.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError, MediaError
from avfeed._scan.manifests.text import encoding_of, read_lines


class PhoneTable:
    """Turns phones into ids."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.symbols = ["<pad>", "<bos>", "<eos>", *sorted(read_symbols(address))]  # by id
        self._ids = {symbol.encode(): number for number, symbol in enumerate(self.symbols)}
        self._start, self._end = self._ids[b"<bos>"], self._ids[b"<eos>"]

    def encode(self, origin: str, phones: Iterable[bytes]) -> list[int]:
        """The start id, the ids of the phones (in UTF-8) and the end id. Errors name `origin`."""
        try:
            return [self._start, *map(self._ids.__getitem__, phones), self._end]
        except KeyError as error:
            phone = error.args[0].decode(errors="backslashreplace")
            raise MediaError(origin, f"the phone {phone[:40]!r} is not in {self.address}") from None

    def encode_lines(self, lines: pa.Array) -> pa.Array:
        """`encode` for the contents of many phone files at once. It leaves null any that is not one plain line."""
        trimmed = pc.ascii_trim_whitespace(lines.view(pa.large_string()))
        phones = pc.ascii_split_whitespace(trimmed)
        found = pc.index_in(phones.values.view(pa.large_binary()), pa.array([*self._ids], pa.large_binary()))
        offsets = phones.offsets.to_numpy().astype(np.int64)
        odd = pc.match_substring(trimmed, "\n").to_numpy(zero_copy_only=False)
        if found.null_count:
            odd[np.searchsorted(offsets, pc.indices_nonzero(found.is_null()).to_numpy(), side="right") - 1] = True
        ids = np.array([*self._ids.values()], np.int32)[found.fill_null(0).to_numpy()]
        ids = np.insert(ids, offsets.repeat(2)[1:-1], np.tile([self._start, self._end], len(lines)))
        return pa.LargeListArray.from_arrays(offsets + 2 * np.arange(len(offsets)), ids, mask=pa.array(odd))


def split_phones(address: str, data: bytes) -> list[bytes]:
    """The phones of a `.phone` file."""
    line = data.decode(encoding_of(data), "backslashreplace").encode().strip()
    if not line:
        raise MediaError(address, "there are no phones in it")
    if b"\n" in line:
        raise MediaError(address, "expected one line of phones, got several")
    return line.split()


def read_symbols(address: str) -> set[str]:
    """The symbols of a `symbols.dict`, with `<eps>` where it is implied."""
    try:
        lines = read_lines(address).to_pylist()
    except MediaError as error:
        raise ManifestError(f"{address}: cannot read the table of phones: {error.cause}") from None
    symbols: set[str] = set()
    numbers: set[int] = set()
    for count, line in enumerate(lines, 1):
        if not (fields := line.encode().split()):
            continue
        try:
            word, digits = fields
            symbol, number = word.decode(), int(digits)
        except ValueError:
            got = line[:80]
            raise ManifestError(f"{address}, line {count}: expected a symbol and an integer, got {got!r}") from None
        if symbol in symbols or number in numbers:
            raise ManifestError(f"{address}, line {count}: {symbol if symbol in symbols else number!r} is repeated")
        symbols.add(symbol)
        numbers.add(number)
    if not symbols:
        raise ManifestError(f"{address}: the table of phones is empty")
    return symbols if 0 in numbers else symbols | {"<eps>"}


def symbols_bytes(symbols: Iterable[str]) -> bytes:
    """The `symbols.dict` of these symbols."""
    ordered = ["<eps>", *sorted(set(symbols) - {"<eps>"})]
    return "".join(f"{symbol} {number}\n" for number, symbol in enumerate(ordered)).encode()

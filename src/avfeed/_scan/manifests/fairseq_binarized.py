"""fairseq's binarized manifests: a folder in which file names are stored as tokens, one for each character.

- `dict.txt`: lines of `symbol count`. Ids 0 to 3 are `<s>`, `<pad>`, `</s>` and `<unk>`; line k, from 0, is id k + 4.
- `<split>.idx`: `MMIDIDX\\0\\0`, u64 version 1, u8 token type, u64 count N, N i32 token counts, N i64 byte offsets.
- `<split>.bin`: the tokens. `<split>.lengths`: samples, one a line. `<split>.root`: the root folder, if there is one.
"""

import struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests import fairseq_tsv
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import each_line, filled_lines
from avfeed._scan.number_parsing import numbers
from avfeed._storage import exists, join, parent, read_bytes

MAGICS = (b"MMIDIDX\0\0", b"TNTIDX\0\0")
_HEADER = struct.Struct("<9sQBQ")
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f8", 8: "<u2", 9: "<u4", 10: "<u8"}
_PAD, _UNKNOWN = 1, 3
_OVERWRITE = " #fairseq:overwrite"
_BLOCK = 1 << 16


def companions(address: str) -> list[str]:
    stem = address.removesuffix(".idx")
    files = [f"{stem}.{suffix}" for suffix in ("bin", "lengths", "root")]
    return [join(parent(address), "dict.txt"), *files, *fairseq_tsv.companions(address)]


def read(address: str) -> Rows:
    stem = address.removesuffix(".idx")
    return fairseq_tsv.labelled(address, read_binarized(parent(stem), stem.rpartition("/")[2]))


def read_binarized(folder: str, split: str) -> fairseq_tsv.Tsv:
    """Parse one split, touching none of the files that it names."""
    stem = join(folder, split)
    for file in (f"{stem}.idx", f"{stem}.bin", f"{stem}.lengths", join(folder, "dict.txt")):
        if not exists(file):
            raise ManifestError(f"{file}: no such file, and a binarized manifest needs it")
    names = _names(stem, _symbols(join(folder, "dict.txt")))
    cells, lines = filled_lines(f"{stem}.lengths")
    lengths = numbers(cells, "length", Rows(f"{stem}.lengths", pa.table({}), lines), whole=True).drop_null()
    if len(lengths) != len(names):
        raise ManifestError(f"{stem}.lengths: it has {len(lengths)} lengths, but {stem}.idx has {len(names)} names")
    root = next(each_line(f"{stem}.root"), "").strip() if exists(f"{stem}.root") else ""
    return fairseq_tsv.Tsv(root, names, lengths.to_numpy())


def _symbols(address: str) -> pa.Array:
    symbols, seen = ["", "", "", ""], {"<s>", "<pad>", "</s>", "<unk>"}
    for number, line in enumerate(each_line(address), 1):
        if not (entry := line.rstrip()):
            continue
        symbol, space, count = entry.removesuffix(_OVERWRITE).rpartition(" ")
        if not space or not count.removeprefix("-").isdecimal():
            raise ManifestError(f'{address}, line {number}: expected "symbol count", got {line[:200]!r}')
        if symbol in seen and not entry.endswith(_OVERWRITE):
            raise ManifestError(f"{address}, line {number}: {symbol!r} is repeated without{_OVERWRITE}")
        seen.add(symbol)
        symbols.append(symbol)
    return pa.array(symbols, pa.large_string())


def _names(stem: str, symbols: pa.Array) -> pa.Array:
    index, data = read_bytes(f"{stem}.idx"), read_bytes(f"{stem}.bin")
    if index.startswith(MAGICS[1]):
        raise ManifestError(f"{stem}.idx: the older TNTIDX format is not read; binarize with --dataset-impl mmap")
    magic, version, code, count = _HEADER.unpack_from(index.ljust(_HEADER.size, b"\0"))
    if magic != MAGICS[0] or version != 1 or code not in _TYPES or len(index) < _HEADER.size + 12 * count:
        raise ManifestError(f"{stem}.idx: not a whole MMIDIDX index of version 1")
    dtype = np.dtype(_TYPES[code])
    tokens = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    sizes = np.frombuffer(index, "<i4", count, _HEADER.size).astype(np.int64)
    starts, spare = np.divmod(np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count), dtype.itemsize)
    if ((sizes < 0) | (starts < 0) | (spare != 0) | (starts > len(tokens) - sizes)).any() or sizes.sum() > len(tokens):
        raise ManifestError(f"{stem}.idx: it points outside {stem}.bin; one of the two is damaged or cut short")
    parts = [symbols[:0]]
    for first in range(0, count, _BLOCK):
        size = sizes[first : first + _BLOCK]
        bounds = np.concatenate([[0], np.cumsum(size)])
        ids = tokens[np.repeat(starts[first : first + _BLOCK] - bounds[:-1], size) + np.arange(bounds[-1])]
        bad = (ids == _PAD) | (ids == _UNKNOWN) | ~((ids >= 0) & (ids < len(symbols)))
        if bad.any():
            entry = first + int(np.searchsorted(bounds, bad.argmax(), side="right"))
            raise ManifestError(f"{stem}.bin, entry {entry}: the name has a character that is not in dict.txt (<unk>)")
        letters = pa.LargeListArray.from_arrays(bounds, symbols.take(ids.astype(np.int64)))
        parts.append(pc.binary_join(letters, pa.scalar("", symbols.type)))
    return pa.concat_arrays(parts)

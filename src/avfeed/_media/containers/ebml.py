"""Reads the elements that Matroska and WebM files are made of. Call these functions within `unless_unusual`.

An element is an id, a size and a body, which may be further elements. The leading zero bits of an id or a size count
its further bytes.
"""

from collections.abc import Iterator

from avfeed._media.containers.unusual import require

Elements = dict[int, bytes]  # bodies, by id


def element_header(data: bytes, position: int) -> tuple[int, int, int]:
    """An element's id, and where its body starts and stops. One of unknown size is declined."""
    middle = position + 9 - data[position].bit_length()
    length = 9 - data[middle].bit_length()
    mask = (1 << 7 * length) - 1
    size = int.from_bytes(data[middle : middle + length], "big") & mask
    require(middle - position <= 4 and length <= 8 and size != mask)
    return int.from_bytes(data[position:middle], "big"), middle + length, middle + length + size


def walk_elements(data: bytes, position: int = 0, end: int | None = None) -> Iterator[tuple[int, int, int]]:
    """The `element_header` of each element that lies between two positions."""
    end = len(data) if end is None else end
    while position < end:
        id, start, position = element_header(data, position)
        require(position <= end)
        yield id, start, position


def split_elements(data: bytes) -> Elements:
    """The elements that fill `data`."""
    return {id: data[start:stop] for id, start, stop in walk_elements(data)}


def number_in(elements: Elements, id: int, default: int = 0) -> int:
    """The value of an element that holds an unsigned integer."""
    return int.from_bytes(elements[id], "big") if elements.get(id) else default

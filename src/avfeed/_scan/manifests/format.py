"""`Manifest`, the input of a manifest reader, and `Format`, which describes a reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from avfeed._scan.manifests.delimited import Header, find_header
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import read_head
from avfeed._scan.options import ScanOptions
from avfeed._storage import join, parent


@dataclass(frozen=True)
class Manifest:
    """A file that lists items."""

    address: str
    options: ScanOptions

    @property
    def name(self) -> str:
        """The file's name in lower case, without ".gz"."""
        return self.address.rpartition("/")[2].lower().removesuffix(".gz")

    @cached_property
    def head(self) -> str:
        """The first megabyte or so."""
        return read_head(self.address)

    @cached_property
    def lines(self) -> list[str]:
        """The first 100 lines."""
        return self.head.split("\n", 100)[:100]

    @cached_property
    def filled_lines(self) -> list[str]:
        """Those of `lines` that hold more than separators, stripped."""
        return [line.strip() for line in self.lines if line.strip("\t,;| ")] or self.lines

    @cached_property
    def header(self) -> Header | None:
        """The line that names its columns, if it is a table with a column of paths."""
        return find_header(self.lines, self.options.rename)

    def beside(self, name: str) -> str:
        return join(parent(self.address), name)

    def in_root(self, name: str) -> str:
        """The address of a name in `root=`, or without that beside the manifest."""
        return join(self.options.root or parent(self.address), name)


@dataclass(frozen=True)
class Format:
    """A kind of manifest."""

    name: str  # as `format=` takes it
    read: Callable[[Manifest], Rows]
    recognises: Callable[[Manifest], bool] = lambda _: False  # by fixed signs, never by a guess
    companions: Callable[[Manifest], Sequence[str]] = lambda _: ()  # files that the rows depend on, present or not
    stands_for_folder: str | None = None  # a regular expression for the names under which it lists its whole folder

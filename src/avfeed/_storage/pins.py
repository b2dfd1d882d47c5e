"""Records the versions of files, to detect later whether they have changed."""

import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from avfeed._base.errors import MediaError
from avfeed._ops.file_states import FileState, changed_files, file_state
from avfeed._storage.address import is_remote, split_archives
from avfeed._storage.local import status_of, system_path
from avfeed._storage.opening import open_file
from avfeed._storage.remote import REQUESTS_IN_FLIGHT, forget_version

Version = FileState | str | None
"""A local file's state, or an object's stamp. None if there is no such file."""


class Pins:
    """Some files or objects, by their position. `stamps` has those of objects that were just listed.

    Check after reading, and not before: a write moves a file's times before it changes a byte.
    """

    def __init__(self, addresses: Sequence[str], stamps: Mapping[str, str] | None = None) -> None:
        self._addresses = [_outermost(address) for address in addresses]
        versions: dict[str, Version] = {name: stamp for name, stamp in (stamps or {}).items() if is_remote(name)}
        unknown = [address for address in dict.fromkeys(self._addresses) if address not in versions]
        remote = list(filter(is_remote, unknown))
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            versions.update(zip(remote, pool.map(_fresh_version, remote), strict=True))
        versions.update((address, _version(address)) for address in unknown if address not in versions)
        self.versions = [versions[address] for address in self._addresses]
        self._states = {at: version for at, version in enumerate(self.versions) if isinstance(version, tuple)}
        self._may_block = not all(map(_is_on_disk, {os.path.dirname(state[0]) for state in self._states.values()}))

    def changed(self, positions: Iterable[int]) -> dict[int, Version]:
        """The present version of each of these files that has another one.

        An object costs no request: its present version is that of the last reply.
        """
        suspects = list(positions)
        if len(self._states) == len(self.versions):
            found = changed_files(list(map(self._states.__getitem__, suspects)), self._may_block)
            if not found:
                return {}
            suspects = [suspects[at] for at in found]
        present = {at: _version(self._addresses[at]) for at in suspects}
        return {at: version for at, version in present.items() if version != self.versions[at]}


def _outermost(address: str) -> str:
    """The archive that an address lies in, or else the address."""
    archives = (path for path, name in split_archives(address) if name)
    return next((path for path in archives if _version(path) is not None), address)


def _fresh_version(url: str) -> Version:
    forget_version(url)
    return _version(url)


def _version(address: str) -> Version:
    if is_remote(address):
        try:
            return open_file(address, address, shared=True).stamp
        except MediaError:
            return None
    status = status_of(address)
    if status is None or not stat.S_ISREG(status.st_mode):
        return None
    return file_state(os.fsencode(system_path(address)), status)


def _is_on_disk(folder: bytes) -> bool:
    """Whether a folder is on a block device. A `stat` there does not wait for a server."""
    status = status_of(os.fsdecode(folder))
    return status is not None and os.major(status.st_dev) != 0

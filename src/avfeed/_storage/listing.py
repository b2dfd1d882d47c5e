"""What lies in a folder, an archive or a URL prefix."""

import os

import pyarrow as pa

from avfeed._storage.address import Address
from avfeed._storage.local import file_stamp


def list_files(address: Address) -> pa.Table:
    """Every file below an address."""
    rows = []
    for folder, folders, names in os.walk(address):
        folders[:] = [name for name in folders if name[0] != "."]
        paths = [os.path.join(folder, name) for name in names if name[0] != "."]
        rows += [(os.path.relpath(path, address), os.stat(path)) for path in paths]
    rows.sort(key=lambda row: row[0])
    return pa.table(
        {
            "name": pa.array([name for name, _ in rows], pa.large_string()),
            "size": pa.array([status.st_size for _, status in rows], pa.int64()),
            "stamp": pa.array([file_stamp(status) for _, status in rows], pa.large_string()),
        }
    )


def list_names(address: Address) -> list[str]:
    """The files directly inside an address."""
    return sorted(entry.name for entry in os.scandir(address) if entry.name[0] != "." and entry.is_file())

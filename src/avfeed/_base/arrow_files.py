"""Reads and writes Arrow IPC files, the format of catalogs, packs' tables, journals and cached tables."""

from typing import Any

import pyarrow as pa


def write_table(table: pa.Table, file: Any) -> None:
    """Write a table at the file's position."""
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def table_buffer(table: pa.Table) -> pa.Buffer:
    """What `write_table` writes, in memory."""
    sink = pa.BufferOutputStream()
    write_table(table, sink)
    return sink.getvalue()


def parse_table(data: Any) -> pa.Table:
    """The table in a buffer, whose memory it shares."""
    return pa.ipc.open_file(pa.py_buffer(data)).read_all()

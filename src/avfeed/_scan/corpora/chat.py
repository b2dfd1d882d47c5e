"""Conversations about media (LLaVA, Qwen-VL, LLaMA-Factory): rows with `messages` or `conversations`.

A row names a `video`, an `image` or `audio`, a list of them, or none. Where no row does, the media are those that the
parts of its messages name, as in `{"type": "video", "video": "a.mp4"}`.
"""

from dataclasses import replace
from typing import Any

from avfeed._catalog import json_column
from avfeed._scan.column_names import path_columns, plain
from avfeed._scan.manifests import delimited, json_entries
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows

_COLUMNS = ("messages", "conversations")
_MEDIA = ("video", "image", "audio")


def as_chat(rows: Rows) -> Rows:
    """If these rows are conversations, in whatever format, let them have no media."""
    table = rows.table
    column = next((name for name in table.column_names if plain(name) in _COLUMNS), None)
    if column is None:
        return rows
    if not path_columns(table.column_names, None):
        conversations = table[column].to_pylist()
        for medium in _MEDIA:
            files = [_named(messages, medium) or None for messages in conversations]
            if any(files):
                table = table.append_column(f"{medium}s", json_column.from_python(files))
    return replace(rows, table=table, media_optional=True)


def _named(messages: Any, medium: str) -> list[str]:
    """The files of one medium in the parts of a conversation. A part's video may be a list of frames."""
    contents = (message.get("content") for message in _objects(messages))
    values = [part.get(medium) for content in contents for part in _objects(content)]
    files = (file for value in values for file in (value if isinstance(value, list) else [value]))
    return [file for file in files if isinstance(file, str)]


def _objects(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _read(manifest: Manifest) -> Rows:
    header = (
        None if json_entries.is_json(manifest.head) else delimited.find_header(manifest.lines, manifest.options.rename)
    )
    rows = delimited.read(manifest.address, header) if header else json_entries.read(manifest.address, manifest.head)
    return replace(rows, media_optional=True)


FORMAT = Format("chat", _read)

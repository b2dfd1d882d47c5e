"""Conversations about media (LLaVA, Qwen-VL, LLaMA-Factory): rows with `messages` or `conversations`.

A row names a `video`, an `image` or `audio`, a list of them, or none. Where no row does, the media are those that the
parts of its messages name, as in `{"type": "video", "video": "a.mp4"}`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from avfeed._base.errors import ManifestError
from avfeed._catalog import json_column
from avfeed._scan.column_names import conversation_column, path_columns, recognise
from avfeed._scan.manifests import delimited, json_entries, parquet
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._storage.address import is_parquet

_MEDIA = ("video", "image", "audio")


def as_chat(rows: Rows, rename: Mapping[str, str]) -> Rows:
    """If these rows are conversations, in whatever format, let them have no media.

    That none has any is believed only if `format=` has said so, since their key for it may be an unknown one.
    """
    table = rows.table
    column = conversation_column(table.column_names)
    if column is None:
        return rows
    if not path_columns(table.column_names, None):
        conversations = table[column].to_pylist()
        for medium in _MEDIA:
            files = [_named(messages, medium) or None for messages in conversations]
            if any(files):
                table = table.append_column(f"{medium}s", json_column.from_python(files))
    if "path" not in recognise(table.column_names, rename, None).values():
        if not rows.media_optional:
            raise ManifestError(
                f"{rows.source}: none of the columns {table.column_names} is known to hold paths; say which does with "
                "rename={'column': 'path'} or --rename column=path, or give format='chat' if it is only text"
            )
        table = table.append_column("path", pa.nulls(len(table), pa.large_string()))
        return replace(rows, table=table, paths_checked=True)
    return replace(rows, table=table, media_optional=True)


def _named(messages: Any, medium: str) -> list[str]:
    """The files of one medium in the parts of a conversation. A part's video may be a list of frames."""
    contents = (message.get("content") for message in _objects(messages))
    values = [_named_in_part(part, medium) for content in contents for part in _objects(content)]
    files = (file for value in values for file in (value if isinstance(value, list) else [value]))
    return [file for file in files if isinstance(file, str)]


def _named_in_part(part: dict[str, Any], medium: str) -> Any:
    """Qwen writes `video` or `video_url`, Transformers `path` or `url`, and OpenAI `"video_url": {"url": ...}`."""
    keys = (medium, f"{medium}_url", *(("path", "url") if part.get("type") == medium else ()))
    value = next(filter(None, map(part.get, keys)), None)
    return value.get("url") if isinstance(value, dict) else value


def _objects(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _read(manifest: Manifest) -> Rows:
    if is_parquet(manifest.address):
        return parquet.read(manifest.address, manifest.options.kind, manifest.options.rename, media_optional=True)
    header = None if json_entries.is_json(manifest.head) else manifest.header
    rows = delimited.read(manifest.address, header) if header else json_entries.read(manifest.address, manifest.head)
    return replace(rows, media_optional=True)


FORMAT = Format("chat", _read)

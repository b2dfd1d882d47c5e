"""Stores columns of nested or mixed Python values without changing them.

An Arrow column has one type. It would give every object the keys of all rows, and cannot hold a list beside a string.
Such a column is stored as JSON text under the extension type `avfeed.json`, and its cells read back as the same values.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from avfeed._catalog.arrays import flat


class _JsonScalar(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **_: Any) -> Any:
        return None if self.value is None else json.loads(self.value.as_py())


class _JsonType(pa.ExtensionType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(pa.large_string(), "avfeed.json")

    def __hash__(self) -> int:
        return hash(self.extension_name)

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> "_JsonType":
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _JsonScalar


_JSON = _JsonType()
pa.register_extension_type(_JSON)


def is_json(array: pa.Array | pa.ChunkedArray) -> bool:
    return isinstance(array.type, _JsonType)


def from_python(values: Sequence[Any]) -> pa.Array:
    """An array whose cells equal these values. Integers among floats become floats, unless they are in an object."""
    array = _typed(values)
    # `repr` tells 1 from 1.0, and sees the order of keys: both show in a prompt that quotes the object.
    if array is None or (_holds_objects(array.type) and repr(array.to_pylist()) != repr(list(values))):
        return _as_json(values)
    return array


def concatenated(parts: Sequence[pa.Array]) -> pa.Array:
    """Join columns of any types, without changing a value."""
    types = dict.fromkeys(part.type for part in parts if part.null_count < len(part))
    if len(types) == 1 or not any(map(_holds_objects, types)):
        some_type = next(iter(types), parts[0].type)
        typed = [part if part.null_count < len(part) else pa.nulls(len(part), some_type) for part in parts]
        try:
            joined = pa.concat_tables([pa.table({"x": part}) for part in typed], promote_options="permissive")["x"]
            return flat(joined)
        except pa.ArrowException:
            pass
    return pa.concat_arrays([part if is_json(part) else _as_json(part.to_pylist()) for part in parts])


def comparable(array: pa.Array) -> pa.Array:
    """A JSON column in a type that Arrow can compute on: objects with all keys, or else text. Others are unchanged."""
    if not is_json(array):
        return array
    values = array.to_pylist()
    typed = _typed(values)
    if typed is not None:
        return typed
    texts = (value if value is None or isinstance(value, str) else _dumps(value) for value in values)
    return pa.array((text and encodable(text) for text in texts), pa.large_string())


def encodable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()  # JSON can spell half of a surrogate pair.


def _typed(values: Sequence[Any]) -> pa.Array | None:
    """The array that Arrow infers, or None if the values have no type in common."""
    kinds = set(map(type, values)) - {type(None)}
    # Arrow would take a string among lists for a list of its letters, and a boolean among floats for a number.
    if len(kinds) > 1 and kinds & {str, bool} and not all(issubclass(kind, str) for kind in kinds):
        return None
    try:
        return flat(pa.array(values))
    except UnicodeError:
        return _typed([value and encodable(value) for value in values]) if kinds == {str} else None
    except (pa.ArrowException, OverflowError, TypeError):
        return None


def _holds_objects(kind: pa.DataType) -> bool:
    """Whether Arrow may have altered values of this type: all nested ones but lists of numbers or of strings."""
    depth = 0
    while pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind, depth = kind.value_type, depth + 1
    return bool(pa.types.is_struct(kind) or isinstance(kind, _JsonType) or (depth > 1 and kind == pa.string()))


def _as_json(values: Sequence[Any]) -> pa.Array:
    texts = (None if value is None else encodable(_dumps(value)) for value in values)
    return pa.ExtensionArray.from_storage(_JSON, pa.array(texts, pa.large_string()))


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

"""Limits how many unreadable items a job may skip, and lets a later run verify that it has the same source."""

import base64
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_number
from avfeed._base.errors import ManifestError
from avfeed._base.failure_limit import ALWAYS_TOLERATED, DEFAULT_FAILURE_SHARE
from avfeed._catalog.catalog import ItemTable
from avfeed._prepare.chunks import commonest
from avfeed._storage.failures import UNAVAILABLE_CAUSES

Mask = NDArray[np.bool_]
Digest = Callable[[Mask], str]  # of what a source says of some of its rows


def check_failure_share(share: float | None) -> None:
    if share is not None:
        check_number("max_failure_share", share, 0, 1)


def counts_if_known(cause: str, share: float | None) -> bool:
    """Whether a failure that the scan found is a loss. Damage is one only for a stated share; loaders skip it too."""
    return share is not None or bool(re.search(UNAVAILABLE_CAUSES, cause))


def are_too_many(lost: int, total: int, share: float | None = None) -> bool:
    """Without a `share`, the limit is the loader's."""
    if share is None:
        return lost > max(DEFAULT_FAILURE_SHARE * total, ALWAYS_TOLERATED)
    return lost / max(total, 1) > share


@dataclass(frozen=True)
class LossLimit:
    command: str
    catalog: ItemTable
    total: int  # the items that the job wants
    share: float | None

    def is_passed(self, lost: Mapping[int, str]) -> bool:
        return are_too_many(len(lost), self.total, self.share)

    def enforce(self, lost: Mapping[int, str]) -> None:
        """Raise if these rows, each with its cause, are too many."""
        if self.is_passed(lost):
            share = DEFAULT_FAILURE_SHARE if self.share is None else self.share
            raise ManifestError(
                f"{len(lost):,} of {self.total:,} items cannot be read, which is over max_failure_share={share:g}: "
                f"{commonest(lost.values())}; the first is {self.catalog[min(lost)].path}. Once they are back, the "
                f"same `avfeed {self.command}` goes on; to do without them, raise max_failure_share "
                "(--max-failure-share)"
            )


def loss_record(lost: Mask, digest: Digest) -> dict[str, Any]:
    """What a job stores, so that a later run accepts a source that differs only in the `lost` rows."""
    if not lost.any():
        return {}
    rows = base64.b64encode(zlib.compress(np.packbits(lost).tobytes())).decode()
    return {"lost": {"of": len(lost), "rows": rows, "digest_of_others": digest(~lost)}}


def free_rows(stated: Mapping[str, Any], count: int, digest: Digest) -> Mask | None:
    """The rows that a `loss_record` in `stated` lists, if a source of `count` rows agrees with it on all others."""
    record = stated.get("lost")
    if record is None or record["of"] != count:
        return None
    bits = np.frombuffer(zlib.decompress(base64.b64decode(record["rows"])), np.uint8)
    lost = np.unpackbits(bits, count=count).astype(bool)
    return lost if digest(~lost) == record["digest_of_others"] else None


def only(catalog: ItemTable, rows: Mask) -> ItemTable:
    """Some rows, without the columns that only other rows have."""
    part = catalog.take(np.flatnonzero(rows))
    table = part.stored
    empty = [name for name in table.column_names if table[name].null_count == len(table)]
    return part.with_stored(table.drop_columns([name for name in empty if name not in ("path", "row_id")]))

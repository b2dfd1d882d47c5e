"""Telling the user that a pack of videos was made for other options than their recipe's."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from avfeed._base.errors import warn

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable


def announce_other_pack(catalog: ItemTable, sample_rate: int | None, **framing: Any) -> None:
    """Warn unless the pack has this rate and these settings of its pictures. None asks for no sound."""
    if not catalog.store.packed or catalog.kind != "video":
        return
    settings = catalog.store.settings
    wanted = framing if settings.get("size") else {}  # without a size, the pictures were kept whole
    if sample_rate and settings.get("sample_rate"):
        wanted["sample_rate"] = sample_rate
    wanted = json.loads(json.dumps(wanted))
    differing = [name for name, value in wanted.items() if settings.get(name) != value]
    if other := ", ".join(f"{name}={settings.get(name)!r} (not {wanted[name]!r})" for name in differing):
        warn(
            f"this pack was made for other options: {other}. It is converted again on loading, and the detail that "
            "packing dropped stays lost; pack the source for this recipe"
        )

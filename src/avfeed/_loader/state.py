"""The saved state of a loader, format version 1.

    version      1
    epoch        the epoch of the next batch
    cursor       how much of that epoch's sequence has been handed out, over all ranks: items, or batches under
                 a budget or with buckets. Filler counts, so it may exceed the length.
    fingerprint  a digest of `extra["of"]`
    extra        JSON: `step` (steps taken in this epoch), `draw` (the epoch that keys the order), `length` (of an
                 epoch), and `of`, which holds everything that the order depends on

The keys are fixed and the values plain, because torch.distributed.checkpoint loads into a fresh state's keys.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import StateError
from avfeed._loader.mix import MixOptions
from avfeed._loader.schedule import Position, Schedule
from avfeed._loader.sources import Source
from avfeed._plan.batching import Batching
from avfeed._plan.population import CHUNK, relative_weights

VERSION = 1

_DIGESTS = {
    "names": "the items' names or order, or which of them the recipe can use",
    "sizes": "the items' sizes (their files changed, or the recipe's options did)",
    "mix": "the mix's names, weights, temperature or batches_per_epoch",
    "weights": "the items' weights",
    "buckets": "the items' buckets",
    "stored": "the order in which the pack stores the items",
    "remainder": 'remainder (with buckets, blocks or shape_group, "drop" cannot be turned on or off)',
}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _array_digest(values: NDArray[Any] | None, start: str = "") -> str:
    hashed = hashlib.sha256(start.encode())
    if values is None:
        return hashed.hexdigest()
    for first in range(0, len(values), CHUNK):
        hashed.update(np.ascontiguousarray(values[first : first + CHUNK], "<i8").data)
    return hashed.hexdigest()


def _weights_digest(weights: NDArray[Any]) -> str:
    hashed, largest = hashlib.sha256(), float(weights.max())
    for first in range(0, len(weights), CHUNK):
        hashed.update(relative_weights(weights[first : first + CHUNK], largest).astype("<f4").data)
    return hashed.hexdigest()


def _names_digest(source: Source) -> str:
    names = str(len(source.data)) if source.catalog is None else source.catalog.names_digest()
    return _array_digest(source.selection.rows, names)


def describe(sources: Sequence[Source], mix: MixOptions | None, schedule: Schedule) -> dict[str, Any]:
    """Return everything that the order depends on.

    That excludes the world size, and also `batch_size` where the sequence counts items. An unused option adds no entry,
    so states that were saved before the option existed still match.
    """
    batching = schedule.batching
    shuffle = "blocks" if batching.in_blocks else bool(batching.shuffle)
    facts: dict[str, Any] = {
        "items": sum(map(len, sources)),
        "names": _digest([_names_digest(source) for source in sources]),
        "sizes": _digest([_array_digest(source.planned_sizes()) for source in sources]),
    }
    facts |= {"seed": batching.seed, "shuffle": shuffle, "max_tokens": batching.max_tokens}
    if batching.counts_batches:
        facts["batch_size"] = _batch_size(sources, batching)
    if batching.budgeted:
        facts["batch_multiple"] = batching.batch_multiple
    if mix:
        facts["mix"] = _digest([list(mix.sources), schedule.shares, mix.batches_per_epoch])
    weights = [source.weights for source in sources if source.weights is not None]
    numbers = [source.buckets and source.buckets.numbers for source in sources]
    drops_in_buckets = batching.shape_group > 1 or (batching.counts_batches and not batching.budgeted)
    stored = [source.stored for source in sources]
    options = {
        "max_seconds": batching.max_seconds,
        "weights": weights and _digest(list(map(_weights_digest, weights))),
        "buckets": batching.bucketed and _digest(list(map(_array_digest, numbers))),
        "ragged": bool(batching.ragged and batching.budgeted),
        "shape_group": batching.shape_group > 1 and batching.shape_group,
        "block_size": batching.block_size,
        "lanes": batching.in_blocks and batching.num_lanes,
        "stored": any(order is not None for order in stored) and _digest(list(map(_array_digest, stored))),
        "remainder": drops_in_buckets and batching.remainder == "drop" and "drop",
    }
    return facts | {name: value for name, value in options.items() if value}


def _batch_size(sources: Sequence[Source], batching: Batching) -> int | str | None:
    if not isinstance(batching.batch_size, Mapping):
        return batching.max_rows(None)
    labels = [label for source in sources for label in source.bucket_labels]
    return f"by bucket, {_digest([batching.batch_size.get(label) for label in labels])}"


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Say how two descriptions differ."""
    found = []
    for name in dict.fromkeys([*then, *now]):
        if then.get(name) != now.get(name):
            found.append(_DIGESTS.get(name) or f"{name} ({then.get(name)} there, {now.get(name)} here)")
    return "; ".join(found)


def note_on_versions(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Return a hint to append to the error for a state whose items differ. States do not record avfeed's version."""
    if all(then.get(name) == now.get(name) for name in ("items", "names", "sizes")):
        return ""
    return (
        ". If the data has not changed and an avfeed before 0.3 wrote the state, this version reads the source "
        "differently: it finds more formats, archive members and corpus layouts, takes files with harmless flaws, and "
        "leaves out at the start the rows that their files contradict. To keep the exact position, save the rows with "
        "the version that wrote the state (`avfeed scan SOURCE -o rows.arrow`), and give rows.arrow as the source"
    )


def write(position: Position, length: int, facts: Mapping[str, Any]) -> dict[str, Any]:
    extra = {"step": position.step, "draw": position.draw, "length": length, "of": facts}
    return {
        "version": VERSION,
        "epoch": position.epoch,
        "cursor": position.cursor,
        "fingerprint": _digest(facts),
        "extra": json.dumps(extra, separators=(",", ":")),
    }


def read(state: Mapping[str, Any]) -> tuple[Position, int, dict[str, Any]]:
    """Undo `write`."""
    try:
        version = int(state["version"])
        if version > VERSION:
            raise StateError(f"this state has format version {version}, and this avfeed reads {VERSION}; upgrade it")
        extra = json.loads(state["extra"])
        position = Position(int(state["epoch"]), int(state["cursor"]), int(extra["step"]), int(extra["draw"]))
        length, facts = int(extra["length"]), dict(extra["of"])
        if min(*position, length - 1, version - 1) < 0 or state["fingerprint"] != _digest(facts):
            raise ValueError("its fingerprint or position is damaged")
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise StateError(f"not a state from Loader.state_dict(): {cause}") from error
    return position, length, facts

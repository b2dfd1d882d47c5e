"""Spans that a manifest counts in samples. They become seconds once the files' rates are known."""

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.listing import overshoot, with_errors
from avfeed._catalog.table import nullable
from avfeed._scan.deferring import deferral, sample_probe
from avfeed._scan.manifests.rows import SAMPLE_SPAN


def in_seconds(catalog: ItemTable, source: str) -> ItemTable:
    """Replace the columns `SAMPLE_SPAN` by `offset` and `duration`. An empty span runs to the file's end."""
    if not catalog.has(SAMPLE_SPAN[0]):
        return catalog
    if catalog.array("offset") is not None:
        raise ManifestError(
            f"{source}: it has spans both in samples and in seconds; give one of them another name with rename="
        )
    start, stop = (catalog.numbers(name, 0) for name in SAMPLE_SPAN)
    if (backwards := (stop < start) & (stop > 0)).any():
        raise ManifestError(f"{source}, entry {backwards.argmax() + 1}: the span stops before it starts")
    rates = _unprobed_rates(catalog) if deferral.get() else catalog.numbers("sample_rate", np.nan)
    offset, duration = np.nan_to_num(start / rates), np.where(stop > start, (stop - start) / rates, np.nan)
    stored = catalog.stored.drop_columns(list(SAMPLE_SPAN))
    stored = stored.append_column("offset", nullable(offset)).append_column("duration", nullable(duration))
    seconds = catalog.numbers("file_duration", np.nan)
    late = np.flatnonzero((offset >= seconds) | (offset + duration > seconds)).tolist()
    causes = {row: overshoot(offset[row], np.nan_to_num(duration[row]), seconds[row]) for row in late}
    return catalog.with_stored(with_errors(stored, causes))


def _unprobed_rates(catalog: ItemTable) -> NDArray[np.float64]:
    probe, paths = sample_probe(), catalog.column("path").to_pylist()
    rates = {path: probe("audio", path).get("sample_rate", np.nan) for path in dict.fromkeys(paths)}
    return np.array([rates[path] for path in paths], np.float64)

"""Batches in a form small enough to commit, and the comparison of two such forms.

Draws, lengths, masks, tokens and text are kept exactly. Of pixels, sound and mels, each row keeps its products with
eight fixed vectors of +-1/sqrt(n). The RMS difference of those products estimates the RMS difference of the rows,
whatever its pattern, so a tolerance is an RMS error in the array's own unit.
"""

import functools
import hashlib

import numpy as np

PROJECTIONS = 8
PIXELS = {"video", "masked_video", "reference", "image"}
# In levels of 255. Another build may round a few pixels in a hundred the other way.
PIXEL_TOLERANCE = 0.25
# A lossy pack promises 40 dB, which is 2.55 levels, and an estimate from eight products can be twice the truth.
LOSSY_TOLERANCE = 6.0
FLOAT_TOLERANCES = {"audio": 5e-6, "mel": 1e-4, "visible": 1e-4}
LONGEST_LISTED = 64
LONGEST_ROW = 480_000


@functools.cache
def _signs():
    # A hash, since NumPy does not promise the same random numbers in every version.
    stream = hashlib.shake_128(b"avfeed").digest(LONGEST_ROW * PROJECTIONS // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(LONGEST_ROW, PROJECTIONS)
    return 2.0 * bits - 1


def sha256(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()


def describe(key, value):
    if isinstance(value, list):
        return {"type": "list", "values": value}
    array = np.asarray(value)
    entry = {"type": f"{array.dtype}{list(array.shape)}"}
    if key in PIXELS or key in FLOAT_TOLERANCES:
        rows = array.reshape(len(array), -1).astype(np.float64)
        decimals = 2 - int(np.floor(np.log10(tolerance(key, entry))))
        projections = rows @ _signs()[: rows.shape[1]] / np.sqrt(rows.shape[1])
        return {**entry, "projections": projections.round(decimals).tolist()}
    if array.size > LONGEST_LISTED:
        return {**entry, "sha256": sha256(array)[:16]}
    return {**entry, "values": array.tolist()}


def fingerprint(batches):
    return [{key: describe(key, value) for key, value in batch.items()} for batch in batches]


def tolerance(key, entry, lossy=False):
    if key not in PIXELS:
        return FLOAT_TOLERANCES[key]
    levels = LOSSY_TOLERANCE if lossy else PIXEL_TOLERANCE
    return levels if entry["type"].startswith("uint8") else levels / 127.5


def differences(got, recorded, route, device):
    """A line for each way in which one fingerprint departs from another."""
    lossy = route.startswith("lossy")
    # On a device, the first release's order of keys changes from batch to batch, with the form that sound is sent in.
    keys = list if device == "host" else sorted
    if len(got) != len(recorded):
        yield f"{len(got)} batches, not {len(recorded)}"
        return
    for step, (batch, wanted) in enumerate(zip(got, recorded, strict=True)):
        if keys(batch) != keys(wanted):
            yield f"batch {step}: the keys are {list(batch)}, not {list(wanted)}"
            continue
        for key, entry in batch.items():
            if entry["type"] != wanted[key]["type"]:
                yield f"batch {step}, {key}: {entry['type']}, not {wanted[key]['type']}"
            elif "projections" in entry:
                gaps = np.subtract(entry["projections"], wanted[key]["projections"])
                errors = np.sqrt(np.square(gaps).mean(axis=1))
                allowed = tolerance(key, entry, lossy)
                for row in np.flatnonzero(~(errors <= allowed)):
                    yield f"batch {step}, {key}, row {row}: an RMS error of {errors[row]:.2g}, above {allowed:.2g}"
            elif entry != wanted[key]:
                yield f"batch {step}, {key}: {entry}, not {wanted[key]}"

"""lhotse's manifests, in JSON Lines or JSON, usually gzipped.

- Recordings: `id`, `sources`, `sampling_rate`, `num_samples`. Alone, each is an item.
- Supervisions: `recording_id`, `start`, `duration`, `text`, ... Each is an item: a span of its recording. The two files
  are paired by name (`x_recordings_train.jsonl.gz`, `x_supervisions_train.jsonl.gz`), and either may be given.
- Cuts: `start`, `duration`, a `recording` and its `supervisions`, whose texts are joined. The column `supervisions`
  keeps each with its times, which count from the cut's start.

Of the transforms, `Speed` is applied, and `Resample` is left to the recipe. What only lhotse can compute is refused:
mixed and padding cuts, other transforms, commands, and channels that are neither a whole file nor one of a file's.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.json_entries import Entry, is_json, read_entries
from avfeed._scan.manifests.rows import Rows, from_records
from avfeed._scan.manifests.text import read_head
from avfeed._storage import exists

_PAIR = {"recordings": "supervisions", "supervisions": "recordings"}
_OWN = ("id", "recording_id", "start", "duration", "channel", "custom", "alignment")
_EXPORT = "export it with lhotse's save_audios"
MALFORMED = (KeyError, TypeError, ValueError, AttributeError)


def _recognises(manifest: Manifest) -> bool:
    head = manifest.head
    if not is_json(head):
        return False
    keys = set(re.findall(r'"(\w+)"\s*:', head[:20_000]))
    if re.search(r'"type"\s*:\s*"(Mono|Multi|Mixed|Padding|)Cut"', head) or {"sources", "sampling_rate"} <= keys:
        return True
    return {"recording_id", "start", "duration"} <= keys and "supervisions" in manifest.name


def _companions(address: str) -> list[str]:
    folder, slash, name = address.rpartition("/")
    other = re.sub("|".join(_PAIR), lambda word: _PAIR[word[0]], name)
    return [] if other == name else [folder + slash + other]


def _read(manifest: Manifest) -> Rows:
    return Rows(manifest.address, from_records(manifest.address, _items(manifest.address)), kind="audio")


def _items(address: str) -> Iterator[Entry]:
    other = next(filter(exists, _companions(address)), None)
    recordings: dict[str, tuple[str, Entry]] = {}
    if "supervisions" in address.rpartition("/")[2] and "cuts" not in address.rpartition("/")[2]:
        if other is None:
            raise ManifestError(f"{address}: supervisions need their recordings, in {_companions(address)[0]}")
        address, other = other, address
    if other is not None:
        recordings = {
            str(entry.get("id")): (place, entry) for place, entry in read_entries(address, read_head(address))
        }
    for place, entry in read_entries(other or address, read_head(other or address)):
        try:
            if other is not None:
                name = str(entry["recording_id"])
                if name not in recordings:
                    raise ManifestError(f"{place}: recording {name!r} is not in {address}")
                yield {**_span(*recordings[name], entry), **_labels(entry), "recording_id": name}
            elif "sources" in entry:
                yield {**_file(place, entry, None), "id": entry["id"]}
            else:
                yield cut_row(place, entry)
        except MALFORMED as error:
            raise malformed(place, error) from None


def malformed(place: str, error: Exception) -> ManifestError:
    return ManifestError(f"{place}: not a recording, supervision or cut as lhotse writes them ({error!r})")


def cut_row(place: str, cut: Entry) -> Entry:
    if cut.get("type", "Cut") not in ("Cut", "MonoCut", "MultiCut") or not cut.get("recording"):
        raise ManifestError(f"{place}: only cuts of one recording are read, not this {cut.get('type')}; {_EXPORT}")
    supervisions = sorted(cut.get("supervisions") or [], key=lambda part: part["start"])
    labels = list(map(_labels, supervisions))
    shared = {key: value for key, value in (labels or [{}])[0].items() if all(x.get(key) == value for x in labels)}
    if texts := [str(label["text"]) for label in labels if label.get("text") is not None]:
        shared["text"] = " ".join(texts)
    span = _span(place, cut["recording"], cut)
    return {
        **span,
        **shared,
        **_custom(cut),
        "recording_id": cut["recording"]["id"],
        "supervisions": supervisions,
        **span,
    }


def _span(place: str, recording: Entry, part: Entry) -> Entry:
    try:
        file = _file(place, recording, part.get("channel"))
    except MALFORMED as error:  # The recording may be in a different file from its supervision.
        raise malformed(place, error) from None
    offset, duration = float(part["start"]), float(part["duration"])
    if math.isnan(offset + duration):
        raise ValueError("its start or duration is NaN")
    return {**file, "id": part["id"], "offset": offset, "duration": duration}


def _file(place: str, recording: Entry, channel: Any) -> Entry:
    wanted = None if channel is None else set(channel) if isinstance(channel, list) else {channel}
    sources = [source for source in recording["sources"] if wanted is None or wanted <= set(source["channels"])]
    if len(sources) != 1 or (wanted is not None and len(wanted) not in (1, len(sources[0]["channels"]))):
        raise ManifestError(f"{place}: the item's channels are neither one whole file nor one of a file's; {_EXPORT}")
    source = sources[0]
    if source["type"] not in ("file", "url"):
        raise ManifestError(f"{place}: a source of type {source['type']!r} is never run or read; {_EXPORT}")
    file = {"path": source["source"], **_lengths(place, recording)}
    if wanted is not None and len(wanted) < len(source["channels"]):
        file["channel"] = source["channels"].index(min(wanted))
    return file


def _lengths(place: str, recording: Entry) -> Entry:
    """The file's own rate, and at that rate the recording's length after its transforms."""
    rate, speed, rates = recording["sampling_rate"], 1.0, []
    for transform in recording.get("transforms") or ():
        if transform["name"] == "Speed":
            speed *= transform["kwargs"]["factor"]
        elif transform["name"] == "Resample":
            rates.append(transform["kwargs"]["source_sampling_rate"])
        else:
            raise ManifestError(f"{place}: of the transforms, {transform['name']} cannot be applied; {_EXPORT}")
    own_rate = rates[0] if rates else rate
    if rates and min(rates) < min(own_rate, rate):
        raise ManifestError(f"{place}: its transforms resample down and up again, which filters it; {_EXPORT}")
    count = recording["num_samples"] if own_rate == rate else round(recording["num_samples"] * own_rate / rate)
    return {"sample_rate": own_rate, "num_samples": count} | ({} if speed == 1 else {"_speed": speed})


def _labels(supervision: Entry) -> Entry:
    return {**_custom(supervision), **{key: value for key, value in supervision.items() if key not in _OWN}}


def _custom(entry: Entry) -> Entry:
    reserved = (*_OWN, "path", "supervisions", "offset", "end", "sample_rate", "num_samples")
    return {f"stated_{key}" if key in reserved else key: value for key, value in (entry.get("custom") or {}).items()}


FORMAT = Format("lhotse", _read, _recognises, lambda manifest: _companions(manifest.address))

"""lhotse's manifests, in JSON Lines or JSON, usually gzipped.

- Recordings: `id`, `sources`, `sampling_rate`, `num_samples`. Alone, each is an item.
- Supervisions: `recording_id`, `start`, `duration`, `text`, ... Each is an item: a span of its recording. The two files
  are paired by name (`x_recordings_train.jsonl.gz`, `x_supervisions_train.jsonl.gz`), and either may be given.
- Cuts: `start`, `duration`, a `recording` and its `supervisions`, whose texts are joined.

What only lhotse can compute is refused: mixed and padding cuts, transforms, commands, a choice among channels.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests.json_entries import Entry, read_entries
from avfeed._scan.manifests.rows import Rows, from_records
from avfeed._scan.manifests.text import read_head
from avfeed._storage import exists

_PAIR = {"recordings": "supervisions", "supervisions": "recordings"}
_OWN = ("id", "recording_id", "start", "duration", "channel", "custom", "alignment")
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError)


def looks_like(address: str, head: str) -> bool:
    keys = set(re.findall(r'"(\w+)"\s*:', head[:20_000]))
    if re.search(r'"type"\s*:\s*"(Mono|Multi|Mixed|Padding|)Cut"', head) or {"sources", "sampling_rate"} <= keys:
        return True
    return {"recording_id", "start", "duration"} <= keys and "supervisions" in address.rpartition("/")[2]


def companions(address: str) -> list[str]:
    folder, slash, name = address.rpartition("/")
    other = re.sub("|".join(_PAIR), lambda word: _PAIR[word[0]], name)
    return [] if other == name else [folder + slash + other]


def read(address: str) -> Rows:
    return Rows(address, from_records(address, _items(address)), kind="audio")


def _items(address: str) -> Iterator[Entry]:
    other = next(filter(exists, companions(address)), None)
    recordings: dict[str, tuple[str, Entry]] = {}
    if "supervisions" in address.rpartition("/")[2] and "cuts" not in address.rpartition("/")[2]:
        if other is None:
            raise ManifestError(f"{address}: supervisions need their recordings, in {companions(address)[0]}")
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
                yield _cut(place, entry)
        except _MALFORMED as error:
            raise _malformed(place, error) from None


def _malformed(place: str, error: Exception) -> ManifestError:
    return ManifestError(f"{place}: not a recording, supervision or cut as lhotse writes them ({error!r})")


def _cut(place: str, cut: Entry) -> Entry:
    if cut.get("type", "Cut") not in ("Cut", "MonoCut", "MultiCut") or not cut.get("recording"):
        raise ManifestError(f"{place}: only cuts of one recording are read, not this {cut.get('type')}; {_EXPORT}")
    labels = [_labels(part) for part in sorted(cut.get("supervisions") or [], key=lambda part: part["start"])]
    shared = {key: value for key, value in (labels or [{}])[0].items() if all(x.get(key) == value for x in labels)}
    if texts := [str(label["text"]) for label in labels if label.get("text") is not None]:
        shared["text"] = " ".join(texts)
    span = _span(place, cut["recording"], cut)
    return {**span, **shared, **_custom(cut), "recording_id": cut["recording"]["id"], **span}


_EXPORT = "export it with lhotse's save_audios"


def _span(place: str, recording: Entry, part: Entry) -> Entry:
    try:
        file = _file(place, recording, part.get("channel"))
    except _MALFORMED as error:  # The recording may be in a different file from its supervision.
        raise _malformed(place, error) from None
    offset, duration = float(part["start"]), float(part["duration"])
    if math.isnan(offset + duration):
        raise ValueError("its start or duration is NaN")
    return {**file, "id": part["id"], "offset": offset, "duration": duration}


def _file(place: str, recording: Entry, channel: Any) -> Entry:
    if recording.get("transforms"):
        raise ManifestError(f"{place}: the recording has transforms, such as speed perturbation; {_EXPORT}")
    wanted = None if channel is None else set(channel) if isinstance(channel, list) else {channel}
    sources = [source for source in recording["sources"] if wanted in (None, set(source["channels"]))]
    if len(sources) != 1:
        raise ManifestError(f"{place}: the item's channels are not those of one whole file; {_EXPORT}")
    if sources[0]["type"] not in ("file", "url"):
        raise ManifestError(f"{place}: a source of type {sources[0]['type']!r} is never run or read; {_EXPORT}")
    lengths = {"sample_rate": recording["sampling_rate"], "num_samples": recording["num_samples"]}
    return {"path": sources[0]["source"], **lengths}


def _labels(supervision: Entry) -> Entry:
    return {**_custom(supervision), **{key: value for key, value in supervision.items() if key not in _OWN}}


def _custom(entry: Entry) -> Entry:
    reserved = (*_OWN, "path", "offset", "end", "sample_rate", "num_samples")
    return {f"stated_{key}" if key in reserved else key: value for key, value in (entry.get("custom") or {}).items()}

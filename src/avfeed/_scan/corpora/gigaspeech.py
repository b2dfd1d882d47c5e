"""GigaSpeech and WenetSpeech: one JSON file of several gigabytes, whose `audios` are recordings with their `segments`.

A recording has `aid` and `path`; a segment has `sid`, `begin_time`, `end_time`, `text_tn` or `text`, and `subsets`.
"""

import math
import re
from collections.abc import Iterator

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.json_entries import Entry, read_list_member
from avfeed._scan.manifests.rows import Rows, from_records

_NAMES = r"(Giga|Wenet)Speech\.json"
_RENAMED = {"sid": "id", "begin_time": "offset", "end_time": "end", "text_tn": "text"}


def _recognises(manifest: Manifest) -> bool:
    return all(
        re.search(sign, manifest.head) for sign in (r'"audios"\s*:\s*\[\s*\{', r'"segments"\s*:', '"begin_time"')
    )


def _read(manifest: Manifest) -> Rows:
    segments = from_records(manifest.address, _segments(manifest.address))
    # It lists all recordings, whichever subset was downloaded.
    return Rows(manifest.address, segments, kind="audio", may_lack_files=True)


def _segments(address: str) -> Iterator[Entry]:
    for number, recording in enumerate(read_list_member(address, "audios"), 1):
        try:
            shared = {"path": recording["path"], "recording_id": recording.get("aid")}
            shared |= {key: recording[key] for key in ("source", "category") if key in recording}
            for segment in recording.get("segments") or ():
                own = {_RENAMED.get(key, key): value for key, value in segment.items()}
                begin, end = float(segment["begin_time"]), float(segment["end_time"])
                if math.isnan(begin + end):
                    raise ValueError("a time is NaN")
                yield {**shared, **own, "offset": begin, "end": end}
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ManifestError(
                f"{address}, recording {number}: expected a path, and segments with begin_time and end_time ({error!r})"
            ) from None


FORMAT = Format("gigaspeech", _read, _recognises, stands_for_folder=_NAMES)

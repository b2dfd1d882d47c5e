"""The deep check: every sample, frame, token and array of every item is decoded, a bounded piece at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from avfeed._base.arrow import from_strings
from avfeed._base.cores import usable_cores
from avfeed._base.errors import MediaError
from avfeed._base.parallel import map_chunks
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_lists import lacks_one_medium
from avfeed._catalog.file_store import frame_files
from avfeed._catalog.frame_rows import frame_rates, is_video_file
from avfeed._catalog.item import TableItem
from avfeed._catalog.second_media import SOME_AUDIO, holds_decoded_pictures
from avfeed._media.arrays import parse_array_type, read_rows
from avfeed._media.audio.files import AudioReader, open_audio
from avfeed._media.image.files import decode_image, to_planes
from avfeed._media.image.flaws import mend
from avfeed._media.npy import read_codes
from avfeed._ops.resize import resize_bicubic
from avfeed._prepare.chunks import Chunk, Chunks
from avfeed._report.check.findings import Findings
from avfeed._report.check.signals import THUMBNAIL, AudioMeter, Finding, FreezeMeter
from avfeed._report.check.verifying import allow_for_size, timeout_for
from avfeed._scan import children
from avfeed._scan.children import Pulse
from avfeed._storage.failures import refuse_shortage

_SAMPLES = 1 << 21  # at a time, over all channels
_FRAMES = 1 << 15  # to plan for at a time; each is let go as soon as it is seen
_FRAME_FILES = 16
_FOLDER_FPS = 25.0  # where nothing states one
_CHUNK_SECONDS = {"audio": 600.0}  # of media in one slice; 30 of other kinds
_CHUNK_ROWS = 256


class Decoding(NamedTuple):
    """What the recipe reads of one medium."""

    audio: bool = True  # of videos
    array_rate: float | None = None  # with it, a row that is a span reads only that span of its array


def decode_all(catalog: ItemTable, found: Findings, decoding: Decoding, timeout: float, ray: bool | str) -> None:
    """Decode the rows that have one medium, and have not yet been found bad."""
    rows = np.flatnonzero(~found.unusable & ~catalog.absent() & ~lacks_one_medium(catalog))
    seconds = np.nan_to_num(np.fmax(catalog.seconds(), catalog.numbers("num_frames", 0) / _FOLDER_FPS)[rows])
    max_rows = min(len(rows) // (4 * usable_cores()) + 1, _CHUNK_ROWS)
    shares = np.maximum(seconds / _CHUNK_SECONDS.get(catalog.kind, 30.0), 1 / max_rows)
    cuts = np.split(rows, np.flatnonzero(np.diff((shares.cumsum() - shares) // 1)) + 1) if len(rows) else []
    chunks = Chunks(cuts, lambda rows: Chunk(rows, catalog.take(rows)))
    work = partial(_decode_chunk, decoding, timeout)
    for problems in map_chunks(work, chunks, ray=ray, description="Decoding", total=len(rows)):
        for name, details in problems.items():
            found.add(name, np.array(list(details)), from_strings(details.values()))


def _decode_chunk(decoding: Decoding, timeout: float, chunk: Chunk) -> dict[str, dict[int, str]]:
    """For each problem, the details by row."""
    problems: dict[str, dict[int, str]] = defaultdict(dict)
    results = children.each(partial(_decode, decoding), chunk.catalog, timeout_for(timeout, chunk.catalog[0].path))
    for row, result in zip(chunk.rows.tolist(), results, strict=True):
        for name, detail in [(result.name, result.cause)] if isinstance(result, children.Fatal) else result:
            problems[name][row] = detail
    return problems


def _decode(decoding: Decoding, item: TableItem, pulse: Pulse) -> list[Finding]:
    try:
        return list(_findings(item, decoding, pulse))
    except MediaError as error:
        refuse_shortage(error)
        inner = error.path.removeprefix(item.path).removeprefix("/" * error.path.startswith(item.path))
        return [("damaged", f"{inner}: {error.cause}" if inner else error.cause)]
    finally:
        item.catalog.store.refuse_changed(item.catalog, [item.index])


def _findings(item: TableItem, decoding: Decoding, pulse: Pulse) -> Iterator[Finding]:
    kind = item.catalog.kind
    if kind == "tokens":
        if (lowest := read_codes(item.path, (item["num_frames"], item["num_codebooks"])).min(initial=0)) < 0:
            yield "damaged", f"it holds the token {lowest}, which no codebook has"
    elif kind == "array":
        yield from _array(item, decoding.array_rate, pulse)
    elif holds_decoded_pictures(item.catalog) and not is_video_file(item.catalog, item.index):
        yield from _video(item, False, pulse)
    elif kind == "image":
        data = item.read_bytes()
        decode_image(data, item.path)
        if flaw := mend(data, item.path)[1]:
            yield "flaw", flaw
    elif kind == "audio":
        allow_for_size(item.path, pulse)
        with item.open_audio() as reader:
            yield from _audio(reader, *item.span_in(reader), pulse)
        for address in item.get("expand_wav", ()):
            with open_audio(address) as reader:
                yield from ((name, f"{address}: {text}") for name, text in _audio(reader, 0, reader.num_samples, pulse))
    elif is_video_file(item.catalog, item.index):
        yield from _video(item, decoding.audio, pulse)
    else:
        yield from _folder(item, pulse)


def _array(item: TableItem, rate: float | None, pulse: Pulse) -> Iterator[Finding]:
    first, stop = 0, item["num_frames"]
    if rate and item.get("offset") is not None:
        first = round(item["offset"] * rate)
        stop = stop if item.get("duration") is None else min(stop, first + round(item["duration"] * rate))
    _, row_shape = parse_array_type(item["array_type"])
    step = max(_SAMPLES // max(math.prod(row_shape), 1), 1)
    invalid, first_invalid = 0, 0
    for start in range(first, stop, step):
        allow_for_size(item.path, pulse)  # An array in Fortran order is read whole.
        rows = np.nonzero(~np.isfinite(read_rows(item.path, start, min(step, stop - start))))[0]
        if len(rows) and not invalid:
            first_invalid = start + int(rows[0])
        invalid += len(rows)
    if invalid:
        yield "nan", f"{invalid:,} of its values, the first at index {first_invalid:,} of its first axis"


def _audio(reader: AudioReader, first: int, count: int, pulse: Pulse) -> Iterator[Finding]:
    meter = AudioMeter(reader.sample_rate, reader.bits)
    step = max(_SAMPLES // reader.channels // meter.block, 1) * meter.block
    for start in range(first, first + count, step):
        meter.add(reader.read(start, min(start + step, first + count)))
        pulse()
    yield from meter.findings()
    if reader.flaw:
        yield "flaw", reader.flaw


def _video(item: TableItem, with_audio: bool, pulse: Pulse) -> Iterator[Finding]:
    meter, thumbnail = FreezeMeter(), np.empty((3, *THUMBNAIL), np.uint8)
    allow_for_size(item.path, pulse)
    with item.open_video() as video:
        is_timed, numbers, is_span = not math.isnan(video.duration), video.stored_frames, video.is_span
        times = video.times if is_timed else np.arange(len(video)) / _FOLDER_FPS
        for start in range(0, len(numbers), _FRAMES):
            allow_for_size(item.path, pulse)  # The keyframe may lie far back.
            for number, picture in video.decode(numbers[start : start + _FRAMES]):
                picture.write_part(thumbnail, (0, 0, 1, 1))
                meter.add(thumbnail, float(times[number]))
                pulse()
        if len(numbers) == len(video) and item.catalog.kind != "image":  # Sparse frames cannot show a freeze.
            yield from meter.findings(video.duration if is_timed else len(video) / _FOLDER_FPS)
    if with_audio and item.get("sample_rate") and not item.get(SOME_AUDIO):
        allow_for_size(item.path, pulse)
        with item.open_audio() as reader:
            first, count = item.span_in(reader) if is_span else (0, reader.num_samples)
            yield from _audio(reader, max(first, 0), count + min(first, 0), pulse)


def _folder(item: TableItem, pulse: Pulse) -> Iterator[Finding]:
    meter, files = FreezeMeter(), frame_files(item.catalog, item.index)
    stated_fps = float(frame_rates(item.catalog)[item.index])
    fps = stated_fps if stated_fps > 0 else _FOLDER_FPS
    numbers = item.catalog.store.open_frames(item.catalog, item.index).stored_frames.tolist()
    has_flaw = False
    for start in range(0, len(numbers), _FRAME_FILES):
        some = numbers[start : start + _FRAME_FILES]
        for number, (data, address) in zip(some, files.read(some), strict=True):
            meter.add(resize_bicubic(to_planes(decode_image(data, address)), THUMBNAIL), number / fps)
            if not has_flaw and (flaw := mend(data, address)[1]):
                has_flaw = True
                yield "flaw", f"frame {number}: {flaw}"
            pulse()
    if len(numbers) == len(files):
        yield from meter.findings(len(files) / fps)

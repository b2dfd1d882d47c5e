"""The deep check: every sample, frame and token of every item is decoded, a bounded piece at a time."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from avfeed._base.arrow import from_strings
from avfeed._base.cores import usable_cores
from avfeed._base.errors import MediaError
from avfeed._base.parallel import map_chunks
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_store import frame_files
from avfeed._catalog.frame_rows import frame_rates, is_video_file
from avfeed._catalog.item import TableItem
from avfeed._media.audio.files import AudioReader, open_audio
from avfeed._media.image.files import decode_image, to_planes
from avfeed._media.npy import read_codes
from avfeed._ops.resize import resize_bicubic
from avfeed._prepare.chunks import Chunk, Chunks
from avfeed._report.check import children
from avfeed._report.check.children import Pulse
from avfeed._report.check.findings import Findings
from avfeed._report.check.signals import THUMBNAIL, Finding, FreezeMeter, SoundMeter
from avfeed._report.check.verifying import allow_for_size, patient

_SAMPLES = 1 << 21  # at a time, over all channels
_FRAMES = 1 << 15  # to plan for at a time; each is let go as soon as it is seen
_FRAME_FILES = 16
_FOLDER_FPS = 25.0  # where nothing states one
_CHUNK_SECONDS = {"audio": 600.0}  # of media in one slice; 30 of other kinds
_CHUNK_ROWS = 256


def decode_all(catalog: ItemTable, found: Findings, sound: bool, timeout: float, ray: bool | str) -> None:
    """Decode the rows that have not yet been found bad. Without `sound`, that of videos is passed over."""
    rows = np.flatnonzero(~found.unusable)
    seconds = np.nan_to_num(np.fmax(catalog.seconds(), catalog.numbers("num_frames", 0) / _FOLDER_FPS)[rows])
    most = min(len(rows) // (4 * usable_cores()) + 1, _CHUNK_ROWS)
    shares = np.maximum(seconds / _CHUNK_SECONDS.get(catalog.kind, 30.0), 1 / most)
    cuts = np.split(rows, np.flatnonzero(np.diff((shares.cumsum() - shares) // 1)) + 1) if len(rows) else []
    chunks = Chunks(cuts, lambda rows: Chunk(rows, catalog.take(rows)))
    work = partial(_decode_chunk, sound, timeout)
    for problems in map_chunks(work, chunks, ray=ray, description="Decoding", total=len(rows)):
        for name, details in problems.items():
            found.add(name, np.array(list(details)), from_strings(details.values()))


def _decode_chunk(sound: bool, timeout: float, chunk: Chunk) -> dict[str, dict[int, str]]:
    """For each problem, the details by row."""
    problems: dict[str, dict[int, str]] = defaultdict(dict)
    results = children.each(partial(_decode, sound), chunk.catalog, patient(timeout, chunk.catalog[0].path))
    for row, result in zip(chunk.rows.tolist(), results, strict=True):
        for name, detail in [result] if isinstance(result, children.Fatal) else result:
            problems[name][row] = detail
    return problems


def _decode(sound: bool, item: TableItem, pulse: Pulse) -> list[Finding]:
    try:
        return list(_findings(item, sound, pulse))
    except MediaError as error:
        inner = error.path.removeprefix(item.path).removeprefix("/" * error.path.startswith(item.path))
        return [("damaged", f"{inner}: {error.cause}" if inner else error.cause)]


def _findings(item: TableItem, sound: bool, pulse: Pulse) -> Iterator[Finding]:
    kind = item.catalog.kind
    if kind == "tokens":
        if (lowest := read_codes(item.path, (item["num_frames"], item["num_codebooks"])).min(initial=0)) < 0:
            yield "damaged", f"it holds the token {lowest}, which no codebook has"
    elif kind == "image":
        decode_image(item.read_bytes(), item.path)
    elif kind == "audio":
        allow_for_size(item.path, pulse)
        with open_audio(item.path) as reader:
            yield from _sound(reader, *item.span_in(reader), pulse)
        for address in item.get("expand_wav", ()):
            with open_audio(address) as reader:
                yield from ((name, f"{address}: {text}") for name, text in _sound(reader, 0, reader.num_samples, pulse))
    elif is_video_file(item.catalog, item.index):
        yield from _video(item, sound, pulse)
    else:
        yield from _folder(item, pulse)


def _sound(reader: AudioReader, first: int, count: int, pulse: Pulse) -> Iterator[Finding]:
    meter = SoundMeter(reader.sample_rate, reader.bits)
    step = max(_SAMPLES // reader.channels // meter.block, 1) * meter.block
    for start in range(first, first + count, step):
        meter.add(reader.read(start, min(start + step, first + count)))
        pulse()
    return meter.findings()


def _video(item: TableItem, sound: bool, pulse: Pulse) -> Iterator[Finding]:
    meter, thumbnail = FreezeMeter(), np.empty((3, *THUMBNAIL), np.uint8)
    allow_for_size(item.path, pulse)
    with item.open_video() as video:
        times, is_span = video.times, video.is_span
        for start in range(0, len(video), _FRAMES):
            allow_for_size(item.path, pulse)  # The key frame may lie far back.
            for number, picture in video.decode(np.arange(start, min(start + _FRAMES, len(video)))):
                picture.write_part(thumbnail, (0, 0, 1, 1))
                meter.add(thumbnail, float(times[number]))
                pulse()
        yield from meter.findings(video.duration)
    if sound and item.get("sample_rate"):
        allow_for_size(item.path, pulse)
        with open_audio(item.path) as reader:
            first, count = item.span_in(reader) if is_span else (0, reader.num_samples)
            yield from _sound(reader, max(first, 0), count + min(first, 0), pulse)


def _folder(item: TableItem, pulse: Pulse) -> Iterator[Finding]:
    meter, files = FreezeMeter(), frame_files(item.catalog, item.index)
    fps = float(fps if (fps := frame_rates(item.catalog)[item.index]) > 0 else _FOLDER_FPS)
    for start in range(0, len(files), _FRAME_FILES):
        for number, (data, address) in enumerate(
            files.read(range(start, min(start + _FRAME_FILES, len(files)))), start
        ):
            meter.add(resize_bicubic(to_planes(decode_image(data, address)), THUMBNAIL), number / fps)
            pulse()
    return meter.findings(len(files) / fps)

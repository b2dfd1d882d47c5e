"""Decodes the requested frames in one forward pass, and validates each.

A run is a range of packets that starts at a keyframe. Each packet is sent to the decoder with its number as its PTS, so
each frame identifies its packet. A run must start with an intact keyframe, and every packet must come back as an intact
frame, in display order. If the first keyframe fails, an earlier GOP is tried. Corruption is ignored only in a frame
that no other frame can depend on.
"""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType
from av.video.stream import VideoStream
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._base.shortage import raise_if_short
from avfeed._media.containers.demuxing import open_container
from avfeed._media.containers.framing import ZEROS
from avfeed._media.pyav_faults import padded_packet
from avfeed._media.video.decoders import acquire_decoder, configure, decode_leading, release_decoder
from avfeed._media.video.index import VideoIndex
from avfeed._media.video.nal import NAL_CODECS, NalReader
from avfeed._media.video.packet_list import video_stream
from avfeed._media.video.packets import SeekMissed, demux_packets, read_packets, runs_into_zeros
from avfeed._media.video.picture_headers import is_b_frame
from avfeed._storage import Blob

Frames = Generator[tuple[int, av.VideoFrame], None, None]

_SEEK_COST = 3  # in packets: in a container, decoding through a shorter gap is cheaper than seeking
_B_FRAMES_ARE_LEAVES = ("mpeg1video", "mpeg2video", "mpeg4")  # no frame refers to one
_RECENT_HEADERS = 3  # packets without a frame that are sent before a run
# Decoding evicts the interpreter from the CPU caches, so several frames are decoded before any is converted.
# Large ones would themselves be evicted while they waited.
_FRAMES_AHEAD, _PIXELS_AHEAD = 6, 1 << 19


class Run(NamedTuple):
    """Packets `first` to `last`, of which `wanted` show the frames that were asked for."""

    first: int
    last: int
    wanted: set[int]


class _BadStart(Exception):
    """Decoding cannot start at this packet, although it is marked as a keyframe."""


def plan_runs(index: VideoIndex, frames: NDArray[np.integer], *, tight: bool = False) -> list[Run]:
    """Choose the cheapest runs for these distinct, ascending frames. With `tight`, choose the fewest packets."""
    gap = 1 if index.info.direct or tight else _SEEK_COST
    runs: list[list[Any]] = []
    for packet, entry in index.sources.take(frames, axis=0).tolist():
        if not runs or entry > runs[-1][1] + gap:
            runs.append([entry, packet, set()])
        run = runs[-1]
        run[0], run[1] = min(run[0], entry), max(run[1], packet)
        run[2].add(packet)
    if not index.info.direct:
        for run in runs:  # a packet with no frame may be the second field of the frame before it
            run[1] += int((index.packets["frame"][run[1] + 1 : run[1] + 2] < 0).sum())
    return [Run(*run) for run in runs]


def decode_frames(blob: Blob, index: VideoIndex, frames: NDArray[np.integer]) -> Frames:
    """Yield each of these frames, which are distinct and ascending, with its number."""
    if index.info.misplaced and len(refused := np.intersect1d(frames, index.info.misplaced)):
        raise MediaError(blob.address, f"the video is damaged near frame {refused[0]} (a frame is missing)")
    runs, latest = plan_runs(index, frames), -1
    try:
        for latest, frame in _decode_runs(blob, index, runs):
            yield latest, frame
    except MediaError:
        # The damage may lie in packets that were decoded only to save a seek.
        tight_runs = plan_runs(index, frames, tight=True)
        if tight_runs == runs:
            raise
        yield from (pair for pair in _decode_runs(blob, index, tight_runs) if pair[0] > latest)


def _decode_runs(blob: Blob, index: VideoIndex, runs: list[Run]) -> Frames:
    with ExitStack() as stack:
        decode = partial(_decode_direct, blob, index) if index.info.direct else _Demuxed(blob, index, stack).decode
        for run in runs:
            stride = 1
            while True:
                try:
                    yield from decode(run)
                    break
                except _BadStart:
                    gop = int(np.searchsorted(index.keys, np.int32(run.first)))
                    run = run._replace(first=int(index.keys[max(gop - stride, 0)]))
                    stride *= 2


def _decode_direct(blob: Blob, index: VideoIndex, run: Run) -> Frames:
    info = index.info
    decoder = acquire_decoder(info)
    reader = NalReader(info.codec, bytes.fromhex(info.extradata)) if info.codec in NAL_CODECS else None
    unwanted = _b_frames(index, run) - run.wanted if info.codec == "mpeg4" and info.from_headers else ()

    def packets() -> Iterator[tuple[int, "av.Packet[Any]"]]:
        for number, data in enumerate(read_packets(blob, index, run.first, run.last), run.first):
            if number in unwanted:
                continue
            if reader is not None:
                if reader.is_leaf(data) and number not in run.wanted:
                    continue
                # Zeros at a packet's end may be padding, unless they go on beyond it.
                if reader.has_hole(data) or (data.endswith(ZEROS) and runs_into_zeros(blob, index, number)):
                    raise _damaged(blob.address, index, number, "part of it has been replaced by zeros")
            yield number, padded_packet(data)

    for number in [number for number in info.headers if number < run.first][-_RECENT_HEADERS:]:
        decode_leading(decoder, padded_packet(next(read_packets(blob, index, number, number))))
    frames = _decode(blob.address, decoder, packets(), index, run)
    count = min(max(_PIXELS_AHEAD // max(math.prod(info.stored), 1), 1), _FRAMES_AHEAD)
    while batch := list(islice(frames, count)):
        yield from batch
    if not (reader is not None and reader.saw_parameters) and not info.headers:
        release_decoder(info, decoder)


class _Demuxed:
    """Decodes runs through the container, with its own decoder. The container is reused while seeking works."""

    def __init__(self, blob: Blob, index: VideoIndex, stack: ExitStack) -> None:
        self._blob, self._index, self._stack = blob, index, stack
        self._opened: tuple[InputContainer, VideoStream] | None = None

    def decode(self, run: Run) -> Frames:
        """If a seek misses, seek to ever earlier keyframes. Packets before the run's first are never decoded."""
        keys, stride = self._index.keys, 1
        gop = 0 if self._index.info.seek == "never" else int(np.searchsorted(keys, np.int32(run.first)))
        while True:
            try:
                yield from self._decode_from(int(keys[gop]) if gop > 0 else None, run)
                return
            except SeekMissed:
                gop, stride = gop - stride, 2 * stride

    def _decode_from(self, seek: int | None, run: Run) -> Frames:
        blob, index, info = self._blob, self._index, self._index.info
        opened, self._opened = self._opened, None  # after a failure, the next attempt starts afresh
        container, stream = opened if opened and seek is not None else self._open()
        with closing(demux_packets(blob, container, stream, index, run.first, run.last, seek=seek)) as demuxed:
            packets: Iterable[tuple[int, av.Packet[Any]]] = enumerate(demuxed, run.first)
            # A packet with no frame may be another's second field, and the two must stay together.
            if info.codec in NAL_CODECS and index.packets["frame"][run.first : run.last + 1].min() >= 0:
                is_leaf = NalReader(info.codec, bytes.fromhex(info.extradata)).is_leaf
                packets = (pair for pair in packets if not is_leaf(memoryview(pair[1])) or pair[0] in run.wanted)
            yield from _decode(blob.address, stream.codec_context, packets, index, run)
        self._opened = container, stream

    def _open(self) -> tuple[InputContainer, VideoStream]:
        self._stack.close()
        container = self._stack.enter_context(open_container(self._blob, self._index.info.end))
        stream = video_stream(container, self._blob.address)
        configure(stream.codec_context).reorder_depth = self._index.info.reorder_depth
        return container, stream


def _decode(
    address: str,
    decoder: VideoCodecContext,
    packets: Iterable[tuple[int, "av.Packet[Any]"]],
    index: VideoIndex,
    run: Run,
) -> Frames:
    first, last, wanted = run
    table = index.packets[first : last + 1]
    frame_numbers = table["frame"].tolist()
    started = first == index.keys[0]  # the file's own start was tried when it was indexed
    # The leading frames of an open GOP lack their references here, and no later frame depends on them.
    skipped = {number for number in _leading(index, run) if not started or frame_numbers[number - first] < 0}
    skipped.update(index.info.headers)
    pending: set[int] = set()
    previous = -1

    def damage(number: int, cause: str) -> Exception:
        return _damaged(address, index, number, cause) if started else _BadStart()

    def is_unneeded(number: int) -> bool:
        """Whether this is a B-frame that is not wanted, in a codec in which nothing depends on one."""
        is_reordered = 0 <= frame_numbers[number - first] < max(frame_numbers[: number - first], default=-1)
        return is_reordered and number not in wanted and index.info.codec in _B_FRAMES_ARE_LEAVES

    for number, packet in packets:
        packet.pts, packet.dts = number, None
        if frame_numbers[number - first] >= 0 and number not in skipped:
            pending.add(number)
        try:
            frames = decode_leading(decoder, packet) if number in skipped else decoder.decode(packet)
            if number == last:
                frames += decoder.decode(None)
        except av.FFmpegError as error:
            raise_if_short(error)
            if number == last or not (is_unneeded(number) and is_b_frame(index.info.codec, bytes(packet))):
                raise damage(number, error.strerror or "decoding failed") from error
            continue
        ready = []
        for frame in frames:
            source = frame.pts
            if source is None or source in skipped:
                continue
            if frame.is_corrupt and not (is_unneeded(source) and frame.pict_type == PictureType.B):
                raise damage(number, "part of a frame is missing")
            if not started and (source != first or not (frame.key_frame or frame.pict_type == PictureType.I)):
                raise _BadStart
            started = True
            if source in pending:
                pending.remove(source)
                if frame_numbers[source - first] < previous:
                    raise damage(number, "frames come in another order than their timestamps")
                previous = frame_numbers[source - first]
                if source in wanted:
                    ready.append((previous, frame))
        if number == last and pending and not all(map(is_unneeded, pending)):
            raise damage(min(pending), "a frame is missing")
        yield from ready


def _damaged(address: str, index: VideoIndex, number: int, cause: str) -> MediaError:
    frame = index.packets["frame"][: number + 1].max(initial=0)
    return MediaError(address, f"the video is damaged near frame {frame} ({cause})")


def _b_frames(index: VideoIndex, run: Run) -> set[int]:
    """Return the run's packets that are displayed before an earlier one. Only a header index unpacks B-frames."""
    frames = index.packets["frame"][run.first : run.last + 1]
    return set((np.flatnonzero((frames >= 0) & (frames < np.maximum.accumulate(frames))) + run.first).tolist())


def _leading(index: VideoIndex, run: Run) -> set[int]:
    """The leading packets of the run's first GOP: decoded after its keyframe, but displayed before it."""
    flags = index.packets["leading"][run.first : run.last + 1].tolist()
    if not any(flags):
        return set()
    following = index.keys[np.searchsorted(index.keys, np.int32(run.first), "right") :][:1].tolist()
    return {number for number in range(run.first, min([run.last + 1, *following])) if flags[number - run.first]}

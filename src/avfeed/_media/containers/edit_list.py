"""Keeps an MP4's audio in sync with its frames when the edit list has several edits.

FFmpeg's demuxer starts each later edit at a packet boundary, which shifts each stream by a different amount. The true
times are computed from the edits and from the packets' track times, which FFmpeg returns when it ignores the edits.
"""

from typing import NamedTuple

import numpy as np
from av.container import InputContainer
from av.stream import Discard
from av.video.stream import VideoStream
from numpy.typing import NDArray

from avfeed._media.containers.demuxing import frame_seconds, open_container
from avfeed._media.containers.mp4_timing import Edit, shown_edits
from avfeed._media.containers.timeline import make_increasing
from avfeed._storage import Blob

Seconds = NDArray[np.float64]

_MAX_EDITS = 1024


class EditStart(NamedTuple):
    """The first packet that an edit shows. Times are in seconds."""

    stated: float  # by the demuxer
    true: float
    edit: Edit


def audio_corrections(blob: Blob, audio: int, video: int) -> list[tuple[float, float]]:
    """For the first audio packet of each later edit: the time that the demuxer states, and that among the frames.

    `audio` and `video` are the streams' indexes.
    """
    audio_starts = _edit_starts(blob, audio)
    video_starts = _edit_starts(blob, video) if audio_starts else []
    corrections = []
    for start in audio_starts[1:]:
        # The frames keep the demuxer's times, so the audio takes on their error. That of the first edit is undone.
        begun = [each for each in video_starts if each.edit.time < start.edit.time + start.edit.duration / 2]
        errors = [each.stated - each.true for each in begun] or [0.0]
        corrections.append((start.stated, start.true + errors[-1] - errors[0]))
    return corrections


def _edit_starts(blob: Blob, index: int) -> list[EditStart]:
    """Empty unless the stream has several edits."""
    edits = shown_edits(blob, index)
    if not 1 < len(edits) <= _MAX_EDITS:
        return []
    with open_container(blob) as container:
        stream = container.streams[index]
        tick = float(stream.time_base or 0)
        step = frame_seconds(stream) if isinstance(stream, VideoStream) else None
        shown = _shown_packets(container, index)
    with open_container(blob, ignore_edits=True) as container:
        in_track = dict(_shown_packets(container, index))
    pairs = sorted((pts, in_track[position]) for position, pts in shown if position in in_track)
    stated, track_times = np.array(pairs, np.float64).reshape(-1, 2).T * tick
    owners = _owners(edits, stated - track_times, stated, tick)
    order = np.argsort(owners, kind="stable")
    owners, stated, track_times = owners[order], stated[order], track_times[order]
    if step is not None:  # With B-frames the demuxer may overlap two edits, which indexing undoes.
        stated = make_increasing(stated, step)
    starts = []
    for number, first in zip(*np.unique(owners, return_index=True), strict=True):
        edit = edits[number]
        starts.append(EditStart(stated[first], edit.time + track_times[first] - edit.start * tick, edit))
    return starts


def _owners(edits: list[Edit], shifts: Seconds, stated: Seconds, tick: float) -> NDArray[np.int64]:
    """For each packet, the edit that shifts it most nearly as the demuxer did, and shows it nearest to that time."""
    owners, least = np.zeros(len(stated), np.int64), np.full(len(stated), np.inf)
    for number, edit in enumerate(edits):
        outside = np.abs(stated - stated.clip(edit.time, edit.time + edit.duration))
        distance = outside + np.abs(shifts - (edit.time - edit.start * tick))
        owners[distance < least] = number
        least = np.minimum(least, distance)
    return owners


def _shown_packets(container: InputContainer, index: int) -> list[tuple[int, int]]:
    """The byte position and the PTS of each."""
    for stream in container.streams:
        stream.discard = Discard.default if stream.index == index else Discard.all
    packets = (packet for packet in container.demux(container.streams[index]) if packet.size and not packet.is_discard)
    return [(packet.pos, packet.pts) for packet in packets if packet.pos is not None and packet.pts is not None]

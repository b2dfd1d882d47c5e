"""Reads windows of indexed audio: packets are read by byte range and decoded without a demuxer.

MP3, Opus and AAC are decoded in C. The loops here decode all other codecs, and any window that C declines.
"""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext
from numpy.typing import DTypeLike

from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._media.audio.decoders import FROM_START, open_decoder, to_samples
from avfeed._media.audio.edited_blob import edit
from avfeed._media.audio.index import COUNT, OFFSET, POSITION, REACH, SIZE, AudioIndex
from avfeed._media.audio.index_cache import load_index
from avfeed._media.audio.native_codecs import native_support
from avfeed._media.audio.native_packets import CODEC_BITS, OPUS_RATES, decode_natively, max_gap
from avfeed._media.audio.pcm import PCM_TYPES, Samples, convert, from_bytes
from avfeed._media.audio.reader import AudioReader
from avfeed._media.pyav_faults import new_resampler, padded_packet
from avfeed._ops.resample import resampled_length
from avfeed._storage import Blob, absolute

_BATCH = 512  # packets in memory at a time
_BLOCK = 1 << 17  # samples; audio that must be decoded from its start is kept in blocks of about this length
_DECODED_BYTES = 1 << 28
_FEW_PACKETS = 8
_OPUS_HEAD_SIZE = 19  # bytes, of mono or stereo in one stream


def _weight(index: AudioIndex | None) -> int:
    """A weight that limits the LRU to 1,024 indexes and 256 MiB. A large index is usually memory-mapped."""
    return (1 << 18) + (index.table.nbytes + index.spill.nbytes if index else 0)


_indexes = LRU(1 << 28, weigh=_weight)
_decoded = LRU(_DECODED_BYTES, weigh=lambda samples: samples.nbytes + (1 << 10))  # blocks, by file and first packet


class PacketReader(AudioReader):
    def __init__(self, blob: Blob, index: AudioIndex, key: str) -> None:
        blob = edit(blob, list(index.notes.pieces))
        codec, sample_rate, channels, _, bits, _ = index.format
        super().__init__(
            blob, sample_rate=sample_rate, channels=channels, num_samples=index.num_samples, codec=codec, bits=bits
        )
        self.start = index.start  # the container's time at sample 0
        self.layout = index.format.layout
        self.flaw, self.is_out_of_sync = index.notes.flaw, index.notes.is_out_of_sync
        self._index, self._key = index, key

    def at_rate(self, sample_rate: int) -> AudioReader:
        is_plain_opus = self.codec == "opus" and len(self._index.format.extradata) == 2 * _OPUS_HEAD_SIZE
        if is_plain_opus and sample_rate in OPUS_RATES and native_support().has("opus"):
            return _ReducedRateReader(self, sample_rate)
        return self

    def check_end(self) -> None:
        """The container is known to be complete, so a bad last packet is only a flaw if earlier packets decode."""
        if self._index.preroll == FROM_START or self._index.notes.broken:
            return  # Indexing has decoded it all, or has found the damage.
        try:
            super().check_end()
        except MediaError:
            reach = self._index.table[REACH]
            earlier = int(reach[max(len(reach) - _FEW_PACKETS, 0)])
            if not 0 < earlier < self.num_samples:
                raise
            self._decode(earlier - 1, earlier)
            self.flaw = "its audio is damaged at its very end"

    def _decode(self, start: int, stop: int) -> Samples:
        samples = self._decode_natively(start, stop, mono=False)
        return self._decode_with_pyav(start, stop) if samples is None else samples

    def _decode_mean(self, start: int, stop: int, dtype: DTypeLike) -> Samples:
        mean = self._decode_natively(start, stop, mono=True) if dtype == np.float32 else None
        return super()._decode_mean(start, stop, dtype) if mean is None else mean

    def _decode_natively(self, start: int, stop: int, *, mono: bool) -> Samples | None:
        index = self._index
        if self.codec not in CODEC_BITS or index.preroll == FROM_START or not native_support().has(self.codec):
            return None
        if index.notes.broken:
            ratio = index.format.sample_rate // self.sample_rate
            margin = ratio // 2  # by which a lower rate rounds the packets' positions
            if self._broken_packets(*index.packets_for(start * ratio - margin, stop * ratio + margin)):
                return None
        return decode_natively(self._blob, index, self.sample_rate, start, stop, mono=mono)

    def _broken_packets(self, first: int, last: int) -> Sequence[int]:
        """Return the packets in this range, or in its pre-roll, that are known to be corrupt."""
        broken = self._index.notes.broken
        return broken[bisect.bisect_left(broken, first - self._index.preroll) : bisect.bisect_left(broken, last)]

    def _decode_with_pyav(self, start: int, stop: int) -> Samples:
        first, last = self._index.packets_for(start, stop)
        lead = max(first - self._index.preroll, 0)
        if needed := self._broken_packets(first, last):
            raise self._damaged(needed[0], needed[0] + 1)
        if self._index.preroll == FROM_START and first:
            return self._decode_from_start(first, last, start, stop)
        spans = [(a, min(a + _BATCH, last)) for a in range(first, last, _BATCH)]
        if self.codec in PCM_TYPES:
            pieces = (from_bytes(b"".join(self._fetch(a, b)), self.codec, self.channels) for a, b in spans)
            return self._arrange(pieces, spans, start, stop)
        try:
            with open_decoder(self._blob, self._index.format) as decoder:
                for data in self._fetch(lead, first):
                    try:
                        if data:
                            decoder.decode(padded_packet(data))
                    except av.InvalidDataError:
                        if self._index.preroll <= 2:  # Only a longer pre-roll may start with undecodable packets.
                            raise
                return self._arrange((self._decode_packets(decoder, a, b) for a, b in spans), spans, start, stop)
        except av.FFmpegError as error:
            raise self._damaged(first, last) from error

    def _decode_from_start(self, first: int, last: int, start: int, stop: int) -> Samples:
        """Decode a window of a codec that cannot seek, and cache the decoded blocks for later windows."""
        total, broken = self._index.table.shape[1], self._index.notes.broken
        end = broken[0] if broken else total
        step = max(_BLOCK * total // max(self.num_samples, 1), 1)
        spans = [(a, min(a + step, end)) for a in range(first - first % step, last, step)]
        blocks = {span: _decoded.peek((self._key, span)) for span in spans}
        if any(block is None for block in blocks.values()):
            # Decoding to twice the needed position keeps the cost of reading a file in order linear.
            ahead = min(last, step * (_DECODED_BYTES // (16 * _BLOCK * self.channels)))
            for span, block in self._blocks(step, min(last + ahead, end), end):
                _decoded.put((self._key, span), block)
                if span in blocks:
                    blocks[span] = block
        return self._arrange(blocks.values(), spans, start, stop).copy()

    def _blocks(self, step: int, stop: int, end: int) -> Iterator[tuple[tuple[int, int], Samples]]:
        """Decode and yield the blocks of `step` packets that start before packet `stop`, cut off at packet `end`."""
        with open_decoder(self._blob, self._index.format) as decoder:
            for first in range(0, stop, step):
                span = first, min(first + step, end)
                try:
                    block = self._decode_packets(decoder, *span)
                except av.FFmpegError as error:
                    raise self._damaged(*span) from error
                yield span, block

    def _decode_packets(self, decoder: AudioCodecContext, first: int, last: int) -> Samples:
        """All the samples of these packets."""
        frames = []
        counts = self._index.table[COUNT, first:last].tolist()
        for i, (data, count) in enumerate(zip(self._fetch(first, last), counts, strict=True), first):
            if data or count:  # An empty packet with samples stands for the decoder's final flush.
                decoded = decoder.decode(padded_packet(data) if data else None)
                for frame in decoded:
                    count -= frame.samples
                if count:
                    raise self._damaged(i, i + 1)
                frames += decoded
        runs = [self._remix(list(run)) for _, run in itertools.groupby(frames, _frame_format)]
        if len(runs) == 1:
            return runs[0]
        return np.concatenate([np.zeros((self.channels, 0), np.float32), *(convert(r, np.float32) for r in runs)], 1)

    def _remix(self, frames: list[av.AudioFrame]) -> Samples:
        """The samples of frames that share a format, remixed to the stream's initial channel layout."""
        if frames[0].sample_rate != self.sample_rate:
            raise MediaError(self.address, "its sample rate changes midway; convert it to one rate")
        if frames[0].layout.nb_channels != self.channels:
            mixer = new_resampler(self.layout, self.sample_rate)
            frames = [mixed for frame in (*frames, None) for mixed in mixer.resample(frame)]
        return to_samples(frames)

    def _arrange(self, pieces: Iterable[Samples], spans: list[tuple[int, int]], start: int, stop: int) -> Samples:
        """Put each span's samples in their place. Gaps are silent, and where packets overlap the earlier wins."""
        out: Samples | None = None
        done = start
        for samples, (first, last) in zip(pieces, spans, strict=True):
            positions, counts = self._index.table[[POSITION, COUNT], first:last]
            before = np.cumsum(counts) - counts
            shifts = positions - before
            breaks = [0, *(np.flatnonzero(shifts[1:] != shifts[:-1]) + 1).tolist()]
            if len(spans) == len(breaks) == 1 and shifts[0] <= start:
                return samples[:, start - shifts[0] : stop - shifts[0]]
            if out is None:
                wide = samples.dtype.kind == "f" or samples.itemsize > 1
                out = np.zeros((self.channels, stop - start), samples.dtype if wide else np.int16)
            for i, end in zip(breaks, [*before[breaks[1:]].tolist(), samples.shape[1]], strict=True):
                shift = int(shifts[i])
                begin, end = max(int(positions[i]), done), min(end + shift, stop)
                if begin < end:
                    part = samples[:, begin - shift : end - shift]
                    out[:, begin - start : end - start] = part if part.dtype == out.dtype else convert(part, out.dtype)
                    done = end
        assert out is not None
        return out

    def _fetch(self, first: int, last: int) -> list[bytes]:
        """The bytes of these packets, with one read for those that lie close together."""
        offsets, sizes = self._index.table[[OFFSET, SIZE], first:last].tolist()
        gap = max_gap(self._blob)
        packets: list[bytes] = []
        data, begin, end = b"", 0, 0
        for i, (offset, size) in enumerate(zip(offsets, sizes, strict=True)):
            if offset < 0:
                packets.append(self._index.spill[~offset : ~offset + size].tobytes())
                continue
            if offset < begin or offset + size > end:
                begin, end = offset, offset + size
                for j in range(i + 1, len(offsets)):
                    if end <= offsets[j] <= end + gap:
                        end = offsets[j] + sizes[j]
                    elif offsets[j] >= 0:
                        break
                data = self._blob.read(begin, end - begin)
            packets.append(data[offset - begin : offset - begin + size])
        return packets

    def _damaged(self, first: int, last: int) -> MediaError:
        begin, end = self._index.table[[POSITION, REACH], [first, last - 1]] / self.sample_rate
        return MediaError(
            self.address, f"cut off or damaged: its audio cannot be decoded between {max(begin, 0):.2f} and {end:.2f} s"
        )


def _frame_format(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


class _ReducedRateReader(PacketReader):
    """A view of an Opus file that decodes directly at a lower sample rate."""

    def __init__(self, file: PacketReader, sample_rate: int) -> None:
        vars(self).update(vars(file))
        self.sample_rate = sample_rate
        self.num_samples = resampled_length(file.num_samples, file.sample_rate, sample_rate)
        self._file = file

    def at_rate(self, sample_rate: int) -> AudioReader:
        return self

    def check_end(self) -> None:
        self._file.check_end()
        self.flaw = self._file.flaw

    def _decode(self, start: int, stop: int) -> Samples:
        return self._decode_or_resample(start, stop, mono=False)

    def _decode_mean(self, start: int, stop: int, dtype: DTypeLike) -> Samples:
        return convert(self._decode_or_resample(start, stop, mono=True), dtype)

    def _decode_or_resample(self, start: int, stop: int, *, mono: bool) -> Samples:
        samples = self._decode_natively(start, stop, mono=mono)
        return self._file.read(start, stop, sample_rate=self.sample_rate, mono=mono) if samples is None else samples


def open_packets(blob: Blob, *, head: bytes | None = None, mp3_start: int | None = None) -> PacketReader | None:
    """Open the first audio stream, or return None if there is none.

    Pass the file's first bytes as `head` if it may be an audio-only file. `mp3_start` is the offset of raw MP3 frames.
    """
    key = f"{absolute(blob.address)}\n{blob.stamp}\n{blob.size}\n{mp3_start}"
    index = _indexes.get(key, lambda: load_index(blob, key, head, mp3_start))
    return None if index is None else PacketReader(blob, index, key)

"""Reads windows of indexed audio: packets are read by byte range and decoded without a demuxer."""

import bisect
import itertools
from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext

from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._media.audio.decoders import FROM_START, open_decoder, to_samples
from avfeed._media.audio.edited import edit
from avfeed._media.audio.index import COUNT, OFFSET, POSITION, REACH, SIZE, SoundIndex
from avfeed._media.audio.indexing import index_container
from avfeed._media.audio.mp3 import index_mp3
from avfeed._media.audio.pcm import PCM_TYPES, Samples, convert, from_bytes
from avfeed._media.audio.reader import AudioReader
from avfeed._media.pyav_faults import new_resampler
from avfeed._storage import Blob, absolute, cached_array

_INDEX_KIND = "sound-index-6"
_SMALL_MP3 = 1 << 18  # Walking the frames of a smaller one is as quick as the cache, and corpora hold millions.
_BATCH = 512  # packets in memory at a time
_BLOCK = 1 << 17  # samples; audio that must be decoded from its start is kept in blocks of about this length
_DECODED_BYTES = 1 << 28
_FEW_PACKETS = 8
_LOCAL_GAP, _REMOTE_GAP = 1 << 13, 1 << 20  # bytes of other streams that are cheaper to read than to step over


def _weight(index: SoundIndex | None) -> int:
    """A weight that limits the LRU to 1,024 indexes and 256 MiB. A large index is usually memory-mapped."""
    return (1 << 18) + (index.table.nbytes + index.spill.nbytes if index else 0)


_indexes = LRU(1 << 28, weigh=_weight)
_decoded = LRU(_DECODED_BYTES, weigh=lambda samples: samples.nbytes + (1 << 10))  # blocks, by file and first packet


class PacketReader(AudioReader):
    def __init__(self, blob: Blob, index: SoundIndex, key: str) -> None:
        blob = edit(blob, list(index.notes.pieces))
        codec, sample_rate, channels, _, bits, _ = index.format
        super().__init__(
            blob, sample_rate=sample_rate, channels=channels, num_samples=index.num_samples, codec=codec, bits=bits
        )
        self.start = index.start  # the container's time at sample 0
        self.layout = index.format.layout
        self.flaw, self.is_out_of_sync = index.notes.flaw, index.notes.is_out_of_sync
        self._index, self._key = index, key

    def check_end(self) -> None:
        """The container is known to be whole, so a last packet that fails is only a flaw if those before it decode."""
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
        first, last = self._index.packets_for(start, stop)
        lead = max(first - self._index.preroll, 0)
        broken = self._index.notes.broken
        if needed := broken[bisect.bisect_left(broken, lead) : bisect.bisect_left(broken, last)]:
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
                            decoder.decode(av.Packet(data))
                    except av.InvalidDataError:
                        if self._index.preroll <= 2:  # Only a longer pre-roll may start with undecodable packets.
                            raise
                return self._arrange((self._decode_packets(decoder, a, b) for a, b in spans), spans, start, stop)
        except av.FFmpegError as error:
            raise self._damaged(first, last) from error

    def _decode_from_start(self, first: int, last: int, start: int, stop: int) -> Samples:
        """Decode a window of a codec that cannot be entered midway, and keep what is decoded for further windows."""
        total, broken = self._index.table.shape[1], self._index.notes.broken
        end = broken[0] if broken else total
        step = max(_BLOCK * total // max(self.num_samples, 1), 1)
        spans = [(a, min(a + step, end)) for a in range(first - first % step, last, step)]
        blocks = {span: _decoded.peek((self._key, span)) for span in spans}
        if any(block is None for block in blocks.values()):
            # Decoding as far again ahead keeps the cost of reading a file in order linear.
            ahead = min(last, step * (_DECODED_BYTES // (16 * _BLOCK * self.channels)))
            for span, block in self._blocks(step, min(last + ahead, end), end):
                _decoded.put((self._key, span), block)
                if span in blocks:
                    blocks[span] = block
        return self._arrange(blocks.values(), spans, start, stop).copy()

    def _blocks(self, step: int, stop: int, end: int) -> Iterator[tuple[tuple[int, int], Samples]]:
        """The blocks of `step` packets that begin before `stop`. None goes beyond `end`."""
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
                decoded = decoder.decode(av.Packet(data) if data else None)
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
        gap = _REMOTE_GAP if self._blob.remote else _LOCAL_GAP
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
            self.address, f"cut off or damaged: its sound cannot be decoded between {max(begin, 0):.2f} and {end:.2f} s"
        )


def _frame_format(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def open_packets(blob: Blob, *, mp3_start: int | None = None) -> PacketReader | None:
    """A reader of the first audio stream, or None if there is none. `mp3_start` is where bare MP3 frames begin."""
    key = f"{absolute(blob.address)}\n{blob.stamp}\n{blob.size}\n{mp3_start}"

    def build() -> SoundIndex | None:
        return index_container(blob) if mp3_start is None else index_mp3(blob, mp3_start)

    def serialise() -> Samples:
        index = build()
        return np.zeros(0, np.uint8) if index is None else index.to_array()

    def load() -> SoundIndex | None:
        if mp3_start is not None and blob.size < _SMALL_MP3:
            return build()
        data = cached_array(_INDEX_KIND, key, serialise)
        return SoundIndex.from_array(data) if len(data) else None

    index = _indexes.get(key, load)
    return None if index is None else PacketReader(blob, index, key)

"""Ordinary MP3, Opus and AAC files in each layout that C reads, and a record of all that reading a file gives."""

import contextlib
import itertools
import struct
from unittest import mock

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._media.audio import ogg, packet_reader
from avfeed._media.audio.decoders import opus_samples
from avfeed._media.audio.files import open_audio, probe_audio
from avfeed._media.audio.native_codecs import native_support
from avfeed._media.audio.native_packets import index_natively
from avfeed._ops import native
from avfeed._storage import open_blob
from tests.support.sound_files import Kind, write_kind

ID3V1, ID3V2 = b"TAG".ljust(128, b"x"), b"ID3\4\0\0\0\0\1\0" + bytes(128)
_PARENTS = (b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl", b"udta")


def ogg_pages(data):
    """The range of each page, as far as they can be followed."""
    at = 0
    while at + 27 <= len(data) and data[at : at + 4] == b"OggS":
        end = at + 27 + data[at + 26] + sum(data[at + 27 : at + 27 + data[at + 26]])
        yield range(at, end)
        at = end


def with_right_crcs(data):
    data = bytearray(data)
    for page in list(ogg_pages(data)):
        data[page.start + 22 : page.start + 26] = bytes(4)
        data[page.start + 22 : page.start + 26] = ogg._crc(bytes(data[page.start : page.stop]))
    return bytes(data)


def ogg_packets(data):
    packets = [b""]
    for page in ogg_pages(data):
        at = page.start + 27 + data[page.start + 26]
        for size in data[page.start + 27 : at]:
            packets[-1] += data[at : at + size]
            packets += [b""] * (size < 255)
            at += size
    return packets[:-1]


def write_ogg(packets, *, segments_a_page=255, padding=100):
    """Opus packets, from the two headers on, in pages that split them."""
    groups, granule = [[], [], []], 0
    for number, packet in enumerate(packets):
        granule += opus_samples(packet[:2]) if number >= 2 else 0
        parts = [packet[at : at + 255] for at in range(0, len(packet) + 1, 255)]
        groups[min(number, 2)] += [(part, -1 if len(part) == 255 else granule) for part in parts]
    pages = [group[at : at + segments_a_page] for group in groups for at in range(0, len(group), segments_a_page)]
    data = b""
    for number, page in enumerate(pages):
        parts, granules = zip(*page, strict=True)
        is_continued, is_last = number > 0 and pages[number - 1][-1][1] < 0, number == len(pages) - 1
        flags = is_continued + 2 * (number == 0) + 4 * is_last
        data += struct.pack("<4sxBqII4xB", b"OggS", flags, max(granules) - padding * is_last, 7, number, len(parts))
        data += bytes(map(len, parts)) + b"".join(parts)
    return with_right_crcs(data)


def opus_with_head(data, *, pre_skip=312, gain=0, padding=100):
    head, *rest = ogg_packets(data)
    return write_ogg([head[:10] + struct.pack("<HIhB", pre_skip, 48000, gain, 0), *rest], padding=padding)


def box(kind, *parts):
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind) + body


def with_boxes(data, **changes):
    """An MP4 whose header comes last, with each box of these types replaced by `change(its body)`."""
    at, parts = 0, []
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        body = data[at + 8 : at + size]
        if kind.decode() in changes:
            parts.append(changes[kind.decode()](body))
        else:
            parts.append(box(kind, with_boxes(body, **changes) if kind in _PARENTS else body))
        at += size
    return b"".join(parts)


def with_edit(data, start, share):
    """With an edit that begins at sample `start`, and has this share of its duration."""

    def edited(body):
        duration = int(share * int.from_bytes(body[8:12], "big"))
        return box(b"elst", body[:8], struct.pack(">Ii", duration, start), body[16:])

    return with_boxes(data, elst=edited)


def with_tags(data, *tags):
    handler = box(b"hdlr", bytes(8), b"mdirappl", bytes(9))
    return with_boxes(data, meta=lambda _: box(b"meta", bytes(4), handler, box(b"ilst", *tags), box(b"free", bytes(9))))


def gapless_tag(priming, padding, samples):
    text = f" 00000000 {priming:08X} {padding:08X} {samples:016X}" + " 00000000" * 8
    names = box(b"mean", bytes(4), b"com.apple.iTunes"), box(b"name", bytes(4), b"iTunSMPB")
    return box(b"----", *names, box(b"data", b"\0\0\0\1", bytes(4), text.encode()))


def _as_itunes_writes(data):
    """With no edit list, and a duration that includes the padding."""
    (count,) = struct.unpack_from(">I", data, data.rindex(b"stsz") + 12)
    return with_boxes(
        data,
        edts=lambda _: b"",
        stts=lambda _: box(b"stts", struct.pack(">4xIII", 1, count, 1024)),
        mdhd=lambda body: box(b"mdhd", body[:16], struct.pack(">I", 1024 * count), body[20:]),
    )


def _in_wide_chunks(data):
    """With 64-bit offsets of chunks, which hold 1, 1 and all the other packets."""
    at = data.rindex(b"stsz") + 12
    count, *sizes = struct.unpack_from(">III", data, at)
    (first,) = struct.unpack_from(">I", data, data.rindex(b"stco") + 12)
    offsets = box(b"co64", struct.pack(">4xI3Q", 3, *itertools.accumulate(sizes, initial=first)))
    runs = box(b"stsc", struct.pack(">4x7I", 2, 1, 1, 1, 3, count - 2, 1))
    return with_boxes(data, stco=lambda _: offsets, stsc=lambda _: runs)


def write_ordinary_files(folder, seconds=1.3):
    """Give the path of each by its name."""

    def encoded(suffix, codec, rate, layout="mono", muxer=None, **encoder):
        path, _ = write_kind(folder, Kind(suffix, codec, rate, layout), seconds, muxer=muxer, encoder=encoder)
        data = path.read_bytes()
        path.unlink()
        return data

    bare = {"write_xing": "0", "id3v2_version": "0"}
    mp3 = encoded(".mp3", "libmp3lame", 44100, "stereo", bare, b="64000")
    speech = encoded(".opus", "libopus", 16000, application="voip", b="16000")
    music = encoded(".opus", "libopus", 48000, "stereo", b="128000")
    short_frames = encoded(".opus", "libopus", 48000, "stereo", frame_duration="2.5")
    head, tags, *packets = ogg_packets(music)
    long_tags = b"OpusTags" + struct.pack("<III", 0, 1, 2000) + b"title=".ljust(2000, b"x")
    m4a = encoded(".m4a", "aac", 44100, "stereo", aac_coder="fast")
    unedited = _as_itunes_writes(m4a)
    adts = encoded(".aac", "aac", 16000, aac_coder="fast")
    length = int(seconds * 44100) + 39
    files = {
        "bare.mp3": mp3,
        "tagged.mp3": ID3V2 + ID3V2 + bytes(30) + mp3 + ID3V1,
        "mpeg1.mp3": encoded(".mp3", "libmp3lame", 48000, b="64000"),
        "mpeg2_variable.mp3": encoded(".mp3", "libmp3lame", 22050, "stereo", abr="1", b="40000"),
        "mpeg2.5.mp3": encoded(".mp3", "libmp3lame", 8000, b="8000"),
        "silk.opus": speech,
        "hybrid.opus": encoded(".opus", "libopus", 48000, "stereo", application="voip", b="28000"),
        "celt.opus": music,
        "long_frames.opus": encoded(".opus", "libopus", 24000, frame_duration="120"),
        "mixed_frames.opus": write_ogg([head, tags, *packets[:40], *ogg_packets(short_frames)[2:42]]),
        "split_packets.opus": write_ogg([head, long_tags, *packets], segments_a_page=3),
        "gain.opus": opus_with_head(speech, gain=-1000, pre_skip=0),
        "odd_pre_skip.opus": opus_with_head(music, pre_skip=3841, padding=0),
        "plain.m4a": m4a,
        "header_first.mp4": encoded(".mp4", "aac", 8000, muxer={"movflags": "faststart"}),
        "unedited.m4a": unedited,
        "edited.m4a": with_edit(m4a, 2112, 0.6),
        "unprimed.m4a": with_edit(m4a, 0, 1),
        "gapless.m4a": with_tags(unedited, gapless_tag(1024, -length % 1024, length)),
        "cover.m4a": with_tags(m4a, box(b"covr", box(b"data", b"\0\0\0\15", bytes(4), b"\xff\xd8\xff"))),
        "wide_chunks.m4a": _in_wide_chunks(m4a),
        "bare.aac": adts,
        "tagged.aac": ID3V2 + adts + ID3V1,
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return {name: folder / name for name in files}


def native_index(path):
    """What C makes of a file, or None if it declines."""
    with open_blob(str(path)) as blob:
        return index_natively(blob, blob.read(0, min(blob.size, 4096)), native_support())


def decode_file(path, sample_rate, start, shape, channel):
    """What a batch kernel gets, or None. Channel -1 is the mean, and -2 all."""
    native_support()
    data, out = path.read_bytes(), np.full(shape, np.nan, np.float32)
    file = len(data), data[:100], -1, 0, lambda offset, length: data[offset : offset + length]
    return out if native.lib.lossy_decode_file(file, sample_rate, start, channel, out) else None


@contextlib.contextmanager
def without_c():
    packet_reader._indexes.clear()
    with mock.patch.object(native, "lib", None):
        yield
    packet_reader._indexes.clear()


def windows_of(length):
    """The whole, both ends, and a piece of the middle."""
    return [(0, length), (0, min(length, 5)), (length // 2, length // 2 + length // 9), (max(length - 7, 0), length)]


def outcome(path):
    """A file's facts and the bytes of some windows, or the error in place of each."""

    def attempt(read):
        try:
            return read()
        except MediaError as error:
            return str(error)

    def read(number, mono):
        with open_audio(path) as reader:
            return reader.read(*windows_of(min(reader.num_samples, 1 << 20))[number], mono=mono).tobytes()

    reads = [(0, False), (1, False), (2, False), (2, True), (3, True)]
    return [attempt(lambda: probe_audio(path)), *(attempt(lambda each=each: read(*each)) for each in reads)]

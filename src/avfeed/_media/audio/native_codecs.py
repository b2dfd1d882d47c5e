"""Decides, once per process, which codecs the C extension may decode with the libraries that PyAV has loaded.

The C code relies on a few fields of FFmpeg's structs and on some rules of its demuxers, which hold only for the
versions listed here. Each codec must also pass a self-test: index and decode a built-in clip exactly as Python does.
"""

import base64
import os
import zlib
from typing import NamedTuple

import av
import av.codec.context

from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._base.shortage import raise_if_short
from avfeed._media.audio.decoders import open_decoder, to_samples
from avfeed._media.audio.index import OFFSET, POSITION, SIZE, AudioIndex
from avfeed._media.audio.indexing import index_container
from avfeed._media.audio.mp3 import index_mp3
from avfeed._media.audio.native_packets import CODEC_BITS, Support, decode_natively, index_natively
from avfeed._media.audio.pcm import Samples
from avfeed._media.pyav_faults import padded_packet
from avfeed._ops import native
from avfeed._storage import Blob

_LIBRARIES = "libavcodec", "libavformat", "libavutil"
# Their major versions that are tested, and whether they drop the padding of an MP4's last frame.
_TESTED = {(62, 62, 60): False, (63, 63, 61): True}  # PyAV 17.1 and 18; PyAV 19

# A few frames of stereo tones, as PyAV encodes them to .mp3, .opus and .m4a. Deflated, in Base64.
_CLIPS = {
    "mp3": """
        eNr7/zmCAQN45qXlAyl+IGZlYGCSYSjHBDOxgN1YwF0s4D8WALLXJ7EsDcMxKiwBEAaTTLg7mwSQ8f+zRgoDc0hoisbCDkZmC7crjE4MDDwK7EBX
        Fbu4LDxw4MARJaX6/esnNDAwMfLI1/9rOVeY8EBB4p86+8GvHnufXOwtcbnFcEQEaI4LN3OEcRbDySUM7ALnzjA2TmBQYFcpapQ4krJqwnuJio7v
        6/QFfzi/8tS/aKjm/PfkO9UkwckrVSaEnP/wdPIa0a8zz8We2JEHMoedWcU0jeGUDgPrh0tHGBtnMB5QERRkd+V5IMzkFy1+ToH7/un/H+r/2vMf
        73qU5WB8QNU5juNQyMPe87NPqPnYdIvZ6GTwgvzFyWwSmsBwYgtD24RNJxgnBDCcl1F12f7k4RuT5tV/BBbuOLHSKPFJxMaHJY1b91T1/7lY4Pmf
        wWOWk9d8Tj55H0dfVxM9w1CQORwMDIxLGB6Awo3Zg/EAA0Mo6QAAt87h+g==
    """,
    "opus": """
        eNrzT08PZmBiQAMyV49+ZxT2Lygt9khNTGFksmBs2A2W8AcpRwGMQPz59IXbjGIg5SGJ6cVsQJG0tNyC1HS4DpYZXAgdINs+reW9xeyd512zZuoa
        3ma5oLnHXBcVZPZFnrsjq77bvGb2j25TNU6/kglpEcd2uv088fHm283PdqcrVgh7bRH0cPviP7VQ9zCb8F2e94FNZtt0ms+VnewAGrX0sX7d6pJp
        u6vspn2YI1Z3RL5r86+8X0+Dl8RufNoiGaBSZPszrlNMbk64Ocu6TYl1Sl36t9hv7T015+oUU3EP3sU8c84v/Kd0fObdII/l9TOenvzlXPBN4OfS
        6R/2PIh2XVm9Zmnjsofxm9b9+DttzSygbcfDb7xnr9R8V+A8bXYIk9fEPb0yD5Y8O6vS5rz7guWWI7Pq9M2i5ZJuXSx4Lr68+MRVh9lPzuquOna0
        cNsbhedxVZz5tW+019891NkBAI5hosQ=
    """,
    "aac": """
        eNpjYGCQSSupLPA1cVRgYGBiANGZxfm5QGzEwMDAkVaUmsrAwNiWm5JYoqjSwdgcckJVM/Lc9fqqWZMepANBouG+uF9aqxawRez4+DP19PSnx59+
        +hmo0iqxNLzfvz8/QQgKpqhISEhIvrx9WuSLSM5d9zpFt5wWBoagSO2UXKFtXnvrewuP//ov//nj2vrjH//H52b/rvf/9af0gOtp3s8zX/GEfGmf
        eHxnQo++bOC+1Vuz7rH9PGCxsO6NoFnA5459zf2X5/BPcf69stdVJFDP/+7EuDdd31Omb//659zn///+/+1//HrO/7///3t/ewyk9/8v/mf3e0Hx
        ob83qqxvVLe/cVXmeKcfOKny4+8NT10+uL+5ljFXT9HtRhMD++VA6ZTcSduC9tt/Xmf693/+z2+P44//tT+3a179/u1zI7hLnMvYk3sU2+RK3s37
        H9Bwt8i0Ie1Zj8fCTfwB/+IWrfhh9MqwVHxxxiaXfhGbz1p/b4q+O7G+pGp//5nn9v+f/7/xz87y/P/2/3E1q/+f39920Ftka6aP/G5+92r+gr8d
        SxLl+T95+hteq1B0uOXGcfAAMHae5ebnlwFjJSe3LCOFAQUwvwAS3gyMDCCEAIyoqtD5Dgx4ARMQmZYUJWYD2TEl2WA7mbGY5o0sxki6vSqpKSXF
        QFomNae4BEkH0FwWqF7GtbkpmYlAhkJuCrrfa4GYNyH0CJijm5GSUwSTKc4vzUNWGQzkp3gk5qXkpILUMEbkZualARkCxbkohqqkQMRlUopS05Ac
        xFNalKMAYTPKFJck5QDZWcUlxSlIaqJyC0wSMbzNxCAAcyoQmKUWpxSDo62hoUEVqIwFSIs7iIIl8yeAMCtQhFVoQthTBjYgi5EJ5PXiEnAwQaMG
        FBUsUFsYE0CuBbokGclmEGaB0ipAuSokH4LEfYF4HhD3ADE7EIsUlyTnI+nXAWKp4vSCFBCnKD8nB2ov4///YNuS0gsYEDLIttmWppSAwsA0N7UE
        FhaKyBEDjMyixIKCHOTI4cgExj4AJHgwGw==
    """,
}


class _Verdict(NamedTuple):
    support: Support
    reason: str | None  # why a codec is left out


class _Clip(Blob):
    def __init__(self, codec: str) -> None:
        self._data = zlib.decompress(base64.b64decode(_CLIPS[codec]))
        self.address, self.size = f"the built-in {codec} clip", len(self._data)

    def _read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]


_NO_KERNELS = _Verdict(Support(), "the C kernels are not in use")
_verdicts = LRU(1)  # Unlike `functools.cache` it computes only once, and unlike a lock it survives a fork.


def load_codecs() -> str | None:
    """Enable MP3, Opus and AAC in C. Returns None, or the reason why one of them must be decoded through PyAV."""
    return _verdict().reason


def native_support() -> Support:
    """Return the codecs that C may read, loading them on first use."""
    return _verdict().support


def drops_mp4_padding() -> bool | None:
    """Whether this FFmpeg drops the padding of an MP4's last audio frame. None if its version is not tested."""
    codec_major, format_major, util_major = (av.library_versions[name][0] for name in _LIBRARIES)
    return _TESTED.get((codec_major, format_major, util_major))


def _verdict() -> _Verdict:
    return _NO_KERNELS if native.lib is None else _verdicts.get("codecs", _load)


def _load() -> _Verdict:
    verdict = _judge()
    native.lib.lossy_enable(verdict.support)
    return verdict


def _judge() -> _Verdict:
    drops_padding = drops_mp4_padding()
    if drops_padding is None:
        codec_major = av.library_versions["libavcodec"][0]
        return _Verdict(Support(), f"libavcodec {codec_major}, which PyAV {av.__version__} uses, is not tested")
    found = Support(native.lib.lossy_bind(os.fsencode(av.codec.context.__file__)), drops_padding)
    passed, reasons = 0, []
    for codec, bit in CODEC_BITS.items():
        if not found.has(codec):
            reasons.append(f"no decoder of {codec} was found in PyAV's libraries")
        elif not _agrees_with_python(codec, found):
            reasons.append(f"the decoder of {codec} failed its self-test")
        else:
            passed += bit
    return _Verdict(Support(passed, drops_padding), "; ".join(reasons) or None)


def _agrees_with_python(codec: str, support: Support) -> bool:
    clip = _Clip(codec)
    try:
        expected = index_mp3(clip, 0) if codec == "mp3" else index_container(clip)
        index = index_natively(clip, b"", support)
        if expected is None or index is None or _facts(index) != _facts(expected):
            return False
        samples = decode_natively(clip, index, index.format.sample_rate, 0, index.num_samples, mono=False)
        return samples is not None and samples.tobytes() == _decode_with_pyav(clip, expected).tobytes()
    except (MediaError, av.FFmpegError) as error:
        raise_if_short(error)
        return False


def _facts(index: AudioIndex) -> tuple[object, ...]:
    return index.format, index.num_samples, index.preroll, index.table.tolist()


def _decode_with_pyav(clip: Blob, index: AudioIndex) -> Samples:
    packets = [padded_packet(clip.read(offset, size)) for offset, size in index.table[[OFFSET, SIZE]].T.tolist()]
    with open_decoder(clip, index.format) as decoder:
        samples = to_samples([frame for packet in packets for frame in decoder.decode(packet)])
    priming = -index.table[POSITION, 0]
    return samples[:, priming : priming + index.num_samples]

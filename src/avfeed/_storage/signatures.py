"""Detects common media formats by their first bytes."""

import re

_SIGNATURES = {
    ".wav": rb"(?:RIFF|RF64)....WAVE",
    ".flac": rb"fLaC",
    ".ogv": rb"OggS.{24}(?:\x80theora|fishead)",
    ".ogg": rb"OggS",
    ".mp3": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    ".aac": rb"\xff[\xf1\xf9]",
    ".aiff": rb"FORM....AIF[FC]",
    ".sph": rb"NIST_1A\n",
    ".amr": rb"#!AMR",
    ".m4a": rb"....ftypM4[AB] ",
    ".avif": rb"....ftypavif",
    ".mp4": rb"....ftyp",
    ".avi": rb"RIFF....AVI ",
    ".mkv": rb"\x1aE\xdf\xa3",
    ".flv": rb"FLV\x01",
    ".mpg": rb"\x00\x00\x01\xba",
    ".h264": rb"\x00\x00\x00\x01[\x27\x47\x67][BMXdnz\xf4]",
    ".hevc": rb"\x00\x00\x00\x01\x40\x01\x0c",
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".webp": rb"RIFF....WEBP",
    ".gif": rb"GIF8[79]a",
    ".tif": rb"II\*\x00|MM\x00\*",
    ".bmp": rb"BM....\x00{4}..\x00\x00",
    ".npy": rb"\x93NUMPY",
}
_SUFFIXES = list(_SIGNATURES)
_ANY = re.compile(b"|".join(b"(%s)" % signature for signature in _SIGNATURES.values()), re.DOTALL)


def suffix_of(head: bytes) -> str:
    """The usual suffix of a file that starts with these bytes; empty if its format is not a common one."""
    match = _ANY.match(head)
    return _SUFFIXES[match.lastindex - 1] if match and match.lastindex else ""

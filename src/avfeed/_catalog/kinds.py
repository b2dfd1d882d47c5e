"""The kinds of item, and how file names tell them apart."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._media.arrays import ARRAY_SUFFIXES
from avfeed._media.video.frame_folder import IMAGE_SUFFIXES

KINDS = ("video", "audio", "image", "frames", "array")
# What a `Video` output asks a scan for. The catalog's own kind is then one of `PICTURE_KINDS`.
VIDEO_OR_FRAMES = "video or frames"
PICTURE_KINDS = ("video", "frames", "image")

# Every column that a probe can give, in the order in which catalogs show them.
FACTS = (
    *("file_duration", "num_frames", "fps", "width", "height", "video_codec", "variable_rate", "keyframes"),
    *("num_samples", "sample_rate", "channels", "bits", "audio_codec", "audio_start", "audio_duration"),
    *("array_type", "error"),
)

SUFFIXES = {
    "video": (
        *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
        *(".flv", ".wmv", ".ogv", ".3gp", ".mxf", ".vob", ".y4m"),
    ),
    "audio": (
        *(".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".aif", ".aiff"),
        *(".aifc", ".au", ".caf", ".sph", ".w64", ".rf64", ".wma", ".mka", ".mp2", ".ac3", ".amr", ".wv"),
    ),
    "image": IMAGE_SUFFIXES,
}
MEDIA_SUFFIXES = tuple(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
ARCHIVE_SUFFIXES = (".zip", ".tar")
IN_ARCHIVE = r"(?i)\.(tar|zip)/"  # found in the address of an archive's member


def ending_in(names: pa.Array, suffixes: tuple[str, ...]) -> pa.Array:
    """Which names end in one of the suffixes, in any letter case."""
    return pc.match_substring_regex(names, f"({'|'.join(map(re.escape, suffixes))})$", ignore_case=True)


def starts_like_media(magic: bytes) -> bool:
    """Whether these first bytes are those of a common media format, and so not of a manifest."""
    return bool(
        re.match(
            rb"RIFF....(WAVE|AVI |WEBP)|fLaC|OggS|ID3[\2-\4]|....ftyp|\x1aE\xdf\xa3|\xff\xd8\xff|\x89PNG|\x93NUMPY",
            magic,
            re.DOTALL,
        )
    )


def guess_kind(names: pa.Array) -> str | None:
    """The kind that most of these files are. Covers do not outvote what they show, and arrays outvote nothing."""
    video, audio, image = (ending_in(names, suffixes).true_count for suffixes in SUFFIXES.values())
    if image > 10 * (video + audio):
        return "image"
    if video or audio:
        return "video" if video >= audio else "audio"
    return "array" if ending_in(names, ARRAY_SUFFIXES).true_count else None

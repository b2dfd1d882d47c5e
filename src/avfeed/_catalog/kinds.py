"""The kinds of item, and how file names tell them apart."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._media.arrays import ARRAY_SUFFIXES
from avfeed._media.video.frame_folder import IMAGE_SUFFIXES
from avfeed._storage.signatures import suffix_of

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
        *(".flv", ".wmv", ".ogv", ".3gp", ".mxf", ".vob", ".y4m", ".asf", ".nut", ".ivf", ".rm", ".rmvb", ".dv"),
        *(".qt", ".f4v", ".ismv", ".3g2", ".3gp2", ".3gpp", ".mk3d", ".divx", ".xvid", ".ogm", ".wtv", ".dvr-ms"),
        *(".m2t", ".m2p", ".mpe", ".vro", ".tod"),
        *(".h263", ".h264", ".h265", ".hevc", ".h266", ".vvc", ".m1v", ".m2v", ".mpv", ".vc1", ".obu", ".av1"),
    ),
    "audio": (
        *(".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".aif", ".aiff"),
        *(".aifc", ".au", ".caf", ".sph", ".w64", ".rf64", ".wma", ".mka", ".mp2", ".ac3", ".amr", ".wv"),
        *(".bwf", ".afc", ".snd", ".nist", ".wv1", ".wv2", ".voc", ".ircam", ".sox", ".dsf", ".8svx", ".weba"),
        *(".spx", ".m4r", ".f4a", ".3ga", ".isma", ".adts", ".loas", ".latm", ".mp1", ".mpa", ".m2a", ".mpga"),
        *(".eac3", ".ec3", ".dts", ".thd", ".awb", ".ra", ".xwma", ".shn", ".ape", ".tta", ".tak", ".mpc"),
    ),
    "image": IMAGE_SUFFIXES,
}
# These are videos where videos are asked for, but do not show that a corpus is one of videos: an animation may be a
# preview or an image among images, and a number, or a frame folder that is named for a time, may end in ".264".
_AMBIGUOUS_VIDEO_SUFFIXES = (".gif", ".apng", ".264", ".265", ".266")
_STILL_SUFFIXES = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix not in _AMBIGUOUS_VIDEO_SUFFIXES)

MEDIA_SUFFIXES = tuple(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
ARCHIVE_SUFFIXES = (".zip", ".tar")
COMPRESSED_TARS = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")  # which cannot be read in place
IN_ARCHIVE = r"(?i)\.(tar|zip)/"  # found in the address of an archive's member


def ending_in(names: pa.Array, suffixes: tuple[str, ...]) -> pa.Array:
    """Which names end in one of the suffixes, in any letter case."""
    return pc.match_substring_regex(names, f"({'|'.join(map(re.escape, suffixes))})$", ignore_case=True)


def videos_among(names: pa.Array) -> pa.Array:
    """Which of these files are rows of a scan for videos. Animations are."""
    return ending_in(names, (*SUFFIXES["video"], *_AMBIGUOUS_VIDEO_SUFFIXES))


def holds_videos(names: pa.Array) -> bool:
    """Whether these files are videos rather than frames. Animations count only where there is no still image."""
    if ending_in(names, SUFFIXES["video"]).true_count:
        return True
    return bool(videos_among(names).true_count and not ending_in(names, _STILL_SUFFIXES).true_count)


def starts_like_media(magic: bytes) -> bool:
    """Whether these first bytes are those of a common media format, and so not of a manifest."""
    return bool(suffix_of(magic))


def guess_kind(names: pa.Array) -> str | None:
    """The kind that most of these files are. Covers do not outvote what they show, and arrays outvote nothing."""
    video, audio, image = (ending_in(names, suffixes).true_count for suffixes in SUFFIXES.values())
    if image > 10 * (video + audio):
        return "image"
    if video or audio:
        return "video" if video >= audio else "audio"
    return "array" if ending_in(names, ARRAY_SUFFIXES).true_count else None

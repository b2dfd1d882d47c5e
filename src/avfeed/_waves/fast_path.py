"""The reasons, as `loader.stats` shows them, why an item is read in Python instead of by its batch's C call."""

NO_KERNELS = "the C extension is not in use"
READ_IN_PIECES = "only part of a remote or zipped file is needed"
LONG_NORMALIZED = "the recipe normalises a long recording; a pack is faster"
JOINED = "files are joined by `expand_wav`"
STATED_SPEED = "the manifest sets a speed; the Speed transform is faster"
FIRST_MEMBERS = "the source mixes local files with other addresses; this affects only the first batches"
NOT_AS_LISTED = "the file does not match its catalog row"
SOXR = "this recipe resamples with soxr; a pack, or a Sample's Audio, is faster"

# The kernel's outcomes, from wave_files.h.
FAILED, OTHER_FORMAT, _OTHER_RATE, _LONG_COMPRESSED = -2, -3, -4, -5
_DECLINED = {
    OTHER_FORMAT: "the file is flawed, or not an ordinary WAV, FLAC, MP3, Opus or AAC file; a pack is faster",
    _OTHER_RATE: "the ratio of the rates, including any speed change, is not one that the FFT resampler supports",
    _LONG_COMPRESSED: "a short part is needed from a long file that is not plain WAV or FLAC; a pack is faster",
}


def codec_fault() -> str | None:
    """Enable MP3, Opus and AAC in the kernel. Returns None, or the reason why one of them is unavailable."""
    from avfeed._media.audio.native_codecs import load_codecs  # It loads FFmpeg, which is slow.

    return load_codecs()


def declined(outcome: int, *, by_fft: bool) -> str:
    if outcome == OTHER_FORMAT and (reason := codec_fault()):
        return f"{_DECLINED[outcome]} ({reason})"
    if outcome == _OTHER_RATE and not by_fft:
        return SOXR
    return _DECLINED.get(outcome, "the C decoder cannot read the file")

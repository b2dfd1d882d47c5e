"""Size limits for media files. They are well above real use, and are checked before memory is allocated."""

from avfeed._base.errors import MediaError

MAX_PIXELS = 1 << 27  # a little over a 16K frame, 15360x8640
MAX_DECODED_BYTES = 1 << 33  # of one read: 6 hours of 48 kHz stereo as float32


def check_picture_size(address: str, width: int, height: int) -> None:
    """Raise if a frame or an image is empty or too large."""
    if width <= 0 or height <= 0:
        raise MediaError(address, f"its picture size of {width}x{height} is impossible")
    if width * height > MAX_PIXELS:
        raise MediaError(address, f"its picture of {width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def check_decoded_size(address: str, num_bytes: int) -> None:
    """Refuse a read whose result would be too large."""
    if num_bytes > MAX_DECODED_BYTES:
        raise MediaError(
            address,
            f"this read would decode to {num_bytes / 2**30:,.1f} GiB, over the limit of "
            f"{MAX_DECODED_BYTES >> 30} GiB; read it in parts",
        )

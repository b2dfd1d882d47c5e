"""Each peer's quickest way to samples `start` to `stop` of a 16 kHz mono file of `size`, as float32 or int16."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

RATE = 16000
Read = Callable[[str, int, int, int], np.ndarray]


def lhotse_reader() -> Read:
    from lhotse import AudioSource, Recording, set_current_audio_backend

    set_current_audio_backend("LibsndfileBackend")

    def read(path: str, size: int, start: int, stop: int) -> np.ndarray:
        recording = Recording(path, [AudioSource("file", [0], path)], RATE, size, size / RATE)
        return recording.load_audio(offset=start / RATE, duration=(stop - start) / RATE)[0]

    return read


def spdl_reader() -> Read:
    import spdl.io

    def read(path: str, size: int, start: int, stop: int) -> np.ndarray:
        if path.endswith(".wav"):
            return np.asarray(spdl.io.load_wav(Path(path).read_bytes()))[start:stop, 0]
        return spdl.io.to_numpy(spdl.io.load_audio(path, filter_desc=None)).reshape(-1)[start:stop]

    return read


def torchcodec_reader() -> Read:
    from torchcodec.decoders import AudioDecoder

    def read(path: str, size: int, start: int, stop: int) -> np.ndarray:
        return AudioDecoder(path).get_all_samples().data[0, start:stop].numpy()

    return read


READERS = {"lhotse": lhotse_reader, "SPDL": spdl_reader, "torchcodec": torchcodec_reader}
IMPORTS = {"lhotse": "lhotse", "SPDL": "spdl.io", "torchcodec": "torchcodec.decoders"}


def unit(samples: np.ndarray) -> np.float32:
    """What brings these samples to -1..1."""
    return np.float32(1 / 32768 if samples.dtype == np.int16 else 1)

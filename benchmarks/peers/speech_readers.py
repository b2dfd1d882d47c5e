"""Each peer's quickest way to a whole clip at a job's rate and a speed: [N] or [2, N], as float32 or int16."""

from collections.abc import Callable

import numpy as np
import soxr

from benchmarks.peers import audio_readers
from benchmarks.peers.audio_readers import unit
from benchmarks.plain.speech_steps import Job

Read = Callable[[str, float], np.ndarray]


def soundfile_reader(job: Job) -> Read:
    import soundfile

    dtype = "float32" if job.encoding.codec else "int16"

    def read(path: str, speed: float) -> np.ndarray:
        samples, rate = soundfile.read(path, dtype=dtype)
        return _resample(samples.T, rate * speed, job)

    return read


def spdl_reader(job: Job) -> Read:
    import spdl.io

    read_unchanged = audio_readers.spdl_reader()
    rate = 48000 if job.encoding.suffix == ".opus" else job.encoding.rate
    # soxr is the quicker from 48 kHz, and FFmpeg's resampler from the other rates.
    by_soxr = rate == 48000

    def read(path: str, speed: float) -> np.ndarray:
        if job.stereo:
            return spdl.io.to_numpy(spdl.io.load_audio(path, filter_desc=None)).T
        if by_soxr or rate * speed == job.rate:
            return _resample(read_unchanged(path, 0, 0, None), rate * speed, job)
        filters = f"asetrate={round(rate * speed)},aresample={job.rate}:osf=fltp:ochl=mono:rematrix_maxval=1"
        return spdl.io.to_numpy(spdl.io.load_audio(path, filter_desc=filters))[0]

    return read


def torchcodec_reader(job: Job) -> Read:
    from torchcodec.decoders import AudioDecoder

    def read(path: str, speed: float) -> np.ndarray:
        if job.encoding.channels == 2 and not job.stereo:
            # FFmpeg mixes and resamples in one pass, which is the quicker, but weighs each channel by 0.707.
            mixed = AudioDecoder(path, sample_rate=job.rate, num_channels=1).get_all_samples()
            return mixed.data[0].mul_(0.5**0.5).numpy()
        clip = AudioDecoder(path).get_all_samples()
        return _resample(clip.data.squeeze(0).numpy(), clip.sample_rate * speed, job)

    return read


def _resample(samples: np.ndarray, rate: float, job: Job) -> np.ndarray:
    """A change of speed is a resampling from another rate, so both take one pass."""
    return samples if round(rate) == job.rate else soxr.resample(to_float(samples), round(rate), job.rate)


def to_float(samples: np.ndarray) -> np.ndarray:
    return samples if samples.dtype == np.float32 else samples * unit(samples)


READERS = {"soundfile": soundfile_reader, "SPDL": spdl_reader, "torchcodec": torchcodec_reader}

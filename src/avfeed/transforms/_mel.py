"""Mel spectrograms with librosa's options, and presets for Whisper, HiFi-GAN and Vocos."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_choice, check_count, check_flag, check_number, check_positive
from avfeed._ops import log_mel
from avfeed._ops.mel_filters import librosa_filters
from avfeed._ops.resample import Count
from avfeed._ops.spectrogram import PadMode, SpectrogramSpec
from avfeed.transforms._audio import Floats
from avfeed.transforms._features import MAX_FFT_SIZE, FeatureStep

_WINDOWS: dict[str, Callable[[int], NDArray[Any]]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "boxcar": np.ones,
}
_LOG_SCALES = {"ln": 1.0, "log10": 1 / math.log(10), None: 0.0}  # times the natural logarithm


@dataclass(frozen=True)
class Mel(FeatureStep):
    """Compute a log-mel spectrogram, matching the logarithm of librosa's `melspectrogram`.

    The result is float32 `[frames, n_mels]`, which is the transpose of librosa's. A `[C, N]` waveform becomes
    `[C, frames, n_mels]`. The options that librosa also has use its names and defaults. For the features of a known
    model, use `Mel.whisper()`, `Mel.hifigan()` or `Mel.vocos()`.

    Args:
        n_mels: The number of mel filters.
        sample_rate: The sample rate of the input, in Hz. `None` means the rate of the `Audio` output, or 16 kHz if
            you call the transform directly. An `Audio` at a different rate raises `ValueError`.
        n_fft: The FFT size, from 2 to 65,536. A size with a prime factor above 61 runs in NumPy, which is slower.
        hop_length: The hop between frames, in samples.
        win_length: The window length, in samples, at most `n_fft`. `None` means `n_fft`.
        window: `"hann"`, `"hamming"`, `"blackman"`, `"bartlett"` or `"boxcar"`, all periodic; or a sequence of
            `win_length` weights.
        center: Whether to pad each end of the waveform by `n_fft // 2` samples.
        pad: The number of samples to pad each end by. If given, it overrides `center`.
        pad_mode: How to pad the waveform, as in `np.pad`: `"constant"`, `"reflect"`, `"symmetric"` or `"edge"`.
        power: The exponent of the magnitudes: 1 for a magnitude spectrogram, 2 for a power spectrogram.
        epsilon: A constant that is added to the squared magnitudes.
        fmin: The lower edge of the mel filters, in Hz.
        fmax: The upper edge of the mel filters, in Hz. `None` means the Nyquist frequency.
        htk: Whether to use HTK's mel scale instead of Slaney's.
        norm: `"slaney"` for filters of equal area, or `None` for filters of equal height.
        log: `"ln"`, `"log10"`, `"db"`, or `None` for no logarithm. `"db"` is `10 * log10` of a power, or
            `20 * log10` of a magnitude.
        amin: Values are raised to at least this before the logarithm. The logarithm of `amin` also pads the shorter
            rows of a batch. With `log=None`, the padding is 0.
        top_db: If given, limits the dynamic range: values more than this many dB below the row's maximum are raised
            to that level. It requires a `log`.

    Examples:
        >>> import numpy as np
        >>> mel = avfeed.transforms.Mel(80, n_fft=400, hop_length=160)
        >>> mel(np.zeros(16000, np.float32)).shape
        (101, 80)
    """

    n_mels: int = 128
    _: KW_ONLY
    n_fft: int = 2048
    hop_length: int = 512
    win_length: int | None = None
    window: str | Sequence[float] = "hann"
    center: bool = True
    pad: int | None = None
    pad_mode: PadMode = "constant"
    power: float = 2.0
    epsilon: float = 0.0
    fmin: float = 0.0
    fmax: float | None = None
    htk: bool = False
    norm: Literal["slaney"] | None = "slaney"
    log: Literal["ln", "log10", "db"] | None = "ln"
    amin: float = 1e-10
    top_db: float | None = None

    def __post_init__(self) -> None:
        check_count("n_mels", self.n_mels)
        check_number("n_fft", check_count("n_fft", self.n_fft), 2, MAX_FFT_SIZE)
        check_number("hop_length", check_count("hop_length", self.hop_length), 1, MAX_FFT_SIZE)
        if self.win_length is not None:
            check_number("win_length", check_count("win_length", self.win_length), 1, self.n_fft)
        if self.pad is not None:
            check_number("pad", check_count("pad", self.pad, 0), 0, MAX_FFT_SIZE)
        if not isinstance(self.window, str):
            object.__setattr__(self, "window", tuple(np.asarray(self.window, np.float64).ravel().tolist()))
        self._taper()
        check_flag("center", self.center)
        check_flag("htk", self.htk)
        check_choice("pad_mode", self.pad_mode, get_args(PadMode))
        check_choice("norm", self.norm, ("slaney", None))
        check_choice("log", self.log, ["db", *_LOG_SCALES])
        check_positive("power", self.power)
        check_number("amin", self.amin, 1e-37)
        check_number("epsilon", self.epsilon, 0)
        check_number("fmin", self.fmin, 0)
        for name in "fmax", "top_db":
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        if self.top_db is not None and self.log is None:
            raise ValueError("top_db needs a logarithm, and log is None")

    @staticmethod
    def whisper(n_mels: int = 80, *, pad: bool = False) -> "Mel":
        """Return Whisper's log-mel transform, which takes 16 kHz audio and computes 100 frames per second.

        Args:
            n_mels: The number of mel filters, at most 256. Whisper large-v3 uses 128.
            pad: If true, cut or pad every row to 30 s, which is 3,000 frames. `NAME_lengths` then counts the frames
                that contain audio, and `max_seconds` and `max_tokens` count 30 s per row. If false, `N` samples
                become `ceil(N / 160)` frames.
        """
        check_flag("pad", pad)
        return WhisperMel(n_mels, fixed_length=pad)

    @staticmethod
    def hifigan(n_mels: int = 80, *, fmax: float | None = 8000, **options: Any) -> "Mel":
        """Return HiFi-GAN's mel transform, which by default computes one frame per 256 samples.

        The preset is `n_fft=1024, hop_length=256, pad=(n_fft - hop_length) // 2, pad_mode="reflect", power=1,
        epsilon=1e-9, amin=1e-5`.

        Args:
            n_mels: The number of mel filters.
            fmax: The upper edge of the mel filters, in Hz. BigVGAN uses `None`, the Nyquist frequency.
            **options: Other options of `Mel`, which override the preset.
        """
        own: dict[str, Any] = {"n_fft": 1024, "hop_length": 256, "pad_mode": "reflect", "power": 1.0} | options
        own = {"pad": (own["n_fft"] - own["hop_length"]) // 2, "epsilon": 1e-9, "amin": 1e-5} | own
        return Mel(n_mels, fmax=fmax, **own)

    @staticmethod
    def vocos(n_mels: int = 100, **options: Any) -> "Mel":
        """Return the mel transform of Vocos and F5-TTS, which takes 24 kHz audio.

        The preset is `sample_rate=24000, n_fft=1024, hop_length=256, pad_mode="reflect", power=1, htk=True,
        norm=None, amin=1e-5`.

        Args:
            n_mels: The number of mel filters.
            **options: Other options of `Mel`, which override the preset.
        """
        own: dict[str, Any] = {"n_fft": 1024, "hop_length": 256, "pad_mode": "reflect", "power": 1.0, "htk": True}
        own.update(norm=None, amin=1e-5, sample_rate=24000)
        return Mel(n_mels, **own | options)

    @property
    def _padding(self) -> float:
        return self._spec.silence

    @property
    def _margin(self) -> int:
        return self.n_fft // 2 * self.center if self.pad is None else self.pad

    def _num_frames(self, num_samples: Count) -> Count:
        room = num_samples + 2 * self._margin - self.n_fft
        return ((room >= 0) & (num_samples > 0)) * (room // self.hop_length + 1)

    def _taper(self) -> NDArray[np.float64]:
        size = self.win_length or self.n_fft
        if isinstance(self.window, str):
            check_choice("window", self.window, list(_WINDOWS))
            return np.asarray(_WINDOWS[self.window](size + 1)[:-1], np.float64)
        if len(self.window) != size or not np.isfinite(self.window).all():
            raise ValueError(f"window must be a name, or {size} finite numbers; got {len(self.window)} numbers")
        return np.array(self.window)

    def _make_spec(self) -> SpectrogramSpec:
        rate, window = self._rate, self._taper()
        high = rate / 2 if self.fmax is None else self.fmax
        if not self.fmin < high <= rate / 2:
            raise ValueError(f"fmin and fmax must lie within 0 to {rate / 2:g} Hz, got {self.fmin:g} to {high:g} Hz")
        per_decibel = self.power / 20 * math.log(10)  # of the natural logarithm
        log_scale = 1 / per_decibel if self.log == "db" else _LOG_SCALES[self.log]
        equal_area = self.norm is not None
        return SpectrogramSpec(
            hop=self.hop_length,
            lead=self._margin - (self.n_fft - len(window)) // 2,
            pad_mode=self.pad_mode,
            window=window,
            fft_size=self.n_fft,
            epsilon=self.epsilon,
            power=self.power,
            filters=librosa_filters(
                self.n_mels, self.n_fft, rate, self.fmin, high, htk=self.htk, equal_area=equal_area
            ),
            floor=self.amin,
            log_scale=log_scale,
            range=(self.top_db or 0.0) * per_decibel * log_scale,
        )


@dataclass(frozen=True, kw_only=True)
class WhisperMel(Mel):
    """Whisper's variant. It rescales the logarithm, and pads a clip's end with zeros instead of reflecting it."""

    sample_rate: int | None = log_mel.SAMPLE_RATE
    n_fft: int = log_mel.N_FFT
    hop_length: int = log_mel.HOP
    pad_mode: PadMode = "reflect"
    log: Literal["ln", "log10", "db"] | None = "log10"
    top_db: float | None = 80
    fixed_length: bool = False

    @property
    def _fixed_frames(self) -> int | None:
        return log_mel.NUM_FRAMES if self.fixed_length else None

    def _num_frames(self, num_samples: Count) -> Count:
        frames = -(-num_samples // log_mel.HOP)
        return frames - (frames - log_mel.NUM_FRAMES) * ((frames > log_mel.NUM_FRAMES) & self.fixed_length)

    def _make_spec(self) -> SpectrogramSpec:
        return log_mel.whisper_spec(self.n_mels)

    def _sizes(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        return log_mel.whisper_sizes(lengths)

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        if self.fixed_length:
            arrays = [wave[..., : log_mel.NUM_SAMPLES] for wave in arrays]
        return super()._apply(arrays, keys)

"""A minimal replacement for transformers' `WhisperFeatureExtractor`, with only what SALMONN uses."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.buffers import empty_array
from avfeed._base.errors import require
from avfeed._ops.log_mel import HOP, MAX_MELS, N_FFT, NUM_FRAMES, NUM_SAMPLES, SAMPLE_RATE, write_log_mels
from avfeed._scan.manifests.json_entries import read_document

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

_CONFIG = "preprocessor_config.json"
_FIXED = {
    "sampling_rate": SAMPLE_RATE,
    "n_fft": N_FFT,
    "hop_length": HOP,
    "chunk_length": NUM_SAMPLES // SAMPLE_RATE,
    "padding_value": 0.0,
    "dither": 0.0,
}


@dataclass(frozen=True)
class WhisperFeatures:
    """Called on one clip, gives `{"input_features": float32 [1, feature_size, 3000]}`."""

    feature_size: int
    sampling_rate: ClassVar[int] = SAMPLE_RATE

    def __call__(
        self, raw_speech: ArrayLike, *, sampling_rate: int | None = None, return_tensors: str | None = None
    ) -> dict[str, Any]:
        if sampling_rate not in (None, SAMPLE_RATE):
            raise ValueError(f"Whisper's features need sound at {SAMPLE_RATE} Hz, got {sampling_rate} Hz; resample it")
        if return_tensors not in (None, "np", "pt"):
            raise ValueError(f'return_tensors must be "pt", "np" or None, got {return_tensors!r}')
        wave = np.asarray(raw_speech)
        if wave.ndim != 1:
            raise ValueError(f"expected one clip of one channel, [n], got {list(wave.shape)}")
        rounded = empty_array((min(len(wave), NUM_SAMPLES),), np.float32)
        rounded[:] = wave[:NUM_SAMPLES]
        if not np.isfinite(rounded).all():
            raise ValueError("the clip holds samples that are NaN or infinite")
        mel = self._log_mel(rounded)
        return {"input_features": torch.from_numpy(mel) if return_tensors == "pt" else mel}

    def _log_mel(self, wave: NDArray[Any]) -> NDArray[np.float32]:
        mel = empty_array((1, self.feature_size, NUM_FRAMES), np.float32)
        write_log_mels([wave], mel)
        return mel


def load_features(whisper_path: str) -> WhisperFeatures:
    """Read the settings of a Whisper model, given as a folder or as a name on the Hugging Face Hub."""
    file = _find_config(whisper_path)
    settings = read_document(file)
    if not isinstance(settings, dict):
        raise ValueError(f"{file}: expected a JSON object of settings")
    for name, value in _FIXED.items():
        if settings.get(name, value) != value:
            raise ValueError(f"{file}: {name} is {settings[name]!r}, but only Whisper's own {value} is supported")
    size = settings.get("feature_size", 80)
    if type(size) is not int or not 1 <= size <= MAX_MELS:
        raise ValueError(f"{file}: feature_size must be an integer from 1 to {MAX_MELS}, got {size!r}")
    return WhisperFeatures(size)


def _find_config(whisper_path: str) -> str:
    file = os.path.join(whisper_path, _CONFIG)
    if os.path.isfile(file):
        return file
    if os.path.exists(whisper_path) or os.path.isabs(whisper_path) or whisper_path.startswith("."):
        raise FileNotFoundError(f"{file}: no such file; whisper_path is a Whisper model's folder, or its name")
    try:
        return str(require("huggingface_hub", "tts").hf_hub_download(whisper_path, _CONFIG))
    except (OSError, ValueError) as error:
        raise FileNotFoundError(f"{whisper_path}: no such folder, and no model of that name: {error}") from error

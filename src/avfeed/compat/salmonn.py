"""SALMONN's dataset and its loader utilities, under their own names."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from avfeed._base.buffers import empty_array
from avfeed._base.errors import ManifestError, add_note, require
from avfeed._ops.log_mel import SAMPLE_RATE
from avfeed._ops.waveform import FULL_SCALE
from avfeed._scan.manifests.json_entries import read_document
from avfeed._waves.decoding import read_joined_files
from avfeed.compat._memory import empty_batch, padded_rows, padding_mask
from avfeed.compat._salmonn_features import WhisperFeatures, load_features
from avfeed.compat._salmonn_loading import IterLoader, get_dataloader, rank_and_world_size

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = [
    "IterLoader",
    "SALMONNDataset",
    "apply_to_sample",
    "get_dataloader",
    "move_to_cuda",
    "now",
    "prepare_one_sample",
    "prepare_sample",
    "setup_logger",
]


class SALMONNDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """The entries of an annotation file: Whisper's log-mel, the waveform, and their texts."""

    def __init__(self, ann_path: str | os.PathLike[str], whisper_path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._ann_path = os.fspath(ann_path)
        document = read_document(self._ann_path)
        if not isinstance(document, dict) or not isinstance(document.get("annotation"), list):
            raise ManifestError(f'{self._ann_path}: expected a JSON object with a list of entries under "annotation"')
        self.annotation: list[Any] = document["annotation"]
        self.wav_processor: Callable[..., Any] = load_features(os.fspath(whisper_path))

    def __len__(self) -> int:
        return len(self.annotation)

    def __getitem__(self, index: int) -> dict[str, Any]:
        entry = self.annotation[index]
        if problem := _entry_problem(entry):
            raise ManifestError(f"{self._ann_path}, annotation[{index}]: {problem}")
        processor, extra_paths = self.wav_processor, entry.get("expand_wav") or ()
        samples, rate = read_joined_files(entry["path"], extra_paths, sample_rate=SAMPLE_RATE, keep_pcm=True)
        wave, is_pcm = samples, samples.dtype == np.int16
        if is_pcm:
            wave = np.multiply(samples, 1 / FULL_SCALE, out=empty_array(samples.shape, np.float64))
        if is_pcm and type(processor) is WhisperFeatures:
            spectrogram = torch.from_numpy(processor._log_mel(samples))
        else:
            spectrogram = processor(wave, sampling_rate=rate, return_tensors="pt")["input_features"]
        return {
            "spectrogram": spectrogram[0],
            "raw_wav": wave,
            "text": entry["text"],
            "task": entry.get("task", "asr"),
            "Q": entry.get("Q", ""),
            "id": entry["path"],
        }

    def collater(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Stack the spectrograms, pad the waveforms, and list the rest."""
        mels = [sample["spectrogram"].numpy(force=True) for sample in samples]
        spectrogram = empty_batch((len(mels), *mels[0].shape), mels[0].dtype)
        np.stack(mels, out=spectrogram.numpy())
        waves = [np.asarray(sample["raw_wav"]) for sample in samples]
        lengths = [len(wave) for wave in waves]
        return {
            "spectrogram": spectrogram,
            "raw_wav": padded_rows(waves, max(lengths), waves[0].dtype),
            "padding_mask": padding_mask(lengths, max(lengths)),
            **{name: [sample[name] for sample in samples] for name in ("text", "task", "Q", "id")},
        }


def _entry_problem(entry: Any) -> str | None:
    if not isinstance(entry, Mapping):
        return f"expected an object, got {entry!r:.200}"
    if not isinstance(entry.get("path"), str | os.PathLike):
        return f'"path" must name an audio file, got {entry.get("path")!r:.200}'
    if "text" not in entry:
        return f'the entry for {entry["path"]} has no "text"; it may be ""'
    extra_paths = entry.get("expand_wav")
    if extra_paths is None:
        return None
    if isinstance(extra_paths, list | tuple) and all(isinstance(path, str | os.PathLike) for path in extra_paths):
        return None
    return f'"expand_wav" must be a list of audio files, got {extra_paths!r:.200}'


def prepare_one_sample(
    wav_path: str | os.PathLike[str], wav_processor: Callable[..., Any], cuda_enabled: bool = True
) -> Any:
    """Return one file as a batch for inference. `wav_processor` decides whether its sample rate will do."""
    wave, rate = read_joined_files(os.fspath(wav_path))
    try:
        spectrogram = wav_processor(wave, sampling_rate=rate, return_tensors="pt")["input_features"]
    except ValueError as error:
        add_note(error, f"while preparing {os.fspath(wav_path)}")
        raise
    sample = {
        "spectrogram": spectrogram,
        "raw_wav": torch.from_numpy(wave)[None],
        "padding_mask": torch.zeros(1, len(wave), dtype=torch.bool),
    }
    return prepare_sample(sample, cuda_enabled)


def apply_to_sample(f: Callable[[torch.Tensor], Any], sample: Any) -> Any:
    """Copy nested mappings, lists and tuples, with `f` applied to each tensor. Mappings become plain dicts."""
    if isinstance(sample, torch.Tensor):
        return f(sample)
    if isinstance(sample, Mapping):
        return {key: apply_to_sample(f, value) for key, value in sample.items()}
    if not isinstance(sample, list | tuple):
        return sample
    values = [apply_to_sample(f, value) for value in sample]
    return values if isinstance(sample, list) else getattr(sample, "_make", tuple)(values)


def move_to_cuda(sample: Any) -> Any:
    """Copy a nested batch, with each tensor on the current GPU."""
    return apply_to_sample(lambda tensor: tensor.cuda(), sample)


def prepare_sample(samples: Any, cuda_enabled: bool = True) -> Any:
    """Return the batch on the GPU, or without `cuda_enabled` the very same object."""
    return move_to_cuda(samples) if cuda_enabled else samples


def now() -> str:
    """Return the local time as 12 digits, from the year to the minute."""
    return time.strftime("%Y%m%d%H%M")


def setup_logger() -> None:
    """Log to stderr, unless the root logger has a handler: from INFO on rank 0, and from WARNING elsewhere."""
    level = logging.WARNING if rank_and_world_size()[0] else logging.INFO
    logging.basicConfig(level=level, format="%(asctime)s [%(levelname)s] %(message)s")

"""Drop-in replacements for SALMONN's dataset and loader utilities."""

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
    """The entries of an annotation file, each with Whisper's log-mel spectrogram, the waveform and its text.

    Args:
        ann_path: A JSON file with a list of entries under `"annotation"`. Each entry has `path` and `text`, and may
            have `task`, `Q` and `expand_wav`.
        whisper_path: A folder that holds Whisper's `preprocessor_config.json`, or a model name such as
            `openai/whisper-large-v2`. Only a name needs `huggingface_hub`. No weights are read.
    """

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
        """Stack the spectrograms, pad the waveforms, and collect the other fields into lists.

        Args:
            samples: Items of this dataset.
        """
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
    """Load one audio file as a batch of one, for inference.

    Args:
        wav_path: The audio file. It is not resampled.
        wav_processor: Whisper's feature extractor, which also validates the file's sample rate.
        cuda_enabled: Move the batch to the current GPU.

    Returns:
        A dict with `spectrogram`, `raw_wav` and `padding_mask`.
    """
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
    """Return a copy of a nested batch with a function applied to each tensor.

    Args:
        f: The function.
        sample: A tensor, or nested mappings, lists and tuples. Mappings become plain dicts.
    """
    if isinstance(sample, torch.Tensor):
        return f(sample)
    if isinstance(sample, Mapping):
        return {key: apply_to_sample(f, value) for key, value in sample.items()}
    if not isinstance(sample, list | tuple):
        return sample
    values = [apply_to_sample(f, value) for value in sample]
    return values if isinstance(sample, list) else getattr(sample, "_make", tuple)(values)


def move_to_cuda(sample: Any) -> Any:
    """Return a copy of a nested batch with each tensor on the current GPU.

    Args:
        sample: A tensor, or nested mappings, lists and tuples.
    """
    return apply_to_sample(lambda tensor: tensor.cuda(), sample)


def prepare_sample(samples: Any, cuda_enabled: bool = True) -> Any:
    """Move a batch to the current GPU.

    Args:
        samples: The batch.
        cuda_enabled: If false, the batch is returned unchanged.
    """
    return move_to_cuda(samples) if cuda_enabled else samples


def now() -> str:
    """Return the local time as `YYYYMMDDHHMM`."""
    return time.strftime("%Y%m%d%H%M")


def setup_logger() -> None:
    """Log to stderr, at INFO level on rank 0 and WARNING elsewhere, unless the root logger already has a handler."""
    level = logging.WARNING if rank_and_world_size()[0] else logging.INFO
    logging.basicConfig(level=level, format="%(asctime)s [%(levelname)s] %(message)s")

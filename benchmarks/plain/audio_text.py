"""A plain loader that takes SALMONN's steps."""

import json
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import WhisperFeatureExtractor


class Utterances(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.entries = [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]
        self.extractor = WhisperFeatureExtractor()

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> dict:
        entry = self.entries[index]
        wave, rate = soundfile.read(entry["path"])
        if len(wave) < rate:
            wave = np.pad(wave, (0, rate - len(wave)))
        wave = wave[: 30 * rate]
        mel = self.extractor(wave, sampling_rate=rate, return_tensors="pt")["input_features"][0]
        return {"index": index, "mel": mel, "audio": wave, "text": entry["text"]}


def collate(samples: list[dict]) -> dict:
    audio = pad_sequence([torch.from_numpy(sample["audio"]) for sample in samples], batch_first=True)
    lengths = torch.tensor([len(sample["audio"]) for sample in samples])
    return {
        "index": [sample["index"] for sample in samples],
        "mel": torch.stack([sample["mel"] for sample in samples]),
        "audio": audio,
        "padding_mask": torch.arange(audio.shape[1]) >= lengths[:, None],
        "text": [sample["text"] for sample in samples],
    }

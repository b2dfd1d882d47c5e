"""A plain loader that takes fairseq's steps for wav2vec 2.0 and data2vec."""

from pathlib import Path

import numpy as np
import soundfile
import torch

from benchmarks.plain.speech_batches import Job, count_frames, read_tsv


def draw_masks(frames: int, job: Job) -> torch.Tensor:
    masks = torch.zeros(job.clones, frames)
    centres = torch.randint(frames, (job.clones, int(frames * ((job.prob + job.adjust) / job.length))))
    for offset in range(-(job.length // 2), job.length - job.length // 2):
        masks.scatter_(1, (centres + offset).clamp(0, frames - 1), 1.0)
    wanted = int(frames * job.prob)
    for row in masks:
        count = int(row.sum())
        if count > wanted:
            row[torch.multinomial(row, count - wanted)] = 0
        elif count < wanted:
            row[torch.multinomial(1 - row, wanted - count)] = 1
    return masks


def crop(tensor: torch.Tensor, width: int) -> torch.Tensor:
    start = np.random.randint(tensor.shape[-1] - width + 1)
    return tensor[..., start : start + width]


class Clips(torch.utils.data.Dataset):
    def __init__(self, folder: Path, job: Job) -> None:
        self.paths, self.sizes = read_tsv(folder)
        self.job = job

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict:
        wave = torch.from_numpy(soundfile.read(self.paths[index], dtype="float32")[0])
        if self.job.normalize:
            wave = torch.nn.functional.layer_norm(wave, wave.shape)
        sample = {"index": index, "audio": wave}
        if self.job.clones:
            sample["time_mask"] = draw_masks(count_frames(len(wave)), self.job)
        return sample

    def collate(self, samples: list[dict]) -> dict:
        width = min(self.job.max_samples, *(len(sample["audio"]) for sample in samples))
        audio = torch.zeros(len(samples), width)
        for row, sample in zip(audio, samples, strict=True):
            row.copy_(crop(sample["audio"], width))
        batch = {"index": torch.tensor([sample["index"] for sample in samples]), "audio": audio}
        if self.job.clones:
            batch["time_mask"] = torch.cat([crop(sample["time_mask"], count_frames(width)) for sample in samples])
        return batch

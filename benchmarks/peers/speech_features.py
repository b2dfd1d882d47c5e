"""Features as quick as torch makes them, a clip at a time, and padded batches of them or of samples."""

import numpy as np
import torch

from benchmarks.peers.audio_readers import unit
from benchmarks.plain.speech_steps import PADDING, Job, fbank_tables, mel_tables


class Fbank:
    """Quicker than `torch.stft`, which cannot take out each frame's mean."""

    def __init__(self) -> None:
        window, self.filters = (torch.from_numpy(table).float() for table in fbank_tables())
        self.window = torch.nn.functional.pad(window, (0, 112))

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        count = (len(wave) + 80) // 160
        padded = torch.from_numpy(np.concatenate([wave[120::-1], wave, wave[:-400:-1]]))
        # The window starts at 0, so the whole clip can be emphasised at once. That leaves 3% of a frame's mean.
        emphasised = torch.sub(padded[1:], padded[:-1], alpha=0.97)
        sums = padded[1 : 1 + 160 * count + 240].view(-1, 80).sum(1).unfold(0, 5, 2).sum(1, keepdim=True)
        frames = torch.sub(emphasised.unfold(0, 512, 160)[:count], sums, alpha=0.03 / 400).mul_(self.window)
        squares = torch.view_as_real(torch.fft.rfft(frames)).square_()
        return ((squares[..., 0] + squares[..., 1]) @ self.filters).clamp_(min=2**-23).log_().numpy()


class Mel:
    def __init__(self) -> None:
        self.window, self.filters = (torch.from_numpy(table).float() for table in mel_tables())

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        spectra = torch.stft(torch.from_numpy(wave), 1024, 256, window=self.window, return_complex=True).T
        magnitudes = torch.from_numpy(np.abs(spectra.numpy()))  # torch's own takes several times as long
        return (magnitudes @ self.filters).clamp_(min=1e-5).log_().numpy()


FEATURES = {"fbank": Fbank, "mel": Mel}


def collate(rows: list[np.ndarray], job: Job) -> dict:
    """Pad rows on their time axis. Samples become float32 on the way."""
    axis = 0 if job.features else -1
    lengths = [row.shape[axis] for row in rows]
    values = np.empty((len(rows), *rows[np.argmax(lengths)].shape), np.float32)
    for place, row, length in zip(values, rows, lengths, strict=True):
        if job.features:
            place[:length], place[length:] = row, PADDING[job.features]
        else:
            # A channel at a time, or NumPy's inner loop would run over the two interleaved samples.
            for source, target in zip(np.atleast_2d(row), np.atleast_2d(place), strict=True):
                np.multiply(source, unit(source), out=target[:length])
            place[..., length:] = 0
    return {"values": values, "values_lengths": lengths}

"""SALMONN batches on a peer's decoder and lhotse's Whisper log-mel, which is spared the padding."""

from collections.abc import Iterator

import numpy as np
import torch
from lhotse.features.whisper_fbank import log_mel_spectrogram
from transformers.audio_utils import mel_filter_bank

from benchmarks.harness import Run, on_threads
from benchmarks.peers.audio_readers import RATE, Read, unit
from benchmarks.plain.speech_batches import read_tsv


class Batches:
    def __init__(self, run: Run, batch_size: int, read: Read) -> None:
        self.run, self.batch_size, self.read = run, batch_size, read
        self.paths, self.sizes = read_tsv(run.data)
        self.rng = np.random.default_rng(0)
        # lhotse's `WhisperFbank` is this function with these arguments, but needs librosa to make the filters.
        filters = mel_filter_bank(201, 80, 0, RATE / 2, RATE, norm="slaney", mel_scale="slaney")
        self.filters, self.window = torch.from_numpy(filters.T.copy()).float(), torch.hann_window(400)

    def __iter__(self) -> Iterator[dict]:
        order, size = self.rng.permutation(len(self.paths)).tolist(), self.batch_size
        return on_threads(self.make, (order[at : at + size] for at in range(0, len(order), size)), self.run)

    def make(self, indices: list[int]) -> dict:
        sizes = [min(self.sizes[index], 30 * RATE) for index in indices]
        audio = np.empty((len(indices), max(RATE, *sizes)), np.float32)
        padding = np.empty(audio.shape, bool)
        mels = np.empty((len(indices), 80, 3000), np.float32)
        for row, (index, size) in enumerate(zip(indices, sizes, strict=True)):
            samples = self.read(self.paths[index], self.sizes[index], 0, size)
            np.multiply(samples, unit(samples), out=audio[row, :size])
            audio[row, size:] = 0
            padding[row, : max(size, RATE)], padding[row, max(size, RATE) :] = False, True
            # Enough zeros that the last frame holds nothing else, and so has the value of all later ones.
            wave = np.zeros(min((size // 160 + 5) * 160, 30 * RATE), np.float32)
            wave[:size] = audio[row, :size]
            mel = log_mel_spectrogram(wave, self.filters, window=self.window).numpy().T
            mels[row, :, : mel.shape[1]] = mel
            mels[row, :, mel.shape[1] :] = mel[0, -1]
        return {"index": indices, "mel": mels, "audio": audio, "padding_mask": padding}

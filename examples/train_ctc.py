"""Train a tiny CTC model on BPE tokens, from fbank with speed perturbation, reverb, noise and SpecAugment."""

import argparse
from itertools import islice

import torch
from tokenizers import SentencePieceBPETokenizer
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Audio, Text

BINS, WIDTH, STRIDE, BLANK = 80, 64, 4, 0


class Model(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.norm, self.subsample = nn.LayerNorm(BINS), nn.Conv1d(BINS, WIDTH, STRIDE, STRIDE)
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, fbank, lengths):
        """Map [B, frames, bins] to log probabilities [frames / STRIDE, B, vocabulary] and their lengths."""
        x, lengths = self.subsample(self.norm(fbank).mT).mT, lengths // STRIDE
        padding = torch.arange(x.shape[1], device=x.device) >= lengths[:, None]
        return self.head(self.encoder(x, src_key_padding_mask=padding)).log_softmax(2).transpose(0, 1), lengths


def train(source, rirs, noises, steps, device):
    catalog = avfeed.scan(source)
    bpe = SentencePieceBPETokenizer()
    texts = catalog.table["text"].drop_null().to_pylist()
    bpe.train_from_iterator(texts, vocab_size=500, special_tokens=["<blank>", "<unk>"], show_progress=False)
    recipe = avfeed.Sample(
        fbank=Audio(16000, T.Speed(), T.Reverb(rirs, p=0.5), T.Noise(noises, p=0.5), T.Fbank(BINS), T.SpecAugment()),
        tokens=Text(lambda text: bpe.encode(text).ids),
    )
    torch.manual_seed(0)
    model = Model(bpe.get_vocab_size()).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    with avfeed.Loader(catalog, recipe, max_seconds=40, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            scores, lengths = model(batch["fbank"][valid], batch["fbank_lengths"][valid])
            tokens, token_lengths = batch["tokens"][valid], batch["tokens_lengths"][valid]
            loss = nn.functional.ctc_loss(scores, tokens, lengths, token_lengths, BLANK, zero_infinity=True)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="speech with text: a corpus such as LibriSpeech, a manifest or a pack")
    parser.add_argument("--rirs", required=True, help="room impulse responses: a folder or manifest")
    parser.add_argument("--noises", required=True, help="noises: a folder or manifest")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

"""Train a tiny VALL-E first stage: read the phones, then predict the first codebook frame by frame."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed.recipes import CodecTTS

CODES = 1024  # the size of an EnCodec codebook
START = END = CODES  # one extra id, which starts the input and ends the target
IGNORED = -100


class Speaker(nn.Module):
    def __init__(self, symbols, width=32):
        super().__init__()
        self.phone = nn.Embedding(symbols, width)
        self.code = nn.Embedding(CODES + 1, width)
        self.place = nn.Embedding(2048, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, CODES + 1)

    def forward(self, phones, phone_lengths, codes):
        """Return logits [B, T + 1, CODES + 1] that predict each of the codes [B, T], and then END."""
        parts = self.phone(phones), self.code(nn.functional.pad(codes, (1, 0), value=START))
        x = torch.cat([part + self.place.weight[: part.shape[1]] for part in parts], 1)
        at, prefix = torch.arange(x.shape[1], device=x.device), phones.shape[1]
        unseen = (at > at[:, None]) & (at >= prefix)  # each position sees all phones, but no later codes
        padding = (at >= phone_lengths[:, None]) & (at < prefix)
        return self.head(self.layer(x, unseen, padding)[:, prefix:])


def train(source, steps, device):
    torch.manual_seed(0)
    catalog = avfeed.scan(source)
    model = Speaker(len(CodecTTS.symbols(catalog))).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    with avfeed.Loader(catalog, CodecTTS(), max_tokens=1100, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            codes, lengths = batch["tokens"][valid, :, 0], batch["token_lengths"][valid, None]
            logits = model(batch["phones"][valid], batch["phone_lengths"][valid], codes)
            at = torch.arange(logits.shape[1], device=device)
            target = nn.functional.pad(codes, (0, 1)).masked_fill(at == lengths, END).masked_fill(at > lengths, IGNORED)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), target.flatten(), ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a folder that `avfeed tokenize` or Amphion wrote, or a pack of one")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

"""Train a tiny Whisper to transcribe speech, using the UTF-8 bytes of the text as tokens."""

import argparse
from itertools import islice

import numpy as np
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

import avfeed
from avfeed.recipes import AudioText

START, END, IGNORED = 256, 257, -100
CONFIG = WhisperConfig(
    d_model=32,
    encoder_layers=1,
    decoder_layers=1,
    encoder_attention_heads=1,
    decoder_attention_heads=1,
    encoder_ffn_dim=64,
    decoder_ffn_dim=64,
    vocab_size=258,
    decoder_start_token_id=START,
    bos_token_id=START,
    eos_token_id=END,
    pad_token_id=END,
    begin_suppress_tokens=None,
)


def add_labels(batch, rng):
    """Tokenize the texts. This runs on a worker, so the training step does not wait for it."""
    rows = [[*text.encode(), END][: CONFIG.max_target_positions] for text in batch["text"]]
    labels = np.full((len(rows), max(map(len, rows))), IGNORED, np.int64)
    for line, row in zip(labels, rows, strict=True):
        line[: len(row)] = row
    return {**batch, "labels": labels}


def train(source, steps, device):
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(CONFIG).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    with avfeed.Loader(source, AudioText(num_mels=80), batch_size=2, transform=add_labels, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            loss = model(input_features=batch["mel"][valid], labels=batch["labels"][valid]).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a manifest with `path` and `text`, or a pack of one")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

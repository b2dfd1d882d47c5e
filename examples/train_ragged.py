"""Train a tiny CTC model without padding: a ragged batch becomes one sequence, and `cu_seqlens` marks its clips."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed.outputs import Audio, Text

HOP, WIDTH, HEADS, BLANK = 320, 32, 2, 256


def concatenate(rows):
    """Concatenate tensors [length, ...]. Also return `cu_seqlens` and `max_seqlen` for variable-length attention."""
    lengths = [len(row) for row in rows]
    cu_seqlens = torch.tensor([0, *lengths], device=rows[0].device).cumsum(0, dtype=torch.int32)
    return torch.cat(rows), cu_seqlens, max(lengths)


def attend(query, key, value, cu_seqlens, max_seqlen):
    """Attention within each clip, on [total, heads, width]. With FlashAttention installed, this is

    `flash_attn_varlen_func(query, key, value, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)`.
    """
    clips = zip(*(x.transpose(0, 1).split(cu_seqlens.diff().tolist(), 1) for x in (query, key, value)), strict=True)
    return torch.cat([nn.functional.scaled_dot_product_attention(*clip) for clip in clips], 1).transpose(0, 1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Linear(HOP, WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, BLANK + 1)

    def forward(self, frames, cu_seqlens, max_seqlen):
        x = self.embed(frames)
        query, key, value = self.project(x).unflatten(1, (3, HEADS, -1)).unbind(1)
        return self.head(x + attend(query, key, value, cu_seqlens, max_seqlen).flatten(1)).log_softmax(1)


def train(source, steps, device):
    torch.manual_seed(0)
    model = Model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    recipe = avfeed.Sample(audio=Audio(16000), text=Text(str.encode))
    with avfeed.Loader(source, recipe, max_seconds=20, ragged=True, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            rows = batch["valid"].nonzero()[:, 0].tolist()  # skip filler and replacements for corrupt files
            if not rows:
                continue
            frames, cu_seqlens, max_seqlen = concatenate([batch["audio"][row].unfold(0, HOP, HOP) for row in rows])
            lengths = cu_seqlens.diff().tolist()
            scores = model(frames, cu_seqlens, max_seqlen).split(lengths)
            targets, target_lengths = torch.cat([batch["text"][row] for row in rows]), batch["text_lengths"][rows]
            padded = nn.utils.rnn.pad_sequence(scores)  # only torch's CTC loss needs padding
            loss = nn.functional.ctc_loss(padded, targets, lengths, target_lengths.tolist(), BLANK, zero_infinity=True)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="speech with text: a manifest, a corpus such as LibriSpeech, or a pack")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

"""Train a tiny video LLM. Videos differ in aspect ratio and number of frames, so batches are ragged (lists)."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Column, Video

PATCH, WIDTH, IGNORED = 14, 32, -100
# A token covers one patch in two frames, so the frame count must be even and the sides must be multiples of PATCH.
# A real model might use 100,352 pixels per frame, with sides that are multiples of 28.
RECIPE = avfeed.Sample(
    avfeed.Spread(fps=2, max_frames=32, multiple=2),
    video=Video(T.FitPixels(12 * PATCH**2, multiple=PATCH), T.Normalize(0.5, 0.5), optional=True),
    chat=Column("messages"),
)
MAX_VIDEO_TOKENS = 256  # per batch


def tokenize(chat):
    """Return a chat's UTF-8 bytes, and labels for the assistant's turns only. A real model has its own template."""
    ids, labels = [], []
    for turn in chat:
        role, content = list(f"{turn['role']}: ".encode()), list(f"{turn['content']}\n".encode())
        ids += role + content
        labels += [IGNORED] * len(role) + (content if turn["role"] == "assistant" else [IGNORED] * len(content))
    return torch.tensor(ids), torch.tensor(labels)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.clock = nn.Conv3d(3, WIDTH, (2, PATCH, PATCH), (2, PATCH, PATCH)), nn.Linear(1, WIDTH)
        self.text, self.head = nn.Embedding(256, WIDTH), nn.Linear(WIDTH, 256)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0.0)

    def video_tokens(self, video, times):
        """Embed frames [T, 3, H, W] and their timestamps in seconds as [tokens, WIDTH]."""
        patches = self.patches(video.transpose(0, 1)).flatten(2).permute(1, 2, 0)
        return (patches + self.clock(times[::2, None, None].float())).flatten(0, 1)

    def forward(self, video, times, ids):
        """Return next-byte logits for each of `ids`. The video's tokens come first in the sequence."""
        tokens = torch.cat([self.video_tokens(video, times), self.text(ids)]) if len(video) else self.text(ids)
        causal = nn.Transformer.generate_square_subsequent_mask(len(tokens), device=tokens.device)
        return self.head(self.layer(tokens, causal)[-len(ids) :])


def open_loader(source, device):
    # The budget counts pixels, T x H x W, summed over the rows.
    return avfeed.Loader(source, RECIPE, max_tokens=MAX_VIDEO_TOKENS * 2 * PATCH**2, ragged=True, device=device)


def train(source, steps, device):
    torch.manual_seed(0)
    model = Model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    with open_loader(source, device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            rows = batch["valid"].nonzero()[:, 0].tolist()  # skip filler and replacements for corrupt files
            if not rows:
                continue
            scores, targets = [], []
            for row in rows:
                ids, labels = (part.to(device) for part in tokenize(batch["chat"][row]))
                scores.append(model(batch["video"][row], batch["video_times"][row], ids[:-1]))
                targets.append(labels[1:])
            loss = nn.functional.cross_entropy(torch.cat(scores), torch.cat(targets), ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a manifest with the columns video and messages; a row may have no video")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

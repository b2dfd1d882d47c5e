"""Train a tiny video LLM. Each video keeps its aspect and gives frames by its length, so a batch is ragged."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Column, Video

PATCH, WIDTH, IGNORED = 14, 32, -100
# A token is two frames of a patch, so both are multiples. A real model might take 100,352 pixels in multiples of 28.
RECIPE = avfeed.Sample(
    avfeed.Spread(fps=2, max_frames=32, multiple=2),
    video=Video(T.FitPixels(12 * PATCH**2, multiple=PATCH), T.Normalize(0.5, 0.5), optional=True),
    chat=Column("messages"),
)
MAX_VIDEO_TOKENS = 256  # in a batch


def tokenize(chat):
    """The bytes of a chat, and as labels those of the assistant's turns. A real model has its own template."""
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
        """[tokens, WIDTH] for frames [T, 3, H, W] and their true times in seconds."""
        patches = self.patches(video.transpose(0, 1)).flatten(2).permute(1, 2, 0)
        return (patches + self.clock(times[::2, None, None].float())).flatten(0, 1)

    def forward(self, video, times, ids):
        """The scores of the byte after each of `ids`, which follow the video's tokens."""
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
            rows = batch["valid"].nonzero()[:, 0].tolist()  # not filler, and not the stand-in of a bad file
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

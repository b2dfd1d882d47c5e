"""Train a tiny text-to-video model by flow matching, on videos and images bucketed by length and shape."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Text, Video

WIDTH = 16
# Each item gets the most frames that fit (one for an image) and the shape with the nearest aspect ratio. All items in
# a batch share both. A real model might use [1, 33, 81] frames at 16 fps, and shapes such as (480, 832).
RECIPE = avfeed.Sample(
    avfeed.Window(frames=[1, 9, 17], fps=8),
    video=Video(T.Buckets([(24, 40), (32, 32), (40, 24)]), T.Normalize(0.5, 0.5), layout="CTHW"),
    caption=Text(str.encode, source="caption"),
)
MAX_PIXELS = 64_000  # limits B x T x H x W, so shorter clips come in larger batches


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.time = nn.Embedding(256, WIDTH, padding_idx=0), nn.Linear(1, WIDTH)
        self.first, self.last = nn.Conv3d(3, WIDTH, 3, padding=1), nn.Conv3d(WIDTH, 3, 1)

    def forward(self, noisy, time, caption, caption_lengths):
        condition = self.text(caption).sum(1) / caption_lengths[:, None].clamp(min=1) + self.time(time[:, None])
        return self.last(nn.functional.gelu(self.first(noisy) + condition[..., None, None, None]))


def train(source, steps, device):
    torch.manual_seed(0)
    model = Model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    with avfeed.Loader(source, RECIPE, max_tokens=MAX_PIXELS, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            video = batch["video"][valid]  # [B, 3, T, H, W], with no padding
            noise, time = torch.randn_like(video), torch.rand(len(video), device=device)
            noisy = torch.lerp(noise, video, time[:, None, None, None, None])
            velocity = model(noisy, time, batch["caption"][valid], batch["caption_lengths"][valid])
            loss = nn.functional.mse_loss(velocity, video - noise)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a manifest of videos and images, with the columns path and caption")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

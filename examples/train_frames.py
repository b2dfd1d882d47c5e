"""Train a tiny video model: predict the next frame from the three before it."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed.recipes import Frames


def train(source, steps, device):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3 * 3, 32, 4, 2, 1), nn.GELU(), nn.Conv2d(32, 3 * 4, 3, padding=1), nn.PixelShuffle(2)
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    recipe = Frames(num_frames=4, size=64, channels=3, xflip=True, labels=False)
    with avfeed.Loader(source, recipe, batch_size=4, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            video = batch["video"][valid] / 127.5 - 1  # from uint8 [B, T, 3, H, W]
            loss = nn.functional.mse_loss(model(video[:, :-1].flatten(1, 2)), video[:, -1])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="video files or folders of frames: a folder, zip, manifest or pack")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

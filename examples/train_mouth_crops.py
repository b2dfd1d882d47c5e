"""Train a tiny lip-reading model to predict the loudness of speech. Mouths are cropped while decoding."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Audio, Video

FPS, SAMPLE_RATE = 25, 16000
HOP = SAMPLE_RATE // FPS
# A sample is a whole utterance. For `a.mp4`, the file `a.npy` has one (left, top, right, bottom) box per frame.
RECIPE = avfeed.Sample(
    avfeed.Window(fps=FPS),
    video=Video(T.BoxCrop(".npy", 96), T.RandomCrop(88), T.Grayscale(), T.Normalize(0.421, 0.165)),
    audio=Audio(SAMPLE_RATE),
)


def train(source, steps, device):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 8, 8), nn.GELU(), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(8 * 3 * 3, 1)
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    with avfeed.Loader(source, RECIPE, max_seconds=5, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            mouths = batch["video"][valid]  # [B, T, 1, 88, 88]
            loudness = batch["audio"][valid].unfold(1, HOP, HOP).std(2) * 10  # one value per video frame
            # Both are padded, and a video's audio seldom ends exactly with its last frame.
            lengths = torch.minimum(batch["video_lengths"], batch["audio_lengths"] // HOP)[valid]
            rows, frames = (torch.arange(mouths.shape[1], device=device) < lengths[:, None]).nonzero().unbind(1)
            loss = nn.functional.mse_loss(model(mouths[rows, frames])[:, 0], loudness[rows, frames])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="videos with audio, each with its mouth boxes in a .npy file of the same name")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

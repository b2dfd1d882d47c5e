"""Train a tiny lip-sync model: repaint the hidden half of a face from the audio and reference frames."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed.recipes import LipSync


class Inpainter(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.see = nn.Sequential(nn.Conv2d(6, width, 4, 2, 1), nn.GELU(), nn.Conv2d(width, width, 4, 2, 1))
        self.hear = nn.Conv1d(80, width, 5, padding=2)
        self.paint = nn.Sequential(nn.GELU(), nn.Conv2d(width, 3 * 16, 3, padding=1), nn.PixelShuffle(4))

    def forward(self, masked, reference, mel):
        """Frames are [B, T, 3, H, W] and the mel is [B, 1, 80, M]."""
        image = self.see(torch.cat([masked, reference], 2).flatten(0, 1))
        audio = nn.functional.adaptive_avg_pool1d(self.hear(mel[:, 0] / 4), masked.shape[1])  # one per frame
        return self.paint(image + audio.transpose(1, 2).flatten(0, 1)[..., None, None]).reshape(masked.shape)


def train(source, steps, device):
    torch.manual_seed(0)
    model = Inpainter().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    with avfeed.Loader(source, LipSync(size=64, num_frames=5), batch_size=4, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            painted = model(batch["masked_video"][valid], batch["reference"][valid], batch["mel"][valid])
            hidden = (1 - batch["visible"][valid]).expand_as(painted)
            loss = ((painted - batch["video"][valid]).abs() * hidden).sum() / hidden.sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="videos of faces with audio: a folder, manifest or pack")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

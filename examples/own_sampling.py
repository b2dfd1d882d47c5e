"""Predict the last frame of a clip played at a random speed. Shows custom sampling, with packing and previewing."""

import argparse
from itertools import islice

import numpy as np
import torch
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Audio, Video


class RandomPace(avfeed.Sample):
    """Sample frames 1/25, 2/25 or 4/25 s apart from a random start. The audio starts at the same time."""

    def draw(self, item, rng):
        with item.open_video() as video:  # This reads the index, and decodes nothing.
            latest = max(video.duration - self.window.frames / self.window.fps, 0)
        start, pace = rng.uniform(0, latest), rng.choice([1, 2, 4])
        return {"start": start, "times": start + np.arange(self.window.frames) * pace / 25}


# The window is long enough for the fastest pace, so shorter videos are skipped.
recipe = RandomPace(
    avfeed.Window(frames=4, fps=25 / 4),
    video=Video(T.Resize(64), T.RandomCrop(56), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.5)),
    audio=Audio(16000, optional=True),
)


def train(source, steps, device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3 * 3 + 2, 32, 3, padding=1), nn.GELU(), nn.Conv2d(32, 3, 3, padding=1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    with avfeed.Loader(source, recipe, batch_size=4, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            video = batch["video"][valid]  # [B, 4, 3, 56, 56]: sent as uint8, and normalised on the device
            gap, loudness = batch["video_times"][valid].diff()[:, -1].float(), batch["audio"][valid].std(1)
            hints = torch.stack([gap, loudness], 1)[..., None, None].expand(-1, -1, *video.shape[-2:])
            loss = nn.functional.mse_loss(model(torch.cat([video[:, :-1].flatten(1, 2), hints], 1)), video[:, -1])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="videos: a folder, archive, manifest or pack, local or at a URL")
    parser.add_argument(
        "--pack", help="pack into this folder or URL first, such as s3://bucket/pace, and train from it"
    )
    parser.add_argument("--preview", help="write a preview of the first batches to this .html file")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    source = avfeed.pack(arguments.source, arguments.pack, recipe).path if arguments.pack else arguments.source
    if arguments.preview:
        avfeed.preview(source, recipe).save(arguments.preview)
    train(source, arguments.steps, arguments.device)

"""Train a tiny action classifier on random clips, and evaluate it on several windows and crops of each video."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Column, Video

SIZE, NORMALIZE = 32, T.Normalize(0.45, 0.225)  # For Kinetics: 224, and 5 views of 16 frames at stride 4.
TRAINING = avfeed.Sample(
    avfeed.Window(frames=8, stride=2, short="loop"),
    video=Video(T.RandomResizedCrop(SIZE, scale=(0.5, 1.0)), T.RandomHorizontalFlip(), NORMALIZE, layout="CTHW"),
    label=Column("label"),
)
# Two windows, each cropped three times, come from one decoding pass: `video` is [B, 6, 3, T, H, W].
EVALUATION = avfeed.Sample(
    avfeed.Window(frames=8, stride=2, short="loop", views=2),
    video=Video(T.Resize(SIZE), T.ThreeCrop(SIZE), NORMALIZE, layout="CTHW"),
    label=Column("label"),
)


@torch.no_grad()
def evaluate(model, catalog, device):
    """Average the class probabilities over each video's views. Return the number correct and the number of videos."""
    right = count = 0
    with avfeed.Loader(catalog, EVALUATION, batch_size=4, shuffle=False, device=device) as loader:
        for batch in loader:
            views, valid = batch["video"], batch["valid"]  # Skipping filler makes each video count once.
            probabilities = model(views.flatten(0, 1)).softmax(1).unflatten(0, views.shape[:2]).mean(1)
            right += int((probabilities.argmax(1) == batch["label"])[valid].sum())
            count += int(valid.sum())
    return right, count


def train(source, held_out, steps, device):
    torch.manual_seed(0)
    catalog = avfeed.scan(source, labels="folders")
    model = nn.Sequential(
        nn.Conv3d(3, 16, (4, 3, 3), (1, 2, 2)),
        nn.BatchNorm3d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d((5, 1, 1)),
        nn.Flatten(),
        nn.Linear(5 * 16, len(catalog.classes)),
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-2)
    with avfeed.Loader(catalog, TRAINING, batch_size=9, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            loss = nn.functional.cross_entropy(model(batch["video"][valid]), batch["label"][valid])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")
    right, count = evaluate(model.eval(), avfeed.scan(held_out, labels=catalog.classes), device)
    print(f"{right} of {count} held-out videos are classified correctly")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a folder with one subfolder of videos per class")
    parser.add_argument("held_out", help="the evaluation videos, in the same layout")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

"""A toy task that the examples in this folder share: classify whether a speech clip is played backwards."""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn import functional

import avfeed
from avfeed.recipes import Waveform


def parser(description):
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("source", help="a folder of audio files, or a manifest")
    options.add_argument("output", type=Path, help="the folder for checkpoints; a second run resumes from it")
    options.add_argument("--epochs", type=int, default=2)
    options.add_argument("--max-tokens", type=int, default=200_000, help="samples in one rank's batch")
    options.add_argument("--accumulate", type=int, default=2, help="batches in one optimizer step")
    options.add_argument("--save-every", type=int, default=10, help="optimizer steps between checkpoints")
    return options


def reverse_some(batch, rng):
    batch["labels"] = rng.integers(2, size=len(batch["audio"]))
    for audio, length, backwards in zip(batch["audio"], batch["lengths"], batch["labels"], strict=True):
        if backwards:
            audio[:length] = audio[:length][::-1]
    return batch


def loader(args, **options):
    """Call this once the process group exists: the loader takes its rank from it."""
    recipe = Waveform(max_samples=min(args.max_tokens, 48_000), min_samples=400, normalize=True)
    return avfeed.Loader(
        args.source, recipe, max_tokens=args.max_tokens, transform=reverse_some, output="torch", **options
    )


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.filters = torch.nn.Conv1d(1, 16, kernel_size=400, stride=160)
        self.head = torch.nn.Linear(16, 2)

    def forward(self, audio, lengths, labels):
        frames = self.filters(audio[:, None]).relu()
        real = torch.arange(frames.shape[2], device=audio.device) * 160 + 400 <= lengths[:, None, None]
        logits = self.head((frames * real).sum(2) / real.sum(2))
        return {"loss": functional.cross_entropy(logits, labels), "logits": logits}


def optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def summed_loss(model, batch):
    """The loss summed over the valid rows, and their number. For a batch of filler, both are zero."""
    logits = model(batch["audio"], batch["lengths"], batch["labels"])["logits"]
    losses = functional.cross_entropy(logits, batch["labels"], reduction="none")
    return (losses * batch["valid"]).sum(), batch["valid"].sum()


def divide_gradients(model, rows):
    """Divide the gradients by the valid rows of the optimizer step on all ranks. `rows` is this rank's count."""
    ranks = 1
    if dist.is_initialized():
        dist.all_reduce(rows)
        ranks = dist.get_world_size()  # DDP has divided by this
    for parameter in model.parameters():
        parameter.grad *= ranks / rows.clamp(min=1)


@torch.no_grad()
def evaluate(model, args, device):
    """Add up sums and counts, never means: the ranks hold different numbers of rows."""
    model.eval()
    totals = torch.zeros(2, device=device)
    for batch in loader(args, shuffle=False, device=device):
        totals += torch.stack(summed_loss(model, batch))
    if dist.is_initialized():
        dist.all_reduce(totals)
    report(totals[0] / totals[1], totals[1])


def report(loss, items):
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(f"evaluated {int(items)} items: loss {loss:.6f}", flush=True)


def finish():
    """Call this once the model is gone. A DDP model that outlives a gloo group can hang as it is freed."""
    if dist.is_initialized():
        dist.destroy_process_group()


def latest(folders):
    """Return the `step-N` folder with the largest N."""
    return max(folders, key=lambda folder: int(folder.name.rpartition("-")[2]), default=None)

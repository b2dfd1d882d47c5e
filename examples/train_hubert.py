"""Pre-train a tiny HuBERT to predict the k-means labels of masked frames. Labels are cropped with the audio."""

import argparse
from itertools import islice

import numpy as np
import torch
from torch import nn
from transformers import HubertConfig, HubertModel

import avfeed
from avfeed.outputs import Array, Audio

CLUSTERS, SPAN = 500, 10
# The kernels and strides are the real model's, for 50 frames per second. Only the widths and depth are reduced.
CONFIG = HubertConfig(
    conv_dim=[16] * 7,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_conv_pos_embeddings=16,
    layerdrop=0.0,
)
# A window starts on a label boundary, so label k belongs to the model's frame k. Shorter clips are skipped.
RECIPE = avfeed.Sample(avfeed.Window(seconds=1.5), audio=Audio(16000), units=Array(source="km", rate=50))


def labelled(manifest, labels):
    """Scan fairseq's `.tsv`, and add the labels from its `.km` file, which has one line per clip."""
    with open(labels) as lines:
        return avfeed.scan(manifest).with_columns(km=[np.array(line.split(), np.int16) for line in lines])


def draw_mask(rows, frames, device):
    """Return a bool mask [rows, frames] in which 8% of the frames start a masked span."""
    starts = torch.rand(rows, 1, frames + SPAN - 1, device=device) < 0.08
    return nn.functional.max_pool1d(starts.float(), SPAN, 1)[:, 0].bool()


def train(source, labels, steps, device):
    torch.manual_seed(0)
    model, head = HubertModel(CONFIG).to(device), nn.Linear(CONFIG.hidden_size, CLUSTERS).to(device)
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], 5e-3)
    with avfeed.Loader(labelled(source, labels), RECIPE, batch_size=4, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            audio = batch["audio"][valid]
            frames = (audio.shape[1] - 400) // 320 + 1  # the encoder returns one frame fewer than there are labels
            units, mask = batch["units"][valid, :frames].long(), draw_mask(len(audio), frames, device)
            hidden = model(audio, mask_time_indices=mask).last_hidden_state
            loss = nn.functional.cross_entropy(head(hidden[mask]), units[mask])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="fairseq's train.tsv")
    parser.add_argument("labels", help="its train.km, with 50 labels per second")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

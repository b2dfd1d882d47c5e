"""Pre-train a tiny wav2vec 2.0 on raw speech, with the masks that the loader draws."""

import argparse
from itertools import islice

import torch
from transformers import Wav2Vec2Config, Wav2Vec2ForPreTraining

import avfeed
from avfeed.recipes import Masking, Waveform

# The kernels and strides are the real model's, which `Masking` assumes. Only the widths and depth are reduced.
CONFIG = Wav2Vec2Config(
    conv_dim=[16] * 7,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_conv_pos_embeddings=16,
    codevector_dim=32,
    proj_codevector_dim=32,
    num_codevectors_per_group=32,
    num_negatives=20,
    layerdrop=0.0,
)


def draw_negatives(mask, count):
    """For each frame, draw other masked frames of its clip. Return indices [B, frames, count] into the flat batch."""
    rows, frames = mask.shape
    others = mask[:, None, :] & ~torch.eye(frames, dtype=torch.bool, device=mask.device)
    drawn = torch.multinomial(others.flatten(0, 1).float(), count, replacement=True).view(rows, frames, count)
    return drawn + frames * torch.arange(rows, device=mask.device)[:, None, None]


def train(source, steps, device):
    torch.manual_seed(0)
    model = Wav2Vec2ForPreTraining(CONFIG).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    masking = Masking(prob=0.3, length=2)  # easier than the usual masks, so that a tiny model learns in a few steps
    # With pad=False a batch is cropped to its shortest clip, so the model needs no attention mask.
    recipe = Waveform(min_samples=16_000, max_samples=24_000, pad=False, normalize=True, masking=masking)
    with avfeed.Loader(source, recipe, max_tokens=100_000, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            mask = batch["time_mask"][valid, 0]
            negatives = draw_negatives(mask, CONFIG.num_negatives)
            output = model(batch["audio"][valid], mask_time_indices=mask, sampled_negative_indices=negatives)
            loss = output.loss / mask.sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="speech: a folder, manifest or pack")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))

"""Train a tiny vocoder on random segments of speech, each with the HiFi-GAN mel of the same samples."""

import argparse
from itertools import islice

import torch
from torch import nn

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Audio

RATE, SEGMENT = 22050, 8192
# Both outputs share the window, so frame k of `mel` belongs to samples 256 k to 256 (k + 1) of `audio`.
RECIPE = avfeed.Sample(avfeed.Window(seconds=SEGMENT / RATE), audio=Audio(RATE), mel=Audio(RATE, T.Mel.hifigan()))


def generator():
    """Build a model that maps a mel [B, 80, frames] to audio [B, 1, 256 * frames]."""
    layers = [nn.Conv1d(80, 64, 7, padding=3)]
    for width, stride in ((64, 8), (32, 8), (16, 4)):
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(width, width // 2, 2 * stride, stride, stride // 2)]
    return nn.Sequential(*layers, nn.LeakyReLU(0.1), nn.Conv1d(8, 1, 7, padding=3), nn.Tanh())


def log_spectrum(audio, size):
    window = torch.hann_window(size, device=audio.device)
    return torch.stft(audio, size, window=window, return_complex=True).abs().clamp(min=1e-5).log()


def train(source, steps, device):
    torch.manual_seed(0)
    model = generator().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    with avfeed.Loader(source, RECIPE, batch_size=4, device=device) as loader:
        for step, batch in enumerate(islice(loader.forever(), steps)):
            valid = batch["valid"]  # False for filler, and for samples that replace corrupt files
            if not valid.any():
                continue
            generated, real = model(batch["mel"][valid].mT)[:, 0], batch["audio"][valid]
            # A real vocoder adds discriminators to this.
            loss = sum((log_spectrum(generated, n) - log_spectrum(real, n)).abs().mean() for n in (256, 1024))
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

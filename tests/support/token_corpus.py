"""Small corpora in Amphion's layout, and a small EnCodec with random weights."""

import json
from types import SimpleNamespace

import numpy as np

SYMBOLS = [",", "_", "a", "b", "oʊ", "ʃ"]


def write_tokens(folder, count=24, seed=0):
    """Write a corpus, and return each utterance's `(codes, phones)`."""
    rng, entries, written = np.random.default_rng(seed), [], []
    for name in ("acoutic_tokens", "phones"):
        (folder / name).mkdir(parents=True)
    (folder / "symbols.dict").write_text("".join(f"{s} {n}\n" for n, s in enumerate(["<eps>", *SYMBOLS])), "utf-8")
    for number in range(count):
        codes, phones = rng.integers(1024, size=(rng.integers(40, 120), 8)), rng.choice(SYMBOLS, rng.integers(1, 20))
        np.save(folder / f"acoutic_tokens/u#{number}.npy", np.asfortranarray(codes) if number % 3 == 0 else codes)
        (folder / f"phones/u#{number}.phone").write_text(" ".join(phones), "utf-8")
        entry = {"Dataset": folder.name, "Uid": f"u#{number}", "Duration": round((len(codes) - 0.5) / 75, 3)}
        entries.append({**entry, "Text": f"line {number}", "Singer": f"{number % 3:03}"})
        written.append((codes, phones.tolist()))
    (folder / "train.json").write_text(json.dumps(entries))
    return written


def phone_ids(phones, blanks=True):
    """The ids that a corpus of `write_tokens` gives these phones, worked out plainly."""
    ids = [1, *(3 + sorted(["<eps>", *SYMBOLS]).index(phone) for phone in phones), 2]
    return [0, *(each for number in ids for each in (number, 0))] if blanks else ids


def config(folder, **settings):
    """Amphion's `cfg` for the corpus in a folder."""
    preprocess = SimpleNamespace(processed_dir=str(folder.parent), **settings)
    return SimpleNamespace(preprocess=preprocess, dataset=[folder.name])


def save_encodec(folder, seed=0, **changes):
    """Save a narrow EnCodec with the 24 kHz model's rates and codebook size."""
    import torch
    from transformers import EncodecConfig, EncodecModel

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        narrow = {"num_filters": 2, "hidden_size": 8, "num_lstm_layers": 1, "target_bandwidths": [1.5, 6.0]}
        model = EncodecModel(EncodecConfig(**narrow, **changes)).eval()
        with torch.no_grad():
            # Codebooks start as zeros, which would give every frame the code 0. These are drawn from real residuals.
            residual = model.encoder(0.2 * torch.randn(1, model.config.audio_channels, 320 * 1024))
            for layer in model.quantizer.layers:
                layer.codebook.embed.copy_(residual[0].T + 0.5 * residual.std(-1) * torch.randn(1024, 8))
                residual = residual - layer.decode(layer.encode(residual))
    model.save_pretrained(folder)
    return model


def letters(text):
    """A stand-in for a phonemizer: each letter is a phone."""
    return list(text.replace(" ", "_"))

"""Write a small synthetic corpus for each example into a new folder."""

import argparse
import json
from pathlib import Path

import numpy as np
import soundfile

from avfeed._prepare import synthetic  # private: the demo's media, not for use in your own code


def write_tokens(folder, texts):
    """What `avfeed tokenize` writes, with no model: each letter is a phone, and holds its own codes for 6 frames."""
    for name in ("acoutic_tokens", "phones"):
        (folder / name).mkdir(parents=True)
    spelt = [text.replace(" ", "_") for text in texts]
    symbols = sorted(set("".join(spelt)))
    codes = np.random.default_rng(0).integers(1024, size=(len(symbols), 8))
    entries = []
    for number, phones in enumerate(spelt):
        tokens = codes[[symbols.index(phone) for phone in phones]].repeat(6, axis=0)
        np.save(folder / f"acoutic_tokens/{number:03d}.npy", tokens)
        (folder / f"phones/{number:03d}.phone").write_text(" ".join(phones))
        entries.append({"Dataset": folder.name, "Uid": f"{number:03d}", "Duration": len(tokens) / 75})
    (folder / "symbols.dict").write_text("".join(f"{s} {n}\n" for n, s in enumerate(["<eps>", *symbols])))
    (folder / "train.json").write_text(json.dumps(entries))


def write_librispeech(folder, waves, texts):
    """LibriSpeech's layout, with one chapter."""
    (chapter := folder / "19" / "198").mkdir(parents=True)
    lines = []
    for number, (wave, text) in enumerate(zip(waves, texts, strict=True)):
        soundfile.write(chapter / f"19-198-{number:04d}.flac", wave, 16000)
        lines.append(f"19-198-{number:04d} {text.upper()}\n")
    (chapter / "19-198.trans.txt").write_text("".join(lines))


def write_units(path, waves):
    """What fairseq's k-means writes, with no model: a line for each clip, with the loudness of 25 ms every 20 ms."""
    lines = []
    for wave in waves:
        frames = np.lib.stride_tricks.sliding_window_view(wave, 400)[::320]
        units = np.digitize(frames.std(axis=1), np.geomspace(0.004, 0.15, 7))
        lines.append(" ".join(map(str, units)) + "\n")
    path.write_text("".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists; name a new folder")
    synthetic.write_faces(folder / "clips", 8, seconds=2.0, size=64)
    synthetic.write_frame_folders(folder / "frames", 8)
    speech = synthetic.write_speech(folder / "speech", 24, shortest=1.5, longest=3.0)
    rows = [json.loads(line) for line in (speech / "train.jsonl").read_text().splitlines()]
    waves, texts = [soundfile.read(speech / row["path"])[0] for row in rows], [row["text"] for row in rows]
    write_units(speech / "train.km", waves)
    write_librispeech(folder / "librispeech", waves, texts)
    write_tokens(folder / "tokens", texts)
    synthetic.write_rooms(folder / "rirs", 4)
    synthetic.write_noises(folder / "noises", 4)
    print(f"wrote {', '.join(sorted(f'{each.name}/' for each in folder.iterdir()))} in {folder}")

"""Write a small synthetic corpus for each example into a new folder: clips/, frames/, speech/ and tokens/."""

import argparse
import json
from pathlib import Path

import numpy as np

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists; name a new folder")
    synthetic.write_faces(folder / "clips", 8, seconds=2.0, size=64)
    synthetic.write_frame_folders(folder / "frames", 8)
    speech = synthetic.write_speech(folder / "speech", 24, shortest=1.5, longest=3.0)
    lines = (speech / "train.jsonl").read_text().splitlines()
    write_tokens(folder / "tokens", [json.loads(line)["text"] for line in lines])
    print(f"wrote clips/, frames/, speech/ and tokens/ in {folder}")

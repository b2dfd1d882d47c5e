"""Write a small synthetic corpus for each example into a new folder."""

import argparse
import json
from pathlib import Path

import av
import numpy as np
import soundfile
from PIL import Image, ImageDraw

import avfeed
from avfeed._prepare import synthetic  # private: the demo's media, not for use in your own code

ACTIONS = {"grows": (0.1, 0.5), "rests": (0.3, 0.3), "shrinks": (0.5, 0.1)}  # a ball's first and last radius
SHAPES = [(48, 80), (64, 64), (80, 48)]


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


def ball(shape, radius):
    picture = Image.new("RGB", shape[::-1], (20, 30, 60))
    x, y, radius = shape[1] / 2, shape[0] / 2, radius * min(shape)
    ImageDraw.Draw(picture).ellipse([x - radius, y - radius, x + radius, y + radius], (250, 200, 80))
    return picture


def write_video(path, pictures):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=16)
        stream.width, stream.height = pictures[0].size
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def write_actions(folder):
    """Videos of several shapes and lengths in a folder for each class, and manifests of captions and of chats."""
    captions, chats = [], []
    for split, lengths in ("train", (20, 24, 28, 40, 44, 48)), ("val", (26, 42)):
        for action, radii in ACTIONS.items():
            for number, length in enumerate(lengths):
                name, shape = f"{split}/{action}/{number}.mp4", SHAPES[number % 3]
                write_video(folder / name, [ball(shape, radius) for radius in np.linspace(*radii, length)])
                captions.append({"path": name, "caption": f"a ball that {action}"})
                turns = ("user", "What does the ball do?"), ("assistant", f"It {action}.")
                chats.append({"video": name, "messages": [{"role": role, "content": text} for role, text in turns]})
    (folder / "pictures").mkdir()
    for number, radius in enumerate(np.linspace(0.1, 0.5, 12)):
        ball(SHAPES[number % 3], radius).save(folder / f"pictures/{number}.jpg")
        captions.append({"path": f"pictures/{number}.jpg", "caption": "a ball"})
    chats.append({"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}]})
    for name, rows in ("captions", captions), ("chats", chats):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_mouth_boxes(folder):
    """What a face detector writes, with no model: beside each video, a box for each frame around the lips' colour."""
    for path in folder.glob("*.mp4"):
        with avfeed.open_video(path) as video:
            frames, half = video.frames(range(len(video))).transpose(0, 2, 3, 1), video.width / 6
        boxes = []
        for frame in frames:
            distances = np.abs(frame - np.array([175, 60, 70])).sum(2)
            y, x = np.median(np.argwhere(distances <= np.quantile(distances, 0.003)), axis=0)
            boxes.append([x - half, y - half, x + half, y + half])
        np.save(path.with_suffix(".npy"), np.float32(boxes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists; name a new folder")
    synthetic.write_faces(folder / "clips", 8, seconds=2.0, size=64)
    synthetic.write_frame_folders(folder / "frames", 8)
    write_actions(folder / "actions")
    write_mouth_boxes(synthetic.write_faces(folder / "talks", 6, seconds=1.2, size=128))
    speech = synthetic.write_speech(folder / "speech", 24, shortest=1.5, longest=3.0)
    rows = [json.loads(line) for line in (speech / "train.jsonl").read_text().splitlines()]
    waves, texts = [soundfile.read(speech / row["path"])[0] for row in rows], [row["text"] for row in rows]
    write_units(speech / "train.km", waves)
    write_librispeech(folder / "librispeech", waves, texts)
    write_tokens(folder / "tokens", texts)
    synthetic.write_rooms(folder / "rirs", 4)
    synthetic.write_noises(folder / "noises", 4)
    print(f"wrote {', '.join(sorted(f'{each.name}/' for each in folder.iterdir()))} in {folder}")

"""Write small synthetic datasets into a new folder, for the examples and the manual.

Folders that are named after a public dataset only imitate its layout. Nothing is downloaded.
"""

import argparse
import json
import shutil
from pathlib import Path

import av
import numpy as np
import soundfile
from PIL import Image, ImageDraw

import avfeed
from avfeed._prepare import synthetic  # private: the demo's media, not for use in your own code

ACTIONS = {"grows": (0.1, 0.5), "rests": (0.3, 0.3), "shrinks": (0.5, 0.1)}  # a ball's first and last radius
SHAPES = [(48, 80), (64, 64), (80, 48)]
SPEAKERS = {19: 16, 26: 6, 27: 2}  # utterances per speaker, unbalanced on purpose
LANGUAGES = {"en": 16, "de": 6, "cy": 2}  # clips per language


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def write_audio(path, wave, sample_rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, sample_rate)


def write_tokens(folder, texts):
    """Imitate the output of `avfeed tokenize`. Each letter is a phone, which repeats its own codes for 6 frames."""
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
    """Imitate LibriSpeech, with one chapter per speaker."""
    utterances = zip(waves, texts, strict=True)
    for speaker, count in SPEAKERS.items():
        chapter, lines = folder / str(speaker) / "198", []
        for number in range(count):
            wave, text = next(utterances)
            write_audio(chapter / f"{speaker}-198-{number:04d}.flac", wave)
            lines.append(f"{speaker}-198-{number:04d} {text.upper()}")
        write_lines(chapter / f"{speaker}-198.trans.txt", lines)


def write_common_voice(folder, waves, texts):
    """Imitate Common Voice, with a folder of MP3 clips and a `train.tsv` per language."""
    utterances = zip(waves, texts, strict=True)
    for language, count in LANGUAGES.items():
        lines = ["client_id\tpath\tsentence\tlocale"]
        for number in range(count):
            wave, text = next(utterances)
            name = f"common_voice_{language}_{number}.mp3"
            write_audio(folder / language / "clips" / name, wave)
            lines.append(f"speaker{number % 2}\t{name}\t{text}\t{language}")
        write_lines(folder / language / "train.tsv", lines)


def write_ljspeech(folder, texts):
    """Imitate LJ Speech, at 22,050 Hz."""
    for number in range(len(texts)):
        write_audio(folder / f"wavs/LJ001-{number:04d}.wav", synthetic.speech(1.5, 22050, seed=number), 22050)
    write_lines(folder / "metadata.csv", [f"LJ001-{number:04d}|{text}|{text}" for number, text in enumerate(texts)])


def write_noisy_pairs(folder, waves):
    """Write a clean and a noisy file for each waveform, and a manifest that pairs them."""
    rng, lines = np.random.default_rng(0), ["noisy,clean"]
    for number, wave in enumerate(waves):
        write_audio(folder / f"clean/{number:03d}.wav", wave)
        write_audio(folder / f"noisy/{number:03d}.wav", wave + rng.normal(0, 0.02, len(wave)))
        lines.append(f"noisy/{number:03d}.wav,clean/{number:03d}.wav")
    write_lines(folder / "train.csv", lines)


def write_podcasts(folder, waves, texts):
    """Join the waveforms into two long recordings, and list each utterance's times in `segments.csv`."""
    lines = ["path,start,end,text"]
    for episode in range(2):
        name, start = f"episode{episode}.flac", 0
        write_audio(folder / name, np.concatenate(waves[episode::2]))
        for wave, text in zip(waves[episode::2], texts[episode::2], strict=True):
            lines.append(f"{name},{start / 16000},{(start + len(wave)) / 16000},{text}")
            start += len(wave)
    write_lines(folder / "segments.csv", lines)


def write_units(path, waves):
    """Imitate fairseq's k-means labels: one line per clip, with the quantised loudness of 25 ms every 20 ms."""
    lines = []
    for wave in waves:
        frames = np.lib.stride_tricks.sliding_window_view(wave, 400)[::320]
        units = np.digitize(frames.std(axis=1), np.geomspace(0.004, 0.15, 7))
        lines.append(" ".join(map(str, units)) + "\n")
    path.write_text("".join(lines))


def ball(shape, radius):
    image = Image.new("RGB", shape[::-1], (20, 30, 60))
    x, y, radius = shape[1] / 2, shape[0] / 2, radius * min(shape)
    ImageDraw.Draw(image).ellipse([x - radius, y - radius, x + radius, y + radius], (250, 200, 80))
    return image


def write_video(path, images, fps=16):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=fps)
        stream.width, stream.height = images[0].size
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def write_actions(folder):
    """Write videos of several shapes and lengths, with one folder per class. Return their paths."""
    paths = []
    for split, lengths in ("train", (20, 24, 28, 40, 44, 48)), ("val", (26, 42)):
        for action, radii in ACTIONS.items():
            for number, length in enumerate(lengths):
                path, shape = folder / split / action / f"{number}.mp4", SHAPES[number % 3]
                write_video(path, [ball(shape, radius) for radius in np.linspace(*radii, length)])
                paths.append(path)
    return paths


def write_captioned(folder, action_videos):
    """Copy the videos, add some images, and write a manifest of captions and a manifest of chats."""
    for name in "videos", "images":
        (folder / name).mkdir(parents=True)
    captions, chats = [], []
    for number, path in enumerate(action_videos):
        name, action = f"videos/{number}.mp4", path.parent.name
        shutil.copy(path, folder / name)
        captions.append({"path": name, "caption": f"a ball that {action}"})
        turns = ("user", "What does the ball do?"), ("assistant", f"It {action}.")
        chats.append({"video": name, "messages": [{"role": role, "content": text} for role, text in turns]})
    for number, radius in enumerate(np.linspace(0.1, 0.5, 12)):
        ball(SHAPES[number % 3], radius).save(folder / f"images/{number}.jpg")
        captions.append({"path": f"images/{number}.jpg", "caption": "a ball"})
    chats.append({"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}]})
    write_lines(folder / "captions.jsonl", map(json.dumps, captions))
    write_lines(folder / "chats.jsonl", map(json.dumps, chats))


def write_robot_episodes(folder):
    """Write episodes with two cameras at 10 fps, and one action of 7 numbers per frame."""
    (folder / "actions").mkdir(parents=True)
    rng, rows = np.random.default_rng(0), []
    for number, length in enumerate((30, 36, 42, 48)):
        row = {"front": f"front/{number}.mp4", "wrist": f"wrist/{number}.mp4", "actions": f"actions/{number}.npy"}
        radii = np.linspace(0.1, 0.25, length)
        write_video(folder / row["front"], [ball((48, 64), radius) for radius in radii], fps=10)
        write_video(folder / row["wrist"], [ball((48, 48), 2 * radius) for radius in radii], fps=10)
        np.save(folder / row["actions"], rng.normal(size=(length, 7)).astype(np.float32))
        rows.append({**row, "task": "reach the ball"})
    write_lines(folder / "episodes.jsonl", map(json.dumps, rows))


def write_mouth_boxes(folder):
    """Imitate a face detector: next to each video, save one box per frame, centred on the colour of the lips."""
    for path in folder.glob("*.mp4"):
        with avfeed.open_video(path) as video:
            frames, half = video.frames(range(len(video))).transpose(0, 2, 3, 1), video.width / 6
        boxes = []
        for frame in frames:
            distances = np.abs(frame - np.array([175, 60, 70])).sum(2)
            y, x = np.median(np.argwhere(distances <= np.quantile(distances, 0.003)), axis=0)
            boxes.append([x - half, y - half, x + half, y + half])
        np.save(path.with_suffix(".npy"), np.float32(boxes))


def write_all(folder):
    synthetic.write_speech(folder / "speech", 24)
    speech = synthetic.write_speech(folder / "pretraining", 24, shortest=1.5, longest=3.0)
    rows = [json.loads(line) for line in (speech / "train.jsonl").read_text().splitlines()]
    waves, texts = [soundfile.read(speech / row["path"])[0] for row in rows], [row["text"] for row in rows]
    write_units(speech / "train.km", waves)
    write_librispeech(folder / "LibriSpeech/train-clean-100", waves, texts)
    write_common_voice(folder / "common_voice", waves, texts)
    write_ljspeech(folder / "LJSpeech-1.1", texts[:8])
    write_noisy_pairs(folder / "denoising", waves[:8])
    write_podcasts(folder / "podcasts", waves, texts)
    write_tokens(folder / "tokens", texts)
    synthetic.write_rooms(folder / "rirs", 4)
    synthetic.write_noises(folder / "musan", 4)

    synthetic.write_faces(folder / "clips", 8)
    synthetic.write_frame_folders(folder / "frames", 6)
    write_captioned(folder / "captioned", write_actions(folder / "kinetics400"))
    write_robot_episodes(folder / "robot")
    talks = synthetic.write_faces(folder / "talks", 6, seconds=1.2)
    write_mouth_boxes(talks)
    for path, text in zip(sorted(talks.glob("*.mp4")), texts, strict=False):
        path.with_suffix(".txt").write_text(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists; name a new folder")
    write_all(folder)
    print(f"wrote {', '.join(sorted(f'{each.name}/' for each in folder.iterdir()))} in {folder}")

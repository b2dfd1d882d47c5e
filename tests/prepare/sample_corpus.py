"""A small corpus with second media of every kind, and the `Sample`s that read it."""

import json

import av
import numpy as np
import soundfile

import avfeed
from avfeed import Sample, Window
from avfeed import transforms as T
from avfeed._prepare import synthetic
from avfeed.outputs import Array, Audio, Column, Image, Text, Video

ITEMS = 3
SPANS = [{"offset": 0.13, "duration": 0.61}, {"offset": 0.25, "duration": 0.5}, {"offset": 0.45}]


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(-9000, 9000, shape, np.int16)


def write_video(path, seed, *, channels=2, frames=30, seconds=1.4):
    """A face at 25 fps, with PCM audio that outlasts it: decoding AAC gives other samples after a seek."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", rate=25, options={"threads": "1"})
        video.width, video.height = 48, 32
        layout = "stereo" if channels == 2 else "mono"
        audio = container.add_stream("pcm_s16le", rate=8000, layout=layout) if channels else None
        for number in range(frames):
            container.mux(video.encode(av.VideoFrame.from_image(face(number, seed))))
        container.mux(video.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(noise(seed, 1, round(8000 * seconds) * channels), "s16", layout)
            samples.sample_rate, samples.pts = 8000, 0
            container.mux(audio.encode(samples) + audio.encode())


def face(number, seed):
    return synthetic.face(48, number / 25, 0.5, seed).crop((0, 8, 48, 40))


def write_corpus(folder):
    """Manifests `MAIN.jsonl` and `MAIN_spans.jsonl` for each main medium. Row 1 lacks whatever is called "maybe"."""
    rows = []
    for n in range(ITEMS):
        row = {name: f"{name}/{n}{suffix}" for name, suffix in _SUFFIXES.items()}
        for name in row:
            (folder / name).mkdir(parents=True, exist_ok=True)
        write_video(folder / row["movie"], n)
        write_video(folder / row["lips"], 10 + n, channels=n != 1)
        soundfile.write(folder / row["noisy"], noise(n, 9600 + 40 * n), 8000)
        soundfile.write(folder / row["clean"], noise(10 + n, 9600 + 40 * n), 8000)
        soundfile.write(folder / row["stereo"], noise(20 + n, 27000, 2), 22050)
        np.save(folder / row["units"], noise(30 + n, 60 + n, 2))
        face(0, n).save(folder / row["cover"])
        (folder / row["stills"]).mkdir()
        for number in range(30):
            face(number, n).save(folder / row["stills"] / f"{number:02}.jpg")
        if n != 1:
            (folder / f"noisy/{n}.txt").write_text(f"clip {n}, café")
            np.save(folder / f"noisy/{n}.npy", np.asfortranarray(noise(n, 4, 3).astype(">f4")))
        maybe = {f"maybe_{name}": None if n == 1 else row[name] for name in ("clean", "lips", "cover")}
        rows.append({**row, **maybe, "never": None, "text": f"row {n}", "label": n, "listed": list(range(60))})
    for main in "movie", "noisy", "stereo", "units", "cover", "stills":
        listed = [{**row, "path": row[main], "fps": 25} for row in rows]
        write_rows(folder / f"{main}.jsonl", listed)
        write_rows(folder / f"{main}_spans.jsonl", [row | span for row, span in zip(listed, SPANS, strict=True)])
    mixed = [{"path": rows[0]["movie"]}, {"path": rows[1]["stills"], "fps": 25}, {"path": rows[2]["cover"]}]
    write_rows(folder / "mixed.jsonl", [*mixed, {"path": rows[1]["movie"], **SPANS[0]}])
    return folder


_SUFFIXES = {
    "movie": ".mov",
    "lips": ".mov",
    "noisy": ".wav",
    "clean": ".flac",
    "stereo": ".wav",
    "units": ".npy",
    "cover": ".png",
    "stills": "",
}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def epochs(source, recipe, **options):
    """Two epochs, so that each row is drawn twice."""
    options = {"batch_size": 2, "seed": 7, "workers": 0, "on_error": "raise", **options}
    with avfeed.Loader(source, recipe, **options) as loader:
        return [batch for _ in range(2) for batch in loader]


def assert_same(batches, expected):
    assert len(batches) == len(expected)
    for batch, wanted in zip(batches, expected, strict=True):
        assert list(batch) == list(wanted)
        for key, values in wanted.items():
            np.testing.assert_array_equal(batch[key], values, err_msg=key, strict=True)


class Centred(Sample):
    def draw(self, item, rng):
        return {"frames": [item["label"], int(rng.integers(5, 10))], "start": 0.04}


SHORT = Window(seconds=0.2)
UNITS = Array(source="units", rate=50)
# Each recipe, its main medium, and the version of its pack.
SAMPLES = {
    "audio": (Sample(SHORT, audio=Audio(8000), label=Column("label"), listed=Array(source="listed")), "noisy", 1),
    "first-channel": (Sample(SHORT, audio=Audio(22050, channels=0)), "stereo", 1),
    "second-channel": (Sample(SHORT, audio=Audio(22050, channels=1)), "stereo", 2),
    "all-channels": (Sample(SHORT, audio=Audio(22050, channels="all")), "stereo", 2),
    "resampled-whole": (Sample(audio=Audio(16000, channels="all")), "stereo", 2),
    "two-forms": (Sample(SHORT, a=Audio(16000), b=Audio(22050, channels=1), c=Audio(24000)), "stereo", 2),
    "pairs": (Sample(SHORT, noisy=Audio(8000), clean=Audio(8000, source="clean"), units=UNITS), "noisy", 2),
    "two-forms-of-second": (
        Sample(SHORT, noisy=Audio(8000), a=Audio(8000, source="stereo"), b=Audio(22050, source="stereo")),
        "noisy",
        2,
    ),
    "optional": (
        Sample(
            audio=Audio(8000),
            clean=Audio(8000, source="maybe_clean", optional=True),
            lips=Video(source="maybe_lips", optional=True),
            cover=Image(source="maybe_cover", optional=True),
            array=Array(source=".npy", optional=True),
            caption=Text(source=".txt", optional=True),
            never=Audio(8000, source="never", optional=True),
        ),
        "noisy",
        4,
    ),
    "sidecars": (Sample(audio=Audio(8000), ids=Text(str.encode, source=".txt"), x=Array(source=".npy")), "noisy", 2),
    "array": (Sample(array=Array()), "units", 2),
    "array-with-rate": (Sample(SHORT, array=Array(rate=50), clean=Audio(8000, source="clean")), "units", 2),
    "path-unread": (Sample(SHORT, units=UNITS, text=Text()), "movie", 2),
    "columns-only": (Sample(text=Text(), label=Column("label")), "movie", 2),
    "video": (Sample(Window(frames=4, stride=9, short="pad"), video=Video(), audio=Audio(8000)), "movie", 4),
    "video-resized": (Sample(SHORT, video=Video(T.Resize(24), T.RandomHorizontalFlip())), "movie", 4),
    "video-cropped": (Sample(SHORT, video=Video(T.Resize(24), T.RandomCrop(16))), "movie", 4),
    "video-resized-twice": (Sample(SHORT, video=Video(T.Resize(24), T.RandomResizedCrop(16))), "movie", 4),
    "two-framings": (Sample(SHORT, small=Video(T.Resize(8)), large=Video(T.Resize(24))), "movie", 4),
    "soundtracks": (
        Sample(SHORT, video=Video(), left=Audio(8000, channels=0), both=Audio(8000, channels="all")),
        "movie",
        4,
    ),
    "video-and-others": (
        Sample(
            SHORT,
            video=Video(),
            clean=Audio(8000, source="clean"),
            units=UNITS,
            lips=Video(T.Resize(16), source="lips"),
            speech=Audio(8000, source="lips", optional=True),
            stills=Video(source="stills"),
            cover=Image(source="cover"),
        ),
        "movie",
        4,
    ),
    "whole-video-and-others": (Sample(video=Video(), clean=Audio(8000, source="clean"), units=UNITS), "movie", 4),
    "own-draw": (Centred(SHORT, video=Video(), clean=Audio(8000, source="clean")), "movie", 4),
    "frame-folders": (Sample(Window(frames=3), video=Video(T.RandomResizedCrop(16))), "stills", 1),
    "frame-folders-and-audio": (Sample(SHORT, video=Video(), clean=Audio(8000, source="clean")), "stills", 2),
    "pictures-as-video": (Sample(video=Video()), "cover", 1),
    "pictures": (Sample(image=Image(T.RandomCrop(8)), frame=Video(source="maybe_cover", optional=True)), "cover", 2),
}

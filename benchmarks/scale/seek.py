"""A second from the end of an hour of audio, against one from its start: `python -m benchmarks.scale.seek`.

Each read opens the file anew. "first open" has an empty cache, so for MP3 and MP4 it builds the packet index;
"reopen" is a later process's first open, which finds that index on disk. The audio repeats, so both windows must
hold the same samples.
"""

import argparse
import os
import statistics
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soundfile

from avfeed._media.audio import packet_reader
from avfeed._media.audio.files import open_audio, read_audio
from avfeed._prepare.synthetic import speech


def write_samples(path, rate, channels, seconds):
    """Returns the period of the sound, in samples."""
    piece = np.tile(speech(10.0, rate, 0)[:, None], channels)
    with soundfile.SoundFile(path, "w", rate, channels, "PCM_16") as file:
        for _ in range(round(seconds / 10)):
            file.write(piece)
    return len(piece)


def write_packets(path, rate, channels, seconds):
    """Encodes ten seconds and repeats their packets, which takes a fraction of the time of encoding them all."""
    layout = "mono" if channels == 1 else "stereo"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libmp3lame" if path.suffix == ".mp3" else "aac", rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.tile(speech(10.0, rate, 0), (channels, 1)), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        pieces, size = [bytes(packet) for packet in stream.encode(frame)], stream.codec_context.frame_size
        for number in range(seconds * rate // size):
            packet = av.Packet(pieces[number % len(pieces)])
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, rate), True
            packet.pts, packet.dts, packet.duration = number * size, number * size, size
            container.mux(packet)
    return len(pieces) * size


def timed(function, *arguments):
    began = time.process_time()
    result = function(*arguments)
    return 1e3 * (time.process_time() - began), result


def length_of(path):
    with open_audio(path) as reader:
        return reader.num_samples


def measure(path, rate, period, repeats):
    first_open, length = timed(length_of, path)
    packet_reader._indexes.clear()
    reopen, _ = timed(length_of, path)
    starts = 2.0, 2.0 + (length - 3 * rate) // period * period / rate
    costs = [], []
    for _ in range(repeats):
        reads = [timed(read_audio, path, start, start + 1) for start in starts]
        for each, (cost, _) in zip(costs, reads, strict=True):
            each.append(cost)
    early, late = (audio.samples for _, audio in reads)
    if early.shape[1] != rate or not early.any() or not np.array_equal(early, late):
        raise SystemExit(f"{path.name}: the two windows differ")
    return *map(statistics.median, costs), first_open, reopen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=101)
    arguments = parser.parse_args()
    print(f"CPU milliseconds; {arguments.minutes} minutes of audio\n")
    print("| File | Start | End | End / start | First open | Reopen |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AVFEED_CACHE"] = os.path.join(folder, "cache")
        for suffix, rate, channels, write in (
            ("wav", 16000, 1, write_samples),
            ("flac", 16000, 1, write_samples),
            ("flac", 16000, 2, write_samples),
            ("mp3", 44100, 2, write_packets),
            ("mp4", 44100, 2, write_packets),
        ):
            path = Path(folder, f"{channels}.{suffix}")
            period = write(path, rate, channels, 60 * arguments.minutes)
            start, end, first_open, reopen = measure(path, rate, period, arguments.repeats)
            name = f"{suffix.upper()}, {channels} x {rate} Hz"
            print(f"| {name} | {start:.3f} | {end:.3f} | {end / start:.2f} | {first_open:.1f} | {reopen:.1f} |")
            path.unlink()


if __name__ == "__main__":
    main()

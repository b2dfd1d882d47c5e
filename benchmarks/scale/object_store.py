"""Packs read from S3, with a delay added to each request, beside the same packs on the local disk.

    python -m benchmarks.scale.object_store [--media FOLDER] [--work FOLDER] [--delay-ms 30] [--rounds 3]

The server (SeaweedFS's `weed`, on loopback) and the delaying proxy have one core, and the loader with one worker has
another. A round is a whole epoch from its first request, with nothing fetched beforehand and no disk cache. Bytes used
are the distinct bytes that the recipe then read. This needs the `dev` extra.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import avfeed
from avfeed._storage import forget_remote, traffic
from avfeed._storage.remote import RemoteBlob
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, Images, LipSync
from benchmarks.harness.corpora import WORK, Corpora, corpora_for
from benchmarks.workloads import codec_tts, frames, waveform
from tests.support.s3 import running_s3

# For each recipe: its source, the recipe and the batching.
CASES = {
    "LipSync": (lambda corpora: corpora.faces(256), LipSync(), {"batch_size": 4}),
    "Clips": (lambda corpora: corpora.faces(256), Clips(), {"batch_size": 4}),
    "Frames": (frames.write_folders, Frames(), {"batch_size": 4}),
    "Images": (lambda corpora: frames.write_folders(corpora) / "00[0-3]*/*.jpg", Images(), {"batch_size": 32}),
    "Waveform": (
        lambda corpora: corpora.speech(".wav", 2, 17, 12.7) / "train.tsv",
        waveform.recipe(waveform.DATA2VEC),
        {"max_tokens": waveform.DATA2VEC.max_tokens},
    ),
    "AudioText": (lambda corpora: corpora.speech(".wav", 2, 15) / "train.jsonl", AudioText(), {"batch_size": 8}),
    "CodecTTS": (codec_tts.small_corpus, CodecTTS(), {"max_tokens": codec_tts.MAX_TOKENS}),
}


def loader_for(name, source):
    _, recipe, batching = CASES[name]
    return avfeed.Loader(source, recipe, workers=1, on_error="raise", **batching)


def items_a_second(name, source):
    forget_remote()
    with loader_for(name, source) as loader:
        start = time.perf_counter()
        return sum(len(batch["index"]) for batch in loader) / (time.perf_counter() - start)


def checked_traffic(name, folder, url):
    """Hold an epoch from the store against the local one. Give requests an item, and bytes fetched per byte used."""
    spans, read = defaultdict(list), RemoteBlob._read

    def recorded(blob, offset, length):
        spans[blob._url].append((blob._start + offset, blob._start + offset + length))
        return read(blob, offset, length)

    forget_remote()
    with loader_for(name, folder) as near, loader_for(name, url) as far:
        before, items = traffic(), 0
        with mock.patch.object(RemoteBlob, "_read", recorded):
            for wanted, got in zip(near, far, strict=True):
                np.testing.assert_equal(got, wanted)
                items += len(got["index"])
    after, used = traffic(), 0
    for ranges in spans.values():
        reached = 0
        for start, stop in sorted(ranges):
            used, reached = used + max(stop - max(start, reached), 0), max(reached, stop)
    return (after.requests - before.requests) / items, (after.bytes - before.bytes) / used


def measure(name, folder, url, core, rounds):
    os.sched_setaffinity(0, {core})
    requests, excess = checked_traffic(name, folder, url)
    rates = [(items_a_second(name, folder), items_a_second(name, url)) for _ in range(rounds)]
    near, far = map(statistics.median, zip(*rates, strict=True))
    return f"| `{name}` | {near:,.0f} | {far:,.0f} | {far / near:.0%} | {requests:.1f} | {excess:.2f} |"


def pack_for(name: str, corpora: Corpora) -> Path:
    source, recipe, _ = CASES[name]
    return corpora.once(f"pack-{name}", lambda folder: avfeed.pack(source(corpora), folder, recipe))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        parser.error("this needs two cores")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["AVFEED_CACHE"] = cache
        os.environ.pop("AVFEED_REMOTE_CACHE_SIZE", None)
        corpora = corpora_for(arguments.work, arguments.media)
        packs = {name: pack_for(name, corpora) for name in arguments.only}
        os.sched_setaffinity(0, {cores[0]})
        print("| Pack | Local items a second | From S3 | Share | Requests an item | Bytes fetched per byte used |")
        print("|---|---|---|---|---|---|")
        spawn = multiprocessing.get_context("spawn")
        with running_s3() as server, server.client() as s3, ProcessPoolExecutor(1, spawn) as child:
            s3.proxy.delay = arguments.delay_ms / 1000
            for name, folder in packs.items():
                url = s3.put_folder(folder, name)
                print(child.submit(measure, name, folder, url, cores[1], arguments.rounds).result(), flush=True)


if __name__ == "__main__":
    main()

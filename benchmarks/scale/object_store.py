"""Packs read from S3, with a delay added to each request, beside the same packs on the local disk.

    python -m benchmarks.scale.object_store [--media FOLDER] [--work FOLDER] [--delay-ms 30] [--rounds 3]
    python -m benchmarks.scale.object_store --orders [--media FOLDER] [--work FOLDER] [--delay-ms 30]

The server (SeaweedFS's `weed`, on loopback) and the delaying proxy have one core, and the loader with one worker has
another. A round is a whole epoch from its first request, with nothing fetched beforehand and no disk cache. Bytes used
are the distinct bytes that the recipe then read. This needs the `dev` extra.

`--orders` sets a full shuffle beside `shuffle="blocks"`, for an audio pack and a token pack; see `block_order.py`.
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
import psutil

import avfeed
from avfeed._storage import forget_remote, traffic
from avfeed._storage.remote import RemoteBlob
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, Images, LipSync
from benchmarks.harness.corpora import WORK, Corpora, corpora_for
from benchmarks.scale import block_order
from benchmarks.workloads import codec_tts, frames, waveform
from tests.support.s3 import running_s3

LEAST_ITEMS = 800  # in an epoch; a smaller pack is uploaded several times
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


def loader_for(name, copies, **options):
    _, recipe, batching = CASES[name]
    source = avfeed.mix({str(number): copy for number, copy in enumerate(copies)}) if copies[1:] else copies[0]
    return avfeed.Loader(source, recipe, workers=1, on_error="raise", **batching, **options)


def items_a_second(name, copies):
    forget_remote()
    with loader_for(name, copies) as loader:
        start = time.perf_counter()
        return sum(len(batch["index"]) for batch in loader) / (time.perf_counter() - start)


def checked_traffic(name, folder, url):
    """Hold an epoch from the store against the local one. Give requests an item, and bytes fetched per byte used."""
    spans, read = defaultdict(list), RemoteBlob._read

    def recorded(blob, offset, length):
        spans[blob._url].append((blob._start + offset, blob._start + offset + length))
        return read(blob, offset, length)

    forget_remote()
    # Unshuffled, the next epoch repeats this one, so reading ahead into it fetches little that goes unused.
    with loader_for(name, [folder], shuffle=False) as near, loader_for(name, [url], shuffle=False) as far:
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


def one_round(name, folder, urls, server_core):
    """The local rate, the rate from the store, and the percentage of that time for which the server's core worked."""
    near = items_a_second(name, [folder] * len(urls))
    psutil.cpu_percent(percpu=True)
    return near, items_a_second(name, urls), psutil.cpu_percent(percpu=True)[server_core]


def measure(name, folder, urls, cores, rounds):
    os.sched_setaffinity(0, {cores[1]})
    requests, excess = checked_traffic(name, folder, urls[0])
    results = [one_round(name, folder, urls, cores[0]) for _ in range(rounds)]
    near, far, busy = map(statistics.median, zip(*results, strict=True))
    return f"| `{name}` | {near:,.0f} | {far:,.0f} | {far / near:.0%} | {busy:.0f}% | {requests:.1f} | {excess:.2f} |"


def pack_for(name: str, corpora: Corpora) -> Path:
    source, recipe, _ = CASES[name]
    return corpora.once(f"pack-{name}", lambda folder: avfeed.pack(source(corpora), folder, recipe))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--orders", action="store_true", help='compare a full shuffle with shuffle="blocks"')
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
        if arguments.orders:
            audio = pack_for("Waveform", corpora), *CASES["Waveform"][1:]
            tokens = block_order.token_pack(corpora), *CASES["CodecTTS"][1:]
            block_order.compare({"Waveform": audio, "CodecTTS": tokens}, cores, arguments.delay_ms / 1000)
            return
        packs = {name: pack_for(name, corpora) for name in arguments.only}
        os.sched_setaffinity(0, {cores[0]})
        rates = "Local items per second | From S3 | Share | Server's core busy"
        print(f"| Pack | {rates} | Requests per item | Bytes fetched per byte used |\n|{'---|' * 7}")
        spawn = multiprocessing.get_context("spawn")
        with running_s3() as server, server.client() as s3, ProcessPoolExecutor(1, spawn) as child:
            s3.proxy.delay = arguments.delay_ms / 1000
            for name, folder in packs.items():
                copies = -(-LEAST_ITEMS // len(avfeed.scan(folder)))
                urls = [s3.put_folder(folder, f"{name}-{copy}") for copy in range(copies)]
                print(child.submit(measure, name, folder, urls, cores, arguments.rounds).result(), flush=True)


if __name__ == "__main__":
    main()

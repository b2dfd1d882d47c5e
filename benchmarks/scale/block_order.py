"""The tables of `python -m benchmarks.scale.object_store --orders`: a full shuffle beside `shuffle="blocks"`.

Rates are timed from a cold start: for a sixth of an epoch with a full shuffle, and for a whole epoch with blocks. That
includes filling the look-ahead, so three times as many batches are timed next. Then as many as at first are compared
with the local ones. Requests and bytes are counted over those, so that what is fetched ahead cancels out.
Bare reads of 8 MB show roughly what the server can give.
"""

import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

import avfeed
from avfeed._storage import forget_remote, open_blob, traffic
from avfeed.recipes import CodecTTS
from benchmarks.workloads import codec_tts
from tests.support.s3 import running_s3

SECONDS = 5  # of bare reads
PART = 8 << 20
TOKEN_ITEMS = 20_000  # enough for 64 lanes
# Ranks, worker processes and lanes.
SHARINGS = [
    (1, 0, 8),
    (2, 0, 8),
    (3, 0, 8),
    (3, 0, 24),
    (8, 0, 8),
    (64, 0, 8),
    (64, 0, 64),
    (1, 2, 8),
    (8, 2, 8),
    (8, 2, 16),
]


def token_pack(corpora):
    def build(folder):
        with tempfile.TemporaryDirectory() as source:
            codec_tts.write_corpus(Path(source), TOKEN_ITEMS, corpora.num_clips)
            avfeed.pack(source, folder, CodecTTS())

    return corpora.once(f"pack-CodecTTS-{TOKEN_ITEMS}", build)


def upload(s3, folder, name):
    """Upload a pack as SeaweedFS serves it fastest. It would gzip tokens, and unzip megabytes for each small read."""
    for path in folder.iterdir():
        options = {"use_multipart": False, "attributes": {"Content-Type": "image/png"}}
        s3.server.store.put(f"{s3.key}/{name}/{path.name}", path, **options)
    return f"{s3.url}/{name}"


def item_bytes(folder):
    return np.array([int(path.rpartition(":")[2]) for path in avfeed.scan(folder).table["path"].to_pylist()])


def when_settled(counts):
    """The counts, once the requests that were sent ahead have been answered."""
    before = None
    while (now := counts()) != before:
        before = now
        time.sleep(0.5)
    return np.array(now)


def own_traffic():
    return traffic().requests, traffic().bytes


def items_per_second(batches):
    start = time.perf_counter()
    return sum(len(batch["index"]) for batch in batches) / (time.perf_counter() - start)


def server_limit(folder, url):
    """Bytes a second."""
    size, start = (folder / "shard-00000.tar").stat().st_size, time.perf_counter()
    with open_blob(f"{url}/shard-00000.tar") as blob, ThreadPoolExecutor(16) as pool:

        def read(offset):
            return len(blob.read_once(offset, PART)) if time.perf_counter() - start < SECONDS else 0

        return sum(pool.map(read, [*range(0, size - PART, PART)] * 20)) / (time.perf_counter() - start)


def checked_traffic(batches, local, count):
    """Compare the next batches with the local ones. Return their rows, and the requests and bytes meanwhile."""
    before, rows = when_settled(own_traffic), []
    for got in islice(batches, count):
        np.testing.assert_equal(got, next(local))
        rows.append(got["index"])
    return np.concatenate(rows), *(when_settled(own_traffic) - before)


def measure(name, folder, recipe, batching, url, cores):
    os.sched_setaffinity(0, {cores[1]})
    sizes, lines = item_bytes(folder), []
    limit = server_limit(folder, url) / sizes.mean()
    for shuffle in True, "blocks":
        options = {"workers": 1, "on_error": "raise", "shuffle": shuffle, **batching}
        with avfeed.Loader(folder, recipe, **options) as near, avfeed.Loader(url, recipe, **options) as far:
            local = max(items_per_second(near) for _ in range(3))
            forget_remote()
            batches = far.forever()
            # A full shuffle must stay within one epoch, since the next would find small packs in the memory cache.
            steps = len(far) // 6 if shuffle is True else len(far)
            rate = items_per_second(islice(batches, steps))
            psutil.cpu_percent(percpu=True)
            later = items_per_second(islice(batches, 3 * steps))
            busy = " | ".join(f"{share:.0f}%" for share in np.array(psutil.cpu_percent(percpu=True))[cores])
            near.load_state_dict(far.state_dict())
            rows, requests, fetched = checked_traffic(batches, near.forever(), steps)
            rates = f"{local:,.0f} | {rate:,.0f} | {later:,.0f} | {limit:,.0f} | {busy}"
            costs = f"{1000 * requests / len(rows):,.0f} | {fetched / sizes[rows].sum():.2f} | {far.stats.padding:.1%}"
            lines.append(f"| `{name}` | `{shuffle!r}` | {rates} | {costs} |")
    return "\n".join(lines)


def sharing(proxy, folder, recipe, batching, url, world, processes, lanes):
    """The last rank's traffic, counted at the proxy."""
    options = {"rank": world - 1, "world_size": world, "processes": processes, "lanes": lanes, "workers": 1}
    counts, epochs = [], []
    proxy.reset()
    with warnings.catch_warnings(), avfeed.Loader(url, recipe, shuffle="blocks", **options, **batching) as loader:
        warnings.simplefilter("ignore", avfeed.AvfeedWarning)
        for _ in range(2):
            epochs.append(np.concatenate([batch["index"] for batch in loader]))
            counts.append(when_settled(lambda: (len(proxy.log), sum(request.size for request in list(proxy.log)))))
    (requests, fetched), rows = counts[1] - counts[0], epochs[1]
    excess = fetched / item_bytes(folder)[rows].sum()
    return f"| {world} | {processes} | {lanes} | {1000 * requests / len(rows):,.0f} | {excess:.2f} |"


def compare(cases, cores, delay):
    """`cases` has each pack's folder, recipe and batching. The last one is also shared among ranks."""
    os.sched_setaffinity(0, {cores[0]})
    traffic_columns = "Requests per 1,000 items | Bytes fetched per byte used"
    rates = "Local items per second | From S3, at first | Later | Bare reads | Server's core busy | Loader's"
    print(f"| Pack | `shuffle` | {rates} | {traffic_columns} | Padding |")
    print("|" + "---|" * 11)
    spawn = multiprocessing.get_context("spawn")
    with running_s3() as server, server.client() as s3, ProcessPoolExecutor(1, spawn) as child:
        s3.proxy.delay = delay
        for name, case in cases.items():
            url = upload(s3, case[0], name)
            print(child.submit(measure, name, *case, url, cores).result(), flush=True)
        print(f"\n| `{name}`: ranks | Processes | `lanes` | {traffic_columns} |\n|{'---|' * 5}")
        os.sched_setaffinity(0, cores)
        for options in SHARINGS:
            print(sharing(s3.proxy, *case, url, *options), flush=True)

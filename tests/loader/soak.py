"""A long run in which, at seeded steps, the things that a loader relies on fail.

    MALLOC_ARENA_MAX=1 python -m tests.loader.soak video|remote|pack PROCESSES EPOCHS SEED

By default glibc spreads threads over many arenas, which fill slowly, up to a bound, and would pass for a leak.
"""

import gc
import http.server
import os
import random
import shutil
import sys
import tempfile
import threading
import warnings
from contextlib import suppress
from pathlib import Path

import psutil

import avfeed
from avfeed import AvfeedError, Loader
from avfeed._prepare import synthetic
from avfeed._storage import range_cache
from avfeed.recipes import LipSync, Waveform
from tests.support.loading import counted, digest, settle

BAD_ROW = 3


class FlakyHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        fault = None
        with suppress(IndexError):
            fault = self.server.faults.pop()
        data = (self.server.folder / self.path[1:]).read_bytes()
        first, last = map(int, self.headers.get("Range", f"=0-{len(data)}").partition("=")[2].split("-"))
        part = data[first : last + 1]
        self.send_response(503 if fault == "503" else 206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.close_connection = fault == "cut"
        if self.command == "GET":
            self.wfile.write(part[: len(part) // 2] if fault == "cut" else part)

    do_HEAD = do_GET


class FlakyServer(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), FlakyHandler)
        self.folder, self.faults = folder, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Killed workers hang up."""


class Run:
    """One job with its faults. Like a scheduler, it starts the job again from its last state after an error."""

    def __init__(self, build, folder, server):
        self.build, self.folder, self.cache, self.server = build, folder, folder / "cache", server
        self.children, self.overwritten = [], False
        self.loader = build()
        self.batches = self.loader.forever()

    def next(self):
        try:
            return next(self.batches)
        except AvfeedError:
            if not self.overwritten:
                raise
        self.restart(None)
        return next(self.batches)

    def restart(self, batch):
        state = self.loader.state_dict()
        self.loader.close()
        if self.overwritten:
            shutil.copytree(self.folder / "first", self.folder / "live", dirs_exist_ok=True)
        self.loader, self.overwritten = self.build(), False
        self.loader.load_state_dict(state)
        self.batches = self.loader.forever()

    def delete_cache(self, batch):
        shutil.rmtree(self.cache, ignore_errors=True)

    def truncate_cache(self, batch):
        for root, _, names in os.walk(self.cache):
            for name in names:
                with suppress(OSError):
                    os.truncate(f"{root}/{name}", os.path.getsize(f"{root}/{name}") // 3)

    def overwrite_source(self, batch):
        """Copy a catalog or a pack with the same items in another order over the one in use."""
        shutil.copytree(self.folder / "second", self.folder / "live", dirs_exist_ok=True)
        self.overwritten = True

    def kill_worker(self, batch):
        for worker in worker_processes()[:1]:
            worker.kill()

    def fail_requests(self, batch):
        self.server.faults[:] = ["503", "cut"] * 3

    def fork(self, batch):
        """Start a child that holds the batch, and looks at it again when its pipe closes."""
        self.reap()
        before, (read_end, write_end) = digest(batch), os.pipe()
        if not (pid := os.fork()):
            os.close(write_end)
            os.read(read_end, 1)
            os._exit(digest(batch) != before)
        os.close(read_end)
        self.children.append((pid, write_end))

    def reap(self):
        while self.children:
            pid, write_end = self.children.pop()
            os.close(write_end)
            assert os.waitpid(pid, 0)[1] == 0, "a forked child's batch changed"


FAULTS = ["restart", "delete_cache", "truncate_cache", "overwrite_source", "kill_worker", "fail_requests", "fork"]


def worker_processes():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] * ("_loader.worker_process" in str(child.cmdline()))
    return found


def footprint():
    gc.collect()
    me = psutil.Process()
    return me.memory_info().rss, sum(worker.memory_info().rss for worker in worker_processes()), me.num_fds()


def prepare(job, folder, server):
    """Write the job's source, and another of the same items, to `first` and `second`. One item is damaged."""
    media = folder / "media"
    if job == "video":
        synthetic.write_faces(media, 5, size=64)
    else:
        synthetic.write_speech(media, 23, shortest=0.5, longest=3.0)
    files = sorted([*media.glob("*.mp4"), *media.glob("*.wav")])
    url = f"http://127.0.0.1:{server.server_address[1]}/media"
    paths = [f"{url if job == 'remote' else media}/{file.name}" for file in files]
    recipe = LipSync(size=64) if job == "video" else Waveform()
    catalogs = {"first": avfeed.scan(paths), "second": avfeed.scan(paths[::-1])}
    if job != "pack":
        files[BAD_ROW].write_bytes(b"<html>not found</html>" * 9)
    for name, catalog in catalogs.items():
        if job == "pack":
            avfeed.pack(catalog, folder / name, recipe)
        else:
            (folder / name).mkdir()
            catalog.save(folder / name / "train.arrow")
    live = shutil.copytree(folder / "first", folder / "live")
    good = [row for row in range(len(files)) if job == "pack" or row != BAD_ROW]
    return live if job == "pack" else live / "train.arrow", recipe, good


def soak(job, processes, epochs, seed, folder):
    os.environ.update(AVFEED_CACHE=str(folder / "cache"), AVFEED_CACHE_SIZE="200K")
    range_cache.memory.limit = 1 << 19  # less than the corpus, so that every epoch fetches
    server = FlakyServer(folder)
    source, recipe, good = prepare(job, folder, server)
    options = {"batch_size": 2 if job == "video" else 6, "max_failure_share": 1}
    clean = Loader(source, recipe, workers=0, **options)
    expected = [[digest(batch) for batch in clean] for _ in range(epochs)]

    rng = random.Random(seed)
    faults = FAULTS * (epochs // 8)
    schedule = dict(zip(rng.sample(range(epochs * len(clean)), len(faults)), faults, strict=True))
    run = Run(lambda: Loader(source, recipe, workers=2, processes=processes, **options), folder, server)
    footprints = []
    try:
        for epoch in range(epochs):
            seen = []
            for step in range(len(clean)):
                batch = run.next()
                assert digest(batch) == expected[epoch][step], (epoch, step, run.loader.failures)
                seen += counted([batch])
                if step == len(clean) - 1:
                    settle(run.loader)  # so that the footprint does not depend on how far the workers have got
                    with suppress(psutil.Error):
                        footprints.append(footprint())
                if fault := schedule.get(epoch * len(clean) + step):
                    getattr(run, fault)(batch)
            assert sorted(seen) == good
    finally:
        run.loader.close()
        run.reap()

    half = len(footprints) // 2
    for measure, allowed in enumerate([16 << 20, 16 << 20, 64 if job == "remote" else 4]):
        early, late = (max(marks[measure] for marks in part) for part in (footprints[:half], footprints[half:]))
        assert late - early <= allowed
    for name, marks in ("first", footprints[:half]), ("second", footprints[half:]):
        trainer, workers, files = map(max, zip(*marks, strict=True))
        print(f"{name} half: trainer {trainer >> 20} MB, worker processes {workers >> 20} MB, {files} open files")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        soak(sys.argv[1], *map(int, sys.argv[2:]), Path(name))

"""Takes one job through its rounds. avfeed draws each batch, and then each peer reads the same frames."""

import io
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Corpora
from benchmarks.harness.process import ContenderError, Process
from benchmarks.video import checks, footage
from benchmarks.video.jobs import Job
from benchmarks.video.packs import Pack
from benchmarks.video.reads import Read, Row, facts_of

OURS, LATER, PEERS = "avfeed", "avfeed, a later epoch", ("torchcodec", "SPDL", "decord")
# glibc keeps freed memory, which spares the peers page faults. avfeed runs with the defaults.
_PEER_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


@dataclass
class Entrant:
    """A contender in one column, with its process and its figures."""

    column: str
    name: str
    process: Process
    absent: str | None = None  # why it has no figures
    seconds: float = 0.0  # of CPU time in this round
    rounds: list[float] = field(default_factory=list)  # CPU seconds an item
    scans: list[float] = field(default_factory=list)  # the part of that before the first batch is asked for
    memory: int = 0

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except ContenderError as error:
            self.absent = f"failed: {error}"
        except AssertionError as error:
            self.absent = f"failed: wrong values ({error})"


class Race:
    def __init__(
        self, job: Job, corpora: Corpora, pack: Pack | None, scratch: Path, variables: Mapping[str, str]
    ) -> None:
        self._job, self._corpora, self._scratch, self._variables = job, corpora, scratch, variables
        self._pack, self._rng = pack, random.Random(0)
        self._entrants: list[Entrant] = []

    def run(self, rounds: int) -> dict[str, Any]:
        """Measure everything, and return it in a form that JSON can hold."""
        job = self._job
        with ExitStack() as stack:
            for column in job.targets:
                for name in (OURS, *([LATER] if column == "cold" else []), *PEERS):
                    variables = {**self._variables, **(_PEER_VARIABLES if name in PEERS else {})}
                    process = stack.enter_context(closing(Process(variables, "benchmarks.video.lane")))
                    process.send("load", job.name, job.form, name if name in PEERS else None)
                    self._entrants.append(Entrant(column, name, process))
            for entrant in self._entrants:
                with entrant.reporting():
                    if missing := entrant.process.receive():
                        entrant.absent = f"missing: {missing}"
            for number in (None, *range(rounds)):
                self._round(number)
            for entrant in self._present():
                with entrant.reporting():
                    entrant.memory = entrant.process.call("peak_memory")
        columns: dict[str, Any] = {column: {} for column in job.targets}
        for each in self._entrants:
            figures = {"rounds": each.rounds, "scans": each.scans, "memory": each.memory}
            columns[each.column][each.name] = {"absent": each.absent} if each.absent else figures
        corpus = job.corpus(self._corpora, 0)
        return {
            "columns": columns,
            "items": len(job.files_of(corpus)),
            "files": len(list(corpus.glob("0*"))),
            "cache files": sum(path.is_file() for path in self._cache("cold", OURS, 0).rglob("*")),
            "pack": self._pack and {"size": self._pack.size_ratio, "seconds": self._pack.seconds_per_file},
        }

    def _present(self, column: str | None = None) -> list[Entrant]:
        return [each for each in self._entrants if not each.absent and column in (None, each.column)]

    def _cache(self, column: str, name: str, number: int | None) -> Path:
        return self._scratch / f"{self._job.name}-{column}-{name == LATER}-{number}"

    def _round(self, number: int | None) -> None:
        """An epoch over files that no process has seen. Round None is untimed, for imports made on first use."""
        job, corpus = self._job, self._job.corpus(self._corpora, number)
        opening = {}
        for entrant in self._present():
            with entrant.reporting():
                opening[entrant.column, entrant.name] = entrant.seconds = self._open(entrant, corpus, number)
        files = job.files_of(corpus)
        batches = 1 if number is None else -(-len(files) // job.form.batch_size)
        for step in range(batches):
            drawn: list[list[int]] = []
            for column in job.targets:
                own_files = job.files_of(job.corpus(self._corpora, 0)) if column == "pack" else files
                check = number is not None and step in (0, batches - 1)
                self._batch(column, own_files, drawn if number is not None else [], check)
        if number is not None:
            for entrant in self._present():
                entrant.rounds.append(entrant.seconds / len(files))
                entrant.scans.append(opening[entrant.column, entrant.name] / len(files))

    def _open(self, entrant: Entrant, corpus: Path, number: int | None) -> float:
        """Return the CPU time that counts. A pack is opened once, before the rounds, and each round is an epoch."""
        column, later, seconds = entrant.column, entrant.name == LATER, 0.0
        anew = column != "pack" or number is None
        if entrant.name in PEERS:
            if anew:
                entrant.process.call("restart")
            return seconds
        if anew:
            source = self._pack.path if column == "pack" else self._job.source(corpus)
            cache = self._cache(column, entrant.name, number)
            seconds = entrant.process.call("open", source, column == "keyframes", cache)
        entrant.process.call("start_epoch", 0 if number is None else number + 1, later and number is not None)
        return 0.0 if later else seconds

    def _batch(self, column: str, files: list[dict[str, Path]], exact: list[list[int]], check: bool) -> None:
        """One batch from each of a column's contenders. `exact` keeps the frames that all but keyframes give."""
        job, rows, their_rows = self._job, [], []
        entrants = self._present(column)
        self._rng.shuffle(entrants)  # None always follows the same other, but one of avfeed's must draw first.
        leader = next((each for each in entrants if each.name not in PEERS), None)
        for entrant in sorted(entrants, key=lambda each: each is not leader):
            with entrant.reporting():
                if entrant.name not in PEERS:
                    seconds, draws, got = entrant.process.call("ours")
                    rows = their_rows = _rows(job, files, draws)
                    if column == "pack":
                        packed = [{"video": path} for path in self._pack.files]
                        their_rows = _rows(job, packed, draws)
                    for read in (read for row in rows for read in row.values()):
                        checks.check_draw(job, read, column == "keyframes")
                    if column != "keyframes":
                        frames = [read.frames for row in rows for read in row.values()]
                        assert frames == (exact or frames), "other frames than in the first epoch"
                        exact[:] = frames
                elif rows:
                    seconds, got = entrant.process.call("theirs", their_rows)
                else:
                    raise ContenderError("avfeed drew no frames")
                entrant.seconds += seconds
                if check:
                    checks.check_row(job, (their_rows if entrant.name in PEERS else rows)[-1], got)


def _rows(job: Job, files: list[dict[str, Path]], draws: dict[str, np.ndarray]) -> list[Row]:
    rows = []
    for place, index in enumerate(draws["index"]):
        row = {}
        for key, path in files[index].items():
            video = facts_of(path)
            if len(video.times) == job.form.num_frames:  # a pack of just these frames
                row[key] = Read(video, list(range(job.form.num_frames)))
            elif f"{key}_times" in draws:
                row[key] = Read(video, video.numbers(draws[f"{key}_times"][place]))
            else:
                first = int(draws["start_frame"][place]) if key == "video" else _find(path, draws[key][place])
                row[key] = Read(video, list(range(first, first + job.form.num_frames)))
        rows.append(row)
    return rows


def _find(path: Path, thumbnails: np.ndarray) -> int:
    """Where a lip-sync reference starts, which its batch does not say."""
    whole = _thumbnails(path.read_bytes())
    starts = range(len(whole) - len(thumbnails) + 1)
    return min(starts, key=lambda start: np.square(whole[start : start + len(thumbnails)] - thumbnails).sum())


@cache
def _thumbnails(content: bytes) -> np.ndarray:
    """By content, since a corpus holds many copies of each file."""
    pictures = [frame.to_ndarray(format="rgb24")[::16, ::16].copy() for frame in footage.decode(io.BytesIO(content))]
    return np.transpose(pictures, (0, 3, 1, 2)) / 127.5 - 1

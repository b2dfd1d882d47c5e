"""A job's pack, and its videos as loose files for the peers."""

import hashlib
import json
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import avfeed
from benchmarks.harness import Corpora
from benchmarks.harness.measure import size_of
from benchmarks.video.jobs import Job


@dataclass(frozen=True)
class Pack:
    path: Path
    files: list[Path]  # each row's video, copied out of the shards
    size_ratio: float  # to the source
    seconds_per_file: float  # the CPU time of packing


def pack_of(job: Job, corpora: Corpora) -> Pack:
    """The pack of the first round's files. It serves all rounds, and is made again when the code that packs changes."""
    corpus = job.corpus(corpora, 0)

    def build(folder: Path) -> None:
        start = time.process_time()
        avfeed.pack(job.source(corpus), folder / "pack", job.recipe(False))
        (folder / "seconds.json").write_text(json.dumps(time.process_time() - start))
        (folder / "files").mkdir()
        for shard in (folder / "pack").glob("shard-*.tar"):
            with tarfile.open(shard) as archive:
                for member in archive:
                    row, part, suffix = member.name.split(".")
                    if part == "video":
                        (folder / "files" / f"{int(row):04}.{suffix}").write_bytes(archive.extractfile(member).read())

    folder = corpora.once(f"{corpus.name}-pack-{_packing_code()}", build)
    files, seconds = sorted((folder / "files").iterdir()), json.loads((folder / "seconds.json").read_text())
    return Pack(folder / "pack", files, size_of(folder / "pack") / size_of(corpus), seconds / len(files))


def _packing_code() -> str:
    root = Path(avfeed.__file__).parent
    paths = sorted([*root.glob("_pack/**/*.py"), *root.glob("_prepare/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]

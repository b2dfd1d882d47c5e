"""A workload with one contender for each thing that the harness must tell apart."""

import hashlib
import os
import shutil

from benchmarks.harness import Contender, Target, Workload, on_threads, same

CONTENT = bytes(range(256)) * 1024


def hashing(repeats, content=None):
    def batches(run):
        def batch(_):
            data = content or (run.data / "a.bin").read_bytes()
            return {"digest": [[hashlib.sha256(data).digest() for _ in range(repeats)][-1]]}

        return on_threads(batch, range(4), run)

    return batches


def check(run, batch):
    same("digest", list(batch["digest"][0]), list(hashlib.sha256(CONTENT).digest()))


WORKLOADS = [
    Workload(
        name=name,
        title=f"Sums <{name}>",
        corpus=lambda corpora: corpora.once("sums", lambda folder: (folder / "a.bin").write_bytes(CONTENT)),
        check=check,
        seconds=0.05,
        all_cores=name == "sound",
        contenders=contenders,
        targets=targets,
    )
    for name, contenders, targets in [
        (
            "sound",
            [
                Contender("Slow", "plain", hashing(40), all_cores=False),
                Contender("Absent", "peer", hashing(1), imports=("no_such_peer",)),
                Contender("Quick", "avfeed", hashing(1), all_cores=False),
                Contender("Packed", "pack", hashing(1), prepare=lambda run: shutil.copytree(run.data, run.folder)),
                Contender("Bound", "limit", hashing(1), all_cores=True),
            ],
            [Target("Quick", "plain", 1), Target("Slow", "Quick", 1), Target("Quick", "peer", 1)],
        ),
        (
            "faulty",
            [
                Contender("Wrong", "plain", hashing(1, b"something else")),
                Contender("Dying", "peer", lambda run: os._exit(1)),
            ],
            [Target("Wrong", "peer", 1)],
        ),
    ]
]

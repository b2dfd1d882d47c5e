"""Records the cases that have no results yet. Run it on the release, never on the code that they are to judge:

    PYTHONPATH=RELEASE/src python -m tests.released.record

To see whether two source trees give the same bytes on one machine, run this on each and diff the files:

    PYTHONPATH=TREE/src python -m tests.released.record --exact FILE
"""

import argparse
import hashlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np

import avfeed
from tests.released.cases import CASES, FOLDER, Run
from tests.released.fingerprints import differences, fingerprint, sha256

RESULTS = FOLDER / "results"


def read_results(name):
    """A case's pack headers, and its fingerprint for each `(route, device)`."""
    lines = (RESULTS / f"{name}.jsonl").read_text("utf-8").splitlines()
    head, *groups = map(json.loads, lines)
    return head["packs"], {tuple(way): group["batches"] for group in groups for way in group["ways"]}


def write_results(name, run):
    """The first line has the packs. Each other line has a fingerprint, and the ways that give it."""
    groups = []
    for route, device in run.case.ways:
        batches = fingerprint(run.batches(route, device))
        alike = (group for group in groups if not any(differences(batches, group["batches"], route, device)))
        group = next(alike, None)
        if group is None:
            group = {"ways": [], "batches": batches}
            groups.append(group)
        group["ways"].append((route, device))
    head = {"packs": run.headers()}
    lines = [json.dumps(line, separators=(",", ":")) + "\n" for line in [head, *groups]]
    (RESULTS / f"{name}.jsonl").write_text("".join(lines), "utf-8")


def exact_digests(name, run):
    for pack in run.packs():
        for shard in sorted(pack.glob("shard-*")):
            yield f"{name} {pack.name}/{shard.name}", hashlib.sha256(shard.read_bytes()).hexdigest()
    for route, device in run.case.ways:
        for step, batch in enumerate(run.batches(route, device)):
            for key, value in batch.items():
                yield f"{name} {route} {device} {step} {key}", _exact(value)


def _exact(value):
    if isinstance(value, list):
        return json.dumps(value)
    array = np.asarray(value)
    return f"{array.dtype}{list(array.shape)} {sha256(array)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exact", type=Path, metavar="FILE", help="write the SHA-256 of every array and shard here")
    exact = parser.parse_args().exact
    names = [name for name in CASES if exact or not (RESULTS / f"{name}.jsonl").exists()]
    print(f"{len(names)} cases, with {Path(avfeed.__file__).parent}")
    digests = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["AVFEED_CACHE"] = os.path.join(scratch, "cache")
        for name in names:
            run = Run(CASES[name], Path(scratch, name))
            if exact:
                digests.update(exact_digests(name, run))
            else:
                write_results(name, run)
    if exact:
        exact.write_text(json.dumps(digests, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()

"""Opening a zip of a million members, against `zipfile`: `python -m benchmarks.scale.zip_open [--members N]`.

To open is to list the members and read a few. Each figure comes from a fresh process, imports left out. "first" starts
with an empty cache and fills it; "again" finds the member table there.
"""

import argparse
import json
import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib

import numpy as np
import psutil
import pyarrow as pa

from avfeed._storage import list_files, read_bytes


def name_of(number):
    return f"frames/{number // 100:06d}/{number % 100:06d}.jpg"


def write_zip(path, count):
    """A stored zip64 whose members are in no order. Each holds its own name."""
    directory = bytearray()
    with open(path, "wb") as file:
        for number in np.random.default_rng(0).permutation(count).tolist():
            name = name_of(number).encode()
            common = struct.pack("<5H3I2H", 20, 0, 0, 0, 33, zlib.crc32(name), len(name), len(name), len(name), 0)
            directory += b"PK\1\2\x14\3" + common + struct.pack("<10xI", file.tell()) + name
            file.write(b"PK\3\4" + common + name + name)
        start = file.tell()
        file.write(directory)
        file.write(struct.pack("<4sQ2H8x4Q", b"PK\6\6", 44, 45, 45, count, count, len(directory), start))
        file.write(struct.pack("<4s4xQI", b"PK\6\7", start + len(directory), 1))
        file.write(struct.pack("<4s4x2H2I2x", b"PK\5\6", 0xFFFF, 0xFFFF, len(directory), start))


def measure(reader, path, count):
    wanted = [name_of(number) for number in range(0, count, max(1, count // 100))]
    pa.array([0])  # At its first use Arrow imports pandas, if that is installed.
    memory = psutil.Process().memory_info().rss
    began = time.process_time()
    if reader == "zipfile":
        archive = zipfile.ZipFile(path)
        names = archive.namelist()
        contents = [archive.read(name) for name in wanted]
    else:
        names = list_files(path)["name"]
        contents = [read_bytes(f"{path}/{name}") for name in wanted]
    seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    listed = sorted(names) if reader == "zipfile" else names.to_pylist()
    if listed != [name_of(number) for number in range(count)] or contents != [name.encode() for name in wanted]:
        raise SystemExit(f"{reader} read the zip wrongly")
    return seconds, (peak - memory) / 1e6


def in_fresh_process(step, path, count, cache):
    command = [sys.executable, __file__, "--members", str(count), "--step", step, path]
    env = os.environ | {"AVFEED_CACHE": cache}
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=1_000_000)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        step, path = args.step
        print(json.dumps(write_zip(path, args.members) if step == "write" else measure(step, path, args.members)))
        return
    print("| Members | Reader | CPU seconds | Against zipfile | Added MB at the peak |\n|---|---|---|---|---|")
    for count in (args.members // 10, args.members):
        with tempfile.TemporaryDirectory() as folder:
            steps = ("write", "zipfile", "avfeed, first", "avfeed, again")
            results = {step: in_fresh_process(step, f"{folder}/frames.zip", count, f"{folder}/cache") for step in steps}
        for step in steps[1:]:
            seconds, peak = results[step]
            print(f"| {count:,} | {step} | {seconds:.3f} | {results['zipfile'][0] / seconds:.1f}x | {peak:.0f} |")


if __name__ == "__main__":
    main()

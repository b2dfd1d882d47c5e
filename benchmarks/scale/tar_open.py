"""Listing a tar's members, against `tarfile`: `python -m benchmarks.scale.tar_open [--members N]`.

Both read the headers of a local file that is in the page cache. avfeed's cache of member tables is not used. A PAX
tar, which `tarfile` and WebDataset write by default, has a second header for each member with a fractional mtime.
"""

import argparse
import io
import tarfile
import tempfile
import time

from avfeed._storage import open_blob
from avfeed._storage.tar_table import read_tar_table

FORMATS = {"GNU": tarfile.GNU_FORMAT, "PAX": tarfile.PAX_FORMAT}


def write_tar(path, count, tar_format):
    with tarfile.open(path, "w", format=tar_format) as archive:
        for number in range(count):
            member = tarfile.TarInfo(f"frames/{number // 100:06d}/{number % 100:06d}.jpg")
            member.size, member.mtime = 1000, 1_700_000_000.5
            archive.addfile(member, io.BytesIO(bytes(member.size)))


def with_tarfile(path):
    with tarfile.open(path, "r:", ignore_zeros=True) as archive:
        return [member.offset_data for member in archive]


def with_avfeed(path):
    with open_blob(path) as blob:
        return read_tar_table(blob)["start"].to_pylist()


def best_of_three(read, path):
    seconds = []
    for _ in range(3):
        began = time.process_time()
        starts = read(path)
        seconds.append(time.process_time() - began)
    return min(seconds), starts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=100_000)
    count = parser.parse_args().members
    print("| Members | Format | tarfile, CPU seconds | avfeed, CPU seconds | Against tarfile |\n|---|---|---|---|---|")
    for name, tar_format in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/frames.tar"
            write_tar(path, count, tar_format)
            theirs, expected = best_of_three(with_tarfile, path)
            ours, starts = best_of_three(with_avfeed, path)
        if starts != expected:
            raise SystemExit("the two readers disagree")
        print(f"| {count:,} | {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    main()

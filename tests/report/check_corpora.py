"""Small corpora that are damaged in known ways, and a way to read a check's answer."""

import json
import os
from pathlib import Path

import numpy as np
import soundfile

from avfeed._prepare.synthetic import speech

AWKWARD = Path(__file__).parents[1] / "data" / "awkward"

# Python runs this at start-up. A file's name says what befalls the process that opens it, and at which opening.
_TRAP = """
import collections, ctypes, os, resource, sys
opened = collections.Counter()
def trap(event, arguments):
    name = os.path.basename(str(arguments[0])) if event == "open" else ""
    if not name.startswith("trap-"):
        return
    _, what, when = os.path.splitext(name)[0].split("-")
    frames, frame = [], sys._getframe()
    while frame:
        frames.append(os.path.basename(frame.f_code.co_filename))
        frame = frame.f_back
    if when == "decoding" and "decoding.py" not in frames:
        return
    if what == "once":
        try:
            os.mkdir(os.path.join(os.path.dirname(__file__), "sprung"))
        except FileExistsError:
            return
    if what == "hang":
        with open(os.path.join(os.path.dirname(__file__), "hung"), "a") as file:
            print(os.getpid(), file=file)
        ctypes.PyDLL(None).sleep(600)  # with the GIL held
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)
sys.addaudithook(trap)
"""


def set_traps(folder, monkeypatch):
    """From now on a new process crashes or hangs on `trap-<crash|once|hang>-<probing|decoding>.wav`."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_TRAP)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])))
    return folder


def found(report):
    """Each problem's name, with the names of its files."""
    names = {}
    for problem in report.problems:
        names.setdefault(problem.name, []).extend(Path(path).name for path in problem.items["path"].to_pylist())
    return names


def details(report, name):
    return [text for problem in report.problems if problem.name == name for text in problem.items["detail"].to_pylist()]


def row_ids(report):
    return {problem.name: problem.items["row_id"].to_pylist() for problem in report.problems}


def write_wavs(folder, *names, seconds=1.0, rate=16000):
    """Speech that differs from file to file."""
    folder.mkdir(exist_ok=True)
    for name in names:
        soundfile.write(folder / name, speech(seconds, rate, seed=int.from_bytes(name.encode(), "big") % 9973), rate)
    return folder


def write_jsonl(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def cut_off(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def overwrite(path, at, count, seed=0):
    data = bytearray(path.read_bytes())
    data[at : at + count] = np.random.default_rng(seed).bytes(count)
    path.write_bytes(data)


def write_faulty_speech(folder):
    """A folder with something for each stage of a deep check, and what it should find."""
    write_wavs(folder, "a.wav", "b.wav", "cut.wav", "holed.flac")
    (folder / "copy.wav").write_bytes((folder / "a.wav").read_bytes())
    cut_off(folder / "cut.wav")
    overwrite(folder / "holed.flac", 3000, 200)
    soundfile.write(folder / "silent.wav", np.zeros(16000), 16000)
    return {"cut-off": ["cut.wav"], "damaged": ["holed.flac"], "duplicate": ["copy.wav"], "silence": ["silent.wav"]}

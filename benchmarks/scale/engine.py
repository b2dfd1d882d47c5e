"""The engine's cost: the seven recipes against another revision, and a `Sample` against the recipe whose job it does.

    python -m benchmarks.scale.engine [--media FOLDER] [--work FOLDER] [--revision e86bbb7] [--pairs 7] [--only TEXT]

The revision is exported from git and compiled. Each side is a process with one loader that has no workers, and both are
pinned to one core. They take turns at the same batches, and their first batches are compared: against a revision they
must be equal, but for the mels, and otherwise within 1e-6. On a memory-bound job, two processes with the same code
can differ by 30% for as long as they live. So the figure is the median ratio of CPU times over several fresh pairs of
processes.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import islice
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "e86bbb7"
ROUNDS, ROUND_SECONDS, COMPARED_BATCHES = 6, 0.2, 3
MEL_TOLERANCE = 1e-4  # The first release had another FFT.


def recipes():
    """Built on each side from that side's avfeed. Only this revision has `Sample`, so all are lazy."""
    import avfeed
    from avfeed import recipes as R

    def clip_sample():
        T, outputs = avfeed.transforms, avfeed.outputs
        video = outputs.Video(T.Resize(224), T.CenterCrop(224), T.Normalize(0.5, 0.5))
        return avfeed.Sample(avfeed.Window(1, fps=25, start="first"), video=video, audio=outputs.Audio(16000))

    return {
        "LipSync": R.LipSync,
        "Clips": lambda: R.Clips(1, crop="center", random_start=False),
        "Frames": R.Frames,
        "Images": R.Images,
        "data2vec": lambda: R.Waveform(max_samples=320_000, pad=False, normalize=True, masking={"clones": 8}),
        "Waveform": R.Waveform,
        "Waveform crops": lambda: R.Waveform(max_samples=32_000, min_samples=32_000),
        "AudioText": R.AudioText,
        "CodecTTS": R.CodecTTS,
        "Sample of clips": clip_sample,
        "Sample of audio": lambda: avfeed.Sample(audio=avfeed.outputs.Audio(16000)),
        "Sample of crops": lambda: avfeed.Sample(avfeed.Window(2), audio=avfeed.outputs.Audio(16000)),
    }


def serve(recipe, source, batching):
    """One side: send the first batches, and then the CPU time that each requested number of batches takes."""
    import avfeed

    warnings.simplefilter("ignore", avfeed.AvfeedWarning)
    with avfeed.Loader(source, recipes()[recipe](), workers=0, on_error="raise", **batching) as loader:
        answer = list(islice(loader, COMPARED_BATCHES))
        batches = loader.forever()
        for _ in islice(batches, len(loader)):  # An epoch fills the caches.
            pass
        while True:
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            count = pickle.load(sys.stdin.buffer)
            if not count:
                return
            start = time.process_time()
            items = sum(len(batch["index"]) for batch in islice(batches, count))
            answer = time.process_time() - start, items


class Side:
    def __init__(self, tree, *job):
        paths = os.pathsep.join([str(tree / "src"), str(ROOT)])
        command = [sys.executable, "-m", "benchmarks.scale.engine", "--serve"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, **pipes)
        self.first_batches = self.ask(job)
        os.sched_setaffinity(self.process.pid, {max(os.sched_getaffinity(0))})

    def ask(self, message):
        pickle.dump(message, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def close(self):
        self.process.communicate(pickle.dumps(0))


def measure(theirs, ours, tolerance):
    """The CPU seconds an item of both sides, in each round."""
    try:
        for expected, batch in zip(theirs.first_batches, ours.first_batches, strict=True):
            for name in expected.keys() & batch.keys() if tolerance else expected:
                if isinstance(expected[name], list):
                    assert batch[name] == expected[name], name
                else:
                    allowed = MEL_TOLERANCE if name == "mel" else tolerance
                    np.testing.assert_allclose(batch[name], expected[name], atol=allowed, rtol=0, err_msg=name)
        count = max(round(ROUND_SECONDS * 4 / (theirs.ask(4)[0] + ours.ask(4)[0]) * 2), 1)
        costs = []
        for number in range(ROUNDS):
            order = (theirs, ours) if number % 2 else (ours, theirs)
            answers = {side: side.ask(count) for side in order}
            costs.append([seconds / items for seconds, items in (answers[theirs], answers[ours])])
    finally:
        theirs.close()
        ours.close()
    return costs


def compare(title, their_job, our_job, pairs, tolerance):
    costs, ratios = [], []
    for number in range(pairs):
        order = 1 if number % 2 else -1  # Each side starts first in turn.
        sides = [Side(*job) for job in (their_job, our_job)[::order]]
        rounds = measure(*sides[::order], tolerance)
        costs += rounds
        ratios.append(statistics.median(new / old for old, new in rounds))
    low, middle, high = statistics.quantiles(ratios, n=4)
    old, new = (statistics.median(column) * 1e3 for column in zip(*costs, strict=True))
    print(f"| {title} | {old:.3g} | {new:.3g} | {middle:.3f} | {low:.2f} to {high:.2f} |", flush=True)


def export(revision, folder):
    folder.mkdir()
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "setup.py", "build_ext", "--inplace"], cwd=folder, check=True, capture_output=True)
    if not list(folder.glob("src/avfeed/_ops/_native*.so")):
        sys.exit(f"the C extension of {revision} did not compile")
    return folder


def main():
    import avfeed
    from benchmarks.harness.corpora import WORK, corpora_for
    from benchmarks.workloads import codec_tts, frames

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--revision", default=FIRST_RELEASE)
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--only", default="", help="run the rows whose title holds this")
    arguments = parser.parse_args()
    corpora = corpora_for(arguments.work, arguments.media)
    warnings.simplefilter("ignore", avfeed.AvfeedWarning)

    def faces():
        return sorted(corpora.faces(256).glob("*.mp4"))[:24]

    def speech(suffix, manifest="train.tsv"):
        return lambda: corpora.speech(suffix, 2, 17, 12.7) / manifest

    def pictures():
        return frames.write_folders(corpora) / "000*/*.jpg"

    def tokens():
        return codec_tts.small_corpus(corpora)

    few, budget = {"batch_size": 4}, {"max_tokens": 1_400_000}
    # The title, the recipe, the source, the batching, and the options of `pack` if the source is to be packed.
    against_revision = [
        ("`LipSync`", "LipSync", faces, few, None),
        ("`LipSync`, lossless pack", "LipSync", faces, few, {"lossless": True}),
        ("`Clips`", "Clips", faces, few, None),
        ("`Frames`, JPEG", "Frames", lambda: frames.write_folders(corpora), few, None),
        ("`Images`, JPEG", "Images", pictures, {"batch_size": 32}, None),
        ("`Waveform`, FLAC", "Waveform", speech(".flac"), budget, None),
        ("`Waveform`, data2vec from WAV", "data2vec", speech(".wav"), budget, None),
        ("`Waveform`, data2vec from a pack", "data2vec", speech(".wav"), budget, {}),
        ("`AudioText`, WAV", "AudioText", speech(".wav", "train.jsonl"), {"batch_size": 8}, None),
        ("`CodecTTS`", "CodecTTS", tokens, {"max_tokens": codec_tts.MAX_TOKENS}, None),
        ("`CodecTTS`, pack", "CodecTTS", tokens, {"max_tokens": codec_tts.MAX_TOKENS}, {}),
    ]
    against_recipe = [
        ("`Sample` for `Clips`", "Clips", "Sample of clips", faces, few),
        ("`Sample` for `Waveform`, whole FLAC", "Waveform", "Sample of audio", speech(".flac"), budget),
        (
            "`Sample` for `Waveform`, 2 s of WAV",
            "Waveform crops",
            "Sample of crops",
            speech(".wav"),
            {"batch_size": 32},
        ),
    ]
    print("| Job | Baseline, CPU ms per item | Now | Ratio | Middle half of the pairs |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["AVFEED_CACHE"] = str(folder / "cache")
        baseline = export(arguments.revision, folder / "baseline")
        for number, (title, recipe, make_source, batching, packing) in enumerate(against_revision):
            if arguments.only in title:
                source = make_source()
                if packing is not None:
                    source = avfeed.pack(source, folder / f"{number}.pack", recipes()[recipe](), **packing).path
                jobs = [(tree, recipe, source, batching) for tree in (baseline, ROOT)]
                compare(title, *jobs, arguments.pairs, MEL_TOLERANCE if recipe == "AudioText" else 0)
        for title, recipe, sample, make_source, batching in against_recipe:
            if arguments.only in title:
                jobs = [(ROOT, name, make_source(), batching) for name in (recipe, sample)]
                compare(title, *jobs, arguments.pairs, 1e-6)


if __name__ == "__main__":
    serve(*pickle.load(sys.stdin.buffer)) if sys.argv[1:] == ["--serve"] else main()

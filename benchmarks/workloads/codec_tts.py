"""VALL-E batches of codec tokens and phones, and the start-up on a large corpus. The tokens are always synthetic."""

import json
import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.harness import Contender, Corpora, Run, Target, Workload, same, torch_loader

MAX_TOKENS = 4000
SYMBOLS = [first + second for first in "abdefhijklmnopstuvwzæðŋɐɑɔəɚɛɜɡɪɹɾʃʊʌʒθᵻ" for second in ("", "ː")]  # noqa: RUF001


def write_corpus(folder: Path, count: int, distinct: int) -> None:
    """Utterances of mean 5.4 s. To spare the disk, the files of all but the first `distinct` are hard links."""
    rng, entries = np.random.default_rng(0), []
    durations = 0.6 + 13.3 * rng.beta(1.8, 3.2, distinct)
    for name in ("acoutic_tokens", "phones"):
        (folder / name).mkdir()
    (folder / "symbols.dict").write_text("".join(f"{s} {n}\n" for n, s in enumerate(["<eps>", *SYMBOLS])), "utf-8")
    for number in range(count):
        seconds = round(durations[number % distinct], 3)
        if number < distinct:
            np.save(folder / f"acoutic_tokens/{number:06}.npy", rng.integers(1024, size=(int(seconds * 75) + 1, 8)))
            (folder / f"phones/{number:06}.phone").write_text(" ".join(rng.choice(SYMBOLS, int(13 * seconds))), "utf-8")
        else:
            for name in ("acoutic_tokens/{:06}.npy", "phones/{:06}.phone"):
                os.link(folder / name.format(number % distinct), folder / name.format(number))
        entry = {"Dataset": folder.name, "Uid": f"{number:06}", "Duration": seconds, "Singer": f"s{number % 200}"}
        entries.append({**entry, "Path": f"wavs/{number:06}.wav", "Text": "word " * int(3 * seconds)})
    (folder / "train.json").write_text(json.dumps(entries, indent=4))


def small_corpus(corpora: Corpora) -> Path:
    return corpora.once("tokens", lambda folder: write_corpus(folder, corpora.num_clips, corpora.num_clips))


def large_corpus(corpora: Corpora) -> Path:
    return corpora.once("tokens-large", lambda folder: write_corpus(folder, 50 * corpora.num_clips, corpora.num_clips))


def trainer_loader(data, batches, collate, run: Run):
    np.random.RandomState(1234).shuffle(batches)
    return torch_loader(data, run, batch_sampler=batches, collate_fn=collate)


def plain(run: Run):
    from benchmarks.plain.codec_tts import Utterances, collate, cut_batches

    data = Utterances(run.data)
    return trainer_loader(data, cut_batches(data.num_frame_indices, data.get_num_frames, MAX_TOKENS), collate, run)


def drop_in(run: Run):
    from avfeed.compat.amphion import VALLECollator, VALLEDataset, batch_by_size

    cfg = SimpleNamespace(preprocess=SimpleNamespace(processed_dir=run.data.parent))
    data = VALLEDataset(cfg, run.data.name)
    batches = batch_by_size(data.num_frame_indices, data.get_num_frames, MAX_TOKENS)
    return trainer_loader(data, batches, VALLECollator(cfg), run)


def ours(run: Run, source: Path | None = None):
    import avfeed
    from avfeed.recipes import CodecTTS

    return avfeed.Loader(source or run.data, CodecTTS(), max_tokens=MAX_TOKENS, workers=run.workers)


def pack(run: Run) -> None:
    import avfeed
    from avfeed.recipes import CodecTTS

    avfeed.pack(run.data, run.folder, CodecTTS())


def check_rows(run: Run, numbers, tokens, token_lengths, phones, phone_lengths) -> None:
    from benchmarks.plain.codec_tts import read_phones

    codes = [np.load(run.data / f"acoutic_tokens/{number:06}.npy") for number in numbers]
    ids = [np.array(read_phones(run.data, f"{number:06}")) for number in numbers]
    for name, got, lengths, rows in (("tokens", tokens, token_lengths, codes), ("phones", phones, phone_lengths, ids)):
        padded = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), np.int64)
        for row, values in zip(padded, rows, strict=True):
            row[: len(values)] = values
        same(name, got, padded)
        same(f"lengths of {name}", lengths, list(map(len, rows)))


def check(run: Run, batch) -> None:
    check_rows(run, *(batch[key] for key in ("index", "tokens", "token_lengths", "phones", "phone_lengths")))


def check_amphion(run: Run, batch) -> None:
    """These batches do not say which utterances they hold, so each is recognised by its first frame."""
    numbers = [first_frames(run.data)[tuple(row[0].tolist())] for row in batch["acoustic_token"]]
    check_rows(run, numbers, *(batch[key] for key in ("acoustic_token", "target_len", "phone_seq", "phone_len")))
    for mask, key in (("mask", "target_len"), ("phn_mask", "phone_len")):
        lengths = batch[key].numpy()
        same(mask, batch[mask], (np.arange(lengths.max()) < lengths[:, None])[..., None])


@cache
def first_frames(folder: Path) -> dict[tuple[int, ...], int]:
    distinct = {entry.inode(): entry for entry in os.scandir(folder / "acoutic_tokens")}
    return {tuple(np.load(entry.path)[0].tolist()): int(Path(entry).stem) for entry in distinct.values()}


CONTENDERS = [
    Contender("Plain loader", "plain", plain, imports=("benchmarks.plain.codec_tts",), check=check_amphion),
    Contender("Drop-in", "drop-in", drop_in, imports=("avfeed.compat.amphion",), check=check_amphion),
    Contender("avfeed", "avfeed", ours),
]
WORKLOADS = [
    Workload(
        name="valle",
        title="VALL-E",
        note="An item is an utterance of mean 5.4 s, in collated batches of 4,000 frames. "
        "The recipe returns lengths; the other two also return masks.",
        corpus=small_corpus,
        check=check,
        contenders=[*CONTENDERS, Contender("avfeed, pack", "pack", lambda run: ours(run, run.folder), prepare=pack)],
        targets=[Target("avfeed", "plain", 5), Target("avfeed, pack", "plain", 20)],
        all_cores=False,
    ),
    Workload(
        name="valle-start",
        title="VALL-E start-up at 100,000 utterances",
        note="The time to the first batch counts. avfeed's scan visits every token and phone file, and caches nothing.",
        corpus=large_corpus,
        check=check,
        contenders=CONTENDERS,
        targets=[Target("avfeed", "plain", 10, "start"), Target("Drop-in", "plain", 10, "start")],
        seconds=0.05,
        all_cores=False,
        first_epoch=False,
    ),
]

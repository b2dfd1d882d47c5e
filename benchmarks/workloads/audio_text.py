"""SALMONN batches: Whisper's log-mel, the padded waveform and its mask."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Contender, Run, Target, Workload, same, torch_loader
from benchmarks.peers.audio_readers import IMPORTS, READERS
from benchmarks.plain.speech_batches import read_tsv

BATCH_SIZE = 8


def plain(run: Run):
    from benchmarks.plain.audio_text import Utterances, collate

    return torch_loader(Utterances(run.data), run, batch_size=BATCH_SIZE, shuffle=True, collate_fn=collate)


def prepare_drop_in(run: Run) -> None:
    run.folder.mkdir()
    entries = [json.loads(line) for line in (run.data / "train.jsonl").read_text().splitlines()]
    (run.folder / "train.json").write_text(json.dumps({"annotation": entries}))
    (run.folder / "preprocessor_config.json").write_text(json.dumps({"feature_size": 80}))


def drop_in(run: Run):
    from avfeed.compat.salmonn import SALMONNDataset

    data = SALMONNDataset(run.folder / "train.json", run.folder)
    return torch_loader(data, run, batch_size=BATCH_SIZE, shuffle=True, collate_fn=data.collater)


def peer(name: str, run: Run):
    from benchmarks.peers.audio_text import Batches

    return Batches(run, BATCH_SIZE, READERS[name]())


def ours(run: Run):
    import avfeed
    from avfeed.recipes import AudioText

    return avfeed.Loader(run.data / "train.jsonl", AudioText(), batch_size=BATCH_SIZE, workers=run.workers)


def check(run: Run, batch) -> None:
    import soundfile
    from transformers import WhisperFeatureExtractor

    paths, _ = read_tsv(run.data)
    waves = [soundfile.read(paths[index])[0] for index in np.asarray(batch["index"]).tolist()]
    width = max(map(len, waves))
    same("audio", batch["audio"], [np.pad(wave, (0, width - len(wave))) for wave in waves])
    same("padding_mask", batch["padding_mask"], [np.arange(width) >= len(wave) for wave in waves])
    same("mel", batch["mel"], WhisperFeatureExtractor()(waves, sampling_rate=16000)["input_features"], 5e-4)


def check_drop_in(run: Run, batch) -> None:
    indices = [int(Path(path).stem) for path in batch["id"]]
    check(run, {**batch, "index": indices, "audio": batch["raw_wav"], "mel": batch["spectrogram"]})


def workload(suffix: str, targets: list[Target], *, all_cores: bool) -> Workload:
    peers = {"lhotse": "lhotse", "SPDL": "SPDL with lhotse's mel"}
    return Workload(
        name=f"salmonn-{suffix}",
        title=f"SALMONN from {suffix.upper()}",
        note="An item is a clip of 2 to 15 s, in collated batches of 8. "
        "Only the plain loader's and the drop-in's waveforms are float64.",
        corpus=lambda corpora: corpora.speech(f".{suffix}", 2, 15),
        check=check,
        contenders=[
            Contender("Plain loader", "plain", plain, imports=("benchmarks.plain.audio_text",)),
            *(
                Contender(title, "peer", partial(peer, name), imports=(IMPORTS[name], "benchmarks.peers.audio_text"))
                for name, title in peers.items()
            ),
            Contender(
                "Drop-in",
                "drop-in",
                drop_in,
                imports=("avfeed.compat.salmonn",),
                prepare=prepare_drop_in,
                check=check_drop_in,
            ),
            Contender("avfeed", "avfeed", ours),
        ],
        targets=targets,
        all_cores=all_cores,
    )


END_TO_END = [
    Target("avfeed", "plain", 6, "wall"),
    Target("avfeed", "plain", 2, "memory"),
    Target("avfeed", "one thread", 1.7, "wall"),
]
WORKLOADS = [
    workload("flac", [Target("avfeed", "plain", 11), Target("avfeed", "peer", 4.5), *END_TO_END], all_cores=True),
    workload("wav", [Target("avfeed", "plain", 17), Target("avfeed", "peer", 7)], all_cores=False),
]

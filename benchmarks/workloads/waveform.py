"""wav2vec 2.0 and data2vec 2.0 batches, by their published configurations."""

from functools import partial

import numpy as np

from benchmarks.harness import Contender, Run, Target, Workload, same, torch_loader
from benchmarks.peers.audio_readers import IMPORTS, READERS
from benchmarks.peers.waveform import Batches
from benchmarks.plain.speech_batches import Job, SortedBatches, count_frames, read_tsv

WAV2VEC = Job(max_samples=250_000, max_tokens=1_400_000)
DATA2VEC = Job(max_samples=320_000, max_tokens=1_000_000, normalize=True, clones=8)
ENCODER = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2"
TOLERANCE = 2e-4  # The peers sum in float32.


def recipe(job: Job):
    from avfeed.recipes import Masking, Waveform

    masking = Masking(prob=job.prob, adjust=job.adjust, length=job.length, clones=job.clones) if job.clones else None
    return Waveform(max_samples=job.max_samples, pad=False, normalize=job.normalize, masking=masking)


def plain(job: Job, run: Run):
    from benchmarks.plain.waveform import Clips

    clips = Clips(run.data, job)
    return torch_loader(clips, run, batch_sampler=SortedBatches(clips.sizes, job), collate_fn=clips.collate)


def drop_in(job: Job, run: Run):
    from avfeed.compat.fairseq import FileAudioDataset

    masks = {"mask_prob": job.prob, "mask_prob_adjust": job.adjust, "mask_length": job.length}
    masks.update(compute_mask=True, clone_batch=job.clones, feature_encoder_spec=ENCODER)
    manifest = run.data / "train.tsv"
    clips = FileAudioDataset(manifest, 16000, job.max_samples, normalize=job.normalize, **(masks if job.clones else {}))
    return torch_loader(clips, run, batch_sampler=SortedBatches(clips.sizes, job), collate_fn=clips.collater)


def peer(name: str, job: Job, run: Run):
    return Batches(run, job, READERS[name]())


def ours(job: Job, run: Run, *, packed: bool = False):
    import avfeed

    source = run.folder if packed else run.data / "train.tsv"
    return avfeed.Loader(source, recipe(job), max_tokens=job.max_tokens, workers=run.workers)


def pack(job: Job, run: Run) -> None:
    import avfeed

    avfeed.pack(run.data / "train.tsv", run.folder, recipe(job))


def check(job: Job, run: Run, batch, *, exact_counts: bool = True) -> None:
    """Each row must be an unbroken stretch of its clip, as wide as the shortest; masks must have their count."""
    import soundfile

    paths, sizes = read_tsv(run.data)
    indices, audio = np.asarray(batch["index"]).tolist(), np.asarray(batch["audio"])
    width = min(job.max_samples, *(sizes[index] for index in indices))
    same("shape", audio.shape, (len(indices), width))
    tolerance = TOLERANCE if job.normalize else 0.0
    for index, row in zip(indices, audio, strict=True):
        wave = soundfile.read(paths[index])[0]
        if job.normalize:
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-5)
        probes = np.argsort(np.abs(row))[-8:]
        misses = sum(np.abs(wave[at : at + len(wave) - width + 1] - row[at]) for at in probes)
        start = int(misses.argmin())
        same("audio", row, wave[start : start + width], tolerance)
    if job.clones:
        frames = count_frames(width)
        counts = np.asarray(batch["time_mask"]).reshape(len(indices) * job.clones, frames).sum(axis=1)
        same("masked frames", counts, np.full(len(counts), int(frames * job.prob)), 0 if exact_counts else frames / 5)


def check_drop_in(job: Job, run: Run, batch) -> None:
    inputs = batch["net_input"]
    check(job, run, {"index": batch["id"], "audio": inputs["source"], "time_mask": inputs.get("precomputed_mask")})


def workload(model: str, job: Job, suffix: str, targets: list[Target], *, packed=False, all_cores=True) -> Workload:
    # fairseq cuts masks after fixing their counts, which spoils them.
    loose = partial(check, job, exact_counts=False)
    contenders = [
        Contender("Plain loader", "plain", partial(plain, job), imports=("benchmarks.plain.waveform",), check=loose),
        *(Contender(name, "peer", partial(peer, name, job), imports=(IMPORTS[name],)) for name in READERS),
        Contender(
            "Drop-in",
            "drop-in",
            partial(drop_in, job),
            imports=("avfeed.compat.fairseq",),
            check=partial(check_drop_in, job),
        ),
        Contender("avfeed", "avfeed", partial(ours, job)),
    ]
    if packed:
        from_pack = partial(ours, job, packed=True)
        contenders.append(Contender("avfeed, packed", "pack", from_pack, prepare=partial(pack, job), warm=True))
    return Workload(
        name=f"{model}-{suffix}",
        title=f"{model} from {suffix.upper()}",
        note=f"An item is a clip of 12.7 s on average; {job.max_tokens:,} samples a batch, collated.",
        corpus=lambda corpora: corpora.speech(f".{suffix}", 2, 17, 12.7),
        check=partial(check, job),
        contenders=contenders,
        targets=targets,
        all_cores=all_cores,
    )


def cpu(plain: float, peer: float) -> list[Target]:
    return [Target("avfeed", "plain", plain), Target("avfeed", "peer", peer)]


END_TO_END = [Target("avfeed", "plain", 6, "wall"), Target("avfeed", "plain", 2, "memory")]
WORKLOADS = [
    workload("wav2vec", WAV2VEC, "flac", cpu(3.5, 3.5), all_cores=False),
    workload("data2vec", DATA2VEC, "flac", [*cpu(5, 4), *END_TO_END, Target("avfeed", "one thread", 1.7, "wall")]),
    workload(
        "data2vec", DATA2VEC, "wav", [*cpu(10, 2.3), *END_TO_END, Target("avfeed, packed", "plain", 25)], packed=True
    ),
]

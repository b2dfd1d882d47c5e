"""The jobs of speech teams: features, augmentation and compressed audio, against lhotse and hand-written loaders."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Contender, Run, Target, Workload
from benchmarks.harness.speech_corpora import AAC, FLAC, HYBRID, MP3, SILK, STEREO_FLAC, WAV, clips
from benchmarks.plain.speech_steps import CHANCE, SNR, SPEEDS, Job
from benchmarks.workloads.speech_checks import Likeness, check

PACKED = "avfeed, FLAC pack"
BY_HAND = {"soundfile": "soundfile", "SPDL": "spdl.io", "torchcodec": "torchcodec.decoders"}
CLOSE = Likeness(75)
OTHER_RESAMPLER = Likeness(35, hertz=5000)
# Speed applied to a pack finds nothing above 8 kHz, where an MP3 has something to bring down.
ROUNDED = Likeness(50, hertz=6500)
# Opus leaves SILK's resampling filter to the decoder, so its delay differs by a part of a sample.
OPUS = Likeness(20, hertz=5000, delays=tuple(step / 10 for step in range(-10, 11)))


def recipe(job: Job, run: Run, *, features: bool = True):
    from avfeed import Sample
    from avfeed import transforms as T
    from avfeed.outputs import Audio

    steps = []
    if job.augment:
        rooms, noises = run.data.with_name("rooms"), run.data.with_name("noises")
        steps += [T.Speed(SPEEDS), T.Reverb(rooms, p=CHANCE), T.Noise(noises, snr=SNR, p=CHANCE)]
    if features and job.features:
        steps.append(T.Fbank(80) if job.features == "fbank" else T.Mel.vocos())
    if features and job.augment:
        steps.append(T.SpecAugment())
    return Sample(values=Audio(job.rate, *steps, channels="all" if job.stereo else "mean"))


class Ours:
    """A `Loader`'s batches, each with a way to load it again without the features, for the check."""

    def __init__(self, job: Job, run: Run, *, packed: bool = False) -> None:
        import avfeed

        source = run.folder if packed else run.data / "train.jsonl"
        self.open = lambda **options: avfeed.Loader(
            source, recipe(job, run, **options), max_seconds=job.max_seconds, workers=run.workers
        )
        self.loader = self.open()

    def __iter__(self) -> Iterator[dict]:
        epoch = self.loader.epoch
        for step, batch in enumerate(self.loader):
            yield {**batch, "waves": partial(self.waves, epoch, step)}

    def waves(self, epoch: int, step: int) -> list:
        with self.open(features=False) as loader:
            batch = loader.batch_at(epoch, step)
        return [row[:length] for row, length in zip(batch["values"], batch["values_lengths"], strict=True)]


def pack(job: Job, run: Run) -> None:
    import avfeed

    avfeed.pack(run.data / "train.jsonl", run.folder, recipe(job, run), audio="flac")


def by_hand(reader: str, job: Job, run: Run):
    from benchmarks.peers.speech import Batches

    return Batches(run, job, reader)


def lhotse(job: Job, run: Run):
    from benchmarks.peers.speech_lhotse import batches

    return batches(run, job)


def count(batch: dict) -> int:
    return len(batch["index"])


def workload(name: str, title: str, job: Job, targets: list[Target], *, all_cores: bool = False) -> Workload:
    def contender(name: str, role: str, open, imports: tuple[str, ...], likeness: Likeness, **options) -> Contender:
        likeness = OPUS if job.encoding.suffix == ".opus" else likeness
        # lhotse's SpecAugment lays its masks over the padding too.
        own_check = partial(check, job, likeness, masks_padding=job.augment and name == "lhotse")
        return Contender(name, role, open, imports=imports, count=count, check=own_check, **options)

    theirs = ("benchmarks.peers.speech_lhotse", *(["torchcodec.decoders"] if job.encoding in (AAC, HYBRID) else []))
    contenders = [contender("lhotse", "peer", partial(lhotse, job), theirs, OTHER_RESAMPLER, all_cores=True)]
    for reader, module in BY_HAND.items():
        if (reader, job.encoding) != ("soundfile", AAC):
            imports = (module, "benchmarks.peers.speech")
            contenders.append(contender(reader, "peer", partial(by_hand, reader, job), imports, OTHER_RESAMPLER))
    # The peers all load torch. So does a trainer, so it counts in avfeed's memory too.
    contenders.append(contender("avfeed", "avfeed", partial(Ours, job), ("torch",), CLOSE))
    if any(target.contender == PACKED for target in targets):
        from_pack = partial(Ours, job, packed=True)
        contenders.append(
            contender(PACKED, "pack", from_pack, ("torch",), ROUNDED, prepare=partial(pack, job), warm=True)
        )
    note = f"An item is a clip of 5 to 7 s, in padded batches of {job.max_seconds} s. All memory includes torch."
    if job.augment:
        note += " Speed 0.9, 1 or 1.1; reverb and noise, each on half the clips; SpecAugment with its warp."
    return Workload(
        name=f"speech-{name}",
        title=title,
        note=note,
        corpus=lambda corpora: clips(corpora, job.encoding),
        check=partial(check, job, CLOSE),
        contenders=contenders,
        targets=[*targets, Target("avfeed", "lhotse", 1, "one-core memory")],
        seconds=0.8,
        all_cores=all_cores,
    )


def cpu(*, peer: float, lhotse: float | None = None) -> list[Target]:
    return [*([Target("avfeed", "lhotse", lhotse)] if lhotse else []), Target("avfeed", "peer", peer)]


WORKLOADS = [
    workload("fbank", "Fbank from FLAC", Job(FLAC, features="fbank"), cpu(lhotse=7, peer=3)),
    workload(
        "augmented",
        "Augmented fbank from FLAC",
        Job(FLAC, features="fbank", augment=True),
        [*cpu(lhotse=6, peer=2.5), Target("avfeed", "lhotse", 1, "memory")],
        all_cores=True,
    ),
    workload(
        "augmented-large",
        "Augmented fbank from FLAC, in large batches",
        Job(FLAC, features="fbank", augment=True, max_seconds=600),
        cpu(lhotse=6, peer=2.5),
    ),
    workload(
        "augmented-mp3",
        "Augmented fbank from MP3 at 48 kHz",
        Job(MP3, features="fbank", augment=True),
        [*cpu(lhotse=3.2, peer=1.4), Target(PACKED, "lhotse", 9), Target(PACKED, "source", 2.5, "size")],
    ),
    workload("mel", "Vocoder mel from WAV at 24 kHz", Job(WAV, 24000, "mel"), cpu(lhotse=3.5, peer=2.2)),
    workload("mp3", "MP3, 48 to 16 kHz", Job(MP3), cpu(peer=1.15)),
    workload("opus-silk", "Opus in SILK mode to 16 kHz", Job(SILK), cpu(peer=2.4)),
    workload("opus-hybrid", "Opus in hybrid mode to 16 kHz", Job(HYBRID), cpu(peer=1.5)),
    workload("aac", "AAC, 44.1 kHz stereo to 16 kHz mono", Job(AAC), cpu(peer=1.35)),
    workload("stereo", "Stereo FLAC at 44.1 kHz", Job(STEREO_FLAC, 44100, stereo=True), cpu(peer=3)),
]

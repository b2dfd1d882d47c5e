"""What is loaded, and by which routes. A recorded case and its inputs never change; add others beside them."""

import json
import shutil
import warnings
from dataclasses import dataclass
from itertools import islice, product

import avfeed
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, Images, LipSync, Masking, Waveform
from tests.support import DATA

FOLDER = DATA / "frozen" / "batches-1"
INPUTS = FOLDER / "inputs"


@dataclass(frozen=True)
class Case:
    sources: list[str]  # relative to INPUTS; several are mixed
    recipe: object
    options: dict  # of the loader
    lost: str | None  # a file of the source that is deleted once that is scanned

    @property
    def packs(self):
        """Only video files are encoded again, so only they have a lossy pack."""
        frames_of_video = self.sources[0].startswith("video") and not isinstance(self.recipe, Waveform)
        return ("lossless", "lossy") if frames_of_video else ("lossless",)

    @property
    def ways(self):
        """Each `(route, device)`. A `file://` URL is remote storage, and is prefetched."""
        forms = "files", *self.packs
        urls = [f"{form}-url" for form in forms if form == "files" or len(self.sources) == 1]
        ways = [*product(forms, ("host", "cpu")), *product(urls, ["host"])]
        if isinstance(self.recipe, Waveform | AudioText):  # Only sound is sent in a form that depends on its reader.
            ways += product(urls, ["cpu"])
        return ways


def case(sources, recipe, lost=None, **options):
    batching = {} if "max_tokens" in options else {"batch_size": 4}
    return Case(sources.split(), recipe, {**batching, **options}, lost)


MASK = INPUTS / "mask.png"
CASES = {
    "lipsync": case("videos", LipSync(32, num_frames=4)),
    "lipsync-16-frames": case("videos", LipSync(48, reference=False), seed=1),
    "lipsync-mask-picture": case("videos", LipSync(24, num_frames=3, mask=MASK, samples_per_item=2)),
    "lipsync-uint8": case("videos", LipSync(32, num_frames=4, mask=MASK, dtype="uint8", audio=False)),
    "lipsync-pairs": case("videos", LipSync(32, num_frames=5, mask=None, reference=False, mismatched=0.5)),
    "lipsync-fps": case("videos", LipSync(21, num_frames=3, fps=40, mismatched=0.4, samples_per_item=2), seed=2),
    "lipsync-spans": case("video_spans.jsonl", LipSync(32, num_frames=4), columns=["label"]),
    "lipsync-bad-file": case("videos_with_bad.txt", LipSync(32, num_frames=2, samples_per_item=2)),
    "lipsync-mix": case("videos_a.txt videos_b.txt", LipSync(32, num_frames=2)),
    "clips": case("videos", Clips(0.4, size=32)),
    "clips-augmented": case("videos", Clips(0.5, fps=8, size=24, resize=30, xflip=True, samples_per_item=2), seed=1),
    "clips-fixed": case("videos", Clips(0.3, size=(20, 28), crop="center", random_start=False), shuffle=False),
    "clips-enlarged": case("videos", Clips(0.12, fps=60, size=(51, 45), sample_rate=22050, xflip=True), seed=2),
    "clips-uint8": case("videos", Clips(0.2, size=24, resize=32, audio=False, dtype="uint8", xflip=True)),
    "clips-spans": case("video_spans.jsonl", Clips(0.4, fps=12.5, size=32, sample_rate=8000), remainder="fill"),
    "clips-bad-file": case("videos_with_bad.txt", Clips(0.2, size=32)),
    "clips-mix": case("videos_a.txt videos_b.txt", Clips(0.2, size=32)),
    "frames": case("frames", Frames(4)),
    "frames-zip": case("frames.zip", Frames(3, stride=2, xflip=True, one_hot=True, samples_per_item=2)),
    "frames-uniform": case("frames", Frames(3, "uniform", max_distance=3, size=12, channels=1, one_hot=6), seed=1),
    "frames-random": case("frames", Frames(3, "random", max_frames=8, size=(20, 14), samples_per_item=4), seed=2),
    "frames-distances": case("frames", Frames(3, "random", distances=(2, 4, 4, 8), max_distance=4, labels=False)),
    "frames-subset": case("frames", Frames(2, random_start=False, max_size=2, subset_seed=3, channels=4)),
    "frames-spans": case("frame_spans.jsonl", Frames(3, samples_per_item=2)),
    "frames-bad-file": case("frames_with_bad.jsonl", Frames(2)),
    "frames-mix": case("frames frames.zip", Frames(2, size=16, channels=3, one_hot=4)),
    "frames-video": case("videos", Frames(3)),
    "frames-video-resized": case("videos", Frames(4, stride=3, size=24, xflip=True, samples_per_item=2), seed=1),
    "frames-video-random": case("videos", Frames(3, "random", max_frames=20, size=(20, 30)), seed=2),
    "frames-video-spans": case("video_spans.jsonl", Frames(3, "uniform", distances=(2, 5), size=32, one_hot=True)),
    "frames-video-bad-file": case("videos_with_bad.txt", Frames(2, size=32)),
    "frames-video-mix": case("videos_a.txt videos_b.txt", Frames(2, size=32, channels=3)),
    "images": case("images", Images()),
    "images-resized": case("images", Images(size=16, xflip=True, one_hot=True), seed=1),
    "images-alpha": case("images", Images(size=(30, 24), channels=4, labels=False), remainder="drop"),
    "images-grey-alpha": case("images", Images(channels=2, max_size=4, subset_seed=2, one_hot=7)),
    "images-grey": case("grey", Images()),
    "images-of-frames": case("frames.zip", Images(max_size=6, channels=1)),
    "images-list-labels": case("images_lists.jsonl", Images()),
    "images-many-hot": case("images_lists.jsonl", Images(one_hot=True)),
    "images-float-labels": case("images_floats.jsonl", Images()),
    "images-text-labels": case("images_text.jsonl", Images()),
    "images-bad-file": case("images_with_bad.jsonl", Images(xflip=True)),
    "images-mix": case("images frames", Images(size=16, channels=3, one_hot=5)),
    "waveform": case("speech.jsonl", Waveform(), columns=["text", "speaker"]),
    "waveform-16-bit": case("mono.tsv", Waveform(max_samples=8000)),
    "waveform-cropped": case("speech", Waveform(max_samples=6000, min_samples=5000, normalize=True), seed=1),
    "waveform-data2vec": case(
        "mono.tsv",
        Waveform(max_samples=12000, pad=False, normalize=True, masking=Masking(adjust=0.05, clones=3)),
        max_tokens=30000,
    ),
    "waveform-unpadded": case("speech", Waveform(pad=False, masking={"prob": 0.3, "length": 2, "inverse": True})),
    "waveform-pad-multiple": case(
        "speech", Waveform(pad_to=2048, masking=Masking(expand_adjacent=True)), max_tokens=45000, batch_multiple=2
    ),
    "waveform-pad-widths": case(
        "mono.tsv", Waveform(pad_to=(10000, 24000), masking=Masking(dropout=0.2, length=3)), batch_size=2
    ),
    "waveform-8k": case(
        "speech",
        Waveform(
            sample_rate=8000,
            max_samples=4000,
            masking=Masking(non_overlapping=True, exact_count=False, encoder=((8, 10, 5), (8, 8, 4))),
        ),
    ),
    "waveform-long": case("long.txt", Waveform(max_samples=16000, normalize=True)),
    "waveform-spans": case("speech_spans.jsonl", Waveform(max_samples=6000, normalize=True)),
    "waveform-of-video": case("videos", Waveform(max_samples=8000)),
    "waveform-bad-file": case("speech_with_bad.jsonl", Waveform(masking=Masking()), columns=["text"]),
    "waveform-mix": case("mono.tsv speech_spans.jsonl", Waveform(max_samples=7000)),
    "waveform-mix-budget": case("mono.tsv speech_spans.jsonl", Waveform(), max_tokens=30000),
    "audio-text": case("speech.jsonl", AudioText(), columns=["speaker"]),
    "audio-text-16-bit": case("mono.tsv", AudioText(num_mels=128, pad_to=3000), max_tokens=50000),
    "audio-text-joined": case("speech_joined.jsonl", AudioText(), batch_size=2),
    "audio-text-spans": case("speech_spans.jsonl", AudioText(pad_to=(18000, 40000))),
    "audio-text-bad-file": case("speech_with_bad.jsonl", AudioText()),
    "audio-text-mix": case("speech_spans.jsonl speech_joined.jsonl", AudioText(), seed=1),
    "codec-tts": case("tokens", CodecTTS(), columns=["text"]),
    "codec-tts-budget": case("tokens", CodecTTS(pad_to=16, pad_phones_to=(12, 32)), max_tokens=200, seed=1),
    "codec-tts-no-blank": case("tokens", CodecTTS(add_blank=False, min_duration=None, max_duration=1.0)),
    "codec-tts-widths": case("tokens", CodecTTS(min_duration=0.6, pad_to=(64, 100), pad_phones_to=5), batch_size=2),
    "codec-tts-bad-file": case("tokens", CodecTTS(), lost="acoutic_tokens/u4.npy", columns=["text"]),
    "codec-tts-mix": case("tokens tokens/valid.json", CodecTTS()),
}


class Run:
    """One case, packed into `scratch` by the avfeed that is imported."""

    def __init__(self, case, scratch):
        self.case = case
        self.paths = {"files": [INPUTS / name for name in case.sources]}
        if case.lost:
            copy = shutil.copytree(self.paths["files"][0], scratch / case.sources[0])
            self.paths["files"] = [scratch / "catalog.arrow"]
            avfeed.scan(copy).save(self.paths["files"][0])
            (copy / case.lost).unlink()
        for form in case.packs:
            self.paths[form] = [scratch / f"{form}-{number}" for number in range(len(case.sources))]
            for source, dest in zip(self.paths["files"], self.paths[form], strict=True):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", avfeed.AvfeedWarning)
                    avfeed.pack(source, dest, case.recipe, lossless=form == "lossless")

    def packs(self):
        return [path for form in self.case.packs for path in self.paths[form]]

    def headers(self):
        """What each `pack.json` says of the format."""
        headers = {path.name: json.loads((path / "pack.json").read_text()) for path in self.packs()}
        keys = "format", "version", "kind", "settings"
        return {name: {key: header[key] for key in keys} for name, header in headers.items()}

    def batches(self, route, device):
        """The first epoch, and the first batch of the second."""
        form, _, remote = route.partition("-")
        sources = [f"file://{path}" if remote else path for path in self.paths[form]]
        source = sources[0]
        if len(sources) > 1:
            source = avfeed.mix(dict(zip("ab", sources, strict=True)), {"a": 0.4, "b": 0.6}, batches_per_epoch=2)
        options = {"workers": 1 if remote else 0, "device": None if device == "host" else device, **self.case.options}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", avfeed.AvfeedWarning)
            with avfeed.Loader(source, self.case.recipe, **options) as loader:
                return list(islice(loader.forever(), len(loader) + 1))

"""Amphion's dataset for inference: prompts, encoded on first use."""

import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError, MediaError, require, warn
from avfeed._media.audio.files import read_audio
from avfeed._prepare.codec import DEFAULT_MODEL, Encodec
from avfeed._prepare.espeak import CURLY_QUOTES, Espeak
from avfeed._scan.manifests.amphion import read_entries
from avfeed._scan.manifests.text import read_lines
from avfeed._storage import join
from avfeed.compat._amphion_settings import Phones, Settings

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


class VALLETestDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """The prompts for VALL-E inference. Each prompt's audio is encoded when it is first read.

    Neither the codec nor espeak-ng is loaded before the first item is read.

    Args:
        args: The inference arguments. Prompts come from the file `args.test_list_file` or, if that is `None`, from
            `processed_dir/<args.dataset>/<args.testing_set>.json`. With `args.continual`, the lines of the list file
            have no text to speak.
        cfg: Amphion's configuration. Settings are read from `cfg.preprocess`, and the phone table is that of
            `cfg.dataset[0]`.
        model: The EnCodec model: a name on the Hugging Face Hub, or a folder.
        phonemize: A function from text to a list of phones, which replaces espeak-ng.

    Attributes:
        audio_tokenizer: A codec to use in place of `model`, if you or a subclass set one.
    """

    audio_tokenizer: Any = None

    def __init__(
        self,
        args: Any,
        cfg: Any,
        *,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        phonemize: Callable[[str], Sequence[str]] | None = None,
    ) -> None:
        self.cfg = cfg
        self._settings = settings = Settings.of(cfg)
        self._phones, self._phonemize = Phones(settings), phonemize
        self._encodec = Encodec(os.fspath(model))
        self._codes: dict[str, NDArray[np.int64]] = {}  # by prompt file: many entries share one
        listing = getattr(args, "test_list_file", None)
        if listing is not None:
            self._origin = os.fspath(listing)
            self.metadata = _read_prompts(self._origin, 2 if getattr(args, "continual", False) else 3)
        else:
            self._origin = join(settings.folder(args.dataset), f"{args.testing_set}.json")
            self.metadata = read_entries(self._origin, ("Uid", "Audio_pormpt_path"))
        if settings.use_phone and not settings.use_text and settings.add_blank:
            warn(
                "add_blank is on, so this dataset's items have blanks among their phone ids, as in training. "
                "Amphion's own inference adds none, and so gives a model other ids than it was trained on. "
                "That includes its batch inference, which reads only `metadata` from this dataset"
            )

    def __len__(self) -> int:
        return len(self.metadata)

    def __getitem__(self, index: int) -> dict[str, Any]:
        entry = self.metadata[index]
        fields = [field.strip() for field in str(entry.get("Text") or "").split("|")]
        codes = self._prompt_codes(entry.get("Audio_pormpt_path") or fields[1])
        item: dict[str, Any] = {"acoustic_token": codes.copy(), "target_len": len(codes)}
        if self._settings.use_phone or self._settings.use_text:
            origin = f"{self._origin}, entry {entry['Uid']}"
            if not any(fields):
                raise ManifestError(f"{origin}: use_phone needs a 'Text'")
            for prefix, text in (("", " ".join([fields[0], *fields[2:]]).strip()), ("pmt_", fields[0])):
                ids = item[f"{prefix}phone_seq"] = self._ids(origin, text)
                item[f"{prefix}phone_len"] = len(ids)
        return item

    def _ids(self, origin: str, text: str) -> NDArray[np.int64]:
        if self._settings.use_text:
            return self._phones.of_text(text)
        if self._phonemize is None and self._settings.phone_extractor != "espeak":
            raise ValueError(f"phone_extractor={self._settings.phone_extractor!r} needs your function as `phonemize`")
        phones = " ".join((self._phonemize or self._espeak())(text))
        return self._phones.of_phones(origin, self.cfg.dataset[0], phones.encode().split())

    def _espeak(self) -> Espeak:
        """Keep curly quotes only if the phone table has no straight quote, since its model was trained on those."""
        symbols = self._phones.table(self.cfg.dataset[0]).symbols
        only_curly = '"' not in symbols and any(quote in symbols for quote in CURLY_QUOTES)
        return Espeak(self._settings.language, straighten_quotes=not only_curly)

    def _prompt_codes(self, address: str) -> NDArray[np.int64]:
        if address not in self._codes:
            codec = self._encodec if self.audio_tokenizer is None else self.audio_tokenizer
            audio = read_audio(address)
            if not audio.samples.size:
                raise MediaError(address, "the prompt holds no audio")
            wave = _resampled(audio.samples.mean(axis=0), audio.sample_rate, codec.sample_rate)
            with torch.no_grad():
                codes = codec.encode(torch.from_numpy(wave)[None, None])[0][0]
            self._codes[address] = np.ascontiguousarray(codes[0].cpu().numpy().T, np.int64)
        return self._codes[address]


def _read_prompts(address: str, count: int) -> list[dict[str, Any]]:
    entries = []
    for number, line in enumerate(read_lines(address).to_pylist()):
        if not line:
            continue
        if line.count("|") != count - 1:
            form = "|".join(["prompt text", "prompt audio path", "text to speak"][:count])
            raise ManifestError(f'{address}, line {number + 1}: expected "{form}", got {line[:200]!r}')
        entries.append({"Dataset": "test", "Uid": str(number), "Text": line})
    return entries


def _resampled(samples: NDArray[np.float32], rate: int, target_rate: int) -> NDArray[np.float32]:
    """torchaudio's default filter, a Hann-windowed sinc. soxr differs from it by enough to change a prompt's codes."""
    if rate == target_rate:
        return samples
    cutoff = 0.99 * min(rate, target_rate) / rate  # zero crossings for each input sample
    radius = math.ceil(6 / cutoff)
    padded = np.pad(samples, (radius, radius + 1))
    before, remainders = np.divmod(np.arange(-(-len(samples) * target_rate // rate)) * rate, target_rate)
    phases, phase = np.unique(remainders, return_inverse=True)
    out = np.zeros(len(before))
    for tap in range(-radius, radius + 2):
        u = np.clip(cutoff * (tap - phases / target_rate), -6, 6)
        out += padded[before + radius + tap] * (cutoff * np.sinc(u) * np.cos(np.pi * u / 12) ** 2)[phase]
    return out.astype(np.float32)

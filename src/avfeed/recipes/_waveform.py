"""`Waveform`: raw audio for self-supervised speech models such as wav2vec 2.0, HuBERT and data2vec."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_choice, check_count
from avfeed._base.errors import warn
from avfeed._fill.binding import DeclaredRecipe
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.media import Media
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._fill.waves.outputs import MAX_WIDTH, CropOutput
from avfeed._ops.block_masks import Masking, field_and_hop
from avfeed._plan.widths import PadTo, check_pad_to, round_up
from avfeed._waves.reader import WaveReader
from avfeed._waves.rows import UNLIMITED

__all__ = ["Masking", "Waveform"]


@dataclass(frozen=True, kw_only=True)
class Waveform(DeclaredRecipe):
    """Loads raw mono audio for self-supervised speech models such as wav2vec 2.0, HuBERT and data2vec.

    A batch has `audio` float32 `[B, N]`, `lengths` int64 `[B]` and `padding_mask` bool `[B, N]`, which is True on
    padding. The loader's `max_tokens` counts audio samples, padding included.

    Args:
        sample_rate: The sample rate of `audio` in Hz. Files at other rates are resampled with soxr, and the loader
            warns once.
        max_samples: Clips that are longer than this many samples are cropped to this length at a random position.
        min_samples: Clips that are shorter than this many samples are skipped.
        pad: Whether to pad with zeros to the longest clip of the batch. If False, every clip is cropped to the shortest
            one, and the loader warns if that discards more than a fifth of the audio.
        pad_to: Round N up to a multiple of this integer, or to the next of these widths. The rounded batch still fits
            `max_tokens`. It needs `pad=True`.
        normalize: Whether to compute `(x - mean) / sqrt(variance + 1e-5)` over the whole clip before it is cropped.
        masking: A `Masking`, or a dict of its options. This adds `time_mask`, bool `[B, clones, frames]`, to the batch.
            It is True on masked frames.

    Examples:
        >>> recipe = avfeed.recipes.Waveform(max_samples=8000, normalize=True, masking={"clones": 2})
        >>> batch = next(iter(avfeed.Loader("speech/train.tsv", recipe, batch_size=4)))
        >>> batch["audio"].shape, batch["time_mask"].shape
        ((4, 8000), (4, 2, 24))
    """

    sample_rate: int = 16000
    max_samples: int | None = None
    min_samples: int = 1
    pad: bool = True
    pad_to: PadTo = None
    normalize: bool = False
    masking: Masking | Mapping[str, Any] | None = None

    kind: ClassVar[str] = "audio"

    def __post_init__(self) -> None:
        object.__setattr__(self, "sample_rate", check_count("sample_rate", self.sample_rate))
        object.__setattr__(self, "min_samples", check_count("min_samples", self.min_samples, 0))
        if self.max_samples is not None:
            object.__setattr__(self, "max_samples", check_count("max_samples", self.max_samples))
        for name in ("pad", "normalize"):
            check_choice(name, getattr(self, name), (True, False))
        object.__setattr__(self, "pad_to", check_pad_to(self.pad_to))
        if self.pad_to is not None and not self.pad:
            raise ValueError("pad_to needs pad=True; for one width without padding, set min_samples to max_samples")
        masking = _as_masking(self.masking)
        object.__setattr__(self, "masking", masking)
        if masking is not None and not masking.frames(self.max_samples or UNLIMITED):
            raise ValueError(f"max_samples={self.max_samples} is too short for one frame of the masks' encoder")

    def __declare__(self, context: Context) -> Declaration:
        context.refuse_if_ragged(pad_to=self.pad_to)
        if context.ragged and not self.pad:
            raise ValueError("ragged=True keeps each clip's own length, so it cannot go with pad=False, which crops")
        return _Waveform(self, ragged=context.ragged)


class _Waveform(Declaration):
    def __init__(self, recipe: Waveform, *, ragged: bool) -> None:
        self._recipe, self.size_rate = recipe, recipe.sample_rate
        self._reader = WaveReader(
            sample_rate=recipe.sample_rate,
            max_samples=recipe.max_samples or UNLIMITED,
            normalize=recipe.normalize,
            masking=_as_masking(recipe.masking),
        )
        self._audio = CropOutput("audio", self._reader, pad=recipe.pad, pad_to=recipe.pad_to, ragged=ragged)
        self.outputs = [self._audio]

    def unusable(self, media: Media) -> Reasons:
        self._reader.warn_about(media.table)
        masking, min_samples = self._reader.masking, self._recipe.min_samples
        field = 0 if masking is None else field_and_hop(masking)[0]
        if field > min_samples:
            least, reason = field, f"shorter than one frame of the encoder ({field} samples)"
        elif min_samples > 1:
            least, reason = min_samples, f"shorter than min_samples={min_samples}"
        else:
            least, reason = 1, "no samples"
        counts = media.table.spans(self._recipe.sample_rate)[1]
        reasons = {reason: counts < least}
        if self._reader.max_samples > MAX_WIDTH:
            reasons[f"longer than {MAX_WIDTH:,} samples; set max_samples to crop them"] = counts > MAX_WIDTH
        return reasons

    def sizes(self, media: Media) -> NDArray[np.integer]:
        recipe, counts = self._recipe, media.table.spans(self._recipe.sample_rate)[1]
        return round_up(counts if recipe.max_samples is None else np.minimum(counts, recipe.max_samples), recipe.pad_to)

    def draw(self, part: Part) -> Reads:
        """The reader places each crop by its row's key, so there is nothing to draw."""
        if not self._recipe.pad and part.batch:
            watcher = part.media.memo("cropping", _CroppingLoss)
            if not watcher.done:
                counts = [min(count, self._reader.max_samples) for count in self._audio.planned(part.media, part.rows)]
                watcher.add(counts, len(part.media.table))
        return {}


def _as_masking(masking: Masking | Mapping[str, Any] | None) -> Masking | None:
    if masking is None or isinstance(masking, Masking):
        return masking
    known = [field.name for field in fields(Masking)]
    if not isinstance(masking, Mapping) or not set(masking) <= set(known):
        raise ValueError(f"masking must be a Masking, or a dict with keys among {', '.join(known)}; got {masking!r}")
    return Masking(**masking)


class _CroppingLoss:
    """Measures how much audio `pad=False` discards in the first batches, and warns once if that is a lot."""

    _ENOUGH = 64

    def __init__(self) -> None:
        self._batches: list[tuple[int, int, int]] = []
        self.done: dict[str, object] = {}

    def add(self, counts: list[int], num_items: int) -> None:
        self._batches.append((len(counts), sum(counts), min(counts) * len(counts)))
        clips, available, kept = map(sum, zip(*self._batches, strict=True))
        if clips < min(self._ENOUGH, num_items // 2):
            return
        mine = object()  # Only one thread's `setdefault` wins.
        if self.done.setdefault("by", mine) is mine and kept < 0.8 * available:
            warn(
                f"pad=False crops each batch to its shortest clip, which discards {1 - kept / available:.0%} of the "
                "audio; batch with max_tokens, which groups clips of similar length, or use pad=True"
            )

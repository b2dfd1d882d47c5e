"""`AudioText`: Whisper's log-mel spectrogram, the waveform and its text."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid, to_numbers
from avfeed._base.errors import warn
from avfeed._fill.binding import DeclaredRecipe
from avfeed._fill.columns import ColumnOutput
from avfeed._fill.declaration import Context, Declaration
from avfeed._fill.media import Media
from avfeed._fill.protocol import Batch, Reasons
from avfeed._fill.waves.outputs import CropOutput, trim_joined
from avfeed._ops.log_mel import MAX_MELS, NUM_SAMPLES, SAMPLE_RATE
from avfeed._plan.widths import PadTo, check_pad_to, round_up
from avfeed._waves.reader import WaveReader

_TEXTS = {"text": "", "task": "asr", "Q": ""}  # with what an empty cell gives
_READER = WaveReader(sample_rate=SAMPLE_RATE, channels=0, max_samples=NUM_SAMPLES, min_samples=SAMPLE_RATE, joined=True)


@dataclass(frozen=True, kw_only=True)
class AudioText(DeclaredRecipe):
    """Loads Whisper's log-mel spectrogram, the waveform and its text, for Whisper and models such as SALMONN.

    The waveform is the first channel at 16 kHz, followed by any files in the row's `expand_wav` column. It is padded
    with silence to at least 1 s, and cut after 30 s.

    A batch has `mel` float32 `[B, num_mels, 3000]`, `audio` float32 `[B, N]`, `lengths` int64 `[B]`, `padding_mask`
    bool `[B, N]`, which is True on padding, and the lists of strings `text`, `task` and `Q`.

    Args:
        num_mels: The number of mel bins: 80 for most Whisper models, and 128 for large-v3.
        pad_to: Round N up to a multiple of this integer, or to the next of these widths.

    Examples:
        >>> batch = next(iter(avfeed.Loader("speech/train.jsonl", avfeed.recipes.AudioText(), batch_size=4)))
        >>> batch["mel"].shape, len(batch["text"])
        ((4, 80, 3000), 4)
    """

    num_mels: int = 80
    pad_to: PadTo = None

    kind: ClassVar[str] = "audio"

    def __post_init__(self) -> None:
        is_integer = isinstance(self.num_mels, Integral) and not isinstance(self.num_mels, bool)
        if not is_integer or not 1 <= int(self.num_mels) <= MAX_MELS:
            raise ValueError(f"num_mels must be an integer from 1 to {MAX_MELS}, usually 80; got {self.num_mels!r}")
        object.__setattr__(self, "pad_to", check_pad_to(self.pad_to))

    def __declare__(self, context: Context) -> Declaration:
        context.refuse_if_ragged(pad_to=self.pad_to)
        return _AudioText(self, ragged=context.ragged)

    def finish(self, batch: Batch) -> Batch:
        """Trim the padding that was reserved for `expand_wav` files and turned out not to be needed.

        Args:
            batch: A batch whose rows are all filled.

        Returns:
            The same batch.
        """
        trim_joined(batch, self.pad_to)
        return batch


class _AudioText(Declaration):
    size_rate = SAMPLE_RATE

    def __init__(self, recipe: AudioText, *, ragged: bool) -> None:
        self._pad_to = recipe.pad_to
        self.outputs = [
            CropOutput("audio", _READER, pad_to=recipe.pad_to, num_mels=int(recipe.num_mels), ragged=ragged),
            *(ColumnOutput(name, name, default=default) for name, default in _TEXTS.items()),
        ]

    def unusable(self, media: Media) -> Reasons:
        table = media.table
        _READER.warn_about(table)
        if long := int(np.count_nonzero(table.spans(SAMPLE_RATE)[1] > NUM_SAMPLES)):
            warn(
                f"{long:,} of {len(table):,} clips last over 30 s, and only their first 30 s are loaded, with all "
                "of their text; filter them out, or list shorter spans with offset and duration"
            )
        if not table.has("text"):
            warn("this source has no 'text' column, so every text is empty; scan(rename=) or --rename maps another")
            return {}
        return {"no text": ~is_valid(table.column("text"))}

    def sizes(self, media: Media) -> NDArray[np.integer]:
        """A row with `expand_wav` counts as 30 s, since those files are not probed."""
        counts = media.table.spans(SAMPLE_RATE)[1].clip(SAMPLE_RATE, NUM_SAMPLES)
        if media.table.has("expand_wav"):
            files = pc.list_value_length(media.table.column("expand_wav"))
            counts[is_valid(files) & (to_numbers(files) > 0)] = NUM_SAMPLES
        return round_up(counts, self._pad_to)

"""`CodecTTS`: codec tokens with their phones, for VALL-E and similar models."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_flag
from avfeed._catalog.catalog import Catalog, table_of
from avfeed._fill.binding import DeclaredRecipe
from avfeed._fill.declaration import Context, Declaration
from avfeed._fill.media import Media
from avfeed._fill.protocol import Reasons
from avfeed._fill.tokens import TokenOutput, phone_symbols, token_corpus
from avfeed._plan.widths import check_pad_to, round_up


@dataclass(frozen=True, kw_only=True)
class CodecTTS(DeclaredRecipe):
    """Loads audio codec tokens with their phones, for VALL-E and similar text-to-speech models.

    The source is a folder in Amphion's layout, one of the JSON lists in such a folder, or a pack. `avfeed.tokenize`
    writes that layout. The loader's `max_tokens` counts codec frames.

    A batch has `tokens` `[B, T, Q]` for Q codebooks, `token_lengths` `[B]`, `phones` `[B, P]` and `phone_lengths`
    `[B]`. All are int64, and padding is 0.

    Args:
        add_blank: Whether to insert a 0 before, between and after the phone ids.
        min_duration: Skip utterances whose `Duration` is this many seconds or less. None sets no limit.
        max_duration: Skip utterances whose `Duration` is this many seconds or more. None sets no limit.
        pad_to: Round T up to a multiple of this integer, or to the next of these widths.
        pad_phones_to: Round P up in the same way.
    """

    kind: ClassVar[str] = "tokens"

    add_blank: bool = True
    min_duration: float | None = 0.5
    max_duration: float | None = 14.0
    pad_to: int | tuple[int, ...] | None = None
    pad_phones_to: int | tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        check_flag("add_blank", self.add_blank)
        for name in ("min_duration", "max_duration"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int | float) and value >= 0):
                raise ValueError(f"{name} must be a number of seconds or None, got {value!r}")
        if self.max_duration is not None and self.max_duration <= (self.min_duration or 0):
            raise ValueError(f"max_duration must be above min_duration, got {self.max_duration}")
        for name in ("pad_to", "pad_phones_to"):
            object.__setattr__(self, name, check_pad_to(getattr(self, name)))

    @staticmethod
    def symbols(catalog: Catalog) -> list[str]:
        """Return the symbol of each phone id.

        Args:
            catalog: The catalog of a tokenized corpus, from `avfeed.scan`.

        Returns:
            A list that is indexed by phone id. Its length is the size of the model's phone vocabulary.
        """
        return phone_symbols(table_of(catalog))

    def __declare__(self, context: Context) -> Declaration:
        context.refuse_if_ragged(pad_to=self.pad_to, pad_phones_to=self.pad_phones_to)
        return _CodecTTS(self, ragged=context.ragged)


class _CodecTTS(Declaration):
    def __init__(self, recipe: CodecTTS, *, ragged: bool) -> None:
        self._recipe = recipe
        self.outputs = [
            TokenOutput(
                "tokens",
                add_blank=recipe.add_blank,
                pad_to=recipe.pad_to,
                pad_phones_to=recipe.pad_phones_to,
                ragged=ragged,
            )
        ]

    def unusable(self, media: Media) -> Reasons:
        recipe, table, codebooks = self._recipe, media.table, token_corpus(media).codebooks
        seconds = table.numbers("file_duration", np.nan)
        reasons = {f"not of {codebooks} codebooks": table.numbers("num_codebooks", 0) != codebooks}
        if recipe.min_duration is not None:
            reasons[f"{recipe.min_duration:g} s or shorter"] = seconds <= recipe.min_duration
        if recipe.max_duration is not None:
            reasons[f"{recipe.max_duration:g} s or longer"] = seconds >= recipe.max_duration
        readable = ~table.errors()
        return {reason: mask & readable for reason, mask in reasons.items()}

    def sizes(self, media: Media) -> NDArray[np.integer]:
        return round_up(token_corpus(media).frames, self._recipe.pad_to)

    def seconds(self, media: Media) -> NDArray[np.float64]:
        """A corpus does not state its codec's frame rate, so derive it from each item's frames and duration."""
        return np.asarray(media.table.seconds() * (self.sizes(media) / token_corpus(media).frames.clip(1)))

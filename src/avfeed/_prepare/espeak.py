"""Converts text to phones with phonemizer and espeak-ng."""

import functools
import logging
import re
import threading
from dataclasses import dataclass
from typing import Any

from avfeed._base.errors import MissingExtraError, require

CURLY_QUOTES = "\u201c\u201d"

_STRAIGHT_QUOTES = str.maketrans(CURLY_QUOTES, '""')
_PHONE = re.compile(r"\w+|[^\w\s|]")
_one_at_a_time = threading.Lock()  # espeak keeps its state in globals


@dataclass(frozen=True)
class Espeak:
    """Gives phones without stress marks, each punctuation mark as a phone, and `_` between words."""

    language: str = "en-us"
    straighten_quotes: bool = True  # as Amphion does, so its tables have `"` and no curly double quotes

    def __call__(self, text: str) -> list[str]:
        separator = require("phonemizer.separator", "tts").Separator(word="_", syllable="", phone="|")
        if self.straighten_quotes:
            text = text.translate(_STRAIGHT_QUOTES)
        with _one_at_a_time:
            backend = _backend(self.language)
            spoken = (
                backend.phonemize([" ".join(text.split())], separator=separator, strip=True) if text.strip() else []
            )
        words = [found for word in "_".join(spoken).split("_") if (found := _PHONE.findall(word))]
        return [phone for word in words for phone in (*word, "_")][:-1]


@functools.cache
def _backend(language: str) -> Any:
    espeak = require("phonemizer.backend", "tts").EspeakBackend
    if not espeak.is_available():
        raise MissingExtraError(
            "phones come from espeak-ng, which is not installed: run `apt install espeak-ng` or "
            "`brew install espeak-ng`, or pass a function of your own as `phonemize`"
        )
    if not espeak.is_supported_language(language):
        raise ValueError(f"espeak-ng has no language {language!r}; `espeak-ng --voices` lists them")
    # It warns of every sentence in which espeak joins two words, which is no fault.
    quiet = logging.Logger("phonemizer", logging.ERROR)
    return espeak(language, preserve_punctuation=True, with_stress=False, language_switch="remove-flags", logger=quiet)

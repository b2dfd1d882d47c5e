"""The character ids and text cleaners that Amphion takes from Tacotron."""

import functools
import re
import string
from collections.abc import Callable
from typing import Any

from avfeed._base.errors import require

_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CHARACTERS = "_-!'(),.:;? " + string.ascii_uppercase + string.ascii_lowercase
_STRESSED = [vowel + stress for vowel in _VOWELS.split() for stress in ("", "0", "1", "2")]
_PHONES = [*sorted(_CONSONANTS.split() + _STRESSED), "sp", "spn", "sil"]

_CHARACTER_IDS = {character: number for number, character in enumerate(_CHARACTERS) if character != "_"}
_PHONE_IDS = {phone: number for number, phone in enumerate(_PHONES, len(_CHARACTERS))}

# "misess" is how trained models have seen it.
_ABBREVIATIONS = {
    "capt": "captain",
    "co": "company",
    "col": "colonel",
    "dr": "doctor",
    "drs": "doctors",
    "esq": "esquire",
    "ft": "fort",
    "gen": "general",
    "hon": "honorable",
    "jr": "junior",
    "lt": "lieutenant",
    "ltd": "limited",
    "maj": "major",
    "mr": "mister",
    "mrs": "misess",
    "rev": "reverend",
    "sgt": "sergeant",
    "st": "saint",
}


def text_ids(text: str, cleaners: list[str]) -> list[int]:
    """The ids of the cleaned characters, and of the ARPAbet phones inside braces. Unknown ones are dropped."""
    ids = []
    for number, segment in enumerate(re.split(r"\{(.+?)\}", text)):
        if number % 2:
            ids += [_PHONE_IDS[word] for word in segment.split() if word in _PHONE_IDS]
            continue
        for name in cleaners:
            segment = _CLEANERS[name](segment)
        ids += [_CHARACTER_IDS[character] for character in segment if character in _CHARACTER_IDS]
    return ids


def check_cleaners(names: Any) -> list[str]:
    """Validate a list of cleaners' names, and return a copy."""
    if names is None or isinstance(names, str) or not all(name in _CLEANERS for name in names):
        raise ValueError(
            "use_text and phone_extractor='lexicon' need cfg.preprocess.text_cleaners, "
            f"a list of names from {list(_CLEANERS)}; got {names!r}"
        )
    return list(names)


def _basic(text: str) -> str:
    return re.sub(r"\s+", " ", text.lower())


def _transliterated(text: str) -> str:
    return _basic(require("unidecode", "tts").unidecode(text))


def _english(text: str) -> str:
    text = re.sub(r"\d[\d,]+\d", lambda found: found[0].replace(",", ""), _transliterated(text))
    text = re.sub(r"\$([\d.,]*\d)", lambda found: _dollars(found[1].replace(",", "")), text)
    text = re.sub(r"(\d+)\.(\d+)", r"\1 point \2", text)
    text = re.sub(r"\d+(?:st|nd|rd|th)", lambda found: _words(found[0]), text)
    text = re.sub(r"\d+", lambda found: _cardinal(found[0]), text)
    return _basic(re.sub(rf"\b({'|'.join(_ABBREVIATIONS)})\.", lambda found: _ABBREVIATIONS[found[1]], text))


def _dollars(amount: str) -> str:
    if amount.count(".") > 1:
        return f"{amount} dollars"
    counts = zip((part.lstrip("0") for part in amount.split(".")), ("dollar", "cent"), strict=False)
    return ", ".join(f"{count} {unit}{'s' * (count != '1')}" for count, unit in counts if count) or "zero dollars"


def _cardinal(digits: str) -> str:
    """Numbers from 1001 to 2999 are read as years."""
    digits = digits.lstrip("0") or "0"
    if len(digits) != 4 or not 1000 < int(digits) < 3000 or digits.startswith("200"):
        return _words(digits, andword="")
    if digits.endswith("00"):
        return f"{_words(digits[:2])} hundred"
    return _words(digits, group=2, zero="oh").replace(", ", " ")


def _words(number: str, **options: Any) -> str:
    if len(number) > 33:  # English has no names for these, so they are read digit by digit.
        options = {"group": 1}
    return str(_speller().number_to_words(number, **options))


@functools.cache
def _speller() -> Any:
    return require("inflect", "tts").engine()


_CLEANERS: dict[str, Callable[[str], str]] = {
    "basic_cleaners": _basic,
    "transliteration_cleaners": _transliterated,
    "english_cleaners": _english,
}

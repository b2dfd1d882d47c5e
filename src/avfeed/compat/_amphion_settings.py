"""The settings of `cfg.preprocess`, and the rule by which they turn phones or text into ids."""

import os
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from avfeed._base.errors import warn
from avfeed._ops.tokens import with_blanks
from avfeed._scan.manifests.amphion import PHONE_FOLDER, SYMBOLS, TOKEN_FOLDER
from avfeed._scan.phones import PhoneTable
from avfeed._storage import join
from avfeed.compat._amphion_text import check_cleaners, text_ids


@dataclass(frozen=True)
class Settings:
    """The settings that the datasets read. The defaults are those of Amphion's VALL-E recipe."""

    processed_dir: str | None = None
    train_file: str = "train.json"
    valid_file: str = "test.json"
    min_duration: float = 0.5
    max_duration: float = 14
    sample_rate: int = 24000
    codec_hop_size: int = 320
    use_acoustic_token: bool = True
    acoustic_token_dir: str = TOKEN_FOLDER
    use_phone: bool = True
    phone_dir: str = PHONE_FOLDER
    phone_extractor: str = "espeak"
    language: str = "en-us"
    symbols_dict: str = SYMBOLS
    add_blank: bool = True
    use_text: bool = False
    text_cleaners: list[str] | None = None
    use_spkid: bool = False
    spk2id: str = "spk2id.json"
    utt2spk: str = "utt2spk"
    use_mel: bool = False
    mel_dir: str = "mels"
    n_mel: int = 80
    use_min_max_norm_mel: bool = False
    mel_min_max_stats_dir: str = "mel_min_max_stats"
    use_linear: bool = False
    linear_dir: str = "linears"
    use_frame_pitch: bool = False
    pitch_dir: str = "pitches"
    use_uv: bool = False
    uv_dir: str = "uvs"
    use_frame_energy: bool = False
    energy_dir: str = "energys"
    use_audio: bool = False
    extract_audio: bool = False
    audio_dir: str = "audios"

    @classmethod
    def of(cls, cfg: Any) -> Self:
        given = [field.name for field in fields(cls) if hasattr(cfg.preprocess, field.name)]
        return cls(**{name: getattr(cfg.preprocess, name) for name in given})

    def folder(self, dataset: str) -> str:
        """The folder of a dataset."""
        if self.processed_dir is None:
            raise ValueError("cfg.preprocess.processed_dir must name the folder that holds the datasets")
        return join(os.fspath(self.processed_dir), dataset)


class Phones:
    """Converts phones or text to ids, the same way for training and inference. Each phone table is read once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tables: dict[str, PhoneTable] = {}
        self.spells_phones = not settings.use_text and settings.use_phone and settings.phone_extractor == "lexicon"
        self._cleaners = check_cleaners(settings.text_cleaners) if settings.use_text or self.spells_phones else []
        if self.spells_phones:
            warn(
                "phone_extractor='lexicon' encodes phones letter by letter ('AH0' as a, h, z, e, r, o). "
                "The ids are kept so, because trained models and Amphion's inference share them"
            )

    def table(self, dataset: str) -> PhoneTable:
        if dataset not in self._tables:
            self._tables[dataset] = PhoneTable(join(self._settings.folder(dataset), self._settings.symbols_dict))
        return self._tables[dataset]

    def of_text(self, text: str) -> NDArray[np.int64]:
        return np.array(text_ids(text, self._cleaners), np.int64)

    def of_phones(self, origin: str, dataset: str, phones: list[bytes]) -> NDArray[np.int64]:
        if self.spells_phones:
            ids = text_ids(b" ".join(phones).decode(errors="replace"), self._cleaners)
        else:
            ids = self.table(dataset).encode(origin, phones)
        return with_blanks(ids) if self._settings.add_blank else np.array(ids, np.int64)

"""Amphion's training dataset."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError, MediaError, require, warn
from avfeed._media.audio.files import read_audio
from avfeed._media.npy import codes_shape, read_array
from avfeed._scan.manifests.amphion import read_entries
from avfeed._scan.manifests.json_entries import read_document
from avfeed._scan.manifests.text import read_lines
from avfeed._scan.phones import split_phones
from avfeed._storage import join, read_bytes
from avfeed.compat._amphion_settings import Phones, Settings

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


class VALLEDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """The codec tokens and phones of one preprocessed dataset. An item's files are read on access.

    Args:
        cfg: Amphion's configuration. Settings are read from `cfg.preprocess`. A missing setting has the value that
            Amphion's VALL-E recipe gives it.
        dataset: The name of a folder in `cfg.preprocess.processed_dir`.
        is_valid: Read the validation list (`valid_file`) instead of the training list (`train_file`).
    """

    def __init__(self, cfg: Any, dataset: str, is_valid: bool = False) -> None:
        if not isinstance(dataset, str):
            raise TypeError(f"dataset must be the name of a folder in processed_dir, got {dataset!r}")
        self.cfg = cfg
        self._settings = settings = Settings.of(cfg)
        if not settings.use_acoustic_token:
            raise ValueError("VALL-E trains on codec tokens, so cfg.preprocess.use_acoustic_token must be true")
        self._name, self._folder = dataset, settings.folder(dataset)
        self._phones = Phones(settings)
        self.metafile_path = join(self._folder, settings.valid_file if is_valid else settings.train_file)
        self.metadata = self.get_metadata()
        if not self.metadata:
            warn(
                f"{self.metafile_path}: no utterance lasts between min_duration={settings.min_duration} and "
                f"max_duration={settings.max_duration} s, so the dataset is empty"
            )
        self.all_num_frames = [entry["Duration"] for entry in self.metadata]
        seconds = np.array(self.all_num_frames, np.float64)
        self.num_frame_indices = np.argsort(seconds, kind="stable").astype(np.int64)
        self.num_frame_sorted = seconds[self.num_frame_indices]
        self._speakers = self._read_speakers() if settings.use_spkid else {}
        self._mel_ranges: dict[str, list[NDArray[Any]]] = {}
        if settings.use_phone and not settings.use_text and not self._phones.spells_phones:
            for name in {entry["Dataset"] for entry in self.metadata}:
                self._phones.table(name)

    def get_metadata(self) -> list[dict[str, Any]]:
        """Read the entries that last longer than `min_duration` and shorter than `max_duration`."""
        low, high = self._settings.min_duration, self._settings.max_duration
        return [entry for entry in read_entries(self.metafile_path) if low < entry["Duration"] < high]

    def get_dataset_name(self) -> str:
        """Return the `Dataset` field of the first entry."""
        return str(self.metadata[0]["Dataset"]) if self.metadata else self._name

    def get_dur(self, index: int) -> float:
        """Return an entry's `Duration`, in seconds.

        Args:
            index: The entry's index.
        """
        seconds: float = self.metadata[index]["Duration"]
        return seconds

    def get_num_frames(self, index: int) -> int:
        """Return the number of codec frames that batching counts for an entry, which is often one less than it has.

        Args:
            index: The entry's index.
        """
        return int(self.get_dur(index) * (self._settings.sample_rate // self._settings.codec_hop_size))

    def __len__(self) -> int:
        return len(self.metadata)

    def __getitem__(self, index: int) -> dict[str, Any]:
        settings, entry = self._settings, self.metadata[index]
        item = self._features(entry)
        if settings.use_text:
            item["phone_seq"] = self._phones.of_text(self._field(entry, "Text"))
        elif settings.use_phone:
            address = join(join(self._folder, settings.phone_dir), f"{entry['Uid']}.phone")
            phones = split_phones(address, read_bytes(address))
            item["phone_seq"] = self._phones.of_phones(address, entry["Dataset"], phones)
        if "phone_seq" in item:
            item["phone_len"] = len(item["phone_seq"])
        address = self._file(entry, settings.acoustic_token_dir)
        codes = read_array(address)
        item.setdefault("target_len", codes_shape(address, codes.shape, codes.dtype)[0])
        item["acoustic_token"] = codes.copy(order="K")
        return item

    def _features(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Read the optional features, which VALL-E's recipe turns off. The first with frames sets `target_len`."""
        settings, item = self._settings, dict[str, Any]()

        def fitted(folder: str) -> NDArray[Any]:
            values = self._array(entry, folder, 1)
            length = item.setdefault("target_len", len(values))
            return np.pad(values[:length], (0, max(length - len(values), 0)))

        if settings.use_spkid:
            name = f"{entry['Dataset']}_{entry['Uid']}"
            if name not in self._speakers:
                raise ManifestError(f"{join(self._folder, settings.utt2spk)}: no line gives the speaker of {name!r}")
            item["spk_id"] = np.array([self._speakers[name]], np.int32)
        if settings.use_mel:
            item["mel"] = self._mel(entry).T
            item["target_len"] = len(item["mel"])
        if settings.use_linear:
            item["linear"] = self._array(entry, settings.linear_dir, 2).T
            item.setdefault("target_len", len(item["linear"]))
        if settings.use_frame_pitch:
            item["frame_pitch"] = fitted(settings.pitch_dir)
            if settings.use_uv:
                item["frame_uv"] = (fitted(settings.uv_dir) == 0).astype(np.int64)
        if settings.use_frame_energy:
            item["frame_energy"] = fitted(settings.energy_dir)
        if settings.use_audio:
            extracted = settings.extract_audio
            address = self._file(entry, settings.audio_dir, ".wav") if extracted else self._field(entry, "Path")
            item["audio"] = read_audio(address).samples.mean(axis=0)
            item["audio_len"] = len(item["audio"])
        return item

    def _mel(self, entry: dict[str, Any]) -> NDArray[Any]:
        settings, dataset = self._settings, entry["Dataset"]
        mel = self._array(entry, settings.mel_dir, 2)
        if len(mel) != settings.n_mel:
            raise MediaError(self._file(entry, settings.mel_dir), f"it has {len(mel)} bins, but n_mel={settings.n_mel}")
        if not settings.use_min_max_norm_mel:
            return mel
        if dataset not in self._mel_ranges:
            folder = join(settings.folder(dataset), settings.mel_min_max_stats_dir)
            self._mel_ranges[dataset] = [read_array(f"{folder}/mel_{end}.npy").reshape(-1, 1) for end in ("min", "max")]
        low, high = self._mel_ranges[dataset]
        return np.asarray((mel - low) / (high - low + 1e-12) * 2 - 1)

    def _file(self, entry: dict[str, Any], folder: str, suffix: str = ".npy") -> str:
        return f"{join(self._settings.folder(entry['Dataset']), folder)}/{entry['Uid']}{suffix}"

    def _array(self, entry: dict[str, Any], folder: str, ndim: int) -> NDArray[Any]:
        address = self._file(entry, folder)
        array = read_array(address)
        if array.ndim != ndim:
            raise MediaError(address, f"expected an array of {ndim} dimensions, got shape {list(array.shape)}")
        return array.copy(order="K")

    def _field(self, entry: dict[str, Any], key: str) -> str:
        value = entry.get(key)
        if not isinstance(value, str):
            raise ManifestError(f"{self.metafile_path}: expected a string under {key!r} in {entry['Uid']!r}")
        return value

    def _read_speakers(self) -> dict[str, int]:
        """The speaker id of each `<Dataset>_<Uid>`."""
        table, listing = join(self._folder, self._settings.spk2id), join(self._folder, self._settings.utt2spk)
        try:
            ids = {name: int(number) for name, number in read_document(table).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise ManifestError(f"{table}: expected a JSON object from speaker to integer ({error})") from None
        speakers, wanted = {}, {f"{entry['Dataset']}_{entry['Uid']}" for entry in self.metadata}
        for number, line in enumerate(read_lines(listing).to_pylist(), 1):
            utterance, _, speaker = (field.strip() for field in line.partition("\t"))
            if utterance in wanted:
                if speaker not in ids:
                    raise ManifestError(f"{listing}, line {number}: the speaker {speaker!r} is not in {table}")
                speakers[utterance] = ids[speaker]
        return speakers

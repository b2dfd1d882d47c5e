"""Multilingual LibriSpeech. Each split's folder has:

transcripts.txt                             lines of `SPEAKER_BOOK_N<TAB>text`
audio/SPEAKER/BOOK/SPEAKER_BOOK_N.flac      or .opus
"""

import re
from functools import partial

import pyarrow as pa

from avfeed._catalog.paths import stems
from avfeed._scan.corpora import transcripts
from avfeed._scan.corpora.transcripts import Transcripts
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows

_ID = r"(?P<speaker>\d+)_(?P<book>\d+)_\d+"
_is_id = re.compile(_ID).fullmatch
_read_file = partial(transcripts.read_utterances, is_id=_is_id)


def _stem(name: str) -> str:
    """Where an utterance is in `audio/`."""
    return "/".join([*name.split("_")[:2], name])


def _read_folder(root: str, files: pa.Array, audio: pa.Array) -> pa.Table:
    texts = transcripts.utterance_table(root, files, _read_file, lambda folder, name: f"{folder}audio/{_stem(name)}")
    text = transcripts.matched(texts, stems(audio), root)["text"]
    return pa.table({"text": text, **transcripts.id_parts(audio, _ID)})


def _recognises(manifest: Manifest) -> bool:
    return manifest.name == "transcripts.txt" and _is_id(transcripts.first_id(manifest)) is not None


def _first_audio(manifest: Manifest) -> list[str]:
    stem = _stem(transcripts.first_id(manifest))
    return [manifest.in_root(folder + stem + end) for end in (".flac", ".opus", ".wav") for folder in ("audio/", "")]


def _read_split(manifest: Manifest) -> Rows:
    utterances, suffix = _read_file(manifest.address), transcripts.present_suffix(_first_audio(manifest))
    paths = pa.array([_stem(name) + suffix for name, _ in utterances], pa.large_string())
    texts = pa.array([text for _, text in utterances], pa.large_string())
    table = pa.table({"path": paths, "text": texts, **transcripts.id_parts(paths, _ID)})
    return Rows(manifest.address, table, kind="audio", subfolder="audio")


TRANSCRIPTS = Transcripts("mls", r"/transcripts\.txt$", r"/audio/\d+/\d+/\d+_\d+_\d+\.\w+$", _read_folder)
FORMAT = Format("mls", _read_split, _recognises, _first_audio)

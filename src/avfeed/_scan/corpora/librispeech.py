"""LibriSpeech.

SPEAKER/CHAPTER/SPEAKER-CHAPTER.trans.txt    lines of `SPEAKER-CHAPTER-N TEXT`
SPEAKER/CHAPTER/SPEAKER-CHAPTER-N.flac       or .wav, where it was converted
"""

import re
from functools import partial

import pyarrow as pa

from avfeed._catalog.paths import stems
from avfeed._scan.corpora import transcripts
from avfeed._scan.corpora.transcripts import Transcripts
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows

_FILES = r"(?i)/\w+-\w+\.trans\.txt$"
_ID = r"(?P<speaker>\w+)-(?P<chapter>\w+)-\d+"
_read_file = partial(transcripts.read_utterances, is_id=re.compile(_ID).fullmatch)


def _read_folder(root: str, files: pa.Array, audio: pa.Array) -> pa.Table:
    texts = transcripts.utterance_table(root, files, _read_file, str.__add__)
    text = transcripts.matched(texts, stems(audio), root)["text"]
    return pa.table({"text": text, **transcripts.id_parts(audio, _ID)})


def _first_audio(manifest: Manifest) -> list[str]:
    return [manifest.in_root(transcripts.first_id(manifest) + suffix) for suffix in (".flac", ".wav")]


def _read_chapter(manifest: Manifest) -> Rows:
    utterances, suffix = _read_file(manifest.address), transcripts.present_suffix(_first_audio(manifest))
    paths = pa.array([name + suffix for name, _ in utterances], pa.large_string())
    columns = {"path": paths, "text": [text for _, text in utterances], **transcripts.id_parts(paths, _ID)}
    return Rows(manifest.address, pa.table(columns), kind="audio")


TRANSCRIPTS = Transcripts("librispeech", _FILES, r"/\w+-\w+-\d+\.\w+$", _read_folder)
FORMAT = Format("librispeech", _read_chapter, lambda manifest: bool(re.search(_FILES, manifest.address)), _first_audio)

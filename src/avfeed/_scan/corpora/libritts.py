"""LibriTTS and LibriTTS-R: `SPEAKER_CHAPTER_N_M.normalized.txt` beside `SPEAKER_CHAPTER_N_M.wav`."""

import pyarrow as pa

from avfeed._catalog.paths import stems
from avfeed._scan.corpora import transcripts
from avfeed._scan.corpora.transcripts import Transcripts, Utterance
from avfeed._scan.sidecars import read_text

_SUFFIX = ".normalized.txt"


def _read_file(address: str) -> list[Utterance]:
    return [(address.rpartition("/")[2].removesuffix(_SUFFIX), read_text(address))]


def _read_folder(root: str, files: pa.Array, audio: pa.Array) -> pa.Table:
    texts = transcripts.utterance_table(root, files, _read_file, str.__add__)
    text = transcripts.matched(texts, stems(audio), root)["text"]
    return pa.table({"text": text, **transcripts.id_parts(audio, r"^(?P<speaker>\d+)_(?P<chapter>\d+)_")})


TRANSCRIPTS = Transcripts("libritts", r"\.normalized\.txt$", r"\.(wav|flac)$", _read_folder)

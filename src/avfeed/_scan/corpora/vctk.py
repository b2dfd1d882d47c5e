"""VCTK. Version 0.92 has each utterance from two microphones, and both are rows. Some utterances have no text.

txt/SPEAKER/SPEAKER_N.txt
wav48_silence_trimmed/SPEAKER/SPEAKER_N_mic1.flac    or, in version 0.80, wav48/SPEAKER/SPEAKER_N.wav
"""

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._scan.corpora import transcripts
from avfeed._scan.corpora.transcripts import Transcripts, Utterance
from avfeed._scan.sidecars import read_text

_AUDIO = r"wav\d\d(?:_silence_trimmed)?/([^/]+/[^/]+?_\d+)(?:_mic\d)?\.\w+$"


def _read_file(address: str) -> list[Utterance]:
    return [(address.rpartition("/")[2].removesuffix(".txt"), read_text(address))]


def _read_folder(root: str, files: pa.Array, audio: pa.Array) -> pa.Table:
    texts = transcripts.utterance_table(root, files, _read_file, str.__add__)
    text = transcripts.matched(texts, pc.replace_substring_regex(audio, _AUDIO, r"txt/\1"), root)["text"]
    parts = transcripts.id_parts(audio, r"^(?P<speaker>[^_]+)_\d+_?(?P<mic>mic\d)?")
    return pa.table({"text": text, **parts})


TRANSCRIPTS = Transcripts("vctk", r"/txt/[^/]+/[^/]+_\d+\.txt$", "/" + _AUDIO, _read_folder)

"""Public corpora as they are downloaded: one reader for each layout, recognised by its fixed names or header.

A reader provides a `Format` if one file lists the items, or `Transcripts` if the text is in files beside the media.
"""

from avfeed._scan.corpora import (
    av_hubert,
    chat,
    common_voice,
    gigaspeech,
    kaldi,
    label_list,
    lhotse,
    librispeech,
    libritts,
    ljspeech,
    mls,
    nemo_tarred,
    shar,
    speechbrain,
    vctk,
)

# In the order in which they are tried.
MANIFESTS = (
    *(kaldi.FORMAT, shar.FORMAT, lhotse.FORMAT, gigaspeech.FORMAT, nemo_tarred.FORMAT, speechbrain.FORMAT),
    *(common_voice.FORMAT, librispeech.FORMAT, mls.FORMAT, ljspeech.FORMAT, av_hubert.FORMAT, label_list.FORMAT),
    chat.FORMAT,
)
TRANSCRIPTS = tuple(corpus.TRANSCRIPTS for corpus in (librispeech, libritts, mls, ljspeech, vctk, common_voice))
OTHER_NAMES = {
    **dict.fromkeys(("kinetics", "ucf101", "ssv2"), label_list.FORMAT.name),
    **dict.fromkeys(("llava", "qwenvl"), chat.FORMAT.name),
    "lhotseshar": shar.FORMAT.name,
}

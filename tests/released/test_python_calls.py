"""The audio and token recipes fill a batch in one native call, so a further row costs only a few Python calls."""

import sys

import pytest

import avfeed
from avfeed.recipes import AudioText, CodecTTS, Masking, Waveform
from tests.released.cases import INPUTS
from tests.support.token_corpus import write_tokens

FEW, MANY, STEPS = 4, 20, 3
ROWS = MANY * (STEPS + 1)
RECIPES = {
    "waveform": Waveform(),
    "data2vec": Waveform(max_samples=4000, pad=False, normalize=True, masking=Masking(clones=2)),
    "audio-text": AudioText(),
    "codec-tts": CodecTTS(),
}
# Calls for each further row, from files and from a pack, as counted in the first release.
RELEASED = {"waveform": (2.7, 1.7), "data2vec": (2.5, 1.5), "audio-text": (6.7, 5.7), "codec-tts": (2.7, 1.7)}


def write_source(name, folder):
    if name == "codec-tts":
        write_tokens(folder, ROWS)
        return folder
    folder.mkdir()
    clips = [INPUTS / "speech" / name for name in ("a.wav", "e.flac")]
    (folder / "train.csv").write_text("path,text\n" + "".join(f"{clips[n % 2]},line {n}\n" for n in range(ROWS)))
    return folder / "train.csv"


def calls_per_batch(source, recipe, batch_size):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"

    with avfeed.Loader(source, recipe, batch_size=batch_size, workers=0) as loader:
        batches = iter(loader)
        next(batches)
        before = sys.getprofile()
        sys.setprofile(count)
        try:
            for _ in range(STEPS):
                next(batches)
        finally:
            sys.setprofile(before)
    return calls / STEPS


@pytest.mark.parametrize("packed", [False, True], ids=["files", "pack"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_further_row_takes_no_more_python_calls_than_in_the_first_release(name, packed, tmp_path):
    recipe, source = RECIPES[name], write_source(name, tmp_path / "source")
    if packed:
        source = avfeed.pack(source, tmp_path / "pack", recipe).path
    many, few = (calls_per_batch(source, recipe, batch_size) for batch_size in (MANY, FEW))
    assert (many - few) / (MANY - FEW) < RELEASED[name][packed] + 0.9  # One more call a row fails.

import runpy

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._prepare import synthetic
from tests.examples.test_training import EXAMPLES

pytestmark = pytest.mark.slow


def test_huberts_labels_are_those_of_the_frames_in_the_window(tmp_path):
    pytest.importorskip("transformers")
    example = runpy.run_path(str(EXAMPLES / "train_hubert.py"))
    # Each sample holds the label of its frame, and no two frames of the corpus share one.
    table, labels = [str(tmp_path)], []
    for number, size in enumerate((40_000, 24_000, 24_399, 24_400, 31_234, 9_000)):
        units = 1000 * number + np.arange(size) // 320
        soundfile.write(tmp_path / f"{9 - number}.wav", units.astype(np.int16), 16000)
        table.append(f"{9 - number}.wav\t{size}")
        labels.append(" ".join(map(str, units[: size - 399 : 320])))
    (tmp_path / "train.tsv").write_text("\n".join(table) + "\n")
    (tmp_path / "train.km").write_text("\n".join(labels) + "\n")

    catalog, starts, clips = example["labelled"](tmp_path / "train.tsv", tmp_path / "train.km"), set(), set()
    with avfeed.Loader(catalog, example["RECIPE"], batch_size=5) as loader:
        for _ in range(8):
            for batch in loader:
                frames = (batch["audio"] * 32768).reshape(-1, 75, 320)[:, :74]
                assert (frames == batch["units"][:, :74, None]).all()
                starts.update(batch["start_seconds"].tolist())
                clips.update(batch["index"].tolist())
    assert len(starts) > 8 and clips == {0, 1, 2, 3, 4}


def test_the_vocoders_mel_is_that_of_its_segment(tmp_path):
    torch = pytest.importorskip("torch")
    mel_filter_bank = pytest.importorskip("transformers.audio_utils").mel_filter_bank
    example = runpy.run_path(str(EXAMPLES / "train_vocoder.py"))
    with avfeed.Loader(synthetic.write_speech(tmp_path, 4), example["RECIPE"], batch_size=4) as loader:
        batch = next(iter(loader))
    assert batch["audio"].shape == (4, 8192) and batch["start_seconds"].all()

    padded = torch.from_numpy(np.pad(batch["audio"].astype(float), ((0, 0), (384, 384)), "reflect"))
    window = torch.hann_window(1024, dtype=padded.dtype)
    power = torch.stft(padded, 1024, 256, window=window, center=False, return_complex=True).abs().mT.numpy() ** 2
    filters = mel_filter_bank(513, 80, 0, 8000, 22050, norm="slaney", mel_scale="slaney")
    np.testing.assert_allclose(batch["mel"], np.log(np.maximum(np.sqrt(power + 1e-9) @ filters, 1e-5)), atol=2e-3)

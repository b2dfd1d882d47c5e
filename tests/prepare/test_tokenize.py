"""The published EnCodec weights are not used here: these tests load a small random one from a folder."""

import copy
import json
import os
import shutil
import signal
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

import avfeed
from avfeed._prepare import destination
from avfeed._prepare.codec import Encodec, full_precision
from avfeed._prepare.espeak import Espeak
from avfeed._prepare.synthetic import speech
from avfeed.compat.amphion import VALLEDataset
from avfeed.recipes import CodecTTS
from tests.prepare.test_mending import away
from tests.prepare.test_pack import contents
from tests.support.needs import needs_espeak
from tests.support.token_corpus import config, letters, save_encodec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    return save_encodec(folder := tmp_path_factory.mktemp("codec")), folder


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Ten clips, of which the second is at another rate and the last two are unusable."""
    folder, rows = tmp_path_factory.mktemp("speech"), []
    for n in range(10):
        rate = 16000 if n == 1 else 24000
        soundfile.write(folder / f"{n}.wav", speech(0.6 + n / 100, rate, n), rate)
        rows.append({"path": f"{n}.wav", "text": f"say {n}" if n != 8 else " ", "speaker": f"{n:03}"})
    (folder / "9.wav").write_bytes(b"junk")
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "train.jsonl"


class Faulty:
    """`letters`, but for the first time that it meets row 5: then it raises, or kills its process."""

    __name__ = "letters"

    def __init__(self, marker, kill):
        self.marker, self.kill = marker, kill

    def __call__(self, text):
        if text == "say 5" and not self.marker.exists():
            self.marker.touch()
            if self.kill:
                os.kill(os.getpid(), signal.SIGKILL)
            raise ZeroDivisionError
        return letters(text)


def test_the_output_loads_with_the_recipe_and_the_drop_in(codec, manifest, tmp_path):
    report = avfeed.tokenize(manifest, dest := tmp_path / "toy", model=codec[1], phonemize=letters)
    assert (report.items, [Path(path).name for path, _ in report.left_out]) == (8, ["8.wav", "9.wav"])
    assert "8.wav: it has no text" in str(report)
    data, symbols = VALLEDataset(config(dest), "toy"), CodecTTS.symbols(avfeed.scan(dest))
    loader = avfeed.Loader(dest, CodecTTS(), shuffle=False, columns=["speaker"], workers=0)
    for n, batch in zip(range(8), loader, strict=True):
        wave = torch.from_numpy(avfeed.read_audio(manifest.with_name(f"{n}.wav"), sample_rate=24000).samples)
        with torch.no_grad():
            codes = codec[0].encode(wave[None], bandwidth=6.0).audio_codes[0, 0].T.numpy()
        assert codes.shape == (-(-wave.shape[1] // 320), 8) and len(np.unique(codes)) > 20
        np.testing.assert_array_equal(batch["tokens"][0], codes)
        np.testing.assert_array_equal(data[n]["acoustic_token"], codes, strict=True)
        np.testing.assert_array_equal(data[n]["phone_seq"], batch["phones"][0])
        assert "".join(symbols[number] for number in batch["phones"][0, 1::2]) == f"<bos>say_{n}<eos>"
        assert batch["speaker"] == [f"{n:03}"]


@pytest.mark.gpu
def test_a_gpu_gives_the_codes_of_the_model_on_that_gpu(codec, manifest, tmp_path):
    avfeed.tokenize(manifest, dest := tmp_path / "toy", model=codec[1], phonemize=letters, device="cuda")
    model = copy.deepcopy(codec[0]).cuda()
    for n, batch in zip(range(8), avfeed.Loader(dest, CodecTTS(), shuffle=False, workers=0), strict=True):
        wave = torch.from_numpy(avfeed.read_audio(manifest.with_name(f"{n}.wav"), sample_rate=24000).samples)
        with torch.no_grad(), full_precision():
            codes = model.encode(wave[None].cuda(), bandwidth=6.0).audio_codes[0, 0].T.cpu().numpy()
        np.testing.assert_array_equal(batch["tokens"][0], codes)


def test_an_interrupted_run_never_opens_and_resumes_to_the_same_files(codec, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(destination, "CHECKPOINT_SECONDS", 0)
    options = {"model": codec[1], "phonemize": Faulty(tmp_path / "met", kill=False)}
    with pytest.raises(ZeroDivisionError):
        avfeed.tokenize(manifest, dest := tmp_path / "a/toy", **options)
    for kind in (None, "tokens"):
        with pytest.raises(avfeed.ManifestError, match="has not finished"):
            avfeed.scan(dest, kind=kind)
    assert [avfeed.tokenize(manifest, dest, **options).resumed for _ in range(2)] == [4, 10]
    avfeed.tokenize(manifest, tmp_path / "b/toy", **options)
    assert contents(dest) == contents(tmp_path / "b/toy")


def test_splits_share_one_table_of_phones(codec, manifest, tmp_path):
    catalog, options = avfeed.scan(manifest), {"model": codec[1], "phonemize": letters, "bandwidth": 1.5}
    avfeed.tokenize(catalog.filter(np.arange(10) < 2), dest := tmp_path / "toy", **options)
    with pytest.warns(avfeed.AvfeedWarning, match=r"gains the phones \['2'\]"):
        avfeed.tokenize(catalog.filter(np.arange(10) == 2), dest, split="test", **options)
    train, test = (VALLEDataset(config(dest), "toy", is_valid) for is_valid in (False, True))
    assert (len(train), len(test), test[0]["acoustic_token"].shape[1]) == (2, 1, 2)
    np.testing.assert_array_equal(train[0]["phone_seq"][:10], test[0]["phone_seq"][:10])


def test_other_work_is_never_overwritten(codec, manifest, tmp_path):
    one, options = avfeed.scan(manifest).filter(np.arange(10) == 0), {"model": codec[1], "phonemize": letters}
    avfeed.tokenize(one, dest := tmp_path / "toy", **options)
    (dest / "test.json").write_text("[]")
    save_encodec(tmp_path / "other", seed=1)
    before = contents(dest)
    for source, folder, changes, message in [
        (manifest, dest, {}, "another source"),
        (one, dest, {"bandwidth": 1.5}, "bandwidth=6.0, not 1.5"),
        (one, dest, {"model": tmp_path / "other"}, "weights="),
        (one, dest, {"split": "test"}, "not written by"),
        (one, dest, {"split": "../x"}, "plain name"),
        (one, tmp_path, {}, "holds other files"),
        (manifest, manifest.with_name("tokens"), {}, "holds the source"),
    ]:
        with pytest.raises(ValueError, match=message):
            avfeed.tokenize(source, folder, **options | changes)
    assert contents(dest) == before


def test_wrong_arguments_get_clear_errors(codec, manifest, tmp_path):
    save_encodec(tmp_path / "stereo", audio_channels=2)
    (tmp_path / "empty").mkdir()
    for changes, message in [
        ({"model": tmp_path / "stereo"}, "is stereo"),
        ({"model": tmp_path / "empty"}, "empty"),
        ({"model": tmp_path / "absent"}, "cannot load the codec"),
        ({"bandwidth": 5}, "has bandwidths of"),
        ({"device": "gpu"}, "cannot use the device"),
        ({"device": "cuda:99"}, "cannot use the device"),
        ({"phonemize": str.upper}, "must return a list of phones"),
    ]:
        with pytest.raises(ValueError, match=message):
            avfeed.tokenize(manifest, tmp_path / "toy", **{"model": codec[1], "phonemize": letters} | changes)
    with pytest.raises(avfeed.ManifestError, match="needs each item's text"):
        avfeed.tokenize(manifest.parent, tmp_path / "toy", model=codec[1])
    assert avfeed.tokenize(manifest, tmp_path / "toy", model=codec[1], phonemize=letters).items == 8


def test_a_transformers_that_is_too_new_for_torch_is_named(codec, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.is_torch_available", lambda: False)
    model = shutil.copytree(codec[1], tmp_path / "model")  # one that is not loaded yet
    with pytest.raises(ImportError, match=r"transformers .* does not work with torch .*pip install"):
        avfeed.tokenize(manifest, tmp_path / "toy", model=model, phonemize=letters)


@needs_espeak
def test_espeak_gives_phones_word_marks_and_punctuation():
    assert " ".join(Espeak()("Hello,\n  world!")) == "h ə l oʊ , _ w ɜː l d !"
    assert (Espeak()(" "), Espeak()("?")) == ([], ["?"])
    with pytest.raises(ValueError, match="no language 'xx'"):
        Espeak("xx")("a")


@needs_espeak
def test_curly_double_quotes_become_straight_ones(codec, manifest, tmp_path):
    row = {"path": str(manifest.with_name("0.wav")), "text": "“Go,” we wrote"}
    (tmp_path / "quoted.jsonl").write_text(json.dumps(row))
    avfeed.tokenize(tmp_path / "quoted.jsonl", dest := tmp_path / "toy", model=codec[1])
    phones = (dest / "phones/train_000000000.phone").read_text("utf-8").split()
    assert phones == Espeak()('"Go," we wrote') and phones.count('"') == 2
    assert json.loads((dest / "train.json").read_text("utf-8"))[0]["Text"] == row["text"]


@needs_espeak
def test_espeak_is_the_default(codec, manifest, tmp_path):
    avfeed.tokenize(avfeed.scan(manifest).filter(np.arange(10) == 2), tmp_path / "toy", model=codec[1])
    assert (tmp_path / "toy/phones/train_000000002.phone").read_text("utf-8") == "s eɪ _ t uː"  # noqa: RUF001


@pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
@pytest.mark.parametrize("share", [0.2, 1], ids=["stopped", "finished"])
@pytest.mark.parametrize("saved", [False, True], ids=["away at the scan", "away later"])
def test_a_second_run_adds_the_items_whose_files_were_away(codec, manifest, tmp_path, share, saved):
    manifest = shutil.copytree(manifest.parent, tmp_path / "speech") / manifest.name
    source, options = avfeed.scan(manifest) if saved else manifest, {"model": codec[1], "phonemize": letters}
    with away([manifest.with_name(f"{n}.wav") for n in (1, 2, 6)]):
        with pytest.raises(avfeed.ManifestError, match="over max_failure_share") if share < 1 else nullcontext():
            assert avfeed.tokenize(source, tmp_path / "a/toy", max_failure_share=share, **options).items == 5
        assert (tmp_path / "a/toy/train.json").exists() == (share == 1)
    report = avfeed.tokenize(source, tmp_path / "a/toy", max_failure_share=share, **options)
    assert (report.items, report.resumed) == (8, 7 if share == 1 else 5 if saved else 0)
    avfeed.tokenize(source, tmp_path / "b/toy", **options)
    assert contents(tmp_path / "a/toy") == contents(tmp_path / "b/toy")


def test_tf32_is_off_while_a_gpu_encodes_and_then_as_it_was(monkeypatch):
    def uses_tf32():
        cudnn = torch.backends.cudnn
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    network = SimpleNamespace(encode=lambda *_, **__: SimpleNamespace(audio_codes=torch.tensor([uses_tf32()])))
    monkeypatch.setattr(Encodec, "_network", lambda self: network)
    [(during, _)] = Encodec(device="cuda").encode(SimpleNamespace(to=lambda device: None))
    assert (bool(during), uses_tf32()) == (False, True)


def test_on_ray_each_task_asks_for_a_gpu_and_the_driver_needs_none(codec, manifest, tmp_path, monkeypatch):
    asked, devices, encode = [], set(), Encodec.encode

    def remote(**options):
        asked.append((options["num_gpus"], options["max_calls"]))
        return lambda function: SimpleNamespace(remote=function)

    def on_cpu(method):
        return lambda self, *args: devices.add(self.device) or method(replace(self, device="cpu"), *args)

    ray = SimpleNamespace(is_initialized=lambda: True, cluster_resources=lambda: {"CPU": 64, "GPU": 2}, remote=remote)
    ray.put = ray.get = lambda value: value
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(Encodec, "encode", on_cpu(encode))
    monkeypatch.setattr(Encodec, "sample_rate", 24000)
    report = avfeed.tokenize(
        avfeed.scan(manifest), tmp_path / "toy", model=codec[1], phonemize=letters, device="cuda:3", ray=True
    )
    assert (report.items, asked[-1], devices) == (8, (1, 0), {"cuda"})


def test_files_that_the_scan_found_damaged_do_not_stop_it_by_default(codec, manifest, tmp_path):
    manifest = shutil.copytree(manifest.parent, tmp_path / "speech") / manifest.name
    manifest.with_name("junk.wav").write_bytes(b"junk")
    good = json.loads(manifest.read_text().splitlines()[0])
    junk = {name: "junk.wav" if str(value).endswith(".wav") else value for name, value in good.items()}
    manifest.write_text("\n".join(map(json.dumps, [junk] * 12 + [good])))
    report = avfeed.tokenize(manifest, tmp_path / "a/toy", model=codec[1], phonemize=letters)
    assert (report.items, len(report.left_out)) == (1, 12)

"""What the drop-in does where SALMONN's loader goes wrong, and how it behaves in workers."""

import collections
import json
import logging
import pickle
import re
import time
import tracemalloc
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader, DistributedSampler

import avfeed
from avfeed.compat import salmonn
from tests.recipes.speech_files import RATE, assert_same_batches, noise, write_clips
from tests.support import REFERENCE
from tests.support.numbered import Numbers, as_rank

WHISPER = REFERENCE / "audio_text" / "whisper80"
CONFIG = SimpleNamespace(batch_size_train=4, batch_size_eval=2, num_workers=0)


@pytest.fixture(autouse=True)
def _among_clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clips(tmp_path, [RATE, 40000])


def dataset(*entries, whisper=WHISPER):
    with open("ann.json", "w") as file:
        json.dump({"annotation": entries}, file)
    return salmonn.SALMONNDataset("ann.json", whisper)


def take(loader, steps):
    return [(list(next(loader)["id"]), loader.epoch) for _ in range(steps)]


def test_a_wrong_rate_is_named_in_joined_files_too():
    soundfile.write("fast.wav", noise(48000), 48000)
    data = dataset({"path": "000.wav", "text": "", "expand_wav": ["fast.wav"]}, {"path": "fast.wav", "text": ""})
    for index in 0, 1:
        with pytest.raises(avfeed.MediaError, match=r"fast\.wav: .*48000 Hz"):
            data[index]
    with pytest.raises(ValueError, match=r"(?s)48000 Hz.*fast\.wav"):
        salmonn.prepare_one_sample("fast.wav", data.wav_processor, cuda_enabled=False)


def test_a_new_pass_starts_with_no_pause_and_tells_the_sampler(monkeypatch):
    monkeypatch.delattr(time, "sleep")
    for use_distributed, epoch in (True, 2), (False, 0):
        sampler = DistributedSampler(data := Numbers(4), 1, 0)
        loader = salmonn.IterLoader(DataLoader(data, 4, sampler=sampler, collate_fn=data.collater), use_distributed)
        take(loader, 3)
        assert (loader.epoch, sampler.epoch) == (2, epoch)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("count", "world_size"), [(6, 2), (3, 1), (0, 1)])
def test_too_few_items_for_a_batch_is_an_error_only_when_training_starts(count, world_size, workers):
    config = SimpleNamespace(batch_size_train=4, num_workers=workers)
    with as_rank(world_size - 1, world_size):
        loader = salmonn.get_dataloader(Numbers(count), config)
        assert len(loader) == 0
        for _ in range(2):
            with pytest.raises(ValueError, match=rf"{count} items .* batch size 4 and world size {world_size}"):
                next(loader)


def test_a_dataloader_of_ones_own_with_too_few_items_is_an_error_with_the_numbers():
    with pytest.raises(ValueError, match=r"3 items .* batch size 4 and world size 1"):
        next(salmonn.IterLoader(DataLoader(range(3), 4, drop_last=True)))


@pytest.mark.parametrize(("count", "shares"), [(10, [[0, 4, 8], [1, 5, 9], [2, 6], [3, 7]]), (3, [[0], [1], [2], [0]])])
def test_evaluation_repeats_an_item_only_for_a_rank_that_has_none(count, shares):
    for rank, share in enumerate(shares):
        with as_rank(rank, 4):
            loader = salmonn.get_dataloader(Numbers(count), CONFIG, is_train=False)
        assert [index for batch in loader for index in batch["id"]] == share


@pytest.mark.parametrize("options", [{}, {"seed": 3}, {"use_distributed": False}])
@pytest.mark.parametrize("steps", [0, 2, 3, 7])
def test_a_rebuilt_loader_resumes_exactly_and_reads_nothing_that_it_skips(options, steps):
    with as_rank(1, 2):
        first = salmonn.get_dataloader(Numbers(25), CONFIG, **options)
        take(first, steps)
        state = json.loads(json.dumps(first.state_dict()))
        second = salmonn.get_dataloader(data := Numbers(25), CONFIG, **options)
    second.load_state_dict(state)
    copy = pickle.loads(pickle.dumps(first))
    assert take(second, 8) == take(first, 8) == take(copy, 8)
    assert len(data.read) == 8 * 4


def test_any_data_loader_resumes():
    def build():
        sampler = DistributedSampler(data := Numbers(7), 1, 0)
        return salmonn.IterLoader(DataLoader(data, 2, sampler=sampler, collate_fn=data.collater), True)

    first, second = build(), build()
    take(first, 6)
    second.load_state_dict(first.state_dict())
    assert take(second, 5) == take(first, 5)


def test_a_state_of_other_data_is_refused():
    loader = salmonn.get_dataloader(Numbers(9), CONFIG)
    with pytest.raises(avfeed.StateError, match="items=8, but this loader has 9"):
        loader.load_state_dict(salmonn.get_dataloader(Numbers(8), CONFIG).state_dict())
    with pytest.raises(avfeed.StateError, match="lacks batches"):
        loader.load_state_dict({"epoch": 1})


def test_a_seed_chooses_the_order_and_without_ranks_torchs_does():
    def order(torch_seed, **options):
        torch.manual_seed(torch_seed)
        return [ids for ids, _ in take(salmonn.get_dataloader(Numbers(40), CONFIG, **options), 20)]

    assert order(1) == order(2) != order(1, seed=1) == order(2, seed=1) != order(1, seed=2)
    assert order(1, seed=1)[10:] != order(1, seed=2)[:10]
    assert order(1, use_distributed=False) == order(1, use_distributed=False) != order(2, use_distributed=False)


def test_of_a_long_file_only_what_is_kept_is_decoded():
    soundfile.write("long.wav", np.zeros(300 * RATE, np.int16), RATE, "PCM_32")
    data = dataset({"path": "long.wav", "text": ""})
    tracemalloc.start()
    try:
        wave = data[0]["raw_wav"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(wave) == 30 * RATE
    assert peak < 2.5 * wave.nbytes  # The whole file would take 10 times.


def test_an_assigned_processor_is_used_and_gets_float64():
    data = dataset({"path": "000.wav", "text": ""})
    data.wav_processor = lambda audio, **_: {"input_features": torch.from_numpy(audio)[None]}
    np.testing.assert_array_equal(data[0]["spectrogram"].numpy(), noise(RATE) / 32768, strict=True)


def test_a_nan_is_an_error_that_names_the_file():
    soundfile.write("nan.wav", np.float32([0, np.nan]), RATE, "FLOAT")
    with pytest.raises(avfeed.MediaError, match=r"nan\.wav: .*NaN"):
        dataset({"path": "nan.wav", "text": ""})[0]


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ({"path": "000.wav", "text": "", "expand_wav": "001.flac"}, '"expand_wav"'),
        ({"path": "000.wav", "text": "", "expand_wav": [None]}, '"expand_wav"'),
        ({"path": "000.wav"}, '"text"'),
        ({"text": ""}, '"path"'),
        ("000.wav", "an object"),
    ],
)
def test_a_faulty_entry_is_named_with_its_key(entry, key):
    with pytest.raises(avfeed.ManifestError, match=rf"ann\.json, annotation\[1\]: .*{key}"):
        dataset({}, entry)[1]


def test_nulls_come_through_but_a_null_expand_wav_is_absent():
    item = dataset({"path": "000.wav", "text": None, "task": None, "Q": None, "expand_wav": None})[0]
    assert (len(item["raw_wav"]), item["text"], item["task"], item["Q"]) == (RATE, None, None, None)


def test_a_file_without_an_annotation_list_is_refused(tmp_path):
    (tmp_path / "list.json").write_text("[]")
    with pytest.raises(avfeed.ManifestError, match=r'list\.json: .*"annotation"'):
        salmonn.SALMONNDataset("list.json", WHISPER)


def test_the_walk_reaches_every_tensor_and_keeps_empty_containers():
    pair, one = collections.namedtuple("Pair", "left right"), torch.tensor(1)
    sample = {"tuple": (one, "a"), "named": pair(one, None), "mapping": MappingProxyType({"a": one}), "list": []}
    walked = salmonn.apply_to_sample(lambda tensor: "seen", sample)
    assert walked == {"tuple": ("seen", "a"), "named": ("seen", None), "mapping": {"a": "seen"}, "list": []}
    assert type(walked["named"]) is pair
    tops = [[], (), torch.zeros(0), one]
    assert [salmonn.apply_to_sample(lambda tensor: "seen", top) for top in tops] == [[], (), "seen", "seen"]


def test_batches_go_to_the_gpu_by_default(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor.to("meta"))
    sample = salmonn.prepare_one_sample("000.wav", dataset().wav_processor)
    assert {tensor.device.type for tensor in sample.values()} == {"meta"}
    assert sample["raw_wav"].dtype == torch.float64


@pytest.mark.parametrize("setting", [{"n_fft": 512}, {"dither": 0.1}, {"padding_value": 1}, {"feature_size": 0}])
def test_settings_that_are_not_whispers_are_refused_by_name(tmp_path, setting):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(setting))
    with pytest.raises(ValueError, match=rf"preprocessor_config\.json: {next(iter(setting))}"):
        dataset(whisper=tmp_path)


def test_a_model_name_is_looked_up_as_on_the_hub_and_a_bad_folder_is_named(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    model, commit = tmp_path / "models--own--whisper", "a" * 40
    files = {"refs/main": commit, f"snapshots/{commit}/preprocessor_config.json": '{"feature_size": 128}'}
    for name, text in files.items():
        (model / name).parent.mkdir(parents=True)
        (model / name).write_text(text)
    assert dataset({"path": "000.wav", "text": ""}, whisper="own/whisper")[0]["spectrogram"].shape == (128, 3000)
    for absent in "own/other", "./whisper", str(tmp_path):
        with pytest.raises(FileNotFoundError, match=re.escape(absent)):
            dataset(whisper=absent)


@pytest.mark.parametrize(("rank", "logged"), [(0, ["[INFO] a", "[WARNING] b"]), (1, ["[WARNING] b"])])
def test_only_rank_0_logs_information(rank, logged, monkeypatch, capsys):
    monkeypatch.setattr(logging, "root", root := logging.RootLogger(logging.ERROR))
    with as_rank(rank, 2):
        salmonn.setup_logger()
    root.info("a")
    root.warning("b")
    assert [line.split(" ", 2)[2] for line in capsys.readouterr().err.splitlines()] == logged


@pytest.mark.parametrize(
    ("context", "persistent"), [("fork", False), ("fork", True), pytest.param("spawn", True, marks=pytest.mark.slow)]
)
def test_workers_give_the_batches_of_the_main_process(context, persistent):
    data = dataset(*({"path": path, "text": path} for path in ("000.wav", "001.flac", "000.wav")))
    workers = {"num_workers": 1, "multiprocessing_context": context, "persistent_workers": persistent}
    wanted = list(DataLoader(data, 2, collate_fn=data.collater))
    loader = DataLoader(pickle.loads(pickle.dumps(data)), 2, collate_fn=data.collater, **workers)
    assert_same_batches([*loader, *loader], 2 * wanted)

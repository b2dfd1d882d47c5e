"""Every recorded output of SALMONN's own dataset and utilities, through the drop-in; and the recipe's agreement."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import avfeed
from avfeed.compat import salmonn
from avfeed.recipes import AudioText
from tests.recipes.speech_files import epoch
from tests.support import REFERENCE
from tests.support.numbered import Numbers, as_rank
from tests.support.recorded import assert_as_recorded, from_a_worker, seed_globally

FOLDER = REFERENCE / "audio_text"
CASES = json.loads((FOLDER / "cases.json").read_text("utf-8"))["cases"]


@pytest.fixture(autouse=True)
def _in_the_folder(monkeypatch):
    monkeypatch.chdir(FOLDER)


def thinned(sample, frame_step):
    mel = sample["spectrogram"]
    frames = sorted({*range(0, 3000, frame_step), 2997, 2998, 2999})
    return {**sample, "spectrogram": mel[..., frames], "spectrogram_shape": list(mel.shape)}


def run_item(index, frame_step, **paths):
    data = salmonn.SALMONNDataset(**paths)
    return {"len": len(data), "item": thinned(data[index], frame_step)}


def run_collate(indices, frame_step, **paths):
    data = salmonn.SALMONNDataset(**paths)
    return thinned(from_a_worker(data, indices, data.collater), frame_step)


def run_one_sample(wav_path, frame_step, **paths):
    processor = salmonn.SALMONNDataset(**paths).wav_processor
    return thinned(salmonn.prepare_one_sample(wav_path, processor, cuda_enabled=False), frame_step)


def run_own_processor(wav_path):
    def processor(audio, sampling_rate, return_tensors):
        return {"input_features": torch.tensor([[len(audio), sampling_rate, audio.ndim, return_tensors == "pt"]])}

    return salmonn.prepare_one_sample(wav_path, processor, cuda_enabled=False)


def run_eval_order(count, config, use_distributed, rank, world):
    with as_rank(rank, world):
        loader = salmonn.get_dataloader(Numbers(count), SimpleNamespace(**config), False, use_distributed)
    assert isinstance(loader, DataLoader)
    return {"len": len(loader), "passes": [[batch["id"] for batch in loader] for _ in range(2)]}


def run_train_order(count, config, steps, rank, world):
    with as_rank(rank, world):
        loader = salmonn.get_dataloader(Numbers(count), SimpleNamespace(**config))
    batches, epochs = zip(*((next(loader)["id"], loader.epoch) for _ in range(steps)), strict=True)
    return {
        "is_iter_loader": isinstance(loader, salmonn.IterLoader),
        "len": len(loader),
        "batches": list(batches),
        "epoch_after_each": list(epochs),
    }


def run_train_shuffle(count, config):
    loader = salmonn.get_dataloader(Numbers(count), SimpleNamespace(**config), is_train=True, use_distributed=False)
    passes = [[index for _ in range(len(loader)) for index in next(loader)["id"]] for _ in range(2)]
    return {
        "len": len(loader),
        "distinct_per_pass": [len(set(drawn)) for drawn in passes],
        "drawn_per_pass": [len(drawn) for drawn in passes],
        "shuffled": [drawn != sorted(drawn) for drawn in passes],
        "passes_differ": passes[0] != passes[1],
    }


def run_iter_loader(count, batch_size, steps):
    loader = salmonn.IterLoader(DataLoader(range(count), batch_size))
    start = {"len": len(loader), "iter_is_self": iter(loader) is loader, "start_epoch": loader.epoch}
    return {**start, "drawn": [[next(loader).tolist(), loader.epoch] for _ in range(steps)]}


def run_eval_batches(config, frame_step, **paths):
    loader = salmonn.get_dataloader(salmonn.SALMONNDataset(**paths), SimpleNamespace(**config), is_train=False)
    return {n: thinned(salmonn.prepare_sample(batch, cuda_enabled=False), frame_step) for n, batch in enumerate(loader)}


def run_apply(numbers):
    tensor = torch.tensor(numbers)
    sample = {"a": tensor, "b": {"c": [tensor, "word", [tensor]]}, "d": np.array(numbers), "e": None}
    result = salmonn.apply_to_sample(lambda value: 2 * value, sample)
    first, word, [last] = result.pop("b")["c"]
    return {
        **result,
        "nested": [first.tolist(), word, last.tolist()],
        "input_after": sample["a"],
        "empty": salmonn.apply_to_sample(abs, {}),
        "prepare_sample_returns_input": salmonn.prepare_sample(sample, cuda_enabled=False) is sample,
        "now_is_12_digits": len(salmonn.now()) == 12 and salmonn.now().isdigit(),
        "callable": [callable(salmonn.move_to_cuda), callable(salmonn.setup_logger)],
    }


def run_refuses(**paths):
    with pytest.raises(avfeed.MediaError):
        salmonn.SALMONNDataset(**paths)[0]
    return {"refused": True}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_drop_in_gives_the_recorded_output(case):
    seed_globally(case.get("seed", 0))
    assert_as_recorded(globals()[f"run_{case['op']}"](**case["args"]), case)


@pytest.mark.filterwarnings("ignore:.*over 30 s")
@pytest.mark.parametrize("num_mels", [80, 128])
def test_the_recipe_gives_the_drop_ins_batch(kernels, num_mels):
    data = salmonn.SALMONNDataset("ann.json", f"whisper{num_mels}")
    theirs = data.collater(list(data))
    [batch] = epoch("ann.json", AudioText(num_mels=num_mels), batch_size=len(data))
    for ours, name in {"mel": "spectrogram", "audio": "raw_wav", "padding_mask": "padding_mask"}.items():
        assert np.array_equal(batch[ours], theirs[name].numpy()), name
    assert all(batch[name] == theirs[name] for name in ("text", "task", "Q"))

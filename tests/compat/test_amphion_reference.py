"""Every recorded output of Amphion's own loader, through the drop-in and through the recipe."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset

import avfeed
from avfeed.compat import amphion
from avfeed.recipes import CodecTTS
from tests.support import REFERENCE

FOLDER = REFERENCE / "codec_tts"
CASES = json.loads((FOLDER / "cases.json").read_text("utf-8"))["cases"]
pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


def config(preprocess):
    return SimpleNamespace(
        preprocess=SimpleNamespace(**json.loads((FOLDER / "preprocess.json").read_text()) | preprocess)
    )


def training(preprocess, dataset, is_valid=False):
    return amphion.VALLEDataset(config(preprocess), dataset, is_valid)


def prefixed(prefix, values):
    return {f"{prefix}/{key}": value for key, value in values.items()}


def run_index(**args):
    data = training(**args)
    return {
        "is_torch_dataset": isinstance(data, Dataset),
        "uids": [entry["Uid"] for entry in data.metadata],
        "get_dataset_name": data.get_dataset_name(),
        **{name: [getattr(data, name)(i) for i in range(len(data))] for name in ("get_dur", "get_num_frames")},
        **{name: getattr(data, name) for name in ("all_num_frames", "num_frame_sorted", "num_frame_indices")},
    }


def run_items(indices, **args):
    data = training(**args)
    return {key: value for i in np.array(indices) for key, value in prefixed(i, data[i]).items()}


def run_collate(indices, **args):
    data = training(**args)
    return amphion.VALLECollator(data.cfg)([data[i] for i in indices])


def run_test_collate(items):
    made = [{k: np.array(v["values"], v["dtype"]) if isinstance(v, dict) else v for k, v in i.items()} for i in items]
    return amphion.VALLETestCollator(None)(made)


def run_batch_by_size(indices, sizes, limits):
    batches = amphion.batch_by_size(np.array(indices, np.int64), sizes.__getitem__, **limits)
    return {"is_list": isinstance(batches, list), "batches": batches}


def run_sampler(batches, **options):
    sampler = amphion.VariableSampler(batches, **options)
    first, second = list(sampler), list(sampler)
    second = sorted(second) if options["use_random_sampler"] else second
    return {
        "is_batch_sampler": isinstance(sampler, BatchSampler),
        "len": len(sampler),
        "first_pass": first,
        "second_pass": second,
    }


def run_epoch(max_tokens, max_sentences, world, rank, **args):
    data = training(**args)
    limits = max_tokens * world, max_sentences * world, world
    batches = amphion.batch_by_size(data.num_frame_indices, data.get_num_frames, *limits)
    np.random.RandomState(1234).shuffle(batches)
    own = [batch[rank::world] for batch in batches if len(batch) % world == 0]
    sampler = amphion.VariableSampler(own, drop_last=False, use_random_sampler=True)
    loader = DataLoader(data, batch_sampler=sampler, collate_fn=amphion.VALLECollator(data.cfg), num_workers=1)
    outputs = {key: value for n, batch in enumerate(loader) for key, value in prefixed(f"batch/{n}", batch).items()}
    return {"len": len(loader), "indices": own, **outputs}


def run_prompts(preprocess, dataset, testing_set):
    waves = []

    def encode(wave):
        assert not torch.is_grad_enabled()
        waves.append(wave)
        return [(100 * torch.arange(8)[None, :, None] + torch.arange(-(-wave.shape[2] // 320)), None)]

    class WithCodec(amphion.VALLETestDataset):
        audio_tokenizer = SimpleNamespace(sample_rate=24000, channels=1, encode=encode)

    data = WithCodec(SimpleNamespace(test_list_file=None, dataset=dataset, testing_set=testing_set), config(preprocess))
    outputs = {key: value for n in range(len(data)) for key, value in prefixed(f"item/{n}", data[n]).items()}
    inputs = {f"codec_input/{n}/wave": wave for n, wave in enumerate(waves)}
    return {"uids": [entry["Uid"] for entry in data.metadata], **outputs, **inputs}


def run_refuses(**args):
    with pytest.raises((ValueError, avfeed.AvfeedError)) as caught:
        training(**args)[0]
    return {"refused": not isinstance(caught.value, ImportError)}


def run_refuses_batch(sizes, max_tokens):
    with pytest.raises(ValueError, match="max_tokens"):
        amphion.batch_by_size(range(len(sizes)), sizes.__getitem__, max_tokens)
    return {"refused": True}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_drop_in_gives_the_recorded_output(case, monkeypatch):
    monkeypatch.chdir(FOLDER)
    outputs, expect = globals()[f"run_{case['op']}"](**case["args"]), dict(case["expect"])
    if case["args"].get("use_random_sampler"):
        expect["second_pass"] = sorted(expect["second_pass"])
    assert outputs.keys() == expect.keys()
    for key, wanted in expect.items():
        if not isinstance(wanted, dict):
            assert outputs[key] == wanted, key
            continue
        assert isinstance(outputs[key], torch.Tensor if wanted["array"] == "torch" else np.ndarray), key
        got = outputs[key].numpy() if wanted["array"] == "torch" else outputs[key]
        assert (str(got.dtype), list(got.shape)) == (wanted["dtype"], wanted["shape"]), key
        tolerance = case.get("atol", {}).get(key.rpartition("/")[2], 0)
        np.testing.assert_allclose(got, np.load(case["expected_file"])[key], rtol=0, atol=tolerance, err_msg=key)


@pytest.mark.parametrize("blanks", [True, False])
@pytest.mark.parametrize("listing", ["train.json", "test.json", "mixed.json"])
def test_the_recipe_gives_the_drop_ins_batches(kernels, monkeypatch, listing, blanks):
    monkeypatch.chdir(FOLDER)
    data = training({"train_file": listing, "add_blank": blanks}, "toy")
    position, seen = {entry["Uid"]: number for number, entry in enumerate(data.metadata)}, []
    names = {"tokens": "acoustic_token", "token_lengths": "target_len", "phones": "phone_seq"}
    recipe = CodecTTS(add_blank=blanks)
    for batch in avfeed.Loader(data.metafile_path, recipe, max_tokens=1100, columns=["Uid"], workers=0):
        theirs = amphion.VALLECollator(data.cfg)([data[position[uid]] for uid in batch["Uid"]])
        for ours, name in {**names, "phone_lengths": "phone_len"}.items():
            np.testing.assert_array_equal(batch[ours], theirs[name].numpy(), strict=True)
        seen += batch["Uid"]
    assert sorted(seen) == sorted(position)

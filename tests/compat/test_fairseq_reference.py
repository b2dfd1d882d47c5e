"""Every recorded output of fairseq's own datasets, through the drop-in; and the recipe's agreement with it."""

import json
import pickle

import numpy as np
import pytest
import torch

import avfeed
from avfeed.compat import fairseq
from avfeed.recipes import Masking, Waveform
from tests.recipes.speech_files import epoch
from tests.support import REFERENCE
from tests.support.recorded import assert_as_recorded, from_a_worker, seed_globally

FOLDER = REFERENCE / "waveform"
CASES = json.loads((FOLDER / "cases.json").read_text("utf-8"))["cases"]
pytestmark = pytest.mark.filterwarnings("error::avfeed.AvfeedWarning")


@pytest.fixture(autouse=True)
def _in_the_folder(monkeypatch):
    monkeypatch.chdir(FOLDER)


def build(dataset):
    options = dict(dataset["kwargs"])
    if level := options.get("text_compression_level"):
        options["text_compression_level"] = fairseq.TextCompressionLevel[level]
    return getattr(fairseq, dataset["class"])(**options)


def described(tensor):
    assert isinstance(tensor, torch.Tensor)
    return {"array": "torch", "dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}


def start_of(row, source):
    """Where the row's sound lies in the source, if the row is such a stretch followed by zeros."""
    kept = min(len(row), len(source))
    starts = (source.unfold(0, kept, 1) == row[:kept]).all(dim=1).nonzero()
    return int(starts[0]) if len(starts) and not row[kept:].any() else None


def run_index(dataset):
    data = build(dataset)
    each = {name: [getattr(data, name)(i) for i in range(len(data))] for name in ("size", "num_tokens")}
    return {
        "len": len(data),
        "sizes": data.sizes,
        "skipped_indices": sorted(getattr(data, "skipped_indices", ())),
    } | each


def run_items(dataset, indices, pickled=False):
    data = pickle.loads(pickle.dumps(build(dataset))) if pickled else build(dataset)
    return {index: data[index] for index in np.array(indices)}


def run_collate(dataset, indices, blank=()):
    data = build(dataset)

    def collate(items):
        return data.collater([{**item, "source": None} if item["id"] in blank else item for item in items])

    return {"batch": from_a_worker(data, indices, collate)}


def run_collate_cropped(dataset, indices):
    data = build(dataset)
    batch = data.collater(items := [data[i] for i in indices])
    source = batch["net_input"].pop("source")
    found = [start_of(row, item["source"]) is not None for row, item in zip(source, items, strict=True)]
    return {"batch": batch, "source": described(source), "row_is_window_then_zeros": found}


def run_crop_starts(dataset, batch_size, positions):
    data, starts = build(dataset), []
    for first in range(0, len(data), batch_size):
        items = [data[i] for i in range(first, first + batch_size)]
        rows = data.collater(items)["net_input"]["source"]
        starts += [start_of(row, item["source"]) for row, item in zip(rows, items, strict=True)]
    return {"share": dict(enumerate(np.bincount(starts, minlength=positions) / len(starts)))}


def run_order(dataset):
    order = build(dataset).ordered_indices()
    assert order.dtype == np.int64
    return {"order": order.tolist()}


def run_batches(dataset, limits):
    data = build(dataset)
    indices, ignored = data.filter_indices_by_size(data.ordered_indices(), (10, 10))
    batches = data.batch_by_size(indices, **limits)
    assert isinstance(batches, list)
    assert {batch.dtype for batch in batches} == {np.dtype(np.int64)}
    return {"ignored": ignored, "batches": [batch.tolist() for batch in batches]}


def run_buckets(dataset):
    data = build(dataset)
    alone = [data.collater([{"id": i, "source": torch.ones(size)}]) for i, size in enumerate(data.sizes)]
    return {"buckets": data.buckets.tolist(), "width_alone": [b["net_input"]["source"].shape[1] for b in alone]}


def run_mask_items(dataset, indices):
    data = build(dataset)
    masks = {i: data[i]["precomputed_mask"] for i in indices}
    return {
        i: {
            **described(mask),
            "ones_per_row": (mask == 1).sum(1).tolist(),
            "zeros_per_row": (mask == 0).sum(1).tolist(),
        }
        for i, mask in masks.items()
    }


def run_mask_batch(dataset, indices):
    data = build(dataset)
    inputs = data.collater(items := [data[i] for i in indices])["net_input"]
    mask, own = inputs["precomputed_mask"], [item["precomputed_mask"] for item in items]
    outputs = {"keys": sorted(inputs), "mask": described(mask), "values": mask.unique().tolist()}
    if all(rows.shape[1] == mask.shape[1] for rows in own):
        outputs["is_item_masks_stacked"] = torch.equal(mask, torch.cat(own))
    return outputs


def mask_statistics(masks, length):
    masks = masks.astype(bool)
    padded = np.pad(masks, ((0, 0), (1, 1)))
    rows, edges = np.nonzero(np.diff(padded))
    runs, longest = edges[1::2] - edges[::2], np.zeros(len(masks), int)
    np.maximum.at(longest, rows[::2], runs)
    totals = {
        "runs": len(runs),
        "runs_of_one": (runs == 1).sum(),
        "holes_of_one": (masks[:, :-2] & ~masks[:, 1:-1] & masks[:, 2:]).sum(),
        "longest_run": longest.sum(),
        "changes_on_grid": np.diff(masks)[:, length - 1 :: length].sum(),
        **{name: masks[:, at].sum() for name, at in (("first", 0), ("middle", masks.shape[1] // 2), ("last", -1))},
    }
    return {
        "shape": list(masks.shape),
        "ones_per_row": np.unique(masks.sum(axis=1)).tolist(),
        "nine_in_ten_rows_distinct": len({row.tobytes() for row in masks}) >= 0.9 * len(masks),
        "mean": {name: total / len(masks) for name, total in totals.items()},
    }


def run_mask_statistics(dataset):
    data = build(dataset)
    return mask_statistics(torch.cat([item["precomputed_mask"] for item in data]).numpy(), data.mask_length)


def run_protocol(dataset):
    data = build(dataset)
    data.set_epoch(3)
    flags = "supports_prefetch", "supports_fetch_outside_dataloader", "can_reuse_epoch_itr_across_epochs"
    return {
        "is_torch_dataset": isinstance(data, torch.utils.data.Dataset),
        "is_raw_audio_dataset": isinstance(data, fairseq.RawAudioDataset),
        "hashable": {data: True}[data],
        **{name: getattr(data, name) for name in flags},
        "get_batch_shapes": data.get_batch_shapes(),
        "attr_sample_rate": data.attr("sample_rate", 0),
        "attr_unknown": data.attr("unknown", 0),
        "empty_collater": data.collater([]),
    }


def run_subclass(kwargs, clips):
    class InMemory(fairseq.RawAudioDataset):
        def __getitem__(self, index):
            return {"id": index, "source": self.postprocess(torch.tensor(clips[index]), self.sample_rate)}

    data = InMemory(**kwargs)
    data.sizes.extend(map(len, clips))
    return {"len": len(data), "batch": data.collater([data[i] for i in data.ordered_indices()])}


def run_refuses(dataset):
    with pytest.raises((ValueError, avfeed.ManifestError, avfeed.MediaError)):
        build(dataset)[0]
    return {"refused": True}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_drop_in_gives_the_recorded_output(case):
    if lost := case.get("last_batch_lost_by_original"):
        case = {**case, "expect": {**case["expect"], "batches": [*case["expect"]["batches"], lost]}}
    seed_globally(case.get("seed", 0))
    assert_as_recorded(globals()[f"run_{case['op']}"](**case["args"]), case)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("manifest", ["train.tsv", "zip.tsv", "ogg.tsv", "bin/train.idx"])
def test_the_recipe_gives_the_drop_ins_batches(kernels, manifest, normalize):
    options = {"sample_rate": 16000, "pad": True, "normalize": normalize}
    if manifest.endswith(".tsv"):
        data = fairseq.FileAudioDataset(manifest, **options)
    else:
        data = fairseq.BinarizedAudioDataset("bin", "train", **options)
    [batch] = epoch(manifest, Waveform(normalize=normalize), batch_size=len(data))
    inputs = data.collater(list(data))["net_input"]
    np.testing.assert_allclose(batch["audio"], inputs["source"].numpy(), rtol=0, atol=1e-6 if normalize else 1e-7)
    np.testing.assert_array_equal(batch["padding_mask"], inputs["padding_mask"].numpy(), strict=True)


@pytest.mark.parametrize("case", [c for c in CASES if c["op"] == "mask_statistics"], ids=lambda case: case["name"])
def test_the_recipes_masks_have_the_recorded_statistics(case):
    data = build(case["args"]["dataset"])
    masking = Masking(
        prob=data.mask_prob,
        length=data.mask_length,
        adjust=data.mask_prob_adjust,
        clones=data.clone_batch,
        inverse=data.inverse_mask,
        expand_adjacent=data.expand_adjacent,
        dropout=data.mask_dropout,
        non_overlapping=data.non_overlapping,
        encoder=data.feature_encoder_spec,
    )
    [batch] = epoch("mask.tsv", Waveform(masking=masking), batch_size=len(data))
    assert_as_recorded(mask_statistics(np.concatenate(batch["time_mask"]), masking.length), case)

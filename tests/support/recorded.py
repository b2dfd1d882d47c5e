"""Holds outputs against a case of `tests/data/reference/*/cases.json`."""

import numpy as np
import pytest
import torch


def flattened(outputs, prefix=""):
    """Nested dicts under keys joined by "/". An empty dict is a value."""
    flat = {}
    for key, value in outputs.items():
        nested = isinstance(value, dict) and value
        flat.update(flattened(value, f"{prefix}{key}/") if nested else {f"{prefix}{key}": value})
    return flat


def seed_globally(seed):
    np.random.seed(seed)
    torch.manual_seed(seed)


def from_a_worker(dataset, indices, collate=None):
    """One batch, as a DataLoader's forked worker makes and sends it."""
    options = {"collate_fn": collate, "num_workers": 1, "multiprocessing_context": "fork"}
    [batch] = torch.utils.data.DataLoader(dataset, batch_sampler=[indices], **options)
    return batch


def assert_as_recorded(outputs, case):
    """The case's folder must be the working directory."""
    outputs = flattened(outputs)
    assert outputs.keys() == case["expect"].keys()
    for key, wanted in case["expect"].items():
        got = outputs[key]
        if isinstance(wanted, dict) and "within" in wanted:
            assert got == pytest.approx(wanted["mean"], abs=wanted["within"]), key
        elif isinstance(wanted, dict) and "array" in wanted:
            assert isinstance(got, torch.Tensor if wanted["array"] == "torch" else np.ndarray), key
            got = got.numpy() if wanted["array"] == "torch" else got
            assert (str(got.dtype), list(got.shape)) == (wanted["dtype"], wanted["shape"]), key
            tolerance = case.get("atol", {}).get(key.rpartition("/")[2], 0)
            with np.load(case["expected_file"]) as recorded:
                np.testing.assert_allclose(got, recorded[key], rtol=0, atol=tolerance, err_msg=key)
        else:
            assert got == wanted, key

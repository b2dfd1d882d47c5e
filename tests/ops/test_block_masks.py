import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._ops import native
from avfeed._ops.block_masks import Masking, block_masks, write_block_masks
from tests.support import REFERENCE
from tests.support.needs import needs_c

DISTRIBUTIONS = json.loads((REFERENCE / "waveform" / "mask_distributions.json").read_text())
NAMES = {
    "mask_prob": "prob",
    "mask_length": "length",
    "mask_prob_adjust": "adjust",
    "inverse_mask": "inverse",
    "mask_dropout": "dropout",
}

maskings = st.builds(
    Masking,
    prob=st.floats(0, 1),
    length=st.integers(1, 12) | st.just(500),
    adjust=st.floats(-0.3, 0.3),
    clones=st.integers(1, 3),
    inverse=st.booleans(),
    exact_count=st.booleans(),
    expand_adjacent=st.booleans(),
    dropout=st.sampled_from([0, 0.1, 0.5]),
    non_overlapping=st.booleans(),
    encoder=st.just([(1, 1, 1)]),
)
keys = st.integers(0, 2**64 - 1)


@pytest.mark.parametrize("case", DISTRIBUTIONS, ids=lambda case: case["case"])
def test_masks_are_distributed_as_fairseqs(case):
    rows = 4000
    masking = Masking(clones=rows, **{NAMES.get(name, name): value for name, value in case["options"].items()})
    masks = block_masks(masking, case["frames"], key=1)
    assert set(masks.sum(axis=1).tolist()) == {case["ones_per_row"]}
    changes = np.flatnonzero(np.diff(np.pad(masks, ((0, 0), (1, 1))).ravel()))
    runs = changes[1::2] - changes[::2]
    shares = np.bincount(runs.clip(max=20), minlength=21)[1:] / len(runs)
    assert runs.mean() == pytest.approx(case["run_length_mean"], rel=0.015)
    assert shares == pytest.approx(case["run_length_share_1_to_19_then_20_plus"], abs=0.01)
    five_errors = 5 * 0.5 * np.sqrt(1 / rows + 1 / case["rows"])
    assert masks[:, :8].mean(axis=0) == pytest.approx(case["masked_rate_first_8"], abs=five_errors)
    assert masks[:, -8:].mean(axis=0) == pytest.approx(case["masked_rate_last_8"], abs=five_errors)


@needs_c
@given(maskings, st.lists(st.tuples(st.integers(0, 130), keys), min_size=1, max_size=4))
def test_c_and_numpy_give_the_same_bits(masking, rows):
    frames, row_keys = map(list, zip(*rows, strict=True))
    fast, plain = np.ones((2, len(rows), masking.clones, 131), bool)
    write_block_masks(masking, frames, row_keys, fast)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "lib", None)
        write_block_masks(masking, frames, row_keys, plain)
    assert np.array_equal(fast.view(np.uint8), plain.view(np.uint8))
    assert not any(row[:, count:].any() for row, count in zip(fast, frames, strict=True))


def test_a_key_always_gives_the_same_mask(kernels):
    masks = block_masks(Masking(adjust=0.05, clones=2), 64, key=2024)
    assert np.packbits(masks).tobytes().hex() == "1f02f809ff8fd124021043fe011fff9f"


@pytest.mark.parametrize(
    ("frames", "options", "masked"),
    [
        (100, {"prob": 0.29}, 28),
        (100, {"prob": 0.8, "inverse": True}, 81),
        (8, {"expand_adjacent": True}, 4),
        (4, {"non_overlapping": True}, 2),
        (100, {"prob": 0.8, "dropout": 0.5, "expand_adjacent": True}, 80),
        (100, {"prob": 0.8, "dropout": 0.5, "non_overlapping": True}, 80),
        (1, {"prob": 1}, 1),
        (50, {"prob": 0, "adjust": 0.3}, 0),
    ],
)
def test_every_row_ends_at_the_exact_count(kernels, frames, options, masked):
    assert block_masks(Masking(clones=20, **options), frames, key=3).sum(axis=1).tolist() == [masked] * 20


def test_without_an_exact_count_only_whole_blocks_are_laid(kernels):
    masks = block_masks(Masking(clones=50, exact_count=False, expand_adjacent=True), 200, key=4)
    assert len(set(masks.sum(axis=1).tolist())) > 5
    assert masks.sum(axis=1).max() <= 100
    assert not (masks[:, 1:-1] & ~masks[:, :-2] & ~masks[:, 2:]).any()


@pytest.mark.parametrize(
    "options",
    [
        {"prob": 1.5},
        {"prob": "half"},
        {"prob": float("nan")},
        {"length": 0},
        {"clones": 2.5},
        {"dropout": -1},
        {"inverse": "no"},
    ],
)
def test_senseless_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Masking(**options)


@pytest.mark.parametrize("encoder", ["None", "[]"])
def test_masks_need_an_encoder(encoder):
    with pytest.raises(ValueError, match="need the encoder's layers"):
        Masking(encoder=encoder)

"""What the drop-in does where fairseq's datasets go wrong, and how it behaves in workers."""

import os
import pickle
import shutil
import struct
import time

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import avfeed
from avfeed.compat.fairseq import BinarizedAudioDataset, FileAudioDataset, RawAudioDataset
from tests.recipes.speech_files import RATE, noise, write_clips
from tests.support import REFERENCE

ENCODER = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512,2,2)] + [(512,2,2)]"
MASKS = {"compute_mask": True, "feature_encoder_spec": ENCODER, "mask_prob": 0.5, "mask_length": 5, "clone_batch": 8}
pytestmark = pytest.mark.filterwarnings("error::avfeed.AvfeedWarning")


def clips(folder, counts, **options):
    write_clips(folder, counts)
    return FileAudioDataset(folder / "train.tsv", RATE, **options)


def listed(folder, rows, **options):
    (folder / "listed.tsv").write_text(f"{folder}\n{rows}")
    return FileAudioDataset(folder / "listed.tsv", RATE, **options)


def sized(sizes, **options):
    data = RawAudioDataset(RATE, shuffle=False, **options)
    data.sizes = sizes
    return data


def batches(data, *limits, **named):
    return [batch.tolist() for batch in data.batch_by_size(data.ordered_indices(), *limits, **named)]


def collated(data, indices=None):
    return data.collater([data[i] for i in indices or range(len(data))])["net_input"]


@pytest.fixture
def binarized(tmp_path):
    return shutil.copytree(REFERENCE / "waveform" / "bin", tmp_path / "bin")


def binarize(folder, names, lengths, symbols=None):
    symbols = symbols or sorted(set("".join(names)))
    entries = [[symbols.index(letter) + 4 if letter in symbols else 3 for letter in name] + [2] for name in names]
    counts = np.array([len(entry) for entry in entries])
    offsets = 2 * (np.cumsum(counts) - counts)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 8, len(names))
    (folder / "dict.txt").write_text("".join(f"{symbol} 1\n" for symbol in symbols))
    (folder / "own.idx").write_bytes(header + counts.astype("<i4").tobytes() + offsets.astype("<i8").tobytes())
    (folder / "own.bin").write_bytes(np.concatenate(entries).astype("<u2").tobytes())
    (folder / "own.lengths").write_text("".join(f"{length}\n" for length in lengths))
    (folder / "own.root").write_text(f"{REFERENCE}/waveform/audio\n")


@pytest.mark.parametrize(("count", "lengths"), [(11, [8, 3]), (5, [5]), (0, [])])
def test_a_last_batch_that_is_no_multiple_is_kept(count, lengths):
    assert list(map(len, batches(sized([10] * count), None, 8, 8))) == lengths


@given(st.lists(st.integers(0, 9), max_size=40), st.integers(9, 60), st.integers(0, 9), st.integers(1, 5))
def test_no_batch_passes_a_limit_and_no_item_is_lost(sizes, max_tokens, max_sentences, multiple):
    found = batches(sized(sizes), max_tokens, max_sentences, multiple)
    assert [index for batch in found for index in batch] == list(range(len(sizes)))
    for batch in found:
        assert 0 < len(batch) <= (max_sentences or len(sizes))
        assert len(batch) * max(sizes[index] for index in batch) <= max_tokens


def test_an_item_over_the_budget_is_named():
    with pytest.raises(ValueError, match=r"item 1 takes 90 samples.*max_tokens=50"):
        batches(sized([10, 90]), 50)


def test_a_subclasses_own_token_count_decides_the_batches():
    class Doubled(RawAudioDataset):
        def num_tokens(self, index):
            return 2 * self.size(index)

    data = Doubled(RATE, shuffle=False)
    data.sizes = [10] * 4
    assert batches(data, 40) == [[0, 1], [2, 3]]


def test_the_encoder_text_is_never_run(capsys):
    with pytest.raises(ValueError, match="channels, kernel, stride"):
        RawAudioDataset(RATE, feature_encoder_spec="print('executed')")
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("options", "indices"), [({}, [0, 1]), ({"num_buckets": 1}, [0])])
def test_masks_are_padded_to_the_frames_of_the_final_width(tmp_path, options, indices):
    inputs = collated(clips(tmp_path, [4000, 8000], pad=True, **MASKS, **options), indices)
    assert inputs["source"].shape == (len(indices), 8000)
    assert inputs["precomputed_mask"].shape == (8 * len(indices), 24)
    assert inputs["precomputed_mask"][:8, :12].sum(1).tolist() == [6] * 8
    assert not inputs["precomputed_mask"][:8, 12:].any()


def test_masks_of_cropped_clips_have_the_count_of_their_new_width(tmp_path):
    masks = collated(clips(tmp_path, [8000, 16000, 16000], **MASKS))["precomputed_mask"]
    assert masks.shape == (24, 24)
    assert masks.sum(1).tolist() == [12] * 24
    assert not torch.equal(masks[8:16], masks[16:])


def test_a_subclasses_own_masks_are_cut_and_not_replaced():
    data = sized([], feature_encoder_spec="[(1, 1, 1)]")
    items = [{"id": 0, "source": torch.zeros(n), "precomputed_mask": torch.ones(2, n), "label": "a"} for n in (5, 9)]
    assert torch.equal(data.collater(items)["net_input"]["precomputed_mask"], torch.ones(4, 5))


def test_without_require_same_masks_the_counts_vary(tmp_path):
    data = clips(tmp_path, [64000], require_same_masks=False, **MASKS)
    torch.manual_seed(0)
    assert len(set(data[0]["precomputed_mask"].sum(1).tolist())) > 1


@pytest.mark.parametrize("count", [200, 399])
def test_a_clip_too_short_for_a_frame_is_named(tmp_path, count):
    with pytest.raises(avfeed.MediaError, match=rf"000\.wav: its {count} samples.*min_sample_size"):
        clips(tmp_path, [count], **MASKS)[0]


@pytest.mark.parametrize(
    ("frames", "options", "masked"),
    [
        (8, {"expand_adjacent": True}, 4),
        (4, {"non_overlapping": True}, 2),
        (100, {"mask_prob": 0.8, "mask_dropout": 0.5, "expand_adjacent": True}, 80),
        (100, {"mask_prob": 0.8, "mask_dropout": 0.5, "non_overlapping": True}, 80),
    ],
)
def test_masks_end_at_their_count_where_blocks_do_not_fit(tmp_path, frames, options, masked):
    mask = clips(tmp_path, [80 + 320 * frames], **MASKS | options)[0]["precomputed_mask"]
    assert (mask.shape, mask.sum(1).tolist()) == ((8, frames), [masked] * 8)


@pytest.mark.parametrize("options", [{}, {"feature_encoder_spec": "[]"}])
def test_masks_without_an_encoder_are_refused_on_construction(options):
    with pytest.raises(ValueError, match="feature_encoder_spec"):
        RawAudioDataset(RATE, compute_mask=True, **options)


def test_buckets_count_towards_the_budget(tmp_path):
    data = clips(tmp_path, [4000] * 4 + [16000], pad=True, num_buckets=1)
    assert [collated(data, batch)["source"].shape for batch in batches(data, 16000)] == [(1, 16000)] * 5


def test_a_clip_whose_crop_fits_the_budget_gets_a_batch_of_its_own(tmp_path):
    data = clips(tmp_path, [1000, 16000, 1000, 1000], pad=True, max_sample_size=4000, shuffle=False)
    assert batches(data, 8000) == [[0], [1], [2, 3]]
    assert collated(data, [1])["source"].shape == (1, 4000)


@pytest.mark.parametrize("length", [4000, 9000, 10**15])
def test_a_wrong_length_is_warned_of_with_both(kernels, tmp_path, length):
    [wave] = write_clips(tmp_path, [8000])
    with pytest.warns(avfeed.AvfeedWarning, match=rf"000\.wav: it has 8000 samples.* {length}"):
        assert np.array_equal(listed(tmp_path, f"000.wav\t{length}\n")[0]["source"], wave)


def test_a_slice_that_is_cut_short_is_warned_of(kernels, tmp_path):
    [wave] = write_clips(tmp_path, [400])
    (tmp_path / "a.zip").write_bytes(bytes(37) + (data := (tmp_path / "000.wav").read_bytes()))
    with pytest.warns(avfeed.AvfeedWarning, match=r"a\.zip:37:644: it has 300 samples.* 400"):
        assert np.array_equal(listed(tmp_path, f"a.zip:37:{len(data) - 200}\t400\n")[0]["source"], wave[:300])


def test_fnames_gives_each_kept_items_file(tmp_path):
    data = pickle.loads(pickle.dumps(clips(tmp_path, [900, 100, 700, 800], min_sample_size=500)))
    assert list(data.fnames) == ["000.wav", "002.wav", "003.flac"]
    assert (data.fnames[np.int64(1)], data.fnames[-1], data.fnames[:2]) == (
        "002.wav",
        "003.flac",
        ["000.wav", "002.wav"],
    )
    for index, name in enumerate(data.fnames):
        samples, _ = soundfile.read(os.path.join(data.root_dir, name), dtype="float32")
        np.testing.assert_array_equal(data[index]["source"], samples)
    with pytest.raises(IndexError, match="item 3 of 3"):
        data.fnames[3]


def test_items_follow_a_list_that_is_assigned_to_fnames(tmp_path):
    data = clips(tmp_path, [900, 700])
    data.fnames, data.sizes = data.fnames[1:], data.sizes[1:]
    assert [len(item["source"]) for item in data] == [700]


def test_a_binarized_manifest_has_fnames(tmp_path):
    binarize(tmp_path, ["a/é.wav", "b.wav"], [5, 6])
    assert list(BinarizedAudioDataset(tmp_path, "own", RATE).fnames) == ["a/é.wav", "b.wav"]


def test_a_binarized_manifest_takes_no_minimum_and_names_a_row_below_one(binarized):
    assert len(BinarizedAudioDataset(binarized, "train", RATE, min_sample_size=None)) == 10
    with pytest.raises(avfeed.ManifestError, match=r"train\.lengths, line 3: 621 is below"):
        BinarizedAudioDataset(binarized, "train", RATE, min_sample_size=700)


def test_a_binarized_manifest_may_name_slices(tmp_path):
    binarize(tmp_path, ["pack.zip:41:5226"], [3645])
    with np.load(REFERENCE / "waveform/expected/items_zip.npz") as expected:
        assert np.array_equal(BinarizedAudioDataset(tmp_path, "own", RATE)[0]["source"], expected["0/source"])


@pytest.mark.parametrize(
    ("lengths", "symbols", "start", "cause"),
    [
        ([9, 9], None, b"", r"own\.lengths: it has 2 lengths"),
        ([9], None, b"TNTIDX\0\0", r"own\.idx: the older TNTIDX"),
        ([9], list(".wav"), b"", r"entry 1: .* not in dict\.txt"),
    ],
)
def test_a_faulty_binarized_manifest_is_reported_on_construction(tmp_path, lengths, symbols, start, cause):
    binarize(tmp_path, ["0.wav"], lengths, symbols)
    with open(tmp_path / "own.idx", "r+b") as index:
        index.write(start)
    with pytest.raises(avfeed.ManifestError, match=cause):
        BinarizedAudioDataset(tmp_path, "own", RATE)


def test_blank_last_lines_are_ignored_and_a_colon_makes_no_slice(kernels, tmp_path):
    soundfile.write(tmp_path / "a:b.WAV", noise(500), RATE)
    assert [len(item["source"]) for item in listed(tmp_path, "a:b.WAV\t500\r\n\n \n")] == [500]


@pytest.mark.parametrize("line", ["", "b.wav", "b.wav,5", "b.wav\t5\ten", "b.wav\t-5", "b.wav\t1.5"])
def test_a_bad_line_is_refused_by_number_since_labels_go_by_line(kernels, tmp_path, line):
    with pytest.raises(avfeed.ManifestError, match=r"listed\.tsv, line 3: expected"):
        listed(tmp_path, f"a.wav\t5\n{line}\nc.wav\t5\n")


def test_unreadable_files_fail_at_once_with_path_and_cause(tmp_path, monkeypatch):
    monkeypatch.delattr(time, "sleep")
    soundfile.write(tmp_path / "slow.wav", noise(500), 8000)
    soundfile.write(tmp_path / "nan.wav", np.float32([0, np.nan]), RATE, "FLOAT")
    (tmp_path / "head.wav").write_bytes((tmp_path / "slow.wav").read_bytes()[:20])
    causes = {"absent.wav": "no such file", "slow.wav": "8000 Hz, not 16000", "nan.wav": "NaN", "head.wav": "cut short"}
    for name, cause in causes.items():
        with pytest.raises(avfeed.MediaError, match=f"{name}: .*{cause}"):
            listed(tmp_path, f"{name}\t500\n")[0]


def test_buckets_need_padding_and_no_items(tmp_path):
    assert batches(listed(tmp_path, "", pad=True, num_buckets=3), 100) == []
    with pytest.raises(ValueError, match="needs pad=True"):
        listed(tmp_path, "a.wav\t5\n", num_buckets=3)


@pytest.mark.parametrize(("count", "num_buckets"), [(4, 9), (31, 15), (100, 7)])
def test_buckets_round_as_numpys_percentiles_do(count, num_buckets):
    data = sized(list(range(count)), pad=True)
    data.set_bucket_info(num_buckets)
    wanted = np.percentile(data.sizes, np.linspace(0, 100, num_buckets + 1), method="lower")[1:]
    assert data.buckets.tolist() == sorted(set(wanted.tolist()))


def test_a_subclasses_postprocess_sees_every_file(tmp_path):
    class Halved(FileAudioDataset):
        def postprocess(self, feats, curr_sample_rate):
            return super().postprocess(feats / 2, curr_sample_rate)

    [wave] = write_clips(tmp_path, [500])
    assert np.array_equal(Halved(tmp_path / "train.tsv", RATE)[0]["source"], wave / 2)


def test_items_and_batches_that_are_kept_never_change(tmp_path):
    waves = write_clips(tmp_path, [40000] * 3)
    data = FileAudioDataset(tmp_path / "train.tsv", RATE)
    kept = [(data[i]["source"][5:], collated(data, [i])["source"][0, 5:]) for i in range(3)]
    for wave, views in zip(waves, kept, strict=True):
        assert all(np.array_equal(view, wave[5:]) for view in views)


def test_a_crop_of_any_axis_and_none_of_a_short_tensor():
    data, tensor = sized([]), torch.arange(12).reshape(2, 6)
    assert data.crop_to_max_size(tensor, 2) is tensor
    crop = data.crop_to_max_size(tensor, 4, dim=1)
    assert torch.equal(crop, tensor[:, :4] + crop[0, 0])


@pytest.mark.parametrize(
    "context", [None, "fork", pytest.param("spawn", marks=pytest.mark.slow)], ids=lambda name: name or "inline"
)
@pytest.mark.parametrize("persistent", [False, True])
def test_each_epoch_has_fresh_crops_and_masks_that_repeat_under_the_seed(tmp_path, context, persistent):
    data = pickle.loads(pickle.dumps(clips(tmp_path, [50000, 60000], max_sample_size=40000, pad=True, **MASKS)))

    def run(context, epochs):
        torch.manual_seed(7)
        workers = {"num_workers": 1, "multiprocessing_context": context, "persistent_workers": persistent}
        loader = DataLoader(data, batch_sampler=[[0, 1]], collate_fn=data.collater, **(workers if context else {}))
        return [batch["net_input"] for _ in range(epochs) for batch in loader]

    # Spawning is slow, so its batches are held against those of forked workers.
    first, second = run(context and "fork", 2)
    again = run(context, 1 if context == "spawn" and not persistent else 2)
    for name in ("source", "precomputed_mask"):
        assert not torch.equal(first[name], second[name])
        assert all(torch.equal(one[name], other[name]) for one, other in zip(again, (first, second), strict=False))
    assert first["source"][0].numpy().tobytes() in data[0]["source"].numpy().tobytes()
    assert not first["padding_mask"].any()


def test_on_avfeeds_loader_crops_and_masks_follow_its_seed_and_not_torchs(tmp_path):
    data = clips(tmp_path, [8000, 9000], max_sample_size=4000, **MASKS)

    def first(seed, torch_seed):
        torch.manual_seed(torch_seed)
        with avfeed.Loader(data, data.collater, batch_size=2, shuffle=False, seed=seed, workers=0) as loader:
            return np.concatenate([np.ravel(value) for value in next(iter(loader))["net_input"].values()])

    assert np.array_equal(first(0, 1), first(0, 2))
    assert not np.array_equal(first(0, 1), first(1, 1))

"""Where the drop-in differs from Amphion on purpose, and how it behaves in a DataLoader."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader

import avfeed
from avfeed.compat import amphion
from avfeed.compat._amphion_prompts import _resampled
from avfeed.compat._amphion_text import text_ids
from tests.support.needs import needs_espeak
from tests.support.token_corpus import SYMBOLS, config, letters, phone_ids, save_encodec, write_tokens

BATCHES = [[number] for number in range(20)]


@pytest.fixture
def folder(tmp_path):
    write_tokens(tmp_path / "toy", 6)
    return tmp_path / "toy"


class CountingCodec:
    sample_rate, channels, calls = 24000, 1, 0

    def encode(self, wave):
        self.calls += 1
        return [(torch.ones(1, 8, -(-wave.shape[2] // 320), dtype=torch.int64), None)]


def prompts(folder, lines, continual=False, blanks=False, **options):
    soundfile.write(wav := folder.with_name("prompt.wav"), np.sin(np.arange(4800 * 3) / 9).reshape(-1, 3) / 3, 24000)
    (listing := folder.with_name("list.txt")).write_text(lines.format(wav=wav), "utf-8")
    args = SimpleNamespace(test_list_file=str(listing), continual=continual)
    return amphion.VALLETestDataset(args, config(folder, add_blank=blanks), **options)


def test_a_list_of_prompts_gives_codes_and_both_phone_sequences(folder):
    data = prompts(folder, " a|{wav}|b a\r\n\nb|{wav}|\n", phonemize=letters)
    assert [(entry["Dataset"], entry["Uid"]) for entry in data.metadata] == [("test", "0"), ("test", "2")]
    data = pickle.loads(pickle.dumps(data))
    data.audio_tokenizer = codec = CountingCodec()
    batch = amphion.VALLETestCollator(None)([data[0], data[1]])
    assert batch["phone_seq"][0].tolist() == phone_ids("a_b_a", blanks=False)
    assert batch["pmt_phone_seq"].tolist() == [phone_ids(text, blanks=False) for text in "ab"]
    assert (batch["phone_len"].tolist(), batch["acoustic_token"].shape, codec.calls) == ([7, 3], (2, 15, 8), 1)


def test_prompts_have_blanks_as_training_does_and_say_so(folder):
    with pytest.warns(avfeed.AvfeedWarning, match="own inference adds none"):
        data = prompts(folder, "a b|{wav}", continual=True, blanks=True, phonemize=letters)
    data.audio_tokenizer = CountingCodec()
    (folder / "phones/u#0.phone").write_text("a _ b")
    assert data[0]["phone_seq"].tolist() == amphion.VALLEDataset(config(folder), "toy")[0]["phone_seq"].tolist()
    assert data[0]["phone_len"] == 11


def test_a_malformed_prompt_line_is_named(folder):
    with pytest.raises(avfeed.ManifestError, match=r"list.txt, line 2: expected"):
        prompts(folder, "a|{wav}|b\na|{wav}\n")


def test_the_constructor_needs_no_codec(folder):
    assert len(prompts(folder, "a|{wav}|b", model=folder / "absent")) == 1


@needs_espeak
@pytest.mark.parametrize(("listed", "quotes"), [('"', '""'), ('"“”', '""'), ("“”", "“”")])
def test_curly_quotes_in_prompts_are_straightened_unless_the_table_has_only_those(folder, listed, quotes):
    with open(folder / "symbols.dict", "a", encoding="utf-8") as file:
        file.writelines(f"{quote} {number}\n" for number, quote in enumerate(listed, 100))
    data = prompts(folder, "“show”|{wav}|bow")
    data.audio_tokenizer = CountingCodec()
    symbols = sorted(["<eps>", *SYMBOLS, *listed])
    spoken = [symbols[number - 3] for number in data[0]["phone_seq"][1:-1]]
    assert spoken == [quotes[0], "ʃ", "oʊ", quotes[1], "_", "b", "oʊ"]


@pytest.mark.slow
@needs_espeak
def test_prompts_default_to_encodec_and_espeak(folder, tmp_path):
    model = save_encodec(tmp_path / "codec")
    data = prompts(folder, "show,|{wav}|bow", model=tmp_path / "codec")
    wave = torch.from_numpy(soundfile.read(tmp_path / "prompt.wav", dtype="float32")[0].mean(axis=1))
    with torch.no_grad():
        expected = model.encode(wave[None, None], bandwidth=6.0).audio_codes[0, 0].T
    np.testing.assert_array_equal(data[0]["acoustic_token"], expected.numpy(), strict=True)
    assert data[0]["phone_seq"].tolist() == phone_ids(["ʃ", "oʊ", ",", "_", "b", "oʊ"], blanks=False)


@pytest.mark.parametrize("rate", [8000, 22050, 44101, 96000])
def test_prompts_are_resampled_by_the_windowed_sinc_sum(rate):
    x = np.random.default_rng(0).uniform(-1, 1, 300).astype(np.float32)
    f = 0.99 * min(rate, 24000)
    u = f * (np.arange(300) / rate - np.arange(-(-300 * 24000 // rate))[:, None] / 24000)
    expected = np.where(abs(u) < 6, f / rate * np.sinc(u) * np.cos(np.pi * u / 12) ** 2, 0) @ x
    np.testing.assert_allclose(_resampled(x, rate, 24000), expected, atol=1e-6)


def test_the_leftover_of_a_multiple_is_held_to_the_budget():
    assert amphion.batch_by_size(range(4), [1, 3, 3, 10].__getitem__, 12, None, 2) == [[0, 1], [2], [3]]


@given(st.lists(st.integers(0, 20)), st.none() | st.integers(1, 6), st.integers(1, 5))
def test_no_batch_passes_a_limit_and_none_is_dropped(sizes, most, multiple):
    batches = amphion.batch_by_size(range(len(sizes)), sizes.__getitem__, 40, most, multiple)
    assert [index for batch in batches for index in batch] == list(range(len(sizes)))
    assert all(len(batch) * max(sizes[i] for i in batch) <= 40 and len(batch) <= (most or 1e9) for batch in batches)


def test_without_max_tokens_there_is_no_token_limit():
    assert amphion.batch_by_size(range(3), lambda _: 10**9, max_sentences=2) == [[0, 1], [2]]


def test_later_passes_are_reshuffled_alike_on_every_rank():
    one, other, resumed = (amphion.VariableSampler(BATCHES, False, True) for _ in range(3))
    passes = [list(one) for _ in range(3)]
    assert passes == [list(other) for _ in range(3)]
    assert BATCHES == passes[0] != passes[1] != passes[2]
    assert sorted(passes[1]) == BATCHES
    resumed.set_epoch(2)
    assert list(resumed) == passes[2]
    empty = amphion.VariableSampler([], False, True)
    assert list(empty) == list(empty) == []


def test_skipped_steps_apply_to_one_pass():
    sampler = amphion.VariableSampler(batches=BATCHES[:3], drop_last=False)
    sampler.skip_steps(5)
    assert (list(sampler), list(sampler), len(sampler)) == ([[2]], BATCHES[:3], 3)
    for steps in (-1, 1.0):
        with pytest.raises(ValueError, match="non-negative int"):
            sampler.skip_steps(steps)


def test_the_table_is_read_once_and_phone_files_only_on_demand(folder):
    (folder / "phones").rename(folder / "away")
    data = amphion.VALLEDataset(config(folder), "toy")
    (folder / "away").rename(folder / "phones")
    (folder / "symbols.dict").unlink()
    for number in range(6):
        assert data[number]["phone_seq"].tolist() == phone_ids(
            (folder / f"phones/u#{number}.phone").read_text().split()
        )


def test_spare_white_space_is_tolerated_and_other_faults_are_named(folder):
    data = amphion.VALLEDataset(config(folder), "toy")
    (folder / "phones/u#0.phone").write_text("a  b \n\n")
    assert data[0]["phone_seq"].tolist() == phone_ids("ab")
    for text, cause in (("", "there are no phones"), ("a\nb", "expected one line"), ("a q", "the phone 'q'")):
        (folder / "phones/u#0.phone").write_text(text)
        with pytest.raises(avfeed.MediaError, match=rf"u#0\.phone: {cause}"):
            data[0]


def test_stereo_audio_is_averaged(folder):
    (folder / "audios").mkdir()
    soundfile.write(folder / "audios/u#0.wav", np.tile([0.5, -0.25], (500, 1)), 16000)
    item = amphion.VALLEDataset(config(folder, use_audio=True, extract_audio=True), "toy")[0]
    assert (item["audio"].tolist(), item["audio_len"]) == ([0.125] * 500, 500)


def test_an_empty_dataset_warns_and_has_integer_indices(folder):
    (folder / "spk2id.json").write_text("{}")
    (folder / "utt2spk").write_text("")
    with pytest.warns(avfeed.AvfeedWarning, match="the dataset is empty"):
        data = amphion.VALLEDataset(config(folder, min_duration=10, use_spkid=True), "toy")
    assert (len(data), data.num_frame_indices.dtype, data.get_dataset_name()) == (0, np.int64, "toy")


@pytest.mark.parametrize("settings", [{"use_text": True}, {"phone_extractor": "lexicon", "text_cleaners": ["none"]}])
def test_text_without_cleaners_is_a_value_error(folder, settings):
    with pytest.raises(ValueError, match="text_cleaners"):
        amphion.VALLEDataset(config(folder, **settings), "toy")


def test_the_lexicon_route_warns_once(folder):
    with pytest.warns(avfeed.AvfeedWarning, match="letter by letter") as notices:
        data = amphion.VALLEDataset(config(folder, phone_extractor="lexicon", text_cleaners=["basic_cleaners"]), "toy")
        assert data[0]["phone_len"] and data[1]["phone_len"]
    assert len(notices) == 1


def test_transliteration_drops_accents():
    assert text_ids("Café  ü", ["transliteration_cleaners"]) == text_ids("cafe u", [])


def test_items_can_be_edited_and_datasets_concatenated(folder):
    data = amphion.VALLEDataset(config(folder), "toy")
    data[0]["acoustic_token"][:] = -1
    assert ConcatDataset([data, data])[6]["acoustic_token"].min() >= 0


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_give_the_batches_of_the_main_process(folder, method, persistent):
    def epochs(count, **options):
        data, collate = amphion.VALLEDataset(config(folder), "toy"), amphion.VALLECollator(config(folder))
        sampler = pickle.loads(pickle.dumps(amphion.VariableSampler([[0, 1], [2], [3, 4], [5]], False, True)))
        loader = DataLoader(data, batch_sampler=sampler, collate_fn=collate, **options)
        return [batch for _ in range(count) for batch in loader]

    count = 1 if (method, persistent) == ("spawn", False) else 2
    workers = epochs(count, num_workers=1, multiprocessing_context=method, persistent_workers=persistent)
    torch.testing.assert_close(workers, epochs(count), rtol=0, atol=0)

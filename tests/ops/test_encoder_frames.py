import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._ops.block_masks import Masking
from avfeed._ops.encoder_frames import WAV2VEC_ENCODER, parse_encoder

USUAL = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512,2,2)] + [(512,2,2)]"


def test_the_usual_text_gives_wav2vecs_frames():
    assert parse_encoder(USUAL) == parse_encoder(f" {USUAL}\n") == WAV2VEC_ENCODER
    counts = [Masking(encoder=USUAL).frames(n) for n in (0, 399, 400, 719, 720, 16000, 320000)]
    assert counts == [0, 0, 1, 1, 2, 49, 999]


def test_lists_repeat_from_either_side_and_numbers_add_up():
    assert parse_encoder("2 * [[8, 2 * 2, 1 + 1]]") == parse_encoder([(8, 4, 2)] * 2) == ((8, 4, 2), (8, 4, 2))
    assert parse_encoder("None") == parse_encoder(None) == ()


@given(st.lists(st.tuples(st.just(1), st.integers(1, 9), st.integers(1, 5)), min_size=1), st.integers(0, 5000))
def test_frames_are_those_of_each_layer_in_turn(layers, samples):
    count = samples
    for _, kernel, stride in layers:
        count = max((count - kernel) // stride + 1, 0)
    assert Masking(encoder=layers).frames(samples) == count


@pytest.mark.parametrize(
    "text",
    [
        "print('executed')",
        "[(1, 2)]",
        "[(1, 2, 0)]",
        "[(1, 2.0, 2)]",
        "[(1, True, 2)]",
        "[(1, 2, 2)] * 999999999999",
        "[(1, 2, 2)] * 999 * 999 * 999",
        "[(1, 2, 2)] + 1",
        "[(1, 2, 2)",
        "7",
        "",
        pytest.param("[" * 1000, id="deep"),
    ],
)
def test_any_other_text_is_refused_and_never_run(text, capsys):
    with pytest.raises(ValueError, match="channels, kernel, stride"):
        parse_encoder(text)
    assert capsys.readouterr().out == ""

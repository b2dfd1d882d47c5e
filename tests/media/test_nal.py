import numpy as np
import pytest

from avfeed._media.video.nal import NalReader

AVC = bytes([1, 100, 0, 30, 0xFF, 0xE0, 0])


def hevc_config(layers):
    return b"\x01" + bytes(20) + bytes([layers << 3 | 3, 0])


def with_lengths(*units):
    return b"".join(len(unit).to_bytes(4, "big") + unit for unit in units)


def with_start_codes(*units):
    return b"".join(b"\x00\x00\x00\x01" + unit for unit in units)


@pytest.mark.parametrize(("frame", "extradata"), [(with_lengths, AVC), (with_start_codes, b"")])
@pytest.mark.parametrize(
    ("units", "leaf"),
    [
        ([b"\x01ab"], True),
        ([b"\x09\x50", b"\x06sei", b"\x01ab", b"\x01cd"], True),
        ([b"\x21ab"], False),  # a reference
        ([b"\x01ab", b"\x41cd"], False),
        ([b"\x68pps", b"\x01ab"], False),
        ([b"\x01ab", b"\x0a\x00"], False),  # the end of a sequence
        ([b"\x81ab"], False),  # the forbidden bit
        ([b"\x06sei"], False),
        ([], False),
    ],
)
def test_an_h264_packet_is_a_leaf_only_if_all_of_it_is(frame, extradata, units, leaf):
    assert NalReader("h264", extradata).is_leaf(frame(*units)) is leaf


@pytest.mark.parametrize(
    ("layers", "unit", "leaf"),
    [
        (1, b"\x00\x01x", True),
        (1, b"\x02\x01x", False),  # a reference
        (2, b"\x00\x01x", False),  # the layer above may refer to it
        (2, b"\x04\x02x", True),
        (0, b"\x00\x01x", False),  # the layers are unknown
        (1, b"\x00\x09x", False),  # another view
    ],
)
def test_an_hevc_picture_is_a_leaf_only_in_the_top_temporal_layer(layers, unit, leaf):
    assert NalReader("hevc", hevc_config(layers)).is_leaf(with_lengths(unit)) is leaf


@pytest.mark.parametrize(("frame", "extradata"), [(with_lengths, AVC), (with_start_codes, b"")])
def test_zeros_are_a_hole_amid_a_unit_and_padding_after_one(frame, extradata):
    reader = NalReader("h264", extradata)
    assert reader.has_hole(frame(b"\x06a", b"\x01a" + bytes(8) + b"b"))
    assert not reader.has_hole(frame(b"\x01a" + bytes(20), b"\x01b" + bytes(20)))


def test_a_parameter_set_in_the_stream_is_noted_and_may_add_layers():
    reader = NalReader("hevc", hevc_config(1))
    assert not reader.saw_parameters
    reader.is_leaf(with_lengths(b"\x42\x01\x03"))
    assert reader.saw_parameters
    assert not reader.is_leaf(with_lengths(b"\x00\x01x"))


@pytest.mark.parametrize(("codec", "extradata", "unit"), [("h264", AVC, b"\x01ab"), ("hevc", hevc_config(1), b"\0\1x")])
def test_fuzzed_packets_never_raise_and_one_whose_lengths_do_not_add_up_is_kept(codec, extradata, unit):
    rng, whole = np.random.default_rng(0), with_lengths(unit, unit)
    assert [end for end in range(len(whole) + 1) if NalReader(codec, extradata).is_leaf(whole[:end])] == [7, 14]
    leaves = 0
    for _ in range(3000):
        packet = np.frombuffer(whole + bytes(rng.integers(3) // 2 * 5), np.uint8).copy()
        packet[rng.integers(len(packet), size=2)] = rng.choice([0, 1, 3, 0x42, 255, rng.integers(256)], 2)
        reader = NalReader(codec, b"\x01"[: rng.integers(2)] + rng.bytes(rng.integers(30)))
        reader.is_leaf(memoryview(packet))
        assert not reader.has_hole(packet.tobytes() + bytes(8)) or bytes(8) in packet.tobytes()
        if NalReader(codec, extradata).is_leaf(data := packet.tobytes()):
            leaves += 1
            first = 4 + int.from_bytes(data[:4], "big")
            assert len(data) in (first, first + 4 + int.from_bytes(data[first : first + 4], "big"))
    assert leaves

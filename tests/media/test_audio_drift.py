import numpy as np
import pytest

from avfeed._media.audio.drift import Clock, place_packets

PACKET = 0.02
TIMES = np.arange(1500) * PACKET
NOISE = np.random.default_rng(0).random(len(TIMES))
JITTER = {
    "random": 0.2 * NOISE,
    "bursts": 0.95 * (-TIMES % 0.5),
    "one stall": np.where(TIMES >= 10, 0.99 * (15 - TIMES).clip(0), 0),
    "early for a while": -0.1 * ((TIMES > 10) & (TIMES < 11.5)),
    "one stray": 60.0 * (TIMES[700] == TIMES),
    "a wave": 0.08 * np.sin(3 * TIMES),
}
JUMPS = {
    "a gap": 0.1 * (TIMES > 10),
    "a gap near the end": 0.5 * (TIMES > 29.9),
    "an overlap": -0.2 * (TIMES > 10),
    "a gap and a later overlap": 0.3 * ((TIMES > 10) & (TIMES < 15)),
    "a tenth of the packets lost": np.arange(len(TIMES)) // 10 * PACKET,
    "discontinuous transmission": 0.38 * np.cumsum(TIMES % 2 > 0.5),
    "clips that overlap at each splice": -0.03 * (TIMES // 1.5),
    "a sound card's drift": 0.001 * TIMES + 0.0005 * (TIMES > 0),
}


def place(drift, spacing=PACKET, has_video=True):
    rounded = np.round(TIMES + drift - drift[0], 3) - TIMES
    return place_packets(TIMES, rounded, Clock(0.001, spacing), has_video=has_video)


@pytest.mark.parametrize("name", JITTER)
def test_jitter_moves_nothing(name):
    placed = place(JITTER[name])
    assert not placed.shifts.any()
    assert abs(placed.ignored) < 0.04


@pytest.mark.parametrize("name", JUMPS)
def test_jumps_that_last_are_followed(name):
    placed = place(JUMPS[name])
    assert np.abs(placed.shifts - JUMPS[name]).max() < 0.042
    assert abs(placed.ignored) < 0.01


@pytest.mark.parametrize("error", [-0.5, -0.06, -0.01, 0.005, 0.06, 1.0])
@pytest.mark.parametrize("spacing", [PACKET, 0.96])
def test_a_clock_at_the_wrong_rate_is_not_followed(error, spacing):
    stored = TIMES[np.arange(len(TIMES)) // round(spacing / PACKET) * round(spacing / PACKET)]
    placed = place(1.1 * error * stored, spacing)
    assert not placed.shifts.any()
    assert placed.ignored == pytest.approx(1.1 * error * stored[-1], rel=0.05)


@pytest.mark.parametrize("error", [-0.06, 0.06])
@pytest.mark.parametrize("name", ["random", "bursts"])
def test_a_wrong_clock_is_found_beneath_jitter(name, error):
    placed = place(error * TIMES + JITTER[name])
    assert not placed.shifts.any()
    assert placed.ignored == pytest.approx(30 * error, rel=0.2)


def test_a_gap_is_found_beneath_jitter():
    gap = 0.5 * (TIMES > 10)
    placed = place(gap + 0.1 * NOISE * (TIMES > 0))
    assert np.abs(placed.shifts - gap).max() < 0.04
    assert np.count_nonzero(np.diff(placed.shifts)) == 1


def test_packets_that_were_buffered_at_the_start_begin_earlier():
    placed = place(-TIMES.clip(max=0.2))
    assert not placed.shifts.any()
    assert placed.lead == pytest.approx(0.2, abs=0.002)


def test_audio_alone_keeps_its_gaps_but_is_never_cut_or_slipped():
    gap = JUMPS["a gap"]
    placed = place(gap - 0.2 * (TIMES > 20) + 0.0014 * TIMES, has_video=False)
    np.testing.assert_allclose(placed.shifts, gap, atol=0.003)

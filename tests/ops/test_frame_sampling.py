import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avfeed._ops.frame_sampling import MODES, FrameSampling


@settings(max_examples=300)
@given(
    st.builds(
        FrameSampling,
        mode=st.sampled_from(MODES),
        count=st.integers(1, 5),
        stride=st.integers(1, 3),
        random_start=st.booleans(),
        distances=st.none() | st.lists(st.integers(0, 9), max_size=3).map(tuple),
        max_distance=st.none() | st.integers(0, 9),
    )
)
def test_a_rule_draws_from_exactly_the_videos_that_it_calls_long_enough(rule):
    rng = np.random.default_rng(0)
    for length in range(40):
        if length < (rule.shortest() or 40):
            with pytest.raises(ValueError, match=f"has {length}"):
                rule.draw(length, rng)
        else:
            frames = rule.draw(length, rng)
            assert (frames.dtype, len(frames)) == (np.int64, rule.count)
            assert frames[0] >= 0 and (np.diff(frames) > 0).all() and frames[-1] < length

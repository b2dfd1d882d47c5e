import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._ops import native
from avfeed._ops.mix_turns import block_turns
from avfeed._plan import mixing
from tests.support.needs import needs_c

pytestmark = needs_c


@given(
    st.lists(st.floats(1e-9, 1), min_size=1, max_size=600),
    st.lists(st.integers(0, 20_000) | st.integers(0, 1 << 54), min_size=1, max_size=4),
)
def test_the_kernel_deals_as_its_twin(weights, blocks):
    arguments = np.array(blocks), np.array(mixing.whole_shares(weights))
    np.testing.assert_array_equal(block_turns(*arguments), mixing.block_turns(*arguments))


@pytest.mark.parametrize(("shares", "room"), [([], 256), ([1, 0], 256), ([1 << 62, 1 << 62], 256), ([1], 255)])
def test_the_kernel_refuses_what_it_cannot_deal(shares, room):
    with pytest.raises(ValueError, match="out of range"):
        native.lib.block_turns(np.zeros(1, np.int64), np.array(shares, np.int64), *np.empty((2, room), np.int64))

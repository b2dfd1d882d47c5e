import runpy

import pytest

from tests.examples.test_training import EXAMPLES

pytestmark = pytest.mark.slow


def test_a_clip_gives_the_same_scores_alone_and_among_others():
    torch = pytest.importorskip("torch")
    example = runpy.run_path(str(EXAMPLES / "train_ragged.py"))
    with torch.random.fork_rng():
        model, clips = example["Model"](), [torch.randn(length, example["HOP"]) for length in (3, 7, 2)]
    frames, cu_seqlens, max_seqlen = example["concatenate"](clips)
    assert (cu_seqlens.tolist(), cu_seqlens.dtype, max_seqlen) == ([0, 3, 10, 12], torch.int32, 7)
    alone = [model(*example["concatenate"]([clip])) for clip in clips]
    torch.testing.assert_close(model(frames, cu_seqlens, max_seqlen), torch.cat(alone))
